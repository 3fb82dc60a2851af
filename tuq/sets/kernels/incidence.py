"""Focal sets as a list per class, so that work follows the number of memberships and not sets × classes."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class Incidence(NamedTuple):
    """A *link* is one class's membership of one set. Values on links have shape (degree, classes)."""

    sets: Int[Array, "degree classes"]  # the set of each link; past the last set where a class has fewer links
    real: Bool[Array, "degree classes"]
    size: int  # the number of sets

    @classmethod
    def of(cls, members: Bool[Array, "sets classes"], degree: int) -> Self:
        """``degree`` is at least the number of sets that any class belongs to."""
        sets = jnp.argsort(~members, axis=0)[:degree]
        real = jnp.take_along_axis(members, sets, 0)
        return cls(jnp.where(real, sets, len(members)), real, len(members))

    def spread(self, per_set: Array) -> Array:
        """Each link's value of its set, and zero on padding."""
        return jnp.pad(per_set, (0, 1)).at[self.sets].get(mode="promise_in_bounds")

    def total(self, per_link: Array) -> Array:
        """The sum over each set's links."""
        return jnp.zeros(self.size, per_link.dtype).at[self.sets].add(per_link, mode="drop")

    def greatest(self, per_link: Array) -> Array:
        """The greatest of each set's links. A value per class stands for all of its links."""
        per_link = jnp.broadcast_to(per_link, self.sets.shape)
        return jnp.full(self.size, -jnp.inf, per_link.dtype).at[self.sets].max(per_link, mode="drop")
