"""Any NumPyro distribution as a band of one CDF."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.distributions import constraints

from tuq.core.pytrees import pytree, static
from tuq.intervals.rounding import finite
from tuq.sets.bands.band import LEFT, RIGHT, Levels, outward
from tuq.sets.bands.inversion import interior, invert
from tuq.sets.bands.normals import Normals

SPACING = 16.0
"""The ratio between the three deepest levels that are read from a distribution, and that shape its tail."""


@pytree
class Curve:
    """A distribution on [low, high], whose ``cdf`` and ``icdf`` are trusted to 2·eps + ``share``·min(p, 1 − p).

    That leaves tails under 16·eps unknown. They are continued as generalised Pareto tails, exponential or heavier.
    """

    distribution: Any
    low: Array
    high: Array
    share: Array
    has_inverse: bool = static()

    def quantile(self, levels: Levels, side: int) -> Array:
        depth = 16 * self._eps
        known = Levels(*(jnp.clip(level, depth, 1 - depth) for level in levels))
        known = known.moved(side * self._error(known))
        body = self._read(known, side)
        tails = (depth * SPACING ** jnp.arange(3.0)).reshape(3, *[1] * self.low.ndim)
        marks = self._read(Levels(tails, 1 - tails) if side == LEFT else Levels(1 - tails, tails), side)
        tail, end = (levels.below, self.low) if side == LEFT else (levels.above, self.high)
        deeper = jnp.log(depth / jnp.where((tail > 0) & (tail < depth), tail, depth)) / jnp.log(SPACING)
        value = self._outward(self._continued(body, marks, deeper, end, side), side)
        return jnp.where(tail == 0, end, jnp.clip(value, self.low, self.high))

    def cdf(self, x: Array, side: int) -> Levels:
        discrete = self.distribution.support.is_discrete
        inside = (x >= self.low if discrete else x > self.low) & (x < self.high) & jnp.isfinite(x)
        point = x if discrete else jnp.clip(self._outward(x, -side), self.low, self.high)
        below = self._cdf(jnp.where(inside, point, interior(self.low, self.high)))
        below = jnp.where(inside & ~jnp.isnan(below), below, jnp.where(inside, x > 0, x >= self.high))
        levels = Levels(below, 1 - below)
        return levels.outward(side, jnp.where(inside, self._error(levels), 0))

    def landmarks(self, levels: Levels) -> Array:
        """Points near the quantiles."""
        return self._read(Levels(*(jnp.clip(level, self._eps, 1 - self._eps) for level in levels)), RIGHT)

    def excess(self, x: Array, levels: Levels) -> Array:
        """F(x) − p."""
        return self._cdf(x) - levels.below

    def _cdf(self, x: Array) -> Array:
        """Some of NumPyro's discrete CDFs interpolate between whole numbers."""
        return self.distribution.cdf(jnp.floor(x) if self.distribution.support.is_discrete else x)

    @property
    def _eps(self) -> float:
        return float(jnp.finfo(self.low.dtype).eps)

    def _error(self, levels: Levels) -> Array:
        return lax.stop_gradient(2 * self._eps + self.share * levels.tail)

    def _outward(self, x: Array, side: int) -> Array:
        """A transform such as exp multiplies the rounding of its argument by the argument's size."""
        transformed = isinstance(self.distribution, dist.TransformedDistribution)
        return outward(x, side, 4 + transformed * lax.stop_gradient(finite(jnp.abs(jnp.log(jnp.abs(x))))))

    def _read(self, levels: Levels, side: int) -> Array:
        if self.has_inverse:
            return self.distribution.icdf(levels.below).astype(self.low.dtype)
        root = invert(self, levels, self.low, self.high, side)
        return jnp.ceil(root) if self.distribution.support.is_discrete and side == LEFT else root

    def _continued(self, anchor: Array, marks: Array, deeper: Array, end: Array, side: int) -> Array:
        """Go on from ``anchor``: gaps between marks keep growing, or the distance to a finite end keeps shrinking."""
        marks = lax.stop_gradient(marks)
        grain = float(self.distribution.support.is_discrete) + 4 * self._eps * jnp.abs(marks[0]) + 1e-30
        last, before = jnp.abs(marks[0] - marks[1]) + grain, jnp.abs(marks[1] - marks[2]) + grain
        growth = jnp.maximum(last / before, 1.001)
        unbounded = anchor + side * 1.1 * last * growth * jnp.expm1(deeper * jnp.log(growth)) / (growth - 1)
        edge = finite(end)
        shrink = lax.stop_gradient(jnp.clip(finite((marks[0] - edge) / (marks[1] - edge)), 1e-30, 1 / 2))
        bounded = edge + (anchor - edge) * shrink ** (1.1 * deeper)
        return jnp.where(deeper > 0, jnp.where(jnp.isinf(end), unbounded, bounded), anchor)


