"""Bands from what users have: distributions, families, samples. Each comes with where in the batch it is valid."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import Distribution

from tuq.core.checks import is_traced, require
from tuq.core.pytrees import pytree
from tuq.core.sorting import ascending
from tuq.intervals.interval import Interval, as_interval, is_interval
from tuq.sets.bands.band import LEFT, RIGHT, Band, Levels, Steps, graded
from tuq.sets.bands.curves import Curve, Normals, as_curve, batch_shape
from tuq.sets.probabilities import broadcasting

Source = tuple[Band, Array]
MAX_INTERVAL_PARAMETERS = 10


@pytree
class Pair:
    """The band between two curves."""

    left: Curve | Normals
    right: Curve | Normals

    def quantile(self, levels: Levels, side: int) -> Array:
        return (self.left if side == LEFT else self.right).quantile(levels, side)

    def cdf(self, x: Array, side: int) -> Levels:
        return (self.left if side == LEFT else self.right).cdf(x, side)

    @jax.jit(static_argnames="batch")
    @broadcasting()
    def crossing(self, batch: tuple[int, ...]) -> Array:
        """A point where the curves are in the wrong order, or NaN. Points are tried from tail to tail of both."""
        levels = graded(jnp.arange(1, 129), 129).across(batch)
        points = jnp.concatenate([self.left.landmarks(levels), self.right.landmarks(levels)])
        upper, lower = self.left.cdf(points, LEFT), self.right.cdf(points, RIGHT)
        overlap = jnp.where(upper.low, lower.below - upper.below, upper.above - lower.above)
        worst = jnp.take_along_axis(points, overlap.argmax(0, keepdims=True), 0)[0]
        return lax.stop_gradient(jnp.where(overlap.max(0) > 0, worst, jnp.nan))


@pytree
class Envelope:
    """The narrowest band around all members. Each group holds members of one kind, on its last batch axis."""

    groups: tuple[Band, ...]

    def quantile(self, levels: Levels, side: int) -> Array:
        return _extreme([group.quantile(levels.at((..., None)), side) for group in self.groups], side)

    def cdf(self, x: Array, side: int) -> Levels:
        below, above = zip(*(group.cdf(x[..., None], side) for group in self.groups), strict=True)
        return Levels(_extreme(below, -side), _extreme(above, side))


@pytree
class Widened:
    """The CDFs on [low, high] that lie within ``margin`` of a staircase."""

    steps: Steps
    margin: Array
    low: Array
    high: Array

    def quantile(self, levels: Levels, side: int) -> Array:
        tail, end = (levels.below, self.low) if side == LEFT else (levels.above, self.high)
        return jnp.where(tail <= self.margin, end, self.steps.quantile(levels.moved(side * self.margin), side))

    def cdf(self, x: Array, side: int) -> Levels:
        below, above = self.steps.cdf(x, side).outward(side, self.margin + jnp.finfo(x.dtype).eps)
        before, after = (x < self.low) | jnp.isneginf(x), x >= self.high
        return Levels(jnp.where(before | after, after, below), jnp.where(before | after, before, above))


def enclose(bands: Sequence[Band], batch: tuple[int, ...]) -> Band:
    """The envelope of ``bands``, whose arrays start with the axes ``batch``. Like ones are stacked and run as one."""
    kinds: dict[object, list[Band]] = {}
    for band in bands:
        leaves, structure = jax.tree.flatten(band)
        kinds.setdefault((structure, *map(jnp.shape, leaves)), []).append(band)
    groups = [jax.tree.map(lambda *leaves: jnp.stack(leaves, len(batch)), *kind) for kind in kinds.values()]
    return around(groups)


def around(groups: Sequence[Band]) -> Band:
    """The envelope of ``groups``. Staircases with the same knots give a staircase."""
    if len(groups) == 1 and isinstance(steps := groups[0], Steps):
        return Steps(steps.left.min(-2), steps.right.max(-2), steps.octaves)
    return Envelope(tuple(groups))


def _extreme(groups: Sequence[Array], side: int) -> Array:
    return side * jnp.max(side * jnp.concatenate(groups, -1), -1)


def curve(distribution: Distribution, name: str, batch: tuple[int, ...] = ()) -> tuple[Any, Array]:
    """One distribution, spread over ``batch``."""
    band, valid = as_curve(distribution, np.broadcast_shapes(batch, batch_shape(distribution, name)))
    require(valid, f"the parameters of {name}, a {type(distribution).__name__}, are not valid")
    return band, valid


def pair(lower_cdf: Distribution, upper_cdf: Distribution) -> Source:
    """The band between two distributions."""
    batch = np.broadcast_shapes(batch_shape(lower_cdf, "lower_cdf"), batch_shape(upper_cdf, "upper_cdf"))
    left, left_valid = curve(upper_cdf, "upper_cdf", batch)
    right, right_valid = curve(lower_cdf, "lower_cdf", batch)
    band = Pair(left, right)
    crossing = lax.stop_gradient(band).crossing(batch)
    ordered = jnp.isnan(crossing)
    require(ordered, "lower_cdf must nowhere exceed upper_cdf (the lower CDF lies to the right)", x=crossing)
    return band, left_valid & right_valid & ordered


@broadcasting()
def family(make: Callable[..., Distribution], arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Source:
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


@broadcasting()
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
