"""Any NumPyro distribution as a band of one CDF."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float
from numpyro.distributions import constraints

from tuq.core.pytrees import pytree, static
from tuq.core.sorting import as_ordered_integers, from_ordered_integers
from tuq.intervals.rounding import finite
from tuq.sets.bands.band import LEFT, RIGHT, Levels, outward
from tuq.sets.probabilities import broadcasting

SPACING = 16.0
"""The ratio between the three deepest levels that are read from a distribution, and that shape its tail."""


@pytree
class Normals:
    """The band of one CDF, Σ weight·Φ((x − loc) / scale)."""

    weights: Float[Array, "*batch components"]
    loc: Float[Array, "*batch components"]
    scale: Float[Array, "*batch components"]

    def quantile(self, levels: Levels, side: int) -> Array:
        if self.loc.shape[-1] == 1:
            return self._own_quantiles(levels, side)[..., 0]
        levels = levels.moved(side * self._error * levels.tail)
        ends = levels.tail == 0
        inner = Levels(*(jnp.where(ends, 0.5, level) for level in levels))
        root = invert(self, inner, *lax.stop_gradient(self._bracket(inner)), side)
        root += side * 4 * jnp.finfo(root.dtype).eps * lax.stop_gradient(jnp.abs(root) + jnp.abs(root - self._mean))
        return jnp.where(ends, jnp.where(levels.low, -jnp.inf, jnp.inf), root)

    def cdf(self, x: Array, side: int) -> Levels:
        levels = Levels(self._tail(x, 1, side), self._tail(x, -1, side))
        underflow = jnp.where(jnp.isinf(x), 0, self.loc.shape[-1] * 2 * jnp.finfo(x.dtype).tiny)
        return levels.outward(side, self._error * levels.tail + underflow)

    def landmarks(self, levels: Levels) -> Array:
        """Points near the quantiles, found without a search."""
        low, high = self._bracket(levels)
        return low * levels.above + high * levels.below

    def excess(self, x: Array, levels: Levels) -> Array:
        """F(x) − p, computed in the nearer tail."""
        sign = jnp.where(levels.low, 1, -1)
        return sign * (self._tail(x, sign, 0) - levels.tail)

    @property
    def _mean(self) -> Array:
        return (self.weights * self.loc).sum(-1)

    @property
    def _error(self) -> float:
        return (8 + self.loc.shape[-1]) * float(jnp.finfo(self.loc.dtype).eps)

    def _own_quantiles(self, levels: Levels, side: int) -> Array:
        """Each component's quantiles, on the last axis."""
        ends = levels.tail == 0
        z = jnp.where(levels.low, 1, -1) * ndtri(jnp.where(ends, 0.5, levels.tail))
        z += side * 8 * jnp.finfo(z.dtype).eps * jnp.abs(z)
        infinity = jnp.where(levels.low, -jnp.inf, jnp.inf)
        return jnp.where(ends[..., None], infinity[..., None], outward(self.loc + self.scale * z[..., None], side))

    def _bracket(self, levels: Levels) -> tuple[Array, Array]:
        """Bounds on every component's quantile, and so on the mixture's."""
        z = jnp.where(levels.low, 1, -1) * ndtri(levels.tail)
        reach, margin = (z * self.scale.min(-1), z * self.scale.max(-1)), self.scale.max(-1) / 64
        low, high = self.loc.min(-1) + jnp.minimum(*reach) - margin, self.loc.max(-1) + jnp.maximum(*reach) + margin
        return outward(low, -1), outward(high, 1)

    def _tail(self, x: Array, sign: Array | int, side: int) -> Array:
        """P(X ≤ x) for sign 1 and P(X > x) for −1, one component at a time so that memory does not grow with them."""

        def add(total: Array, component: tuple[Array, ...]) -> tuple[Array, None]:
            weight, loc, scale = component
            z = (finite(x) - loc) / scale
            z -= side * 4 * jnp.finfo(z.dtype).eps * jnp.abs(z)
            return total + weight * jnp.where(jnp.isinf(x), sign * x > 0, ndtr(sign * z)), None

        components = tuple(jnp.moveaxis(array, -1, 0) for array in (self.weights, self.loc, self.scale))
        return lax.scan(add, jnp.zeros_like(sign * x + self.loc[..., 0]), components)[0]


@pytree
class Curve:
    """A distribution on [low, high], whose ``cdf`` and ``icdf`` are trusted to 2·eps + ``share``·min(p, 1 − p).

    That leaves tails under 16·eps unknown. They are continued as generalised Pareto tails, exponential or heavier.
    """

    distribution: dist.Distribution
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


