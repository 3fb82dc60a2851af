"""Precise predictions: equal mixtures over an ensemble's members or a posterior's draws."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Shaped

from tuq.core.checks import is_broken, nan_unless, require
from tuq.core.fusion import average, greatest, least, summed
from tuq.core.pytrees import assign, pytree, static, unchecked
from tuq.intervals.rounding import finite
from tuq.measures.protocols import Decomposition
from tuq.sets.members import over_members
from tuq.sets.probabilities import entropy_terms


@pytree
class NormalMixture:
    """An equal mixture of normal distributions. Members are on the first axis.

    With ``joint``, the last axis holds several targets of one row, and ``log_prob`` is that of them all together.

    >>> parts = NormalMixture(means=[1.0, 3.0], variances=[9.0, 9.0]).decompose()
    >>> print(parts.aleatoric, parts.epistemic)
    9.0 1.0
    """

    means: Float[Array, "members *batch"]
    variances: Float[Array, "members *batch"]
    joint: bool = static(default=False)

    def __init__(self, means: Any, variances: Any, joint: bool = False) -> None:
        means, variances = jnp.broadcast_arrays(jnp.asarray(means, float), jnp.asarray(variances, float))
        if means.ndim < 1 + joint:
            raise ValueError(f"means needs members on its first axis, but has shape {means.shape}")
        require(jnp.isfinite(means), "means must be finite", means=means)
        require(variances >= 0, "variances must not be negative", variances=variances)
        valid = jnp.isfinite(means) & (variances >= 0)
        assign(self, means=nan_unless(valid, means), variances=nan_unless(valid, variances), joint=joint)

    @property
    def mean(self) -> Array:
        """The predictive mean."""
        return average(self.means)

    @jax.jit
    def decompose(self) -> Decomposition:
        """The law of total variance: AU = E[σ²] and EU = Var[μ] over the members (Depeweg et al., 2018)."""
        offsets = self.means - self.means[:1]
        return Decomposition(average(self.variances), average((offsets - average(offsets)[None]) ** 2))

    def log_prob(self, y: Any) -> Array:
        """The log-density of each row at ``y``."""
        parts = (jnp.log(share) + norm.logpdf(*normal) for share, *normal in self._at(y))
        each = functools.reduce(jnp.logaddexp, parts)
        return jax.nn.logsumexp(each.sum(-2) if self.joint else each, -1) - jnp.log(len(self.means))

    def cdf(self, y: Any) -> Array:
        """The probability of a value up to ``y``, for each target."""
        return sum(share * norm.cdf(*normal) for share, *normal in self._at(y)).mean(-1)  # type: ignore[union-attr]

    def components(self) -> list[tuple[Array, Array, Array]]:
        """The weight, mean and variance of each normal that a member is made of."""
        return [(jnp.ones_like(self.means), self.means, self.variances)]

    def normals(self) -> tuple[Array, Array, Array]:
        """The weights, means and variances of all the members' normals, on the first axis."""
        weights, means, variances = map(jnp.concatenate, zip(*self.components(), strict=True))
        return weights / len(self.means), means, variances

    def shifted(self, offset: Array) -> "NormalMixture":
        """The same mixture with ``offset`` added to every mean."""
        means = self.means + jax.lax.broadcast_to_rank(offset, self.means.ndim)
        return unchecked(type(self), **vars(self) | {"means": means})

    @jax.jit
    def interval_centre(self) -> Array:
        """Σ(μ/σ²) / Σ(1/σ²) over the members. One that fits a region poorly tends to report more noise there."""
        variances, mean = jnp.maximum(self.variances, jnp.finfo(self.means.dtype).tiny), self.mean
        smallest = least(variances)[None]
        shares = jnp.where(variances == smallest, 1, smallest / variances)
        return mean + summed(shares * (self.means - mean[None])) / summed(shares)

    def _at(self, y: Any) -> Iterator[tuple[Array, ...]]:
        """For each component, its weights, ``y``, its means and its deviations at one rank, with members last."""
        y = jnp.asarray(y)[..., None]
        rank = max(y.ndim, self.means.ndim)
        for component in self.components():
            share, means, variances = (jax.lax.broadcast_to_rank(jnp.moveaxis(a, 0, -1), rank) for a in component)
            yield share, jax.lax.broadcast_to_rank(y, rank), means, jnp.sqrt(variances)


