"""Comparisons, selection and changes of type. Boolean Bounds run from "certainly" to "possibly"."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, everything, hull, is_bounds
from tuq.intervals.rounding import down, is_float, up
from tuq.intervals.rules.integers import as_floats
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
        a = as_bounds(a)
        cast = jax.tree.map(lambda end: end.astype(new_dtype), a)
        if is_float(a.dtype):
            return choose(jnp.isnan(a.lower), everything(cast), cast)
        wraps = (cast.lower.astype(a.dtype) != a.lower) | (cast.upper.astype(a.dtype) != a.upper)
        return choose(wraps | (cast.lower > cast.upper), everything(cast), cast)
    dtype = np.dtype(np.float64 if new_dtype == np.float64 else np.float32)
    if a.dtype == jnp.bool_ or (is_float(a.dtype) and jnp.finfo(a.dtype).bits <= jnp.finfo(new_dtype).bits):
        return jax.tree.map(lambda end: end.astype(dtype), a)
    cast = as_floats(a, dtype)
    if dtype == new_dtype:
        return cast
    # The bounds stay in float32, and hold the value both before and after its rounding to half precision.
    error = float(jnp.finfo(new_dtype).eps) / float(jnp.finfo(dtype).eps) / 2
    return Bounds(down(cast.lower, error, cast.lower >= 0), up(cast.upper, error, cast.upper <= 0))
