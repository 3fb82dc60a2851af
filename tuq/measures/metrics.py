"""Scores that judge predictions and their uncertainty. Each is a mean over all rows, unless it says otherwise.

A ``prediction`` is what a model's ``predict`` returns. Where only its mean is needed, an array of values or of class
probabilities does as well.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array, Float

from tuq.core.checks import nan_unless, require, require_count
from tuq.core.sorting import ascending_order
from tuq.intervals.interval import Interval
from tuq.measures.arguments import matching, mean_of, probabilities_of, proper_share
from tuq.measures.imprecise import Band, Contaminated
from tuq.measures.mixtures import NormalMixture, is_class, is_label, of_class
from tuq.measures.protocols import Prediction, provides

Score = Float[Array, ""]


def nll(prediction: Any, y: Any) -> Score:
    """The negative log-likelihood, −log p(y), in nats.

    >>> print(f"{nll([[0.5, 0.5]], [1]):.3f}")
    0.693
    """
    if provides(prediction, Prediction):
        shape = jnp.shape(prediction.mean)
        return -prediction.log_prob(matching(y, shape[:-1] if jnp.asarray(y).ndim < len(shape) else shape)).mean()
    return -jnp.log(_chances(prediction, y)[1]).mean()


def rmse(prediction: Any, y: Any) -> Score:
    """The root of the mean of (mean − y)².

    >>> print(rmse([1.0, 2.0], [4.0, -1.0]))
    3.0
    """
    mean = mean_of(prediction)
    return _rmse(mean, matching(y, mean.shape))


def accuracy(prediction: Any, y: Any) -> Score:
    """The share of rows whose likeliest class is ``y``.

    >>> print(accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1]))
    0.5
    """
    return _correct(*_chances(prediction, y), jnp.asarray(y)).mean()


def brier_score(prediction: Any, y: Any) -> Score:
    """Σ_c (p_c − 1[y = c])², from 0 to 2 (Brier, 1950). With two classes that is twice the score of one alone.

    >>> print(brier_score([[0.75, 0.25]], [0]))
    0.125
    """
    return _brier_score(_chances(prediction, y)[0], jnp.asarray(y, float))


def calibration_error(prediction: Any, y: Any, bins: int = 15) -> Score:
    """Σ_b (share of rows in b)·|accuracy − confidence|, over equal bins (lower, upper] of the top probability.

    This is the expected calibration error of Naeini et al. (2015).

    >>> print(calibration_error([[0.75, 0.25]] * 2, [0, 1]))
    0.25
    """
    require_count(bins, "bins")
    probabilities, chance = _chances(prediction, y)
    return _calibration_error(probabilities, _correct(probabilities, chance, jnp.asarray(y)), bins)


def crps(prediction: Any, y: Any) -> Score:
    """The continuous ranked probability score E|X − y| − ½·E|X − X′|, exact for mixtures of normal distributions.

    The form is Gneiting and Raftery's (2007). A set of distributions is scored at its centre.

    >>> print(f"{crps(NormalMixture([0.0], [1.0]), 0.0):.4f}")
    0.2337
    """
    means, variances, shares = _normals(prediction)
    return _crps(means, variances, shares, matching(y, means.shape[1:]))


def coverage(region: Any, y: Any) -> Score:
    """The share of rows where ``y`` lies in an ``Interval``, or in a set given as one boolean per class.

    >>> print(coverage(Interval([0, 0], [1, 1]), [1, 2]), coverage([[True, False]], [0]))
    0.5 1.0
    """
    if isinstance(region, Interval):
        return _coverage(region, matching(y, region.shape))
    sets = jnp.asarray(region, float)
    return of_class(sets, matching(y, sets.shape[:-1])).mean()


def width(region: Any) -> Score:
    """The length of an ``Interval``, or the number of classes in a set.

    >>> print(width(Interval([0, 0], [1, 2])), width([[True, True, False]]))
    1.5 2.0
    """
    return (region.width if isinstance(region, Interval) else jnp.asarray(region, float).sum(-1)).mean()


def interval_score(interval: Interval, y: Any, coverage: Any = 0.9) -> Score:
    """Winkler's (1972) score: the width, plus 2 / (1 − ``coverage``) times the distance by which ``y`` lies outside.

    >>> print(interval_score(Interval(0, 1), 2.0, coverage=0.5))
    5.0
    """
    return _interval_score(interval, matching(y, interval.shape), proper_share(coverage, "coverage"))


def auroc(scores: Any, positives: Any) -> Score:
    """The chance that a positive row scores above a negative one, with ties as half. NaN unless both kinds occur.

    This is the area under the ROC curve (Hanley and McNeil, 1982).

    >>> print(auroc([0.1, 0.4, 0.4, 0.8], [False, False, True, True]))
    0.875
    """
    return _auroc(*_ranked(scores, positives, "positives"))


def accuracy_against_rejection(uncertainty: Any, correct: Any) -> Float[Array, " rows"]:
    """Element k is the accuracy once the k most uncertain rows are rejected. Rows that tie go in equal parts.

    >>> print(accuracy_against_rejection([0.9, 0.1, 0.5, 0.5], [False, True, True, False])[::2])
    [0.5  0.75]
    """
    return _rejection(*_ranked(uncertainty, correct, "correct"))


def _chances(prediction: Any, y: Any) -> tuple[Array, Array]:
    """The probabilities of all classes, and of the true one, which is NaN for a bad label."""
    probabilities = probabilities_of(prediction)
    return probabilities, of_class(probabilities, matching(y, probabilities.shape[:-1]))


def _ranked(scores: Any, flags: Any, name: str) -> tuple[Array, Array, Array]:
    """The scores and flags as vectors, and the order of the scores."""
    scores = jnp.asarray(scores, float)
    flags = matching(flags, scores.shape, name)
    known, boolean = ~jnp.isnan(scores), (flags == 0) | (flags == 1)
    require(known, "scores must not be NaN", score=scores)
    require(boolean, f"{name} must be true or false", **{name: flags})
    return scores.ravel(), nan_unless(known & boolean, flags).ravel(), ascending_order(scores.ravel())


def _normals(prediction: Any) -> tuple[Array, Array, Array]:
    """The means, variances and shares of the normal distributions that make up a prediction's centre."""
    if isinstance(prediction, NormalMixture):
        shares, means, variances = prediction.normals()
        return means, variances, shares
    if isinstance(prediction, Band):
        return _normals(prediction.centre)
    if not isinstance(prediction, Contaminated):
        raise ValueError(f"crps needs a mixture of normal distributions, but got {type(prediction).__name__}")
    *first, precise = _normals(prediction.precise)
    *second, imprecise = _normals(prediction.imprecise)
    means, variances = map(jnp.concatenate, zip(first, second, strict=True))
    return means, variances, jnp.concatenate([prediction.weight * precise, (1 - prediction.weight) * imprecise])


