"""Write the saved models that every later version must open, with what they predict: run this file.

Once a format is released, its files stay as they are. A new format gets files of its own, beside them.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import tuq
from tuq.data.encoding import learn_encoding
from tuq.data.table_model import fit_table
from tuq.data.tables import Table, read_table
from tuq.saving.archive import FORMAT

HERE = Path(__file__).parent


def main():
    random = np.random.default_rng(0)
    size, colour = random.normal(size=100).round(2), random.choice(["red", "blue"], 100)
    weight = (3 * size + (colour == "red") + random.normal(size=100)).round(2)
    kind = np.array(["<b>x</b>", "$x$", "=1+1"])[np.digitize(weight, [-1, 2])]
    frame = pd.DataFrame({"size": size, "colour": colour, "weight": weight, "kind": kind})
    small = {"backbone": tuq.MLP((4,), waves=2), "training": tuq.Training(steps=200)}
    numbers, classes = tuq.Regression(), tuq.Classification(3)
    models = {
        "ensemble": ("weight", tuq.ensemble(numbers, members=2, **small)),
        "bnn": ("kind", tuq.bnn(classes, draws=4, **small)),
        "inn": ("kind", tuq.inn(classes, waves=4, **small)),
        "contnn": ("weight", tuq.contnn(tuq.bnn(numbers, draws=4, **small), tuq.inn(numbers, waves=4, **small))),
        "crednn": ("kind", tuq.crednn(classes, **small)),
        "rsnn": ("kind", tuq.rsnn(classes, [{0, 1}], **small)),
    }
    for name, (target, model) in models.items():
        table = Table(frame[["size", "colour", target]])
        fitted, _ = fit_table(table, learn_encoding(table, target), model)
        fitted.save(HERE / f"{name}-{FORMAT}.tuq")
        fitted.predict(read_table(HERE / "rows.csv")).to_csv(HERE / f"{name}-{FORMAT}.csv", index=False)


if __name__ == "__main__":
    main()
