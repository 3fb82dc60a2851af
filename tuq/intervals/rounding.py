"""Outward rounding, for hardware that only rounds to nearest and flushes tiny numbers to zero.

Every pad depends on the value it pads, so the compiler cannot fold it into a neighbouring constant.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike


def is_float(dtype: DTypeLike) -> bool:
    """Whether ``dtype`` is a real floating-point type."""
    return jnp.issubdtype(dtype, jnp.floating)


def working_dtype(*values: Any) -> np.dtype:
    """The type that bounds on ``values`` are held in: float32, or float64 where JAX would use that."""
    if jax.dtypes.canonicalize_dtype(float) == np.float32:
        return np.dtype(np.float32)
    types = [getattr(leaf, "dtype", leaf) for leaf in jax.tree.leaves(values) if not getattr(leaf, "weak_type", False)]
    sizes = [dtype.itemsize for dtype in types if isinstance(dtype, np.dtype) and is_float(dtype)]
    return np.dtype(np.float64 if max(sizes, default=8) >= 8 else np.float32)


def widened(array: Any) -> Any:
    """An array of half-precision numbers as float32, in which their bounds are worked out; any other as it is."""
    return array.astype(np.float32) if is_float(array.dtype) and array.dtype.itemsize < 4 else array


@jax.custom_jvp
def down(value: Array, error: Any = 1.0, nonnegative: Any = False) -> Array:
    """A number below every real that lies within a relative ``error · eps`` of ``value``, or flushes to it.

    Where the real is known to be ``nonnegative``, so is the result. The derivative is that of ``value``.
    """
    limits = jnp.finfo(value.dtype)
    capped = lax.min(value, limits.max)  # What overflowed to +inf is at least the largest number.
    padded = capped - (lax.abs(capped) * (error * limits.eps) + 2 * limits.tiny)
    return jnp.where(nonnegative & ~(padded > 0), 0, padded)


down.defjvp(lambda primals, tangents: (down(*primals), tangents[0]))


def up(value: Array, error: Any = 1.0, nonpositive: Any = False) -> Array:
    """The mirror image of ``down``."""
    return -down(-value, error, nonpositive)


def accumulated(terms: int, dtype: DTypeLike) -> float:
    """γₙ = (1 + eps/2)ⁿ − 1: the relative error of n roundings, and so of a sum of n terms in any order.

    See Higham, Accuracy and Stability of Numerical Algorithms, 2002, chapter 3.
    """
    return float(np.expm1(terms * float(jnp.finfo(dtype).eps) / 2))


def finite(value: Array) -> Array:
    """``value``, with zero in place of infinities and NaN."""
    return jnp.where(jnp.isfinite(value), value, 0)


def extremes(dtype: DTypeLike) -> tuple[Any, Any]:
    """The least and the greatest value of a floating-point, integer or Boolean type."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (False, True) if dtype == np.bool_ else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)


def with_finite_slopes(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise ``function`` whose derivative is zero wherever it would be infinite or NaN."""
    guarded = jax.custom_jvp(lambda *operands: function(*operands))

    @guarded.defjvp
    def _(operands: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        def slope(place: int) -> Array:
            def vary(operand: Array) -> Array:
                return function(*operands[:place], operand, *operands[place + 1 :])

            return finite(jax.jvp(vary, (operands[place],), (jnp.ones_like(operands[place]),))[1])

        first, *others = (slope(place) * tangent for place, tangent in enumerate(tangents))
        return guarded(*operands), sum(others, first)

    return guarded


def sum_below(terms: Array, error: float = 0.5, nonzero: Array | None = None) -> Array:
    """A number under the sum of the last axis, each term of which is good to ``error`` eps, or has underflowed.

    ``nonzero`` says which can have. A long axis is added in pairs, which keeps the allowance for rounding small.
    """
    limits, halvings = jnp.finfo(terms.dtype), max((terms.shape[-1] - 1).bit_length() - 3, 0)
    roundings, nonzero = halvings + min(terms.shape[-1], 8), terms != 0 if nonzero is None else nonzero
    size = lax.stop_gradient(jnp.abs(finite(terms)))
    terms = terms - ((error + roundings / 2) * limits.eps * size + jnp.where(nonzero, 4 * limits.tiny, 0))
    terms = jnp.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % 2**halvings)])
    for _ in range(halvings):
        terms = jnp.add(*jnp.split(terms, 2, -1))
    return terms.sum(-1)
