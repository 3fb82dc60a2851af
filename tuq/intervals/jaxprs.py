"""Walking a jaxpr with its nested calls inlined, and compiling the result once for each function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal

from tuq.intervals.expansions import expansion

# Primitives that only call a jaxpr. A custom derivative does not change the function's value.
CALLS = {
    "jit",
    "closed_call",
    "core_call",
    "eval_jaxpr",
    "remat2",
    "checkpoint",
    "custom_vmap_call",
    "xla_metadata_call",
}
CUSTOM_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call"}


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
        if (expanded := expansion(equation)) is not None:
            results: Sequence[Any] = walk(expanded, operands, step, constant)
        elif equation.primitive.name in CALLS | CUSTOM_DERIVATIVES:
            body = next(equation.params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in equation.params)
            results = walk(body, operands, step, constant)
        else:
            results = step(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def bind(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Run an equation on arrays."""
    results = equation.primitive.bind(*operands, **equation.params)
    return list(results) if equation.primitive.multiple_results else [results]


def result_types(equation: JaxprEqn) -> list[Any]:
    """The shape and type of each result of an equation."""
    return [variable.aval for variable in equation.outvars]


def compiled(transform: Callable[..., Any], f: Callable[..., Any]) -> Callable[..., Any]:
    """``transform(f, settings, *arrays)`` under ``jit`` with ``settings`` static, remembered for recent functions."""
    try:
        hash(f)
    except TypeError:
        return _compiled.__wrapped__(transform, f)
    return _compiled(transform, f)


def forget_compiled() -> None:
    """Drop what ``compiled`` remembers, after the rules change."""
    _compiled.cache_clear()


@functools.lru_cache(maxsize=128)
def _compiled(transform: Callable[..., Any], f: Callable[..., Any]) -> Callable[..., Any]:
    def run(settings: Any, *arrays: Any) -> Any:
        return transform(f, settings, *arrays)

    return jax.jit(run, static_argnums=0)
