"""The scalar constants of a traced function, and exact arithmetic on them while it is being traced."""

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from tuq.intervals.graph import Node
from tuq.intervals.interval import between, is_interval
from tuq.intervals.jaxprs import result_types
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.registry import widened

_UNCHANGED = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type"}
_OPERATIONS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")}
_OPERATIONS |= {"div": operator.truediv, "floor": math.floor, "ceil": math.ceil}


def scalar(value: Any, dtype: Any) -> Node:
    """The node of a number written in the function.

    JAX has already rounded a number like 0.1 to float32. It stands for every real that rounds to it, unless it is
    plainly exact: a short binary fraction, or equal to the decimal that it prints as.
    """
    number = widened(np.asarray(value, dtype))[()]
    if number.dtype != np.float32 or not abs(number) < np.finfo(np.float32).max:
        return Node(number, constant=number.item())
    short = (math.frexp(number)[0] * 2**12).is_integer() and not 0 < abs(number) < np.finfo(np.float32).tiny
    if short or Fraction(str(number)) == number.item():
        return Node(number, constant=number.item())
    step = max(np.spacing(abs(number)), np.finfo(np.float32).tiny)
    return Node(between(number - step, number + step), constant=number.item())


def folded(equation: JaxprEqn, operands: Sequence[Node]) -> Node | None:
    """The node of an equation on constants, if its result needs no rounding."""
    name, numbers = equation.primitive.name, [operand.constant for operand in operands]
    if (name not in _UNCHANGED and name not in _OPERATIONS) or None in numbers:
        return None
    aval = result_types(equation)[0]
    if name in _UNCHANGED and aval.dtype == operands[0].value.dtype:
        value = jax.tree.map(lambda end: jnp.broadcast_to(jnp.reshape(end, -1)[0], aval.shape), operands[0].value)
        return Node(value, constant=numbers[0]) if operands[0].size else None
    inexact = any(is_interval(operand.value) for operand in operands) or not all(map(math.isfinite, numbers))
    if inexact or not (is_float(aval.dtype) or aval.dtype == np.bool_) or (name == "div" and numbers[1] == 0):
        return None
    exact = Fraction(numbers[0]) if name in _UNCHANGED else _OPERATIONS[name](*map(Fraction, numbers))
    if exact and not 1e-30 < abs(exact) < 1e30:
        return None
    number = widened(np.asarray(float(exact)).astype(aval.dtype))[()]
    return Node(jnp.full(aval.shape, number), constant=number.item()) if number.item() == exact else None
