"""Branch and bound for many rows at once.

The open nodes of every row share one stack. Each step takes a fixed number from its top, whichever rows they belong
to, so a finished row costs nothing and a hard row gets the whole width of the vector unit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tuq.sets.kernels.columns import running_total

TOLERANCE = 4e-6
"""A node is dropped unless it could improve on the best value by more than this many nats."""


class Nodes(NamedTuple):
    """Parts of the search space. Every leaf has the nodes on its first axis."""

    row: Array
    bound: Array  # no solution in the node has a smaller value
    state: Any


class Expansion(NamedTuple):
    """What a step learns about its nodes."""

    value: Array  # of a feasible solution; infinite where there is none
    solution: Any
    children: tuple[tuple[Array, Any], tuple[Array, Any]]  # (bound, state)
    stuck: Array  # the node cannot be split, so its bound stands


class Outcome(NamedTuple):
    """Per row: the minimum lies in [bound, value]."""

    value: Array
    solution: Any
    bound: Array
    nodes: Array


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

    def step(carry: tuple[Nodes, Array, Outcome]) -> tuple[Nodes, Array, Outcome]:
        stack, height, best = carry
        start = jnp.maximum(height - lanes, 0)
        nodes = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, lanes), stack)
        nodes = jax.lax.optimization_barrier(nodes)  # read before the stack is overwritten, or XLA copies all of it
        known, spent = jax.lax.optimization_barrier((best.value[nodes.row], best.nodes[nodes.row]))
        found = expand(nodes, known)
        present = lane < height
        active = present & (nodes.bound < known - TOLERANCE) & (spent < limit) & ~found.stuck
        active &= start + 2 * lanes <= capacity
        best = _record(best, jnp.where(active & (found.value < known), nodes.row, rows), found)

        children = _interleave(*(Nodes(nodes.row, jnp.maximum(bound, nodes.bound), s) for bound, s in found.children))
        bounds = children.bound.reshape(lanes, 2)
        keep = active[:, None] & (bounds < best.value[nodes.row, None] - TOLERANCE)
        dropped = jnp.where(active, jnp.where(keep, jnp.inf, bounds).min(1), jnp.where(present, nodes.bound, jnp.inf))
        best = best._replace(
            bound=best.bound.at[nodes.row].min(dropped), nodes=best.nodes.at[nodes.row].add(active.astype(jnp.int32))
        )
        return *_push(stack, start, children, keep.reshape(-1)), best

    empty = jax.tree.map(lambda leaf: jnp.zeros((capacity + 2 * lanes, *leaf.shape[1:]), leaf.dtype), roots)
    is_open = roots.bound < value - TOLERANCE
    best = Outcome(value, solution, jnp.where(is_open, jnp.inf, roots.bound), jnp.zeros(rows, jnp.int32))
    *_, best = jax.lax.while_loop(lambda carry: carry[1] > 0, step, (*_push(empty, jnp.int32(0), roots, is_open), best))
    return best._replace(bound=jnp.minimum(best.bound, best.value))


def _record(best: Outcome, row: Array, found: Expansion) -> Outcome:
    """Keep each row's best solution. Rows past the end are ignored."""
    rows, lane = len(best.value), jnp.arange(len(row), dtype=jnp.int32)
    value = best.value.at[row].min(found.value, mode="drop")
    row = jnp.where(found.value == value[row], row, rows)
    if jax.default_backend() != "cpu":  # writes race there, and could mix the solutions of nodes that tie
        row = jnp.where(jnp.zeros(rows, jnp.int32).at[row].max(lane, mode="drop")[row] == lane, row, rows)
    solution = jax.tree.map(lambda old, new: old.at[row].set(new, mode="drop"), best.solution, found.solution)
    return best._replace(value=value, solution=solution)


def _interleave(first: Nodes, second: Nodes) -> Nodes:
    """Put the child with the lower bound on top of its sibling.

    Children stay in their parents' order, so the stack is sorted by depth and holds at most 2·lanes nodes per level.
    """

    def pair(a: Array, b: Array) -> Array:
        swap = (first.bound < second.bound).reshape(-1, *(1,) * (a.ndim - 1))
        return jnp.stack([jnp.where(swap, b, a), jnp.where(swap, a, b)], 1).reshape(-1, *a.shape[1:])

    return jax.tree.map(pair, first, second)


def _push(stack: Nodes, height: Array, nodes: Nodes, keep: Array) -> tuple[Nodes, Array]:
    count = len(keep)
    kept = running_total(keep.astype(jnp.float32)).astype(jnp.int32)
    place = jnp.where(keep, kept - 1, count)
    source = jnp.zeros(count, jnp.int32).at[place].set(jnp.arange(count, dtype=jnp.int32), mode="drop")
    nodes = jax.lax.optimization_barrier(nodes)
    stack = jax.tree.map(
        lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new[source], height, 0), stack, nodes
    )
    return stack, height + kept[-1]