def batch_shape(distribution: Any, name: str) -> tuple[int, ...]:
    """The batch shape of ``distribution``, which must be a NumPyro distribution on the line with a ``cdf``."""
    if not isinstance(distribution, dist.Distribution) or distribution.event_shape:
        raise ValueError(f"{name} must be a NumPyro distribution of one number, but is {distribution!r}")
    try:
        # Inside vmap, batch_shape is out of date: ask the parameters.
        shape = jax.eval_shape(_at_zero, _unexpanded(distribution)).shape
    except NotImplementedError:
        raise ValueError(f"{name} needs a cdf, but NumPyro's {type(distribution).__name__} has none") from None
    return distribution.batch_shape if isinstance(distribution, dist.ExpandedDistribution) else shape


@functools.partial(jax.jit, static_argnames="batch")
def as_curve(distribution: Any, batch: tuple[int, ...]) -> tuple[Curve | Normals, Array]:
    """``distribution`` as a band whose arrays all start with the axes ``batch``, and where its parameters are valid."""
    distribution = _unexpanded(distribution)
    valid = jnp.broadcast_to(_is_valid(distribution), batch)

    def spread(array: Any, *extra: int) -> Array:
        return jnp.broadcast_to(array, (*batch, *extra)).astype(float)

    mixed = isinstance(distribution, dist.MixtureSameFamily)
    extra = (distribution.mixture_size,) if mixed else ()
    part = _unexpanded(distribution.component_distribution) if mixed else distribution
    if type(part) is dist.Normal:
        weights = distribution.mixing_distribution.probs if mixed else 1.0
        arrays = [spread(array, *extra).reshape(*batch, -1) for array in (weights, part.loc, part.scale)]
        return Normals(arrays[0] / arrays[0].sum(-1, keepdims=True), *arrays[1:]), valid
    low = spread(getattr(part.support, "lower_bound", -jnp.inf))
    high = spread(getattr(part.support, "upper_bound", jnp.inf))
    share = spread(lax.stop_gradient(_inaccuracy(distribution, float(jnp.finfo(low.dtype).eps))))
    if not isinstance(distribution, dist.MixtureGeneral):
        rank = jax.eval_shape(_at_zero, distribution).ndim + len(extra)  # Later axes are a parameter's own.
        distribution = jax.tree.map(lambda leaf: spread(leaf, *extra, *jnp.shape(leaf)[rank:]), distribution)
    return Curve(distribution, low, high, share, _has_inverse(distribution)), valid & (low <= high)


@jax.jit
def _at_zero(distribution: Any) -> Array:
    return distribution.cdf(jnp.zeros(()))


def _unexpanded(distribution: Any) -> Any:
    return distribution.base_dist if isinstance(distribution, dist.ExpandedDistribution) else distribution


def _has_inverse(distribution: Any) -> bool:
    if isinstance(distribution, dist.Gamma | dist.Beta | dist.StudentT):  # Theirs need TensorFlow Probability.
        return False
    if distribution.support.is_discrete:  # Theirs interpolate.
        return False
    try:
        jax.eval_shape(distribution.icdf, 0.5)
    except (NotImplementedError, ImportError):
        return False
    return True


def _inaccuracy(distribution: Any, eps: float) -> Any:
    """The relative error of a CDF. That of the incomplete gamma and beta functions grows with their parameters."""
    if isinstance(distribution, dist.MixtureSameFamily):
        share = _inaccuracy(distribution.component_distribution, eps) + eps * distribution.mixture_size
        return jnp.atleast_1d(share).max(-1)
    if isinstance(distribution, dist.MixtureGeneral):
        return sum(_inaccuracy(part, eps) for part in distribution.component_distributions)
    if hasattr(distribution, "base_dist"):
        return 4 * _inaccuracy(distribution.base_dist, eps)
    if isinstance(distribution, dist.StudentT):  # ν / (ν + z²) loses a small z altogether.
        return 2 * jnp.sqrt(eps * distribution.df) + 256 * eps
    names = ("concentration", "concentration0", "concentration1", "rate")
    if isinstance(distribution, dist.Gamma | dist.Beta) or distribution.support.is_discrete:
        size = sum(vars(distribution).get(name, 0) for name in names[: 3 + isinstance(distribution, dist.Poisson)])
        return eps * (256 + 3 * size * jnp.log(2.0 + size))
    return 8 * eps


def _is_valid(distribution: Any) -> Any:
    distribution = _unexpanded(distribution)
    if isinstance(distribution, dist.MixtureSameFamily):
        parts = _is_valid(distribution.component_distribution) & (distribution.mixing_distribution.probs >= 0)
        return parts.all(-1)
    valid = jnp.array(True)
    for name, rule in distribution.arg_constraints.items():
        if name in vars(distribution) and not constraints.is_dependent(rule):
            valid &= rule(getattr(distribution, name))
    return valid
