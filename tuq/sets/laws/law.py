"""What every law shares: parameters that know their range, and quantiles by a search of the CDF."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.core.pytrees import pytree
from tuq.core.sorting import as_ordered_integers, from_ordered_integers
from tuq.intervals.bounds import Bounds
from tuq.intervals.rounding import finite
from tuq.intervals.rules.incomplete import log_tails, logarithm
from tuq.sets.bands.band import LEFT, Levels
from tuq.sets.probabilities import broadcasting


@pytree
class Parameter(Bounds):
    """Bounds on a parameter, which may be infinite. Its axes start with those of the batch."""

    def is_valid(self) -> Array:
        return self.lower <= self.upper


@pytree
class Real(Parameter):
    def is_valid(self) -> Array:
        return (self.lower > -jnp.inf) & (self.upper < jnp.inf)


@pytree
class Positive(Parameter):
    def is_valid(self) -> Array:
        return (self.lower > 0) & (self.upper < jnp.inf)


@pytree
class Weight(Parameter):
    def is_valid(self) -> Array:
        return (self.lower >= 0) & (self.upper < jnp.inf)


@pytree
class Complement(Weight):
    """One less another parameter, worked out before either was rounded."""


def is_parameter(value: object) -> bool:
    """The ``is_leaf`` for laws."""
    return isinstance(value, Parameter)


def end(box: Bounds, side: int) -> Array:
    """The lower end on the left, and the upper end on the right."""
    return box.lower if side == LEFT else box.upper


class Law:
    """A band. A subclass gives ``cdf`` or ``log_cdf``, and ``quantile`` if that has a closed form."""

    is_whole: ClassVar[bool] = False  # All its values are whole numbers.
    is_monotone: ClassVar[bool] = True  # Its band is the narrowest that holds each choice of its own parameters.

    def is_valid(self) -> Any:
        """Whether the parameters, each within its own range, fit together."""
        return True

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        logs = self.log_cdf(x, side, strict)
        return padded(Levels(jnp.exp(logs.below), jnp.exp(logs.above)), side, 4)

    def log_cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        """The logarithms of ``cdf``, which a subclass may follow beyond the point where that underflows."""
        levels = self.cdf(x, side, strict)
        return Levels(*log_tails(logarithm(levels.tail), levels.low, 0, -side))

    def tail(self, x: Array, side: int, low: Array) -> Array:
        """The half of ``cdf`` that a search needs: P(X ≤ x) where ``low``, and elsewhere P(X > x)."""
        return jnp.where(low, *self.cdf(x, side))

    def quantile(self, levels: Levels, side: int) -> Array:
        return _invert(self, reachable(levels, side), side, False)

    def log_quantile(self, logs: Levels, side: int) -> Array:
        """``quantile``, at the logarithms of levels."""
        return _invert(self, logs, side, True)


@functools.partial(jax.jit, static_argnames="side")
@broadcasting()
def padded(levels: Levels, side: int, error: Any, inside: Any = True) -> Levels:
    """Levels that are good to ``error`` eps, or have underflowed ``inside`` the support, moved out of the band."""
    limits = jnp.finfo(levels.below.dtype)
    return levels.outward(side, lax.stop_gradient(error * limits.eps * levels.tail) + inside * (4 * limits.tiny))


def padded_tail(tail: Array, larger: Array, error: Any, inside: Any) -> Array:
    """``padded`` for one tail, which is to be made ``larger`` or else smaller."""
    limits = jnp.finfo(tail.dtype)
    return jnp.where(
        larger, tail * (1 + error * limits.eps) + inside * (4 * limits.tiny), tail * (1 - error * limits.eps)
    )


def within(levels: Levels, before: Array, after: Array) -> Levels:
    """``levels``, and exactly 0 ``before`` the support and 1 ``after`` it."""
    return Levels(jnp.where(before | after, after, levels.below), jnp.where(before | after, ~after, levels.above))


def shared(below: Array, above: Array, side: int, error: Any) -> Levels:
    """The shares of two masses in their sum, each of them good to ``error`` eps."""
    total = below + above
    levels = Levels(*(mass / jnp.where(total > 0, total, 1) for mass in (below, above)))
    levels = padded(levels, side, 2 * error + 4, (below > 0) & (above > 0))
    return within(levels, (total == 0) & (side != LEFT), (total == 0) & (side == LEFT))


def reachable(levels: Levels, side: int) -> Levels:
    """Levels at the far end of the support from ``side``, moved toward it so that a CDF can tell them from that end."""
    floor = 64 * jnp.finfo(levels.below.dtype).tiny
    if side == LEFT:
        return Levels(levels.below, jnp.maximum(levels.above, floor))
    return Levels(jnp.maximum(levels.below, floor), levels.above)


def at_most(x: Array, strict: Any) -> Array:
    """The greatest whole number up to ``x``, or under it if ``strict``."""
    return lax.stop_gradient(jnp.where(strict, jnp.ceil(x) - 1, jnp.floor(x)))


def _excess(law: Law, in_logs: bool, x: Array, levels: Levels, side: int) -> tuple[Array, Array]:
    """Two numbers whose difference is F(x) − p, taken in the nearer tail."""
    found = jnp.where(levels.low, *law.log_cdf(x, side)) if in_logs else law.tail(x, side, levels.low)
    return jnp.where(levels.low, found, levels.above), jnp.where(levels.low, levels.below, found)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
@broadcasting()
def _invert(law: Law, levels: Levels, side: int, in_logs: bool) -> Array:
    """Halve the line in the floats' own order, down to the two neighbours between which the CDF passes each level."""
    levels = Levels(*map(jnp.asarray, levels))
    limits = jnp.finfo(levels.below.dtype)

    def point(place: Array) -> Array:
        x = from_ordered_integers(place)
        return jnp.where(jnp.abs(x) < limits.tiny, 0, x)

    @jax.jit
    def is_past(x: Array) -> Array:
        ahead, behind = _excess(law, in_logs, x, levels, side)
        return ahead > behind if side == LEFT else ahead >= behind

    def halve(_: Any, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        start, stop = bracket
        middle = (start >> 1) + (stop >> 1) + (start & stop & 1)
        past = is_past(point(middle))
        return jnp.where(past, start, middle), jnp.where(past, middle, stop)

    batch = jax.eval_shape(is_past, jnp.zeros_like(levels.below)).shape
    line = tuple(as_ordered_integers(jnp.full(batch, x, limits.dtype)) for x in (-jnp.inf, jnp.inf))
    start, stop = map(point, lax.fori_loop(0, limits.bits, halve, line))
    return stop if side != LEFT else jnp.where(law.is_whole & (jnp.abs(stop) < 1 / limits.eps), stop, start)


@_invert.defjvp
@broadcasting()
def _(side: int, in_logs: bool, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """dx = −dF / F′, by the implicit function theorem."""
    (law, levels), root = primals, _invert(*primals, side, in_logs)
    if law.is_whole:
        return root, jnp.zeros_like(root)

    def excess(law: Law, levels: Levels, x: Array) -> Array:
        return jnp.subtract(*_excess(law, in_logs, x, levels, side))

    x = finite(root)
    density = jax.jvp(functools.partial(excess, law, levels), (x,), (jnp.ones_like(x),))[1]
    shift = jax.jvp(functools.partial(excess, x=x), primals, tangents)[1]
    return root, -shift * jnp.where(jnp.isfinite(root), finite(1 / density), 0)
