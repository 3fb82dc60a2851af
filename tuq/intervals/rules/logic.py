"""Comparisons, selection and changes of type. Boolean Bounds run from "certainly" to "possibly"."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, everything, hull, is_bounds
from tuq.intervals.rounding import cast_toward, down, is_float, up, working_dtype
from tuq.intervals.rules.registry import elementwise


@elementwise("lt", "lt_to", exact=True)
def less(a: Value, b: Value) -> Bounds:
    """a < b. A comparison with NaN is left undecided."""
    a, b = as_bounds(a), as_bounds(b)
    return Bounds(a.upper < b.lower, ~(a.lower >= b.upper))


@elementwise("not", exact=True)
def reversed_order(a: Bounds) -> Bounds:
    """Not a, or −a for floats: a map that turns the order around without rounding or overflow."""
    return -a if is_float(a.dtype) else Bounds(~a.upper, ~a.lower)


@elementwise("ge", exact=True)
def at_least(a: Value, b: Value) -> Bounds:
    """a ≥ b."""
    return reversed_order(less(a, b))


@elementwise("eq", "eq_to", exact=True)
def _equal(a: Value, b: Value) -> Bounds:
    return jax.tree.map(jnp.logical_and, at_least(a, b), at_least(b, a))


elementwise("gt", exact=True)(lambda a, b: less(b, a))
elementwise("le", "le_to", exact=True)(lambda a, b: at_least(b, a))
elementwise("ne", exact=True)(lambda a, b: reversed_order(_equal(a, b)))


@elementwise("is_finite", exact=True)
def _is_finite(a: Bounds) -> Bounds:
    return Bounds(jnp.isfinite(a.lower) & jnp.isfinite(a.upper), jnp.isfinite(a.lower) | (a.lower != a.upper))


def _bitwise(name: str, operation: Any, *, monotone: bool = False) -> None:
    def enclose(a: Value, b: Value) -> Bounds:
        a, b = as_bounds(a), as_bounds(b)
        ends = jax.tree.map(operation, a, b)
        if monotone and a.dtype == jnp.bool_:
            return ends
        return choose((a.lower == a.upper) & (b.lower == b.upper), ends, everything(ends))

    elementwise(name, exact=True)(enclose)


_bitwise("and", jnp.bitwise_and, monotone=True)
_bitwise("or", jnp.bitwise_or, monotone=True)
_bitwise("xor", jnp.bitwise_xor)
for _name in ("shift_left", "shift_right_logical", "shift_right_arithmetic"):
    _bitwise(_name, getattr(lax, _name))


@elementwise("select_n", exact=True)
def select(which: Value, *cases: Value) -> Bounds:
    """The hull of the cases that ``which`` can pick."""
    if not is_bounds(which):
        return jax.tree.map(lambda *ends: lax.select_n(which, *ends), *map(as_bounds, cases))
    result = select(which.lower, *cases)
    for place, case in enumerate(cases[1:], start=1):
        result = choose((which.lower < place) & (place <= which.upper), hull(result, case), result)
    return result


@elementwise("convert_element_type", parameters=["new_dtype"])
def _convert(a: Value, new_dtype: DTypeLike) -> Any:
    if new_dtype == jnp.bool_:
        return reversed_order(_equal(a, jnp.zeros((), a.dtype)))
    if not is_float(new_dtype):
        cast = jax.tree.map(lambda end: end.astype(new_dtype), a)
        if is_float(a.dtype):
            return choose(jnp.isnan(a.lower), everything(cast), cast)
        wraps = (cast.lower.astype(a.dtype) != a.lower) | (cast.upper.astype(a.dtype) != a.upper)
        return choose(wraps | (cast.lower > cast.upper), everything(cast), cast)
    dtype = working_dtype(new_dtype)
    if a.dtype == jnp.bool_ or (is_float(a.dtype) and jnp.finfo(a.dtype).bits <= jnp.finfo(new_dtype).bits):
        return jax.tree.map(lambda end: end.astype(dtype), a)
    a = as_bounds(a)
    cast = Bounds(cast_toward(a.lower, dtype, -jnp.inf), cast_toward(a.upper, dtype, jnp.inf))
    if dtype == new_dtype:
        return cast
    # The bounds stay in float32, and hold the value both before and after its rounding to half precision.
    error = float(jnp.finfo(new_dtype).eps) / float(jnp.finfo(dtype).eps) / 2
    return Bounds(down(cast.lower, error, cast.lower >= 0), up(cast.upper, error, cast.upper <= 0))
