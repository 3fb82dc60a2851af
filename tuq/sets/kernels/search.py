"""Certified optima of many rows at once, and branch and bound (Land and Doig, 1960).

The open nodes of every row share one stack. Each step takes a fixed number from its top, whichever rows they belong
to, so a finished row costs nothing and a hard row gets the whole width of the vector unit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tuq.core.fusion import least
from tuq.core.platform import on_cpu
from tuq.sets.kernels.columns import running_total

CLOSED = 1e-5
"""A row is closed when its optimum is certified to this many nats."""
TOLERANCE = 4e-6
"""A node is dropped unless it could improve on the best value by more than this many nats."""


class Optimum(NamedTuple):
    """Rows are on the first axis."""

    distribution: Array
    value: Array  # the distribution's entropy
    gap: Array  # the true optimum is at most this much better
    multiplier: Array  # what the kernel's ``slopes`` needs besides the distribution


def target_gap(values: Array) -> float:
    """The gap at which the convex solvers stop, in the precision of ``values``."""
    return 1e-11 if values.dtype == jnp.float64 else 2e-6


class Nodes(NamedTuple):
    """Parts of the search space. Every leaf has the nodes on its first axis."""

    row: Array
    bound: Array  # no solution in the node has a smaller value
    state: Any


class Expansion(NamedTuple):
    """What a step learns about its nodes."""

    value: Array  # of a feasible solution; infinite where there is none
    solution: Any
    bounds: tuple[Array, Array]  # of the two children; on a tie the second is searched first
    states: tuple[Any, Any]
    stuck: Array  # the node cannot be split, so its bound stands


class Outcome(NamedTuple):
    """Per row: the minimum lies in [bound, value]."""

    value: Array
    solution: Any
    bound: Array
    nodes: Array


class _Carry(NamedTuple):
    stack: Nodes
    height: Array
    children: Nodes  # waiting to be pushed, unless their bound is infinite
    best: Outcome


def branch_and_bound(
    expand: Callable[[Nodes, Array], Expansion],
    roots: Nodes,
    value: Array,
    solution: Any,
    lanes: int,
    depth: int,
    limit: int,
) -> Outcome:
    """Minimise over each row's root, starting from a known ``solution`` and its ``value``.

    ``expand`` receives ``lanes`` nodes and their rows' best values. A row stops once it has used ``limit`` nodes. The
    stack has room for trees ``depth`` levels deep, and a node that does not fit leaves its bound in the outcome.
    """
    rows = len(value)
    capacity = rows + 2 * lanes * depth
    lane = jnp.arange(lanes, dtype=jnp.int32)

    # A step begins by pushing the previous step's children. Were the stack written after it is read, XLA would copy it.
    def step(carry: _Carry) -> _Carry:
        stack, height = _push(carry.stack, carry.height, carry.children, _siblings(carry.children.bound))
        start, best = jnp.maximum(height - lanes, 0), carry.best
        nodes = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, lanes), stack)
        known = best.value[nodes.row]
        found = expand(nodes, known)
        present = lane < height
        active = present & (nodes.bound < known - TOLERANCE) & (best.nodes[nodes.row] < limit) & ~found.stuck
        active &= start + 2 * lanes <= capacity
        best = _record(best, jnp.where(active & (found.value < known), nodes.row, rows), found)

        bounds = jnp.maximum(jnp.stack(found.bounds), nodes.bound)
        keep = active & (bounds < best.value[nodes.row] - TOLERANCE)
        dropped = jnp.where(active, least(jnp.where(keep, jnp.inf, bounds)), jnp.where(present, nodes.bound, jnp.inf))
        best = best._replace(
            bound=best.bound.at[nodes.row].min(dropped), nodes=best.nodes.at[nodes.row].add(active.astype(jnp.int32))
        )
        states = jax.tree.map(lambda *pair: jnp.concatenate(pair), *found.states)
        return _Carry(
            stack, start, Nodes(jnp.tile(nodes.row, 2), jnp.where(keep, bounds, jnp.inf).ravel(), states), best
        )

    def is_open(carry: _Carry) -> Array:
        return (carry.height > 0) | (carry.children.bound.min() < jnp.inf)

    def blank(size: int) -> Nodes:
        return jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype), roots)

    unsolved = roots.bound < value - TOLERANCE
    best = Outcome(value, solution, jnp.where(unsolved, jnp.inf, roots.bound), jnp.zeros(rows, jnp.int32))
    places = jnp.where(unsolved, _count(unsolved) - 1, rows)
    stack, height = _push(blank(capacity + 2 * lanes), jnp.int32(0), roots, places)
    childless = blank(2 * lanes)._replace(bound=jnp.full(2 * lanes, jnp.inf, value.dtype))
    best = jax.lax.while_loop(is_open, step, _Carry(stack, height, childless, best)).best
    return best._replace(bound=jnp.minimum(best.bound, best.value))


def _record(best: Outcome, row: Array, found: Expansion) -> Outcome:
    """Keep each row's best solution. Rows past the end are ignored."""
    rows, lane = len(best.value), jnp.arange(len(row), dtype=jnp.int32)
    value = best.value.at[row].min(found.value, mode="drop")
    row = jnp.where(found.value == value[row], row, rows)
    if not on_cpu():  # writes race there, and could mix the solutions of nodes that tie
        row = jnp.where(jnp.zeros(rows, jnp.int32).at[row].max(lane, mode="drop")[row] == lane, row, rows)
    solution = jax.tree.map(lambda old, new: old.at[row].set(new, mode="drop"), best.solution, found.solution)
    return best._replace(value=value, solution=solution)


def _siblings(bounds: Array) -> Array:
    """Where each child goes among those that are pushed: on top of its sibling if its bound is lower.

    Children stay in their parents' order, so the stack is sorted by depth and holds at most 2·lanes nodes per level.
    """
    first, second = bounds.reshape(2, -1)
    kept = jnp.stack([first < jnp.inf, second < jnp.inf])
    top = _count(kept[0].astype(jnp.int32) + kept[1].astype(jnp.int32)) - 1
    beneath = jnp.stack([kept[1] & (second <= first), kept[0] & (first < second)])
    return jnp.where(kept, top - beneath.astype(jnp.int32), len(bounds)).ravel()


def _count(counts: Array) -> Array:
    return running_total(counts.astype(jnp.float32)).astype(jnp.int32)


def _push(stack: Nodes, height: Array, nodes: Nodes, places: Array) -> tuple[Nodes, Array]:
    """Write each node at ``height`` plus its place, leaving out those whose place is the number of nodes."""
    count = len(places)
    source = jnp.zeros(count, jnp.int32).at[places].set(jnp.arange(count, dtype=jnp.int32), mode="drop")
    stack = jax.tree.map(
        lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new[source], height, 0), stack, nodes
    )
    return stack, height + (places < count).sum(dtype=jnp.int32)
