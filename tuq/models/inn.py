"""Interval neural networks: one whose width is epistemic, and the published one."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from tuq.core.checks import require, require_count
from tuq.intervals.interval import Interval
from tuq.measures.imprecise import IntervalLogits, IntervalNormal
from tuq.models.box import Box, Features, normal_equations
from tuq.models.covering import Covered, cover, covering_prediction
from tuq.models.examples import Examples
from tuq.models.model import NetworkModel, State
from tuq.models.network import MLP, Network, Variables
from tuq.models.scaling import Scaler
from tuq.models.tasks import Regression

_ROWS_FOR_SCALING = 1024
_LOGIT_NOISE = 2.0  # One label tells at most as much about its logit as a measurement with this deviation.


class Boxed(NamedTuple):
    """A point network, and the interval layer on top of it: one box per target, or one for all the logits."""

    variables: Variables
    calibration: Any
    features: Features
    boxes: Box


@dataclasses.dataclass(frozen=True)
class INN(NetworkModel):
    """An interval network: a point network plus a layer of interval weights, as wide as the data leaves them.

    The width follows the number of rows near an input, and in regression the noise's deviation too. It does not try
    to cover the labels, so it shrinks as rows are added.

    ``design="covering"`` is the published network of Oala et al. instead. Every weight of the point network gets an
    interval around it, trained on (y − upper)₊² + (lower − y)₊² + β·(upper − lower). That width follows the noise and
    does not shrink as rows are added. Its default backbone is ``MLP()``, as enclosures of ``waves`` jump.

    Attributes:
        deviations: The half-width, in posterior deviations of the interval layer's output. At the default, the
            interval holds the true regression function at about nine points in ten.
        waves: The number of random features: by default 512 in regression and 1,024 in classification. More tell
            inputs apart better, at a cost that grows with the square.
        design: ``"box"``, which reads ``deviations`` and ``waves``, or ``"covering"``, which reads ``tightness``.
        tightness: β, in units of the point network's held-out root-mean-square error. Under normal noise, the default
            is least in loss for an interval that covers nine labels in ten.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(0, 1, 100)
    >>> model = tuq.inn(tuq.Regression(), training=tuq.Training(steps=300))
    >>> state = model.fit(jax.random.key(0), x, x + np.random.default_rng(0).normal(0, 0.1, 100))
    >>> inside, outside = model.predict(state, [0.5, 3.0]).bounds.width
    >>> print(outside > 5 * inside)
    True
    """

    deviations: float = 1.645
    waves: int | None = None
    design: Literal["box", "covering"] = "box"
    tightness: float = 0.04

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.waves is not None:
            require_count(self.waves, "waves")
        require(0 < self.deviations < math.inf, "deviations must be positive", deviations=self.deviations)
        require(0 < self.tightness < math.inf, "tightness must be positive", tightness=self.tightness)
        if self.design not in ("box", "covering"):
            raise ValueError(f"design must be 'box' or 'covering', but is {self.design!r}")

    def learn(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Boxed | Covered:
        training_key, feature_key = jax.random.split(key)
        variables = self.train_network(training_key, network, examples, self.task)
        held_x, held_y, held = examples.held_out()
        held_outputs = network.evaluate(variables, held_x)
        calibration = self.task.calibrate(held_outputs, held_y, held)
        if self.design == "covering":
            settings: dict[str, Any] = {"task": self.task, "training": self.training, "tightness": self.tightness}
            return cover(feature_key, network, examples, variables, calibration, **settings)
        sample, _ = examples.at(jnp.arange(_ROWS_FOR_SCALING))
        waves = self.waves or (512 if isinstance(self.task, Regression) else 1024)
        features = Features.of(feature_key, _outputs_and_groups(network, variables, sample)[1], waves)
        noise = jnp.sqrt(jnp.average(self._location_and_noise(held_outputs, calibration)[1] ** 2, 0, held))

        def weighted(x: Array, y: Array) -> tuple[Array, Array]:
            """Each box's features and residuals, both divided by the row's noise."""
            outputs, groups = _outputs_and_groups(network, variables, x)
            location, deviation = self._location_and_noise(outputs, calibration)
            residuals = y - location if isinstance(self.task, Regression) else jnp.zeros_like(location)
            return (noise / deviation).T[..., None] * features(groups), (residuals / deviation).T

        equations = normal_equations(lambda places: weighted(*examples.at(places)), examples.count)
        boxes = jax.vmap(lambda gram, moment: Box.around(gram, moment, self.deviations))(*equations)
        centre, radius = boxes.centre * noise[:, None], boxes.radius * noise
        if isinstance(self.task, Regression):
            # Held-out residuals hold the fit's own error as well as the noise. Leverage is that error's share.
            leverage = jax.vmap(Box.leverage)(boxes, weighted(held_x, held_y)[0])
            radius *= jnp.sqrt(1 - jnp.average(leverage, 1, held))
        return Boxed(variables, calibration, features, Box(boxes.axes, centre, radius))

    def read(self, learned: Boxed | Covered, network: Network, x: Array) -> tuple[Array, Interval]:
        if isinstance(learned, Covered):
            return network.evaluate(learned.variables, x), learned.enclose(network, x)
        outputs, groups = _outputs_and_groups(network, learned.variables, x)
        return outputs, jax.vmap(Box.__call__, (0, None), 1)(learned.boxes, learned.features(groups))

    def interpret(self, state: State, readings: tuple[Array, Interval]) -> IntervalNormal | IntervalLogits:
        outputs, offset = readings
        centre: Any = self.task.mixture(outputs[None], state.learned.calibration, state.y_scaler)
        if self.design == "covering":
            unit = state.y_scaler.unit if isinstance(self.task, Regression) else state.learned.calibration
            return covering_prediction(centre, *readings, unit)
        if not isinstance(self.task, Regression):
            return IntervalLogits(centre, jnp.broadcast_to(offset.radius, outputs.shape))
        shift, half_width = (
            (state.y_scaler.unit * v).reshape(centre.mean.shape) for v in (offset.midpoint, offset.radius)
        )
        return IntervalNormal(centre.shifted(shift), half_width)

    def network(self, outputs: int) -> Network:
        plain = self.design == "covering" and self.backbone is None
        return Network(MLP(), outputs) if plain else super().network(outputs)

    def _location_and_noise(self, outputs: Array, calibration: Any) -> tuple[Array, Array]:
        """For each row and box, the point network's value and the noise's deviation, in standard units."""
        if not isinstance(self.task, Regression):
            return outputs[:, :1], jnp.full((len(outputs), 1), _LOGIT_NOISE)
        normal = self.task.mixture(outputs[None], calibration, Scaler(jnp.zeros(1), jnp.ones(1)))
        return normal.means[0], jnp.sqrt(normal.variances[0])


def _outputs_and_groups(network: Network, variables: Variables, x: Array) -> tuple[Array, list[Array]]:
    outputs, activations = network.with_features(variables, x)
    return outputs, [x.reshape(len(x), -1), activations]


inn = INN
