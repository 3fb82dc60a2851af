"""Lower and upper expectations over a band: the means of the least and greatest value of f on each slice."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tuq.core.fusion import stored
from tuq.intervals.interval import Interval, between
from tuq.intervals.rounding import finite, sum_below
from tuq.sets.bands.band import Band, Levels, Steps, cut, graded
from tuq.sets.bands.extremes import Function, coarseness, minima
from tuq.sets.probabilities import broadcasting

BLOCK = 1024
"""Slices at a time. More slices are more blocks, so memory stays the same."""


def average(band: Band, batch: tuple[int, ...], f: Function, tolerance: Array, max_slices: int) -> Interval:
    """Bounds on E f(X). A staircase is cut at its own steps; any other band as finely as ``tolerance`` needs."""
    if isinstance(band, Steps):
        means = _means(f, between(band.left, band.right), band.knots, tolerance)[0]
    else:
        means = _refined_means(band, f, tolerance, batch, max_slices // BLOCK)
    return between(means[..., 0], -means[..., 1])


def _means(f: Function, slices: Interval, knots: Levels, tolerance: Array, whole: Any = True) -> tuple[Array, Array]:
    """The mean minima of f and −f, and their coarseness. Only a ``whole`` cut can show that the tails diverge."""
    values = minima(f, slices, knots.masses, tolerance)
    harmless, rest = _dies_away(values, knots)
    unseen = _beyond_reach(values, slices, knots) & (harmless | jnp.logical_not(whole))[..., None]
    values = stored(jnp.where(unseen, 0, values))
    means = sum_below(values * knots.masses, 1, values != 0) - jnp.where(unseen.any(-1), rest, 0)
    return means, coarseness(lax.stop_gradient(values), knots.masses)


def _block_means(
    band: Band, f: Function, tolerance: Array, batch: tuple[int, ...], block: Any = 0, blocks: Any = 1
) -> tuple[Array, Array]:
    knots = jax.tree.map(stored, graded(block * BLOCK + jnp.arange(BLOCK + 1), blocks * BLOCK))
    return _means(f, cut(band, knots, batch), knots, tolerance, blocks == 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _refined_means(band: Band, f: Function, tolerance: Array, batch: tuple[int, ...], most: int) -> Array:
    """Turn 0 cuts the band into one block. Later turns cut the rows that need it into as many as the neediest does."""

    def turn(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, needs, found = carry
        allowed = jnp.where((index == 0) | (needs > 1), tolerance, jnp.inf)
        means, loss = _block_means(band, f, allowed, batch, jnp.maximum(index - 1, 0), needs.max(initial=1))
        # The loss falls in proportion to the number of slices. It is shared by the two bounds, perhaps unevenly.
        wanted = loss / (0.8 * tolerance * jnp.maximum(-means.sum(-1) - loss, 1e-30))
        wanted = jnp.clip(finite(jnp.ceil(jnp.minimum(wanted, most))), 1, None).astype(int)
        return index + 1, jnp.where(index == 0, wanted, needs), found.at[..., index].set(means)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        index, blocks = carry[0], carry[1].max(initial=1)
        return (index == 0) | ((blocks > 1) & (index <= blocks))

    start = jnp.array(0), jnp.ones(batch, int), jnp.zeros((*batch, 2, 1 + most))
    _, needs, found = lax.while_loop(unfinished, turn, start)
    first, finer = found[..., 0], sum_below(found[..., 1:])
    return jnp.where((needs > 1)[..., None] & jnp.isfinite(first) & (finer > first), finer, first)


@_refined_means.defjvp
@broadcasting()
def _(batch: tuple[int, ...], most: int, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The derivative is that of the first cut."""
    change = jax.jvp(lambda band, f, tolerance: _block_means(band, f, tolerance, batch)[0], primals, tangents)[1]
    return _refined_means(*primals, batch, most), change


def _beyond_reach(values: Array, slices: Interval, knots: Levels) -> Array:
    """Slices at the very end of the support, of mass under 1e-15, on which f has no bound."""
    at_end = jnp.where(knots.low[1:], slices.lower == slices.lower[..., :1], slices.upper == slices.upper[..., -1:])
    at_end |= jnp.isinf(slices.lower) | jnp.isinf(slices.upper)
    return jnp.isneginf(values) & at_end[..., None, :] & (_depth(knots) < 1e-15)


def _dies_away(values: Array, knots: Levels) -> tuple[Array, Array]:
    """Whether, in each tail where f has no bound, the deepest finite term is negligible beside that tail's largest.

    Also what lies beyond, if the terms go on falling as fast as they must have: at most 8 times the deepest.
    """
    depth, fades, rest = _depth(knots), [], []
    for tail, way in ((knots.low[1:], np.s_[:]), (~knots.low[1:], np.s_[::-1])):
        sizes = jnp.where(jnp.isposinf(values), 0, jnp.abs(lax.stop_gradient(values)))
        terms = jnp.where(tail & (depth < 1e-6), depth * sizes, 0)[..., way]
        deepest = jnp.take_along_axis(terms, jnp.argmax(jnp.isfinite(terms), -1, keepdims=True), -1)[..., 0]
        bounded = jnp.isfinite(terms).all(-1)
        fades.append(bounded | (deepest <= 1e-3 * finite(terms).max(-1)))
        rest.append(jnp.where(bounded, 0, 8 * deepest + jnp.finfo(values.dtype).tiny))
    return fades[0] & fades[1], rest[0] + rest[1]


def _depth(knots: Levels) -> Array:
    """The mass of each slice and all that lies beyond it, in the nearer tail."""
    return jnp.maximum(knots.tail[1:], knots.tail[:-1])
