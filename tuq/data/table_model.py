"""A fitted and calibrated model that takes tables, and answers in their labels and units."""

import bisect
import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

import tuq
from tuq.core.blocks import streamed
from tuq.data.cells import count, name_cells
from tuq.data.encoding import Encoding
from tuq.data.tables import Table
from tuq.data.target import Units, labelled, labelled_sets
from tuq.data.writing import progress
from tuq.measures import metrics
from tuq.measures.conformal import calibrate, needed
from tuq.measures.decomposition import decompose
from tuq.models.model import as_model, fit_masked
from tuq.models.registry import CLASSIFIERS, build
from tuq.models.repeats import hold_out
from tuq.models.scaling import wild_targets
from tuq.models.tasks import Classification, Regression, Task
from tuq.saving.model_file import Saved, read_saved, write_saved

log = logging.getLogger(__name__)

COVERAGE = 0.9
FEWEST_ROWS = 6
MOST_HELD_OUT = 20_000
MAX_FEATURE_CELLS = 2**29
_ROWS_PER_BLOCK = 2048
_FEATURES_PER_CHUNK = 2**24


@dataclasses.dataclass(frozen=True)
class TableModel:
    """What ``tuq fit`` saves. ``width`` is the number of columns that the fitted table had."""

    saved: Saved
    encoding: Encoding
    units: Units
    width: int

    def save(self, path: str | Path) -> None:
        """Write one file, which ``tuq.load`` opens too."""
        table = {"encoding": self.encoding.to_json(), "units": dataclasses.asdict(self.units), "width": self.width}
        write_saved(Path(path), self.saved, table)

    @classmethod
    def load(cls, path: str | Path, **own: Any) -> Self:
        """Read what ``save`` wrote. ``own`` holds the ``backbone`` or ``model``, as in ``tuq.load``."""
        saved, table = read_saved(Path(path), **own)
        if table is None:
            raise ValueError(f"{path} was fitted to arrays and knows no columns: open it with tuq.load, or use tuq fit")
        return cls(saved, Encoding.from_json(table["encoding"]), Units(**table["units"]), table["width"])

    def require_coverage(self, coverage: float) -> None:
        """Raise, with the number of rows that it would take, if the calibration cannot promise ``coverage``."""
        if problem := shortfall(len(self.saved.calibration.scores), coverage, bool(self.encoding.classes)):
            raise ValueError(problem)

    def predict(self, table: Table, coverage: float = COVERAGE) -> pd.DataFrame:
        """For each row in order: the prediction, AU, EU and TU, and an interval or a set of classes."""
        self.require_coverage(coverage)
        self._require_same_places(table)
        table, rows = table.like(self.encoding.feature_spellings), len(table.frame)
        pieces = min(-(-rows * len(self.encoding.feature_names) // _FEATURES_PER_CHUNK), -(-rows // _ROWS_PER_BLOCK))
        chunks = (
            [self.encoding.features(Table(table.frame.iloc[rows * piece // pieces : rows * (piece + 1) // pieces]))]
            for piece in range(pieces)
        )
        program = functools.partial(self._program, float(coverage), self.saved.state, self.saved.calibration)
        with progress(rows) as bar:
            prediction, parts, region = streamed(program, chunks, _ROWS_PER_BLOCK, bar.update)
        aleatoric, epistemic = map(self.units.variance, (parts.aleatoric, parts.epistemic))
        parts = {"aleatoric": aleatoric, "epistemic": epistemic, "total": aleatoric + epistemic}
        if classes := self.encoding.classes:
            prediction, region = labelled(prediction, classes), {"prediction_set": labelled_sets(region, classes)}
        else:
            prediction, lower, upper = map(self.units.value, (prediction, *region))
            region = {"lower": lower, "upper": upper}
        return _with_warnings(pd.DataFrame({"prediction": prediction, **parts, **region}, copy=False))

    def remarks(self, table: Table) -> list[str]:
        """Lines that count the missing cells and unseen labels of ``table``, and its rows far outside the data."""
        self._require_same_places(table)
        return self.encoding.remarks(table)

    @functools.cached_property
    def _program(self) -> Any:
        return jax.jit(functools.partial(_predict_rows, self.saved.model), static_argnums=0)

    def _require_same_places(self, table: Table) -> None:
        """Without a header, leaving out the target would move the columns that follow it."""
        target, names = self.encoding.target, list(table.frame.columns)
        numbered = target.isdecimal() and names == [str(place + 1) for place in range(len(names))]
        if numbered and len(names) < self.width and int(target) < self.width:
            raise ValueError(
                f"without a header, columns are matched by place, and the table has {len(names)} of {self.width}: "
                f"keep column {target}, the target, even if it holds only a placeholder"
            )


def fit_table(table: Table, encoding: Encoding, model: Any, seed: int = 0) -> tuple[TableModel, dict[str, float]]:
    """Train ``model``, or the default one of that name, on random rows of ``table``; calibrate it on the others.

    Also gives its scores on those held-out rows, in the table's units.
    """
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
    groups = encoding.groups(table)
    training, held = _split(seed, x, y, groups)
    if not encoding.classes and (wild := wild_targets(x[training], y[training], np.ones(len(training), bool))).any():
        named = name_cells(encoding.targets(table).iloc[np.sort(training[wild])])
        log.info("left out of training: the target lies far from the rest, and no feature says why, in %s", named)
        training = training[~wild]
    budget_key, key = jax.random.split(jax.random.key(seed))
    model = _named(model, encoding, budget_key, x[training], y[training]) if isinstance(model, str) else as_model(model)

    log.info("training on %s of %s", count(len(training), "row"), count(x.shape[1], "feature"))
    state = jax.block_until_ready(
        fit_masked(model, key, x[training], y[training], None, groups if groups is None else groups[training])
    )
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
    return TableModel(Saved(model, state, calibration), encoding, units, table.frame.shape[1]), quality


def task_of(encoding: Encoding) -> Task:
    """The task that a table's target poses."""
    return Classification(len(encoding.classes)) if encoding.classes else Regression()


def held_out_count(rows: int) -> int:
    """A fifth of the rows, up to 20,000. A small table gives up to a third, to reach the 19 that 95% needs."""
    return min(max(rows // 5, min(rows // 3, 19)), MOST_HELD_OUT)


def shortfall(scores: int, coverage: float, classifying: bool) -> str | None:
    """Why ``scores`` conformal scores cannot promise ``coverage``, or None if they can.

    >>> shortfall(4, 0.9, True)
    'a coverage of 90% needs a model fitted to at least 27 rows; this one allows --coverage 0.8 at most'
    """
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie strictly between 0 and 1, but is {coverage}")
    fewest_scores, fewest_held = needed(coverage)
    if scores >= fewest_scores:
        return None
    sizes = range(5 * MOST_HELD_OUT + 1)
    rows = bisect.bisect_left(sizes, fewest_scores if classifying else fewest_held, key=held_out_count)
    need = f"a model fitted to at least {rows:,} rows" if rows in sizes else "more rows than tuq fit holds out"
    most = math.floor(1e4 * scores / (scores + 1)) / 1e4
    return f"a coverage of {100 * coverage:.10g}% needs {need}; this one allows --coverage {most:g} at most"


def _split(seed: int, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    training, held = hold_out(np.random.default_rng(seed), x, y, held_out_count, groups)
    if copies := len(y) - len(training) - len(held):
        log.info("left out %s: exact copies of others, which chance does not explain", count(copies, "row"))
    if len(y) - copies < FEWEST_ROWS:
        raise ValueError(f"fitting needs {FEWEST_ROWS} different rows, but there are {len(y) - copies}")
    if groups is not None and np.ptp(groups[training]) == 0:
        raise ValueError("--group leaves one group to train on, and training needs another to tell when to stop")
    return training, held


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
    region = _region(calibration, prediction, COVERAGE)
    return calibration, quality | {"coverage": metrics.coverage(region, y), "width": metrics.width(region)}


def _region(calibration: Any, prediction: Any, coverage: float) -> Any:
    """Intervals or sets. Sets need only the probabilities, so a row whose lower entropy stays open keeps its own."""
    if calibration.classes:
        return calibration.prediction_set(prediction.mean, coverage, allow_empty=False)
    return calibration.interval(prediction, coverage)


def _predict_rows(model: Any, coverage: float, state: Any, calibration: Any, x: Array) -> tuple[Any, ...]:
    prediction = model.predict(state, x)
    mean, region = prediction.mean, _region(calibration, prediction, coverage)
    if not calibration.classes:
        return mean, calibration.decompose(prediction), (region.lower, region.upper)
    return jnp.where(jnp.isnan(mean.sum(-1)), -1, mean.argmax(-1)), decompose(prediction), jnp.packbits(region, -1)


def _with_warnings(results: pd.DataFrame) -> pd.DataFrame:
    lost = results.prediction.isna()
    for rows, reason in (
        (lost, "the values are too large to compute with, so the results are"),
        (results.total.isna() & ~lost, "the uncertainty could not be certified, so it is"),
    ):
        if rows.any():
            log.warning("in %s, first data row %d, %s left empty", count(rows.sum(), "row"), rows.argmax() + 1, reason)
    return results
