"""Deep ensembles."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.checks import require_count
from tuq.models.examples import Examples
from tuq.models.model import NetworkModel, State
from tuq.models.network import Network, Variables
from tuq.models.registry import stored
from tuq.models.tasks import Regression

_QUIET = math.log(0.01)  # A held-out squared error of a hundredth of the target's variance.
_COLUMN_COST = 3.0
_FAINT = 0.3


@stored("members")
class Members(NamedTuple):
    """Networks stacked on their first axis, and the correction of noise or temperature that they share."""

    variables: Variables
    correction: Any


@dataclasses.dataclass(frozen=True)
class Mixture(NetworkModel):
    """A model that predicts with an equal mixture of networks."""

    def forward(self, learned: Members, network: Network, x: Array) -> Float[Array, "rows members outputs"]:
        return jax.lax.map(lambda variables: network.evaluate(variables, x), learned.variables).swapaxes(0, 1)

    def to_prediction(self, state: State, raw: Array) -> Any:
        return self.task.mixture(jnp.moveaxis(raw, -2, 0), state.learned.correction, state.y_scaler)


@stored("ensemble")
@dataclasses.dataclass(frozen=True)
class Ensemble(Mixture):
    """A deep ensemble (Lakshminarayanan et al., 2017, arXiv:1612.01474): p(y | x) = Σₘ pₘ(y | x) / ``members``.

    The members start from different weights and hold out different rows. AU is their mean uncertainty and EU their
    disagreement. The noise, or the softmax's temperature, is fitted to their predictions for the rows they held out.
    On a table, the default backbone pays for each column that it uses, and a nearly noiseless regression trains longer.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(0, 1, 100)
    >>> model = tuq.ensemble(tuq.Regression(), members=2, training=tuq.Training(steps=300))
    >>> state = model.fit(jax.random.key(0), x, 20 * x)
    >>> print(model.predict(state, [0.25, 0.5]).mean.round())
    [ 5. 10.]
    """

    stream = "Ensemble"
    members: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.members, "members")

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Members:
        regression = isinstance(self.task, Regression)
        quiet = _QUIET if regression else -math.inf

        def penalty(variables: Variables) -> Array | float:
            if self.backbone is not None or examples.x.ndim > 2:
                return 0.0
            cost = _column_cost(variables["params"]["backbone"]["Dense_0"]["matrix"])
            return (2 if regression else 1) * cost / examples.training_count  # A regression's loss is twice the NLL.

        def member(number: Array) -> tuple[Variables, tuple[Array, ...]]:
            fold = examples.fold(number)
            variables = self.train_network(
                jax.random.fold_in(key, number), network, fold, self.task, penalty, quiet=quiet
            )
            x, y, weights = fold.held_out()
            return variables, (network.evaluate(variables, x), y, weights)

        variables, held_out = jax.vmap(member)(jnp.arange(self.members))
        return Members(variables, self.task.calibrate(*(jax.lax.collapse(part, 0, 2) for part in held_out)))


def _column_cost(matrix: Float[Array, "width inputs"]) -> Float[Array, ""]:
    """c·Σⱼ log(1 + ‖wⱼ‖²/s²), over the first layer's weights on each input: steep at 0, and flat for a useful one."""
    return _COLUMN_COST * jnp.log1p((matrix**2).sum(0) / _FAINT**2).sum()


ensemble = Ensemble
