"""The interval network of Oala et al.: intervals around every weight, trained to cover the labels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.pytrees import pytree
from tuq.intervals.interval import Interval, between
from tuq.intervals.propagation import propagate
from tuq.intervals.softmax import softmax
from tuq.measures.imprecise import IntervalLogits, IntervalNormal
from tuq.models.examples import Examples
from tuq.models.layers import fan_in
from tuq.models.network import Network, Variables
from tuq.models.tasks import Regression, Task
from tuq.models.training import Training

_FIRST_REACH = 0.1  # Divided by the fan-in, so that a layer of any size starts about as narrow.


class Covered(NamedTuple):
    """A point network, and the logarithms of how far each weight's interval reaches below and above it."""

    variables: Variables
    calibration: Any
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


def cover(
    key: PRNGKeyArray,
    network: Network,
    examples: Examples,
    variables: Variables,
    calibration: Any,
    *,
    task: Task,
    training: Training,
    tightness: float,
) -> Covered:
    """Train intervals around the fixed weights in ``variables``. In classification they cover the one-hot labels."""

    def against(outputs: Interval, y: Array) -> tuple[Interval, Array]:
        if isinstance(task, Regression):
            return outputs[:, : y.shape[-1]], y
        return softmax(jax.tree.map(lambda end: calibration * end, outputs)), jax.nn.one_hot(y, task.num_classes)

    held_x, held_y, held = examples.held_out()
    outputs = network.evaluate(variables, held_x)
    squares = covering_loss(*against(between(outputs, outputs), held_y), 0)
    squares = squares if isinstance(task, Regression) else squares.mean(-1, keepdims=True)
    error = jnp.sqrt(jnp.average(squares, 0, held) + 1e-8)[None]

    def losses(trained: Variables, x: Array, y: Array) -> Float[Array, " rows"]:
        bounds = Covered(variables, calibration, trained["params"]).enclose(network, x)
        return (covering_loss(*against(bounds, y), tightness * error) / error**2).mean(-1)

    def loss(trained: Variables, key: PRNGKeyArray, x: Array, y: Array) -> tuple[Array, Variables]:
        return losses(trained, x, y).mean(), {}

    def score(trained: Variables, x: Array, y: Array, weights: Array) -> Array:
        return jnp.log(jnp.average(losses(trained, x, y), weights=weights) + 1e-12)

    def first(path: tuple[Any, ...], weight: Array) -> Array:
        return jnp.full_like(weight, jnp.log(_FIRST_REACH * error.min() / fan_in(path, weight)))

    start = {"params": (jax.tree.map_with_path(first, variables["params"]),) * 2}
    return Covered(variables, calibration, training.run(key, start, examples, loss, score, weight_decay=0)["params"])


def covering_prediction(centre: Any, outputs: Array, bounds: Interval, unit: Array) -> OffsetNormal | OffsetLogits:
    """Put ``bounds`` on a point network's ``outputs`` beside its prediction. One unit of output is worth ``unit``."""
    parts = (bounds.radius, bounds.midpoint - outputs)
    if hasattr(centre, "logits"):
        return OffsetLogits(centre, *(unit * part for part in parts))
    return OffsetNormal(centre, *((unit * part[..., : unit.size]).reshape(centre.mean.shape) for part in parts))
