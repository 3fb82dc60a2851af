"""CatBoost's AU and EU, as in Malinin et al. (2021, arXiv:2006.10562): five models with posterior sampling.

Reads each cell's rows from an .npz file in a folder, and saves the members' predictions beside it.
"""

import json
import sys
from pathlib import Path

import catboost
import numpy as np

MEMBERS, MOST_TREES, PATIENCE, HELD_SHARE = 5, 1000, 50, 0.2


def member(seed: int, x: np.ndarray, y: np.ndarray, x_test: np.ndarray, classes: int) -> np.ndarray:
    """Each test row's class probabilities, or its mean and variance. Each member stops early on rows of its own."""
    held, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [round(HELD_SHARE * len(y))])
    settings = {"posterior_sampling": True, "random_seed": seed, "iterations": MOST_TREES, "allow_writing_files": False}
    if classes:
        model = catboost.CatBoostClassifier(loss_function="MultiClass", classes_count=classes, **settings)
    else:
        model = catboost.CatBoostRegressor(loss_function="RMSEWithUncertainty", **settings)
    model.fit(x[rest], y[rest], eval_set=(x[held], y[held]), early_stopping_rounds=PATIENCE, verbose=False)
    return model.predict(x_test, prediction_type="Probability" if classes else "RMSEWithUncertainty")


def main(folder: str) -> None:
    for path in Path(folder).glob("*.npz"):
        with np.load(path) as cell:
            rows = cell["x"], cell["y"], cell["x_test"], int(cell["classes"])
        np.save(path.with_suffix(".npy"), [member(seed, *rows) for seed in range(MEMBERS)])
    print(json.dumps(catboost.__version__))


if __name__ == "__main__":
    main(*sys.argv[1:])
