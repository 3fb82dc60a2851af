"""Sums and products of many terms: reductions, running totals, matrix products and convolutions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.intervals.interval import Interval, as_interval, between, is_interval
from tuq.intervals.jaxprs import result_types
from tuq.intervals.product import bilinear
from tuq.intervals.rounding import accumulated, cast_toward, is_float, working_dtype
from tuq.intervals.rules.arithmetic import add, multiply
from tuq.intervals.rules.registry import rule
from tuq.intervals.rules.structure import on_both_ends
from tuq.intervals.softmax import logsumexp

_BLOCK = 256  # Longer sums go in stages, so that their padding grows with the logarithm of their length.


@functools.partial(jax.jit, static_argnames="terms")
def as_terms(box: Any, terms: int) -> Interval:
    """Widen ``box`` so that the rounded sums of up to ``terms`` of its ends are still bounds."""
    if not is_float(box.dtype):
        return as_interval(box)
    limits, gamma = jnp.finfo(box.dtype), accumulated(terms + 3, box.dtype)
    growth = 1 / (1 - gamma) if gamma < 1 else float(limits.max)

    def below(end: Array) -> Array:
        # Only a negative term can make a sum cancel and flush; the cap keeps a sum from reaching +inf.
        shrunk = jnp.minimum(end / (1 + gamma), limits.max / (terms + 1) / (1 + gamma))
        return jnp.where(end < 0, end * growth - terms * limits.tiny, shrunk)

    box = as_interval(box)
    return between(below(box.lower), -below(-box.upper))


def total(box: Any, axes: Sequence[int]) -> Interval:
    """The sum over ``axes``."""
    terms = math.prod(box.shape[axis] for axis in axes)
    if terms > _BLOCK:
        blocks = jax.tree.map(lambda end: _in_blocks(_gathered(end, axes), _BLOCK, 0), box)
        return total(total(blocks, [-1]), [-1])
    return jax.tree.map(lambda end: jnp.sum(end, tuple(axes), end.dtype), as_terms(box, terms))


def _gathered(array: Array, axes: Sequence[int]) -> Array:
    """``array`` with ``axes`` merged into a last one."""
    moved = jnp.moveaxis(array, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: array.ndim - len(axes)], math.prod(array.shape[axis] for axis in axes))


def _in_blocks(array: Array, size: int, filler: int) -> Array:
    padded = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % size)], constant_values=filler)
    return padded.reshape(*array.shape[:-1], padded.shape[-1] // size, size)


def exact_on_integers(enclose: Callable[..., Any]) -> Callable[..., Any]:
    """Integer arrays need no bounds."""

    def run(equation: JaxprEqn, *operands: Any) -> Any:
        if is_float(result_types(equation)[0].dtype) or any(map(is_interval, operands)):
            return enclose(equation, *operands)
        return equation.primitive.bind(*operands, **equation.params)

    return run


@rule("reduce_sum")
@exact_on_integers
def _sum(equation: JaxprEqn, box: Any) -> Interval:
    return total(box, equation.params["axes"])


@rule("reduce_prod")
@exact_on_integers
def _product(equation: JaxprEqn, box: Any) -> Interval:
    factors = jax.tree.map(lambda end: _gathered(end, equation.params["axes"]), as_interval(box))
    while factors.shape[-1] > 1:
        pairs = jax.tree.map(lambda end: _in_blocks(end, 2, 1), factors)
        factors = multiply(pairs[..., 0], pairs[..., 1])
    return jax.tree.map(lambda end: jnp.prod(end, -1, end.dtype), factors)


@jax.jit
def log_add_exp(a: Any, b: Any) -> Interval:
    """log(exp a + exp b)."""
    pairs = jax.tree.map(lambda *ends: jnp.stack(jnp.broadcast_arrays(*ends)), as_interval(a), as_interval(b))
    return logsumexp(pairs, 0)[0]


@rule("cumsum", "cumprod", "cumlogsumexp")
@exact_on_integers
def _running(equation: JaxprEqn, box: Any) -> Interval:
    name, axis, reverse = equation.primitive.name, equation.params["axis"], equation.params["reverse"]
    if name == "cumsum" and box.shape[axis] <= _BLOCK:
        return on_both_ends(equation, as_terms(box, box.shape[axis]))
    combine: Any = {"cumsum": add, "cumprod": multiply, "cumlogsumexp": log_add_exp}[name]
    return lax.associative_scan(combine, as_interval(box), reverse, axis)


@rule("dot_general", "conv_general_dilated")
@exact_on_integers
def _bilinear(equation: JaxprEqn, a: Any, b: Any) -> Interval:
    name, layout = equation.primitive.name, equation.params["dimension_numbers"]
    result = result_types(equation)[0]
    summed = layout[0][1] if name == "dot_general" else layout.rhs_spec[1:]
    dtype = working_dtype(result.dtype, a.dtype, b.dtype)
    exact = {**equation.params, "precision": (lax.Precision.HIGHEST,) * 2, "preferred_element_type": dtype}

    def real(operand: Any) -> Any:
        if is_float(operand.dtype):
            return jax.tree.map(lambda end: end.astype(dtype), operand)
        box = as_interval(operand)
        return between(cast_toward(box.lower, dtype, -jnp.inf), cast_toward(box.upper, dtype, jnp.inf))

    product = functools.partial(equation.primitive.bind, **exact)
    box = bilinear(product, real(a), real(b), math.prod(b.shape[axis] for axis in summed))
    if is_float(result.dtype):
        return box
    whole = between(jnp.ceil(box.lower), jnp.floor(box.upper))
    return jax.tree.map(lambda end: (end > 0 if result.dtype == bool else end).astype(result.dtype), whole)
