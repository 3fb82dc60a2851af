"""A Bayesian network by NumPyro's No-U-Turn sampler."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.infer.hmc import hmc

from tuq.core.checks import require_count
from tuq.models.bnn import BNN
from tuq.models.convergence import effective_sample_size, split_r_hat
from tuq.models.examples import Examples
from tuq.models.network import Network, Variables
from tuq.models.registry import stored
from tuq.models.tasks import Regression

_WATCHED_ROWS = 64


@stored("diagnostics")
class Diagnostics(NamedTuple):
    """How well the chains mixed.

    Many weights give the same function, so chains never agree on the weights and need not. R-hat and the effective
    sample size are those of the network's outputs at up to 64 of the rows: the mean and the noise's log-variance in
    regression, and the log-probabilities in classification.

    Attributes:
        r_hat: The largest split R-hat. It is near 1 once the chains agree.
        effective_sample_size: The least number of independent draws that the samples are worth.
        divergences: How many steps diverged after the warm-up, in all the chains.
        saturated: The share of those steps that were cut short at the greatest tree depth.
    """

    r_hat: Float[Array, ""]
    effective_sample_size: Float[Array, ""]
    divergences: Int[Array, ""]
    saturated: Float[Array, ""]


@stored("sampled")
class Sampled(NamedTuple):
    """Networks that NUTS drew, stacked on their first axis, and how well its chains mixed."""

    variables: Variables
    diagnostics: Diagnostics
    correction: None = None


@stored("nuts bnn")
@dataclasses.dataclass(frozen=True)
class NutsBNN(BNN):
    """``bnn(task, inference="nuts")``."""

    chains: int = 4
    warmup: int = 150
    samples: int = 150
    tree_depth: int = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in {"chains": 1, "warmup": 1, "samples": 4, "tree_depth": 1}.items():
            require_count(getattr(self, name), name, least)
        if self.draws > (most := self.chains * self.samples):
            raise ValueError(f"draws must not exceed chains · samples = {most}, but is {self.draws}")

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Sampled:
        start_key, spread_key, chain_key = jax.random.split(key, 3)
        variables = dict(network.init(start_key, examples.x[:1]))
        prior, unravel = self.prior(variables["params"]), ravel_pytree(variables["params"])[1]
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
        draws, diagnostics = self._sample(chain_key, log_likelihood, watch, starts)
        return Sampled(jax.vmap(at)(draws), diagnostics)

    def _sample(
        self,
        key: PRNGKeyArray,
        log_likelihood: Callable[[Array], Array],
        watch: Callable[[Array], Array],
        starts: Array,
    ) -> tuple[Float[Array, "draws size"], Diagnostics]:
        """Evenly spaced draws of z under a standard normal prior, and the diagnostics of each ``watch(z)``."""
        warmup, samples, tree_depth = self.warmup, self.samples, self.tree_depth
        begin, advance = hmc(lambda z: (z**2).sum() / 2 - log_likelihood(z), algo="NUTS")
        slots = -(-self.draws // len(starts))

        def step(carry: tuple[Any, Array], number: Array) -> tuple[tuple[Any, Array], tuple[Array, ...]]:
            state = advance(carry[0])
            # Each slot ends with the last sample of its stretch of the chain, so no other weights are stored.
            kept = carry[1].at[jnp.maximum(number, 0) * slots // samples].set(state.z)
            return (state, kept), (watch(state.z), state.diverging, state.num_steps == 2**tree_depth - 1)

        def chain(key: PRNGKeyArray, start: Array) -> tuple[Array, Any]:
            # The prior's scale serves as the mass matrix: one estimated in a short warm-up mixes networks worse.
            state = begin(start, warmup, 0.01, adapt_mass_matrix=False, max_tree_depth=tree_depth, rng_key=key)
            (_, kept), trace = jax.lax.scan(step, (state, jnp.zeros((slots, len(start)))), jnp.arange(-warmup, samples))
            return kept, [part[warmup:] for part in trace]

        kept, (watched, diverged, saturated) = jax.vmap(chain)(jax.random.split(key, len(starts)), starts)
        diagnostics = Diagnostics(
            split_r_hat(watched).max(), effective_sample_size(watched).min(), diverged.sum(), saturated.mean()
        )
        return jax.lax.collapse(kept.swapaxes(0, 1), 0, 2)[-self.draws :], diagnostics
