"""Running a row-wise function over many rows: as one flat batch, in blocks that fit the cache, or on a few again."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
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


def over_rows(kernel: Callable[..., Any], *arrays: Array, axes: int = 1, shared: tuple[Array, ...] = ()) -> Any:
    """Apply ``kernel(*arrays, *shared)``, which takes one leading axis of rows, to any batch shape.

    The last ``axes`` axes of each array belong to a row. Axes added by ``vmap`` join the batch, so a kernel that
    shares its work between rows still sees all of them. No gradient passes through.
    """

    @jax.custom_batching.custom_vmap
    def run(arrays: tuple[Array, ...], shared: tuple[Array, ...]) -> Any:
        batch = arrays[0].shape[:-axes]
        rows = [array.reshape(-1, *array.shape[-axes:]) for array in arrays]
        if 0 in batch:
            one = jax.eval_shape(kernel, *(jnp.zeros((1, *row.shape[1:]), row.dtype) for row in rows), *shared)
            return jax.tree.map(lambda leaf: jnp.zeros(batch + leaf.shape[1:], leaf.dtype), one)
        return jax.tree.map(lambda leaf: leaf.reshape(batch + leaf.shape[1:]), kernel(*rows, *shared))

    @run.def_vmap
    def run_mapped(size: int, mapped: Any, *arguments: Any) -> Any:
        spread = jax.tree.map(
            lambda leaf, has_axis: leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape)),
            arguments,
            tuple(mapped),
        )
        result = jax.lax.map(lambda one: run(*one), spread) if any(mapped[1]) else run(spread[0], arguments[1])
        return result, jax.tree.map(lambda _: True, result)

    return run(*jax.lax.stop_gradient((arrays, shared)))


def redo(kernel: Callable[..., Any], wanted: Array, results: Any, *arrays: Array, elements: int) -> Any:
    """Replace the ``wanted`` rows of ``results`` by those of ``kernel``. The other rows cost nothing."""
    rows = len(wanted)
    size = max(1, min(rows, scaled(elements) // arrays[0][0].size))
    (queue,) = jnp.nonzero(wanted, size=rows + size, fill_value=rows)

    def run_block(block: Array, results: Any) -> Any:
        chosen = jax.lax.dynamic_slice_in_dim(queue, block * size, size)
        parts = kernel(*(array.at[chosen].get(mode="fill", fill_value=jnp.nan) for array in arrays))
        return jax.tree.map(lambda whole, part: whole.at[chosen].set(part, mode="drop"), results, parts)

    return jax.lax.fori_loop(0, -(-wanted.sum() // size), run_block, results)


def streamed(function: Callable[..., Any], chunks: Iterable[Sequence[np.ndarray]], rows: int, done: Any) -> Any:
    """Feed a compiled ``function`` host arrays that need not fit on the device, and join its results on the host.

    Each call gets ``rows`` rows, padded with NaN, so that it compiles once. ``done`` is told how many were real.
    """
    results = []
    for arrays in chunks:
        for start in range(0, len(arrays[0]), rows):
            count = min(rows, len(arrays[0]) - start)
            padded = function(*(_padded(array[start : start + rows], rows) for array in arrays))
            results.append(jax.tree.map(lambda values, count=count: np.asarray(values)[:count], padded))
            done(count)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    block = np.empty((rows, *array.shape[1:]), array.dtype.newbyteorder("=") if array.dtype.kind == "f" else float)
    block[: len(array)], block[len(array) :] = array, np.nan
    return block
