"""The interval network of Oala et al. (2020): intervals around every weight, trained to cover the labels."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.checks import require
from tuq.core.pytrees import pytree
from tuq.intervals.interval import Interval, between
from tuq.intervals.propagation import propagate
from tuq.intervals.softmax import softmax
from tuq.measures.imprecise import IntervalLogits, IntervalNormal
from tuq.models.examples import Examples
from tuq.models.inn import INN
from tuq.models.layers import fan_in
from tuq.models.model import State
from tuq.models.network import MLP, Network, Variables
from tuq.models.registry import stored
from tuq.models.tasks import Regression

_FIRST_REACH = 0.1  # Divided by the fan-in, so that a layer of any size starts about as narrow.


@stored("covered")
class Covered(NamedTuple):
    """A point network, and the logarithms of how far each weight's interval reaches below and above it."""

    variables: Variables
    correction: Any
    log_reaches: tuple[Any, Any]

    def enclose(self, network: Network, x: Array) -> Interval:
        """Bounds on the outputs of every network whose weights lie in the intervals."""

        def widen(weight: Array, below: Array, above: Array) -> Interval:
            return between(weight - jnp.exp(below), weight + jnp.exp(above))

        params = jax.tree.map(widen, self.variables["params"], *self.log_reaches)
        return propagate(lambda variables, x: network.evaluate(variables, x))({**self.variables, "params": params}, x)


@pytree
class OffsetNormal(IntervalNormal):
    """An interval whose midpoint lies ``offset`` from the point network's mean."""

    offset: Array

    @property
    def bounds(self) -> Interval:
        """The interval network's output."""
        return jax.tree.map(lambda end: end + self.offset, super().bounds)


@pytree
class OffsetLogits(IntervalLogits):
    """Intervals whose midpoints lie ``offset`` from the point network's logits."""

    offset: Array

    @property
    def logits(self) -> Interval:
        """The interval network's output."""
        return jax.tree.map(lambda end: end + self.offset, super().logits)


def covering_loss(bounds: Interval, targets: Array, beta: Any) -> Array:
    """(y − upper)₊² + (lower − y)₊² + β·(upper − lower), for each target."""
    misses = jax.nn.relu(targets - bounds.upper) ** 2 + jax.nn.relu(bounds.lower - targets) ** 2
    return misses + beta * (bounds.upper - bounds.lower)


@stored("covering inn")
@dataclasses.dataclass(frozen=True)
class CoveringINN(INN):
    """``inn(task, design="covering")``. In classification its intervals cover the one-hot labels."""

    tightness: float = 0.04

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.tightness < math.inf, "tightness must be positive", tightness=self.tightness)

    def network(self, outputs: int) -> Network:
        return Network(MLP() if self.backbone is None else self.backbone, outputs)

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Covered:
        training_key, interval_key = jax.random.split(key)
        variables, correction, outputs = self.train_centre(training_key, network, examples)

        def against(outputs: Interval, y: Array) -> tuple[Interval, Array]:
            if isinstance(self.task, Regression):
                return outputs[:, : y.shape[-1]], y
            return softmax(jax.tree.map(lambda end: correction * end, outputs)), jax.nn.one_hot(
                y, self.task.num_classes
            )

        _, held_y, held = examples.held_out()
        squares = covering_loss(*against(between(outputs, outputs), held_y), 0)
        squares = squares if isinstance(self.task, Regression) else squares.mean(-1, keepdims=True)
        error = jnp.sqrt(jnp.average(squares, 0, held) + 1e-8)[None]

        def losses(trained: Variables, x: Array, y: Array) -> Float[Array, " rows"]:
            bounds = Covered(variables, correction, trained["params"]).enclose(network, x)
            return (covering_loss(*against(bounds, y), self.tightness * error) / error**2).mean(-1)

        def loss(trained: Variables, key: PRNGKeyArray, x: Array, y: Array) -> tuple[Array, Variables]:
            return losses(trained, x, y).mean(), {}

        def score(trained: Variables, x: Array, y: Array, weights: Array) -> Array:
            return jnp.log(jnp.average(losses(trained, x, y), weights=weights) + 1e-12)

        def first(path: tuple[Any, ...], weight: Array) -> Array:
            return jnp.full_like(weight, jnp.log(_FIRST_REACH * error.min() / fan_in(path, weight)))

        start = {"params": (jax.tree.map_with_path(first, variables["params"]),) * 2}
        trained = self.training.run(interval_key, start, examples, loss, score, weight_decay=0)
        return Covered(variables, correction, trained["params"])

    def forward(self, learned: Covered, network: Network, x: Array) -> tuple[Array, Interval]:
        return network.evaluate(learned.variables, x), learned.enclose(network, x)

    def to_prediction(self, state: State, raw: tuple[Array, Interval]) -> OffsetNormal | OffsetLogits:
        (outputs, bounds), scaler = raw, state.y_scaler
        centre: Any = self.task.mixture(outputs[None], state.learned.correction, scaler)
        parts = (bounds.radius, bounds.midpoint - outputs)
        if not isinstance(self.task, Regression):
            return OffsetLogits(centre, *(state.learned.correction * part for part in parts))
        means = (scaler.stretch(part[..., : scaler.mean.size]) for part in parts)
        return OffsetNormal(centre, *(part.reshape(centre.mean.shape) for part in means))
