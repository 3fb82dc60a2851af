"""Quantiles from a CDF, by bisection."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.core.sorting import as_ordered_integers, from_ordered_integers
from tuq.intervals.rounding import finite
from tuq.sets.bands.band import LEFT, Levels


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def invert(curve: Any, levels: Levels, low: Array, high: Array, side: int) -> Array:
    """The ``side`` end of a bracket within [low, high] around the point where ``curve.excess(x, levels)`` turns ≥ 0.

    The bracket is halved in the floats' own order, so it closes on neighbouring floats at any scale.
    """
    low, high, _ = jnp.broadcast_arrays(low, high, levels.below)

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        start, stop = bracket
        middle = (start >> 1) + (stop >> 1) + (start & stop & 1)
        excess = curve.excess(from_ordered_integers(middle), levels)
        reached = jnp.where(jnp.isnan(excess), middle > 0, excess >= 0)  # Some CDFs overflow far out.
        return jnp.where(reached, start, middle), jnp.where(reached, middle, stop)

    start, stop = as_ordered_integers(low), as_ordered_integers(high)
    start, stop = lax.while_loop(lambda bracket: jnp.any(bracket[0] < bracket[1] - 1), halve, (start, stop))
    return from_ordered_integers(start if side == LEFT else stop)


@invert.defjvp
def _(side: int, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """dx = −dF / F′, by the implicit function theorem."""
    curve, levels, low, high = primals
    root = invert(*primals, side)
    inside = (low < root) & (root < high)
    x = jnp.where(inside, root, interior(low, high))
    density = jax.jvp(lambda x: curve.excess(x, levels), (x,), (jnp.ones_like(x),))[1]
    shift = jax.jvp(lambda curve, levels: curve.excess(x, levels), (curve, levels), tangents[:2])[1]
    return root, -shift * jnp.where(inside, finite(1 / density), 0)


def interior(low: Array, high: Array) -> Array:
    """A finite point between two ends, at which a CDF and its derivatives are safe to evaluate."""
    middle = low / 2 + high / 2
    return lax.stop_gradient(jnp.where(jnp.isfinite(middle), middle, jnp.clip(0, low + 1, high - 1)))
