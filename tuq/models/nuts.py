"""Sampling a network's posterior with NumPyro's No-U-Turn sampler."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.infer.hmc import hmc

from tuq.models.convergence import effective_sample_size, split_r_hat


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


def sample(
    key: PRNGKeyArray,
    log_likelihood: Callable[[Array], Array],
    watch: Callable[[Array], Array],
    starts: Float[Array, "chains size"],
    *,
    warmup: int,
    samples: int,
    tree_depth: int,
    draws: int,
) -> tuple[Float[Array, "draws size"], Diagnostics]:
    """Evenly spaced draws of z under a standard normal prior, and the diagnostics of ``watch(z)`` over all samples."""
    begin, advance = hmc(lambda z: (z**2).sum() / 2 - log_likelihood(z), algo="NUTS")
    slots = -(-draws // len(starts))

    def step(carry: tuple[Any, Array], number: Array) -> tuple[tuple[Any, Array], tuple[Array, ...]]:
        state = advance(carry[0])
        # Each slot ends up with the last sample of its stretch of the chain, so no other weights are ever stored.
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
    return jax.lax.collapse(kept.swapaxes(0, 1), 0, 2)[-draws:], diagnostics
