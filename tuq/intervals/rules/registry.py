"""The table of interval rules, by the name of the JAX primitive, and the rules of those that only move numbers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, everything, is_bounds
from tuq.intervals.jaxprs import bind, result_types
from tuq.intervals.rounding import is_float, widened

Function = TypeVar("Function", bound=Callable[..., Any])

# Primitives that never round and never decrease in any operand.
_ELEMENTWISE = ["max", "min", "clamp", "sign", "floor", "ceil", "round", "copy", "copy_p", "reduce_precision", "name"]
MOVES = ["broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "concatenate", "split", "pad", "tile"]
MOVES += ["stack", "unstack"]
_PLACEMENT = ["device_put", "sharding_constraint", "reshard", "pvary", "optimization_barrier"]


class Rule(NamedTuple):
    """How to enclose one primitive."""

    enclose: Callable[..., Any]  # Takes the equation, then each operand as Bounds or an array.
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


def apply(equation: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
    """Enclose the results of one equation. A result that is an array is exact."""
    name, found = equation.primitive.name, RULES.get(equation.primitive.name)
    types = [result.dtype for result in result_types(equation)]
    if any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in types):
        raise unsupported(name, "it makes complex numbers")
    may_round = any(map(is_float, types))
    if not any(map(is_bounds, operands)) and (not may_round or (found is not None and found.exact)):
        return jax.tree.map(widened, bind(equation, operands))
    if found is None:
        raise unsupported(name, "it has no interval rule")
    results = found.enclose(equation, *operands)
    return list(results) if equation.primitive.multiple_results else [results]


def unsupported(name: str, reason: str) -> NotImplementedError:
    """The error for a primitive that cannot be enclosed."""
    return NotImplementedError(
        f"cannot propagate intervals through the primitive '{name}': {reason}. Give it a rule with tuq.register_rule."
    )


@rule(*MOVES, "cummax", "cummin", *_PLACEMENT, exact=True)
def on_both_ends(equation: JaxprEqn, *operands: Value) -> Any:
    """Run the equation on all lower ends, and on all upper ends."""
    boxes = [as_bounds(operand) for operand in operands]
    lower = equation.primitive.bind(*(box.lower for box in boxes), **equation.params)
    upper = equation.primitive.bind(*(box.upper for box in boxes), **equation.params)
    return jax.tree.map(Bounds, lower, upper)


RULES.update(dict.fromkeys([*_ELEMENTWISE, "stop_gradient"], Rule(on_both_ends, exact=True, elementwise=True)))


@rule("reduce_max", "reduce_min", exact=True)
def _extreme(equation: JaxprEqn, box: Bounds) -> Bounds:
    """On a large array, XLA's own reduction may drop the NaN that marks a bad element."""
    found = on_both_ends(equation, box)
    return choose(jnp.isnan(box.lower).any(equation.params["axes"]), jnp.nan, found) if is_float(box.dtype) else found


@rule("reduce_and", "reduce_or", exact=True)
def _bits(equation: JaxprEqn, box: Bounds) -> Bounds:
    """These are monotone only on Booleans."""
    found = on_both_ends(equation, box)
    known = (box.lower == box.upper).all(equation.params["axes"])
    return found if box.dtype == bool else choose(known, found, everything(found))


@rule("iota", "empty", "empty2", "bitcast_convert_type", "nextafter", exact=True)
def _arrays_only(equation: JaxprEqn, *operands: Value) -> Any:
    raise unsupported(equation.primitive.name, "it depends on how its operand is stored")


@rule("debug_callback", "debug_print", exact=True)
def _silent(equation: JaxprEqn, *operands: Value) -> list[Any]:
    return []
