"""Elementwise formulas that use a variable twice, and so have a narrower range than their steps suggest.

A formula is recognised by its expression, traced from the installed JAX, and never by a function's name.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, clipped, hull, meet
from tuq.intervals.graph import Node
from tuq.intervals.jaxprs import walk
from tuq.intervals.rounding import down, is_float, up, with_finite_slopes
from tuq.intervals.rules.arithmetic import add, divide, multiply, reciprocal, square, subtract
from tuq.intervals.rules.elementary import monotone
from tuq.intervals.rules.logic import at_least
from tuq.intervals.rules.sums import log_add_exp, summed

_ERROR = 8  # Of the functions below, in units of eps.
_COMMUTATIVE = {"add", "mul", "max", "min", "eq"}


def same_operands(node: Node) -> Bounds | None:
    """Enclose an operation whose two operands are one value."""
    if len(node.operands) != 2 or node.operands[0] is not node.operands[1]:
        return None
    x = as_bounds(node.operands[0].value)
    if node.name == "mul":
        return square(x)
    if node.name == "sub":
        return as_bounds(jnp.where(x.lower != x.lower, x.lower, 0))
    if node.name in ("eq", "ne"):
        return as_bounds((x.lower != x.lower) ^ (node.name == "eq"))
    if node.name == "dot_general" and is_float(x.dtype):
        (left, right), (batch, other_batch) = node.params["dimension_numbers"]
        if left == right and batch == other_batch == tuple(sorted(batch)) and len(left + batch) == len(x.shape):
            return summed(square(x), left)
    return None


def _valley(function: Callable[[Array], Array], bottom: float) -> Callable[..., Bounds]:
    """The range of x · gate(x), which falls from zero at −inf to its least value at ``bottom`` and then rises."""
    evaluate = with_finite_slopes(function)

    def at(x: Array) -> Bounds:
        x = jnp.where(x < -1e3, -1e3, x)
        slack = lax.stop_gradient(jnp.clip(-x, 0, 1)) * (_ERROR * jnp.finfo(x.dtype).eps)
        return Bounds(down(evaluate(x), _ERROR, x >= 0) - slack, up(evaluate(x) + slack, _ERROR, x <= 0))

    @jax.jit
    def enclose(natural: Bounds, x: Value) -> Bounds:
        x = as_bounds(x)
        ends = hull(at(x.lower), at(x.upper))
        least = jnp.where((x.lower <= bottom) & (bottom <= x.upper), at(jnp.array(bottom, x.dtype)).lower, ends.lower)
        return Bounds(least, jnp.where(x.upper <= 0, jnp.minimum(ends.upper, 0), ends.upper))

    return enclose


def _rising(function: Callable[[Array], Array]) -> Callable[..., Bounds]:
    """The range of a positive, increasing function."""
    evaluate = with_finite_slopes(function)

    @jax.jit
    def enclose(natural: Bounds, x: Value) -> Bounds:
        x = as_bounds(x)
        return Bounds(down(evaluate(x.lower), _ERROR, x.lower == x.lower), up(evaluate(x.upper), _ERROR))

    return enclose


def _share(natural: Bounds, a: Value, b: Value) -> Bounds:
    """a / (a + b), also as 1 / (1 + b / a) and 1 − b / (a + b), in which ``a`` appears once."""
    one = jnp.ones((), natural.dtype)
    return meet(natural, reciprocal(add(one, divide(b, a))), subtract(one, divide(b, add(a, b))))


def _saturating(size: Callable[[Bounds, Any], Bounds]) -> Callable[..., Bounds]:
    """The range of a function that is odd in ``a``, from its ``size`` for a ≥ 0, b > 0."""

    def enclose(natural: Bounds, a: Value, b: Value) -> Bounds:
        a = as_bounds(a)
        right, left = (clipped(size(clipped(side, 0, jnp.inf), b), 0, 1) for side in (a, -a))
        odd = Bounds(jnp.where(a.lower > 0, right.lower, -left.upper), jnp.where(a.upper < 0, -left.lower, right.upper))
        return choose(as_bounds(b).lower > 0, meet(odd, natural), natural)

    return enclose


def _soft_sign(a: Bounds, b: Value) -> Bounds:
    return choose(a.upper == 0, a, reciprocal(add(jnp.ones((), a.dtype), divide(b, a))))


_algebraic = _saturating(lambda a, b: monotone["sqrt"](_soft_sign(square(a), b)))
_softplus = _rising(jax.nn.softplus)


def _tanh_gelu(x: Array) -> Array:
    return x * lax.logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _tanh_slope(natural: Bounds, a: Value, t: Value) -> Bounds:
    """a · (1 − t²), which JAX factors when it differentiates tanh."""
    return meet(natural, multiply(a, subtract(jnp.ones((), natural.dtype), square(t))))


def _softplus_slope(x: Array) -> Array:
    """The sigmoid, as JAX writes it when it differentiates softplus."""
    own, whole = (lax.select(jnp.isposinf(value), jnp.zeros_like(value), value) for value in (x, jax.nn.softplus(x)))
    return jnp.exp(own - whole)


_FORMULAS: list[tuple[Callable[..., Array], Callable[..., Bounds]]] = [
    (lambda x: jax.nn.softplus(x), _softplus),
    (_softplus_slope, lambda natural, x: monotone["logistic"](x)),
    (lambda a, b: jnp.logaddexp(a, b), lambda natural, a, b: log_add_exp(a, b)),
    (lambda x: jax.nn.gelu(x), _valley(_tanh_gelu, -0.7524614220710163)),
    (lambda x: jax.nn.gelu(x, False), _valley(lambda x: x / 2 * lax.erfc(-x / math.sqrt(2)), -0.7517915246935645)),
    (lambda x: jax.nn.silu(x), _valley(jax.nn.silu, -1.2784645427610738)),
    (lambda x: jax.nn.mish(x), _valley(jax.nn.mish, -1.1924312145154952)),
    (lambda x: jax.nn.hard_silu(x), _valley(jax.nn.hard_silu, -1.5)),
    (
        lambda x: jax.nn.squareplus(x),
        _rising(lambda x: jnp.where(x < 0, 1 / (jnp.hypot(x / 2, 1) - x / 2), x / 2 + jnp.hypot(x / 2, 1))),
    ),
    (lambda a, t: (a + a * t) * (1 - t), _tanh_slope),
    (lambda a, b: a / (a + b), _share),
    (lambda a, b: a / (b + jnp.abs(a)), _saturating(_soft_sign)),
    (lambda a, b: a / jnp.sqrt(b + a * a), _algebraic),
    (lambda a, b: a * lax.rsqrt(b + a * a), _algebraic),
    (lambda a, b: a == jnp.maximum(a, b), lambda natural, a, b: at_least(a, b)),
    (lambda a, b: a == jnp.minimum(a, b), lambda natural, a, b: at_least(b, a)),
]


class _Step(NamedTuple):
    """An operation in a formula. Each operand is a step, a variable's name or a number."""

    name: str
    operands: tuple[Any, ...]


