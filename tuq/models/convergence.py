"""Whether Markov chains have mixed. Unlike NumPyro's own diagnostics, these work under ``jit`` and ``vmap``."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def split_r_hat(draws: Float[Array, "chains samples *quantities"]) -> Float[Array, "*quantities"]:
    """√(variance over all chains / variance within one), with each chain cut in two so that drift shows too."""
    half = draws.shape[1] // 2
    within, overall = _variances(jnp.concatenate([draws[:, :half], draws[:, -half:]]))
    return jnp.sqrt(overall / within)


def effective_sample_size(draws: Float[Array, "chains samples *quantities"]) -> Float[Array, "*quantities"]:
    """The number of draws over their autocorrelation time, which is summed by Geyer's initial monotone sequence."""
    chains, samples = draws.shape[:2]
    within, overall = _variances(draws)
    spectrum = jnp.fft.rfft(draws - draws.mean(1, keepdims=True), 2 * samples, 1)
    covariances = jnp.fft.irfft(jnp.abs(spectrum) ** 2, axis=1)[:, : samples // 2 * 2].mean(0) / samples
    correlations = (1 - (within[None] - covariances) / overall[None]).at[0].set(1)
    pairs = jax.lax.cummin(jnp.maximum(correlations[::2] + correlations[1::2], 0))
    # Draws that alternate can make the estimated time negative, so it is kept above 1 / log₁₀(draws).
    return chains * samples / jnp.maximum(2 * pairs.sum(0) - 1, 1 / jnp.log10(chains * samples))


def _variances(draws: Array) -> tuple[Array, Array]:
    between = draws.mean(1).var(0, ddof=1) if len(draws) > 1 else 0
    return draws.var(1, ddof=1).mean(0), draws.var(1).mean(0) + between
