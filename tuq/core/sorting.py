"""Sorting many numbers. On a CPU, XLA's own sort of floats takes fifty times as long as NumPy's."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import is_traced
from tuq.core.platform import on_cpu


def ascending(values: Any, axis: int = -1) -> Array:
    """``jnp.sort`` for floats. Where NaNs end up is not defined."""
    if _on_host(values):
        return jnp.asarray(np.sort(values, axis), float)
    return _by_bits(jnp.asarray(values, float), axis)


def ascending_order(values: Array) -> Array:
    """``jnp.argsort`` of a vector, with ties in any order."""
    return jnp.asarray(np.argsort(np.asarray(values))) if _on_host(values) else jnp.argsort(values, stable=False)


def as_ordered_integers(values: Array) -> Array:
    """Whole numbers in the order of the floats ``values``, with neighbouring floats one apart."""
    return _mirrored(jax.lax.bitcast_convert_type(values, jnp.dtype(f"int{8 * values.dtype.itemsize}")))


def from_ordered_integers(places: Array) -> Array:
    """The inverse of ``as_ordered_integers``."""
    return jax.lax.bitcast_convert_type(_mirrored(places), jnp.dtype(f"float{8 * places.dtype.itemsize}"))


def _mirrored(bits: Array) -> Array:
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)


def _on_host(values: Any) -> bool:
    return not is_traced(values) and on_cpu()


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _by_bits(values: Array, axis: int) -> Array:
    """XLA has a quick sort for one array of whole numbers."""
    return from_ordered_integers(jnp.sort(as_ordered_integers(values), axis, stable=False))


_by_bits.defjvp(lambda axis, primals, tangents: jax.jvp(functools.partial(jnp.sort, axis=axis), primals, tangents))
