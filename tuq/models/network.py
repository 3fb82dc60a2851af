"""The default backbone, and the head that turns any backbone into a predictor."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.errors import first_line
from tuq.models.layers import Dense, Waves, quick_convolutions
from tuq.models.registry import stored

Variables = dict[str, Any]


@stored("mlp")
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
        x = x.reshape(len(x), -1).T
        if self.waves:
            x = jnp.concatenate([x, Waves(self.waves)(x)])
        for width in self.hidden:
            x = self.activation(Dense(width)(x))
        return x.T


@stored("cnn")
class CNN(nn.Module):
    """A small backbone for images of shape (height, width) or (height, width, channels).

    Each convolution halves the image's sides and has one of ``channels``. A dense layer of width ``hidden`` follows.
    """

    channels: tuple[int, ...] = (32, 64)
    hidden: int = 128

    @nn.compact
    def __call__(self, x: Float[Array, "rows *image"]) -> Float[Array, "rows features"]:
        if x.ndim < 3:
            raise ValueError(f"CNN needs images of shape (height, width), but each row has shape {x.shape[1:]}")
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
        return Dense(self.outputs, gain=0.01, bias_deviation=0, name="head")(features.T).T, features

    @nn.nowrap
    def init(self, key: PRNGKeyArray, x: Array) -> Variables:  # type: ignore[override]
        """Starting variables as plain arrays, without what the backbone sows. Raises if tuq cannot train it."""
        if type(self.backbone) is MLP:
            return dict(super().init(key, x))
        try:
            variables = dict(jax.tree.map(jnp.asarray, nn.meta.unbox(super().init(key, x))))
            _, updated = jax.eval_shape(self.apply_training, variables, key, x)
            for name, collection in updated.items():
                if len(jax.tree.leaves(collection)) != len(jax.tree.leaves(variables[name])):
                    del variables[name]
                elif name == "batch_stats":  # Flax starts them in float32, also where training makes them float64.
                    variables[name] = jax.tree.map(lambda old, new: old.astype(new.dtype), variables[name], collection)
            jax.eval_shape(self.evaluate, variables, x)
        except flax.errors.InvalidRngError:
            reason = "it draws random numbers when it predicts; give its __call__ an argument train that stops that"
        except flax.errors.ModifyScopeVariableError:
            reason = "it updates batch statistics when it predicts; give its __call__ an argument train that stops that"
        except (flax.errors.FlaxError, TypeError, AttributeError) as error:
            reason = first_line(error)
        else:
            if all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(variables["params"])):
                return variables
            reason = "its params must be floats; keep other values in a collection of their own"
        raise ValueError(f"backbone {type(self.backbone).__name__} fails on rows of shape {x.shape[1:]}: {reason}")

    def evaluate(self, variables: Variables, x: Array) -> Float[Array, "rows outputs"]:
        """The outputs, with dropout off and batch statistics frozen."""
        return self.with_features(variables, x)[0]

    def with_features(self, variables: Variables, x: Array) -> tuple[Array, Array]:
        """The outputs and the features, with dropout off and batch statistics frozen."""
        counters = [name for name in variables if name not in ("params", "batch_stats")]
        result: Any = self.apply(variables, x, mutable=counters)
        return result[0]

    def apply_training(self, variables: Variables, key: PRNGKeyArray, x: Array) -> tuple[Array, Variables]:
        """The outputs in training mode, and the collections that this updated, such as batch statistics."""
        mutable = [name for name in variables if name != "params"]
        streams = {"dropout": key, "params": key}  # Flax draws any other stream from that of the params.
        with quick_convolutions():
            (outputs, _), updated = self.apply(variables, x, True, rngs=streams, mutable=mutable)
        return outputs, dict(updated)


def frozen(backbone: nn.Module) -> nn.Module:
    """``backbone`` with tuples for its lists and frozen dictionaries, as ``jit`` needs. Shared layers stay shared."""
    copies: dict[int, nn.Module] = {}

    def freeze(value: Any) -> Any:
        if type(value) in (list, tuple):
            return tuple(map(freeze, value))
        if isinstance(value, dict):
            return flax.core.FrozenDict({name: freeze(item) for name, item in value.items()})
        if isinstance(value, nn.Module) and value.scope is not None:
            raise ValueError(
                f"backbone {type(value).__name__} is bound to weights, but fit starts from fresh ones: "
                "give module.unbind()[0], or compute the trained module's features and fit to those"
            )
        if not isinstance(value, nn.Module) or _is_hashable(value):
            return value
        names = [field.name for field in dataclasses.fields(value) if field.init and field.name != "parent"]
        return copies.setdefault(id(value), value.clone(**{name: freeze(getattr(value, name)) for name in names}))

    if not isinstance(backbone, nn.Module):
        raise ValueError(f"backbone must be an instance of a flax.linen.Module, but is {backbone!r}")
    if not _is_hashable(result := freeze(backbone)):
        raise ValueError(f"the attributes of backbone {type(backbone).__name__} must be hashable: make arrays tuples")
    return result


def _is_hashable(module: nn.Module) -> bool:
    try:
        hash(module)
    except TypeError:
        return False
    return True
