"""Laws made of others: mapped, folded, truncated and mixed."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.core.pytrees import pytree, static
from tuq.intervals.bounds import Bounds, as_bounds
from tuq.intervals.interpreter import OWN, enclose
from tuq.intervals.rounding import down, with_finite_slopes
from tuq.intervals.rules.incomplete import NOTHING, log_tails, logarithm
from tuq.sets.bands.band import LEFT, RIGHT, Levels, mass_between
from tuq.sets.laws.law import Law, Parameter, Weight, end, padded, padded_tail, shared, within
from tuq.sets.laws.tables import weighed

LINE, POSITIVE, UNIT = (-math.inf, math.inf), (0, math.inf), (0, 1)


class Map(NamedTuple):
    """A monotone function of a value and of parameters, each of which it uses once, with its inverse."""

    forward: Callable[..., Array]
    inverse: Callable[..., Array]
    image: tuple[float, float] = LINE
    domain: tuple[float, float] = LINE
    is_own: bool = True  # It is tuq's, and not a user's.

    def inverted(self) -> "Map":
        return Map(self.inverse, self.forward, self.domain, self.image, self.is_own)


_divide = with_finite_slopes(jnp.divide)
AFFINE = Map(lambda x, scale, loc: loc + scale * x, lambda y, scale, loc: (y - loc) / scale)


@pytree
class Mapped(Law):
    """The law of map(X). It rises or falls by ``direction``, and where that is 0 by the first parameter's sign."""

    base: Law
    parameters: tuple[Parameter, ...]
    map: Map = static()
    direction: int = static()

    def is_valid(self) -> Any:
        valid: Any = self.direction != 0 or (self.parameters[0].lower > 0) | (self.parameters[0].upper < 0)
        low, high = self.map.domain
        if low > -math.inf:
            valid &= self.base.cdf(jnp.array(low, float), LEFT, True).below == 0
        if high < math.inf:
            valid &= self.base.cdf(jnp.array(high * (1 + 1e-5), float), RIGHT).above == 0
        return valid

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        low, high = self.map.image
        inside = x if self.map.image == LINE else jnp.clip(x, low, high)

        def along(direction: int) -> Levels:
            point = self._through(self.map.inverse, inside, -side * direction)
            levels = self.base.cdf(point, side * direction, jnp.logical_xor(strict, direction < 0))
            return levels if direction > 0 else Levels(levels.above, levels.below)

        before = (x < low) | ((x == low) & jnp.logical_or(strict, math.isinf(low)))
        after = (x > high) | ((x == high) & jnp.logical_or(jnp.logical_not(strict), math.isinf(high)))
        return within(self._directed(along), before, after)

    def tail(self, x: Array, side: int, low: Array) -> Array:
        """Components of mixtures are mostly shifted and scaled, which is quicker by hand."""
        if self.map is not AFFINE or self.direction != 1:
            return super().tail(x, side, low)
        scale, gap = self.parameters[0], side * (x - end(self.parameters[1], side))
        is_after = x >= self.parameters[1].upper if side == RIGHT else x <= self.parameters[1].lower
        z = down(_divide(down(gap, 1, is_after), jnp.where(is_after, scale.upper, scale.lower)), 2, is_after)
        return self.base.tail(side * z, side, low)

    def quantile(self, levels: Levels, side: int) -> Array:
        def along(direction: int) -> Array:
            value = self.base.quantile(Levels(*levels[::direction]), side * direction)
            value = value if self.map.domain == LINE else jnp.clip(value, *self.map.domain)
            return self._through(self.map.forward, value, side)

        value = self._directed(along)
        return value if self.map.image == LINE else jnp.clip(value, *self.map.image)

    def _through(self, function: Callable[..., Array], x: Array, side: int) -> Array:
        found = enclose(function, x, *self.parameters, written=OWN if self.map.is_own else None)
        value = end(as_bounds(found), side)
        return jnp.where(jnp.isnan(value), side * jnp.inf, value)

    def _directed(self, along: Callable[[int], Any]) -> Any:
        if self.direction:
            return along(self.direction)
        return jax.tree.map(functools.partial(jnp.where, self.parameters[0].lower > 0), along(1), along(-1))


@pytree
class Folded(Law):
    """The law of |X|."""

    base: Law
    is_monotone = False

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        start, stop = self.base.cdf(-x, -side, jnp.logical_not(strict)), self.base.cdf(x, side, strict)
        levels = padded(Levels(mass_between(start, stop), start.below + stop.above), side, 2, jnp.isfinite(x))
        return within(levels, (x < 0) | ((x == 0) & strict), x == jnp.inf)


