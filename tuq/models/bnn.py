"""Bayesian neural networks."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.infer import TraceMeanField_ELBO

from tuq.core.checks import require, require_count
from tuq.models import nuts
from tuq.models.ensemble import Members, Mixture
from tuq.models.examples import Examples
from tuq.models.layers import fan_in
from tuq.models.network import Network, Variables
from tuq.models.tasks import Regression

_NOISE_WINDOWS = 2**16
_WATCHED_ROWS = 64


class Sampled(NamedTuple):
    """Networks that NUTS drew, stacked on their first axis, and how well its chains mixed."""

    variables: Variables
    diagnostics: nuts.Diagnostics
    calibration: None = None


@dataclasses.dataclass(frozen=True)
class BNN(Mixture):
    """A Bayesian network with a mean-field normal posterior, fitted by NumPyro's ELBO.

    The loss is −E_q log p(y | x, w) + ``prior_weight`` · KL(q ‖ prior). At 1 that is the plain ELBO, under which a
    mean-field network learns nothing from a small table; the default tempers it. The noise, or the softmax's
    temperature, is fitted to held-out rows.

    ``inference="nuts"`` samples the untempered posterior under the same prior instead, and reports R-hat, effective
    sample size and divergences in ``state.learned.diagnostics``. It holds out no rows, calibrates nothing and reads
    neither ``training`` nor ``prior_weight``. Dropout is off and batch statistics stay at their starting values. Every
    step passes over all the rows, so it suits small tables.

    Attributes:
        draws: How many networks from the posterior make up a prediction.
        prior_scale: A weight's prior deviation is ``prior_scale`` / √fan-in, and a bias's is ``prior_scale``.
        prior_weight: The weight of the prior against the data.
        inference: ``"variational"`` or ``"nuts"``.
        chains: How many chains NUTS runs, each from its own start.
        warmup: The steps in which a chain tunes itself.
        samples: The steps of each chain after that. ``draws`` of them, evenly spaced, are kept.
        tree_depth: A step takes fewer than 2 ** ``tree_depth`` gradients.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(-1, 1, 100)
    >>> model = tuq.bnn(tuq.Classification(2), training=tuq.Training(steps=300))
    >>> state = model.fit(jax.random.key(0), x, x > 0)
    >>> print(model.predict(state, [-0.8, 0.8]).mean.argmax(-1))
    [0 1]
    """

    draws: int = 32
    prior_scale: float = 2.0
    prior_weight: float = 0.1
    inference: Literal["variational", "nuts"] = "variational"
    chains: int = 4
    warmup: int = 150
    samples: int = 150
    tree_depth: int = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in {"draws": 1, "chains": 1, "warmup": 1, "samples": 4, "tree_depth": 1}.items():
            require_count(getattr(self, name), name, least)
        if self.inference not in ("variational", "nuts"):
            raise ValueError(f"inference must be 'variational' or 'nuts', but is {self.inference!r}")
        if self.inference == "nuts" and self.draws > self.chains * self.samples:
            raise ValueError(
                f"draws must not exceed chains · samples = {self.chains * self.samples}, but is {self.draws}"
            )
        for name in ("prior_scale", "prior_weight"):
            require(0 < getattr(self, name) < math.inf, f"{name} must be positive", **{name: getattr(self, name)})

    def learn(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Members | Sampled:
        return (self._sample if self.inference == "nuts" else self._approximate)(key, network, examples)

    def _approximate(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Members:
        start_key, noise_key, training_key, draw_key = jax.random.split(key, 4)
        variables = dict(network.init(start_key, examples.x[:1]))
        start, unravel = ravel_pytree(variables["params"])
        prior = self._prior(variables["params"])
        noise = _normal_noise(noise_key, len(start))

        def with_weights(variables: Variables, weights: Array) -> Variables:
            return {**variables, "params": unravel(weights)}

        def loss(variables: Variables, key: PRNGKeyArray, x: Array, y: Array) -> tuple[Array, Variables]:
            mean, deviation = variables["params"][0], jnp.exp(variables["params"][1])

            def sample(distribution: dist.Normal) -> Array:
                with handlers.scale(scale=self.prior_weight / examples.training_count):
                    return numpyro.sample("weights", distribution.to_event(1))

            def model() -> None:
                outputs, updated = network.practise(with_weights(variables, sample(prior)), key, x)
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
        offsets = jax.random.normal(draw_key, (-(-self.draws // 2), len(mean))) * jnp.exp(log_deviation)
        draws = mean + jnp.concatenate([offsets, -offsets])[: self.draws]
        members = jax.vmap(with_weights, (None, 0))(posterior, draws)
        x, y, weights = examples.held_out()
        return Members(members, self.task.calibrate(self.read(Members(members, None), network, x).mean(1), y, weights))

    def _sample(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Sampled:
        start_key, spread_key, chain_key = jax.random.split(key, 3)
        variables = dict(network.init(start_key, examples.x[:1]))
        prior, unravel = self._prior(variables["params"]), ravel_pytree(variables["params"])[1]
        places = jnp.arange(len(examples.x))
        x, y = examples.at(places)

        def at(z: Array) -> Variables:
            """The network whose weights lie ``z`` prior deviations from the prior's centre."""
            return {**variables, "params": unravel(prior.loc + prior.scale * z)}

        def log_likelihood(z: Array) -> Array:
            return self.task.log_likelihood(network.evaluate(at(z), x), y).sum(where=places < examples.count)

        def watch(z: Array) -> Array:
            outputs = network.evaluate(at(z), x[:_WATCHED_ROWS])
            return outputs if isinstance(self.task, Regression) else jax.nn.log_softmax(outputs)

        starts = 0.3 * jax.random.normal(spread_key, (self.chains, *prior.batch_shape))
        lengths = {name: getattr(self, name) for name in ("warmup", "samples", "tree_depth", "draws")}
        draws, diagnostics = nuts.sample(chain_key, log_likelihood, watch, starts, **lengths)
        return Sampled(jax.vmap(at)(draws), diagnostics)

    def _prior(self, params: Any) -> dist.Normal:
        """Weights are centred on zero. Biases, scales and the like are centred on their starting values."""
        means = jax.tree.map_with_path(lambda path, leaf: leaf * (path[-1].key not in ("kernel", "matrix")), params)
        fans_in = jax.tree.map_with_path(lambda path, leaf: jnp.full_like(leaf, fan_in(path, leaf)), params)
        return dist.Normal(ravel_pytree(means)[0], self.prior_scale / jnp.sqrt(ravel_pytree(fans_in)[0]))


def _normal_noise(key: PRNGKeyArray, size: int) -> Callable[[PRNGKeyArray], Float[Array, " size"]]:
    """A source of standard normal vectors: random windows on one long draw. Fresh draws would cost more than a step."""
    pool = jax.random.normal(key, (size + _NOISE_WINDOWS,))
    return lambda key: jax.lax.dynamic_slice_in_dim(pool, jax.random.key_data(key)[0] % _NOISE_WINDOWS, size)


bnn = BNN
