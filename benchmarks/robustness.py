"""What repeated rows, wild cells and wild targets do to ``tuq fit``, and whether its EU finds rows that were moved.

Every table is synthetic, so its true mean and noise are known. ``python -m benchmarks.robustness inn`` measures another
model than the default.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.harness import print_table
from tuq.data.encoding import learn_encoding
from tuq.data.table_model import TableModel, fit_table
from tuq.data.tables import Table
from tuq.models.registry import DEFAULT_MODEL

ROWS, FRESH, COLUMNS = 1000, 4000, 5
FEATURES = [f"x{column}" for column in range(COLUMNS)]
Curve = Callable[[np.ndarray], np.ndarray]
# The mean and the noise's deviation, for standard normal features.
TRUTHS: dict[str, tuple[Curve, Curve]] = {
    "plane": (lambda x: 10 + x @ [2, -1, 0.5, 0, 0], lambda x: np.full(len(x), 0.5)),
    "waves": (lambda x: 3 + np.sin(2 * x[:, 0]) + np.tanh(x[:, 1] * x[:, 2]), lambda x: np.full(len(x), 0.3)),
    "uneven noise": (lambda x: np.abs(x[:, 0]) + x[:, 1], lambda x: 0.2 + 0.4 / (1 + np.exp(-2 * x[:, 2]))),
}


def draw(random: np.random.Generator, truth: str, rows: int) -> pd.DataFrame:
    x = random.normal(size=(rows, COLUMNS))
    mean, deviation = (curve(x) for curve in TRUTHS[truth])
    return pd.DataFrame(x, columns=FEATURES).assign(y=random.normal(mean, deviation))


def faults(random: np.random.Generator, clean: pd.DataFrame) -> dict[str, pd.DataFrame]:
    def repeated(times: int | np.ndarray) -> pd.DataFrame:
        return clean.iloc[random.permutation(np.repeat(np.arange(ROWS), times))].reset_index(drop=True)

    def spoilt(column: str, cells: int, values: object) -> pd.DataFrame:
        return clean.assign(**{column: clean[column].mask(random.permutation(ROWS) < cells, values)})  # type: ignore[arg-type]

    return {
        "none": clean,
        "each row twice": repeated(2),
        "each row 2 to 5 times": repeated(random.integers(2, 6, ROWS)),
        "one cell of 99999": spoilt("x0", 1, 99999),
        "2% of a column 99999": spoilt("x0", 20, 99999),
        "log-normal features": long_tailed(clean),
        "one target × 1,000": spoilt("y", 1, 1000 * clean.y),
        "2% of targets × 1,000": spoilt("y", 20, 1000 * clean.y),
    }


def long_tailed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(**{name: np.exp(2.5 * rows[name]) for name in FEATURES})


def fit(rows: pd.DataFrame, model: str) -> TableModel:
    return fit_table(Table(rows), learn_encoding(Table(rows), "y"), model)[0]


def detection(model: TableModel, fresh: pd.DataFrame) -> dict[str, float]:
    """For each column, the AUROC of EU for rows in which it was moved ten deviations up or down."""
    inside, found = model.predict(Table(fresh)).epistemic, {}
    for name in FEATURES:
        moved = fresh.assign(**{name: fresh[name] + np.resize([10, -10], len(fresh))})
        scores = np.concatenate([inside, model.predict(Table(moved)).epistemic])
        found[name] = float(roc_auc_score(np.arange(len(scores)) >= len(inside), scores))
    return found


def main(model: str = DEFAULT_MODEL) -> None:
    spoiled: list[dict[str, object]] = []
    moved: list[dict[str, object]] = []
    for seed, truth in enumerate(TRUTHS):
        random = np.random.default_rng(seed)
        clean, fresh = draw(random, truth, ROWS), draw(random, truth, FRESH)
        variance, errors = TRUTHS[truth][1](fresh[FEATURES].to_numpy()) ** 2, {}
        for fault, rows in faults(random, clean).items():
            fitted = fit(rows, model)
            results = fitted.predict(Table(long_tailed(fresh) if fault == "log-normal features" else fresh))
            errors[fault] = np.sqrt(np.mean((results.prediction - fresh.y) ** 2))
            spoiled.append(
                {
                    "table": truth,
                    "fault": fault,
                    "coverage at 90%": fresh.y.between(results.lower, results.upper).mean(),
                    "median AU / true variance": np.median(results.aleatoric / variance),
                    "RMSE / clean RMSE": errors[fault] / errors["none"],
                }
            )
            if fault == "none":
                moved.append({"table": truth, "task": "regression", **detection(fitted, fresh)})
        classes = clean.assign(y=np.where(clean.y > clean.y.median(), "high", "low"))
        moved.append({"table": truth, "task": "classification", **detection(fit(classes, model), fresh)})
    print_table(f"{model}, fitted to {ROWS:,} rows with a fault and scored on {FRESH:,} fresh ones", spoiled)
    print_table(f"{model}: AUROC of EU for a column moved by ten deviations", moved)


if __name__ == "__main__":
    main(*sys.argv[1:])
