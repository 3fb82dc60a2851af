"""Evenly spaced order statistics of many values, without sorting them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from tuq.intervals.rounding import finite

BITS, DOUBLINGS, ROW = 11, 6, 32
"""The histogram has 2^BITS bins each time the distance from its centre doubles, and is summed in rows of ROW."""


@jax.custom_jvp
def every_nth(values: Float[Array, "*batch n n"]) -> Float[Array, "*batch n"]:
    """Of the n² values, those of rank 0, n, 2n, …, each short by at most n / 4 ranks or ⅛ of the gap to the next.

    Each is the least value in the histogram bin that holds its rank. Where bins are too coarse, the values are sorted.
    """
    return jnp.vectorize(_select, signature="(n,n)->(n)")(values)


@every_nth.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    chosen = every_nth(*primals)
    values, slopes = (array.reshape(*chosen.shape[:-1], -1) for array in (*primals, *tangents))
    places = lax.map(lambda one: jnp.argmax(values == one[..., None], -1), jnp.moveaxis(chosen, -1, 0))
    return chosen, jnp.take_along_axis(slopes, jnp.moveaxis(places, 0, -1), -1)


@jax.custom_batching.sequential_vmap  # Keeps the branches apart, and each histogram in the cache.
def _select(square: Array) -> Array:
    steps, values = len(square), square.ravel()
    ranks, size = np.arange(steps) * steps, 2 * DOUBLINGS << BITS
    bins = _bins(values, square)
    counts = jnp.zeros(size, "float32").at[bins].add(1, mode="promise_in_bounds").reshape(-1, ROW)
    within = jnp.matmul(counts, np.triu(np.ones((ROW, ROW), "float32")), precision="highest")
    through = (within + (jnp.cumsum(within[:, -1]) - within[:, -1])[:, None]).ravel()
    holding = jnp.searchsorted(through, ranks.astype("float32"), side="right")
    least = jnp.full(size, jnp.inf, values.dtype).at[bins].min(values, mode="promise_in_bounds")[holding]
    crowded = (ranks - (through[holding] - counts.ravel()[holding]) > steps // 4) & jnp.isfinite(least)

    def unless_ties() -> Array:
        most = jnp.full(size, -jnp.inf, values.dtype).at[bins].max(values, mode="promise_in_bounds")[holding]
        coarse = crowded & (most > least) & ~(most - least <= finite(jnp.diff(least, append=least[-1])) / 8)
        return lax.cond(coarse.any(), lambda: jnp.sort(values, stable=False)[::steps], lambda: least)

    return lax.cond(crowded.any(), unless_ties, lambda: least)


def _bins(values: Array, square: Array) -> Array:
    """A bin for each value that never falls as the value rises: the leading bits of 1 + its scaled offset."""
    quartiles = np.array([1, 2, 3]) * len(square) // 4
    sample = jnp.sort(finite(square[np.ix_(quartiles, quartiles)]).ravel())
    offset = (values - sample[4]) * (1 / jnp.clip(sample[7] - sample[1], 1e-30, 1e30))
    bits = lax.bitcast_convert_type(1 + jnp.abs(offset).astype("float32"), "int32")
    distance = jnp.clip((bits >> (23 - BITS)) - (127 << BITS), 0, (DOUBLINGS << BITS) - 2) + jnp.isinf(values)
    return ((DOUBLINGS << BITS) + jnp.where(offset < 0, -1 - distance, distance)).astype("uint32")
