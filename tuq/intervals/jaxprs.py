"""Walking a jaxpr with its calls inlined and its shorthands written out, and compiling the result once."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.scipy import special

# Primitives that only call a jaxpr. A custom derivative does not change the function's value.
_CALLS = {"jit", "remat2", "checkpoint", "eval_jaxpr"}
_CALLS |= {"closed_call", "core_call", "custom_vmap_call", "xla_metadata_call"}
CUSTOM_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call"}
# Primitives of newer JAX versions that are short for an expression in older ones.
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


def walk(
    program: Any,
    arguments: Sequence[Any],
    step: Callable[[JaxprEqn, list[Any]], Sequence[Any]],
    constant: Callable[[Any, Any], Any],
) -> list[Any]:
    """Run a jaxpr on values of any kind: ``step`` runs one equation, and ``constant(value, aval)`` makes a value."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
        values[variable] = constant(value, variable.aval)

    def read(atom: Any) -> Any:
        return constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        if (expanded := _expansion(equation)) is not None:
            results: Sequence[Any] = walk(expanded, operands, step, constant)
        elif equation.primitive.name in _CALLS | CUSTOM_DERIVATIVES:
            results = walk(_body(equation), operands, step, constant)
        else:
            results = step(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def inner_programs(equation: JaxprEqn) -> list[Any]:
    """The jaxprs that an equation calls, each with its constants."""
    values = [item for value in equation.params.values() for item in (value if isinstance(value, tuple) else [value])]
    return [value for value in values if isinstance(value, Jaxpr | ClosedJaxpr)]


def equations(program: Any) -> Iterator[JaxprEqn]:
    """Every equation of a jaxpr and of those that it calls."""
    for equation in getattr(program, "jaxpr", program).eqns:
        yield equation
        for inner in inner_programs(equation):
            yield from equations(inner)


def host_constants(program: Any) -> Iterator[np.ndarray]:
    """The numbers and NumPy arrays in a jaxpr and in those that it calls, each in the type that it has there."""
    jaxpr = getattr(program, "jaxpr", program)
    atoms: list[Any] = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    literals: list[Any] = [(atom, atom.val) for atom in atoms if isinstance(atom, Literal)]
    for atom, value in [*zip(jaxpr.constvars, getattr(program, "consts", ()), strict=False), *literals]:
        if isinstance(value, np.ndarray | np.generic | float | int):
            yield np.asarray(value, atom.aval.dtype)
    for equation in jaxpr.eqns:
        for inner in inner_programs(equation):
            yield from host_constants(inner)


def bind(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Run an equation on arrays."""
    results = equation.primitive.bind(*operands, **equation.params)
    return list(results) if equation.primitive.multiple_results else [results]


def result_types(equation: JaxprEqn) -> list[Any]:
    """The shape and type of each result of an equation."""
    return [variable.aval for variable in equation.outvars]


def compiled(transform: Callable[..., Any], f: Callable[..., Any], static: int = 0) -> Callable[..., Any]:
    """``transform(f, ...)`` under ``jit`` with its first ``static`` arguments static, remembered for recent ``f``."""
    try:
        return _compiled(transform, f, static)
    except TypeError:  # f has no hash.
        return _compiled.__wrapped__(transform, f, static)


@functools.lru_cache(maxsize=128)
def _compiled(transform: Callable[..., Any], f: Callable[..., Any], static: int) -> Callable[..., Any]:
    return jax.jit(lambda *arguments: transform(f, *arguments), static_argnums=range(static))


forget_compiled = _compiled.cache_clear  # For when the rules change.


def _expansion(equation: JaxprEqn) -> Any:
    """The jaxpr that an equation is short for, or None."""
    name, params = equation.primitive.name, equation.params
    if name in _EXPRESSIONS:
        return _traced(lambda *x: jnp.broadcast_to(_EXPRESSIONS[name](*x), result_types(equation)[0].shape), equation)
    if name == "call_hi_primitive":
        return _traced(functools.partial(equation.primitive.to_lojax, **params), equation)
    if name in ("select_and_scatter_add", "select_and_gather_add") and not is_dilated(params):
        return _traced(functools.partial(_pooling_derivative, equation), equation)
    body = _body(equation) if len(equation.invars) == 1 else None
    called = "" if body is None else getattr(body, "jaxpr", body).debug_info.func_name.strip("_")
    if called in _DEFINITIONS and jnp.issubdtype(result_types(equation)[0].dtype, jnp.floating):
        library = _traced(getattr(special, called), equation).eqns
        if len(library) == 1 and str(_body(library[0])) == str(body):  # The code is JAX's, and not just the name.
            return _traced(_DEFINITIONS[called], equation)
    return None


def _traced(f: Callable[..., Any], equation: Any) -> Any:
    return jax.make_jaxpr(f)(*(jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars))


def _body(equation: JaxprEqn) -> Any:
    return next((equation.params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in equation.params), None)


def _pooling_derivative(equation: JaxprEqn, change: Array, operand: Array) -> Array:
    """The derivative of max or min pooling, or its transpose, in primitives that have rules."""

    def windows(array: Array, filler: float = 0) -> Array:
        return jnp.stack(window_elements(array, equation.params, filler))

    rivals = windows(operand if equation.params["select_prim"].name == "ge" else -operand, -jnp.inf)
    chosen = lax.broadcasted_iota(int, rivals.shape, 0) == jnp.argmax(rivals, 0)[None]
    if equation.primitive.name == "select_and_gather_add":
        return jnp.where(chosen, windows(change), 0).sum(0)
    return jax.linear_transpose(windows, operand)(jnp.where(chosen, change[None], 0))[0]


def window_elements(array: Array, settings: dict[str, Any], filler: float) -> list[Array]:
    """For each place in a window, the element at that place of every window."""
    padded = lax.pad(array, jnp.array(filler, array.dtype), [(low, high, 0) for low, high in settings["padding"]])
    spans = np.subtract(padded.shape, settings["window_dimensions"]) + 1
    corners = itertools.product(*map(range, settings["window_dimensions"]))
    return [lax.slice(padded, first, (first + spans).tolist(), settings["window_strides"]) for first in corners]


def is_dilated(settings: dict[str, Any]) -> bool:
    """Whether a pooling leaves gaps in its operand or its windows."""
    return any(factor != 1 for key in ("base_dilation", "window_dilation") for factor in settings.get(key, ()))
