"""Layers laid out for small networks on a CPU. Dense ones have rows last, where the vector unit runs along them."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.core.platform import on_cpu

_FEW_OUTPUTS = 4


class Dense(nn.Module):
    """A dense layer whose first weights multiply the input's variance by ``gain``."""

    width: int
    gain: float = 1.0
    bias_deviation: float = 0.3

    @nn.compact
    def __call__(self, x: Float[Array, "inputs rows"]) -> Float[Array, "width rows"]:
        matrix = self.param("matrix", nn.initializers.normal(math.sqrt(self.gain / len(x))), (self.width, len(x)))
        bias = self.param("bias", nn.initializers.normal(self.bias_deviation), (self.width,))
        return product(matrix, x) + bias[:, None]


class Waves(nn.Module):
    """For each input, a learned mix of ``count`` periodic functions of it, which starts at zero."""

    count: int

    @nn.compact
    def __call__(self, x: Float[Array, "inputs rows"]) -> Float[Array, "inputs rows"]:
        shape = (len(x), self.count)
        frequency = self.param("frequency", nn.initializers.normal(3.0), shape)
        phase = self.param("phase", nn.initializers.uniform(2 * jnp.pi), shape)
        amplitude = self.param("amplitude", nn.initializers.zeros, shape)
        # Written as matrix products, the gradients' sums over rows take a third of the time.
        angles = jnp.stack([frequency, phase], -1) @ jnp.stack([x, jnp.ones_like(x)], 1)
        return jnp.einsum("iw,iwr->ir", amplitude, parabolic_sine(angles))


def parabolic_sine(angle: Array) -> Array:
    """A sine wave made of parabolas: within 0.06 of ``sin`` and far cheaper on a CPU."""
    turns = angle / (2 * jnp.pi)
    turns = turns - jnp.floor(turns + 0.5)
    return 8 * turns * (1 - 2 * jnp.abs(turns))


def precise_product(a: Array, b: Array) -> Array:
    """``a @ b`` without an accelerator's reduced precision, for whitening and least squares, which magnify rounding."""
    return jnp.matmul(a, b, precision="highest")


def fan_in(path: tuple[Any, ...], parameter: Array) -> int:
    """How many entries of a parameter feed one output. Flax's own layers have their outputs on the last axis."""
    own = path[-1].key in ("matrix", "frequency", "phase", "amplitude")
    return parameter.shape[-1] if own and parameter.ndim else math.prod(parameter.shape[:-1])


@jax.custom_jvp
def product(matrix: Array, x: Array) -> Array:
    return matrix @ x


@product.defjvp
def _product_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """XLA's fast CPU code refuses a transposed left factor, so barriers keep the backward pass from forming one."""
    (matrix, x), (of_matrix, of_x) = primals, tangents
    stored = jax.lax.optimization_barrier
    if len(matrix) <= _FEW_OUTPUTS:  # Transposed, these sums are elementwise, and fuse with the activation's slope.
        from_x = jnp.stack([(row[:, None] * of_x).sum(0) for row in matrix])
    else:
        from_x = jnp.einsum("io,ir->or", stored(matrix.T), of_x)
    return matrix @ x, stored(of_matrix @ x + from_x)


def quick_convolutions() -> contextlib.AbstractContextManager[Any]:
    """On a CPU, a context in which every plain ``nn.Conv`` computes the same result by ``convolve``.

    Inside a loop, XLA's CPU backend computes a convolution's gradients without its fast kernels, over ten times slower.
    """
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
