"""Reading and checking the arguments that metrics and calibration share."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import nan_unless, require
from tuq.sets.probabilities import distributions


def is_array(value: Any) -> bool:
    """Whether ``value`` is plain numbers, and not a prediction, which may be a named tuple."""
    if isinstance(value, tuple) and hasattr(value, "mean"):
        return False
    return isinstance(value, list | tuple | float | int) or hasattr(value, "__array__") or hasattr(value, "dtype")


def mean_of(prediction: Any) -> Array:
    """A prediction's mean. An array is its own."""
    return jnp.asarray(prediction if is_array(prediction) else prediction.mean, float)


def probabilities_of(prediction: Any) -> Array:
    """A prediction's class probabilities. An array is its own."""
    return distributions(prediction if is_array(prediction) else prediction.mean, "probabilities")


def matching(values: Any, shape: tuple[int, ...], name: str = "y") -> Array:
    """Finite floats of exactly this shape: a column against a row would broadcast into a wrong score."""
    values = jnp.asarray(values, float)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, to match the predictions, but has shape {values.shape}")
    if not values.size:
        raise ValueError(f"{name} needs at least one row, but has shape {values.shape}")
    finite = jnp.isfinite(values)
    require(finite, f"{name} must be finite", **{name: values})
    return nan_unless(finite, values)


def proper_share(value: Any, name: str) -> Any:
    """One number strictly between 0 and 1. A Python number stays one, and so keeps its double precision."""
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}")
    valid = (value > 0) & (value < 1)
    require(valid, f"{name} must lie strictly between 0 and 1", **{name: value})
    return value if isinstance(value, float) else nan_unless(valid, value)
