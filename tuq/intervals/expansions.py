"""Primitives of newer JAX versions that are short for an expression in older ones."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special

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
# Library functions whose code is an approximation, with tricks on the bits of a float, and their definitions.
_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "ndtr": lambda x: special.erfc(-x / math.sqrt(2)) / 2,
    "ndtri": lambda p: special.erfinv(2 * p - 1) * math.sqrt(2),
}


def expansion(equation: Any) -> Any:
    """The jaxpr that an equation is short for, or None."""
    name, called = equation.primitive.name, _called(equation)
    if name not in _EXPRESSIONS and name != "call_hi_primitive" and called not in _DEFINITIONS:
        return None
    examples = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
    if called in _DEFINITIONS:
        return jax.make_jaxpr(_DEFINITIONS[called])(*examples) if _is_library_call(equation, called, examples) else None

    def expand(*operands: Any) -> Any:
        if name in _EXPRESSIONS:
            return jnp.broadcast_to(_EXPRESSIONS[name](*operands), equation.outvars[0].aval.shape)
        return equation.primitive.to_lojax(*operands, **equation.params)

    return jax.make_jaxpr(expand)(*examples)


def _body(equation: Any) -> Any:
    return equation.params.get("jaxpr", equation.params.get("call_jaxpr"))


def _called(equation: Any) -> str:
    """The name of the function of one array that an equation calls, if it does."""
    body = _body(equation) if len(equation.invars) == 1 else None
    return "" if body is None else getattr(body, "jaxpr", body).debug_info.func_name.strip("_")


def _is_library_call(equation: Any, name: str, examples: list[Any]) -> bool:
    """Whether the equation's code is that of JAX's function, and not just its name."""
    if not jnp.issubdtype(examples[0].dtype, jnp.floating):
        return False
    reference = jax.make_jaxpr(getattr(special, name))(*examples).eqns
    return len(reference) == 1 and str(_body(reference[0])) == str(_body(equation))
