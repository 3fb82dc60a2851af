"""Branch and bound for the infimum of a scalar function over a box, in one ``while_loop``."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.core.fusion import stored
from tuq.intervals.interval import Interval, between
from tuq.intervals.rules.arithmetic import add, multiply, subtract
from tuq.intervals.rules.sums import total

_BATCH = 16  # Boxes split at each turn.
_POOL = 4096  # Boxes kept. One that does not fit is given up, and its bound stays in the result.
_DEFAULT_TOLERANCE = 1e-4


class Infimum(NamedTuple):
    """bound ≤ inf f ≤ f(point) ≤ attained."""

    bound: Array
    attained: Array
    point: Array
    converged: Array
    boxes: Array


class _Pool(NamedTuple):
    boxes: Interval
    bounds: Array  # +inf in an empty slot.
    axes: Array  # The axis along which each box is to be split.


class _State(NamedTuple):
    pool: _Pool
    retired: Array  # The least bound of the boxes that have left the pool unsplit.
    best: Interval  # The enclosure of f at the best point.
    point: Array
    scale: Array  # The largest |f| seen.
    boxes: Array


def infimum(
    value: Callable[[Interval], Interval],
    slopes: Callable[[Interval], Interval],
    box: Interval,
    tolerance: Array | None,
    budget: int,
) -> Infimum:
    """Minimise over a flat ``box``, given enclosures of a function's ``value`` and gradient on any part of it."""
    size = max(min(_POOL, budget), 2 * _BATCH)
    pool = _Pool(
        jax.tree.map(lambda end: jnp.broadcast_to(end, (size, *end.shape)), box),
        jnp.full(size, jnp.inf, box.dtype).at[0].set(-jnp.inf),
        jnp.zeros(size, int).at[0].set(jnp.argmax(_divisible(box))),
    )
    nothing = jnp.array(jnp.inf, box.dtype)
    start = _State(pool, nothing, between(nothing, nothing), _centre(box), jnp.zeros_like(nothing), jnp.array(0))

    def target(state: _State) -> Array:
        """The bound that is good enough: within the tolerance, or within the rounding error of f itself."""
        allowed = _DEFAULT_TOLERANCE * jnp.minimum(state.scale, 1) if tolerance is None else tolerance
        return state.best.upper - jnp.maximum(allowed, 4 * jnp.nan_to_num(state.best.width, posinf=0))

    def unfinished(state: _State) -> Array:
        least = state.pool.bounds.min()
        return (least < target(state)) & (state.retired > -jnp.inf) & (state.boxes < budget) | (state.boxes == 0)

    def turn(state: _State) -> _State:
        pool = state.pool
        parents = lax.top_k(-pool.bounds, _BATCH)[1]
        inherited, cut = jnp.tile(pool.bounds[parents], 2), jnp.tile(pool.axes[parents], 2)
        halves = jax.vmap(_half)(pool.boxes[jnp.tile(parents, 2)], cut, jnp.arange(2 * _BATCH) < _BATCH)
        halves, bounds, axes, points, values = jax.vmap(lambda *x: _examine(value, slopes, *x))(halves, cut)
        bounds = jnp.where(jnp.isnan(bounds), jnp.inf, jnp.maximum(bounds, inherited))  # NaN: outside f's domain.

        heights = jnp.where(jnp.isnan(values.upper), jnp.inf, values.upper)
        winner = jnp.argmin(heights)
        best, point = jax.tree.map(
            lambda new, old: jnp.where(heights[winner] < state.best.upper, new[winner], old),
            (values, points),
            (state.best, state.point),
        )
        scale = jnp.maximum(state.scale, jnp.max(jnp.abs(jnp.nan_to_num(heights, posinf=0))))

        spent = axes < 0
        worst = lax.top_k(jnp.maximum(pool.bounds, jnp.finfo(box.dtype).min).at[parents].set(-jnp.inf), _BATCH)[1]
        retired = jnp.minimum(jnp.where(spent, bounds, jnp.inf).min(), pool.bounds[worst].min())
        slots, children = jnp.concatenate([parents, worst]), _Pool(halves, jnp.where(spent, jnp.inf, bounds), axes)
        pool = jax.tree.map(lambda old, new: old.at[slots].set(new), pool, children)
        return _State(pool, jnp.minimum(state.retired, retired), best, point, scale, state.boxes + 2 * _BATCH)

    state = lax.while_loop(unfinished, turn, start)
    bound = jnp.minimum(state.pool.bounds.min(), state.retired)
    bound = jnp.where(jnp.isposinf(bound), jnp.nan, bound)
    return Infimum(bound, state.best.upper, state.point, bound >= target(state), state.boxes)


def _examine(
    value: Callable[[Interval], Interval], slopes: Callable[[Interval], Interval], box: Interval, cut: Array
) -> tuple[Interval, Array, Array, Array, Interval]:
    """Shrink a box to the face that holds its infimum, bound that, and choose its next axis (−1 if there is none)."""
    box = jax.tree.map(stored, box)
    gradient = jax.tree.map(stored, slopes(box))
    upper = jnp.where((gradient.lower >= 0) & jnp.isfinite(box.lower), box.lower, box.upper)
    box = between(jnp.where((gradient.upper <= 0) & jnp.isfinite(upper), upper, box.lower), upper)
    point = _centre(box)
    natural, at_point = jax.vmap(value)(jax.tree.map(lambda end: jnp.stack([end, point]), box))
    change = multiply(gradient, subtract(box, point))
    mean_value = add(at_point, total(change, [0])).lower
    bound = jnp.where(mean_value > natural.lower, mean_value, natural.lower)

    # Split where f can change the most. Axes on which that is unknown take turns.
    turns = (cut - jnp.arange(len(point))) % len(point)
    unknown = jnp.isinf(change.width) & _divisible(box)
    score = jnp.where(unknown.any(), jnp.where(unknown, turns, -1), jnp.where(_divisible(box), change.width, -1))
    at_rounding = bound >= at_point.lower - jnp.nan_to_num(at_point.width, posinf=0)
    return box, bound, jnp.where((score.max() < 0) | at_rounding, -1, jnp.argmax(score)), point, at_point


def _centre(box: Interval) -> Array:
    """The midpoint, or on a half-line a point that doubles its distance from zero with every split."""
    largest = jnp.finfo(box.dtype).max
    right, left = box.lower + jnp.maximum(jnp.abs(box.lower), 1), box.upper - jnp.maximum(jnp.abs(box.upper), 1)
    centre = jnp.where(jnp.isposinf(box.midpoint), right, jnp.where(jnp.isneginf(box.midpoint), left, box.midpoint))
    return jnp.clip(jnp.clip(centre, -largest, largest), box.lower, box.upper)


def _divisible(box: Interval) -> Array:
    return (box.lower < _centre(box)) & (_centre(box) < box.upper)


def _half(box: Interval, axis: Array, first: Array) -> Interval:
    cut, centre = jnp.arange(len(box)) == axis, _centre(box)
    return between(jnp.where(cut & ~first, centre, box.lower), jnp.where(cut & first, centre, box.upper))
