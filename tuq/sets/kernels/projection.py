"""Euclidean projection onto {lower ≤ p ≤ upper, Σp = 1}, which is clip(x + level, lower, upper) for one level."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.core.blocks import in_blocks, over_rows, rows_holding
from tuq.core.fusion import greatest, least, summed
from tuq.sets.kernels.columns import total_of, transposed
from tuq.sets.probabilities import broadcasting

BLOCK = 2**14
BREAKPOINT_CLASSES = 12


def water_level(lower: Float[Array, "classes *rows"], upper: Array, point: Array | None = None) -> Array:
    """The level at which Σ clip(point + level, lower, upper) = 1. The sum is piecewise linear in the level."""
    starts, stops = (lower, upper) if point is None else (lower - point, upper - point)

    def excess_at(levels: Array) -> Array:
        if point is None:
            return total_of(partial(jnp.clip, levels), lower, upper) - 1
        return total_of(lambda own, *bounds: jnp.clip(own + levels, *bounds), point, lower, upper) - 1

    def excess_and_step(level: Array) -> tuple[Array, Array]:
        excess = excess_at(level)
        slope = total_of(lambda start, stop: ((start <= level) & (level < stop)).astype(lower.dtype), starts, stops)
        return excess, jnp.where(slope > 0, -excess / slope, 0)

    below, above = least(starts), greatest(stops)
    if len(lower) <= BREAKPOINT_CLASSES:  # try every breakpoint; the sum is linear from the last one that falls short
        breakpoints = jnp.concatenate([starts, stops])
        level = greatest(jnp.where(excess_at(breakpoints) <= 0, breakpoints, below))
        return level + excess_and_step(level)[1]

    tolerance = 4 * jnp.finfo(lower.dtype).eps

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Newton's step where it stays inside the bracket, otherwise bisection."""
        level, below, above, done, count = state
        excess, step = excess_and_step(level)
        below, above = jnp.where(excess < 0, level, below), jnp.where(excess < 0, above, level)
        newton, middle = level + step, (below + above) / 2
        inside = (below < newton) & (newton < above) & ((count < 16) | (count % 2 == 0))
        settled = (
            ~(jnp.abs(excess) > tolerance) | (middle <= below) | (middle >= above) | (step != 0) & (newton == level)
        )
        moved = jnp.where(inside, newton, jnp.where(settled, level, middle))
        return jnp.where(done, level, moved), below, above, done | settled, count + 1

    start = jnp.clip(1 / len(lower) if point is None else 0, below, above)
    start = jnp.where(summed(lower) >= 1 - tolerance, below, start)
    start = jnp.where(summed(upper) <= 1 + tolerance, above, start)
    state: tuple[Array, ...] = (start, below, above, jnp.zeros(start.shape, bool), jnp.int32(0))
    return jax.lax.while_loop(lambda state: ~state[3].all() & (state[4] < 400), refine, state)[0]


@jax.custom_jvp
def project(point: Float[Array, "*batch classes"], lower: Array, upper: Array) -> Float[Array, "*batch classes"]:
    """The nearest distribution to ``point`` within the bounds. All three have the same shape."""
    return jnp.clip(_shifted(point, lower, upper), lower, upper)


@project.defjvp
def _project_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Classes at a bound follow it, and the others share what keeps the sum at 1."""
    (point, lower, upper), (of_point, of_lower, of_upper) = primals, tangents
    shifted = _shifted(point, lower, upper)
    free = (lower <= shifted) & (shifted <= upper) & (lower < upper)
    moved = jnp.where(free, of_point, jnp.where(shifted < lower, of_lower, of_upper))
    share = moved.sum(-1, keepdims=True) / jnp.maximum(free.sum(-1, keepdims=True), 1).astype(moved.dtype)
    return jnp.clip(shifted, lower, upper), moved - jnp.where(free, share, 0)


def _shifted(*arrays: Array) -> Array:
    @broadcasting()
    def shift_block(*block: Array) -> Array:
        point, lower, upper = transposed(*block)
        # A distant point loses digits in the first shift, which brings it near enough for the second to be exact.
        return jax.lax.fori_loop(0, 2, lambda _, near: near + water_level(lower, upper, near), point).T

    return over_rows(lambda *rows: in_blocks(shift_block, *rows, rows=rows_holding(BLOCK, rows[0])), *arrays)
