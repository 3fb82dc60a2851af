"""The paper's Proposal I: TU = α₁·AU + α₂·EU, and its four rules for the weights."""

from collections.abc import Collection
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tuq.core.checks import nan_unless, require
from tuq.core.fusion import greatest, least
from tuq.core.pytrees import assign, pytree, unchecked
from tuq.intervals.interval import Interval
from tuq.measures.arguments import as_prediction, is_array
from tuq.measures.decomposition import decompose
from tuq.measures.imprecise import SetPrediction
from tuq.measures.protocols import (
    Bounded,
    Credal,
    Decomposition,
    MemberMeans,
    MemberProbabilities,
    Prediction,
    provides,
)
from tuq.sets.members import of_members

_MOST_SENSITIVITY = 100.0


class _Ends(Protocol):
    lower: Array
    upper: Array


@pytree
class Weights:
    """α₁ on AU and α₂ on EU: two numbers, or two for each row.

    Weights that you supply must meet the paper's condition: neither is negative, and α₁ + α₂ > 1. That alone does not
    make TU ≥ max(AU, EU). The four rules do, since they make both weights at least 1.

    >>> Weights(0.5, 0.5)
    Traceback (most recent call last):
    ValueError: weights must be finite, not negative, and sum to more than 1, but aleatoric = 0.5 and epistemic = 0.5
    """

    aleatoric: Array
    epistemic: Array

    def __init__(self, aleatoric: Any, epistemic: Any) -> None:
        with jax.ensure_compile_time_eval():
            aleatoric, epistemic = jnp.broadcast_arrays(jnp.asarray(aleatoric, float), jnp.asarray(epistemic, float))
            valid = _meets_condition(aleatoric, epistemic)
        rule = "weights must be finite, not negative, and sum to more than 1"
        require(valid, rule, aleatoric=aleatoric, epistemic=epistemic)
        assign(self, aleatoric=nan_unless(valid, aleatoric), epistemic=nan_unless(valid, epistemic))

    @property
    def meets_condition(self) -> Array:
        """Whether α₁ + α₂ > 1. Fitted weights set a scale, so they need not meet it."""
        return _meets_condition(self.aleatoric, self.epistemic)

    @staticmethod
    def from_sensitivity(scores: Any) -> "Weights":
        """α₁ / α₂ = (the error's growth with noise) / (its growth with removal), with the smaller weight at 1.

        ``scores`` are one model's from ``sweep``, or its errors of shape (noise, removed) or (noise, removed, seeds).
        Each growth is from the first to the last level of one knob, with the other at its first, on equally noisy test
        targets. The larger weight stops at 100, which is its value if only one knob hurts.

        >>> weights = Weights.from_sensitivity([[1.0, 2.0], [4.0, 5.0]])
        >>> print(weights.aleatoric, weights.epistemic)
        3.0 1.0
        """
        errors = jnp.asarray(getattr(scores, "noisy_error", scores), float)
        if errors.ndim not in (2, 3) or min(errors.shape[:2]) < 2:
            raise ValueError(f"scores need two levels each of noise and removal, but have shape {errors.shape}")
        errors = jnp.nanmean(jnp.atleast_3d(errors), -1)
        growth = jnp.maximum(jnp.stack([errors[-1, 0], errors[0, -1]]) - errors[0, 0], 0)
        require(jnp.isfinite(growth).all(), "the errors at the ends of both knobs must be finite", growth=growth)
        growth = jnp.where(growth.max() == 0, 1, jnp.maximum(growth, growth.max() / _MOST_SENSITIVITY))
        return Weights(*growth / growth.min())

    @staticmethod
    def from_crednn(prediction: Any) -> "Weights":
        """α₁ = 1 and α₂ = 1 + H* − H_*, for a set of distributions or a prediction that has one.

        >>> import tuq
        >>> print(f"{Weights.from_crednn(tuq.CredalSet([0, 0], [1, 1])).epistemic:.3f}")  # 1 + ln 2
        1.693
        """
        sets = prediction.distributions if isinstance(prediction, SetPrediction) else _credal_set(prediction)
        if is_array(sets) or provides(sets, Prediction):
            raise ValueError(f"the CredNN rule needs a set of distributions, but got {type(prediction).__name__}")
        return _with_imprecision(decompose(sets).epistemic)

    @staticmethod
    def from_inn(prediction: Any, scale: Any = None) -> "Weights":
        """α₁ = 1 and α₂ = 1 + upper − lower, for an ``Interval`` or an interval model's prediction.

        In regression the width is divided by ``scale``, the standard deviation of the training targets. In
        classification it is the widest of the classes' probability intervals.

        >>> print(Weights.from_inn(Interval(10, 13), scale=2).epistemic)
        2.5
        """
        bounds = prediction.bounds if provides(prediction, Bounded) else prediction
        if isinstance(bounds, Interval):
            return _with_imprecision(_unit_free(bounds.width, scale))
        credal = _credal_set(prediction)
        if not provides(credal, _Ends):
            raise ValueError(f"the INN rule needs .bounds or .credal_set, but {type(prediction).__name__} has neither")
        return _with_imprecision((credal.upper - credal.lower).max(-1))

    @staticmethod
    def from_ensemble(prediction: Any, scale: Any = None) -> "Weights":
        """α₁ = 1 and α₂ = 1 + highest − lowest prediction, for a mixture or an array of members' probabilities.

        In regression the range of the means is divided by ``scale``, the standard deviation of the training targets.
        In classification it is the widest range of any class's probability.

        >>> print(Weights.from_ensemble([[0.25, 0.75], [0.75, 0.25]]).epistemic)
        1.5
        """
        if provides(prediction, MemberMeans) and not provides(prediction, MemberProbabilities):
            return _with_imprecision(_unit_free(_range(prediction.means), scale))
        members = as_prediction(prediction, "members")
        if not provides(members, MemberProbabilities):
            raise ValueError(f"the ensemble rule needs a prediction with members, but got {type(prediction).__name__}")
        return _with_imprecision(of_members(_widest_range, members.probabilities, "probabilities"))


