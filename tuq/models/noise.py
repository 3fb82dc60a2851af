"""How the sampled network's outputs give a target: noise whose size and shape are sampled with the weights.

Outputs have their rows on the last axis in the likelihood. In a prediction they have draws first and outputs last.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tuq.core.pytrees import pytree, unchecked
from tuq.measures.mixtures import CategoricalMixture, TailedMixture
from tuq.models.priors import normal, scale
from tuq.models.registry import stored


@stored("tailed noise")
@pytree
class TailedNoise:
    """Noise of mean 0 that may be uneven, skewed and heavy-tailed: two normals, one of them rare, wide and shifted.

    The common one has the variance σ²(x) = exp(2·``level`` + 2r·tanh(h(x)/r)) + ``floor``, for an output h and
    r = ``reach``. The other has the weight ``share``, the deviation σ·exp(``widening``), and lies σ·``shift`` away.

    A target that is often exactly ``atom``, such as 0, has a hurdle model instead (Cragg, 1971). It is off the atom
    with the chance sigmoid(12·h(x)), and then normal, in units of ``stretch``. For any other target that is 0.
    Each field has a row per target.
    """

    level: Array
    share: Array
    shift: Array
    widening: Array
    reach: Array
    floor: Array
    atom: Array
    stretch: Array

    @staticmethod
    def prior(y: Float[Array, "rows targets"]) -> Callable[[], "TailedNoise"]:
        """NumPyro's sites for the noise of these standardised targets.

        A likelihood gains more from narrow peaks on values that recur than from a good mean. So a target recorded in
        steps of δ has at least the variance of that rounding, δ²/12 (Sheppard, 1897). A value that fills a fifth of
        the rows is an atom. Where the steps are coarse it is just one of them, and the noise is one nearly even normal.
        """
        ordered, fifth = jnp.sort(y.T), max(len(y) // 5, 1)
        gaps = jnp.diff(ordered)
        step = jnp.min(gaps, 1, keepdims=True, where=gaps > 0, initial=jnp.inf)
        # A step of two deviations or more is that of a yes or no, and no sign of rounding.
        floor = jnp.select([step < 1.9, step < jnp.inf], [step**2 / 12, 0.01], 0) + 1e-6
        repeated = ordered[:, fifth:] == ordered[:, :-fifth]
        tailed = ~repeated.any(1, keepdims=True)
        atom = jnp.take_along_axis(ordered, repeated.argmax(1, keepdims=True), 1)
        off_atom = jnp.sqrt(jnp.mean((ordered - atom) ** 2, 1, keepdims=True, where=ordered != atom))
        stretch = jnp.where(~tailed & (floor < 0.011) & (step < jnp.inf), off_atom, 0)

        def draw() -> TailedNoise:
            level = jax.nn.log_sigmoid(2.5 * normal("noise level", *floor.shape)) / 2
            share = jax.nn.sigmoid(1.2 * normal("tail share", *floor.shape) - 1) / 2
            shift = 6 * jnp.tanh(normal("tail shift", *floor.shape) / 4)
            widening = 1.8 * jax.nn.sigmoid(1.2 * normal("tail width", *floor.shape) - 0.8)
            return TailedNoise(
                level, share, tailed * shift, tailed * widening, jnp.where(tailed, 2, 0.3), floor, atom, stretch
            )

        return draw

    def gains(self) -> Float[Array, " outputs"]:
        """NumPyro's sites for the size of each mean, and of each h."""
        return scale("gains", np.repeat([0.5, -1.2], len(self.floor)), 1, 2 * len(self.floor))

    def log_likelihood(self, outputs: Array, y: Array, freedom: Array) -> Float[Array, " rows"]:
        """Each row's log-likelihood, up to a constant. At a ``freedom`` of 0 the noise is even and normal."""
        mean, unevenness = jnp.split(outputs, 2)
        variance, shift, widening = self._variance(freedom * unevenness), freedom * self.shift, freedom * self.widening
        residual = (y - mean) * jax.lax.rsqrt(variance) + self.share * shift
        common = jnp.log1p(-self.share) - residual**2 / 2
        rare = jnp.log(self.share) - widening - ((residual - shift) * jnp.exp(-widening)) ** 2 / 2
        odds, offset, spread = self._hurdle(mean, unevenness)
        cleared = jnp.where(y == self.atom, 0, odds - ((y - self.atom - offset) ** 2 / spread + jnp.log(spread)) / 2)
        plain = jnp.logaddexp(common, rare) - jnp.log(variance) / 2
        return jnp.where(self.stretch > 0, cleared - jax.nn.softplus(odds), plain).sum(0)

    def prediction(self, outputs: Array, scaler: Any) -> TailedMixture:
        """The prediction of stacked draws, in the target's own units."""
        mean, unevenness = jnp.split(outputs, 2, -1)
        noise = jax.tree.map(lambda part: _beside(mean, part[..., 0]), self)
        (odds, offset, spread), narrow = noise._hurdle(mean, unevenness), noise._variance(unevenness)
        chance = jax.nn.sigmoid(odds)
        hurdle = noise.atom + chance * offset, chance, offset, noise.floor, spread
        plain = mean, noise.share, noise.shift * jnp.sqrt(narrow), narrow, narrow * jnp.exp(2 * noise.widening)
        mean, share, gap, narrow, wide = optax.tree.where(noise.stretch > 0, hurdle, plain)
        total = (1 - share) * narrow + share * wide + share * (1 - share) * gap**2
        fields = {
            "means": scaler.restore(mean),
            "variances": scaler.stretch(jnp.sqrt(total)) ** 2,
            "share": share,
            "shift": gap * jax.lax.rsqrt(total),
            "ratio": wide / narrow,
        }
        joint = scaler.mean.ndim > 0
        return unchecked(TailedMixture, joint=joint, **(fields if joint else jax.tree.map(lambda a: a[..., 0], fields)))

    def _hurdle(self, mean: Array, unevenness: Array) -> tuple[Array, Array, Array]:
        """The log-odds of a value off the atom, and such a value's mean distance from it and variance."""
        return 12 * unevenness, self.stretch * mean, self.stretch**2 * jnp.exp(2 * self.level) + self.floor

    def _variance(self, unevenness: Array) -> Array:
        return jnp.exp(2 * (self.level + self.reach * jnp.tanh(unevenness / self.reach))) + self.floor


