"""Bands that are staircases: samples, discretised p-boxes and the results of arithmetic."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from tuq.core.checks import is_traced
from tuq.core.pytrees import pytree, static
from tuq.intervals.interval import Interval
from tuq.intervals.rounding import cast_toward
from tuq.sets.bands.band import LEFT, RIGHT, Levels, even

OCTAVES = 110
"""How often computed staircases halve their end steps: about as far as float32 reaches."""


@pytree
class Steps:
    """Slices with rising ends, between the knots ``even(steps, octaves)``."""

    left: Float[Array, "*batch slices"]
    right: Float[Array, "*batch slices"]
    octaves: int = static(default=0)

    @property
    def knots(self) -> Levels:
        return even(self.left.shape[-1] - 2 * self.octaves, self.octaves)

    def quantile(self, levels: Levels, side: int) -> Array:
        rising = self.knots.below.astype(self.left.dtype)
        return _take(self.left if side == LEFT else self.right, _slice_at(rising, rising, levels, side))

    def cdf(self, x: Array, side: int) -> Levels:
        passed = jnp.vectorize(functools.partial(jnp.searchsorted, side="right"), signature="(n),()->()")
        index = passed(self.left if side == LEFT else self.right, x)
        below = cast_toward(self.knots.below, self.left.dtype, -side * np.inf)
        above = cast_toward(self.knots.above, self.left.dtype, side * np.inf)
        return Levels(jnp.asarray(below)[index], jnp.asarray(above)[index])


def restack(slices: Interval, masses: Array, steps: int) -> Steps:
    """The staircase around intervals in any order, with these ``masses``."""
    knots = Levels(*map(jnp.asarray, even(steps, OCTAVES)))
    zero = jnp.zeros(1, masses.dtype)

    def stack(ends: Array, side: int) -> Array:
        order = jnp.argsort(ends)
        # Sums of masses miss the knots by rounding; a near miss must not cost a whole step.
        levels = knots.at(np.s_[:-1] if side == LEFT else np.s_[1:])
        levels = levels.moved(-side * 16 * jnp.finfo(ends.dtype).eps * levels.tail)
        from_below, from_above = (jnp.concatenate([zero, jnp.cumsum(masses[way])]) for way in (order, order[::-1]))
        return ends[order[_slice_at(from_below, from_above, levels, side)]]

    left = jnp.vectorize(functools.partial(stack, side=LEFT), signature="(n)->(m)")(slices.lower)
    right = jnp.vectorize(functools.partial(stack, side=RIGHT), signature="(n)->(m)")(slices.upper)
    return Steps(left, right, OCTAVES)


def _slice_at(from_below: Any, from_above: Any, levels: Levels, side: int) -> Array:
    """The slice just above (LEFT) or just below (RIGHT) each level, given the masses summed from either end."""
    last = len(from_below) - 2
    numpy: Any = jnp if is_traced(from_below, levels) else np
    rising = numpy.searchsorted(from_below, levels.below, side="right" if side == LEFT else "left") - 1
    falling = numpy.searchsorted(from_above, levels.above, side="left" if side == LEFT else "right") - 1
    return numpy.clip(numpy.where(levels.low, rising, last - falling), 0, last)


def _take(table: Array, index: Array) -> Array:
    return jnp.vectorize(lambda row, place: row[place], signature="(n),()->()")(table, index)
