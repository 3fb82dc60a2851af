"""Unions of intervals, and their probability under a band."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from tuq.core.checks import is_traced, require
from tuq.intervals.bounds import Bounds
from tuq.intervals.entry import as_given, outward
from tuq.intervals.interval import Interval, between
from tuq.sets.bands import band as bands
from tuq.sets.bands.band import LEFT, RIGHT, Band, Levels, mass_between, preceding
from tuq.sets.probabilities import broadcasting


class Piece(NamedTuple):
    """(start, stop], or [start, stop] if it is closed. Each end lies within its Bounds."""

    start: Bounds
    stop: Bounds
    is_closed: Any


@broadcasting()
def pieces(events: Sequence[Interval | tuple[Any, Any]]) -> list[Piece]:
    """The events as users give them: pairs for (start, stop], and Intervals."""
    given, dtype = list(map(_ends, events)), jax.dtypes.canonicalize_dtype(float)
    found = []
    for event, (start, stop) in zip(events, given, strict=True):
        first = outward(start, dtype)
        if not isinstance(event, Interval) and not is_traced(given):  # Rounding must not part pieces that touch.
            joined = sum((np.asarray(a) < np.asarray(start)) & (np.asarray(start) <= np.asarray(b)) for a, b in given)
            ends: Any = np.broadcast_arrays(first.lower, np.where(joined, first.lower, first.upper))
            first = Bounds(*ends)
        found.append(Piece(first, outward(stop, dtype), isinstance(event, Interval)))
    return found


def _ends(event: Interval | tuple[Any, Any]) -> tuple[Any, Any]:
    if isinstance(event, Interval):
        return event.lower, event.upper
    if not isinstance(event, tuple | list) or len(event) != 2:
        raise ValueError(f"an event must be a pair (start, stop) or a tuq.Interval, but is {event!r}")
    start, stop = map(as_given, event)
    ordered = is_traced(start, stop) or np.asarray(start) <= np.asarray(stop)
    require(ordered, "an event must not stop before it starts", start=start, stop=stop)
    return start, stop


def probability(band: Band, union: Piece) -> Interval:
    """The masses of the levels whose slices lie inside a union, and of those that touch it. Pieces are on axis 0."""
    start, count = jax.tree.map(lambda x: jnp.where(union.is_closed, preceding(x), x), union.start), len(union.start)
    inner, outer = _merged(start.upper, union.stop.lower), _merged(start.lower, union.stop.upper)
    # A closed piece holds the float at which it starts, but not the reals just under that.
    closing = union.is_closed & (inner[0][:, None] == start.upper)
    closed, first = closing.any(1), jnp.where(closing, union.start.upper, -jnp.inf).max(1)
    strict = jnp.concatenate([closed, jnp.zeros_like(closed)])
    upper_cdf = band.cdf(jnp.concatenate([jnp.where(closed, first, inner[0]), outer[1]]), LEFT, strict)
    lower_cdf = band.cdf(jnp.concatenate([outer[0], inner[1]]), RIGHT)
    inside = mass_between(upper_cdf.at(slice(count)), lower_cdf.at(slice(count, None)))
    # Two pieces may touch the same levels: each starts no lower than the one before it stopped.
    start, stop, real = lower_cdf.at(slice(count)), upper_cdf.at(slice(count, None)), outer[0] < outer[1]
    below = jnp.roll(lax.cummax(jnp.where(real, stop.below, 0)), 1, 0).at[0].set(0)
    above = jnp.roll(lax.cummin(jnp.where(real, stop.above, 1)), 1, 0).at[0].set(1)
    touching = mass_between(Levels(jnp.maximum(start.below, below), jnp.minimum(start.above, above)), stop)
    lower, upper = jnp.where(inner[0] < inner[1], inside, 0).sum(0), jnp.where(real, touching, 0).sum(0)
    certain = ((upper_cdf.below[:count] == 0) & (lower_cdf.above[count:] == 0) & (inner[0] < inner[1])).any(0)
    lower = jnp.where(certain, 1, jnp.maximum(bands.outward(lower, LEFT, count), 0))
    return between(lower, jnp.minimum(bands.outward(upper, RIGHT, count), 1))


def _merged(starts: Float[Array, "pieces ..."], stops: Float[Array, "pieces ..."]) -> tuple[Array, Array]:
    """The union of (start, stop] as pieces that rise and do not touch. Pieces that are used up become empty."""
    starts, stops = (jnp.where(starts < stops, ends, -jnp.inf) for ends in (starts, stops))
    starts, stops = lax.sort((starts, stops), dimension=0)
    stops = lax.cummax(stops)
    opens = (starts > jnp.roll(stops, 1, 0)).at[0].set(True)
    starts = lax.cummax(jnp.where(opens, starts, -jnp.inf))
    return jnp.where(jnp.roll(opens, -1, 0), starts, stops), stops
