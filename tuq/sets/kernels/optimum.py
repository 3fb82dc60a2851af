"""What every entropy kernel returns."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

CLOSED = 1e-5
"""A row is closed when its optimum is certified to this many nats."""


class Optimum(NamedTuple):
    """Rows are on the first axis."""

    distribution: Array
    value: Array  # the distribution's entropy
    gap: Array  # the true optimum is at most this much better
    multiplier: Array  # what the kernel's ``slopes`` needs besides the distribution


def target_gap(values: Array) -> float:
    """The gap at which the convex solvers stop, in the precision of ``values``."""
    return 1e-11 if values.dtype == jnp.float64 else 2e-6
