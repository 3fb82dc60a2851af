"""AU and EU against the truth: tuq's BNN and CatBoost, on the very same rows.

A JSON object as the argument changes the settings of ``tuq truth``, such as '{"tuning": true, "seeds": 1}'.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tuq
from benchmarks.harness import print_table, run_peer
from tuq.experiments._distance import table
from tuq.experiments.truth import Settings, draws, score_models
from tuq.experiments.truth.report import distances_of, with_controls


def score_catboost(settings: Settings) -> pd.DataFrame:
    """One row per cell, as ``score_models`` gives them."""
    folder, scores = Path(settings.out), []
    cells: list[tuple[Any, int]] = []
    for problem in settings.chosen().values():
        classes = problem.task.num_classes if isinstance(problem.task, tuq.Classification) else 0
        for _, _, train, test in draws(settings, problem):
            for rows in settings.rows:
                np.savez(
                    folder / f"{len(cells)}.npz", x=train.x[:rows], y=train.y[:rows], x_test=test.x, classes=classes
                )
                cells.append((test.truth, classes))
    version = run_peer("catboost", "catboost_uncertainty", folder)
    for number, (truth, classes) in enumerate(cells):
        members = np.load(folder / f"{number}.npy")
        mixture: Any = (
            tuq.CategoricalMixture(np.log(members)) if classes else tuq.NormalMixture(*np.moveaxis(members, -1, 0))
        )
        parts = tuq.decompose(mixture)
        found = tuq.against_truth(truth, mixture.mean, parts.aleatoric, parts.epistemic)
        about = {"model": f"CatBoost {version}", "task": "classification" if classes else "regression"}
        scores.append(about | {name: float(value) for name, value in found.items()})
    return pd.DataFrame(scores)


def main(changes: str = "{}") -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(**{"models": ["bnn"], "out": folder} | json.loads(changes))
        results = pd.concat([score_models(settings), score_catboost(settings)])
    for task, own in results.groupby("task", sort=False):
        print_table(f"AU and EU against the truth, in {task}", table(distances_of(with_controls(own))))


if __name__ == "__main__":
    main(*sys.argv[1:])
