"""An interval layer: the largest box of weights that the data cannot tell apart.

For a linear layer on features Φ, the weights that fit about as well as the best form an ellipsoid, whose shape is the
Gram matrix ΦᵀΦ plus a ridge. In coordinates that whiten that matrix it is a ball, and the largest box in a ball is a
cube. Every rotation of the cube is as large. The one used here, a cosine transform, spreads any input over all the
coordinates, so an output's half-width is the same multiple of its posterior deviation whatever the problem.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.checks import require, require_count
from tuq.core.pytrees import pytree
from tuq.intervals.interval import Interval, between
from tuq.measures.imprecise import IntervalLogits, IntervalNormal
from tuq.models.examples import Examples, Scaler
from tuq.models.inn import INN
from tuq.models.layers import parabolic_sine, precise_product
from tuq.models.model import State
from tuq.models.network import Network, Variables
from tuq.models.registry import stored
from tuq.models.tasks import Regression

_AMPLITUDE = 1.5  # The prior deviation of each group of features' contribution, in units of the noise.
_FREQUENCY = 2.0
_MOST_LINEAR = 192
_ROWS_PER_BLOCK = 256
_ROWS_FOR_SCALING = 1024
_LOGIT_NOISE = 2.0  # One label tells at most as much about its logit as a measurement with this deviation.


@stored("features")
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
        raw = (jnp.concatenate(groups, -1) - self.centre[None]) * self.scale[None]
        angles = precise_product(raw, self.frequencies)
        # Wide inputs, such as images, enter through some of their random projections.
        linear = raw if raw.shape[-1] <= _MOST_LINEAR else angles[:, :_MOST_LINEAR] / (_FREQUENCY * _MOST_LINEAR**0.5)
        waves = parabolic_sine(angles + self.phases[None]) * math.sqrt(2 / len(self.phases))
        return _AMPLITUDE * jnp.concatenate([jnp.ones_like(raw[:, :1]), linear, waves], -1)


@stored("box")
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


@stored("boxed")
class Boxed(NamedTuple):
    """A point network, and the interval layer on top of it: one box per target, or one for all the logits."""

    variables: Variables
    correction: Any
    features: Features
    boxes: Box


@stored("box inn")
@dataclasses.dataclass(frozen=True)
class BoxINN(INN):
    """``inn(task, design="box")``."""

    deviations: float = 1.645
    waves: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.waves is not None:
            require_count(self.waves, "waves")
        require(0 < self.deviations < math.inf, "deviations must be positive", deviations=self.deviations)

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Boxed:
        training_key, feature_key = jax.random.split(key)
        variables, correction, held_outputs = self.train_centre(training_key, network, examples)
        held_x, held_y, held = examples.held_out()
        sample, _ = examples.at(jnp.arange(_ROWS_FOR_SCALING))
        waves = self.waves or (512 if isinstance(self.task, Regression) else 1024)
        features = Features.of(feature_key, _outputs_and_groups(network, variables, sample)[1], waves)
        noise = jnp.sqrt(jnp.average(self._location_and_noise(held_outputs, correction)[1] ** 2, 0, held))

        def weighted(x: Array, y: Array) -> tuple[Array, Array]:
            """Each box's features and residuals, both divided by the row's noise."""
            outputs, groups = _outputs_and_groups(network, variables, x)
            location, deviation = self._location_and_noise(outputs, correction)
            residuals = y - location if isinstance(self.task, Regression) else jnp.zeros_like(location)
            return (noise[None] / deviation).T[..., None] * features(groups)[None], (residuals / deviation).T

        equations = normal_equations(lambda places: weighted(*examples.at(places)), examples.count)
        boxes = jax.vmap(lambda gram, moment: Box.around(gram, moment, self.deviations))(*equations)
        centre, radius = boxes.centre * noise[:, None], boxes.radius * noise
        if isinstance(self.task, Regression):
            # Held-out residuals hold the fit's own error as well as the noise. Leverage is that error's share.
            leverage = jax.vmap(Box.leverage)(boxes, weighted(held_x, held_y)[0])
            radius *= jnp.sqrt(1 - jnp.average(leverage, 1, held))
        return Boxed(variables, correction, features, Box(boxes.axes, centre, radius))

    def forward(self, learned: Boxed, network: Network, x: Array) -> tuple[Array, Interval]:
        outputs, groups = _outputs_and_groups(network, learned.variables, x)
        return outputs, jax.vmap(Box.__call__, (0, None), 1)(learned.boxes, learned.features(groups))

    def to_prediction(self, state: State, raw: tuple[Array, Interval]) -> IntervalNormal | IntervalLogits:
        outputs, offset = raw
        centre: Any = self.task.mixture(outputs[None], state.learned.correction, state.y_scaler)
        if not isinstance(self.task, Regression):
            return IntervalLogits(centre, jnp.broadcast_to(offset.radius, outputs.shape), deviations=self.deviations)
        shift, radius = (state.y_scaler.stretch(v).reshape(centre.mean.shape) for v in (offset.midpoint, offset.radius))
        return IntervalNormal(centre.shifted(shift), radius, deviations=self.deviations)

    def _location_and_noise(self, outputs: Array, correction: Any) -> tuple[Array, Array]:
        """For each row and box, the point network's value and the noise's deviation, in standard units."""
        if not isinstance(self.task, Regression):
            return outputs[:, :1], jnp.full((len(outputs), 1), _LOGIT_NOISE)
        normal = self.task.mixture(outputs[None], correction, Scaler(jnp.zeros(1), jnp.ones(1)))
        return normal.means[0], jnp.sqrt(normal.variances[0])


def _outputs_and_groups(network: Network, variables: Variables, x: Array) -> tuple[Array, list[Array]]:
    outputs, activations = network.with_features(variables, x)
    return outputs, [x.reshape(len(x), -1), activations]


def normal_equations(
    rows_at: Callable[[Array], tuple[Float[Array, "boxes rows features"], Float[Array, "boxes rows"]]], count: Array
) -> tuple[Float[Array, "boxes features features"], Float[Array, "boxes features"]]:
    """Sum ΦᵀΦ and Φᵀy over the first ``count`` places, a block at a time."""

    def sums(block: Array | int) -> tuple[Array, Array]:
        places = block * _ROWS_PER_BLOCK + jnp.arange(_ROWS_PER_BLOCK)
        features, targets = rows_at(places)
        kept = jnp.where((places < count)[None, :, None], features, 0).mT
        return precise_product(kept, features), (kept * targets[:, None]).sum(-1)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sums, 0))
    blocks = -(-count // _ROWS_PER_BLOCK)
    return jax.lax.fori_loop(0, blocks, lambda block, total: jax.tree.map(jnp.add, total, sums(block)), zeros)
