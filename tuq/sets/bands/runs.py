"""Minima over many runs of neighbouring values at once, from the minima of runs of 1, 2, 4, … values."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int


def least_in(values: Float[Array, "rows n"], first: Array, last: Array) -> Float[Array, "rows runs"]:
    """min(values[:, first : last + 1]) for each pair of ``first`` and ``last``; +∞ where the run is empty."""
    return jnp.where(first <= last, _reduce_runs(jnp.minimum, values, first, last), jnp.inf)


def place_of_least(values: Float[Array, "rows n"], first: Array, last: Array) -> Int[Array, "rows runs"]:
    """Where ``least_in`` finds its result."""

    def lesser(a: Array, b: Array) -> Array:
        return jnp.where(jnp.take_along_axis(values, a, -1) <= jnp.take_along_axis(values, b, -1), a, b)

    return _reduce_runs(lesser, jnp.broadcast_to(jnp.arange(values.shape[-1]), values.shape), first, last)


def _reduce_runs(lesser: Callable[[Array, Array], Array], values: Array, first: Array, last: Array) -> Array:
    """Any run is covered by two, of the greatest power of two that fits in it."""
    size = values.shape[-1]

    def double(runs: Array, length: Any) -> tuple[Array, Array]:
        return lesser(runs, lax.dynamic_slice_in_dim(jnp.concatenate([runs, runs], -1), length, size, -1)), runs

    table = jnp.moveaxis(lax.scan(double, values, 2 ** np.arange(size.bit_length()))[1], 0, 1)
    power = 31 - lax.clz(jnp.maximum(last - first + 1, 1).astype("int32"))
    return lesser(table[:, power, first], table[:, power, last + 1 - (1 << power)])
