"""Running one function over many cells: in blocks, on every device of every host."""

import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from tuq.core.checks import is_traced, require_count
from tuq.core.platform import cores, memory_limit, on_cpu

log = logging.getLogger(__name__)

Finished = tuple[np.ndarray, Any]
_MOST_PER_CORE = 5
_FEWEST_BLOCKS = 10
_MOST_PER_ACCELERATOR = 256


class Workload(NamedTuple):
    """A device takes ``per_device`` cells of a block, in turn or all ``together``. ``threads`` blocks run at once."""

    per_device: int
    together: int | None
    threads: int
    compiler_options: tuple[tuple[str, Any], ...]

    @staticmethod
    def of(count: int, block: int | None, traced_cell: Callable[[], jax.stages.Traced]) -> "Workload":
        """For ``count`` cells, of which a device vmaps up to ``block``. By default an accelerator takes all that fit.

        A CPU core takes a few in turn, since vmapped cells wait for the slowest, which costs more than batching gains.
        """
        if block is not None:
            require_count(block, "block")
        share = -(-count // jax.device_count())
        if not on_cpu():
            size = _even(share, block or _cells_that_fit(traced_cell()))
            return Workload(size, size, 1, ())
        # Every host must start its blocks in the same order.
        lanes = max(cores() // jax.local_device_count(), 1) if jax.process_count() == 1 else 1
        size = _even(share, block) if block else int(np.clip(share // lanes // _FEWEST_BLOCKS, 1, _MOST_PER_CORE))
        idle_cores = min(lanes, -(-share // size)) * jax.local_device_count() < cores()
        options = {
            "xla_backend_optimization_level": 1,  # Halves the time to compile these programs, and costs none to run.
            "xla_cpu_prefer_vector_width": 512,
            "xla_cpu_enable_concurrency_optimized_scheduler": idle_cores,
            "xla_cpu_multi_thread_eigen": idle_cores,
        }
        own = os.environ.get("XLA_FLAGS", "")  # The user's own flags stand.
        options = {name: value for name, value in options.items() if name not in own}
        # A second block gives work to a device that finishes its part early.
        threads = max(lanes, 2) if jax.process_count() == 1 else 1
        return Workload(size, block and size, threads, tuple(options.items()))


class Runner:
    """One compiled program for ``function(*shared, cell)``, where ``cells`` is a pytree with cells on its first axis.

    Each device vmaps up to ``block`` cells at a time. Without one, ``Workload`` chooses.
    """

    def __init__(
        self, function: Callable[..., Any], shared: tuple[Any, ...], cells: Any, block: int | None = None
    ) -> None:
        self.function, self.shared, self.cells = jax.jit(function), shared, cells
        self.count = len(jax.tree.leaves(cells)[0])
        self.workload = Workload.of(self.count, block, self.traced_cell)
        self.size = self.workload.per_device * jax.device_count()
        self.is_outermost = not is_traced(shared, jnp.add(0, 0))  # Not inside a caller's jit or vmap.
        options = self.workload.compiler_options if self.is_outermost else ()
        self.program = _sharded(function, Mesh(jax.devices(), ("cells",)), self.workload.together, options)

    def run(self, indices: np.ndarray) -> Iterator[Finished]:
        """Yield each block of ``indices`` with its results as it finishes, while later blocks run.

        Progress shows on standard error if the ``tuq`` logger is at level INFO.
        """
        if done := self.count - len(indices):
            log.info("%d of %d cells are already done", done, self.count)
        if not len(indices):
            return
        blocks = np.split(indices, range(self.size, len(indices), self.size))
        if not self.is_outermost:
            yield from ((block, _unpadded(block, self.program(*self.arguments(block)))) for block in blocks)
            return
        program = self.program.lower(*self.arguments(blocks[0])).compile()
        visible = log.isEnabledFor(logging.INFO) and jax.process_index() == 0
        with tqdm(total=self.count, initial=done, unit="cell", smoothing=0, disable=not visible) as progress:
            for block, results in self._in_flight(program, iter(blocks)):
                yield block, _unpadded(block, results)
                progress.update(len(block))

    def run_all(self, select: Callable[[Any], Any] = lambda results: results) -> Any:
        """What ``select`` keeps of every cell's results, stacked on a first axis."""
        found = {block[0]: select(results) for block, results in self.run(np.arange(self.count))}
        blocks = [found[first] for first in sorted(found)]
        return jax.tree.map(lambda *parts: (np if self.is_outermost else jnp).concatenate(parts), *blocks)

    def at(self, indices: Any) -> Any:
        """The cells at these indices."""
        return jax.tree.map(lambda field: field[indices], self.cells)

    def arguments(self, block: np.ndarray) -> tuple[Any, Any]:
        """What ``program`` takes for a block, which is padded with repeats."""
        return jax.tree.map(jnp.asarray, (self.shared, self.at(np.resize(block, self.size))))

    def traced_cell(self) -> jax.stages.Traced:
        """The computation of one cell, which does not depend on the devices or the size of a block."""
        return self.function.trace(*jax.eval_shape(lambda *arguments: arguments, *self.shared, self.at(0)))

    def _in_flight(self, program: jax.stages.Compiled, blocks: Iterator[np.ndarray]) -> Iterator[Finished]:
        """JAX runs the calls of different threads side by side, and those of one thread in order."""

        def finish(block: np.ndarray, arguments: tuple[Any, Any]) -> Finished:
            return block, jax.device_get(program(*arguments))

        pool = ThreadPoolExecutor(self.workload.threads)
        calls = (pool.submit(finish, block, self.arguments(block)) for block in blocks)
        try:
            running: set[Future[Finished]] = set(itertools.islice(calls, self.workload.threads + 1))
            while running:
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (call.result() for call in finished)
                running.update(itertools.islice(calls, len(finished)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@functools.lru_cache(maxsize=8)
def _sharded(function: Callable[..., Any], mesh: Mesh, together: int | None, options: tuple[Any, ...]) -> Any:
    """The jitted function from the shared arguments and a block of cells to their results."""

    def on_device(shared: tuple[Any, ...], cells: Any) -> Any:
        return jax.lax.map(functools.partial(jax.jit(function), *shared), cells, batch_size=together)

    whole, split = PartitionSpec(), PartitionSpec("cells")
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
    # Gathering makes the devices wait for each other, so it is asked for only where other hosts need the results.
    results = NamedSharding(mesh, whole if jax.process_count() > 1 else split)
    return jax.jit(sharded, out_shardings=results, compiler_options=dict(options) or None)


def _unpadded(block: np.ndarray, results: Any) -> Any:
    return jax.tree.map(lambda values: values[: len(block)], results)


def _even(share: int, most: int) -> int:
    """The size of the fewest equal blocks of up to ``most`` cells, which leaves the least padding in the last.

    >>> _even(260, 256)
    130
    """
    return -(-share // -(-share // most))


def _cells_that_fit(cell: jax.stages.Traced) -> int:
    """How many cells fill half of the smallest device's memory, by the compiler's account of one."""
    usage: Any = cell.lower().compile().memory_analysis()
    room = memory_limit() // 2 - usage.argument_size_in_bytes
    cells = int(np.clip(room // (usage.temp_size_in_bytes + usage.output_size_in_bytes), 1, _MOST_PER_ACCELERATOR))
    return int(multihost_utils.process_allgather(cells).min()) if jax.process_count() > 1 else cells
