"""probly's lower or upper entropy of the intervals in an .npz file. Saves the values and prints the time."""

import json
import sys

import numpy as np
import torch
from probly.quantification.measure.credal_set import lower_entropy, upper_entropy
from probly.representation.credal_set.torch import TorchProbabilityIntervalsCredalSet

from benchmarks.harness import seconds


def main(path: str, bound: str, output: str) -> None:
    data = np.load(path)
    credal = TorchProbabilityIntervalsCredalSet(torch.from_numpy(data["lower"]), torch.from_numpy(data["upper"]))
    entropy = {"lower": lower_entropy, "upper": upper_entropy}[bound]
    with torch.no_grad():
        np.save(output, entropy(credal).numpy())
        print(json.dumps(seconds(lambda: entropy(credal))))


if __name__ == "__main__":
    main(*sys.argv[1:])
