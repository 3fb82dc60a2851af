"""Bands from what users have: distributions, families, samples. Each comes with where in the batch it is valid."""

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
from tuq.intervals.entry import as_given, outward
from tuq.intervals.interval import Interval, is_interval
from tuq.intervals.rounding import up
from tuq.sets.bands.band import LEFT, RIGHT, Band, Envelope, Levels, Steps, graded, preceding
from tuq.sets.laws import families
from tuq.sets.laws.derived import landmarks
from tuq.sets.laws.entering import entered, named
from tuq.sets.laws.law import Law
from tuq.sets.probabilities import broadcasting

Source = tuple[Band, Array]


@pytree
class Pair:
    """The band between two curves."""

    left: Law
    right: Law

    def quantile(self, levels: Levels, side: int) -> Array:
        return (self.left if side == LEFT else self.right).quantile(levels, side)

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        return (self.left if side == LEFT else self.right).cdf(x, side, strict)

    @jax.jit(static_argnames="batch")
    @broadcasting()
    def crossing(self, batch: tuple[int, ...]) -> Array:
        """A point where the curves are in the wrong order, or NaN. Points are tried from tail to tail of both."""
        levels = graded(jnp.arange(1, 129), 129).across(batch)
        points = jnp.concatenate([landmarks(self.left, levels), landmarks(self.right, levels)])
        upper, lower = self.left.cdf(points, LEFT), self.right.cdf(points, RIGHT)
        overlap = jnp.where(upper.low, lower.below - upper.below, upper.above - lower.above)
        worst = jnp.take_along_axis(points, overlap.argmax(0, keepdims=True), 0)[0]
        return lax.stop_gradient(jnp.where(overlap.max(0) > 0, worst, jnp.nan))


@pytree
class Widened:
    """The CDFs on [low, high] that lie within ``margin`` of a staircase."""

    steps: Steps
    margin: Array
    low: Array
    high: Array

    def quantile(self, levels: Levels, side: int) -> Array:
        tail, end = (levels.below, self.low) if side == LEFT else (levels.above, self.high)
        margin = self.margin + jnp.finfo(self.margin.dtype).eps
        return jnp.where(tail <= margin, end, self.steps.quantile(levels.moved(side * margin), side))

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        x = jnp.where(strict, preceding(x), x)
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


def curve(distribution: Distribution, name: str) -> tuple[Any, Array]:
    """One distribution."""
    return _valid(entered(named(distribution, name)), f"{name}, a {type(distribution).__name__},")


def _valid(source: Source, name: str) -> tuple[Any, Array]:
    require(source[1], f"the parameters of {name} are not valid")
    return source


def pair(lower_cdf: Distribution, upper_cdf: Distribution) -> Source:
    """The band between two distributions."""
    found = {"upper_cdf": named(upper_cdf, "upper_cdf"), "lower_cdf": named(lower_cdf, "lower_cdf")}
    batch = np.broadcast_shapes(*(one.batch for one in found.values()))
    (left, left_valid), (right, right_valid) = (_valid(entered(one.over(batch)), name) for name, one in found.items())
    band = Pair(left, right)
    crossing = lax.stop_gradient(band).crossing(batch)
    ordered = jnp.isnan(crossing)
    require(ordered, "lower_cdf must nowhere exceed upper_cdf (the lower CDF lies to the right)", x=crossing)
    return band, left_valid & right_valid & ordered


@broadcasting()
def family(make: Callable[..., Distribution], arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Source:
    """The envelope of a family over a box of parameters."""
    leaves = [*arguments, *options.values()]
    if any(isinstance(leaf, list | tuple) for leaf in leaves):
        raise ValueError("a list could be two ends or two rows: give each parameter as a tuq.Interval or an array")
    if not any(map(is_interval, leaves)):
        return curve(make(*arguments, **options), "the family")
    return _valid(families.family(make, arguments, options), "some members of the family")


def sample(values: Any, name: str) -> tuple[Steps, Array]:
    """The empirical CDF of numbers or Intervals on the last axis."""
    if not is_interval(values):
        values = as_given(values)
        known = abs(values) < np.inf
        require(known, f"{name} must be finite", **{name: values})
        values = jnp.where(known, values, jnp.nan) if is_traced(values) else values
        values = outward(values, jax.dtypes.canonicalize_dtype(float))
    if not values.shape or not values.shape[-1]:
        raise ValueError(f"{name} needs values on its last axis, but has shape {values.shape}")
    valid = jnp.asarray((values.lower <= values.upper).all(-1))
    return Steps(ascending(values.lower), ascending(values.upper)), valid


@broadcasting()
def confidence_band(data: Any, confidence: Any, support: Interval) -> Source:
    """The Dvoretzky–Kiefer–Wolfowitz band around the empirical CDF."""
    steps, valid = sample(data, "data")
    if not is_interval(support):
        raise ValueError(f"support must be a tuq.Interval, but is {support!r}")
    confidence = as_given(confidence)
    proper = (confidence > 0) & (confidence < 1)
    require(proper, "confidence must lie between 0 and 1", confidence=confidence)
    least, greatest = steps.left[..., 0], steps.right[..., -1]
    inside = (support.lower <= least) & (greatest <= support.upper)
    require(inside, "data must lie in the support", least=least, greatest=greatest)
    risk = outward(1 - confidence, steps.left.dtype).lower
    margin = up(jnp.sqrt((np.log(2) - jnp.log(risk)) / (2 * steps.left.shape[-1])), 4)
    valid, *arrays = jnp.broadcast_arrays(valid & proper & inside, margin, support.lower, support.upper)
    steps = jax.tree.map(lambda ends: jnp.broadcast_to(ends, (*valid.shape, ends.shape[-1])), steps)
    return Widened(steps, *(array.astype(float) for array in arrays)), valid
