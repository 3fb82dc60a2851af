"""Precise predictions: equal mixtures over an ensemble's members or a posterior's draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Shaped

from tuq.core.checks import is_broken, nan_unless, require
from tuq.core.fusion import average, greatest
from tuq.core.pytrees import assign, pytree, static, unchecked
from tuq.intervals.rounding import finite
from tuq.measures.arguments import is_array
from tuq.measures.decomposition import Decomposition, decompose_members
from tuq.sets.members import over_members
from tuq.sets.probabilities import distributions, surprise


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
        """The law of total variance: the mean of the variances, and the variance of the means."""
        offsets = self.means - self.means[0]
        return Decomposition(average(self.variances), average((offsets - average(offsets)) ** 2))

    def log_prob(self, y: Any) -> Array:
        """The log-density of each row at ``y``."""
        each = norm.logpdf(jnp.asarray(y)[..., None], *self._components())
        return jax.nn.logsumexp(each.sum(-2) if self.joint else each, -1) - jnp.log(len(self.means))

    def cdf(self, y: Any) -> Array:
        """The probability of a value up to ``y``, for each target."""
        return norm.cdf(jnp.asarray(y)[..., None], *self._components()).mean(-1)

    def shifted(self, offset: Array) -> "NormalMixture":
        """The same mixture with ``offset`` added to every mean."""
        return unchecked(NormalMixture, means=self.means + offset, variances=self.variances, joint=self.joint)

    def _components(self) -> tuple[Array, Array]:
        return jnp.moveaxis(self.means, 0, -1), jnp.sqrt(jnp.moveaxis(self.variances, 0, -1))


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
        """Expected entropy and mutual information."""
        return over_members(lambda logits: decompose_members(jax.nn.softmax(logits)), self.logits)

    def log_prob(self, y: Any) -> Array:
        """The log-probability of each row's class ``y``."""
        return of_class(self._log_mean(), y)

    @jax.jit
    def _log_mean(self) -> Float[Array, "*batch classes"]:
        each = jax.nn.log_softmax(self.logits)
        peak = jax.lax.stop_gradient(finite(greatest(each)))
        mean = average(jnp.exp(each - peak))
        return jnp.where(mean == 0, -jnp.inf, peak + jnp.log(jnp.where(mean == 0, 1, mean)))


def as_prediction(value: Any, shape: tuple[int, ...] | None) -> Any:
    """Accept an array of class probabilities of this ``shape``, or members' first. Regression has no ``shape``."""
    if not is_array(value):
        return value
    if shape is None:
        raise ValueError("in regression, predict must return a prediction such as tuq.NormalMixture, not an array")
    members = distributions(value, "probabilities")
    if shape not in (members.shape, members.shape[1:]):
        raise ValueError(f"probabilities must have shape {shape}, after any members, but have shape {members.shape}")
    return unchecked(CategoricalMixture, logits=-surprise(members if members.ndim > len(shape) else members[None]))


def is_label(y: Any, classes: int, name: str = "y", ignored: Any = False) -> Any:
    """Whether each ``y`` is one of 0 … classes − 1, or ``ignored``. Raises where it is known not to be."""
    with np.errstate(invalid="ignore"):
        valid = ignored | ((y >= 0) & (y < classes) & (y * 1 % 1 == 0))
    require(valid, f"{name} must hold whole numbers from 0 to {classes - 1}", **{name: y})
    return valid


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
    return jnp.where(valid, jnp.where(y[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(-1), jnp.nan), valid
