"""The rows that a network learns from, and those that it holds out."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tuq.core.pytrees import pytree


@pytree
class Examples:
    """Standardised rows, of which ``order[:count]`` are kept.

    The kept rows form a ring in random order. The stretch that begins at ``start`` is held out, to stop training and
    to calibrate; the rest trains. Shapes do not depend on the mask, so one compiled program serves every mask.
    """

    x: Array
    y: Array
    order: Int[Array, " rows"]
    count: Int[Array, ""]
    start: Int[Array, ""]

    @staticmethod
    def shuffled(key: PRNGKeyArray, x: Array, y: Array, mask: Bool[Array, " rows"]) -> "Examples":
        """Shuffle the rows in ``mask`` just as if the others had been deleted."""
        luck = jax.random.uniform(key, mask.shape)[jnp.cumsum(mask) - 1]
        count = mask.sum()
        return Examples(x, y, jnp.argsort(jnp.where(mask, luck, jnp.inf)), count, jnp.zeros_like(count))

    @property
    def held_count(self) -> Int[Array, ""]:
        """How many rows are held out."""
        return _held_count(self.count, jnp)

    @property
    def training_count(self) -> Int[Array, ""]:
        """How many rows train."""
        return self.count - self.held_count

    def at(self, places: Array) -> tuple[Array, Array]:
        """The rows at ``places`` on the ring."""
        return self._in_one_turn(places % self.count)

    def fold(self, number: Array) -> "Examples":
        """The same rows, with the held-out stretch moved along by ``number`` times its length."""
        return dataclasses.replace(self, start=number * self.held_count % self.count)

    def held_out(self) -> tuple[Array, Array, Float[Array, " held"]]:
        """The held-out x and y, padded to a fixed length, and weights that are 1 on them and 0 on the padding."""
        places = jnp.arange(_held_count(len(self.order), np))
        return *self.at(places % self.held_count), (places < self.held_count).astype(self.x.dtype)

    def batches(self, key: PRNGKeyArray, steps: int, size: int) -> tuple[Array, Array]:
        """Draw ``steps`` batches of training rows, with replacement."""
        places = self.held_count + (jax.random.uniform(key, (steps, size)) * self.training_count).astype(int)
        return self._in_one_turn(jnp.minimum(places, self.count - 1))

    def _in_one_turn(self, places: Array) -> tuple[Array, Array]:
        """``at`` for places below ``count``, which needs no division."""
        places += self.start
        rows = self.order[jnp.where(places < self.count, places, places - self.count)]
        return self.x[rows], self.y[rows]


def _held_count(rows: Any, numpy: Any) -> Any:
    """A seventh of the rows, up to 1,024. A small table gives up to a quarter, to reach 16."""
    return numpy.clip(numpy.maximum(rows // 7, numpy.minimum(rows // 4, 16)), 1, 1024)
