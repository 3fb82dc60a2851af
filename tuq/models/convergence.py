"""How well chains have mixed. Unlike NumPyro's diagnostics, these work under ``jit``."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def split_r_hat(draws: Float[Array, "chains samples *quantities"]) -> Float[Array, "*quantities"]:
    """√(variance over all chains / variance within one), with each chain cut in two (Gelman et al., 2013)."""
    within, overall = _variances(_halves(draws))
    return jnp.sqrt(overall / within)


def pooled_r_hat(draws: Float[Array, "chains samples *quantities"]) -> Float[Array, ""]:
    """Split R-hat with both variances summed over the quantities, so that those which vary most count most."""
    within, overall = _variances(_halves(draws))
    return jnp.sqrt(overall.sum() / within.sum())


def pooled_sample_size(draws: Float[Array, "chains samples *quantities"]) -> Float[Array, ""]:
    """n·(1 − ρ)/(1 + ρ) for n draws, with ρ the correlation of successive ones, pooled as in ``pooled_r_hat``."""
    change = (jnp.diff(draws, axis=1) ** 2).mean((0, 1)).sum() / (2 * _variances(draws)[1].sum())
    return draws.shape[0] * draws.shape[1] * jnp.minimum(change / (2 - change), 1)


def effective_sample_size(draws: Float[Array, "chains samples *quantities"]) -> Float[Array, "*quantities"]:
    """The number of draws over their autocorrelation time, summed by the initial monotone sequence (Geyer, 1992)."""
    chains, samples = draws.shape[:2]
    within, overall = _variances(draws)
    spectrum = jnp.fft.rfft(draws - draws.mean(1, keepdims=True), 2 * samples, 1)
    covariances = jnp.fft.irfft(jnp.abs(spectrum) ** 2, axis=1)[:, : samples // 2 * 2].mean(0) / samples
    correlations = (1 - (within[None] - covariances) / overall[None]).at[0].set(1)
    pairs = jax.lax.cummin(jnp.maximum(correlations[::2] + correlations[1::2], 0))
    # Draws that alternate can make the estimated time negative, so it is kept above 1 / log₁₀(draws).
    return chains * samples / jnp.maximum(2 * pairs.sum(0) - 1, 1 / jnp.log10(chains * samples))


def _halves(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return jnp.concatenate([draws[:, :half], draws[:, -half:]])


def _variances(draws: Array) -> tuple[Array, Array]:
    between = draws.mean(1).var(0, ddof=1) if len(draws) > 1 else 0
    return draws.var(1, ddof=1).mean(0), draws.var(1).mean(0) + between
