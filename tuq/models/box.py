"""The largest box of weights that the data cannot tell apart.

For a linear layer on features Φ, the weights that fit about as well as the best form an ellipsoid, whose shape is the
Gram matrix ΦᵀΦ plus a ridge. In coordinates that whiten that matrix it is a ball, and the largest box in a ball is a
cube. Every rotation of the cube is as large. The one used here, a cosine transform, spreads any input over all the
coordinates, so an output's half-width is the same multiple of its posterior deviation whatever the problem.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.pytrees import pytree
from tuq.intervals.interval import Interval, between
from tuq.models.layers import precise_product, wave

_AMPLITUDE = 1.5  # The prior deviation of each group of features' contribution, in units of the noise.
_FREQUENCY = 2.0
_MOST_LINEAR = 192
_ROWS_PER_BLOCK = 256


@pytree
class Features:
    """A constant, a network's inputs and activations, and random waves of those."""

    centre: Float[Array, " raw"]
    scale: Float[Array, " raw"]
    frequencies: Float[Array, "raw waves"]
    phases: Float[Array, " waves"]

    @staticmethod
    def of(key: PRNGKeyArray, groups: Sequence[Float[Array, "rows _"]], waves: int) -> "Features":
        """Give each group of raw features a total variance of 1 on these rows."""
        scale = jnp.concatenate([jnp.full(len(group.T), jax.lax.rsqrt(group.var(0).sum() + 1e-6)) for group in groups])
        frequency_key, phase_key = jax.random.split(key)
        frequencies = _FREQUENCY * jax.random.normal(frequency_key, (len(scale), waves))
        phases = jax.random.uniform(phase_key, (waves,), maxval=2 * jnp.pi)
        return Features(jnp.concatenate(groups, -1).mean(0), scale, frequencies, phases)

    def __call__(self, groups: Sequence[Float[Array, "rows _"]]) -> Float[Array, "rows features"]:
        raw = (jnp.concatenate(groups, -1) - self.centre) * self.scale
        angles = precise_product(raw, self.frequencies)
        # Wide inputs, such as images, enter through some of their random projections.
        linear = raw if raw.shape[-1] <= _MOST_LINEAR else angles[:, :_MOST_LINEAR] / (_FREQUENCY * _MOST_LINEAR**0.5)
        waves = wave(angles + self.phases) * math.sqrt(2 / len(self.phases))
        return _AMPLITUDE * jnp.concatenate([jnp.ones_like(raw[:, :1]), linear, waves], -1)


@pytree
class Box:
    """An interval layer: a weight of ``centre`` ± ``radius`` on each coordinate of features · ``axes``."""

    axes: Float[Array, "*boxes features features"]
    centre: Float[Array, "*boxes features"]
    radius: Float[Array, "*boxes"]

    @staticmethod
    def around(gram: Float[Array, "features features"], moment: Float[Array, " features"], deviations: float) -> "Box":
        """The box around the ridge solution for ΦᵀΦ and Φᵀy, reaching ``deviations`` posterior deviations each way."""
        size = len(gram)
        ridge = 1 + 2 * jnp.finfo(gram.dtype).eps * jnp.trace(gram)  # More than rounding can take from an eigenvalue.
        factor = jnp.linalg.cholesky(gram + ridge * jnp.eye(size))
        odd = 2 * jnp.arange(size) + 1
        rotation = jnp.cos(jnp.outer(odd, odd) % (8 * size) * (jnp.pi / (4 * size))) * math.sqrt(2 / size)
        axes = solve_triangular(factor, rotation, trans="T", lower=True)
        # Spread evenly, coordinates z have Σ|z| = √(2·size/π)·‖z‖, and ‖z‖ is the posterior deviation.
        return Box(axes, precise_product(moment, axes), jnp.asarray(deviations / math.sqrt(2 * size / math.pi)))

    def __call__(self, features: Float[Array, "rows features"]) -> Interval:
        weights = between(self.centre - self.radius, self.centre + self.radius)
        return precise_product(features, self.axes) @ weights

    def leverage(self, features: Float[Array, "rows features"]) -> Float[Array, " rows"]:
        """The posterior variance of each row's output, in units of the noise's."""
        return (precise_product(features, self.axes) ** 2).sum(-1)


def normal_equations(
    rows_at: Callable[[Array], tuple[Float[Array, "boxes rows features"], Float[Array, "boxes rows"]]], count: Array
) -> tuple[Float[Array, "boxes features features"], Float[Array, "boxes features"]]:
    """Sum ΦᵀΦ and Φᵀy over the first ``count`` places, a block at a time."""

    def sums(block: Array | int) -> tuple[Array, Array]:
        places = block * _ROWS_PER_BLOCK + jnp.arange(_ROWS_PER_BLOCK)
        features, targets = rows_at(places)
        kept = jnp.where((places < count)[:, None], features, 0).mT
        return precise_product(kept, features), (kept * targets[:, None]).sum(-1)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sums, 0))
    blocks = -(-count // _ROWS_PER_BLOCK)
    return jax.lax.fori_loop(0, blocks, lambda block, total: jax.tree.map(jnp.add, total, sums(block)), zeros)
