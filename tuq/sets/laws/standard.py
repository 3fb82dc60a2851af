"""Laws whose CDF and quantiles have a closed form."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erf, erfc, erfinv, ndtri

from tuq.core.pytrees import pytree, static
from tuq.intervals.bounds import as_bounds
from tuq.intervals.interpreter import enclose
from tuq.intervals.rounding import down, up, with_finite_slopes
from tuq.intervals.rules.incomplete import log_tails, logarithm
from tuq.sets.bands.band import LEFT, RIGHT, Levels
from tuq.sets.laws.law import Law, Positive, Real, at_most, end, padded, padded_tail, reachable, within

Function = Callable[[Array], Array]
_ROOT, _RIGHT_ANGLE = math.sqrt(2), math.pi / 2


class Shape(NamedTuple):
    """The size |Z| of a symmetric variable, as pairs of a function and its inverse."""

    tail: tuple[Function, Function]  # P(|Z| > t)
    far: tuple[Function, Function]  # Its logarithm, where it is about to underflow.
    core: tuple[Function, Function] | None = None  # P(|Z| ≤ t)


def _mills(t: Array) -> Array:
    """log P(|Z| > t) + t² / 2 for a normal variable, far out."""
    series = jnp.polyval(jnp.array([-945, 105, -15, 3, -1, 1], t.dtype), 1 / (t * t))
    return jnp.log(series / t / math.sqrt(_RIGHT_ANGLE))


def _far_normal_quantile(log: Array) -> Array:
    t = jnp.sqrt(-2 * log)
    for _ in range(5):
        t = jnp.sqrt(2 * (_mills(t) - log))
    return t


def _exponential_tail(factor: float) -> tuple[Function, Function]:
    return (lambda t: math.log(factor) - t,) * 2


SHAPES = {
    "normal": Shape(
        (lambda t: erfc(t / _ROOT), lambda q: -ndtri(q / 2)),
        (lambda t: _mills(t) - t * t / 2, _far_normal_quantile),
        (lambda t: erf(t / _ROOT), lambda p: erfinv(p) * _ROOT),
    ),
    "cauchy": Shape(
        (lambda t: jnp.arctan2(1, t) / _RIGHT_ANGLE, lambda q: 1 / jnp.tan(q * _RIGHT_ANGLE)),
        (lambda t: -jnp.log(t) - math.log(_RIGHT_ANGLE), lambda log: jnp.exp(-log - math.log(_RIGHT_ANGLE))),
        (lambda t: jnp.arctan(t) / _RIGHT_ANGLE, lambda p: jnp.tan(p * _RIGHT_ANGLE)),
    ),
    "laplace": Shape(
        (lambda t: jnp.exp(-t), lambda q: -jnp.log(q)),
        _exponential_tail(1),
        (lambda t: -jnp.expm1(-t), lambda p: -jnp.log1p(-p)),
    ),
    "logistic": Shape((lambda t: 2 * lax.logistic(-t), lambda q: jnp.log(2 - q) - jnp.log(q)), _exponential_tail(2)),
    "secant": Shape(
        (lambda t: jnp.arctan(jnp.exp(-t)) * (4 / math.pi), lambda q: -jnp.log(jnp.tan(q * (math.pi / 4)))),
        _exponential_tail(4 / math.pi),
    ),
}


def _error(x: Array) -> int:
    """Of those functions, in units of eps, once their argument is moved by 4. XLA's float64 routines are the worse."""
    return 16 if x.dtype == jnp.float32 else 512


def _moved(x: Array, side: int, error: float) -> Array:
    """``x`` moved toward ``side`` by a relative error. Zeros and infinities stay."""
    step = error * jnp.finfo(x.dtype).eps
    return x * jnp.where((x > 0) == (side == RIGHT), 1 + step, 1 - step)


def _bound(quantile: Array, side: int) -> Array:
    """A quantile moved toward ``side``. One that has overflowed the other way is at least the largest number."""
    largest = jnp.finfo(quantile.dtype).max
    return _moved(jnp.where(quantile == -side * jnp.inf, -side * largest, quantile), side, _error(quantile) / 2)


@pytree
class Symmetric(Law):
    """The variable Z of a shape."""

    shape: str = static()

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        z = _moved(x, -side, 4)
        tail = with_finite_slopes(SHAPES[self.shape].tail[0])(jnp.where(z < 0, -z, z)) / 2
        levels = Levels(jnp.where(z < 0, tail, 1 - tail), jnp.where(z < 0, 1 - tail, tail))
        return padded(levels, side, _error(x), jnp.isfinite(x))

    def tail(self, x: Array, side: int, low: Array) -> Array:
        z = _moved(x, -side, 4)
        tail = with_finite_slopes(SHAPES[self.shape].tail[0])(jnp.where(z < 0, -z, z)) / 2
        return padded_tail(jnp.where((z < 0) == low, tail, 1 - tail), low == (side == LEFT), _error(x), True)

    def quantile(self, levels: Levels, side: int) -> Array:
        levels = padded(reachable(levels, side), -side, 4, False)
        size = with_finite_slopes(SHAPES[self.shape].tail[1])(2 * levels.tail)
        size = jnp.where(levels.tail < 32 * jnp.finfo(size.dtype).tiny, jnp.inf, size)
        return _bound(jnp.where(levels.low, -size, size), side)

    def log_cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        z, shape = _moved(x, -side, 4), SHAPES[self.shape]
        size = jnp.minimum(jnp.where(z < 0, -z, z), jnp.finfo(x.dtype).max)
        near = logarithm(with_finite_slopes(shape.tail[0])(size))
        log = jnp.where(near > _underflow(x), near, with_finite_slopes(shape.far[0])(size))
        log = jnp.where(jnp.isinf(x), -jnp.inf, log - math.log(2))
        return Levels(*log_tails(log, z < 0, _error(x), -side))

    def log_quantile(self, logs: Levels, side: int) -> Array:
        logs, shape = Levels(*log_tails(logs.tail, logs.low, 8, side)), SHAPES[self.shape]
        log = logs.tail + math.log(2)
        near, far = with_finite_slopes(shape.tail[1])(jnp.exp(log)), with_finite_slopes(shape.far[1])(log)
        size = jnp.where(log > _underflow(log), near, far)
        z = _bound(jnp.where(logs.low, -size, size), side)
        return jnp.where(log < -1e29, jnp.where(logs.low == (side == LEFT), side * jnp.inf, 0), z)


