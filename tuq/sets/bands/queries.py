"""Each question to a p-box as one compiled call, with NaN in the rows that are not valid."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from tuq.intervals.interval import Interval, between
from tuq.sets.bands import events
from tuq.sets.bands.arithmetic import combine, least_product
from tuq.sets.bands.averages import average
from tuq.sets.bands.band import LEFT, RIGHT, Band, Levels, cut, even, outward
from tuq.sets.bands.extremes import minima
from tuq.sets.bands.functions import Function
from tuq.sets.bands.steps import OCTAVES, Steps, restack


@jax.jit
def cdf(band: Band, valid: Array, x: Array) -> Interval:
    return _bounds(valid & ~jnp.isnan(x), band.cdf(x, RIGHT).below, band.cdf(x, LEFT).below)


@jax.jit
def quantile(band: Band, valid: Array, levels: Levels) -> Interval:
    just_below = levels.moved(-2 * jnp.finfo(levels.below.dtype).eps * levels.tail)
    proper = (levels.below >= 0) & (levels.above >= 0)
    return _bounds(valid & proper, band.quantile(just_below, LEFT), band.quantile(levels, RIGHT))


@jax.jit
def probability(band: Band, valid: Array, starts: Sequence[Array], stops: Sequence[Array]) -> Interval:
    start, stop = jnp.split(jnp.stack(jnp.broadcast_arrays(*starts, *stops, valid)[:-1]), 2)
    bounds = events.probability(band, start, stop)
    return _bounds(valid & (start <= stop).all(0), bounds.lower, bounds.upper)


@functools.partial(jax.jit, static_argnames="steps")
def slices(band: Band, valid: Array, steps: int) -> Interval:
    bounds = cut(band, even(steps), valid.shape)
    return _bounds(valid[..., None], bounds.lower, bounds.upper)


@functools.partial(jax.jit, static_argnames=("shape", "max_slices"))
def expectation(
    band: Band, valid: Array, f: Function, shape: tuple[int, ...], tolerance: float, max_slices: int
) -> Interval:
    def one(part: Array | None) -> Interval:
        bounds = average(
            band, valid.shape, dataclasses.replace(f, part=part), jnp.asarray(tolerance, float), max_slices
        )
        return _bounds(valid, bounds.lower, bounds.upper)

    if not shape:
        return one(None)
    parts = jax.lax.map(one, jnp.arange(math.prod(shape)))
    return jax.tree.map(lambda ends: jnp.moveaxis(ends, 0, -1).reshape(valid.shape + shape), parts)


@functools.partial(jax.jit, static_argnames="steps")
def mapped(band: Band, valid: Array, f: Function, steps: int) -> tuple[Steps, Array]:
    pieces, masses = _pieces(band, valid.shape, steps)
    least = minima(f, pieces, masses, jnp.asarray(1 / steps))
    return restack(between(least[..., 0, :], -least[..., 1, :]), masses, steps), valid & ~jnp.isnan(least).any((-2, -1))


@functools.partial(jax.jit, static_argnames=("operation", "independent", "steps"))
def combined(
    x: Band, x_valid: Array, y: Band, y_valid: Array, operation: str, independent: bool, steps: int
) -> tuple[Steps, Array]:
    valid = x_valid & y_valid
    return combine(x, y, valid.shape, operation, independent, steps), valid


@functools.partial(jax.jit, static_argnames=("operation", "steps"))
def with_interval(band: Band, valid: Array, box: Interval, operation: str, steps: int) -> tuple[Steps, Array]:
    valid &= box.lower <= box.upper
    pieces, masses = _pieces(band, valid.shape, steps)
    box = (-box if operation == "subtract" else box)[..., None]
    if operation == "multiply":
        lower, upper = least_product(pieces, box), -least_product(-pieces, box)
    else:
        lower, upper = pieces.lower + box.lower, pieces.upper + box.upper
    return restack(between(outward(lower, LEFT), outward(upper, RIGHT)), masses, steps), valid


def _pieces(band: Band, batch: tuple[int, ...], steps: int) -> tuple[Interval, Array]:
    """Slices that thin out toward the tails, and their masses."""
    knots = even(steps, OCTAVES)
    return cut(band, knots, batch), knots.masses


def _bounds(valid: Array, lower: Array, upper: Array) -> Interval:
    return between(jnp.where(valid, lower, jnp.nan), jnp.where(valid, upper, jnp.nan))
