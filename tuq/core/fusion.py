"""Steering how XLA fuses operations."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

SHORT = 64
"""The longest axis that is written out term by term."""


def stored(values: Array) -> Array:
    """``values``, computed once.

    XLA's CPU backend repeats a chain of cheap operations in each consumer and for each element it is broadcast to,
    through ``optimization_barrier`` too. It never repeats a division, so this divides by a 1 that it cannot foresee.
    """
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    return values / jax.lax.stop_gradient(jnp.where(jnp.isnan(values), values, 1))


@jax.jit(static_argnums=0)
def fold(operation: Any, values: Array) -> Array:
    """Reduce the first axis with ``jnp.add``, ``jnp.minimum`` or ``jnp.maximum``.

    A short axis over many values is written out, so that it fuses with its producers into one vectorised loop. On a
    CPU, XLA's own reduction of a first axis can take twenty times as long.
    """
    if 0 < len(values) <= SHORT and values.size >= 64 * len(values):
        return stored(functools.reduce(operation, list(values)))
    return operation.reduce(values, axis=0)


summed = functools.partial(fold, jnp.add)
least = functools.partial(fold, jnp.minimum)
greatest = functools.partial(fold, jnp.maximum)


@jax.jit
def average(values: Array) -> Array:
    """The mean over the first axis."""
    return summed(values) / len(values)
