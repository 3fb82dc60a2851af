"""Both entropies of probability intervals, for arrays of shape (rows, classes)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.core.blocks import in_blocks, redo, rows_holding
from tuq.core.fusion import greatest, least, stored, summed
from tuq.sets.kernels.columns import FEW, positions, total_of, transposed, weight_before
from tuq.sets.kernels.projection import BLOCK, water_level
from tuq.sets.kernels.search import CLOSED, Optimum
from tuq.sets.kernels.vertices import Classes, is_filled, least_vertex
from tuq.sets.probabilities import chord_slope, entropy_terms, surprise

SEARCH_BLOCK = 2**17
REDO_BLOCK = 2**13
MANY = 2 * FEW  # More classes than this fill the vector unit by themselves.
ENUMERATED_CLASSES = 5


def maximum(lower: Array, upper: Array) -> Optimum:
    """The projection of the uniform distribution. Its multiplier is the water level."""

    def solve(lower: Array, upper: Array) -> Optimum:
        level = water_level(lower, upper)
        return _optimum(jnp.clip(level, lower, upper), jnp.zeros_like(level), level)

    if lower.shape[1] > MANY:
        return _row_by_row(solve, lower, upper)
    return in_blocks(lambda *block: solve(*transposed(*block)), lower, upper, rows=rows_holding(BLOCK, lower))


def minimum(lower: Array, upper: Array, limit: int) -> Optimum:
    """The best vertex. Its multiplier is the probability of the one class that is not at a bound.

    With many classes the budget usually runs out among the few of highest upper bound. Those are searched first, with
    the others lumped into one, and only rows which that leaves open are searched in full.
    """
    classes = lower.shape[1]
    core = None if classes <= FEW else 15 if classes <= 256 else FEW - 1
    found = in_blocks(partial(_search, core=core, limit=limit), lower, upper, rows=rows_holding(SEARCH_BLOCK, lower))
    if core is None:
        return found
    in_full = partial(_search, core=None, limit=limit)
    found = redo(in_full, found.gap > CLOSED / 2, found, lower, upper, elements=REDO_BLOCK)
    if classes > MANY:  # summed again in the layout of the maximum, which rounds differently
        return _row_by_row(_optimum, found.distribution, found.gap, found.multiplier)
    return found


def slopes(found: Optimum, lower: Array, upper: Array, maximise: bool) -> tuple[Array, Array]:
    """The derivatives by the lower and upper bounds: log(multiplier / p) for the bound that holds a class back."""
    gain = surprise(found.distribution) - surprise(found.multiplier)[..., None]
    at_lower = jnp.where(lower == upper, (gain < 0) == maximise, found.distribution == lower)
    return jnp.where(at_lower, gain, 0), jnp.where(at_lower, 0, gain)


def _search(lower: Array, upper: Array, core: int | None, limit: int) -> Optimum:
    lower, upper = transposed(lower, upper)
    budget = jnp.maximum(1 - summed(lower), 0)
    if len(lower) <= ENUMERATED_CLASSES:
        (filled, is_partial), gap = _least_subset(lower, upper, budget), jnp.zeros_like(budget)
    else:
        filled, is_partial, gap = _in_tree(lower, upper, budget, core, limit)
    others = jnp.where(is_partial, 0, jnp.where(filled, jnp.minimum(upper, lower + budget), lower))
    distribution = jnp.where(is_partial, jnp.clip(1 - summed(others), lower, upper), others)
    return _optimum(distribution, gap, summed(jnp.where(is_partial, distribution, 0)))


def _in_tree(lower: Array, upper: Array, budget: Array, core: int | None, limit: int) -> tuple[Array, Array, Array]:
    """Which classes the search fills, which one is partial, and the gap that it leaves."""
    width = jnp.minimum(upper - lower, budget)  # only as far as the class can reach
    slope = chord_slope(lower, width)
    top = jnp.where(width > 0, lower + width, 0)
    if core is None:
        order = weight_before(-top, jnp.ones_like(top))
        classes = Classes(lower, width, slope, order)
    else:
        order, classes = _core(lower, width, slope, top, core)
    outcome = least_vertex(classes, budget, limit, lumped=core is not None)
    return is_filled(outcome.solution, order), order == outcome.solution.partial, outcome.value - outcome.bound


def _core(lower: Array, width: Array, slope: Array, top: Array, size: int) -> tuple[Array, Classes]:
    """The ``size`` classes of highest top, then one that is at least as good as any mix of the others."""
    chosen = jax.lax.top_k(top.T, size)[1].T
    own_order = jnp.broadcast_to(jnp.arange(size + 1, dtype=top.dtype)[:, None], (size + 1, top.shape[1]))
    order = jnp.put_along_axis(jnp.full_like(top, size), chosen, own_order[:-1], 0, inplace=False)
    rest = (order == size) & (width > 0)
    lump = (
        greatest(jnp.where(rest, lower, 0)),
        summed(jnp.where(rest, width, 0)),
        least(jnp.where(rest, slope, surprise(jnp.zeros_like(slope)))),
    )
    kept = (jnp.take_along_axis(values, chosen, 0) for values in (lower, width, slope))
    lower, width, slope = (jnp.concatenate([first, last[None]]) for first, last in zip(kept, lump, strict=True))
    return order, Classes(lower, width, slope, own_order)


def _row_by_row(kernel: Callable[..., Any], *arrays: Array) -> Any:
    return in_blocks(jax.vmap(kernel), *arrays, rows=rows_holding(8 * BLOCK, arrays[0]))


def _optimum(distribution: Array, gap: Array, multiplier: Array) -> Optimum:
    # The barrier makes both ends compile to the same sum, so that they agree to the last bit on a single distribution.
    distribution = jax.lax.optimization_barrier(distribution)
    return Optimum(distribution.T, total_of(entropy_terms, distribution), gap, multiplier)


def _least_subset(lower: Float[Array, "classes rows"], upper: Array, budget: Array) -> tuple[Array, Array]:
    """Which classes are filled, and which one is partial, by trying every set of classes at their tops.

    What such a set leaves goes to one other class: by concavity, the one of highest lower bound that can hold it.
    """
    classes, width = positions(lower), upper - lower
    budget = jnp.minimum(budget, sum(width))  # which only rounding can exceed
    slack = 2 * jnp.finfo(lower.dtype).eps * budget
    gain = stored(entropy_terms(upper) - entropy_terms(lower))

    def ending(subset: Array) -> tuple[Array, list[Array], Array]:
        """Which classes the bits of ``subset`` fill, the lower bounds of those that can hold the rest, and the rest."""
        filled = [(subset >> own) & 1 == 1 for own in range(len(lower))]
        rest = budget - sum(jnp.where(is_filled, own, 0) for is_filled, own in zip(filled, width, strict=True))
        holders = [jnp.where(~f & (rest <= w + slack), low, -1) for f, w, low in zip(filled, width, lower, strict=True)]
        return jnp.stack(filled), holders, rest

    subsets = jnp.arange(2 ** len(lower) - 1, dtype=jnp.int32)[:, None]
    filled, holders, rest = ending(subsets)
    start = greatest(jnp.stack(holders))
    cost = total_of(lambda f, own: jnp.where(f, own, 0), filled, gain[:, None])
    cost += entropy_terms(start + jnp.maximum(rest, 0)) - entropy_terms(start)
    cost = stored(jnp.where((start >= 0) & (rest >= -slack), cost, jnp.inf))
    filled, holders, _ = ending(greatest(jnp.where(cost == least(cost), subsets, 0)))
    holder = jnp.stack(holders)
    return filled, classes == greatest(jnp.where(holder == greatest(holder), classes, 0))
