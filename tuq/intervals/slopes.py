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

from tuq.intervals.interpreter import enclose
from tuq.intervals.interval import Interval, as_interval, choose, everything, is_interval
from tuq.intervals.jaxprs import CUSTOM_DERIVATIVES, bind, walk
from tuq.intervals.rounding import is_float

_STEPS = {"floor", "ceil", "round", "sign"}
_OPAQUE = {
    "call_hi_primitive",
    "stop_gradient",
    "while",
    "reduce_precision",
    "bitcast_convert_type",
    *CUSTOM_DERIVATIVES,
}
_BREAKS: dict[str, Callable[..., Array]] = {
    "rem": lambda a, b: jnp.trunc(a / b),
    "atan2": lambda y, x: (x <= 0) & (y == 0),
    "pow": lambda base, exponent: (base < 0) & (exponent != jnp.round(exponent)),
}


def slopes(f: Callable[..., Array], box: Interval, *arguments: Any) -> Interval:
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
        gradient, switches = enclose(jax.grad(plain, has_aux=True), box, *arguments)
    except NotImplementedError:  # The derivative does not exist, or needs a primitive that has no rule.
        return everything(box)
    gradient, continuous = as_interval(gradient), jnp.array(True)
    for switch in filter(is_interval, switches):
        continuous &= jnp.all(switch.lower == switch.upper)
    return choose(continuous & jnp.isfinite(gradient.lower) & jnp.isfinite(gradient.upper), gradient, everything(box))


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
