"""JAX's settings for a run from the command line. The library itself changes none."""

import contextlib
import os


def configure(device_per_core: bool = False) -> None:
    """Keep compiled programs between runs and, if asked, give each core a device. The user's own settings stand."""
    import jax
    import platformdirs

    if jax.config.jax_compilation_cache_dir is None:
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_dir("tuq", ensure_exists=True)
            jax.config.update("jax_compilation_cache_dir", folder)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    chosen = jax.config.jax_num_cpu_devices > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if device_per_core and not chosen:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with contextlib.suppress(RuntimeError):  # Too late once a program that calls main() has used JAX.
            jax.config.update("jax_num_cpu_devices", cores or 1)
