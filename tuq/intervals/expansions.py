"""Primitives of newer JAX versions that are short for an expression in older ones."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_EXPRESSIONS: dict[str, Callable[..., Any]] = {
    "one_minus_square": lambda x: 1 - x * x,
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": lambda x, *terms: functools.reduce(lambda rest, term: rest * x + term, terms[::-1]),
    "log2": lambda x: jnp.log(x) / math.log(2),
    "log2p1": lambda x: jnp.log1p(x) / math.log(2),
    "exp2m1": lambda x: jnp.expm1(x * math.log(2)),
    "sinpi": lambda x: jnp.sin(x * math.pi),
    "cospi": lambda x: jnp.cos(x * math.pi),
    "tanpi": lambda x: jnp.tan(x * math.pi),
    "asinpi": lambda x: jnp.asin(x) / math.pi,
    "acospi": lambda x: jnp.acos(x) / math.pi,
    "atanpi": lambda x: jnp.atan(x) / math.pi,
    "atan2pi": lambda y, x: jnp.atan2(y, x) / math.pi,
}


def expansion(equation: Any) -> Any:
    """The jaxpr that an equation is short for, or None."""
    name = equation.primitive.name

    def expand(*operands: Any) -> Any:
        if name in _EXPRESSIONS:
            return jnp.broadcast_to(_EXPRESSIONS[name](*operands), equation.outvars[0].aval.shape)
        return equation.primitive.to_lojax(*operands, **equation.params)

    if name not in _EXPRESSIONS and name != "call_hi_primitive":
        return None
    return jax.make_jaxpr(expand)(*(jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars))