def known_formula(node: Node) -> Bounds | None:
    """Enclose a node that ends one of the known formulas."""
    for template, variables, enclose in _templates().get(node.name, ()):
        bound = next(_matches(template, node, {}), None)
        if bound is not None and is_float(bound[variables[0]].value.dtype):
            return enclose(node.value, *(bound[variable].value for variable in variables))
    return None


@functools.cache
def _templates() -> dict[str, list[tuple[_Step, list[str], Callable[..., Bounds]]]]:
    def step(equation: Any, operands: list[Any]) -> list[Any]:
        if equation.primitive.name in ("convert_element_type", "broadcast_in_dim"):
            return operands
        return [_Step(*_spelling(equation.primitive.name, equation.params, operands))]

    templates: dict[str, list[Any]] = {}
    for formula, enclose in _FORMULAS:
        variables = list(inspect.signature(formula).parameters)
        program = jax.make_jaxpr(formula)(*[np.float32(0)] * len(variables))
        (template,) = walk(program, variables, step, lambda value, aval: float(value))
        templates.setdefault(template.name, []).append((template, variables, enclose))
    return templates


def _spelling(name: str, params: dict[str, Any], operands: Any) -> tuple[str, tuple[Any, ...]]:
    """One name for the three ways to write a square, and a name of its own for each other power."""
    if name == "square" or (name == "integer_pow" and params["y"] == 2):
        return "mul", (operands[0], operands[0])
    return (f"{name} {params['y']}" if name == "integer_pow" else name), tuple(operands)


def _matches(template: Any, node: Node, bound: dict[str, Node]) -> Any:
    """Yield each way to extend ``bound`` so that ``template`` becomes the expression of ``node``."""
    if isinstance(template, str):
        if bound.get(template, node) is node:
            yield {**bound, template: node}
    elif isinstance(template, float):
        if node.constant is not None and _is_written(template, node):
            yield bound
    else:
        name, operands = _spelling(node.name, node.params, node.operands)
        if name == template.name and len(operands) == len(template.operands):
            for order in (operands, operands[::-1]) if name in _COMMUTATIVE else (operands,):
                ways = [bound]
                for part, operand in zip(template.operands, order, strict=True):
                    ways = [extended for way in ways for extended in _matches(part, operand, way)]
                yield from ways


def _is_written(number: float, node: Node) -> bool:
    """Whether a constant is the template's number, which was traced in float32."""
    if node.value.dtype == np.float64:
        return any(node.constant == exact and np.float32(exact) == number for exact in (number, *_IRRATIONALS))
    return node.constant == number


_IRRATIONALS = (0.044715, math.sqrt(2 / math.pi), math.sqrt(0.5))