@jax.jit
def _rmse(mean: Array, y: Array) -> Score:
    return jnp.sqrt(((mean - y) ** 2).mean())


@jax.jit
def _correct(probabilities: Array, chance: Array, y: Array) -> Array:
    return nan_unless(~jnp.isnan(chance), probabilities.argmax(-1) == y)


@jax.jit
def _brier_score(probabilities: Array, y: Array) -> Score:
    errors = probabilities - is_class(y, probabilities.shape[-1])
    return nan_unless(is_label(y, probabilities.shape[-1]), (errors**2).sum(-1)).mean()


@jax.jit(static_argnums=2)
def _calibration_error(probabilities: Array, correct: Array, bins: int) -> Score:
    confidence = probabilities.max(-1).ravel()
    place = jnp.clip(jnp.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    return jnp.abs(jax.ops.segment_sum(correct.ravel() - confidence, place, bins)).sum() / len(confidence)


@jax.jit
def _crps(means: Array, variances: Array, shares: Array, y: Array) -> Score:
    tiny = jnp.finfo(means.dtype).tiny

    def distance(mean: Array, variance: Array) -> Array:
        """E|X − Y| in each row, for X from the mixture and a normal Y."""
        gap, spread = means - mean[None], jnp.sqrt(2 * jnp.maximum(variances + variance[None], tiny))
        each = gap * erf(gap / spread) + spread / np.sqrt(np.pi) * jnp.exp(-((gap / spread) ** 2))
        return (shares * each).sum(0)

    within = jax.lax.map(lambda member: distance(*member), (means, variances))
    return (distance(y, jnp.zeros_like(y)) - (shares * within).sum(0) / 2).mean()


@jax.jit
def _coverage(interval: Interval, y: Array) -> Score:
    return nan_unless(~jnp.isnan(interval.width + y), (interval.lower <= y) & (y <= interval.upper)).mean()


@jax.jit
def _interval_score(interval: Interval, y: Array, coverage: Array) -> Score:
    outside = jnp.maximum(interval.lower - y, 0) + jnp.maximum(y - interval.upper, 0)
    return (interval.width + 2 / (1 - coverage) * outside).mean()


def _tied(scores: Array, flags: Array, order: Array) -> tuple[Array, Array, Array]:
    """``flags`` in the order of ``scores``, and for each the first and last place of the rows that tie with it."""
    scores, flags = scores[order], flags[order]
    places, differs = jnp.arange(len(scores)), scores[1:] != scores[:-1]
    first = jax.lax.cummax(jnp.where(jnp.append(True, differs), places, 0))
    last = jax.lax.cummin(jnp.where(jnp.append(differs, True), places, len(scores)), reverse=True)
    return flags, first, last


@jax.jit
def _auroc(scores: Array, positives: Array, order: Array) -> Score:
    positives, first, last = _tied(scores, positives, order)
    negatives = jnp.cumulative_sum(positives == 0, include_initial=True)
    beaten = (negatives[first] + negatives[last + 1]) / (2 * negatives[-1])
    return (positives * beaten).sum() / positives.sum()


@jax.jit
def _rejection(uncertainty: Array, correct: Array, order: Array) -> Array:
    correct, first, last = _tied(uncertainty, correct, order)
    hits, kept = jnp.cumulative_sum(correct == 1, include_initial=True), jnp.arange(1, len(correct) + 1)
    expected = hits[first] + (hits[last + 1] - hits[first]) * ((kept - first) / (last + 1 - first))
    return nan_unless(~jnp.isnan(correct).any(), (expected / kept)[::-1])
