"""The one way by which a user's number enters a bound: rounded outward from the value as it was given.

Left to itself, JAX rounds a float64 to nearest, wraps a large integer around, and reads a subnormal number as zero.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from tuq.core.checks import is_traced
from tuq.intervals.bounds import Bounds, Value
from tuq.intervals.rounding import down, is_float, up, working_dtype

WHOLE = 2**53
"""Float64 holds every whole number below this."""


def as_given(value: Any) -> Any:
    """Numbers in any container as one array, on the host unless they are JAX's, and with none of them rounded."""
    if isinstance(value, jax.Array):
        return value
    if (listed := isinstance(value, list | tuple)) and is_traced(value):
        return jnp.asarray(value)
    array = np.asarray(value)
    if listed and array.dtype == np.float64 and (abs(array[np.isfinite(array)]) >= WHOLE).any():
        return np.asarray(value, object)  # NumPy has rounded any large integers among the floats.
    return array


def outward(value: Any, dtype: DTypeLike | None = None) -> Bounds:
    """Floats with lower ≤ ``value`` ≤ upper, which are equal where ``dtype`` holds it."""
    dtype, value = working_dtype(value) if dtype is None else dtype, as_given(value)
    return Bounds(cast_toward(value, dtype, -np.inf), cast_toward(value, dtype, np.inf))


def entered(value: Any, real: bool = False) -> Value:
    """An array where JAX holds ``value`` exactly, else the Bounds around it. If ``real``, integers become floats."""
    value = as_given(value)
    if isinstance(value, jax.Array) or value.dtype.kind not in "fiuO" or value.dtype.itemsize < 4 or not value.size:
        return value
    if value.dtype.kind in "iu":
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(value.dtype))
        if not real and limits.min <= value.min() and value.max() <= limits.max:
            return value
    elif value.dtype == working_dtype(value) and not has_subnormals(value):
        return value
    box = outward(value)
    return box.lower if np.array_equal(box.lower, box.upper, equal_nan=True) else box


def nearest(value: Any) -> Any:
    """A probability as JAX will hold it, for code that allows for that rounding. One above zero stays above zero."""
    if isinstance(value, jax.Array) or value.dtype.kind not in "fO" or value.dtype.itemsize < 4:
        return value
    dtype = working_dtype(value)
    if value.dtype == dtype and not has_subnormals(value):
        return value
    with np.errstate(over="ignore", under="ignore"):
        return np.where((value > 0) & (value < np.finfo(dtype).tiny), np.finfo(dtype).tiny, value).astype(dtype)


def cast_toward(value: Any, dtype: DTypeLike, direction: float) -> Any:
    """An array as ``dtype``, rounded toward ``direction`` (±inf) where that type has no normal number for it."""
    if isinstance(value, jax.Array):
        cast = value.astype(dtype)
        if is_float(value.dtype) and value.dtype.itemsize <= cast.dtype.itemsize:
            return cast
        exact = cast == 0 if is_float(value.dtype) else jnp.abs(cast) < 2 / jnp.finfo(dtype).eps
        return jnp.where(exact & (cast == value), cast, up(cast) if direction > 0 else down(cast))
    value = np.asarray(value)
    if value.dtype == dtype and not has_subnormals(value):
        return value
    if value.dtype.kind in "iu" and value.size and max(-int(value.min()), int(value.max())) >= WHOLE:
        value = value.astype(object)  # Python compares integers with floats exactly, and NumPy does not.
    with np.errstate(over="ignore", under="ignore"):
        if value.dtype == object:
            value = np.vectorize(_double_toward, [np.float64])(value, direction)
        value = value if value.dtype.kind == "f" else value.astype(np.float64)
        near = value.astype(dtype)
        short = near < value if direction > 0 else near > value
        near = np.where(short, np.nextafter(near, near.dtype.type(direction)), near)
    tiny = np.finfo(dtype).tiny
    flushed = np.where(np.sign(near) == np.sign(direction), np.sign(near) * tiny, 0)
    return np.where(np.abs(near) < tiny, flushed, near).astype(dtype)


def past_subnormals(lower: Array, upper: Array) -> list[Array]:
    """Ends on a device, moved outward where they are subnormal."""
    return _moved_out(lower, upper) if is_traced(lower, upper) or _any_subnormal(lower, upper) else [lower, upper]


def _bits(value: Array) -> tuple[Array, Array]:
    """Where ``value`` is subnormal, which only its bits show, and where it is positive."""
    bits = lax.bitcast_convert_type(lax.stop_gradient(value), f"int{8 * value.dtype.itemsize}")
    return (bits << 1 != 0) & (jnp.abs(value) < jnp.finfo(value.dtype).tiny), bits > 0


@jax.jit
def _any_subnormal(lower: Array, upper: Array) -> Array:
    return (_bits(lower)[0] | _bits(upper)[0]).any()


@jax.jit
def _moved_out(lower: Array, upper: Array) -> list[Array]:
    tiny, (low, low_sign), (high, high_sign) = jnp.finfo(lower.dtype).tiny, _bits(lower), _bits(upper)
    return [jnp.where(low, jnp.where(low_sign, 0, -tiny), lower), jnp.where(high, jnp.where(high_sign, tiny, 0), upper)]


def _double_toward(number: Any, direction: float) -> float:
    """The same for one number of any kind that Python has: an integer of any size, a Fraction, a Decimal."""
    number = number.item() if isinstance(number, np.generic | np.ndarray | jax.Array) else number
    largest = float(np.finfo(np.float64).max)
    near = float(number) if isinstance(number, float) else float(min(max(number, -largest), largest))
    return np.nextafter(near, direction) if (near < number if direction > 0 else near > number) else near


def has_subnormals(value: np.ndarray) -> bool:
    """Two passes over the bits rule them out in an array without zeros, and allocate nothing."""
    tiny, size = np.finfo(value.dtype).tiny, value.dtype.itemsize
    views = ((f"u{size}", tiny), (f"i{size}", -tiny))
    if not value.size or all(value.view(kind).min() >= least.view(kind) for kind, least in views):
        return False
    return bool(((np.abs(value) < tiny) & (value != 0)).any())
