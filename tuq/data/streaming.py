"""Running a compiled function over any number of rows, a block at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

log = logging.getLogger(__name__)


def over_blocks(function: Callable[..., Any], chunks: Iterable[Sequence[np.ndarray]], rows: int, size: int) -> Any:
    """Join what ``function(*arrays)`` gives for the ``rows`` rows in ``chunks``. Rows are on the first axis.

    Every call gets ``size`` rows, padded with NaN, so a jitted function compiles once. A run of more than two seconds
    shows its progress if the ``tuq`` logger is at level INFO.
    """
    results = []
    with tqdm(total=rows, unit="row", unit_scale=True, delay=2, disable=not log.isEnabledFor(logging.INFO)) as progress:
        for count, block in _blocks(chunks, size):
            results.append(jax.tree.map(lambda values, count=count: np.asarray(values)[:count], function(*block)))
            progress.update(count)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def _blocks(chunks: Iterable[Sequence[np.ndarray]], size: int) -> Iterator[tuple[int, list[np.ndarray]]]:
    for arrays in chunks:
        for start in range(0, len(arrays[0]), size):
            yield min(size, len(arrays[0]) - start), [_padded(array[start : start + size], size) for array in arrays]


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    block = np.empty((size, *array.shape[1:]), array.dtype.newbyteorder("=") if array.dtype.kind == "f" else float)
    block[: len(array)], block[len(array) :] = array, np.nan
    return block