@broadcasting()
def batch_shape(distribution: dist.Distribution, name: str) -> tuple[int, ...]:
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
@broadcasting()
def as_curve(distribution: dist.Distribution, batch: tuple[int, ...]) -> tuple[Curve | Normals, Array]:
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
def _at_zero(distribution: dist.Distribution) -> Array:
    return distribution.cdf(jnp.zeros(()))


def _unexpanded(distribution: dist.Distribution) -> Any:
    return distribution.base_dist if isinstance(distribution, dist.ExpandedDistribution) else distribution


def _has_inverse(distribution: dist.Distribution) -> bool:
    if isinstance(distribution, dist.Gamma | dist.Beta | dist.StudentT):  # Theirs need TensorFlow Probability.
        return False
    if distribution.support.is_discrete:  # Theirs interpolate.
        return False
    try:
        jax.eval_shape(distribution.icdf, 0.5)
    except (NotImplementedError, ImportError):
        return False
    return True


def _inaccuracy(distribution: dist.Distribution, eps: float) -> Any:
    """The relative error of a CDF. That of the incomplete gamma and beta functions grows with their parameters."""
    if isinstance(distribution, dist.MixtureSameFamily):
        share = _inaccuracy(distribution.component_distribution, eps) + eps * distribution.mixture_size
        return jnp.atleast_1d(share).max(-1)
    if isinstance(distribution, dist.MixtureGeneral):
        return sum(_inaccuracy(part, eps) for part in distribution.component_distributions)
    if "base_dist" in vars(distribution):
        return 4 * _inaccuracy(distribution.base_dist, eps)
    if isinstance(distribution, dist.StudentT):  # ν / (ν + z²) loses a small z altogether.
        return 2 * jnp.sqrt(eps * distribution.df) + 256 * eps
    names = ("concentration", "concentration0", "concentration1", "rate")
    if isinstance(distribution, dist.Gamma | dist.Beta) or distribution.support.is_discrete:
        size = sum(vars(distribution).get(name, 0) for name in names[: 3 + isinstance(distribution, dist.Poisson)])
        return eps * (256 + 3 * size * jnp.log(2.0 + size))
    return 8 * eps


def _is_valid(distribution: dist.Distribution) -> Any:
    distribution = _unexpanded(distribution)
    if isinstance(distribution, dist.MixtureSameFamily):
        parts = _is_valid(distribution.component_distribution) & (distribution.mixing_distribution.probs >= 0)
        return parts.all(-1)
    valid = jnp.array(True)
    for name, rule in distribution.arg_constraints.items():
        if name in vars(distribution) and not constraints.is_dependent(rule):
            valid &= rule(getattr(distribution, name))
    return valid


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def invert(curve: Curve | Normals, levels: Levels, low: Array, high: Array, side: int) -> Array:
    """The ``side`` end of a bracket within [low, high] around the point where ``curve.excess(x, levels)`` turns ≥ 0.

    The bracket is halved in the floats' own order, so it closes on neighbouring floats at any scale.
    """
    low, high, _ = jnp.broadcast_arrays(low, high, levels.below)

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        start, stop = bracket
        middle = (start >> 1) + (stop >> 1) + (start & stop & 1)
        excess = curve.excess(from_ordered_integers(middle), levels)
        reached = jnp.where(jnp.isnan(excess), middle > 0, excess >= 0)  # Some CDFs overflow far out.
        return jnp.where(reached, start, middle), jnp.where(reached, middle, stop)

    start, stop = as_ordered_integers(low), as_ordered_integers(high)
    start, stop = lax.while_loop(lambda bracket: jnp.any(bracket[0] < bracket[1] - 1), halve, (start, stop))
    return from_ordered_integers(start if side == LEFT else stop)


@invert.defjvp
@broadcasting()
def _(side: int, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """dx = −dF / F′, by the implicit function theorem."""
    curve, levels, low, high = primals
    root = invert(*primals, side)
    inside = (low < root) & (root < high)
    x = jnp.where(inside, root, interior(low, high))
    density = jax.jvp(lambda x: curve.excess(x, levels), (x,), (jnp.ones_like(x),))[1]
    shift = jax.jvp(lambda curve, levels: curve.excess(x, levels), (curve, levels), tangents[:2])[1]
    return root, -shift * jnp.where(inside, finite(1 / density), 0)


def interior(low: Array, high: Array) -> Array:
    """A finite point between two ends, at which a CDF and its derivatives are safe to evaluate."""
    middle = low / 2 + high / 2
    return lax.stop_gradient(jnp.where(jnp.isfinite(middle), middle, jnp.clip(0, low + 1, high - 1)))
