"""The only module that asks what tuq runs on. JAX loads on first use, so that ``tuq --help`` answers at once."""

import importlib.metadata
import os
import platform
from typing import Any


def cores() -> int:
    """How many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cpu() -> bool:
    """Whether JAX computes on a CPU, and not on an accelerator."""
    import jax

    return jax.default_backend() == "cpu"


def scaled(size: int) -> int:
    """A size chosen for a CPU's cache, enlarged on an accelerator, where launching work costs more than doing it."""
    return size if on_cpu() else 64 * size


def memory_limit() -> int:
    """The bytes that each of this host's devices can hold, or 0 if they do not say."""
    import jax

    return min((device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices())


def environment() -> dict[str, Any]:
    """The library versions and the devices, for the record."""
    import jax

    libraries = ("tuq", "jax", "jaxlib", "flax", "optax", "numpyro", "numpy")
    device = jax.devices()[0]
    return {
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
        "device": {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()},
    }
