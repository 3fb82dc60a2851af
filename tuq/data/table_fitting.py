"""From a table to a calibrated model, and how well that does on the rows that it did not train on."""

import logging
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

import tuq
from tuq.data.cells import count
from tuq.data.encoding import Encoding
from tuq.data.holding_out import held_out_count, shortfall
from tuq.data.table_model import TableModel
from tuq.data.tables import Table
from tuq.data.target import Units
from tuq.measures import metrics
from tuq.measures.conformal import calibrate
from tuq.models.model import as_model, fit_masked
from tuq.models.registry import CLASSIFIERS, build
from tuq.models.tasks import Classification, Regression, Task
from tuq.saving.model_file import Saved

log = logging.getLogger(__name__)

FEWEST_ROWS = 6
MAX_FEATURE_CELLS = 2**29
COVERAGE = 0.9


class Fitted(NamedTuple):
    """A model, and its scores on the held-out rows, in the table's units."""

    model: TableModel
    quality: dict[str, float]


def task_of(encoding: Encoding) -> Task:
    """The task that a table's target poses."""
    return Classification(len(encoding.classes)) if encoding.classes else Regression()


def fit_table(table: Table, encoding: Encoding, model: Any, seed: int = 0) -> Fitted:
    """Train ``model``, or the default one of that name, on random rows of ``table``; calibrate it on the others."""
    if (cells := len(table.frame) * len(encoding.feature_names)) > MAX_FEATURE_CELLS:
        raise ValueError(
            f"rows × features is {cells:,} and training holds them all in memory, up to {MAX_FEATURE_CELLS:,}: "
            "fit to a sample of the rows, or --drop columns"
        )
    if model in CLASSIFIERS and not encoding.classes:
        raise ValueError(
            f"{model} predicts classes, but {encoding.target!r} is fitted as numbers: "
            "choose another --model, or --task classification"
        )
    x, y = encoding.examples(table)
    if len(y) < FEWEST_ROWS:
        raise ValueError(f"fitting needs {FEWEST_ROWS} rows with a target, and 90% coverage 27, but there are {len(y)}")
    units = Units()
    if not encoding.classes:
        units = Units.of(y, pd.api.types.is_datetime64_any_dtype(table.frame[encoding.target]))
        y = units.to_model(y)
    held, training = np.split(np.random.default_rng(seed).permutation(len(y)), [held_out_count(len(y))])
    budget_key, key = jax.random.split(jax.random.key(seed))
    model = _named(model, encoding, budget_key, x[training], y[training]) if isinstance(model, str) else as_model(model)

    log.info("training on %s of %s", count(len(training), "row"), count(x.shape[1], "feature"))
    state = jax.block_until_ready(fit_masked(model, key, x[training], y[training], None))
    log.info("calibrating on the other %s", count(len(held), "row"))
    calibration, quality = jax.jit(lambda *arguments: _calibrated(model, *arguments))(state, x[held], y[held])
    if not np.isfinite(calibration.scores).all():
        raise ValueError("training gave no finite predictions: look for extreme values, or try another --seed")
    if problem := shortfall(len(calibration.scores), COVERAGE, bool(encoding.classes)):
        log.warning("%s", problem)
    quality = {name: float(value) for name, value in quality.items()} | {"rows": len(held)}
    if encoding.classes:
        quality["baseline"] = np.mean(y[held] == np.bincount(y[training]).argmax())
    else:
        quality["baseline"] = np.sqrt(np.mean((y[held] - y[training].mean()) ** 2))
        quality |= {name: quality[name] * units.scale for name in ("rmse", "baseline", "width") if name in quality}
        quality["nll"] += np.log(units.scale)
    return Fitted(TableModel(Saved(model, state, calibration), encoding, units, table.frame.shape[1]), quality)


def _named(name: str, encoding: Encoding, key: Array, x: np.ndarray, y: np.ndarray) -> Any:
    task: Any = task_of(encoding)
    if name != "rsnn" or task.num_classes == 2:
        return build([name], task)[name]
    log.info("choosing the focal sets")
    return tuq.rsnn(task, tuq.budget_focal_sets(key, x, y))


def _calibrated(model: Any, state: Any, x: Array, y: Array) -> tuple[Any, dict[str, Array]]:
    """The calibration and the scores. Both are small, so they compile as one program."""
    prediction = model.predict(state, x)
    classifying = prediction.mean.ndim > 1
    calibration = calibrate(prediction.mean if classifying else prediction, y)
    error = metrics.accuracy if classifying else metrics.rmse
    quality = {"nll": metrics.nll(prediction, y), error.__name__: error(prediction, y)}
    if shortfall(len(calibration.scores), COVERAGE, classifying):
        return calibration, quality
    region: Any = (
        calibration.prediction_set(prediction.mean, COVERAGE, allow_empty=False)
        if classifying
        else calibration.interval(prediction, COVERAGE)
    )
    return calibration, quality | {"coverage": metrics.coverage(region, y), "width": metrics.width(region)}
