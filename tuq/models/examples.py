"""The rows that a network learns from: standardised on the kept rows alone, shuffled, and partly held out."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tuq.core.pytrees import pytree
from tuq.models.registry import stored


@stored("scaler")
@pytree
class Scaler:
    """The mean and the standard deviation of each column. A constant column has a deviation of exactly zero."""

    mean: Array
    deviation: Array

    @staticmethod
    def of(values: Float[Array, "rows *columns"], mask: Bool[Array, "rows ..."]) -> "Scaler":
        """Measure the last axis of the rows or cells in ``mask``: a table's columns, or an image's channels."""
        axes = tuple(range(max(values.ndim - 1, 1)))
        kept = jnp.broadcast_to(mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim)), values.shape)
        least = jnp.min(values, axes, where=kept, initial=jnp.inf)
        span = jnp.max(values, axes, where=kept, initial=-jnp.inf) - least
        # Moments of values in [0, 1] neither overflow nor cancel, whatever the units.
        unit = (values - _like(values, least)) / _like(values, jnp.where(span > 0, span, 1))
        return Scaler(least + span * jnp.mean(unit, axes, where=kept), span * jnp.std(unit, axes, where=kept))

    @property
    def unit(self) -> Array:
        """What one standard unit is worth: the deviation, or for a constant column the rounding of its value."""
        rounding = jnp.finfo(self.mean.dtype).eps * jnp.where(self.mean == 0, 1, jnp.abs(self.mean))
        return jnp.where(self.deviation == 0, jnp.maximum(rounding, 1e-12), self.deviation)

    def standardise(self, values: Array) -> Array:
        """Return z-scores. A column that was constant has no unit, so it reports only the side of a change."""
        varies = self.deviation > 0
        offset = values - _like(values, self.mean)
        return jnp.where(varies, offset / _like(values, jnp.where(varies, self.deviation, 1)), jnp.sign(offset))

    def stretch(self, distances: Array) -> Array:
        """Distances in standard units, in the columns' own."""
        return _like(distances, self.unit) * distances

    def restore(self, scores: Array) -> Array:
        """The values that have these z-scores."""
        return _like(scores, self.mean) + self.stretch(scores)


@pytree
class Examples:
    """Standardised rows, of which ``order[:count]`` are kept.

    The kept rows form a ring in random order. The stretch that begins at ``start`` is held out, to stop training and
    to calibrate; the rest trains. Shapes do not depend on the mask, so one compiled program serves every mask.

    The rows of one of the ``groups`` are neighbours on the ring. The held-out stretch begins with a whole group, and
    if it ends within one, the rest of that group does not train either.
    """

    x: Array
    y: Array
    order: Int[Array, " rows"]
    count: Int[Array, ""]
    start: Int[Array, ""]
    groups: Int[Array, " rows"] | None = None

    @staticmethod
    def shuffled(key: PRNGKeyArray, x: Array, y: Array, mask: Bool[Array, " rows"], groups: Any = None) -> "Examples":
        """Shuffle the rows in ``mask`` just as if the others had been deleted."""
        ranks, count = jax.random.uniform(key, mask.shape), mask.sum()
        if groups is None:
            order = jnp.argsort(jnp.where(mask, ranks[jnp.cumsum(mask) - 1], jnp.inf))
        else:
            of_group = jax.vmap(lambda group: jax.random.uniform(jax.random.fold_in(key, group)))(groups)
            order = jnp.lexsort((ranks[jnp.cumsum(mask) - 1], groups, jnp.where(mask, of_group, jnp.inf)))
        return Examples(x, y, order, count, jnp.zeros_like(count), groups)

    @property
    def held_count(self) -> Int[Array, ""]:
        """How many rows are held out."""
        return self._ends()[0]

    @property
    def training_count(self) -> Int[Array, ""]:
        """How many rows train."""
        return self.count - self._ends()[1]

    def at(self, places: Array) -> tuple[Array, Array]:
        """The rows at ``places`` on the ring."""
        return self._in_one_turn(places % self.count)

    def fold(self, number: Array) -> "Examples":
        """The same rows, with the held-out stretch moved along by ``number`` times its length."""
        start = number * _held_count(self.count, jnp) % self.count
        if self.groups is not None:
            start = jnp.argmax(self.groups[self.order] == self.groups[self.order[start]])
        return dataclasses.replace(self, start=start)

    def held_out(self) -> tuple[Array, Array, Float[Array, " held"]]:
        """The held-out x and y, padded to a fixed length, and weights that are 1 on them and 0 on the padding."""
        places = jnp.arange(_held_count(len(self.order), np))
        return *self.at(places % self.held_count), (places < self.held_count).astype(self.x.dtype)

    def batches(self, key: PRNGKeyArray, steps: int, size: int) -> tuple[Array, Array]:
        """Draw ``steps`` batches of training rows, with replacement."""
        places = self._ends()[1] + (jax.random.uniform(key, (steps, size)) * self.training_count).astype(int)
        return self._in_one_turn(jnp.minimum(places, self.count - 1))

    def _ends(self) -> tuple[Array, Array]:
        """The place where the held-out rows end, and that where the training rows begin."""
        held = _held_count(self.count, jnp)
        if self.groups is None:
            return held, held
        places = jnp.arange(len(self.order))
        ring = self.groups[self.order[(self.start + places) % self.count]]
        last = (ring == ring[held - 1]) & (places < self.count)
        begin, end = jnp.argmax(last), jnp.argmax(last) + last.sum()
        return jnp.where(end < self.count, held, begin), jnp.where(end < self.count, end, begin)

    def _in_one_turn(self, places: Array) -> tuple[Array, Array]:
        """``at`` for places below ``count``, which needs no division."""
        places += self.start
        rows = self.order[jnp.where(places < self.count, places, places - self.count)]
        return self.x[rows], self.y[rows]


def _like(values: Array, columns: Array) -> Array:
    return jax.lax.broadcast_to_rank(columns, values.ndim)


def _held_count(rows: Any, numpy: Any) -> Any:
    """A seventh of the rows, up to 1,024. A small table gives up to a quarter, to reach 16."""
    return numpy.clip(numpy.maximum(rows // 7, numpy.minimum(rows // 4, 16)), 1, 1024)
