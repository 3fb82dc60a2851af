"""Reading and writing at indices, which may themselves vary over the box."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.intervals.interval import Interval, as_interval, between, choose, hull, is_interval
from tuq.intervals.jaxprs import result_types
from tuq.intervals.rounding import extremes, is_float
from tuq.intervals.rules.arithmetic import add, multiply
from tuq.intervals.rules.registry import rule, unsupported
from tuq.intervals.rules.structure import on_both_ends
from tuq.intervals.rules.sums import as_terms, total


@rule("gather", exact=True)
def _gather(equation: JaxprEqn, source: Any, indices: Any) -> Interval:
    if not is_interval(indices):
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
def _window(equation: JaxprEqn, *operands: Any) -> Interval:
    count = len(operands) - len(operands[0].shape)
    sources, starts = operands[:count], operands[count:]
    if not any(map(is_interval, starts)):
        return on_both_ends(equation, *operands)
    indices = jax.tree.map(lambda *ends: jnp.stack(ends), *map(as_interval, starts))
    return _over_choices(
        lambda places, at: equation.primitive.bind(*places, *at, **equation.params), sources, indices, sources[0].shape
    )


def _over_choices(
    read: Callable[[list[Array], Array], Array], sources: Sequence[Any], indices: Interval, sizes: Sequence[int]
) -> Interval:
    """The hull of ``read(sources, at)`` over every index vector ``at`` in ``indices``, whose last axis has ``sizes``.

    The loop tracks where each extreme comes from, and not its value, so that the result has a derivative.
    """
    pool = jax.tree.map(lambda *ends: jnp.concatenate([end.ravel() for end in ends]), *map(as_interval, sources))
    offsets = np.cumsum([0, *(math.prod(source.shape) for source in sources)])
    places = [jnp.arange(*offsets[i : i + 2]).reshape(source.shape) for i, source in enumerate(sources)]
    first, last = (
        jnp.clip(end.astype(float), -1, jnp.array(sizes)).astype(int) for end in (indices.lower, indices.upper)
    )
    counts = jnp.max((last - first).reshape(-1, len(sizes)), axis=0, initial=0) + 1
    lowers, uppers = lax.stop_gradient((pool.lower, pool.upper))

    def visit(step: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        found = read(places, jnp.minimum(first + step // (jnp.cumprod(counts) // counts) % counts, last))
        lower = jnp.where((lowers[found] < lowers[best[0]]) | (lowers[best[0]] != lowers[best[0]]), found, best[0])
        upper = jnp.where((uppers[found] > uppers[best[1]]) | (uppers[best[1]] != uppers[best[1]]), found, best[1])
        return lower, upper

    lowest, highest = lax.fori_loop(1, jnp.prod(counts), visit, (read(places, first),) * 2)
    return between(pool.lower[lowest], pool.upper[highest])


@rule("scatter", "scatter-min", "scatter-max", "scatter_min", "scatter_max", exact=True)
def _overwrite(equation: JaxprEqn, target: Any, indices: Any, updates: Any) -> Interval:
    if equation.primitive.name == "scatter" and getattr(equation.params["update_jaxpr"], "eqns", None):
        raise unsupported("scatter", "it applies a function of its own")
    written = _scatter(equation, target, as_interval(indices).lower, updates)
    if not is_interval(indices):
        return written
    updates = as_interval(updates)
    anywhere = hull(target, between(updates.lower.min(), updates.upper.max()))
    return choose(jnp.all(indices.lower == indices.upper), written, anywhere)


@rule("scatter-add", "scatter-sub", "scatter_add", "scatter_sub")
def _accumulate(equation: JaxprEqn, target: Any, indices: Any, updates: Any) -> Any:
    if not is_float(target.dtype) and not any(map(is_interval, (target, indices, updates))):
        return equation.primitive.bind(target, indices, updates, **equation.params)
    terms = 2 if equation.params["unique_indices"] else math.prod(indices.shape[:-1]) + 1
    padded, subtracts = as_terms(updates, terms), equation.primitive.name.endswith("sub")
    ends = between(padded.upper, padded.lower) if subtracts else padded
    written = _scatter(equation, as_terms(target, terms), as_interval(indices).lower, ends)
    if not is_interval(indices):
        return written
    reach = total(hull(-updates if subtracts else updates, jnp.zeros((), target.dtype)), range(len(updates.shape)))
    return choose(jnp.all(indices.lower == indices.upper), written, add(target, reach))


@rule("scatter-mul", "scatter_mul")
def _scale(equation: JaxprEqn, target: Any, indices: Any, updates: Any) -> Interval:
    if is_interval(indices) or not (equation.params["unique_indices"] or math.prod(indices.shape[:-1]) == 1):
        raise unsupported(equation.primitive.name, "its indices vary over the box or may repeat")
    return multiply(target, _scatter(equation, jnp.ones(target.shape, target.dtype), indices, updates))


def _scatter(equation: JaxprEqn, target: Any, indices: Array, updates: Any) -> Interval:
    if target.dtype == result_types(equation)[0].dtype:
        return on_both_ends(equation, target, indices, updates)
    # The equation combines half-precision numbers, and the bounds are in float32.
    scatter = getattr(lax, equation.primitive.name.replace("-", "_"))
    layout, mode = equation.params["dimension_numbers"], equation.params["mode"]
    return jax.tree.map(
        lambda a, b: scatter(a, indices, b, layout, mode=mode), as_interval(target), as_interval(updates)
    )
