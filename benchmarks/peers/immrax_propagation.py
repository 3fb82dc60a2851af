"""Seconds for immrax to enclose an MLP with interval inputs, then with interval weights too."""

import itertools
import json
import sys
from typing import Any

import immrax
import jax
import jax.numpy as jnp

from benchmarks.harness import seconds


def network(x: jax.Array, *parameters: jax.Array) -> jax.Array:
    """An MLP. immrax has no rule for ``jax.nn.relu``."""
    for layer, (kernel, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
        x = (jnp.maximum(x, 0) if layer else x) @ kernel + bias
    return x


def main(radius: float, batch: int, *sizes: int) -> None:
    """Print both times as JSON."""
    shapes = [(batch, sizes[0]), *(shape for pair in itertools.pairwise(sizes) for shape in (pair, pair[1:]))]
    arrays = [jax.random.normal(jax.random.key(seed), shape) / 16 for seed, shape in enumerate(shapes)]
    boxes = [immrax.interval(array - radius, array + radius) for array in arrays]
    enclosure = jax.jit(immrax.natif(network))

    def timed(*arguments: Any) -> float:
        return seconds(lambda: jax.block_until_ready(enclosure(*arguments)))

    print(json.dumps([timed(boxes[0], *arrays[1:]), timed(*boxes)]))


if __name__ == "__main__":
    main(float(sys.argv[1]), *map(int, sys.argv[2:]))
