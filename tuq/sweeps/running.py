"""Running a grid in blocks, over every device."""

import collections
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PRNGKeyArray

from tuq.checks import is_traced, require_count
from tuq.data.problem import Problem
from tuq.sweeps.cell import Outcome, Scores, run_cell
from tuq.sweeps.grid import Cell, Grid

_CELLS_PER_CORE = 5
_MOST_PER_ACCELERATOR = 256


def sweep(
    key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, grid: Grid | None = None, block: int | None = None
) -> dict[str, Scores]:
    """Fit every model in every cell of ``grid``, and return its scores as arrays of shape (noise, removed, seeds).

    Cells are spread over all of JAX's devices, and vmapped in blocks of ``block`` per device. On a CPU, ask JAX for one
    device per core before any other work: ``jax.config.update("jax_num_cpu_devices", os.cpu_count())``.

    >>> import jax, numpy as np, tuq
    >>> x = np.random.default_rng(0).normal(size=(500, 1))
    >>> problem = tuq.Problem.split(tuq.Regression(), x, np.sin(x[:, 0]))
    >>> scores = tuq.sweep(jax.random.key(0), {"linear": tuq.bayesian_linear()}, problem, tuq.Grid(seeds=2))
    >>> scores["linear"].epistemic.shape
    (5, 5, 2)
    """
    grid = grid or Grid()
    blocks = Runner(key, models, problem, grid, block).run(np.arange(grid.size))
    scores = [{name: outcomes[name].scores for name in models} for _, outcomes in blocks]
    whole = jax.tree.map(lambda *parts: jnp.concatenate(parts).reshape(grid.shape), *scores)
    return {name: whole[name] for name in models}


class Runner:
    """One compiled program that takes any cells of a grid, a block at a time."""

    def __init__(
        self, key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, grid: Grid, block: int | None = None
    ) -> None:
        if not models:
            raise ValueError("models must hold at least one model")
        if block is not None:
            require_count(block, "block")
        self.key, self.problem, self.cells = key, problem, grid.cells(problem)
        self.cell = jax.jit(lambda key, problem, cell: run_cell(key, models, problem, cell))
        self.mesh = Mesh(jax.devices(), ("cells",))
        most = -(-grid.size // self.mesh.size)
        if jax.default_backend() == "cpu":
            # Cells that are vmapped together wait for the slowest, which on a CPU costs more than batching gains.
            self.together, per_device = min(block or 1, most), min(block or _CELLS_PER_CORE, most)
        else:
            self.together = per_device = min(block or self._cells_that_fit(), most)
        self.size = per_device * self.mesh.size

    @functools.cached_property
    def program(self) -> Any:
        """The jitted function from a key, the problem and ``size`` cells to their outcomes, which every host gets."""

        def on_device(key: PRNGKeyArray, problem: Problem, cells: Cell) -> dict[str, Outcome]:
            together = self.together if self.together > 1 else None
            return jax.lax.map(lambda cell: self.cell(key, problem, cell), cells, batch_size=together)

        whole, split = PartitionSpec(), PartitionSpec("cells")
        sharded = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=(whole, whole, split), out_specs=split, check_vma=False
        )
        # Gathering makes the devices wait for each other, so it is asked for only where other hosts need the results.
        return jax.jit(sharded, out_shardings=NamedSharding(self.mesh, whole if jax.process_count() > 1 else split))

    def run(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, dict[str, Outcome]]]:
        """Yield the flat ``indices`` of each block with its outcomes. The next block runs meanwhile."""
        running: collections.deque[tuple[np.ndarray, Any]] = collections.deque()
        for start in range(0, len(indices), self.size):
            chosen = indices[start : start + self.size]
            running.append((chosen, self.program(self.key, self.problem, self.at(np.resize(chosen, self.size)))))
            if len(running) > 1:
                yield _fetched(*running.popleft())
        yield from (_fetched(*block) for block in running)

    def at(self, indices: Any) -> Cell:
        """The cells at these flat indices."""
        return Cell(*(field[indices] for field in self.cells))

    def compile(self) -> None:
        """Compile now, so that the time of the first block says how long the rest will take."""
        self.program.lower(self.key, self.problem, self.at(np.zeros(self.size, int))).compile()

    def lowered_cell(self) -> jax.stages.Lowered:
        """The computation of one cell, which does not depend on the devices or the size of a block."""
        return self.cell.lower(*jax.eval_shape(lambda *arguments: arguments, self.key, self.problem, self.at(0)))

    def _cells_that_fit(self) -> int:
        """How many cells fill half of a device's memory, by the compiler's account of one."""
        usage = self.lowered_cell().compile().memory_analysis()
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        if usage is None or limit is None:
            return 1
        cells = (limit // 2 - usage.argument_size_in_bytes) // (usage.temp_size_in_bytes + usage.output_size_in_bytes)
        return int(np.clip(cells, 1, _MOST_PER_ACCELERATOR))


def _fetched(indices: np.ndarray, outcomes: Any) -> tuple[np.ndarray, dict[str, Outcome]]:
    outcomes = outcomes if is_traced(outcomes) else jax.device_get(outcomes)
    return indices, jax.tree.map(lambda values: values[: len(indices)], outcomes)
