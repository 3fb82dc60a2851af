"""What every experiment records beside its results."""

import importlib.metadata
import platform
from typing import Any

import jax

FORMAT_VERSION = 1


def environment() -> dict[str, Any]:
    """The library versions and the devices, for the record."""
    libraries = ("tuq", "jax", "jaxlib", "flax", "optax", "numpyro", "numpy")
    device = jax.devices()[0]
    return {
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
        "device": {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()},
    }
