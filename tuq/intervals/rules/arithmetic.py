"""Sums, products, quotients and powers. An infinite end stands for unbounded real numbers, so 0 · inf is 0."""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, clipped, everything, hull
from tuq.intervals.entry import outward
from tuq.intervals.rounding import down, finite, is_float, up, with_finite_slopes
from tuq.intervals.rules.integers import as_floats, corners, unless_wrapped
from tuq.intervals.rules.registry import elementwise

_DIVISION_ERROR, _POWER_ERROR = 2, 8  # In units of eps. Accelerators do not round a quotient correctly.
_LARGEST_POWER = 2**20  # Beyond it, the roundings of repeated squaring compound.

_times = jax.custom_jvp(lambda a, b: jnp.where(jnp.isnan(a * b) & ~jnp.isnan(a + b), 0, a * b))
_times.defjvp(lambda ends, changes: (_times(*ends), finite(ends[1]) * changes[0] + finite(ends[0]) * changes[1]))
_inverse = with_finite_slopes(jnp.reciprocal)
_power = with_finite_slopes(jnp.power)


@elementwise("add", "add_any")
def add(a: Value, b: Value) -> Bounds:
    """a + b."""
    if not is_float(a.dtype):
        return _integers(jnp.add, a, b)
    a, b = as_bounds(a), as_bounds(b)
    return Bounds(down(a.lower + b.lower, 1, a.lower >= -b.lower), up(a.upper + b.upper, 1, a.upper <= -b.upper))


@elementwise("sub")
def subtract(a: Value, b: Value) -> Bounds:
    """a − b."""
    return add(a, -b) if is_float(a.dtype) else _integers(jnp.subtract, a, b)


@elementwise("neg", exact=True)
def _negate(a: Bounds) -> Bounds:
    return -a if is_float(a.dtype) else _integers(jnp.negative, a)


@elementwise("mul")
def multiply(a: Value, b: Value) -> Bounds:
    """a · b, for operands that vary independently."""
    if not is_float(a.dtype):
        return _integers(jnp.multiply, a, b)
    span, a, b = _corners(_times, a, b), as_bounds(a), as_bounds(b)
    negative = ((a.lower < 0) & (b.upper > 0)) | ((a.upper > 0) & (b.lower < 0))
    positive = ((a.lower < 0) & (b.lower < 0)) | ((a.upper > 0) & (b.upper > 0))
    return Bounds(down(span.lower, 1, ~negative & (span.lower >= 0)), up(span.upper, 1, ~positive & (span.upper <= 0)))


@jax.jit
def reciprocal(a: Value) -> Bounds:
    """1 / a: a half-line where an end is zero, and the whole line where zero is inside."""
    a = as_bounds(a)
    lower = down(_inverse(a.upper), _DIVISION_ERROR, a.upper > 0)
    upper = up(_inverse(a.lower), _DIVISION_ERROR, a.lower < 0)
    across = (a.lower < 0) & (a.upper > 0)
    return Bounds(
        jnp.where(across | (a.upper == 0), -jnp.inf, lower), jnp.where(across | (a.lower == 0), jnp.inf, upper)
    )


@elementwise("div")
def divide(a: Value, b: Value) -> Bounds:
    """a / b, rounded toward zero for integers."""
    if is_float(a.dtype):
        return multiply(a, reciprocal(b))
    quotient, b = _integers(lax.div, a, b), as_bounds(b)
    return choose((b.lower <= 0) & (b.upper >= 0), everything(quotient), quotient)


@elementwise("rem", exact=True)
def _remainder(a: Value, b: Value) -> Bounds:
    a, b = as_bounds(a), absolute(b)
    reach = b.upper if is_float(a.dtype) else b.upper - (b.lower > 0)
    least = jnp.where(a.lower < 0, jnp.maximum(a.lower, -reach), 0)
    anywhere = Bounds(least, jnp.where(a.upper > 0, jnp.minimum(a.upper, reach), 0))
    quotient = jax.tree.map(jnp.trunc, divide(a, b))
    one_period = (quotient.lower == quotient.upper) & (b.lower > 0)
    within = clipped(subtract(a, multiply(quotient, b)), anywhere.lower, anywhere.upper)
    return choose(one_period, within, choose(b.lower <= 0, hull(anywhere, a), anywhere))


@elementwise("abs", exact=True)
def absolute(a: Value) -> Bounds:
    """|a|."""
    a = as_bounds(a)
    nearest = jnp.where(a.lower >= 0, a.lower, jnp.where(a.upper > 0, 0, -a.upper))
    size = Bounds(jnp.abs(nearest), jnp.maximum(jnp.abs(a.lower), jnp.abs(a.upper)))
    if not jnp.issubdtype(a.dtype, jnp.signedinteger):
        return size
    return choose(a.lower == everything(a).lower, everything(a), size)  # In 8 bits, |−128| is −128.


@elementwise("integer_pow", parameters=["y"])
def integer_power(a: Value, y: int) -> Bounds:
    """a to the power of a fixed integer."""
    if y < 0:
        return reciprocal(integer_power(a, y=-y))
    a = as_bounds(a) if y % 2 else absolute(a)
    if not is_float(a.dtype):
        return _integers(lambda end: end**y, a)
    if y > _LARGEST_POWER:
        return _real_power(a, outward(y, a.dtype))
    power = with_finite_slopes(lambda end: end**y)
    return Bounds(down(power(a.lower), y, a.lower >= 0), up(power(a.upper), y, a.upper <= 0))


@elementwise("square")
def square(a: Value) -> Bounds:
    """a · a."""
    return integer_power(a, y=2)


@elementwise("pow")
def _real_power(base: Value, exponent: Value) -> Bounds:
    """A negative base counts only where the exponent can be an integer."""
    base, exponent = as_bounds(base), exponent if exponent.dtype == base.dtype else as_floats(exponent, base.dtype)

    def of_positive_part(part: Bounds) -> Bounds:
        span = _corners(_power, absolute(clipped(part, 0, jnp.inf)), exponent)
        return Bounds(down(span.lower, _POWER_ERROR, span.lower >= 0), up(span.upper, _POWER_ERROR))

    right, size = of_positive_part(base), of_positive_part(-base)
    first, last = jnp.ceil(as_bounds(exponent).lower), jnp.floor(as_bounds(exponent).upper)
    left = choose((first < last) | jnp.isinf(first), hull(size, -size), choose(first % 2 == 0, size, -size))
    left = choose(first <= last, left, choose(base.upper < 0, jnp.nan, right))
    return choose(base.lower >= 0, right, choose(base.upper < 0, left, hull(left, right)))


def _corners(function: Callable[..., Array], *operands: Value) -> Bounds:
    """The range of a function that is monotone in each operand when the others are held."""
    return hull(*itertools.starmap(function, corners(*operands)))


def _integers(function: Callable[..., Array], *operands: Value) -> Bounds:
    return unless_wrapped(function, corners(*operands))
