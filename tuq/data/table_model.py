"""A fitted and calibrated model that takes tables, and answers in their labels and units."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import pandas as pd
from jaxtyping import Array

from tuq.data.cells import count
from tuq.data.encoding import Encoding
from tuq.data.holding_out import shortfall
from tuq.data.streaming import over_blocks
from tuq.data.tables import Table
from tuq.data.target import Units, labelled, labelled_sets
from tuq.measures.decomposition import decompose
from tuq.saving.model_file import Saved, read_saved, write_saved

log = logging.getLogger(__name__)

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

    def predict(self, table: Table, coverage: float = 0.9) -> pd.DataFrame:
        """For each row in order: the prediction, AU, EU and TU, and an interval or a set of classes."""
        self.require_coverage(coverage)
        self._require_same_places(table)
        rows = len(table.frame)
        pieces = min(-(-rows * len(self.encoding.feature_names) // _FEATURES_PER_CHUNK), -(-rows // _ROWS_PER_BLOCK))
        chunks = (
            [self.encoding.features(Table(table.frame.iloc[rows * piece // pieces : rows * (piece + 1) // pieces]))]
            for piece in range(pieces)
        )
        answer = functools.partial(self._program, float(coverage), self.saved.state, self.saved.calibration)
        prediction, (aleatoric, epistemic), region = over_blocks(answer, chunks, rows, _ROWS_PER_BLOCK)
        aleatoric, epistemic = map(self.units.variance, (aleatoric, epistemic))
        parts = {"aleatoric": aleatoric, "epistemic": epistemic, "total": aleatoric + epistemic}
        if classes := self.encoding.classes:
            results = {
                "prediction": labelled(prediction, classes),
                **parts,
                "prediction_set": labelled_sets(region, classes),
            }
        else:
            prediction, lower, upper = map(self.units.value, (prediction, *region))
            results = {"prediction": prediction, **parts, "lower": lower, "upper": upper}
        return _with_warnings(pd.DataFrame(results, copy=False))

    def remarks(self, table: Table) -> list[str]:
        """A line for each column of ``table`` that has missing cells or unseen labels."""
        self._require_same_places(table)
        return self.encoding.remarks(table)

    @functools.cached_property
    def _program(self) -> Any:
        return jax.jit(functools.partial(_answer, self.saved.model), static_argnums=0)

    def _require_same_places(self, table: Table) -> None:
        """Without a header, leaving out the target would move the columns that follow it."""
        target, names = self.encoding.target, list(table.frame.columns)
        numbered = target.isdecimal() and names == [str(place + 1) for place in range(len(names))]
        if numbered and len(names) < self.width and int(target) < self.width:
            raise ValueError(
                f"without a header, columns are matched by place, and the table has {len(names)} of {self.width}: "
                f"keep column {target}, the target, even if it holds only a placeholder"
            )


def _answer(model: Any, coverage: float, state: Any, calibration: Any, x: Array) -> tuple[Any, ...]:
    prediction = model.predict(state, x)
    if not calibration.classes:
        parts, interval = calibration.decompose(prediction), calibration.interval(prediction, coverage)
        return prediction.mean, (parts.aleatoric, parts.epistemic), (interval.lower, interval.upper)
    # The sets need only the probabilities, so a row whose lower entropy stays open keeps its class and its set.
    parts, mean = decompose(prediction), prediction.mean
    sets = calibration.prediction_set(mean, coverage, allow_empty=False)
    likeliest = jnp.where(jnp.isnan(mean.sum(-1)), -1, mean.argmax(-1))
    return likeliest, (parts.aleatoric, parts.epistemic), jnp.packbits(sets, -1)


def _with_warnings(results: pd.DataFrame) -> pd.DataFrame:
    lost = results.prediction.isna()
    for rows, reason in (
        (lost, "the values are too large to compute with, so the results are"),
        (results.total.isna() & ~lost, "the uncertainty could not be certified, so it is"),
    ):
        if rows.any():
            log.warning("in %s, first data row %d, %s left empty", count(rows.sum(), "row"), rows.argmax() + 1, reason)
    return results
