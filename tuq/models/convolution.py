"""Convolutions as matrix products, for training on a CPU.

Inside a loop, XLA's CPU backend computes a convolution's gradients without its fast kernels, over ten times slower.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tuq.core.platform import on_cpu


def quick_convolutions() -> contextlib.AbstractContextManager[Any]:
    """On a CPU, a context in which every plain ``nn.Conv`` computes the same result by ``convolve``."""
    return nn.intercept_methods(_redirect) if on_cpu() else contextlib.nullcontext()


def convolve(
    x: Array, kernel: Array, strides: Any, padding: Any, *, rhs_dilation: Any, precision: Any, **_: Any
) -> Array:
    """``lax.conv_general_dilated`` with channels last: every window laid out in a row, times the kernel."""
    taps, sides = kernel.shape[:-2], x.shape[1:-1]
    reach = [(count - 1) * gap + 1 for count, gap in zip(taps, rhs_dilation, strict=True)]
    pads = jax.lax.padtype_to_pads(sides, reach, strides, padding) if isinstance(padding, str) else padding
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(low, high, 0) for low, high in [(0, 0), *pads, (0, 0)]])
    shifts = [
        [slice(start, side - span + start + 1, stride) for start in range(0, span, gap)]
        for side, span, gap, stride in zip(x.shape[1:-1], reach, rhs_dilation, strides, strict=True)
    ]
    windows = jnp.concatenate([x[:, *shift] for shift in itertools.product(*shifts)], -1)
    product = jnp.matmul(jax.lax.collapse(windows, 0, -1), jax.lax.collapse(kernel, 0, -1), precision=precision)
    return product.reshape(*windows.shape[:-1], -1)


def _redirect(method: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
    layer = context.module
    if type(layer) is nn.Conv and (layer.feature_group_count, layer.input_dilation) == (1, 1):
        object.__setattr__(layer, "conv_general_dilated", layer.conv_general_dilated or convolve)
    return method(*arguments, **keywords)
