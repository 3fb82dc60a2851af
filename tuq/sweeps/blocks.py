"""Running one function over many cells: in blocks, on every device of every host."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from tuq.core.checks import is_traced
from tuq.sweeps.workload import Workload

log = logging.getLogger(__name__)

Finished = tuple[np.ndarray, Any]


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
