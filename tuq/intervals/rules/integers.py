"""Integers, which may be anything at all once they wrap around, and the operations on their bits.

In a type of 32 bits or more, an end at the type's limit stands for all that lies beyond it too. So what has overflowed
holds both the number that JAX wraps it to and, once it is a float, the number that was meant.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, everything, hull, is_bounds
from tuq.intervals.entry import outward
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.registry import elementwise


def corners(*operands: Value) -> list[tuple[Array, ...]]:
    """Each way to take one end of every operand."""
    return list(itertools.product(*((x.lower, x.upper) if is_bounds(x) else (x,) for x in operands)))


def unless_wrapped(function: Callable[..., Array], points: list[tuple[Array, ...]]) -> Bounds:
    """The hull of ``function`` at ``points``, or everything where floats show that one of them wraps around."""
    values = [function(*point) for point in points]
    reach = 2.0 ** (jnp.iinfo(values[0].dtype).bits - 2)
    reals = [function(*(_past_limits(x, x.astype(jnp.float32)) for x in point)) for point in points]
    near = [jnp.abs(value.astype(jnp.float32) - real) < reach for value, real in zip(values, reals, strict=True)]
    return choose(functools.reduce(jnp.logical_and, near), hull(*values), everything(values[0]))


def as_floats(value: Value, dtype: DTypeLike) -> Bounds:
    """Bounds in ``dtype`` on a value of any type."""
    if not is_bounds(value):
        return outward(value, dtype)
    lower, upper = outward(value.lower, dtype).lower, outward(value.upper, dtype).upper
    return Bounds(
        jnp.minimum(lower, _past_limits(value.lower, lower)), jnp.maximum(upper, _past_limits(value.upper, upper))
    )


def _past_limits(whole: Array, real: Array) -> Array:
    """``real``, and an infinity where ``whole`` lies at a limit of its type."""
    if is_float(whole.dtype) or whole.dtype.itemsize < 4:
        return real
    limits = jnp.iinfo(whole.dtype)
    least, most = (jnp.array(limit, whole.dtype) for limit in (limits.min, limits.max))
    return jnp.where(whole == most, jnp.inf, jnp.where((whole == least) & (limits.min < 0), -jnp.inf, real))


def _bitwise(name: str, operation: Any, otherwise: Callable[[Bounds, Bounds], Bounds]) -> None:
    def enclose(a: Value, b: Value) -> Bounds:
        a, b = jax.tree.map(lambda end: jnp.broadcast_to(end, jnp.broadcast_shapes(a.shape, b.shape)), (a, b))
        a, b = as_bounds(a), as_bounds(b)
        ends = jax.tree.map(operation, a, b)
        if a.dtype == jnp.bool_ and name != "xor":
            return ends
        known = (a.lower == a.upper) & (b.lower == b.upper)
        return choose(known, ends, everything(a) if a.dtype == jnp.bool_ else otherwise(a, b))

    elementwise(name, exact=True)(enclose)


def _masked(a: Bounds, b: Bounds) -> Bounds:
    """a & b lies between 0 and any operand that is not negative."""
    anything = everything(a)
    most = jnp.minimum(*(jnp.where(x.lower >= 0, x.upper, anything.upper) for x in (a, b)))
    return choose((a.lower >= 0) | (b.lower >= 0), Bounds(jnp.zeros_like(most), most), anything)


def _joined(a: Bounds, b: Bounds) -> Bounds:
    """a | b and a ^ b lie between 0 and a + b, if neither is negative."""
    span = hull(unless_wrapped(jnp.add, [(a.upper, b.upper)]), jnp.zeros((), a.dtype))
    return choose((a.lower >= 0) & (b.lower >= 0), span, everything(a))


def _shifted(shift: Callable[..., Array], sign: int) -> Callable[[Bounds, Bounds], Bounds]:
    """A shift multiplies by a power of two."""

    def scaled(x: Array, places: Array) -> Array:
        return x * jnp.exp2(sign * places) if is_float(x.dtype) else shift(x, places)

    def enclose(a: Bounds, places: Bounds) -> Bounds:
        plain = (places.lower >= 0) & ((a.lower >= 0) | (shift is not lax.shift_right_logical))
        return choose(plain, unless_wrapped(scaled, corners(a, places)), everything(a))

    return enclose


_bitwise("and", jnp.bitwise_and, _masked)
_bitwise("or", jnp.bitwise_or, _joined)
_bitwise("xor", jnp.bitwise_xor, _joined)
for _name, _sign in (("shift_left", 1), ("shift_right_logical", -1), ("shift_right_arithmetic", -1)):
    _bitwise(_name, getattr(lax, _name), _shifted(getattr(lax, _name), _sign))
