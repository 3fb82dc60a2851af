"""py_dempster_shafer's belief, plausibility and pignistic probability of each class, for the masses in an .npz file."""

import json
import sys

import numpy as np
from pyds import MassFunction

from benchmarks.harness import seconds


def main(path: str) -> None:
    data = np.load(path)
    sets = [frozenset(np.flatnonzero(row).tolist()) for row in data["focal_sets"]]
    functions = [MassFunction(dict(zip(sets, row, strict=True))) for row in data["masses"].tolist()]
    classes = [frozenset([index]) for index in range(data["focal_sets"].shape[1])]

    def measures(function: MassFunction) -> list[list[float]]:
        pignistic = function.pignistic()
        return [[measure(one) for one in classes] for measure in (function.bel, function.pl, pignistic.__getitem__)]

    def run() -> list[list[list[float]]]:
        return [measures(function) for function in functions]

    print(json.dumps({"seconds": seconds(run), "values": run()}))


if __name__ == "__main__":
    main(sys.argv[1])
