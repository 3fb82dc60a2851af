"""Sorting and the places of extremes. The k-th smallest value never decreases with any element."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.intervals.interval import Interval, as_interval, between, choose, is_interval
from tuq.intervals.rules.registry import rule


def _reversed(box: Interval) -> Interval:
    """``box`` under a map that turns the order around without rounding or overflow."""
    return -box if jnp.issubdtype(box.dtype, jnp.floating) else between(~box.upper, ~box.lower)


@rule("argmax", "argmin", exact=True)
def _place_of_extreme(equation: JaxprEqn, box: Interval) -> Interval:
    (axis,), dtype = equation.params["axes"], equation.params["index_dtype"]
    box = box if equation.primitive.name == "argmax" else _reversed(box)
    bar, leader = jnp.max(box.lower, axis, keepdims=True), jnp.argmax(box.lower, axis, keepdims=True)
    places = lax.broadcasted_iota(leader.dtype, box.shape, axis)
    beaten = jnp.where(places <= leader, box.upper < bar, box.upper <= bar)  # The first place wins a tie.
    first, last = jnp.argmin(beaten, axis), jnp.max(jnp.where(beaten, 0, places), axis)
    return between(first.astype(dtype), last.astype(dtype))


@rule("sort", exact=True)
def _sort(equation: JaxprEqn, *operands: Any) -> list[Any]:
    axis, keys = equation.params["dimension"], equation.params["num_keys"]
    if any(map(is_interval, operands[:keys])):
        return _sorted(as_interval(operands[0]), operands[1:], axis, break_ties=keys > 1)
    leaves, tree = jax.tree.flatten(list(operands))
    return jax.tree.unflatten(tree, lax.sort(leaves, axis, num_keys=keys))


@rule("top_k", exact=True)
def _top(equation: JaxprEqn, box: Interval) -> list[Any]:
    axis = equation.params.get("axis", -1) % len(box.shape)
    values, places = _sorted(_reversed(box), [lax.broadcasted_iota(jnp.int32, box.shape, axis)], axis)
    return jax.tree.map(
        lambda end: lax.slice_in_dim(end, 0, equation.params["k"], axis=axis), [_reversed(values), places]
    )


def _sorted(key: Interval, payloads: Any, axis: int, *, break_ties: bool = False) -> list[Interval]:
    """Sort by ``key``. A place whose occupant is in doubt gets the hull of all payloads."""
    leaves, tree = jax.tree.flatten([as_interval(payload) for payload in payloads])
    lower, own_upper, *carried = lax.sort([key.lower, key.upper, *leaves], axis)
    order = between(lower, lax.sort(key.upper, axis))
    reach = lax.cummax(lax.stop_gradient(own_upper).astype(jnp.result_type(own_upper, jnp.int8)), axis)
    following = jnp.roll(lower, -1, axis)
    fixed = jnp.all(key.lower == key.upper, axis, keepdims=True) & (not break_ties)
    last: Array = lax.broadcasted_iota(jnp.int32, key.shape, axis) == key.shape[axis] - 1
    clear_after = (reach < following) | last | fixed
    settled = clear_after & jnp.roll(clear_after, 1, axis)

    def place(payload: Interval) -> Interval:
        span = between(payload.lower.min(axis, keepdims=True), payload.upper.max(axis, keepdims=True))
        return choose(settled, payload, span)

    return [order, *map(place, jax.tree.unflatten(tree, carried))]
