"""Lower and upper probability of a union of intervals."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from tuq.intervals.interval import Interval, between
from tuq.sets.bands.band import LEFT, RIGHT, Band, Levels, outward


def merged(starts: Float[Array, "pieces ..."], stops: Float[Array, "pieces ..."]) -> tuple[Array, Array]:
    """The union of (start, stop] as pieces that rise and do not touch. Pieces that are used up become empty."""
    starts, stops = (jnp.where(starts < stops, ends, -jnp.inf) for ends in (starts, stops))
    starts, stops = lax.sort((starts, stops), dimension=0)
    stops = lax.cummax(stops)
    opens = (starts > jnp.roll(stops, 1, 0)).at[0].set(True)
    starts = lax.cummax(jnp.where(opens, starts, -jnp.inf))
    return jnp.where(jnp.roll(opens, -1, 0), starts, stops), stops


def probability(band: Band, starts: Float[Array, "pieces ..."], stops: Float[Array, "pieces ..."]) -> Interval:
    """The masses of the levels whose slices lie inside the union of (start, stop], and of those that touch it."""
    starts, stops = merged(starts, stops)
    real, count = starts < stops, len(starts)
    upper_cdf, lower_cdf = (band.cdf(jnp.concatenate([starts, stops]), side) for side in (LEFT, RIGHT))
    inside = _mass(upper_cdf.at(slice(count)), lower_cdf.at(slice(count, None)))
    # Two pieces may touch the same levels: each starts no lower than the one before it stopped.
    start, stop = lower_cdf.at(slice(count)), upper_cdf.at(slice(count, None))
    below = jnp.roll(lax.cummax(jnp.where(real, stop.below, 0)), 1, 0).at[0].set(0)
    above = jnp.roll(lax.cummin(jnp.where(real, stop.above, 1)), 1, 0).at[0].set(1)
    touching = _mass(Levels(jnp.maximum(start.below, below), jnp.minimum(start.above, above)), stop)
    lower, upper = (jnp.where(real, masses, 0).sum(0) for masses in (inside, touching))
    return between(jnp.where(lower < 1, outward(lower, LEFT, count), 1), jnp.minimum(outward(upper, RIGHT, count), 1))


def _mass(start: Levels, stop: Levels) -> Array:
    return jnp.maximum(jnp.where(start.low, stop.below - start.below, start.above - stop.above), 0)
