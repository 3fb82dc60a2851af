"""AU, EU and TU for each row of saved predictions."""

import contextlib
import functools
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from tuq.core.blocks import streamed
from tuq.core.checks import nan_unless, require
from tuq.core.fusion import average
from tuq.data.cells import count
from tuq.data.target import labelled
from tuq.data.writing import progress
from tuq.intervals.interval import Interval
from tuq.intervals.softmax import softmax
from tuq.measures.mixtures import CategoricalMixture, NormalMixture, decompose_members
from tuq.prediction_files.kinds import is_bounds, is_regression
from tuq.prediction_files.reading import Predictions
from tuq.sets.credal import CredalSet
from tuq.sets.entropy import entropy_optimum, upper_entropy
from tuq.sets.hull import CredalHull
from tuq.sets.probabilities import distributions

log = logging.getLogger(__name__)

PARTS = ("aleatoric", "epistemic", "total")
_BRACKET = ("aleatoric_at_least", "aleatoric_at_most")
_COLUMNS = ("prediction", *PARTS, *_BRACKET, *(f"credal_{name}" for name in PARTS + _BRACKET))
_VALUES_PER_BLOCK = 2**20
_CREDAL: dict[str, Any] = {"intervals": CredalSet.from_members, "hull": CredalHull, "none": None}


def uncertainty_table(saved: Predictions, credal: str = "intervals", work_limit: int | None = None) -> pd.DataFrame:
    """Each row's index, prediction, AU, EU and TU. Members that classify also get those of their ``credal`` set.

    A lower entropy that ``work_limit`` leaves open is NaN, as is its EU, and two more columns then bracket it.
    """
    rows, row_size = len(saved.arrays[0]), saved.arrays[0][0].size
    size = int(np.clip(_VALUES_PER_BLOCK // row_size, 1, rows))
    measure = jax.jit(functools.partial(_measure, saved.kind, _CREDAL[credal], work_limit))
    # Means may have an offset, or variances a size, that float32 cannot hold.
    with jax.enable_x64(True) if is_regression(saved.kind) else contextlib.nullcontext(), progress(rows) as bar:
        columns = streamed(measure, [saved.arrays], size, bar.update)
        if not (valid := columns.pop("valid")).all():
            _raise_for_row(saved, int(valid.argmin()))
    if saved.classes:
        columns["prediction"] = labelled(columns["prediction"], saved.classes)
    for prefix in ("", "credal_"):
        if prefix + _BRACKET[0] in columns and (open_rows := np.isnan(columns[f"{prefix}aleatoric"]).sum()):
            log.warning(
                f"the lower entropy of {count(open_rows, 'row')} is not certified, so {prefix}aleatoric and "
                f"{prefix}epistemic are empty there and two more columns bracket it: try a higher --work-limit"
            )
        else:
            columns = {name: values for name, values in columns.items() if not name.startswith(f"{prefix}aleatoric_")}
    if saved.kind == "mean-bounds" and len(saved.arrays) == 2:
        log.warning("bounds alone say nothing of the noise, so AU and TU are empty: add its variances to --arrays")
    index = dict(zip(saved.index, np.unravel_index(np.arange(rows), list(saved.index.values())), strict=True))
    return pd.DataFrame(index | {name: columns[name] for name in _COLUMNS if name in columns}, copy=False)


def _prediction(kind: str, first: Array, second: Any = None, variances: Any = None) -> Any:
    """The library's value for arrays of ``kind``, members first. It checks them, and under ``jit`` bad rows are NaN."""

    def two_classes(values: Array, rest: Array) -> Array:  # A lone output stands for the second of two classes.
        return jnp.concatenate([rest, values], -1) if values.shape[-1] == 1 else values

    if is_regression(kind):
        first, second = jnp.asarray(first, float), jnp.asarray(second, float)
    match kind:
        case "probabilities":
            return distributions(two_classes(first, 1 - first), "probabilities", stacked=True)
        case "logits":
            return CategoricalMixture(two_classes(first, jnp.zeros_like(first))).probabilities
        case "probability-bounds":
            return CredalSet(two_classes(first, 1 - second), two_classes(second, 1 - first))
        case "logit-bounds":
            bounds = softmax(Interval(*(two_classes(end, jnp.zeros_like(end)) * 1.0 for end in (first, second))))
            return CredalSet(bounds.lower, bounds.upper)
        case "mean-bounds":
            # Two members at the ends have the midpoint as their mean, and the squared half-width as their EU.
            bounds = Interval(first, second)
            return NormalMixture(jnp.stack([bounds.lower, bounds.upper]), 0 if variances is None else variances)
        case "means-deviations":
            require(second >= 0, "deviations must not be negative", deviations=second)
            return NormalMixture(first, nan_unless(second >= 0, second**2))
    return NormalMixture(first, jnp.exp(second) if kind == "means-log-variances" else second)


def _measure(kind: str, credal: Any, work_limit: int | None, *arrays: Array) -> dict[str, Array]:
    value = _prediction(kind, *(array if is_bounds(kind) else array.swapaxes(0, 1) for array in arrays))
    if isinstance(value, CredalSet):
        centre, columns = value.centre, _credal_columns(value, work_limit, "")
    else:
        parts = value.decompose() if is_regression(kind) else decompose_members(value)
        centre = value.mean if is_regression(kind) else average(value)
        columns = {name: getattr(parts, name) for name in PARTS}
    if is_regression(kind):
        unknown = dict.fromkeys(("aleatoric", "total"), centre * jnp.nan)
        columns |= unknown if kind == "mean-bounds" and len(arrays) == 2 else {}
        return columns | {"prediction": centre, "valid": ~jnp.isnan(centre)}
    if credal and not isinstance(value, CredalSet):
        columns |= _credal_columns(credal(value), work_limit, "credal_")
    return columns | {"prediction": centre.argmax(-1), "valid": ~jnp.isnan(centre.sum(-1))}


def _credal_columns(credal: Any, work_limit: int | None, prefix: str) -> dict[str, Array]:
    """As ``decompose``, but with the bracket of the lower entropy, and with TU even where that is open."""
    found, upper = entropy_optimum(credal, "lower", work_limit=work_limit), upper_entropy(credal)
    lower = nan_unless(found.closed, found.value)
    values = lower, jnp.maximum(upper - lower, 0), jnp.maximum(upper, found.value)
    bracket = found.bracket.lower, found.bracket.upper
    return {prefix + name: value for name, value in zip(PARTS + _BRACKET, values + bracket, strict=True)}


def _raise_for_row(saved: Predictions, row: int) -> None:
    """Raise the library's own error for a bad row."""
    place = np.unravel_index(row, list(saved.index.values()))
    where = ", ".join(f"{name} {number}" for name, number in zip(saved.index, place, strict=True))
    try:
        _prediction(saved.kind, *(jnp.asarray(array[row].astype(float)) for array in saved.arrays))
    except ValueError as error:
        raise ValueError(f"{where} (counting from 0) is not valid as {saved.kind}: {error}") from None
    raise ValueError(f"{where} (counting from 0) is not valid as {saved.kind}")