@stored("label noise")
@pytree
class LabelNoise:
    """A softmax, after which a share of the labels is drawn again: p = (1 − ``share``)·softmax + ``share``/classes."""

    share: Array
    classes: Float[Array, "*draws classes 1"]

    @staticmethod
    def prior(classes: int) -> Callable[[], "LabelNoise"]:
        """NumPyro's site for the share."""
        return lambda: LabelNoise(jax.nn.sigmoid(2 * normal("redrawn") - 7), jnp.arange(classes, dtype=float)[:, None])

    def gains(self) -> Float[Array, " outputs"]:
        """NumPyro's site for the size of the logits."""
        return jnp.full(len(self.classes), scale("gain", 2, 1))

    def log_likelihood(self, outputs: Array, y: Array, freedom: Array) -> Float[Array, " rows"]:
        """Each row's log-likelihood. At a ``freedom`` of 0 next to no label is drawn again."""
        own = jnp.where(self.classes == y[None], jax.nn.log_softmax(outputs, 0), 0).sum(0)
        redrawn = jnp.log(self.share) - 30 * (1 - freedom)
        return jnp.logaddexp(jnp.log1p(-jnp.exp(redrawn)) + own, redrawn - math.log(len(outputs)))

    def prediction(self, outputs: Array, scaler: None) -> CategoricalMixture:
        """The prediction of stacked draws."""
        share = _beside(outputs, self.share[:, None])
        chances = (1 - share) * jax.nn.softmax(outputs) + share / outputs.shape[-1]
        return unchecked(CategoricalMixture, logits=jnp.log(chances))


Noise = TailedNoise | LabelNoise


def _beside(outputs: Array, values: Float[Array, "draws _"]) -> Array:
    return jnp.broadcast_to(jnp.expand_dims(values, tuple(range(1, outputs.ndim - 1))), outputs.shape)
