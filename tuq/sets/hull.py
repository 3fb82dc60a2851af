"""Credal sets given as all mixtures of a few distributions."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tuq.core.checks import nan_unless
from tuq.core.fusion import average, greatest, least
from tuq.core.pytrees import assign, pytree, unchecked
from tuq.sets.credal import CredalSet, FiniteSet
from tuq.sets.kernels.mixtures import nearest
from tuq.sets.means import mean_below
from tuq.sets.members import marked
from tuq.sets.probabilities import broadcasting, distributions, per_class, rounding, widen


@pytree
class CredalHull(FiniteSet):
    """The convex hull of members: every Σ w·member with weights w ≥ 0 that sum to 1 (Levi, 1980).

    Members are on the first axis and classes on the last. The hull lies inside ``CredalSet.from_members(members)``.

    >>> hull = CredalHull([[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]])
    >>> print(hull.undominated("maximality"), hull.undominated("interval"))
    [ True False  True] [ True  True  True]
    """

    members: Float[Array, "members *batch classes"]

    def __init__(self, members: Any) -> None:
        assign(self, members=distributions(members, "members", stacked=True))

    @property
    def num_classes(self) -> int:
        """The length of the last axis."""
        return self.members.shape[-1]

    @property
    def lower(self) -> Float[Array, "*batch classes"]:
        """The least probability of each class."""
        return marked(self.members, least(self.members))

    @property
    def upper(self) -> Float[Array, "*batch classes"]:
        """The greatest probability of each class."""
        return marked(self.members, greatest(self.members))

    @property
    def centre(self) -> Float[Array, "*batch classes"]:
        """A point prediction: the mean of the members."""
        return average(self.members)

    def reachable(self) -> CredalSet:
        """The narrowest intervals around the hull."""
        return unchecked(CredalSet, lower=self.lower, upper=self.upper)

    def contains(self, distribution: Any, tolerance: float = 1e-5) -> Bool[Array, "*batch"]:
        """Whether ``distribution`` is within ``tolerance`` of the nearest mixture in every class."""
        return _contains(self, per_class(distribution, "distribution", self.num_classes), tolerance)

    def project(self, point: Any) -> Float[Array, "*batch classes"]:
        """The mixture nearest to ``point`` in Euclidean distance."""
        return _project(self, per_class(point, "point", self.num_classes) * 1.0)

    def _least_expectation(self, payoffs: Array) -> Array:
        each = mean_below(jnp.moveaxis(self.members, 0, -2), payoffs[..., None, :])
        return nan_unless(~jnp.isnan(each).any(-1), each.min(-1))

    @jax.jit
    def _maximal(self) -> Array:
        def drop_beaten(kept: Array, rival: Array) -> tuple[Array, None]:
            return kept & (self.members >= rival[..., None]).any(0), None

        everything = jnp.ones(self.members.shape[1:], bool)
        return jax.lax.scan(drop_beaten, everything, jnp.moveaxis(self.members, -1, 0))[0] & ~jnp.isnan(self.centre)


@jax.jit
@broadcasting()
def _project(hull: CredalHull, point: Array) -> Array:
    dtype = jnp.result_type(hull.members, widen(point))
    members = jnp.moveaxis(hull.members, 0, -2).astype(dtype)
    return jnp.vectorize(nearest, signature="(m,c),(c)->(c)")(members, point.astype(dtype))


@jax.jit
@broadcasting()
def _contains(hull: CredalHull, distribution: Array, tolerance: float) -> Array:
    distance = jnp.abs(_project(hull, distribution) - widen(distribution)).max(-1)
    return distance <= jnp.maximum(tolerance, rounding(distribution) / 4)
