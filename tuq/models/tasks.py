"""What a network predicts: its outputs, their loss, and the correction of their noise or temperature."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from tuq.core.checks import require_count
from tuq.core.pytrees import pytree, unchecked
from tuq.measures.mixtures import CategoricalMixture, NormalMixture
from tuq.models.examples import Scaler
from tuq.models.network import MLP
from tuq.models.registry import stored


@stored("noise calibration")
@pytree
class NoiseCorrection:
    """A line from the head's log-variance to the one that held-out rows bear out, within the range that they cover."""

    slope: Array
    intercept: Array
    least: Array
    most: Array


@stored("regression")
@dataclasses.dataclass(frozen=True)
class Regression:
    """Predict real numbers with normal noise. ``y`` has shape (rows,), or (rows, targets) for several.

    A network gives each target a mean and a log-variance, both in units of the target's standard deviation.
    """

    backbone: ClassVar[MLP] = MLP(waves=8)

    def outputs(self, y: Array) -> int:
        """How many outputs a network needs."""
        return 2 * y.shape[-1]

    def encode(self, y: Array, mask: Bool[Array, " rows"]) -> tuple[Array, Scaler]:
        """Standardised targets of shape (rows, targets), and their scale."""
        scaler = Scaler.of(y, mask)
        return scaler.standardise(y).reshape(len(y), -1), scaler

    def log_likelihood(self, outputs: Array, y: Array) -> Float[Array, " rows"]:
        """Each row's log-likelihood, up to a constant."""
        return -_deviance(*_moments(outputs), y).sum(-1) / 2

    def loss(self, outputs: Array, y: Array) -> Float[Array, ""]:
        """σ·((y − μ)²/σ² + log σ²), with no gradient through the first σ: the β-NLL of Seitzer et al. (2022)."""
        mean, log_variance = _moments(outputs.T, axis=0)  # Rows stay last, as they are in the layers.
        weights = jax.lax.stop_gradient(jnp.exp(log_variance / 2))  # So a poor mean is not explained away as noise.
        return (_deviance(mean, log_variance, y.T) * (weights / weights.mean(1, keepdims=True))).mean()

    def score(self, outputs: Array, y: Array, weights: Array) -> Float[Array, ""]:
        """The held-out loss once the noise is rescaled, so that training goes on while the mean still improves."""
        mean, log_variance = _moments(outputs)
        return _fit_noise(0.5, (y - mean) ** 2, log_variance, weights)[1].sum()

    def calibrate(self, outputs: Array, y: Array, weights: Array) -> NoiseCorrection:
        """Fit the noise to held-out residuals. Slopes are averaged by their likelihood, which few rows cannot upset."""
        mean, log_variance = _moments(outputs)
        rows = ((y - mean) ** 2, log_variance, weights)
        slopes = jnp.linspace(0, 1.25, 11)
        _, losses = jax.vmap(lambda slope: _fit_noise(slope, *rows))(slopes)
        slope = (slopes[:, None] * jax.nn.softmax(-weights.sum() * losses / 4, 0)).sum(0)
        # The mean of a variance's posterior exceeds its maximum-likelihood estimate by n / (n - 2).
        intercept = _fit_noise(slope, *rows)[0] + jnp.log1p(2 / jnp.maximum(weights.sum() - 2, 1))
        return NoiseCorrection(slope, intercept, log_variance.min(0), log_variance.max(0))

    def mixture(self, outputs: Array, calibration: NoiseCorrection | None, scaler: Scaler) -> NormalMixture:
        """The prediction of members' ``outputs``, in the target's own units."""
        mean, log_variance = _moments(outputs)
        if calibration is not None:
            line = jax.tree.map(lambda part: jax.lax.broadcast_to_rank(part, mean.ndim), calibration)
            log_variance = line.slope * jnp.clip(log_variance, line.least, line.most) + line.intercept
        means, deviations = scaler.restore(mean), scaler.stretch(jnp.exp(log_variance / 2))
        joint = scaler.mean.ndim > 0
        shape = means.shape if joint else means.shape[:-1]
        return unchecked(
            NormalMixture, means=means.reshape(shape), variances=deviations.reshape(shape) ** 2, joint=joint
        )


@stored("classification")
@dataclasses.dataclass(frozen=True)
class Classification:
    """Predict one of ``num_classes`` classes. ``y`` holds whole numbers from 0. A network gives each class a logit."""

    num_classes: int
    backbone: ClassVar[MLP] = MLP()

    def __post_init__(self) -> None:
        require_count(self.num_classes, "num_classes", least=2)

    def outputs(self, y: Array) -> int:
        """How many outputs a network needs."""
        return self.num_classes

    def encode(self, y: Array, mask: Bool[Array, " rows"]) -> tuple[Array, None]:
        """The labels, which have no scale."""
        return y.astype(int), None

    def log_likelihood(self, outputs: Array, y: Array) -> Float[Array, " rows"]:
        """Each row's log-likelihood."""
        return -optax.softmax_cross_entropy(outputs, jax.nn.one_hot(y, self.num_classes, dtype=outputs.dtype))

    def loss(self, outputs: Array, y: Array) -> Float[Array, ""]:
        """Cross-entropy, −log softmax(outputs)[y]."""
        return -self.log_likelihood(outputs, y).mean()

    def score(self, outputs: Array, y: Array, weights: Array) -> Float[Array, ""]:
        """The log of the held-out Brier score, which overconfidence harms less than it does cross-entropy."""
        errors = jax.nn.softmax(outputs) - jax.nn.one_hot(y, self.num_classes, dtype=outputs.dtype)
        return jnp.log(jnp.average((errors**2).sum(-1), weights=weights) + 1e-3)

    def calibrate(self, outputs: Array, y: Array, weights: Array) -> Float[Array, ""]:
        """The inverse temperature (Guo et al., 2017): exp of its log's posterior mean, under the prior N(0, ½²)."""
        logs = jnp.linspace(-2.5, 1.5, 41)
        evidence = jax.lax.map(lambda log: (weights * self.log_likelihood(jnp.exp(log) * outputs, y)).sum(), logs)
        return jnp.exp((jax.nn.softmax(evidence - 2 * logs**2) * logs).sum())

    def mixture(self, outputs: Array, calibration: Array | None, scaler: None) -> CategoricalMixture:
        """The prediction of members' ``outputs``."""
        return unchecked(CategoricalMixture, logits=outputs if calibration is None else calibration * outputs)


Task = Regression | Classification


def _moments(outputs: Array, axis: int = -1) -> tuple[Array, Array]:
    mean, log_variance = jnp.split(outputs, 2, axis)
    return mean, jnp.clip(log_variance, -18, 18)


def _deviance(mean: Array, log_variance: Array, y: Array) -> Array:
    return (y - mean) ** 2 * jnp.exp(-log_variance) + log_variance


def _fit_noise(slope: Any, squares: Array, log_variance: Array, weights: Array) -> tuple[Array, Array]:
    """For each target, the best intercept for ``slope`` · log-variance, and the mean deviance with it."""
    share = (weights / weights.sum())[:, None]
    intercept = jnp.log((share * (squares + 1e-12) * jnp.exp(-jnp.atleast_2d(slope) * log_variance)).sum(0))
    return intercept, intercept + slope * (share * log_variance).sum(0)
