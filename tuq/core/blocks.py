"""Running a row-wise function on blocks of rows, so that its temporaries stay in the cache."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tuq.core.platform import scaled

_LANES = 16  # Blocks hold whole vectors of rows.


def in_blocks(function: Callable[..., Any], *arrays: Array, rows: float, axis: int = 0) -> Any:
    """Apply ``function`` to about ``rows`` rows at a time. They are on the arrays' ``axis``, and first in results."""
    count = arrays[0].shape[axis]
    blocks = min(count, math.ceil(count / rows))
    if blocks <= 1:
        return function(*arrays)
    size = -(-count // blocks)
    size = min(count, -(-size // _LANES) * _LANES) if size > _LANES else size
    function = jax.jit(function)  # traced once for the shapes and the loop

    def cut(start: Any) -> list[Array]:
        return [jax.lax.dynamic_slice_in_dim(array, start, size, axis) for array in arrays]

    def run_block(block: Array, results: Any) -> Any:
        start = jnp.minimum(block * size, count - size)  # the last block overlaps, so that nothing is padded
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, function(*cut(start)))

    shapes = jax.eval_shape(function, *cut(0))
    empty = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, -(-count // size), run_block, empty)


def rows_holding(elements: int, array: Array) -> float:
    """How many rows of ``array`` make a block of ``elements`` elements on a CPU."""
    return scaled(elements) / max(math.prod(array.shape[1:]), 1)
