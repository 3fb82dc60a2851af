"""The interval product, in midpoint–radius form, for matrix products and convolutions alike."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.intervals.interval import Interval, as_interval, as_operand, between, is_interval
from tuq.intervals.rounding import accumulated, down, finite, up, working_dtype

_SPARE_ROUNDINGS = 8  # Those of the few operations around the products.


def bilinear(product: Callable[[Array, Array], Array], a: Any, b: Any, terms: int) -> Interval:
    """Enclose ``product(a, b)``, each element of which is a sum of at most ``terms`` products aᵢ·bⱼ.

    With midpoints m and radii r, the result has midpoint mₐ·m_b and radius (rₐ + γ|mₐ|)·|m_b| + (|mₐ| + rₐ)·r_b, where
    γ bounds the rounding of the midpoint. That is two products if either side is an array, and three otherwise.
    """
    if is_interval(b) and not is_interval(a):
        return bilinear(lambda b, a: product(a, b), b, a, terms)
    dtype = working_dtype(*jax.tree.leaves((a, b)))
    a, b = jax.tree.map(lambda end: jnp.asarray(end, dtype), (a, b))
    limits, gamma = jnp.finfo(dtype), accumulated(terms + _SPARE_ROUNDINGS, dtype)
    floor = limits.tiny / limits.eps  # Covers flushed factors, and keeps 0 · inf out of the radius.

    middle_a, radius_a = _midpoint_radius(as_interval(a))
    middle_b, radius_b = _midpoint_radius(b) if is_interval(b) else (b, None)
    middle = product(middle_a, middle_b)
    radius = product(radius_a + gamma * jnp.abs(middle_a) + floor, jnp.abs(middle_b) + floor)
    if radius_b is not None:
        radius += product(jnp.abs(middle_a) + radius_a + floor, radius_b + floor)
    radius = radius * (1 + 2 * gamma) + jnp.where(jnp.isfinite(middle), 8 * terms * limits.tiny, jnp.inf)
    return between(down(finite(middle) - radius), up(finite(middle) + radius))


def matmul(a: Any, b: Any) -> Interval:
    """Enclose ``a @ b``, where each side is an array or an Interval.

    >>> box = matmul([1.0, -2.0], Interval([0.0, 1.0], [1.0, 2.0]))
    >>> print(f"{box.lower:.4f} {box.upper:.4f}")
    -4.0000 -1.0000
    """
    return _matmul(as_operand(a), as_operand(b))


@jax.jit
def _matmul(a: Any, b: Any) -> Interval:
    return bilinear(functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST), a, b, a.shape[-1])


def _midpoint_radius(box: Interval) -> tuple[Array, Array]:
    middle = finite(box.lower * 0.5 + box.upper * 0.5)
    return middle, jnp.maximum(middle - box.lower, box.upper - middle)
