"""A result that is a smooth formula in one variable: where its slope has one sign, its range lies between its ends."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tuq.core.fusion import stored
from tuq.intervals.graph import Node
from tuq.intervals.interpreter import enclose
from tuq.intervals.interval import as_interval, between, choose, hull, is_interval, meet
from tuq.intervals.jaxprs import bind
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.elementary import MONOTONE

_SMOOTH = {"add", "sub", "mul", "div", "neg", "square", "integer_pow", "pow", "sin", "cos", "tan", "cosh", *MONOTONE}
_LONGEST = 32  # Operations in a formula.


def by_monotonicity(node: Node) -> Any:
    """The value of ``node``, narrowed if it is a formula that uses its one variable more than once."""
    if (found := _formula(node)) is None:
        return node.value
    variable, steps = found
    others = list(dict.fromkeys(x for step in steps for x in step.operands if x is not variable and x not in steps))

    def formula(x: Array, given: list[Array]) -> Array:
        values = {variable: x, **dict(zip(others, given, strict=True))}
        for step in steps:
            (values[step],) = bind(step.equation, [values[operand] for operand in step.operands])  # type: ignore[arg-type]
        return values[node]

    def derivative(x: Array, given: list[Array]) -> Array:
        return jax.jvp(lambda x: formula(x, given), (x,), (jnp.ones_like(x),))[1]

    box, given, largest = variable.value, [other.value for other in others], jnp.finfo(node.value.dtype).max
    try:
        slope = as_interval(enclose(derivative, box, given))
    except NotImplementedError:  # The derivative needs a primitive that has no rule.
        return node.value
    ends = stored(jnp.stack([box.lower, box.upper]))
    at_ends = jax.vmap(lambda end: enclose(formula, end, given))(between(ends.clip(max=largest), ends.clip(-largest)))
    at_ends, slope = jax.tree.map(stored, (at_ends, slope))
    monotone = ((slope.lower >= 0) | (slope.upper <= 0)) & jnp.isfinite(slope.lower) & jnp.isfinite(slope.upper)
    return choose(monotone, meet(node.value, hull(*at_ends)), node.value)


def _formula(node: Node) -> tuple[Node, list[Node]] | None:
    """The variable and the steps, in order, of the longest formula behind ``node`` that repeats its variable."""
    steps: list[Node] = []
    frontier, found = {node}, None
    while len(steps) < _LONGEST and frontier and _varies(node) and is_float(node.value.dtype):
        latest = max(frontier, key=lambda node: node.order)
        if latest.name not in _SMOOTH or latest.shape != node.shape or (latest.is_tight and len(frontier) == 1):
            break
        steps.append(latest)
        forked = len(frontier) > 1
        frontier = frontier - {latest} | set(filter(_varies, latest.operands))
        if forked and len(frontier) == 1 and next(iter(frontier)).shape == node.shape:
            found = next(iter(frontier)), steps[::-1]
    return found


def _varies(node: Node) -> bool:
    return is_interval(node.value) and node.constant is None
