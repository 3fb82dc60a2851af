"""Bands from what users have: distributions, families, samples. Each comes with where in the batch it is valid."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tuq.core.checks import is_traced, require
from tuq.core.sorting import ascending
from tuq.intervals.interval import Interval, as_interval, is_interval
from tuq.sets.bands.band import Band
from tuq.sets.bands.curves import as_curve, batch_shape
from tuq.sets.bands.envelopes import Envelope, Pair, Widened
from tuq.sets.bands.steps import Steps

Source = tuple[Band, Array]
MAX_INTERVAL_PARAMETERS = 10


def curve(distribution: Any, name: str, batch: tuple[int, ...] = ()) -> tuple[Any, Array]:
    """One distribution, spread over ``batch``."""
    band, valid = as_curve(distribution, np.broadcast_shapes(batch, batch_shape(distribution, name)))
    require(valid, f"the parameters of {name}, a {type(distribution).__name__}, are not valid")
    return band, valid


def pair(lower_cdf: Any, upper_cdf: Any) -> Source:
    """The band between two distributions."""
    batch = np.broadcast_shapes(batch_shape(lower_cdf, "lower_cdf"), batch_shape(upper_cdf, "upper_cdf"))
    (left, left_valid), (right, right_valid) = (
        curve(upper_cdf, "upper_cdf", batch),
        curve(lower_cdf, "lower_cdf", batch),
    )
    band = Pair(left, right)
    crossing = _crossing(jax.lax.stop_gradient(band), batch)
    ordered = jnp.isnan(crossing)
    require(ordered, "lower_cdf must nowhere exceed upper_cdf (the lower CDF lies to the right)", x=crossing)
    return band, left_valid & right_valid & ordered


def family(make: Callable[..., Any], arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Source:
    """The envelope of the distributions at the corners of the box of parameters."""
    leaves = [*arguments, *options.values()]
    if any(isinstance(leaf, list | tuple) for leaf in leaves):
        raise ValueError("a list could be two ends or two rows: give each parameter as a tuq.Interval or an array")
    if (count := sum(map(is_interval, leaves))) > MAX_INTERVAL_PARAMETERS:
        raise ValueError(f"at most {MAX_INTERVAL_PARAMETERS} parameters may be Intervals, but {count} are")
    if not count:
        return curve(make(*arguments, **options), "the family")
    corners = np.array(list(itertools.product(*([False, True][: 1 + is_interval(leaf)] for leaf in leaves))))
    ends = [as_interval(leaf if is_interval(leaf) else jnp.asarray(leaf))[..., None] for leaf in leaves]
    values = [jnp.where(high, box.upper, box.lower) for box, high in zip(ends, corners.T, strict=True)]
    named = dict(zip(options, values[len(arguments) :], strict=True))
    band, valid = curve(make(*values[: len(arguments)], **named), "a corner of the family")
    return Envelope((band,)), valid.all(-1)


def sample(values: Any, name: str) -> tuple[Steps, Array]:
    """The empirical CDF of numbers or Intervals on the last axis."""
    if not is_interval(values) and _loses_detail(values):
        values = Interval(values, values)
    elif not is_interval(values):
        values = jnp.asarray(values, float)
        require(jnp.isfinite(values), f"{name} must be finite", **{name: values})
        values = as_interval(jnp.where(jnp.isfinite(values), values, jnp.nan))
    if not values.shape or not values.shape[-1]:
        raise ValueError(f"{name} needs values on its last axis, but has shape {values.shape}")
    return Steps(ascending(values.lower), ascending(values.upper)), (values.lower <= values.upper).all(-1)


def _loses_detail(values: Any) -> bool:
    """Whether rounding would move samples by over a millionth of their spread, so that it must go outward."""
    if is_traced(values) or not np.size(values) or not np.ndim(values) or not np.isfinite(values).all():
        return False
    given = np.asarray(values, float)
    with np.errstate(over="ignore"):
        moved = np.abs(given.astype(jax.dtypes.canonicalize_dtype(float)) - given).max(-1)
    return bool(np.any(moved > 1e-6 * np.ptp(given, axis=-1)))


def confidence_band(data: Any, confidence: Any, support: Interval) -> Source:
    """The Dvoretzky–Kiefer–Wolfowitz band around the empirical CDF."""
    steps, valid = sample(data, "data")
    if not is_interval(support):
        raise ValueError(f"support must be a tuq.Interval, but is {support!r}")
    confidence = jnp.asarray(confidence, float)
    proper = (confidence > 0) & (confidence < 1)
    require(proper, "confidence must lie between 0 and 1", confidence=confidence)
    least, greatest = steps.left[..., 0], steps.right[..., -1]
    inside = (support.lower <= least) & (greatest <= support.upper)
    require(inside, "data must lie in the support", least=least, greatest=greatest)
    margin = jnp.sqrt((np.log(2) - jnp.log1p(-confidence)) / (2 * steps.left.shape[-1]))
    valid, *arrays = jnp.broadcast_arrays(valid & proper & inside, margin, support.lower, support.upper)
    steps = jax.tree.map(lambda ends: jnp.broadcast_to(ends, (*valid.shape, ends.shape[-1])), steps)
    return Widened(steps, *(array.astype(float) for array in arrays)), valid


@functools.partial(jax.jit, static_argnames="batch")
def _crossing(band: Pair, batch: tuple[int, ...]) -> Array:
    return band.crossing(batch)
