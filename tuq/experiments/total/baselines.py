"""The published ways to a conformal interval, for comparison with tuq's."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.intervals.interval import Interval, between
from tuq.measures import metrics
from tuq.measures.conformal import conformal_bound
from tuq.measures.held_out import Rows, positive
from tuq.models.examples import Examples
from tuq.models.model import NetworkModel, State
from tuq.models.network import Network, Variables
from tuq.models.tasks import Regression


@dataclasses.dataclass(frozen=True)
class PlainNetwork(NetworkModel):
    """One network for one target: of its mean by squared error, or of its ``quantiles`` by pinball loss."""

    stream = "PlainNetwork"
    quantiles: tuple[float, ...] = ()

    def outputs(self, y: Array) -> int:
        return len(self.quantiles) or 1

    def loss(self, outputs: Array, y: Array, weights: Array | None = None) -> Float[Array, ""]:
        errors = y - outputs
        losses = errors * (jnp.array([self.quantiles]) - (errors < 0)) if self.quantiles else errors**2
        return jnp.average(losses.mean(-1), weights=weights)

    def score(self, outputs: Array, y: Array, weights: Array) -> Float[Array, ""]:
        """The logarithm of the loss in squared units, so that training stops on the same gain as any other model's."""
        return (2 if self.quantiles else 1) * jnp.log(positive(self.loss(outputs, y, weights)))

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Variables:
        return self.train_network(key, network, examples, self)

    def to_prediction(self, state: State, raw: Array) -> Float[Array, "rows outputs"]:
        return state.y_scaler.restore(raw)


def baseline_networks(coverage: float, **settings: Any) -> dict[str, PlainNetwork]:
    """A point network and a quantile network, with the backbone and training of the other models."""
    quantiles = ((1 - coverage) / 2, (1 + coverage) / 2)
    task = Regression()
    return {"point": PlainNetwork(task, **settings), "quantile": PlainNetwork(task, quantiles, **settings)}


def widened(held: Float[Array, "rows ends"], y: Array, new: Float[Array, "new ends"], coverage: float) -> Interval:
    """Move both ends out by the conformal bound on how far ``y`` lies beyond them.

    With two quantiles for ends this is conformalised quantile regression (Romano et al. 2019, arXiv:1905.03222). With
    one point prediction it is plain split conformal.
    """
    margin = conformal_bound(jnp.sort(jnp.maximum(held.min(1) - y, y - held.max(1))), coverage)
    return between(jnp.minimum(new.min(1) - margin, new.mean(1)), jnp.maximum(new.max(1) + margin, new.mean(1)))


def clear(held: Rows, new: Rows, coverage: float) -> Interval:
    """CLEAR's half-width γ·(√AU + λ·√EU): γ is conformal, and λ has the least pinball loss on the same rows.

    After Azizi et al. (2025, arXiv:2507.08150).
    """

    def spread(rows: Rows, ratio: Array) -> Array:
        return positive(jnp.sqrt(rows.parts.aleatoric) + ratio * jnp.sqrt(rows.parts.epistemic))

    def interval(rows: Rows, ratio: Array, factor: Array) -> Interval:
        return between(rows.mean - factor * spread(rows, ratio), rows.mean + factor * spread(rows, ratio))

    def fitted(ratio: Array) -> tuple[Array, Array]:
        factor = conformal_bound(jnp.sort(jnp.sqrt(held.loss) / spread(held, ratio)), coverage)
        return factor, metrics.interval_score(interval(held, ratio, factor), held.y, coverage)

    ratios = jnp.concatenate([jnp.linspace(0, 0.09, 10), jnp.logspace(-1, 2, 91)])
    factors, losses = jax.lax.map(fitted, ratios)
    return interval(new, ratios[losses.argmin()], factors[losses.argmin()])
