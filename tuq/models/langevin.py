"""Underdamped Langevin dynamics that tunes its own steps, for posteriors whose prior is a standard normal.

A step is the BAOAB splitting of Leimkuhler and Matthews (2013, arXiv:1203.5428), with no Metropolis test:

    p ← p − e·∇U/2,   z ← z + e·p/2,   p ← a·p + √(1 − a²)·ξ,   z ← z + e·p/2,   p ← p − e·∇U/2

It samples a normal distribution exactly at any stable step. A coordinate's step e is ε over the deviation of
its log-likelihood's gradient, whose square stands for the curvature. ε follows the energy error of a step, as in the
microcanonical sampler of Robnik et al. (2023, arXiv:2212.08549). Both are tuned after each window of steps.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from tuq.core.platform import on_cpu

SEARCH = 0.5  # The share of the warm-up in which chains hurry to find the posterior.
_WARMUP_WINDOWS = 48
_PERSISTENCE = 0.98
_ENERGY_ERROR = 0.5  # The mean square that ε aims at.
_DIVERGENT = 1000  # A window whose error is this many times its aim is taken back.
_LEAST_CURVATURE = 0.3
_STEADY = 10.0  # A steady gradient g counts as a curvature of at most this times g.
_LONGEST = 0.15
_LONGEST_NOISY = 0.05  # A batch's noise adds ε² to a momentum's variance: a sixteenth of what friction takes.
_REPEAT = 6  # Every sixth step takes the batch of the step before it.
_POOL_BITS = 16

Misfit = Callable[[Array, Array, Array], tuple[Array, Any]]


class Chains(NamedTuple):
    """Each window after the warm-up: where it ended, the misfit there, and whether it had to be taken back."""

    positions: Float[Array, "chains draws size"]
    misfits: Float[Array, "chains draws"]
    diverged: Bool[Array, "chains draws"]


class _Particle(NamedTuple):
    position: Array
    momentum: Array
    misfit: Array
    gradient: Array  # of the misfit
    noisy: Array


class _Chain(NamedTuple):
    particle: _Particle
    curvature: Array
    size: Array
    recent_misfit: Array


def langevin(
    key: PRNGKeyArray, misfit: Misfit, starts: Float[Array, "chains size"], steps: Any, draws: int, lag: Any = jnp.inf
) -> Chains:
    """Sample exp(−U), for U = ‖z‖²/2 + misfit. Two thirds of ``steps`` warm up, and the rest give ``draws`` a chain.

    Args:
        misfit: Takes z, the number of a batch, and the share of the warm-up that is done. It returns the negative
            log-likelihood, and whether that is only an estimate from that batch of rows.
        lag: A chain goes on from the best one's place if it ends the search this far behind the best misfit, or the
            warm-up this far behind the median.
    """
    noise, window_count = normal_noise(key, starts.shape[1]), _WARMUP_WINDOWS + draws
    advance = functools.partial(_window, jax.value_and_grad(misfit, has_aux=True), noise)
    streams = jnp.arange(len(starts))

    def window(carry: tuple[_Chain, Array], number: Array) -> tuple[tuple[_Chain, Array], Chains]:
        chains, done = carry
        progress = jnp.minimum(number / _WARMUP_WINDOWS, 1)
        length = jnp.where(progress < 1, 2 * steps // (3 * _WARMUP_WINDOWS), steps // (3 * draws))
        length = jnp.where(number == 0, 1, jnp.maximum(length, 2))
        # Steps that kept following the position would favour stiff places, so the tuning fades after the warm-up.
        rate = 1 / (1 + jnp.maximum(number - _WARMUP_WINDOWS, 0))
        chains, diverged = over_chains(
            lambda one: advance(one[0], one[1], done, length, progress, rate), (chains, streams)
        )
        behind = chains.recent_misfit[:, None] > chains.recent_misfit[None] + lag
        lost = (number == SEARCH * _WARMUP_WINDOWS) & behind.any(1) | (number == _WARMUP_WINDOWS - 2) & (
            behind.mean(1) >= 0.5
        )
        sources = jnp.where(lost, chains.recent_misfit.argmin(), streams)
        chains = jax.tree.map(lambda part: part[sources], chains)
        return (chains, done + length), Chains(chains.particle.position, chains.particle.misfit, diverged)

    still, zero = jnp.zeros_like(starts), jnp.zeros(len(starts), starts.dtype)
    first = _Chain(_Particle(starts, still, zero, still, zero > 0), still, zero + _LONGEST_NOISY, zero)
    windows = jax.lax.scan(window, (first, jnp.zeros((), int)), jnp.arange(window_count))[1]
    return jax.tree.map(lambda part: part[_WARMUP_WINDOWS:].swapaxes(0, 1), windows)


def _window(
    measure: Callable[..., Any],
    noise: Callable[[Array], Array],
    chain: _Chain,
    stream: Array,
    done: Array,
    length: Array,
    progress: Array,
    rate: Array,
) -> tuple[_Chain, Array]:
    """Take ``length`` steps, and tune at this ``rate``. The first window only measures the gradient."""
    first, searching = done == 0, jnp.maximum(1 - progress / SEARCH, 0)
    strides = jnp.where(first, 0, chain.size * jax.lax.rsqrt(chain.curvature + _LEAST_CURVATURE))

    def step(count: Array, sums: tuple[Any, ...]) -> tuple[Any, ...]:
        old, gradients, squares, errors = sums
        kicked = old.momentum - strides / 2 * (old.position + old.gradient)
        shaken = _PERSISTENCE * kicked + (1 - _PERSISTENCE**2) ** 0.5 * noise((stream << 24) + done + count)
        position = old.position + strides / 2 * (kicked + shaken)
        (misfit, noisy), gradient = measure(position, done + count - (done + count) // _REPEAT, progress)
        momentum = shaken - strides / 2 * (position + gradient)
        gained = position**2 - old.position**2 + kicked**2 - old.momentum**2 + momentum**2 - shaken**2
        # A step's error shows only if both its ends have one misfit: in the same window, and of the same batch.
        weight = jnp.where(noisy, _REPEAT * ((done + count) % _REPEAT == 0), 1) * (count > 0)
        error = misfit - old.misfit + gained.sum() / 2
        new = _Particle(position, momentum, misfit, gradient, jnp.asarray(noisy))
        return new, gradients + gradient, squares + gradient**2, errors + weight * error**2

    sums = chain.particle, jnp.zeros_like(strides), jnp.zeros_like(strides), jnp.zeros_like(chain.size)
    end, gradients, squares, errors = jax.lax.fori_loop(0, length, step, sums)
    excess = errors / length / (_ENERGY_ERROR * jnp.exp(3 * searching))
    sound = excess < _DIVERGENT
    particle = optax.tree.where(sound, end, chain.particle._replace(momentum=jnp.zeros_like(strides)))
    # Far from the posterior the gradient has a steady part. Squared, that would pass for curvature and stall the chain.
    steady = jnp.abs(gradients / length)
    seen = jnp.maximum(squares / length - steady**2, 0) + steady * jnp.minimum(steady, _STEADY)
    curvature = jnp.where(sound, chain.curvature + 0.4 * rate * (seen - chain.curvature), chain.curvature)
    curvature = jnp.where(first, 10 * (seen + seen.mean()), curvature)
    size = chain.size * jnp.where(sound, jnp.clip(excess ** (-1 / 12), 0.6, 1.2) ** rate, 0.6 ** jnp.sqrt(rate))
    size = jnp.minimum(size, jnp.where(end.noisy, _LONGEST_NOISY * (1 + searching), _LONGEST))
    return _Chain(particle, curvature, size, 0.7 * chain.recent_misfit + 0.3 * particle.misfit), ~sound


def over_chains(function: Callable[[Any], Any], stacked: Any) -> Any:
    """Map over the first axis: in turn on a CPU, whose cache holds one network, and all at once on an accelerator."""
    return jax.lax.map(function, stacked) if on_cpu() else jax.vmap(function)(stacked)


def normal_noise(key: PRNGKeyArray, size: int) -> Callable[[Array], Float[Array, " size"]]:
    """Standard normal vectors by number: scattered windows on one long draw. Fresh ones would cost more than a step."""
    pool = jax.random.normal(key, (size + 2**_POOL_BITS,))

    def vector(number: Array) -> Array:
        mixed = number.astype(jnp.uint32) * jnp.uint32(0x9E3779B1)
        mixed = (mixed ^ mixed >> 15) * jnp.uint32(0x85EBCA6B)
        return jax.lax.dynamic_slice_in_dim(pool, mixed >> (32 - _POOL_BITS), size)

    return vector