@pytree
class Truncated(Law):
    """The law of X = loc + scale · Z given low ≤ X ≤ high, worked out in logarithms so that no tail is too far."""

    base: Law
    placing: tuple[Parameter, ...]  # The scale and loc, or nothing where X is Z.
    low: Parameter
    high: Parameter
    is_monotone = False

    def is_valid(self) -> Array:
        return self.low.lower < self.high.upper

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        (first, last), here = self._ends(side), self._base_logs(x, side, strict)
        below, above = _log_mass(first, here), _log_mass(here, last)
        size = lax.stop_gradient(1 + jnp.abs(below) + jnp.abs(above))
        odds = below - above - side * 4 * jnp.finfo(x.dtype).eps * size
        low, high = end(self.low, side), end(self.high, side)
        before = jnp.where(jnp.logical_or(strict, not self.base.is_whole), x <= low, x < low)
        return within(padded(Levels(lax.logistic(odds), lax.logistic(-odds)), side, 8), before, x >= high)

    def quantile(self, levels: Levels, side: int) -> Array:
        """The base's quantile at (1 − p)·F(low) + p·F(high)."""
        first, last = self._ends(side)
        share, rest = log_tails(logarithm(levels.tail), levels.low, 0, side)
        target = Levels(*(jnp.logaddexp(rest + a, share + b) for a, b in zip(first, last, strict=True)))
        value = self.base.log_quantile(Levels(*log_tails(target.tail, target.low, 4, side)), side)
        value = end(enclose(AFFINE.forward, value, *self.placing), side) if self.placing else value
        outer = (levels.below if side == LEFT else levels.above) == 0
        value = jnp.where(outer, side * jnp.inf, value)
        return jnp.clip(value, end(self.low, side), end(self.high, side))

    def _ends(self, side: int) -> tuple[Levels, Levels]:
        """The base's CDF at the two ends, each at its least for the left side and its most for the right."""
        ends = jnp.stack([end(self.low, side), end(self.high, side)])
        logs = self._base_logs(ends, -side, (jnp.arange(2) == 0).reshape(2, *[1] * (ends.ndim - 1)))
        return logs.at(0), logs.at(1)

    def _base_logs(self, x: Array, side: int, strict: Any) -> Levels:
        z = end(enclose(AFFINE.inverse, x, *self.placing), -side) if self.placing else x
        return self.base.log_cdf(jnp.where(jnp.isinf(x), x, z), side, strict)


def _log_mass(start: Levels, stop: Levels) -> Array:
    """The logarithm of the mass between two levels that are given as logarithms."""
    large, small = jnp.where(start.low, stop.below, start.above), jnp.where(start.low, start.below, stop.above)
    return jnp.maximum(large + logarithm(-jnp.expm1(jnp.minimum(small - large, 0))), 2 * NOTHING)


@pytree
class Mixture(Law):
    """F = Σ weight · Fᵢ / Σ weight. Each group holds like components on its last batch axis, and has their weights."""

    weights: tuple[Weight, ...]
    groups: tuple[Law, ...]
    is_monotone = False

    def is_valid(self) -> Any:
        return sum(weights.upper.sum(-1) for weights in self.weights) > 0

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        def terms(weight: Bounds, law: Law) -> Levels:
            more, less = law.cdf(x, side, strict)[::-side]
            return Levels(*(_at_least_tiny(weight.upper, more), weight.lower * less)[::-side])

        below, above = self._summed(terms)
        return shared(below, above, side, self._error)

    def tail(self, x: Array, side: int, low: Array) -> Array:
        larger = low == (side == LEFT)

        def term(weight: Bounds, law: Law) -> Array:
            return _at_least_tiny(jnp.where(larger, weight.upper, weight.lower), law.tail(x, side, low), larger)

        least, most = (sum(end(weighed(own), way).sum(-1) for own in self.weights) for way in (LEFT, RIGHT))
        total = self._summed(term)
        return padded_tail(total / jnp.where(larger, least, most), larger, 2 * self._error + 2, total > 0)

    @property
    def _error(self) -> float:
        return sum(weights.shape[-1] for weights in self.weights) / 2 + 1

    def _summed(self, term: Callable[[Bounds, Law], Any]) -> Any:
        """One component at a time, so that memory does not grow with their number."""
        axis, total, term = len(self.weights[0].shape) - 1, None, jax.jit(term)

        def add(sums: Any, component: tuple[Bounds, Law]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, term(*component)), None

        for weights, group in zip(self.weights, self.groups, strict=True):
            components = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, axis, 0), (weighed(weights), group))
            if total is None:
                first = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), components)
                total = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, *first))
            total = lax.scan(add, total, components)[0]
        return total


def _at_least_tiny(weight: Array, mass: Array, larger: Any = True) -> Array:
    """weight · mass, kept from underflowing where it is to be ``larger``."""
    return weight * mass + jnp.where(larger & (mass > 0) & (weight > 0), 2 * jnp.finfo(mass.dtype).tiny, 0)


def landmarks(law: Law, levels: Levels) -> Array:
    """Points near the quantiles. For a mixture they lie between those of its components, which saves a search."""
    if not isinstance(law, Mixture):
        return law.quantile(levels, RIGHT)
    points = jnp.concatenate([landmarks(group, levels.at((..., None))) for group in law.groups], -1)
    return points.min(-1) * levels.above + points.max(-1) * levels.below
