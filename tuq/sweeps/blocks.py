"""Running one function over many cells: in blocks, on every device of every host."""

import collections
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from tuq.checks import is_traced, require_count

log = logging.getLogger(__name__)

_MOST_PER_CORE = 5
_FEWEST_BLOCKS = 10
_MOST_PER_ACCELERATOR = 256
# For these programs the lighter optimisation halves the time to compile and costs none to run.
_CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


class Runner:
    """One compiled program for ``function(*shared, cell)``, where ``cells`` is a pytree with cells on its first axis.

    Each device vmaps ``block`` cells at a time. By default an accelerator takes as many as fill half of its memory.
    A CPU core takes a few in turn, since vmapped cells wait for the slowest, which costs it more than batching gains.
    """

    def __init__(
        self, function: Callable[..., Any], shared: tuple[Any, ...], cells: Any, block: int | None = None
    ) -> None:
        if block is not None:
            require_count(block, "block")
        self.function, self.shared, self.cells = jax.jit(function), shared, cells
        self.count = len(jax.tree.leaves(cells)[0])
        self.mesh = Mesh(jax.devices(), ("cells",))
        share = -(-self.count // self.mesh.size)
        if block is None and jax.default_backend() == "cpu":
            self.together, per_device = None, int(np.clip(share // _FEWEST_BLOCKS, 1, _MOST_PER_CORE))
        else:
            self.together = per_device = min(block or self._cells_that_fit(), share)
        self.size = per_device * self.mesh.size

    @functools.cached_property
    def program(self) -> Any:
        """The jitted function from the shared arguments and ``size`` cells to their results."""

        def on_device(shared: tuple[Any, ...], cells: Any) -> Any:
            return jax.lax.map(functools.partial(self.function, *shared), cells, batch_size=self.together)

        whole, split = PartitionSpec(), PartitionSpec("cells")
        sharded = jax.shard_map(on_device, mesh=self.mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
        # Gathering makes the devices wait for each other, so it is asked for only where other hosts need the results.
        results = NamedSharding(self.mesh, whole if jax.process_count() > 1 else split)
        options = _CPU_OPTIONS if jax.default_backend() == "cpu" and self._is_outermost else None
        return jax.jit(sharded, out_shardings=results, compiler_options=options)

    @property
    def _is_outermost(self) -> bool:
        """Whether this runs by itself, and not inside a caller's ``jit`` or ``vmap``."""
        return not is_traced(self.shared, jnp.add(0, 0))

    def run(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield each block of ``indices`` with its results, while the next block runs.

        Progress shows on standard error if the ``tuq`` logger is at level INFO.
        """
        if not len(indices):
            return
        visible = log.isEnabledFor(logging.INFO) and jax.process_index() == 0 and self._is_outermost
        if visible:  # Compiling first keeps that time out of the estimate of what is left.
            self.program.lower(self.shared, self.at(np.resize(indices, self.size))).compile()
        blocks = collections.deque(np.split(indices, range(self.size, len(indices), self.size)))
        running: collections.deque[tuple[np.ndarray, Any]] = collections.deque()
        done = self.count - len(indices)
        with tqdm(total=self.count, initial=done, unit="cell", smoothing=0, disable=not visible) as progress:
            while blocks or running:
                while blocks and len(running) < 2:
                    block = blocks.popleft()
                    running.append((block, self.program(self.shared, self.at(np.resize(block, self.size)))))
                block, results = running.popleft()
                yield block, _first(len(block), results)
                progress.update(len(block))

    def run_all(self, select: Callable[[Any], Any] = lambda results: results) -> Any:
        """What ``select`` keeps of every cell's results, stacked on a first axis."""
        blocks = [select(results) for _, results in self.run(np.arange(self.count))]
        return jax.tree.map(lambda *parts: (jnp if is_traced(parts) else np).concatenate(parts), *blocks)

    def at(self, indices: Any) -> Any:
        """The cells at these indices."""
        return jax.tree.map(lambda field: field[indices], self.cells)

    def traced_cell(self) -> jax.stages.Traced:
        """The computation of one cell, which does not depend on the devices or the size of a block."""
        return self.function.trace(*jax.eval_shape(lambda *arguments: arguments, *self.shared, self.at(0)))

    def _cells_that_fit(self) -> int:
        """How many cells fill half of a device's memory, by the compiler's account of one."""
        usage = self.traced_cell().lower().compile().memory_analysis()
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        if usage is None or limit is None:
            return 1
        cells = (limit // 2 - usage.argument_size_in_bytes) // (usage.temp_size_in_bytes + usage.output_size_in_bytes)
        return int(np.clip(cells, 1, _MOST_PER_ACCELERATOR))


def _first(count: int, results: Any) -> Any:
    """The results without their padding, on the host unless they are traced."""
    return jax.tree.map(lambda values: values[:count], results if is_traced(results) else jax.device_get(results))
