"""Enclosures of a function's gradient over a box, for the mean-value form and the monotonicity test.

Both need the true derivative of a continuous function. So custom derivatives and ``stop_gradient`` are stripped, and a
box on which the function may jump gets no slopes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, jaxprs_in_params

from tuq.core.fusion import stored
from tuq.intervals.bounds import Bounds, Box, Value, as_bounds, choose, everything, hull, is_bounds, like, meet
from tuq.intervals.constants import Written
from tuq.intervals.graph import Node
from tuq.intervals.interpreter import OWN, enclose
from tuq.intervals.jaxprs import CUSTOM_DERIVATIVES, bind, walk
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.elementary import MONOTONE

_STEPS = {"floor", "ceil", "round", "sign"}
_OPAQUE = {"call_hi_primitive", "stop_gradient", "while", "reduce_precision", "bitcast_convert_type"}
_OPAQUE |= CUSTOM_DERIVATIVES
_BREAKS: dict[str, Callable[..., Array]] = {
    "rem": lambda a, b: jnp.trunc(a / b),
    "atan2": lambda y, x: (x <= 0) & (y == 0),
    "pow": lambda base, exponent: (base < 0) & (exponent != jnp.round(exponent)),
}
_SMOOTH = {"add", "sub", "mul", "div", "neg", "square", "integer_pow", "pow", "sin", "cos", "tan", "cosh", *MONOTONE}
_LONGEST = 32  # Operations in a formula.


def slopes(f: Callable[..., Array], box: Box, *arguments: Any, written: Written = OWN) -> Box:
    """Enclose the gradient of a scalar ``f(x, *arguments)`` over ``box``: the whole line where it proves nothing."""
    program = jax.make_jaxpr(f)(box.lower, *arguments)

    def plain(x: Array, *arguments: Any) -> tuple[Array, list[Array]]:
        switches: list[Array] = []

        def step(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
            name = equation.primitive.name
            if name == "stop_gradient":
                return operands
            if name in _OPAQUE or any(map(_may_jump, jaxprs_in_params(equation.params))):
                raise NotImplementedError(name)
            results = bind(equation, operands)
            if name in _BREAKS and is_float(results[0].dtype):
                switches.append(_BREAKS[name](*operands))
            elif _is_switch(equation):
                switches.extend(result for result in results if name in _STEPS or not is_float(result.dtype))
            return results

        return walk(program, jax.tree.leaves((x, arguments)), step, lambda value, aval: value)[0], switches

    try:
        gradient, switches = enclose(jax.grad(plain, has_aux=True), box, *arguments, written=written)
    except NotImplementedError:  # The derivative does not exist, or needs a primitive that has no rule.
        return like(box, everything(box))
    gradient, continuous = as_bounds(gradient), jnp.array(True)
    for switch in filter(is_bounds, switches):
        continuous &= jnp.all(switch.lower == switch.upper)
    bounded = jnp.isfinite(gradient.lower) & jnp.isfinite(gradient.upper)
    return like(box, choose(continuous & bounded, gradient, everything(box)))


def _is_switch(equation: Any) -> bool:
    """Whether the equation turns real numbers into discrete ones."""
    discrete = equation.primitive.name in _STEPS or not all(is_float(result.aval.dtype) for result in equation.outvars)
    return discrete and any(is_float(operand.aval.dtype) for operand in equation.invars)


def _may_jump(jaxpr: Any) -> bool:
    """Whether the body of a loop or branch holds anything that would have to be watched or stripped."""
    return any(
        equation.primitive.name in _OPAQUE | _BREAKS.keys()
        or _is_switch(equation)
        or any(map(_may_jump, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def by_monotonicity(node: Node) -> Value:
    """The value of ``node``, which lies between its values at the ends if it is a monotone formula in one variable."""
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
        slope = as_bounds(enclose(derivative, box, given))
    except NotImplementedError:  # The derivative needs a primitive that has no rule.
        return node.value
    ends = stored(jnp.stack([box.lower, box.upper]))
    at_ends = jax.vmap(lambda end: enclose(formula, end, given))(Bounds(ends.clip(max=largest), ends.clip(-largest)))
    at_ends, slope = jax.tree.map(stored, (at_ends, slope))
    one_sign = ((slope.lower >= 0) | (slope.upper <= 0)) & jnp.isfinite(slope.lower) & jnp.isfinite(slope.upper)
    return choose(one_sign, meet(node.value, hull(*at_ends)), node.value)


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
    return is_bounds(node.value) and node.constant is None