def weighted_total(parts: Any, weights: Any) -> Array:
    """TU = α₁·AU + α₂·EU for each row, the paper's equation (15).

    ``parts`` is a ``Decomposition`` or anything that ``decompose`` takes. ``weights`` is ``Weights`` or a pair.

    >>> print(weighted_total(Decomposition(aleatoric=2.0, epistemic=1.0), (1, 3)))
    5.0
    """
    return weighted(parts, weights).total


def weighted(parts: Any, weights: Any) -> Decomposition:
    """α₁·AU and α₂·EU."""
    parts = parts if isinstance(parts, Decomposition) else decompose(parts)
    weights = as_weights(weights)
    aleatoric, epistemic = jnp.asarray(parts.aleatoric, float), jnp.asarray(parts.epistemic, float)
    valid = ~jnp.logical_or(*jnp.broadcast_arrays(aleatoric < 0, epistemic < 0))
    require(valid, "uncertainties must not be negative", aleatoric=aleatoric, epistemic=epistemic)
    pairs = (weights.aleatoric, aleatoric), (weights.epistemic, epistemic)
    return Decomposition(*(jnp.multiply(*jnp.broadcast_arrays(a, nan_unless(valid, part))) for a, part in pairs))


def as_weights(weights: Any) -> Weights:
    """Accept a pair in place of ``Weights``."""
    if isinstance(weights, Weights):
        return weights
    if not is_array(weights) or not isinstance(weights, Collection) or len(weights) != 2:
        raise ValueError(f"weights must be Weights or a pair (aleatoric, epistemic), but is {weights!r}")
    return Weights(*weights)


def _credal_set(prediction: object) -> Any:
    return prediction.credal_set if provides(prediction, Credal) else prediction


def _meets_condition(aleatoric: Array, epistemic: Array) -> Array:
    total = aleatoric + epistemic
    return (aleatoric >= 0) & (epistemic >= 0) & (total > 1) & jnp.isfinite(total)


@jax.jit
def _range(members: Array) -> Array:
    return greatest(members) - least(members)


def _widest_range(probabilities: Array) -> Array:
    return _range(probabilities).max(-1)


def _with_imprecision(imprecision: Array) -> Weights:
    return unchecked(Weights, aleatoric=jnp.ones_like(imprecision), epistemic=1 + jnp.maximum(imprecision, 0))


def _unit_free(width: Array, scale: Any) -> Array:
    if scale is None:
        raise ValueError("in regression the rule needs scale, the standard deviation of the training targets")
    scale = jnp.asarray(scale, float)
    require(scale >= 0, "scale must not be negative", scale=scale)
    unit = nan_unless(scale >= 0, jnp.where(scale == 0, 1, scale))  # A constant target has no unit to remove.
    return jnp.divide(*jnp.broadcast_arrays(width, unit))
