"""Sums and products of many terms: reductions, running sums, pooling, matrix products and convolutions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.core.fusion import stored
from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, everything, is_bounds
from tuq.intervals.jaxprs import is_dilated, result_types, window_elements
from tuq.intervals.rounding import accumulated, down, extremes, finite, is_float, up, working_dtype
from tuq.intervals.rules.arithmetic import add, multiply
from tuq.intervals.rules.integers import as_floats, corners, unless_wrapped
from tuq.intervals.rules.registry import on_both_ends, rule
from tuq.intervals.softmax import logsumexp

_BLOCK = 256  # Longer sums go in stages, so that their padding grows with the logarithm of their length.
_SMALL_WINDOW = 9  # Up to this size a window is combined slice by slice, which fuses with the steps around it.
_SPARE_ROUNDINGS = 8  # Those of the few operations around a matrix product, and that of a constant in it.


@functools.partial(jax.jit, static_argnames="terms")
def as_terms(box: Value, terms: int) -> Bounds:
    """Widen ``box`` so that the rounded sums of up to ``terms`` of its ends are still bounds."""
    if not is_float(box.dtype):
        return as_bounds(box)
    limits, gamma = jnp.finfo(box.dtype), accumulated(terms + 3, box.dtype)
    growth = 1 / (1 - gamma) if gamma < 1 else float(limits.max)

    def below(end: Array) -> Array:
        # Only a negative term can make a sum cancel and flush; the cap keeps a sum from reaching +inf.
        shrunk = jnp.minimum(end / (1 + gamma), limits.max / (terms + 1) / (1 + gamma))
        return jnp.where(end < 0, end * growth - terms * limits.tiny, shrunk)

    box = as_bounds(box)
    return Bounds(below(box.lower), -below(-box.upper))


def summed(box: Value, axes: Sequence[int]) -> Bounds:
    """The sum over ``axes``."""
    terms = math.prod(box.shape[axis] for axis in axes)
    if not is_float(box.dtype):
        return unless_wrapped(lambda end: jnp.sum(end, tuple(axes), end.dtype), corners(box))
    if terms > _BLOCK:
        blocks = jax.tree.map(lambda end: _in_blocks(_gathered(end, axes), _BLOCK, 0), box)
        return summed(summed(blocks, [-1]), [-1])
    return jax.tree.map(lambda end: jnp.sum(end, tuple(axes), end.dtype), as_terms(box, terms))


def _gathered(array: Array, axes: Sequence[int]) -> Array:
    """``array`` with ``axes`` merged into a last one."""
    moved = jnp.moveaxis(array, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: array.ndim - len(axes)], math.prod(array.shape[axis] for axis in axes))


def _in_blocks(array: Array, size: int, filler: int) -> Array:
    padded = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % size)], constant_values=filler)
    return padded.reshape(*array.shape[:-1], padded.shape[-1] // size, size)


@rule("reduce_sum")
def _sum(equation: JaxprEqn, box: Value) -> Bounds:
    return summed(box, equation.params["axes"])


@rule("reduce_prod")
def _product(equation: JaxprEqn, box: Value) -> Bounds:
    factors = jax.tree.map(lambda end: _gathered(end, equation.params["axes"]), as_bounds(box))
    while factors.shape[-1] > 1:
        pairs = jax.tree.map(lambda end: _in_blocks(end, 2, 1), factors)
        factors = multiply(pairs[..., 0], pairs[..., 1])
    return jax.tree.map(lambda end: jnp.prod(end, -1, end.dtype), factors)


@jax.jit
def log_add_exp(a: Value, b: Value) -> Bounds:
    """log(exp a + exp b)."""
    pairs = jax.tree.map(lambda *ends: jnp.stack(jnp.broadcast_arrays(*ends)), as_bounds(a), as_bounds(b))
    return logsumexp(pairs, 0)[0]


@rule("cumsum", "cumprod", "cumlogsumexp")
def _running(equation: JaxprEqn, box: Value) -> Bounds:
    name, axis, reverse = equation.primitive.name, equation.params["axis"], equation.params["reverse"]
    if name == "cumsum" and box.shape[axis] <= _BLOCK and is_float(box.dtype):
        return on_both_ends(equation, as_terms(box, box.shape[axis]))
    combine: Any = {"cumsum": add, "cumprod": multiply, "cumlogsumexp": log_add_exp}[name]
    return lax.associative_scan(combine, as_bounds(box), reverse, axis)


@rule("reduce_window_max", "reduce_window_min", exact=True)
@rule("reduce_window_sum")
def _pool(equation: JaxprEqn, box: Value) -> Bounds:
    size, (least, most) = math.prod(equation.params["window_dimensions"]), extremes(box.dtype)
    kind = equation.primitive.name.removeprefix("reduce_window_")
    combine, filler = {"sum": (jnp.add, 0), "max": (jnp.maximum, least), "min": (jnp.minimum, most)}[kind]
    if kind == "sum" and not is_float(box.dtype):
        return unless_wrapped(functools.partial(equation.primitive.bind, **equation.params), corners(box))
    box = as_terms(box, size) if kind == "sum" else box
    if size > _SMALL_WINDOW or is_dilated(equation.params) or not result_types(equation)[0].size:
        return on_both_ends(equation, box)
    return jax.tree.map(lambda x: stored(functools.reduce(combine, window_elements(x, equation.params, filler))), box)


@rule("dot_general", "conv_general_dilated")
def _matrix_product(equation: JaxprEqn, a: Value, b: Value) -> Bounds:
    name, layout = equation.primitive.name, equation.params["dimension_numbers"]
    result = result_types(equation)[0]
    inner = layout[0][1] if name == "dot_general" else layout.rhs_spec[1:]
    dtype = working_dtype(result, as_bounds(a).lower, as_bounds(b).lower)
    exact = {**equation.params, "precision": (lax.Precision.HIGHEST,) * 2, "preferred_element_type": dtype}

    def real(operand: Any) -> Any:
        if is_float(operand.dtype):
            return jax.tree.map(lambda end: end.astype(dtype), operand)
        return as_floats(operand, dtype)

    product = functools.partial(equation.primitive.bind, **exact)
    box = _bilinear(product, real(a), real(b), math.prod(b.shape[axis] for axis in inner))
    if is_float(result.dtype):
        return box
    whole = Bounds(jnp.ceil(box.lower), jnp.floor(box.upper))
    if result.dtype == bool:
        return jax.tree.map(lambda end: end > 0, whole)
    least, most = extremes(result.dtype)
    cast = jax.tree.map(lambda end: end.astype(result.dtype), whole)
    return choose((whole.lower >= float(least)) & (whole.upper < float(most + 1)), cast, everything(cast))


def _bilinear(product: Callable[[Array, Array], Array], a: Value, b: Value, terms: int) -> Bounds:
    """Enclose ``product(a, b)``, each element of which is a sum of at most ``terms`` products aᵢ·bⱼ.

    With midpoints m and radii r, the result has midpoint mₐ·m_b and radius (rₐ + γ|mₐ|)·|m_b| + (|mₐ| + rₐ)·r_b, where
    γ bounds the rounding of the midpoint. That is two products if either side is an array, and three otherwise
    (Rump, Fast and parallel interval arithmetic, 1999).
    """
    if is_bounds(b) and not is_bounds(a):
        return _bilinear(lambda b, a: product(a, b), b, a, terms)
    limits, gamma = jnp.finfo(a.dtype), accumulated(terms + _SPARE_ROUNDINGS, a.dtype)
    floor = limits.tiny / limits.eps  # Covers flushed factors, and keeps 0 · inf out of the radius.

    middle_a, radius_a = _midpoint_radius(as_bounds(a))
    middle_b, radius_b = _midpoint_radius(b) if is_bounds(b) else (b, None)
    middle = product(middle_a, middle_b)
    radius = product(radius_a + gamma * jnp.abs(middle_a) + floor, jnp.abs(middle_b) + floor)
    if radius_b is not None:
        radius += product(jnp.abs(middle_a) + radius_a + floor, radius_b + floor)
    radius = radius * (1 + 2 * gamma) + jnp.where(jnp.isfinite(middle), 8 * terms * limits.tiny, jnp.inf)
    return Bounds(down(finite(middle) - radius), up(finite(middle) + radius))


def _midpoint_radius(box: Bounds) -> tuple[Array, Array]:
    middle = finite(box.lower * 0.5 + box.upper * 0.5)
    return middle, jnp.maximum(middle - box.lower, box.upper - middle)
