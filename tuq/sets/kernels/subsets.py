"""The vertex of least entropy among a few probability intervals, by trying every set of classes at their tops.

What such a set leaves of the budget goes to one other class. Since −p·log p is concave, the best is the one of highest
lower bound among those that can hold it.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tuq.core.fusion import greatest, least, stored
from tuq.sets.kernels.columns import positions, total_of
from tuq.sets.probabilities import entropy_terms

MOST_CLASSES = 5


def least_subset(
    lower: Float[Array, "classes rows"], upper: Float[Array, "classes rows"], budget: Float[Array, " rows"]
) -> tuple[Bool[Array, "classes rows"], Bool[Array, "classes rows"]]:
    """Which classes are filled, and which one is partial."""
    classes, width = positions(lower), upper - lower
    budget = jnp.minimum(budget, sum(width))  # which only rounding can exceed
    slack = 2 * jnp.finfo(lower.dtype).eps * budget
    gain = stored(entropy_terms(upper) - entropy_terms(lower))

    def ending(subset: Array) -> tuple[Array, list[Array], Array]:
        """Which classes the bits of ``subset`` fill, the lower bounds of those that can hold the rest, and the rest."""
        filled = [(subset >> own) & 1 == 1 for own in range(len(lower))]
        rest = budget - sum(jnp.where(is_filled, own, 0) for is_filled, own in zip(filled, width, strict=True))
        holders = [jnp.where(~f & (rest <= w + slack), low, -1) for f, w, low in zip(filled, width, lower, strict=True)]
        return jnp.stack(filled), holders, rest

    subsets = jnp.arange(2 ** len(lower) - 1, dtype=jnp.int32)[:, None]
    filled, holders, rest = ending(subsets)
    start = greatest(jnp.stack(holders))
    cost = total_of(lambda f, own: jnp.where(f, own, 0), filled, gain[:, None])
    cost += entropy_terms(start + jnp.maximum(rest, 0)) - entropy_terms(start)
    cost = stored(jnp.where((start >= 0) & (rest >= -slack), cost, jnp.inf))
    filled, holders, _ = ending(greatest(jnp.where(cost == least(cost), subsets, 0)))
    holder = jnp.stack(holders)
    return filled, classes == greatest(jnp.where(holder == greatest(holder), classes, 0))
