"""JAX's settings for a run from the command line. The library itself changes none."""

import argparse
import contextlib
import os

from tuq.core.platform import cores


def configure(device_per_core: bool = False) -> None:
    """Keep compiled programs between runs and, if asked, give each core a device. The user's own settings stand."""
    import jax
    import platformdirs

    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_dir("tuq", ensure_exists=True)
            jax.config.update("jax_compilation_cache_dir", folder)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    chosen = settings["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if device_per_core and not chosen:
        with contextlib.suppress(RuntimeError):  # Too late once a program that calls main() has used JAX.
            # One device alone is compiled for differently, so a single core gets two and rounds as any other machine.
            jax.config.update("jax_num_cpu_devices", max(cores(), 2))


def add_hosts(parser: argparse.ArgumentParser) -> None:
    """Add the flags that spread a run over several hosts."""
    group = parser.add_argument_group("several hosts (run the same command on each)")
    group.add_argument(
        "--distributed", action="store_true", help="let JAX find the hosts, under Slurm, MPI or on a TPU pod"
    )
    group.add_argument(
        "--coordinator", metavar="HOST:PORT", help="or name process 0's address, with the next two flags"
    )
    group.add_argument("--processes", type=int, metavar="N")
    group.add_argument("--process-id", type=int, metavar="I", help="from 0")


def join_hosts(options: argparse.Namespace) -> int:
    """Connect to the other hosts, if the flags of ``add_hosts`` ask for it, and return this one's number."""
    import jax

    given = (options.coordinator, options.processes, options.process_id)
    if given != (None, None, None):
        if None in given or not 0 <= options.process_id < options.processes:
            raise ValueError("--coordinator, --processes and --process-id go together, with 0 ≤ process-id < processes")
        jax.distributed.initialize(*given, coordinator_bind_address=given[0], cluster_detection_method="deactivate")
    elif options.distributed:
        jax.distributed.initialize()
    return jax.process_index()
