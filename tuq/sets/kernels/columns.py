"""Sums and orderings over the first axis. With rows on the last axis, every step is a whole-vector operation."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.core.fusion import SHORT, stored

FEW = 32
"""Around this many classes, comparing every pair is still quicker than XLA's sort."""

_PIECES = 8


def total_of(term: Callable[..., Array], *arrays: Array) -> Array:
    """The sum of ``term`` over the arrays' first axis. A long axis is first folded onto itself, in one loop."""
    if len(arrays[0]) <= SHORT and arrays[0].ndim > 1 and arrays[0].shape[-1] >= 64:
        return stored(functools.reduce(jnp.add, map(term, *arrays)))
    if arrays[0].ndim == 1:
        return jax.vmap(term)(*arrays).sum()
    size = -(-len(arrays[0]) // _PIECES)
    pieces = [
        jax.vmap(term)(*(array[start : start + size] for array in arrays)) for start in range(0, len(arrays[0]), size)
    ]
    pieces[-1] = jnp.pad(pieces[-1], [(0, size - len(pieces[-1]))] + [(0, 0)] * (pieces[-1].ndim - 1))
    return stored(functools.reduce(jnp.add, pieces)).sum(0)


def positions(values: Array) -> Array:
    """The index along the first axis, shaped to broadcast against ``values``."""
    return jnp.arange(len(values), dtype=jnp.int32).reshape(-1, *(1,) * (values.ndim - 1))


def running_total(values: Float[Array, "length *rest"]) -> Float[Array, "length *rest"]:
    """``cumsum`` over the first axis, as triangular matrix products, which XLA runs much faster."""
    length, rest = len(values), values.shape[1:]
    size = min(length, FEW)
    padded = jnp.pad(values, [(0, -length % size)] + [(0, 0)] * len(rest)).reshape(-1, size, *rest)
    within = jnp.einsum("ij,bj...->bi...", jnp.tri(size, dtype=values.dtype), padded, precision="highest")
    if length > size:
        within += (running_total(within[:, -1]) - within[:, -1])[:, None]
    return within.reshape(-1, *rest)[:length]


def weight_before(keys: Float[Array, "classes rows"], weights: Array) -> Float[Array, "classes rows"]:
    """For each class, the total weight of the classes with a smaller key. Ties go by position."""
    if len(keys) <= SHORT:
        index = positions(keys)

        def if_earlier(key: Array, own: Array, weight: Array) -> Array:
            return jnp.where((key < keys) | (key == keys) & (own < index), weight, 0)

        return total_of(if_earlier, keys, index, weights)
    order = jnp.argsort(keys, axis=0)
    ordered = jnp.take_along_axis(weights, order, 0)
    before = running_total(jnp.pad(ordered[:-1], ((1, 0), (0, 0))))
    return jnp.put_along_axis(jnp.zeros_like(before), order, before, 0, inplace=False)


def transposed(*arrays: Array) -> tuple[Array, ...]:
    """Move rows to the last axis, in memory too: left to itself, XLA keeps the old layout and strides through it."""
    moved = [jnp.moveaxis(array, 0, -1) for array in arrays]
    return tuple(stored(jax.lax.optimization_barrier(array.ravel())).reshape(array.shape) for array in moved)
