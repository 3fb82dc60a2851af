"""The table of interval rules, by the name of the JAX primitive."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from tuq.intervals.interval import is_interval
from tuq.intervals.jaxprs import bind, result_types
from tuq.intervals.rounding import is_float, working_dtype

Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    """How to enclose one primitive."""

    enclose: Callable[..., Any]  # Takes the equation, then each operand as an Interval or an array.
    exact: bool = False  # The primitive never rounds, so on arrays alone it runs as it is.
    elementwise: bool = False


RULES: dict[str, Rule] = {}


def rule(*names: str, exact: bool = False) -> Callable[[Function], Function]:
    """Register ``function(equation, *operands)`` for the named primitives."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function, exact)))
        return function

    return register


def elementwise(*names: str, exact: bool = False, parameters: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Register ``function(*operands, **parameters)``, jitted so that it is traced once for each shape."""

    def register(function: Function) -> Any:
        jitted = jax.jit(function, static_argnames=parameters)

        def enclose(equation: JaxprEqn, *operands: Any) -> Any:
            return jitted(*operands, **{name: equation.params[name] for name in parameters})

        RULES.update(dict.fromkeys(names, Rule(enclose, exact, elementwise=True)))
        return jitted

    return register


def apply(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Enclose the results of one equation. A result that is an array is exact."""
    name, found = equation.primitive.name, RULES.get(equation.primitive.name)
    types = [result.dtype for result in result_types(equation)]
    if any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in types):
        raise unsupported(name, "it makes complex numbers")
    may_round = any(map(is_float, types)) or (found is not None and not found.elementwise)
    if not any(map(is_interval, operands)) and (not may_round or (found is not None and found.exact)):
        return jax.tree.map(widened, bind(equation, operands))
    if found is None:
        raise unsupported(name, "it has no interval rule")
    results = found.enclose(equation, *operands)
    return list(results) if equation.primitive.multiple_results else [results]


def widened(array: Any) -> Any:
    """An array of half-precision numbers as float32, in which their bounds are worked out; any other as it is."""
    return array.astype(working_dtype(array)) if is_float(array.dtype) and array.dtype.itemsize < 4 else array


def unsupported(name: str, reason: str) -> NotImplementedError:
    """The error for a primitive that cannot be enclosed."""
    return NotImplementedError(
        f"cannot propagate intervals through the primitive '{name}': {reason}. Give it a rule with tuq.register_rule."
    )
