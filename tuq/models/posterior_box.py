"""The default interval network: intervals around the sampled network, as wide as its posterior.

In regression the interval is the posterior's mean ± ``deviations`` of its deviations. A softmax's posterior says little
about how novel an input is, and noisy labels blur even that. So the logits' intervals are those of a box of weights on
the inputs and the predicted probabilities, scaled until they stand for the posterior's EU on the training rows.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.checks import require, require_count
from tuq.measures.imprecise import IntervalLogits, IntervalNormal
from tuq.measures.mixtures import CategoricalMixture
from tuq.models.box import Box, Features, normal_equations
from tuq.models.examples import Examples
from tuq.models.model import State
from tuq.models.network import Network
from tuq.models.registry import stored
from tuq.models.sampled import Convergence, Posterior, SampledBNN
from tuq.models.tasks import Regression

_ROWS_FOR_SCALING = 1024


@stored("posterior box")
class PosteriorBox(NamedTuple):
    """The sampled network and, in classification, the interval layer beside it."""

    posterior: Posterior
    features: Features | None = None
    box: Box | None = None

    @property
    def diagnostics(self) -> Convergence:
        """Whether the chains have converged."""
        return self.posterior.diagnostics


@stored("posterior inn")
@dataclasses.dataclass(frozen=True)
class PosteriorINN(SampledBNN):
    """``inn(task)``."""

    _by_name = 'tuq.inn(task, design="posterior"'
    deviations: float = 1.645
    waves: int = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.waves, "waves")
        require(0 < self.deviations < math.inf, "deviations must be positive", deviations=self.deviations)

    @property
    def base(self) -> SampledBNN:
        """The Bayesian network that this one builds on. A ContNN of the two samples only once."""
        return SampledBNN(**{field.name: getattr(self, field.name) for field in dataclasses.fields(SampledBNN)})

    def base_state(self, state: State) -> State:
        """The state that ``base`` gets from the same key and rows."""
        return dataclasses.replace(state, learned=state.learned.posterior)

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Any:
        posterior = super().train(key, network, examples)
        if isinstance(self.task, Regression):
            return PosteriorBox(posterior)

        def seen(places: Array) -> tuple[Array, CategoricalMixture]:
            x, _ = examples.at(places)
            return x, _mixture(posterior, SampledBNN.forward(self, posterior, network, x))

        x, draws = seen(jnp.arange(min(len(examples.x), _ROWS_FOR_SCALING)))
        features = Features.of(jax.random.fold_in(key, 3), _groups(x, draws), self.waves)
        (gram,), (moment,) = normal_equations(
            lambda places: (features(_groups(*seen(places)))[None], jnp.zeros((1, len(places)))), examples.count
        )
        box = Box.around(gram, moment, self.deviations)
        leverage = box.leverage(features(_groups(x, draws)))
        # A new row is further from the others than a training row is from itself: h / (1 − h) leaves its own part out.
        unit_loss = leverage / jnp.maximum(1 - leverage, 0.05) * (1 - (draws.mean**2).sum(-1)) / 2
        scale = jnp.sqrt((draws.decompose().epistemic.mean() + 1e-9) / (unit_loss.mean() + 1e-9))
        return PosteriorBox(posterior, features, dataclasses.replace(box, radius=box.radius * scale))

    def forward(self, learned: Any, network: Network, x: Array) -> Any:
        outputs = super().forward(learned.posterior, network, x)
        if learned.box is None:
            return outputs, None
        return outputs, learned.box(learned.features(_groups(x, _mixture(learned.posterior, outputs)))).radius

    def to_prediction(self, state: State, raw: Any) -> IntervalNormal | IntervalLogits:
        outputs, radius = raw
        centre = super().to_prediction(self.base_state(state), outputs)
        if radius is None:
            return IntervalNormal(
                centre, self.deviations * jnp.sqrt(centre.decompose().epistemic), deviations=self.deviations
            )
        return IntervalLogits(
            centre, jnp.broadcast_to(radius[..., None], centre.logits.shape[1:]), deviations=self.deviations
        )


def _mixture(posterior: Posterior, outputs: Float[Array, "rows draws classes"]) -> Any:
    return posterior.noise.prediction(outputs.swapaxes(0, 1), None)


def _groups(x: Array, draws: CategoricalMixture) -> list[Array]:
    """The inputs and the roots of the class probabilities, between which distances are Hellinger's."""
    return [x.reshape(len(x), -1), jnp.sqrt(draws.mean)]
