"""Pooling, and the derivatives of max pooling, which are rewritten in primitives that have rules."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.core.fusion import stored
from tuq.intervals.interpreter import enclose
from tuq.intervals.interval import Interval
from tuq.intervals.jaxprs import result_types
from tuq.intervals.rounding import extremes
from tuq.intervals.rules.registry import rule, unsupported
from tuq.intervals.rules.structure import on_both_ends
from tuq.intervals.rules.sums import as_terms, exact_on_integers

_SMALL_WINDOW = 9  # Up to this size a window is combined slice by slice, which fuses with the steps around it.


@rule("reduce_window_sum")
@exact_on_integers
def _sum_pool(equation: JaxprEqn, box: Any) -> Interval:
    return _pool(equation, as_terms(box, math.prod(equation.params["window_dimensions"])), jnp.add, 0)


@rule("reduce_window_max", exact=True)
def _max_pool(equation: JaxprEqn, box: Interval) -> Interval:
    return _pool(equation, box, jnp.maximum, extremes(box.dtype)[0])


@rule("reduce_window_min", exact=True)
def _min_pool(equation: JaxprEqn, box: Interval) -> Interval:
    return _pool(equation, box, jnp.minimum, extremes(box.dtype)[1])


def _pool(equation: JaxprEqn, box: Interval, combine: Callable[[Array, Array], Array], filler: float) -> Interval:
    settings, empty = equation.params, not result_types(equation)[0].size
    if math.prod(settings["window_dimensions"]) > _SMALL_WINDOW or _is_dilated(settings) or empty:
        return on_both_ends(equation, box)
    return jax.tree.map(lambda end: stored(functools.reduce(combine, _window_elements(end, settings, filler))), box)


@rule("select_and_scatter_add", "select_and_gather_add")
def _pooling_derivative(equation: JaxprEqn, change: Any, operand: Any) -> Any:
    settings, largest = equation.params, equation.params["select_prim"].name == "ge"
    if _is_dilated(settings):
        raise unsupported(equation.primitive.name, "its windows are dilated")

    def windows(array: Array, filler: float = 0) -> Array:
        return jnp.stack(_window_elements(array, settings, filler))

    def derivative(change: Array, operand: Array) -> Array:
        rivals = windows(operand if largest else -operand, -jnp.inf)
        chosen = lax.broadcasted_iota(int, rivals.shape, 0) == jnp.argmax(rivals, 0)[None]
        if equation.primitive.name == "select_and_gather_add":
            return jnp.where(chosen, windows(change), 0).sum(0)
        return jax.linear_transpose(windows, operand)(jnp.where(chosen, change[None], 0))[0]

    return enclose(derivative, change, operand)


def _window_elements(array: Array, settings: dict[str, Any], filler: float) -> list[Array]:
    """For each place in a window, the element at that place of every window."""
    padded = lax.pad(array, jnp.array(filler, array.dtype), [(low, high, 0) for low, high in settings["padding"]])
    spans = np.subtract(padded.shape, settings["window_dimensions"]) + 1
    corners = itertools.product(*map(range, settings["window_dimensions"]))
    return [lax.slice(padded, first, (first + spans).tolist(), settings["window_strides"]) for first in corners]


def _is_dilated(settings: dict[str, Any]) -> bool:
    return any(factor != 1 for key in ("base_dilation", "window_dilation") for factor in settings.get(key, ()))
