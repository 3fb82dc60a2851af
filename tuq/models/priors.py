"""Priors over networks, as NumPyro programs. Every site is a standard normal, and the scales are sites too."""

import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from tuq.core.pytrees import pytree, static
from tuq.models.examples import Examples
from tuq.models.layers import fan_in, product
from tuq.models.network import Network, Variables
from tuq.models.registry import stored

Weights = dict[str, Any]

_MOST_WARPED_COLUMNS = 32
_KNOTS = 48
_ROWS_FOR_KNOTS = 2048
_COSINES = 12


class Prior(Protocol):
    """A distribution of functions. Inputs and outputs have their rows on the last axis."""

    def weights(self, gains: Float[Array, " outputs"]) -> Weights:
        """Draw a network whose outputs have about these deviations."""

    def inputs(self, network: Network, x: Array) -> Any:
        """The work on the rows that no weight affects, which is done once."""

    def apply(self, network: Network, weights: Weights, inputs: Any) -> Float[Array, "outputs rows"]:
        """The outputs."""


def normal(name: str, *shape: int) -> Array:
    """A site of independent standard normals."""
    return numpyro.sample(name, dist.Normal().expand(shape).to_event())


def scale(name: str, centre: Any, spread: float, *shape: int) -> Array:
    """A log-normal site: exp(``centre`` + ``spread`` · z)."""
    return jnp.exp(centre + spread * normal(name, *shape))


def sparse(name: str, tail: float, *shape: int) -> Array:
    """A site that is normal near zero and has long tails: sinh(``tail`` · z) / ``tail``."""
    return jnp.sinh(tail * normal(name, *shape)) / tail


@stored("tanh prior")
@pytree
class TanhPrior:
    """Two tanh layers and a linear term, on warped columns: f(x) = W₃·tanh(W₂·tanh(W₁·u + b₁) + b₂) + A·u + b₃.

    Each column has a scale of its own in W₁ and A, so that useless ones switch off (Neal, 1996, Bayesian learning for
    neural networks). Its warp uⱼ = xⱼ + gⱼ(xⱼ) is linear between ``knots``, and holds the steps and quick waves that
    tanh units are slow to learn. Wide tables have no warps.
    """

    knots: Float[Array, "*backbones columns knots"] | None
    columns: int = static()
    width: int = static()

    @staticmethod
    def of(examples: Examples, outputs: int) -> "TanhPrior":
        """The prior for a table of this shape. Knots lie halfway between the columns' quantiles and even steps."""
        columns, rows = examples.x[0].size, min(len(examples.x), _ROWS_FOR_KNOTS)
        width = 64 if outputs > 10 or len(examples.x) > 4096 else 24
        if columns > _MOST_WARPED_COLUMNS:
            return TanhPrior(None, columns, width)
        places, levels = jnp.arange(rows), jnp.linspace(0, 1, _KNOTS)
        x = jnp.where((places < examples.count)[None], examples.at(places)[0].reshape(rows, -1).T, jnp.inf)
        quantiles = jnp.sort(x)[:, (levels * (jnp.minimum(examples.count, rows) - 1)).astype(int)]
        even = quantiles[:, :1] + levels[None] * (quantiles[:, -1:] - quantiles[:, :1])
        return TanhPrior((quantiles + even) / 2, columns, width)

    def weights(self, gains: Array) -> Weights:
        columns, width, outputs = self.columns, self.width, len(gains)
        relevance = scale("relevance", -2.3, 1.8, 1, columns) * scale("first scale", math.log(8 / columns) / 2, 0.7)
        weights = {
            "first": sparse("first", 1, width, columns) * relevance,
            # Steep units need large biases, to bend away from the middle of the data.
            "first bias": normal("first bias", width) * jnp.sqrt(1 + (relevance**2).sum()),
            "second": normal("second", width, width) * scale("second scale", math.log(1.5 / width**0.5), 0.5),
            "second bias": normal("second bias", width) / 2,
            "head": normal("head", outputs, width) * (gains[:, None] / width**0.5),
            "head bias": normal("head bias", outputs),
            "linear": normal("linear", outputs, columns) * relevance * gains[:, None] * scale("linear scale", -0.7, 1),
        }
        return weights if self.knots is None else weights | {"warps": _warps(columns)}

    def inputs(self, network: Network, x: Array) -> tuple[Array, ...]:
        x = x.reshape(len(x), -1).T
        if self.knots is None:
            return (x,)
        columns, count = self.knots.shape
        knots_below = jnp.clip((self.knots[:, :, None] <= x[:, None]).sum(1) - 1, 0, count - 2)
        below = knots_below + count * jnp.arange(columns)[:, None]
        left, right = _ends(self.knots, below)
        return x, below, jnp.clip((x - left) / jnp.where(right > left, right - left, 1), 0, 1)

    def apply(self, network: Network, weights: Weights, inputs: tuple[Array, ...]) -> Array:
        hidden = warped = inputs[0]
        if self.knots is not None:
            left, right = _ends(weights["warps"], inputs[1])
            hidden = warped = warped + left + inputs[2] * (right - left)
        for layer in ("first", "second"):
            hidden = jnp.tanh(product(weights[layer], hidden) + weights[f"{layer} bias"][:, None])
        outputs = product(weights["head"], hidden) + product(weights["linear"], warped)
        return outputs + weights["head bias"][:, None]


