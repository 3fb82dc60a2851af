"""A Bayesian network by mean-field variational inference, with NumPyro's ELBO."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.infer import TraceMeanField_ELBO

from tuq.core.checks import require
from tuq.models.bnn import BNN
from tuq.models.ensemble import Members
from tuq.models.examples import Examples
from tuq.models.network import Network, Variables
from tuq.models.registry import stored

_NOISE_WINDOWS = 2**16


@stored("variational bnn")
@dataclasses.dataclass(frozen=True)
class VariationalBNN(BNN):
    """``bnn(task, inference="variational")``."""

    prior_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.prior_weight < math.inf, "prior_weight must be positive", prior_weight=self.prior_weight)

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Members:
        start_key, noise_key, training_key, draw_key = jax.random.split(key, 4)
        variables = dict(network.init(start_key, examples.x[:1]))
        start, unravel = ravel_pytree(variables["params"])
        prior = self.prior(variables["params"])
        noise = _normal_noise(noise_key, len(start))

        def with_weights(variables: Variables, weights: Array) -> Variables:
            return {**variables, "params": unravel(weights)}

        def loss(variables: Variables, key: PRNGKeyArray, x: Array, y: Array) -> tuple[Array, Variables]:
            mean, deviation = variables["params"][0], jnp.exp(variables["params"][1])

            def sample(distribution: dist.Normal) -> Array:
                with handlers.scale(scale=self.prior_weight / examples.training_count):
                    return numpyro.sample("weights", distribution.to_event(1))

            def model() -> None:
                outputs, updated = network.apply_training(with_weights(variables, sample(prior)), key, x)
                numpyro.factor("y", self.task.log_likelihood(outputs, y).mean())
                numpyro.primitives.mutable("updated", updated)

            drawn = {"weights": mean + deviation * noise(key)}
            guide = handlers.substitute(lambda: sample(dist.Normal(mean, deviation)), drawn)
            result = TraceMeanField_ELBO().loss_with_mutable_state(key, {}, model, guide)
            return result["loss"], result["mutable_state"]["updated"]

        def score(variables: Variables, x: Array, y: Array, weights: Array) -> Array:
            return self.task.score(network.evaluate(with_weights(variables, variables["params"][0]), x), y, weights)

        posterior = {**variables, "params": (start, jnp.log(prior.scale / 10))}
        posterior = self.training.run(training_key, posterior, examples, loss, score, weight_decay=0)
        mean, log_deviation = posterior["params"]
        # Draws come in opposite pairs, which takes most of the sampling error out of the predictive mean.
        offsets = jax.random.normal(draw_key, (-(-self.draws // 2), len(mean))) * jnp.exp(log_deviation)[None]
        draws = mean[None] + jnp.concatenate([offsets, -offsets])[: self.draws]
        members = jax.vmap(with_weights, (None, 0))(posterior, draws)
        x, y, weights = examples.held_out()
        outputs = self.forward(Members(members, None), network, x).mean(1)
        return Members(members, self.task.calibrate(outputs, y, weights))


def _normal_noise(key: PRNGKeyArray, size: int) -> Callable[[PRNGKeyArray], Float[Array, " size"]]:
    """A source of standard normal vectors: random windows on one long draw. Fresh draws would cost more than a step."""
    pool = jax.random.normal(key, (size + _NOISE_WINDOWS,))
    return lambda key: jax.lax.dynamic_slice_in_dim(pool, jax.random.key_data(key)[0] % _NOISE_WINDOWS, size)
