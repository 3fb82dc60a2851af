"""How cells are dealt out to this machine's devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from tuq.core.checks import require_count
from tuq.core.platform import cores, memory_limit, on_cpu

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
        # A second block gives work to a device that finishes its part early.
        threads = max(lanes, 2) if jax.process_count() == 1 else 1
        return Workload(size, block and size, threads, tuple(options.items()))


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
