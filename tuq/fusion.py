"""Steering how XLA fuses operations."""

import jax.numpy as jnp
from jaxtyping import Array


def stored(values: Array) -> Array:
    """``values``, computed once.

    XLA's CPU backend repeats a chain of cheap operations in each consumer and for each element it is broadcast to,
    through ``optimization_barrier`` too. It never repeats a division, so this divides by a 1 that it cannot foresee.
    """
    return values / jnp.where(jnp.isnan(values), values, 1) if jnp.issubdtype(values.dtype, jnp.floating) else values
