"""Credal-set networks, CredNN: the paper's II-4."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.checks import require
from tuq.core.pytrees import unchecked
from tuq.intervals.interval import Interval, between
from tuq.intervals.softmax import log_softmax, softmax
from tuq.measures.imprecise import CredalPrediction
from tuq.measures.mixtures import of_class
from tuq.models.ensemble import Ensemble, Members
from tuq.models.examples import Examples
from tuq.models.model import State
from tuq.models.network import Network
from tuq.models.registry import stored
from tuq.models.tasks import Classification
from tuq.sets.credal import CredalSet


@dataclasses.dataclass(frozen=True)
class CredalTask(Classification):
    """Classification by a head that gives each logit a midpoint and, through softplus, a half-width."""

    worst_share: float

    def loss(self, outputs: Array, y: Array) -> Float[Array, ""]:
        """Cross-entropy on the upper probabilities, plus that on the lower ones over the worst rows.

        Both sums are divided by the whole batch. Were the second a mean of its own, then, as cross-entropy is convex in
        the logits, any width would add to the loss and the intervals would collapse to points.
        """
        bounds = log_softmax(_logits(outputs))
        worst, _ = jax.lax.top_k(-of_class(bounds.lower, y), math.ceil(self.worst_share * len(y)))
        return (worst.sum() - of_class(bounds.upper, y).sum()) / len(y)

    def score(self, outputs: Array, y: Array, weights: Array) -> Float[Array, ""]:
        """The held-out score of the midpoints."""
        return super().score(outputs[:, : self.num_classes], y, weights)

    def calibrate(self, outputs: Array, y: Array, weights: Array) -> Float[Array, ""]:
        """The inverse temperature of the midpoints."""
        return super().calibrate(outputs[:, : self.num_classes], y, weights)


@stored("crednn")
@dataclasses.dataclass(frozen=True)
class CredNN(Ensemble):
    """The credal-set network of Wang et al. (2024): an interval for each logit, and softmax's exact range over them.

    A batch of n rows has the loss −(Σ log upper(y) + Σ′ log lower(y)) / n, where Σ′ covers only its ``worst_share``.
    A smaller share gives wider intervals, and so do noisier labels. Several ``members`` train like an
    ensemble's, and their intervals of probability are averaged. The softmax's temperature is fitted to held-out rows.
    AU is the set's lower entropy H_*, and EU is H* − H_*.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(-1, 1, 100)
    >>> model = tuq.crednn(tuq.Classification(2), training=tuq.Training(steps=300))
    >>> prediction = model.predict(model.fit(jax.random.key(0), x, x > 0), [-0.8, 0.8])
    >>> print(prediction.mean.argmax(-1), prediction.credal_set.contains(prediction.mean))
    [0 1] [ True  True]
    """

    stream = "CredNN"
    task: Classification
    members: int = 1
    worst_share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.task, Classification):
            raise ValueError(f"crednn predicts classes, so task must be a Classification, but is {self.task!r}")
        require(0 < self.worst_share <= 1, "worst_share must lie in (0, 1]", worst_share=self.worst_share)

    def outputs(self, y: Array) -> int:
        return 2 * self.task.num_classes

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Members:
        task = CredalTask(self.task.num_classes, self.worst_share)
        return Ensemble(task, self.members, training=self.training).train(key, network, examples)

    def to_prediction(self, state: State, raw: Float[Array, "*batch members outputs"]) -> CredalPrediction:
        bounds = softmax(jax.tree.map(lambda end: state.learned.correction * end, _logits(raw)))
        return CredalPrediction(unchecked(CredalSet, lower=bounds.lower.mean(-2), upper=bounds.upper.mean(-2)))


def _logits(outputs: Array) -> Interval:
    midpoint, spread = jnp.split(outputs, 2, -1)
    half_width = jax.nn.softplus(spread)
    return between(midpoint - half_width, midpoint + half_width)


crednn = CredNN
