"""Distributions and transforms that tuq has no formula for, enclosed through their own code."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tuq.core.pytrees import pytree, static
from tuq.intervals.bounds import as_bounds
from tuq.intervals.interpreter import enclose
from tuq.sets.bands.band import LEFT, Levels
from tuq.sets.laws.derived import Map
from tuq.sets.laws.law import Law, Parameter, at_most, end, within


@pytree
class Foreign(Law):
    """The ``cdf`` of the distribution with this structure and these leaves. It tells nothing of a tail under eps."""

    leaves: tuple[Parameter, ...]
    low: Parameter
    high: Parameter
    structure: Any = static()
    is_whole: bool = static()  # type: ignore[misc]
    is_monotone = False

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        def own(x: Array, *leaves: Array) -> Array:
            return jax.tree.unflatten(self.structure, leaves).cdf(x)

        x, low, high = at_most(x, strict) if self.is_whole else x, end(self.low, side), end(self.high, side)
        before, after = (x < low) | (x == -jnp.inf), x >= high
        below = end(as_bounds(enclose(own, jnp.where(before | after, 0, x), *self.leaves, written=None)), -side)
        below = jnp.where(jnp.isnan(below), side == LEFT, jnp.clip(below, 0, 1))
        return within(Levels(below, 1 - below).outward(side, 0), before, after)


def ends(constraint: Any) -> tuple[Any, Any]:
    """The least and the greatest value that a NumPyro constraint allows."""
    return getattr(constraint, "lower_bound", -math.inf), getattr(constraint, "upper_bound", math.inf)


@functools.cache
def foreign_map(structure: Any, image: tuple[float, float]) -> Map:
    """The transform with this structure. Its parameters are its sign and then its leaves."""

    def forward(x: Array, sign: Array, *leaves: Array) -> Array:
        return jax.tree.unflatten(structure, leaves)(x)

    def inverse(y: Array, sign: Array, *leaves: Array) -> Array:
        return jax.tree.unflatten(structure, leaves).inv(y)

    return Map(forward, inverse, image, is_own=False)
