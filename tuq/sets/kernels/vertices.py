"""The vertex of least entropy in a set of probability intervals.

Start every class at its lower bound; a budget of probability is left to hand out. Some minimum fills a set of classes
to the top, gives the rest of the budget to one *partial* class, and obeys three rules, each proved by moving mass
between two classes. Go through the classes by falling upper bound, and either fill or skip each. Then:

1. After a class is skipped, only classes with a higher lower bound can be filled.
2. The partial class is the last one skipped, and the classes filled since then are the first that rule 1 allows.
3. The partial class ends no higher than the lower bound of any class filled after it.

So the search is a binary tree whose nodes are a few numbers each, and only nested intervals make it branch. Bounds
come from replacing −p·log p by its chords, which leaves a fractional knapsack.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.fusion import greatest, least, stored, summed
from tuq.core.platform import scaled
from tuq.sets.kernels.columns import FEW, positions, total_of, transposed, weight_before
from tuq.sets.kernels.search import Expansion, Nodes, Outcome, branch_and_bound
from tuq.sets.probabilities import chord_slope

WORD = 32
SHALLOW = 12  # With so few classes, trying any multiplier but the marginal slope costs more than it prunes.
STEP_ELEMENTS = 3 * 2**11


class Classes(NamedTuple):
    """Arrays of shape (classes, rows)."""

    lower: Array
    width: Array
    slope: Array  # of the chord of −p·log p over the interval
    order: Array  # rank by falling upper bound


class Vertex(NamedTuple):
    """Classes are named by their order."""

    filled: Array  # (rows, words) bits
    partial: Array


class _Path(NamedTuple):
    vertex: Vertex
    last: Array  # the order of the last class decided
    budget: Array
    cost: Array
    skipped_lower: Array
    skipped_width: Array


def least_vertex(classes: Classes, budget: Array, limit: int, lumped: bool) -> Outcome:
    """Search each row. Values are relative: only the gap between value and bound has a meaning outside.

    If ``lumped``, the last class stands for many. It counts in bounds, but a row that has to fill it stays open.
    """
    count, rows = classes.lower.shape
    used = weight_before(classes.slope, classes.width)
    share = jnp.clip(budget - used, 0, classes.width)
    reached = (used < budget) & (classes.width > 0)
    break_slope = greatest(jnp.where(reached, classes.slope, least(classes.slope)))
    partial = greatest(jnp.where(reached & (classes.slope == break_slope), positions(used).astype(used.dtype), 0))
    is_partial = positions(used).astype(used.dtype) == partial
    # Costs are measured from the knapsack's marginal slope, which keeps long sums small and so accurate.
    classes = classes._replace(slope=classes.slope - break_slope)
    bound = summed(classes.slope * share)
    lower, amount = _pick(is_partial, classes.lower), _pick(is_partial, share)
    value = bound + amount * (chord_slope(lower, amount) - break_slope)
    greedy = Vertex(_bits(classes.order, reached & ~is_partial, count), _pick(is_partial, classes.order))

    table = jnp.moveaxis(jnp.stack(classes), -1, 0)
    multipliers = None if count <= FEW else _multipliers(classes.slope)

    def expand(nodes: Nodes, _: Array) -> Expansion:
        (own,) = transposed(table[nodes.row])
        if count <= SHALLOW:
            tried = jnp.zeros_like(own[2, :1])
        else:
            tried = own[2] if multipliers is None else multipliers[nodes.row].T
        return _branch(Classes(*own), nodes.state, break_slope[nodes.row], tried, lumped)

    zero = jnp.zeros_like(budget)
    start = _Path(Vertex(jnp.zeros_like(greedy.filled), zero), zero - 1, budget, zero, zero - 1, zero - 1)
    beyond = lumped & (share[-1] > 0)
    roots = Nodes(jnp.arange(rows, dtype=jnp.int32), jnp.where(beyond, jnp.inf, bound), start)
    lanes = max(8, min(scaled(STEP_ELEMENTS) // count, rows * count // 16)) // 8 * 8
    outcome = branch_and_bound(expand, roots, value, greedy, lanes, count + 1, limit)
    return outcome._replace(bound=jnp.where(beyond, -jnp.inf, outcome.bound))


def is_filled(vertex: Vertex, order: Array) -> Array:
    """Whether the classes of the given order, shaped (classes, rows), are at their upper bounds."""
    order = order.astype(jnp.uint32)
    words = vertex.filled.T
    word = words if len(words) == 1 else jnp.take_along_axis(words, order // WORD, 0)
    return (word >> order % WORD) & 1 == 1


def _branch(classes: Classes, path: _Path, shift: Array, multipliers: Array, lumped: bool) -> Expansion:
    """Decide the next class that rule 1 allows."""
    count = len(classes.lower)
    allowed = (classes.order > path.last) & (classes.lower > path.skipped_lower) & (classes.width > 0)
    order = least(jnp.where(allowed, classes.order, count))
    lower, width, slope = (_pick(classes.order == order, values) for values in classes[:3])
    fits = width < path.budget
    filled = path.vertex.filled | _bits(order[None], fits[None], count)
    fill = _Path(Vertex(filled, path.vertex.partial), order, path.budget - width, path.cost + slope * width, *path[4:])
    skip = _Path(Vertex(path.vertex.filled, order), order, path.budget, path.cost, lower, width)

    # One vertex ends here: the rest of the budget goes to this class if it can hold it, or else to the last skipped.
    rest, rest_lower = jnp.where(fits, fill.budget, path.budget), jnp.where(fits, path.skipped_lower, lower)
    value = jnp.where(fits, fill.cost, path.cost) + rest * (chord_slope(rest_lower, rest) - shift)
    value = jnp.where(~fits | (rest <= path.skipped_width), value, jnp.inf)
    vertex = Vertex(filled, jnp.where(fits, path.vertex.partial, order))

    def gain(width: Array, slope: Array) -> Array:
        return jnp.where(slope < multipliers, width * (slope - multipliers), 0)

    def bound(child: _Path, allowed: Array) -> Array:
        """By weak duality every multiplier bounds the knapsack from below, and one of the slopes attains it."""
        widths = jnp.where(allowed, classes.width, 0)
        headroom = greatest(jnp.where(allowed, classes.lower - child.skipped_lower, 0))
        room = jnp.clip(child.skipped_width, 0, headroom)  # rule 3
        gains = total_of(gain, widths, classes.slope) + gain(
            room, stored(chord_slope(child.skipped_lower, room) - shift)
        )
        feasible = (headroom > 0) & (summed(widths) + room >= child.budget)
        return jnp.where(feasible, child.cost + greatest(stored(multipliers * child.budget + gains)), jnp.inf)

    later = allowed & (classes.order > order)
    # In a shallow tree a second knapsack costs more than it saves, and the filled child keeps its parent's bound.
    fill_bound = bound(fill, later) if count > FEW else jnp.where(_pick(later, classes.width) > 0, -jnp.inf, jnp.inf)
    bounds = bound(skip, later & (classes.lower > lower)), jnp.where(fits, fill_bound, jnp.inf)
    return Expansion(value, vertex, bounds, (skip, fill), lumped & (order == count - 1))


def _multipliers(slopes: Array) -> Array:
    """A few slopes per row, spread ever more thinly around the marginal one, which is zero."""
    steps = np.unique(np.round(1.8 ** np.arange(np.log(len(slopes)) / np.log(1.8) + 1))).astype(np.int32)
    places = (slopes < 0).sum(0) + np.concatenate([-steps[:6], [0], steps])[:, None]
    return jnp.take_along_axis(jnp.sort(slopes, 0), jnp.clip(places, 0, len(slopes) - 1), 0).T


def _pick(chosen: Array, values: Array) -> Array:
    return summed(jnp.where(chosen, values, 0))


def _bits(order: Array, chosen: Array, count: int) -> Array:
    """The set of the chosen classes, as (rows, words) bits."""
    order = order.astype(jnp.uint32)[:, None]
    word = jnp.arange(-(-count // WORD), dtype=jnp.uint32)[:, None]
    bits = jnp.where(chosen[:, None] & (order // WORD == word), jnp.uint32(1) << order % WORD, 0)
    return summed(bits).astype(jnp.uint32).T
