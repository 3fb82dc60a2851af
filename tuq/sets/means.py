"""Sums of probabilities times payoffs, rounded down."""

import jax.numpy as jnp
from jax import Array, lax

from tuq.intervals.bounds import Bounds
from tuq.intervals.rounding import down, finite, sum_below, up


def probable(lower: Array, upper: Array, error: Array | float) -> Bounds:
    """Bounds on probabilities that are good to ``error`` eps. A zero is exact."""
    return Bounds(down(lower, error, lower >= 0), jnp.where((high := up(upper, error, upper == 0)) > 1, 1, high))


def rescaling_error(probabilities: Array) -> Array:
    """How far, in eps, each may lie from the distribution on the last axis that they were rounded and rescaled from."""
    least, most = (lax.stop_gradient(sign * sum_below(sign * probabilities)) for sign in (1, -1))
    return jnp.maximum(1 - least, most - 1)[..., None] / jnp.finfo(least.dtype).eps + 2


def below_around(pivot: Array, lower: Array, upper: Array, payoffs: Array) -> Array:
    """A number under λ + Σ p·(payoffs − λ) for all p within an eps of the bounds: the mean, if Σ p = 1."""
    limits, pivot = jnp.finfo(payoffs.dtype), finite(pivot)
    gaps = jnp.where(payoffs - pivot > limits.max, limits.max, payoffs - pivot)
    masses = jnp.where(payoffs < pivot, upper, lower)
    # The least normal number stands for any probability under it.
    terms = masses * jnp.where((masses == 0) & jnp.isinf(gaps) | (masses == limits.tiny) & (gaps > 0), 0, gaps)
    total = sum_below(terms, 2, (masses != 0) & (payoffs != pivot))
    return down(pivot[..., 0] + total, 1, pivot[..., 0] >= -total)


def mean_below(probabilities: Array, payoffs: Array) -> Array:
    """A number under Σ p·payoffs. It is taken around itself, where the rounding of a rescaling does not count."""
    mean = lax.stop_gradient((probabilities * finite(payoffs)).sum(-1, keepdims=True))
    return below_around(mean, probabilities, probabilities, payoffs)