def _underflow(x: Array) -> float:
    return math.log(jnp.finfo(x.dtype).tiny) + 10


@pytree
class Half(Law):
    """The size |Z| of a shape: for "laplace", the exponential distribution."""

    shape: str = static()

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        t, shape = _moved(jnp.abs(x), -side, 4), SHAPES[self.shape]
        levels = Levels(*(with_finite_slopes(pair[0])(t) for pair in (shape.core, shape.tail) if pair))
        return within(padded(levels, side, _error(x)), x <= 0, x == jnp.inf)

    def quantile(self, levels: Levels, side: int) -> Array:
        levels, shape = padded(reachable(levels, side), -side, 4, False), SHAPES[self.shape]
        small, large = (with_finite_slopes(pair[1])(levels.tail) for pair in (shape.core, shape.tail) if pair)
        size = _bound(jnp.where(levels.low, small, large), side)
        return jnp.where(levels.tail < 32 * jnp.finfo(size.dtype).tiny, jnp.where(levels.low, 0, jnp.inf), size)


@pytree
class Point(Law):
    """All mass on one value."""

    value: Real

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        value = end(self.value, side)
        reached = jnp.where(strict, x > value, x >= value).astype(x.dtype)
        return Levels(reached, 1 - reached)

    def quantile(self, levels: Levels, side: int) -> Array:
        return end(self.value, side) + 0 * levels.below


@pytree
class Uniform(Law):
    """F(x) = (x − low) / (high − low)."""

    low: Real
    high: Real

    def is_valid(self) -> Array:
        return self.low.lower < self.high.upper

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        low, high = end(self.low, side), end(self.high, side)
        inside = jnp.where((low < x) & (x < high), x, lax.stop_gradient(low))
        below, above = enclose(lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a)), inside, low, high)
        return within(Levels(end(below, -side), end(above, side)).outward(side, 0), x <= low, x >= high)

    def quantile(self, levels: Levels, side: int) -> Array:
        low, high = end(self.low, side), end(self.high, side)
        start, share = jnp.where(levels.low, low, high), jnp.where(levels.low, levels.below, -levels.above)
        value = end(enclose(lambda start, share, a, b: start + share * (b - a), start, share, low, high), side)
        return jnp.where(value > high, high, jnp.where(value < low, low, value))


@pytree
class Floored(Law):
    """The whole part of a continuous variable."""

    base: Law
    is_whole = True

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        following = at_most(x, strict) + 1
        rounded = up(following) if side == LEFT else down(following)
        return self.base.cdf(jnp.where(_is_exact(x), following, rounded), side)

    def quantile(self, levels: Levels, side: int) -> Array:
        value = self.base.quantile(reachable(levels, side), side)
        return at_most(value, (side == RIGHT) & _is_exact(value))


def _is_exact(x: Array) -> Array:
    """Whether the whole numbers around ``x`` are floats."""
    return jnp.abs(x) < 2 / jnp.finfo(x.dtype).eps


@pytree
class PowerLaw(Law):
    """The density that is proportional to xᵃ between two ends."""

    exponent: Real
    low: Real
    high: Positive

    def is_valid(self) -> Array:
        integrable = (self.low.lower > 0) | ((self.low.lower == 0) & (self.exponent.lower > -1))
        return integrable & (self.low.lower < self.high.upper)

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        def tails(x: Array, exponent: Array, low: Array, high: Array) -> tuple[Array, Array]:
            """log X is an exponential variable, cut off, that falls away from one of the ends."""
            rate = jnp.maximum(jnp.abs(exponent + 1), 1e-20)
            left, right, span = (-rate * jnp.log(ratio) for ratio in (low / x, x / high, low / high))
            below = jnp.expm1(-left) / jnp.expm1(-span) * jnp.where(exponent > -1, jnp.exp(-right), 1)
            return below, jnp.expm1(-right) / jnp.expm1(-span) * jnp.where(exponent > -1, 1, jnp.exp(-left))

        exponent, low, high = (end(box, side) for box in (self.exponent, self.low, self.high))
        inside = jnp.where((low < x) & (x < high), x, lax.stop_gradient(high))
        below, above = jax.tree.map(lambda p: jnp.clip(p, 0, 1), enclose(tails, inside, exponent, low, high))
        levels = Levels(end(as_bounds(below), -side), end(as_bounds(above), side))
        return within(levels.outward(side, 0), x <= low, x >= high)
