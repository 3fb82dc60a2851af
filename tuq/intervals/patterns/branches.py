"""``where(x < c, a, b)``: each branch is enclosed again over only the part of the box that selects it."""

from typing import Any

import jax
import jax.numpy as jnp

from tuq.intervals.bounds import Bounds, as_bounds, clipped, is_bounds, meet
from tuq.intervals.graph import Node
from tuq.intervals.patterns.formulas import same_operands
from tuq.intervals.rounding import extremes, is_float
from tuq.intervals.rules.logic import select
from tuq.intervals.rules.registry import RULES, apply
from tuq.intervals.undefined import allowing_nan, undefined

_DEPTH = 16  # How far back from a branch the tested value is looked for.


def selected(node: Node) -> Bounds | None:
    """Enclose a two-way selection on a comparison."""
    if node.name != "select_n" or len(node.operands) != 3 or not is_bounds(node.operands[0].value):
        return None
    which, *cases = node.operands
    test = which
    while test.name == "convert_element_type" or _spreads_scalar(test):
        test = test.operands[0]
    if test.name not in ("lt", "le", "gt", "ge"):
        return None
    operands = [which.value, *(_given(case, _facts(test, holds), _DEPTH) for holds, case in enumerate(cases))]
    return allowing_nan(node, select(*operands), operands)


def _facts(test: Node, holds: int) -> dict[Node, Any]:
    """What the outcome of a comparison says about it and its operands."""
    small, large = test.operands if (test.name in ("lt", "le")) == holds else test.operands[::-1]
    least, most = (jnp.array(end, small.value.dtype) for end in extremes(small.value.dtype))
    floor, ceiling = as_bounds(small.value).lower, as_bounds(large.value).upper
    if not is_float(small.value.dtype) and (test.name in ("lt", "gt")) == holds:
        floor, ceiling = floor + (floor < most), ceiling - (ceiling > least)
    if not holds:  # A comparison with NaN fails, whatever the other operand is.
        floor = floor if (doubt := undefined(small)) is None else jnp.where(doubt, least, floor)
        ceiling = ceiling if (doubt := undefined(large)) is None else jnp.where(doubt, most, ceiling)
    facts: dict[Node, Any] = {test: jnp.full(test.shape, bool(holds))}
    for node, lower, upper in ((small, least, ceiling), (large, floor, most)):
        if is_bounds(node.value) and node.shape == test.shape and node.constant is None:
            facts[node] = clipped(node.value, lower, upper)
    if small.name == "abs" and small in facts:
        facts[small.operands[0]] = clipped(small.operands[0].value, -facts[small].upper, facts[small].upper)
    return facts


def _given(node: Node, facts: dict[Node, Any], depth: int) -> Any:
    """The value of ``node`` where ``facts`` hold. They reach it only along paths that keep elements in place."""
    if node in facts:
        return facts[node]
    in_place = (node.name in RULES and RULES[node.name].elementwise) or _spreads_scalar(node)
    if node.equation is None or not (depth and in_place and is_bounds(node.value)):
        return node.value
    operands = [_given(operand, facts, depth - 1) for operand in node.operands]
    facts[node] = node.value
    if any(new is not old.value for new, old in zip(operands, node.operands, strict=True)):
        stand_ins = {old: Node(new) for old, new in zip(node.operands, operands, strict=True)}
        again = Node(apply(node.equation, operands)[0], node.equation, tuple(stand_ins[old] for old in node.operands))
        value = same_operands(again) if is_bounds(again.value) else None
        value = allowing_nan(node, as_bounds(again.value if value is None else value), operands)
        facts[node] = jax.tree.map(lambda end: end.astype(node.value.dtype), meet(value, node.value))
    return facts[node]


def _spreads_scalar(node: Node) -> bool:
    return node.name == "broadcast_in_dim" and not node.operands[0].shape
