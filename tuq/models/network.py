"""The default backbone, and the head that turns any backbone into a predictor."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Variables = dict[str, Any]

ROWS_PER_BLOCK = 1024


class MLP(nn.Module):
    """The default backbone: dense layers of the widths in ``hidden``.

    Dense layers are slow to learn fine detail in one column. With ``waves``, each column also enters through a
    learned mix of that many periodic functions. Regression uses 8 by default, and classification none.
    """

    hidden: tuple[int, ...] = (64, 64)
    waves: int = 0
    activation: Callable[[Array], Array] = nn.silu

    @nn.compact
    def __call__(self, x: Float[Array, "rows *input"]) -> Float[Array, "rows features"]:
        x = x.reshape(len(x), -1)
        if self.waves:
            shape = (self.waves, 1, x.shape[-1])
            frequency = self.param("frequency", nn.initializers.normal(3.0), shape)
            phase = self.param("phase", nn.initializers.uniform(2 * jnp.pi), shape)
            amplitude = self.param("amplitude", nn.initializers.zeros, shape)
            x = jnp.concatenate([x, (amplitude * wave(frequency * x + phase)).sum(0)], -1)
        for width in self.hidden:
            x = self.activation(
                nn.Dense(width, kernel_init=fan_in_normal(1.0), bias_init=nn.initializers.normal(0.3))(x)
            )
        return x


class CNN(nn.Module):
    """A small backbone for images of shape (height, width) or (height, width, channels).

    Each convolution halves the image's sides and has one of ``channels``. A dense layer of width ``hidden`` follows.
    """

    channels: tuple[int, ...] = (32, 64)
    hidden: int = 128

    @nn.compact
    def __call__(self, x: Float[Array, "rows height width *channels"]) -> Float[Array, "rows features"]:
        x = x.reshape(*x.shape[:3], -1)
        for layer, channels in enumerate(self.channels):
            x = nn.relu(nn.Conv(channels, (3, 3) if layer else (5, 5), strides=2)(x))
        return nn.relu(nn.LayerNorm()(nn.Dense(self.hidden)(x.reshape(len(x), -1))))


class Network(nn.Module):
    """A backbone with a linear head. It returns the outputs and the backbone's features."""

    backbone: nn.Module
    outputs: int

    @nn.compact
    def __call__(self, x: Array, training: bool = False) -> tuple[Array, Array]:
        modes = {"train": training, "training": training, "is_training": training, "deterministic": not training}
        accepted = inspect.signature(self.backbone.__call__).parameters
        features = self.backbone(x, **{name: modes[name] for name in modes if name in accepted}).reshape(len(x), -1)
        return nn.Dense(self.outputs, kernel_init=fan_in_normal(0.01), name="head")(features), features

    def evaluate(self, variables: Variables, x: Array) -> Float[Array, "rows outputs"]:
        """The outputs, with dropout off and batch statistics frozen."""
        return self.with_features(variables, x)[0]

    def with_features(self, variables: Variables, x: Array) -> tuple[Array, Array]:
        """The outputs and the features, with dropout off and batch statistics frozen."""
        result: Any = self.apply(variables, x)
        return result

    def practise(self, variables: Variables, key: PRNGKeyArray, x: Array) -> tuple[Array, Variables]:
        """The outputs in training mode, and the collections that this updated, such as batch statistics."""
        mutable = [name for name in variables if name != "params"]
        (outputs, _), updated = self.apply(variables, x, True, rngs={"dropout": key}, mutable=mutable)
        return outputs, dict(updated)


def fan_in_normal(variance: float) -> nn.initializers.Initializer:
    """Normal weights that multiply their input's variance by ``variance``."""
    return nn.initializers.variance_scaling(variance, "fan_in", "normal")


def wave(angle: Array) -> Array:
    """A sine wave made of parabolas: within 0.06 of ``sin`` and far cheaper on a CPU."""
    turns = angle / (2 * jnp.pi)
    turns = turns - jnp.floor(turns + 0.5)
    return 8 * turns * (1 - 2 * jnp.abs(turns))


def in_blocks(function: Callable[[Array], Any], x: Array) -> Any:
    """Apply a row-wise ``function`` to blocks of ``x``, so that its temporaries stay small."""
    count = -(-len(x) // ROWS_PER_BLOCK)
    if count <= 1:
        return function(x)
    size = -(-len(x) // count)
    padded = jnp.pad(x, [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1))
    results = jax.lax.map(function, padded.reshape(count, size, *x.shape[1:]))
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:])[: len(x)], results)