@stored("backbone prior")
@pytree
class BackbonePrior:
    """Every weight of a user's backbone, with a scale for each layer and each column.

    Matrices are centred on zero, and other parameters on their starting values in ``variables``. Dropout is off, and
    batch statistics stay as they start.
    """

    variables: Variables
    columns: int = static()

    def weights(self, gains: Array) -> Weights:
        def drawn(path: tuple[Any, ...], start: Array) -> Array:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            if path[-1].key not in ("kernel", "matrix"):
                return start + normal(name, *start.shape) / 2
            spread = gains[:, None] if path[0].key == "head" else scale(f"{name} scale", 0, 0.5)
            return normal(name, *start.shape) * spread / fan_in(path, start) ** 0.5

        params = jax.tree.map_with_path(drawn, self.variables["params"])
        return {"params": params, "relevance": scale("relevance", -0.8, 1.2, self.columns, 1)}

    def inputs(self, network: Network, x: Array) -> Array:
        return x.T

    def apply(self, network: Network, weights: Weights, inputs: Array) -> Array:
        variables = {**self.variables, "params": weights["params"]}
        return network.evaluate(variables, (inputs * weights["relevance"]).T).T


@stored("last layer prior")
@pytree
class LastLayerPrior:
    """A trained network, whose outputs may be stretched and whose last layer may move: f(x) = s·f₀(x) + W·φ(x) + b.

    φ is the backbone's features, less ``centre`` and over ``spread``. Only the outputs in ``trusted`` build on f₀.
    """

    variables: Variables
    centre: Float[Array, "*backbones features 1"]
    spread: Float[Array, "*backbones"]
    trusted: Float[Array, "*backbones outputs 1"]

    @staticmethod
    def of(network: Network, variables: Variables, x: Array, locations: int) -> "LastLayerPrior":
        """The prior around these ``variables``, with features scaled on the rows of ``x``."""
        features = network.with_features(variables, x)[1]
        trusted = (jnp.arange(network.outputs) < locations).astype(features.dtype)
        return LastLayerPrior(
            variables, features.mean(0)[:, None], jnp.sqrt(features.var(0).sum() + 1e-6), trusted[:, None]
        )

    def weights(self, gains: Array) -> Weights:
        reach = gains[:, None] * scale("last scale", -2, 1)
        return {
            "stretch": scale("stretch", 0, 0.3),
            "head": normal("head", len(gains), len(self.centre)) * reach,
            "head bias": normal("head bias", len(gains), 1) * reach,
        }

    def inputs(self, network: Network, x: Array) -> tuple[Array, Array]:
        outputs, features = network.with_features(self.variables, x)
        return outputs.T * self.trusted, (features.T - self.centre) / self.spread

    def apply(self, network: Network, weights: Weights, inputs: tuple[Array, Array]) -> Array:
        trained, features = inputs
        return weights["stretch"] * trained + product(weights["head"], features) + weights["head bias"]


def _warps(columns: int) -> Float[Array, "columns knots"]:
    """Each column's warp at its knots: cosines that fade with their frequency, and a few jumps."""
    frequencies, levels = np.arange(2, _COSINES + 2), np.linspace(0, 1, _KNOTS)
    fading = jnp.exp(-(1 + normal("fading") / 2) * np.log(frequencies / 2)[None])
    waviness = scale("waviness", -2.5, 1.5, columns, 1) * scale("wave scale", 0, 1)
    roughness = scale("roughness", -4.5, 1.5, columns, 1) * scale("jump scale", 0, 1)
    waves = normal("waves", columns, _COSINES) * fading * waviness
    jumps = sparse("jumps", 1.5, columns, _KNOTS - 1) * roughness
    steps = np.triu(np.ones((_KNOTS - 1, _KNOTS)), 1) - levels
    shapes = np.concatenate([np.cos(np.pi * np.outer(frequencies, levels)), steps - steps.mean(1, keepdims=True)])
    return jnp.concatenate([waves, jumps], 1) @ shapes


def _ends(table: Array, below: Array) -> list[Array]:
    """The entries of the flattened ``table`` at ``below``, and those after them."""
    at = table.ravel().at
    return [at[place].get(mode="promise_in_bounds", wrap_negative_indices=False) for place in (below, below + 1)]
