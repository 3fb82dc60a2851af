"""Softmax, log-softmax, log-sum-exp and ties with a maximum, recognised however they are laid out."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, clipped, is_bounds, meet
from tuq.intervals.graph import Groups, Node, View
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.elementary import monotone
from tuq.intervals.softmax import log_softmax, logsumexp, softmax


def shares(node: Node) -> Bounds | None:
    """Enclose e / Σe, z − log Σ exp z, and log Σ exp(z − m) + m."""
    pattern = {"div": _quotient, "sub": _log_quotient, "add": _log_sum}.get(node.name)
    return pattern(node, *View(node, node.shape).operands) if pattern and is_float(node.value.dtype) else None


def _quotient(node: Node, part: View, whole: View) -> Bounds | None:
    found = whole.reduction("reduce_sum")
    if found is None:
        return None
    (terms, mask), groups = _unmasked(found[0]), found[1]
    if not (part.is_whole and part.same_as(terms)):
        return None
    if part.name == "exp" and part.operands[0].is_whole:
        return _over_groups(softmax, node, _unshifted(part.operands[0], groups), mask, groups)
    sizes = _shaped(part.node.value, groups.shape)
    positive = jnp.broadcast_to(jnp.all(sizes.lower >= 0, groups.axes, keepdims=True), groups.shape)
    exact = _over_groups(softmax, node, monotone["log"](sizes), mask, groups)
    return choose(positive.reshape(node.shape), meet(node.value, exact), node.value)


def _log_quotient(node: Node, logits: View, normaliser: View) -> Bounds | None:
    shift = None
    if normaliser.name == "add":
        normaliser, shift = normaliser.operands
    found = _logarithm_of(normaliser).reduction("reduce_sum") if normaliser.name == "log" else None
    if found is None or not logits.is_whole:
        return None
    (terms, mask), groups = _unmasked(found[0]), found[1]
    if terms.name != "exp":
        return None
    (exponent,) = terms.operands
    if shift is not None:
        if exponent.name != "sub" or not (exponent.operands[1].same_as(shift) and shift.is_level(groups)):
            return None
        exponent = exponent.operands[0]
    return (
        _over_groups(log_softmax, node, _unshifted(logits, groups), mask, groups) if logits.same_as(exponent) else None
    )


def _log_sum(node: Node, logarithm: View, shift: View) -> Bounds | None:
    if shift.name == "log":
        logarithm, shift = shift, logarithm
    inner = _logarithm_of(logarithm) if logarithm.name == "log" else logarithm
    if inner is logarithm or inner.name != "reduce_sum" or not (inner.is_whole and shift.is_whole):
        return None
    operand = inner.node.operands[0]
    terms, mask = _unmasked(View(operand, operand.shape).peeled())
    if terms.name != "exp" or terms.operands[0].name != "sub":
        return None
    logits, inner_shift = terms.operands[0].operands
    groups = Groups(operand.shape, tuple(inner.node.params["axes"]))
    kept = tuple(1 if axis in groups.axes else size for axis, size in enumerate(groups.shape))
    if not (logits.is_whole and inner_shift.same_as(View(shift.node, groups.shape, ((kept, groups.shape),)))):
        return None
    return _shaped(logsumexp(_masked(logits.node.value, mask, groups), groups.axes), node.shape)


def extreme_of_group(node: Node) -> Bounds | None:
    """Enclose x == max x, and the count of such ties, which is at least one. The derivative of a maximum uses both."""
    if node.name == "reduce_sum" and node.operands[0].name == "convert_element_type":
        tie = _tie(node.operands[0].operands[0])
        if tie and tie[1] == Groups(node.operands[0].shape, tuple(sorted(node.params["axes"]))):
            return clipped(node.value, 1, tie[1].size)
    if (tie := _tie(node)) is None:
        return None
    box, groups = tie
    possible = ~(box.upper < jnp.max(box.lower, groups.axes, keepdims=True))
    return _shaped(Bounds(possible & (jnp.sum(possible, groups.axes, keepdims=True) == 1), possible), node.shape)


def _tie(node: Node) -> tuple[Bounds, Groups] | None:
    if node.name != "eq" or not is_float(node.operands[0].value.dtype):
        return None
    values, extreme = View(node, node.shape).operands
    found = extreme.reduction("reduce_max", "reduce_min")
    if found is None or not (values.is_whole and values.same_as(found[0])):
        return None
    box = _shaped(values.node.value, found[1].shape)
    return box if extreme.name == "reduce_max" else -box, found[1]


def _over_groups(function: Callable[..., Bounds], node: Node, logits: Value, mask: Any, groups: Groups) -> Bounds:
    result = _shaped(function(_masked(logits, mask, groups), groups.axes), node.shape)
    return result if mask is None else choose(mask.reshape(node.shape), result, node.value)


def _unmasked(terms: View) -> tuple[View, Any]:
    """The terms of a sum with ``where=``, and its mask."""
    if terms.name == "select_n" and terms.is_whole and len(terms.operands) == 3:
        mask, left_out, _ = terms.node.operands
        if left_out.constant == 0 and not is_bounds(mask.value):
            return terms.operands[2], jnp.broadcast_to(mask.value, terms.node.shape)
    return terms, None


def _masked(logits: Value, mask: Any, groups: Groups) -> Bounds:
    box = _shaped(logits, groups.shape)
    return box if mask is None else choose(mask.reshape(groups.shape), box, -jnp.inf)


def _unshifted(logits: View, groups: Groups) -> Any:
    """The logits before a shift that each group shares, which softmax ignores."""
    if logits.name == "sub" and logits.operands[0].is_whole and logits.operands[1].is_level(groups):
        return logits.operands[0].node.value
    return logits.node.value


def _logarithm_of(logarithm: View) -> View:
    (operand,) = logarithm.operands
    return operand.operands[0] if operand.name == "abs" else operand


def _shaped(value: Any, shape: tuple[int, ...]) -> Bounds:
    return jax.tree.map(lambda end: jnp.reshape(end, shape), as_bounds(value))
