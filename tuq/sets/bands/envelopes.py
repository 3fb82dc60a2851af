"""Bands made from other bands."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.core.pytrees import pytree
from tuq.sets.bands.band import LEFT, RIGHT, Band, Levels, graded
from tuq.sets.bands.curves import Curve
from tuq.sets.bands.normals import Normals
from tuq.sets.bands.steps import Steps


@pytree
class Pair:
    """The band between two curves."""

    left: Curve | Normals
    right: Curve | Normals

    def quantile(self, levels: Levels, side: int) -> Array:
        return (self.left if side == LEFT else self.right).quantile(levels, side)

    def cdf(self, x: Array, side: int) -> Levels:
        return (self.left if side == LEFT else self.right).cdf(x, side)

    def crossing(self, batch: tuple[int, ...]) -> Array:
        """A point where the curves are in the wrong order, or NaN. Points are tried from tail to tail of both."""
        levels = graded(jnp.arange(1, 129), 129).across(batch)
        points = jnp.concatenate([self.left.landmarks(levels), self.right.landmarks(levels)])
        upper, lower = self.left.cdf(points, LEFT), self.right.cdf(points, RIGHT)
        overlap = jnp.where(upper.low, lower.below - upper.below, upper.above - lower.above)
        worst = jnp.take_along_axis(points, overlap.argmax(0, keepdims=True), 0)[0]
        return lax.stop_gradient(jnp.where(overlap.max(0) > 0, worst, jnp.nan))


@pytree
class Envelope:
    """The narrowest band around all members. Each group holds members of one kind, on its last batch axis."""

    groups: tuple[Band, ...]

    def quantile(self, levels: Levels, side: int) -> Array:
        return _extreme([group.quantile(levels.at((..., None)), side) for group in self.groups], side)

    def cdf(self, x: Array, side: int) -> Levels:
        below, above = zip(*(group.cdf(x[..., None], side) for group in self.groups), strict=True)
        return Levels(_extreme(below, -side), _extreme(above, side))


@pytree
class Widened:
    """The CDFs on [low, high] that lie within ``margin`` of a staircase."""

    steps: Steps
    margin: Array
    low: Array
    high: Array

    def quantile(self, levels: Levels, side: int) -> Array:
        tail, end = (levels.below, self.low) if side == LEFT else (levels.above, self.high)
        return jnp.where(tail <= self.margin, end, self.steps.quantile(levels.moved(side * self.margin), side))

    def cdf(self, x: Array, side: int) -> Levels:
        below, above = self.steps.cdf(x, side).outward(side, self.margin + jnp.finfo(x.dtype).eps)
        before, after = (x < self.low) | jnp.isneginf(x), x >= self.high
        return Levels(jnp.where(before | after, after, below), jnp.where(before | after, before, above))


def enclose(bands: Sequence[Band], batch: tuple[int, ...]) -> Band:
    """The envelope of ``bands``, whose arrays start with the axes ``batch``. Like ones are stacked and run as one."""
    kinds: dict[object, list[Band]] = {}
    for band in bands:
        leaves, structure = jax.tree.flatten(band)
        kinds.setdefault((structure, *map(jnp.shape, leaves)), []).append(band)
    groups = [jax.tree.map(lambda *leaves: jnp.stack(leaves, len(batch)), *kind) for kind in kinds.values()]
    return around(groups)


def around(groups: Sequence[Band]) -> Band:
    """The envelope of ``groups``. Staircases with the same knots give a staircase."""
    if len(groups) == 1 and isinstance(steps := groups[0], Steps):
        return Steps(steps.left.min(-2), steps.right.max(-2), steps.octaves)
    return Envelope(tuple(groups))


def _extreme(groups: Sequence[Array], side: int) -> Array:
    return side * jnp.max(side * jnp.concatenate(groups, -1), -1)
