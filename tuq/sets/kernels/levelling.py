"""The greatest entropy of a random set: a convex problem in how each focal set shares its mass among its members."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tuq.core.blocks import in_blocks, rows_holding
from tuq.sets.kernels.search import Optimum, target_gap
from tuq.sets.probabilities import entropy_terms, surprise

STEPS = 16
BLOCK = 2**14


def maximum(masses: Float[Array, "rows sets"], members: Bool[Array, "sets classes"], limit: int) -> Optimum:
    """The multiplier of a focal set is the probability of its least probable member, which is where its mass goes."""
    solve = jax.vmap(lambda masses: _level(masses, members, limit))
    return in_blocks(solve, masses, rows=rows_holding(BLOCK // members.shape[1] + 1, masses))


def _level(masses: Array, members: Array, limit: int) -> Optimum:
    """Mirror ascent with Nesterov's momentum. A set shares its mass by the softmax of one score per class."""

    def spread(scores: Array) -> Array:
        return jnp.matmul(masses, jax.nn.softmax(jnp.where(members, scores, -jnp.inf)), precision="highest")

    def ascend(_step: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        scores, velocity, age, value, _ = state
        distribution = spread(scores)
        new_value = entropy_terms(distribution).sum()
        # A shift of all scores changes nothing, so the pull is measured from the mean.
        pull = jnp.minimum(surprise(distribution) - new_value, 20)
        age = jnp.where(new_value < value - 2 * target_gap(masses), 0, age + 1)
        momentum = age / (age + 3)
        velocity = momentum * velocity + pull
        return scores + pull + momentum * velocity, velocity, age, new_value, distribution

    def run_round(state: tuple[Array, tuple[Array, ...], Optimum]) -> tuple[Array, tuple[Array, ...], Optimum]:
        count, inner, _ = state
        inner = jax.lax.fori_loop(0, STEPS, ascend, inner)
        *_, value, distribution = inner
        ceiling = _ceiling(masses, members, distribution)
        gap = jnp.maximum(entropy_terms(ceiling).sum() - value, 0)
        return count + STEPS, inner, Optimum(distribution, value, gap, jnp.where(members, ceiling, 1).min(1))

    def is_open(state: tuple[Array, tuple[Array, ...], Optimum]) -> Array:
        return (state[0] < limit) & (state[2].gap > target_gap(masses))

    zeros, zero = jnp.zeros(members.shape[1], masses.dtype), jnp.zeros((), masses.dtype)
    resting: tuple[Array, ...] = zeros, zeros, zero, zero, zeros
    start = jnp.int32(0), resting, Optimum(zeros, zero, zero + jnp.inf, masses)
    return jax.lax.while_loop(is_open, run_round, start)[2]


def _ceiling(masses: Array, members: Array, distribution: Array) -> Array:
    """The distribution of greatest entropy among those that give the k likeliest classes their belief, for every k.

    It keeps only some of the set's constraints, so its entropy is an upper bound, and it is the optimum itself once
    the classes are in the right order. It is the isotonic regression of the belief that each class adds.
    """
    index = jnp.arange(len(distribution))
    place = jnp.argsort(jnp.argsort(-distribution))
    added = jnp.zeros_like(distribution).at[jnp.where(members, place, 0).max(1)].add(masses)
    length = index[:, None] - index + 1  # of the run from a column's class to a row's
    means = jnp.where(length > 0, added[:, None], 0).cumsum(0) / jnp.maximum(length, 1).astype(masses.dtype)
    return jnp.where(length > 0, jax.lax.cummax(means, 0, reverse=True), jnp.inf).min(1)[place]
