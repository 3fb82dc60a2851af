"""Integers that become floats. Arithmetic on known integers runs as it is, so only now is it checked for overflow."""

import jax.numpy as jnp

from tuq.intervals.bounds import Value, as_bounds
from tuq.intervals.graph import Node
from tuq.intervals.rules.registry import MOVES, apply

_MAY_WRAP = {"add", "sub", "mul", "neg", "abs", "square", "integer_pow", "shift_left", "dot_general"}
_MAY_WRAP |= {"reduce_sum", "reduce_prod", "cumsum", "cumprod"}
_PASSES_ON = {*MOVES, "div", "max", "min", "select_n", "reduce_max", "reduce_min", "convert_element_type"}
_DEPTH = 64


def as_meant(node: Node) -> Value:
    """The value of ``node``, which holds the number that was meant even if a signed integer has wrapped around."""
    if not jnp.issubdtype(node.value.dtype, jnp.integer):
        return node.value
    return _checked(node, {}, _DEPTH) if (floats := _unwrapped(node)) is None else floats


def _unwrapped(node: Node) -> Value:
    """A constant too large for its type, as floats, if ``node`` only rearranges one."""
    if node.equation is None or node.name not in MOVES or len(node.operands) != 1 or len(node.equation.outvars) != 1:
        return node.unwrapped
    inner = _unwrapped(node.operands[0])
    return None if inner is None else apply(node.equation, [inner])[0]


def _checked(node: Node, known: dict[Node, Value], depth: int) -> Value:
    plain = jnp.issubdtype(node.value.dtype, jnp.signedinteger) and node.value.dtype.itemsize >= 4
    if not (depth and plain and node.name in _MAY_WRAP | _PASSES_ON and node.equation) or node.equation.outvars[1:]:
        return node.value
    if node not in known:
        operands = [_checked(operand, known, depth - 1) for operand in node.operands]
        operands = list(map(as_bounds, operands)) if node.name in _MAY_WRAP else operands
        changed = any(new is not old.value for new, old in zip(operands, node.operands, strict=True))
        known[node] = apply(node.equation, operands)[0] if changed else node.value
    return known[node]