@pytree
class TailedMixture(NormalMixture):
    """Members whose noise may be skewed and heavy-tailed. ``means`` and ``variances`` are still each member's own.

    A member is two normals. The rare one has the weight ``share`` and ``ratio`` times the other's variance, and lies
    ``shift`` of the member's deviations above it.
    """

    share: Float[Array, "members *batch"] = dataclasses.field(kw_only=True)
    shift: Float[Array, "members *batch"] = dataclasses.field(kw_only=True)
    ratio: Float[Array, "members *batch"] = dataclasses.field(kw_only=True)

    def components(self) -> list[tuple[Array, Array, Array]]:
        rare, common, gap = self.share, 1 - self.share, self.shift * jnp.sqrt(self.variances)
        narrow = self.variances * (1 - rare * common * self.shift**2) / (common + rare * self.ratio)
        return [(common, self.means - rare * gap, narrow), (rare, self.means + common * gap, narrow * self.ratio)]

    @jax.jit
    def interval_centre(self) -> Array:
        """The mean: a posterior's draws all fit alike."""
        return self.mean


@pytree
class CategoricalMixture:
    """An equal mixture of softmax distributions. Members are on the first axis and classes on the last."""

    logits: Float[Array, "members *batch classes"]

    def __init__(self, logits: Any) -> None:
        logits = jnp.asarray(logits, float)
        if logits.ndim < 2:
            raise ValueError(f"logits needs members first and classes last, but has shape {logits.shape}")
        require(jnp.isfinite(logits.max(-1)), "logits need a finite maximum", logits=logits)
        assign(self, logits=logits)

    @property
    def probabilities(self) -> Float[Array, "members *batch classes"]:
        """Each member's class probabilities."""
        return jax.nn.softmax(self.logits)

    @property
    @jax.jit
    def mean(self) -> Float[Array, "*batch classes"]:
        """The predictive class probabilities."""
        return over_members(lambda logits: average(jax.nn.softmax(logits)), self.logits)

    @jax.jit
    def decompose(self) -> Decomposition:
        """AU = E[H(p)] and EU = H(E[p]) − AU over the members (Depeweg et al., 2018)."""
        return over_members(lambda logits: decompose_members(jax.nn.softmax(logits)), self.logits)

    def log_prob(self, y: Any) -> Array:
        """The log-probability of each row's class ``y``."""
        return of_class(self._log_mean(), y)

    @jax.jit
    def _log_mean(self) -> Float[Array, "*batch classes"]:
        each = jax.nn.log_softmax(self.logits)
        peak = jax.lax.stop_gradient(finite(greatest(each)))
        mean = average(jnp.exp(each - peak[None]))
        return jnp.where(mean == 0, -jnp.inf, peak + jnp.log(jnp.where(mean == 0, 1, mean)))


def decompose_members(probabilities: Float[Array, "members *batch classes"]) -> Decomposition:
    """Expected entropy, and the mutual information between the class and the member."""
    aleatoric = average(entropy_terms(probabilities).sum(-1))
    information = jnp.maximum(entropy_terms(average(probabilities)).sum(-1) - aleatoric, 0)
    agreed = (least(probabilities) == greatest(probabilities)).all(-1) & ~jnp.isnan(aleatoric)
    return Decomposition(aleatoric, jnp.where(agreed, 0, information))


def is_label(y: Any, classes: int, name: str = "y", ignored: Any = False) -> Any:
    """Whether each ``y`` is one of 0 … classes − 1, or ``ignored``. Raises where it is known not to be."""
    with np.errstate(invalid="ignore"):
        valid = ignored | ((y >= 0) & (y < classes) & (y * 1 % 1 == 0))
    require(valid, f"{name} must hold whole numbers from 0 to {classes - 1}", **{name: y})
    return valid


def is_class(y: Array, classes: int) -> Array:
    """One boolean per class, which is true at ``y``."""
    return y[..., None] == jax.lax.broadcast_to_rank(jnp.arange(classes), y.ndim + 1)


def of_class(values: Shaped[Array, "*batch classes"], y: Any) -> Float[Array, "*batch"]:
    """Each row's value for its class ``y``."""
    y = jnp.asarray(y)
    chosen, valid = _of_class(values, y)
    if is_broken(valid):
        is_label(y, values.shape[-1])
    return chosen


@jax.jit
def _of_class(values: Array, y: Array) -> tuple[Array, Array]:
    valid = is_label(y * 1, values.shape[-1])
    return jnp.where(valid, jnp.where(is_class(y, values.shape[-1]), values, 0).sum(-1), jnp.nan), valid
