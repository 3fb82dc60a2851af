"""Interval neural networks: the point network that the trained designs start from, and the choice of design."""

import dataclasses
from typing import Any

import flax.linen as nn
from jaxtyping import Array, PRNGKeyArray

from tuq.models.examples import Examples
from tuq.models.model import NetworkModel
from tuq.models.network import Network, Variables
from tuq.models.registry import build_kind
from tuq.models.tasks import Task
from tuq.models.training import Training


@dataclasses.dataclass(frozen=True)
class INN(NetworkModel):
    """A point network, around which a subclass puts intervals."""

    stream = "INN"

    def train_centre(self, key: PRNGKeyArray, network: Network, examples: Examples) -> tuple[Variables, Any, Array]:
        """The point network, the correction of its noise or temperature, and its outputs for the held-out rows."""
        variables = self.train_network(key, network, examples, self.task)
        x, y, weights = examples.held_out()
        outputs = network.evaluate(variables, x)
        return variables, self.task.calibrate(outputs, y, weights), outputs


def inn(
    task: Task,
    deviations: float | None = None,
    waves: int | None = None,
    design: str | None = None,
    tightness: float | None = None,
    *,
    backbone: nn.Module | None = None,
    training: Training | None = None,
) -> NetworkModel:
    """An interval network: intervals of weights, which give each output an interval.

    The ``"posterior"`` design, the default, builds on the draws of ``bnn(task)``, and its intervals reach
    ``deviations`` of that posterior's deviations each way. In classification they have the shape of the box below.

    The ``"box"`` design, which ``training`` chooses, trains a point network.
    It adds a layer of interval weights on features φ, as wide as the data leaves them: the
    half-width is about ``deviations`` · σ · √(φᵀ(ΦᵀΦ + I)⁻¹φ), where σ is the noise's deviation and Φ holds the
    training rows' features. It does not try to cover the labels, so it shrinks as rows are added.

    The ``"covering"`` design is that of Oala et al. (2020, arXiv:2003.11566). Every weight of the point network gets
    an interval, trained on (y − upper)₊² + (lower − y)₊² + β·(upper − lower). That width follows the noise and does
    not shrink as rows are added. Its default backbone is ``MLP()``, as enclosures of periodic features jump.

    Args:
        deviations: The box's half-width, in posterior deviations. At the default of 1.645, the interval holds the
            true regression function at about nine points in ten.
        waves: The box's number of random features (Rahimi and Recht, 2007): by default 512 in regression and 1,024 in
            classification. More tell inputs apart better, at a cost that grows with the square.
        tightness: The covering design's β, in units of the point network's held-out root-mean-square error. Under
            normal noise, the default of 0.04 is least in loss for an interval that covers nine labels in ten.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(0, 1, 100)
    >>> model = tuq.inn(tuq.Regression(), training=tuq.Training(steps=300))
    >>> state = model.fit(jax.random.key(0), x, x + np.random.default_rng(0).normal(0, 0.1, 100))
    >>> inside, outside = model.predict(state, [0.5, 3.0]).bounds.width
    >>> print(outside > 5 * inside)
    True
    """
    if design is None:
        design = "posterior" if training is None else "box"
    settings = {"deviations": deviations, "waves": waves, "tightness": tightness}
    return build_kind("inn", "design", design, backbone=backbone, training=training, **settings)(task)
