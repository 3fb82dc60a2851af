"""Reading and writing at indices, which may themselves vary over the box, and the orderings that make them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, everything, hull, is_bounds
from tuq.intervals.jaxprs import result_types
from tuq.intervals.rounding import extremes, is_float
from tuq.intervals.rules.arithmetic import add, multiply, subtract
from tuq.intervals.rules.logic import reversed_order
from tuq.intervals.rules.registry import on_both_ends, rule, unsupported
from tuq.intervals.rules.sums import as_terms, summed


@rule("gather", exact=True)
def _gather(equation: JaxprEqn, source: Value, indices: Value) -> Bounds:
    if not is_bounds(indices):
        return on_both_ends(equation, source, indices)
    settings = {**equation.params, "fill_value": math.prod(source.shape)}
    settings.update(unique_indices=False, indices_are_sorted=False)
    filler = equation.params["fill_value"]
    filler = jnp.full(1, extremes(source.dtype)[0] if filler is None else filler, source.dtype)
    sizes = [source.shape[axis] for axis in equation.params["dimension_numbers"].start_index_map]
    return _over_choices(
        lambda places, at: equation.primitive.bind(places[0], at, **settings), [source, filler], indices, sizes
    )


@rule("dynamic_slice", "dynamic_update_slice", exact=True)
def _window(equation: JaxprEqn, *operands: Value) -> Bounds:
    count = len(operands) - len(operands[0].shape)
    sources, starts = operands[:count], operands[count:]
    if not any(map(is_bounds, starts)):
        return on_both_ends(equation, *operands)
    indices = jax.tree.map(lambda *ends: jnp.stack(ends), *map(as_bounds, starts))
    return _over_choices(
        lambda places, at: equation.primitive.bind(*places, *at, **equation.params), sources, indices, sources[0].shape
    )


def _over_choices(
    read: Callable[[list[Array], Array], Array], sources: Sequence[Any], indices: Bounds, sizes: Sequence[int]
) -> Bounds:
    """The hull of ``read(sources, at)`` over every index vector ``at`` in ``indices``, whose last axis has ``sizes``.

    The loop tracks where each extreme comes from, and not its value, so that the result has a derivative.
    """
    pool = jax.tree.map(lambda *ends: jnp.concatenate([end.ravel() for end in ends]), *map(as_bounds, sources))
    offsets = np.cumsum([0, *(math.prod(source.shape) for source in sources)])
    places = [jnp.arange(*offsets[i : i + 2]).reshape(source.shape) for i, source in enumerate(sources)]
    most = jnp.broadcast_to(jnp.array(sizes), indices.lower.shape)
    first, last = (jnp.clip(end.astype(float), -1, most).astype(int) for end in (indices.lower, indices.upper))
    counts = jnp.max((last - first).reshape(-1, len(sizes)), axis=0, initial=0) + 1
    lowers, uppers = lax.stop_gradient((pool.lower, pool.upper))

    def visit(step: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        offset = jnp.broadcast_to(step // (jnp.cumprod(counts) // counts) % counts, first.shape)
        found = read(places, jnp.minimum(first + offset, last))
        lower = jnp.where((lowers[found] < lowers[best[0]]) | (lowers[best[0]] != lowers[best[0]]), found, best[0])
        upper = jnp.where((uppers[found] > uppers[best[1]]) | (uppers[best[1]] != uppers[best[1]]), found, best[1])
        return lower, upper

    lowest, highest = lax.fori_loop(1, jnp.prod(counts), visit, (read(places, first),) * 2)
    return Bounds(pool.lower[lowest], pool.upper[highest])


@rule("scatter", "scatter-min", "scatter-max", "scatter_min", "scatter_max", exact=True)
def _overwrite(equation: JaxprEqn, target: Value, indices: Value, updates: Value) -> Bounds:
    if equation.primitive.name == "scatter" and getattr(equation.params["update_jaxpr"], "eqns", None):
        raise unsupported("scatter", "it applies a function of its own")
    written = _scatter(equation, target, as_bounds(indices).lower, updates)
    if not is_bounds(indices):
        return written
    updates = as_bounds(updates)
    anywhere = hull(target, Bounds(updates.lower.min(), updates.upper.max()))
    return choose(jnp.all(indices.lower == indices.upper), written, anywhere)


@rule("scatter-add", "scatter-sub", "scatter_add", "scatter_sub")
def _accumulate(equation: JaxprEqn, target: Value, indices: Value, updates: Value) -> Any:
    terms = 2 if equation.params["unique_indices"] else math.prod(indices.shape[:-1]) + 1
    padded, subtracts = as_terms(updates, terms), equation.primitive.name.endswith("sub")
    ends = Bounds(padded.upper, padded.lower) if subtracts else padded
    written = _scatter(equation, as_terms(target, terms), as_bounds(indices).lower, ends)
    if is_float(target.dtype) and not is_bounds(indices):
        return written
    reach = summed(hull(updates, jnp.zeros((), target.dtype)), range(len(updates.shape)))
    anywhere, indices = (subtract if subtracts else add)(target, reach), as_bounds(indices)
    known = jnp.all(indices.lower == indices.upper)
    if not is_float(target.dtype):
        known &= anywhere.upper < everything(anywhere).upper  # Otherwise a sum may have wrapped around.
    return choose(known, written, anywhere)


@rule("scatter-mul", "scatter_mul")
def _scale(equation: JaxprEqn, target: Value, indices: Value, updates: Value) -> Bounds:
    if is_bounds(indices) or not (equation.params["unique_indices"] or math.prod(indices.shape[:-1]) == 1):
        raise unsupported(equation.primitive.name, "its indices vary over the box or may repeat")
    return multiply(target, _scatter(equation, jnp.ones(target.shape, target.dtype), indices, updates))


def _scatter(equation: JaxprEqn, target: Value, indices: Array, updates: Value) -> Bounds:
    if target.dtype == result_types(equation)[0].dtype:
        return on_both_ends(equation, target, indices, updates)
    # The equation combines half-precision numbers, and the bounds are in float32.
    scatter = getattr(lax, equation.primitive.name.replace("-", "_"))
    layout, mode = equation.params["dimension_numbers"], equation.params["mode"]
    return jax.tree.map(lambda a, b: scatter(a, indices, b, layout, mode=mode), as_bounds(target), as_bounds(updates))


@rule("argmax", "argmin", exact=True)
def _place_of_extreme(equation: JaxprEqn, box: Bounds) -> Bounds:
    (axis,), dtype = equation.params["axes"], equation.params["index_dtype"]
    box = box if equation.primitive.name == "argmax" else reversed_order(box)
    bar, leader = jnp.max(box.lower, axis, keepdims=True), jnp.argmax(box.lower, axis, keepdims=True)
    places = lax.broadcasted_iota(leader.dtype, box.shape, axis)
    beaten = jnp.where(places <= leader, box.upper < bar, box.upper <= bar)  # The first place wins a tie.
    first, last = jnp.argmin(beaten, axis), jnp.max(jnp.where(beaten, 0, places), axis)
    return Bounds(first.astype(dtype), last.astype(dtype))


@rule("sort", exact=True)
def _sort(equation: JaxprEqn, *operands: Value) -> list[Any]:
    axis, keys = equation.params["dimension"], equation.params["num_keys"]
    if any(map(is_bounds, operands[:keys])):
        return _sorted(as_bounds(operands[0]), operands[1:], axis, break_ties=keys > 1)
    leaves, tree = jax.tree.flatten(list(operands))
    return jax.tree.unflatten(tree, lax.sort(leaves, axis, num_keys=keys))


@rule("top_k", exact=True)
def _top(equation: JaxprEqn, box: Bounds) -> list[Any]:
    axis = equation.params.get("axis", -1) % len(box.shape)
    values, places = _sorted(reversed_order(box), [lax.broadcasted_iota(jnp.int32, box.shape, axis)], axis)
    return jax.tree.map(
        lambda end: lax.slice_in_dim(end, 0, equation.params["k"], axis=axis), [reversed_order(values), places]
    )


def _sorted(key: Bounds, payloads: Any, axis: int, *, break_ties: bool = False) -> list[Bounds]:
    """The k-th smallest key never decreases with any element. A place in doubt gets the hull of all payloads."""
    leaves, tree = jax.tree.flatten([as_bounds(payload) for payload in payloads])
    lower, own_upper, *carried = lax.sort([key.lower, key.upper, *leaves], axis)
    order = Bounds(lower, lax.sort(key.upper, axis))
    reach = lax.cummax(lax.stop_gradient(own_upper).astype(jnp.result_type(own_upper, jnp.int8)), axis)
    following = jnp.roll(lower, -1, axis)
    fixed = jnp.all(key.lower == key.upper, axis, keepdims=True) & (not break_ties)
    last: Array = lax.broadcasted_iota(jnp.int32, key.shape, axis) == key.shape[axis] - 1
    clear_after = (reach < following) | last | fixed
    settled = clear_after & jnp.roll(clear_after, 1, axis)

    def place(payload: Bounds) -> Bounds:
        span = Bounds(payload.lower.min(axis, keepdims=True), payload.upper.max(axis, keepdims=True))
        return choose(settled, payload, span)

    return [order, *map(place, jax.tree.unflatten(tree, carried))]
