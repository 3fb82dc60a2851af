"""The derivatives of max pooling, rewritten in primitives that have rules."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.intervals.interpreter import enclose
from tuq.intervals.rules.registry import rule, unsupported


@rule("select_and_scatter_add", "select_and_gather_add")
def _pooling_derivative(equation: JaxprEqn, change: Any, operand: Any) -> Any:
    settings, largest = equation.params, equation.params["select_prim"].name == "ge"
    if any(factor != 1 for key in ("base_dilation", "window_dilation") for factor in settings.get(key, ())):
        raise unsupported(equation.primitive.name, "its windows are dilated")

    def windows(array: Array, filler: float = 0) -> Array:
        padded = lax.pad(array, jnp.array(filler, array.dtype), [(*sides, 0) for sides in settings["padding"]])
        spans = [size - window + 1 for size, window in zip(padded.shape, settings["window_dimensions"], strict=True)]
        corners = itertools.product(*map(range, settings["window_dimensions"]))
        ends = [(corner, [start + span for start, span in zip(corner, spans, strict=True)]) for corner in corners]
        return jnp.stack([lax.slice(padded, first, last, settings["window_strides"]) for first, last in ends])

    def derivative(change: Array, operand: Array) -> Array:
        rivals = windows(operand if largest else -operand, -jnp.inf)
        chosen = lax.broadcasted_iota(int, rivals.shape, 0) == jnp.argmax(rivals, 0)[None]
        if equation.primitive.name == "select_and_gather_add":
            return jnp.where(chosen, windows(change), 0).sum(0)
        return jax.linear_transpose(windows, operand)(jnp.where(chosen, change[None], 0))[0]

    return enclose(derivative, change, operand)
