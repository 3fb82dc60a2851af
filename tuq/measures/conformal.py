"""Split conformal prediction on top of any total: intervals in regression, and sets in classification."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from tuq.core.checks import nan_unless, require
from tuq.core.pytrees import pytree, static, unchecked
from tuq.core.sorting import ascending
from tuq.intervals.interval import Interval, between
from tuq.measures.arguments import is_array
from tuq.measures.calibration import for_each_target, positive, weights_for
from tuq.measures.decomposition import Decomposition
from tuq.measures.held_out import Rows, centre_of, held_out_rows, read
from tuq.measures.mixtures import of_class
from tuq.measures.ranks import MOST_FIT_ROWS, conformal_bound, split_rows
from tuq.measures.skew import Skew, fit_skew
from tuq.measures.weights import Weights, as_weights, weighted
from tuq.sets.probabilities import surprise


@pytree
class Calibration:
    """What ``calibrate`` learned. It serves any coverage.

    Attributes:
        alphas: α₁ and α₂ of the total.
        skew: In regression, the mode of the errors in units of √TU, and their scales below and above it.
        scores: The sorted conformal scores, with rows on the first axis.
        classes: How many classes there are, or 0 in regression.
        scaled: Whether the scores are relative to TU.
        symmetric: Whether intervals are centred on the mean.
        total: Your own function from a prediction to its TU, which takes the place of the weights.
    """

    alphas: tuple[Array, Array]
    skew: tuple[Array, Array, Array]
    scores: Array
    classes: int = static()
    scaled: bool = static()
    symmetric: bool = static()
    total: Callable[[Any], Array] | None = static()

    @property
    def weights(self) -> Weights:
        """α₁ and α₂ of the total."""
        return unchecked(Weights, aleatoric=self.alphas[0], epistemic=self.alphas[1])

    def decompose(self, prediction: Any) -> Decomposition:
        """α₁·AU and α₂·EU, whose sum is the calibrated total."""
        if self.total is not None:
            raise ValueError("a total of your own has no parts: give calibrate weights instead")
        return weighted(read(prediction, bool(self.classes))[1], self.weights)

    def interval(self, prediction: Any, coverage: Any = 0.9) -> Interval:
        """Intervals that hold a new row's target with probability at least ``coverage``: centre + √TU·[a, b]."""
        if self.classes:
            raise ValueError("this is a calibration of class probabilities: call prediction_set")
        mean, parts = read(prediction, classifying=False)
        targets = self.scores.shape[1:]
        if mean.shape[mean.ndim - len(targets) :] != targets:
            raise ValueError(f"predictions must end in the targets' shape {targets}, but have shape {mean.shape}")
        total = _total(prediction, parts, self.weights, self.total)
        centre = mean if self.symmetric else centre_of(prediction, mean)
        return _interval(centre, total, Skew(*self.skew), conformal_bound(self.scores, coverage))

    def prediction_set(self, prediction: Any, coverage: Any = 0.9, allow_empty: bool = True) -> Bool[Array, "..."]:
        """One boolean per class: sets that hold a new row's class with probability at least ``coverage``.

        Where a model is right more often than ``coverage`` asks, its least certain rows get empty sets. Without
        ``allow_empty`` they get the likeliest class. Under ``jit`` a bad row gets every class.
        """
        if not self.classes:
            raise ValueError("this is a calibration of real values: call interval")
        mean, parts = read(prediction, classifying=True)
        if mean.shape[-1:] != (self.classes,):
            raise ValueError(f"predictions must have {self.classes} classes last, but have shape {mean.shape}")
        total = _total(prediction, parts, self.weights, self.total) if self.scaled else None
        return _prediction_set(mean, total, conformal_bound(self.scores, coverage), allow_empty)


def calibrate(prediction: Any, y: Any, total: Any = None, *, symmetric: bool = False) -> Calibration:
    """Calibrate any model on its ``prediction`` for rows that it did not train on, which are on the first axis.

    In regression about a fifth of the rows fit the weights, as ``fit_weights`` does, and any skew of the noise. The
    others give the scores |y − centre| / √TU, so coverage holds in finite samples that are exchangeable with the new
    rows. Each target is calibrated alone. In classification the score is −p(y), which gives the smallest sets. It does
    not depend on the weights, so every row serves both.

    The result has ``.interval(prediction, coverage)``, ``.prediction_set(prediction, coverage)``, the fitted
    ``.weights``, and ``.decompose(prediction)`` for the weighted AU and EU.

    Args:
        prediction: A model's prediction, or an array of point predictions or class probabilities.
        y: The true values or classes.
        total: A total to use as it is: ``Weights``, a pair of them, or a function from a prediction to each row's TU.
            The score in classification is then −log p(y) / TU.
        symmetric: Whether intervals must be centred on the mean. Otherwise they follow any skew, and start from the
            members' means weighted by their precisions. If nothing is left to fit, all rows give scores.

    >>> calibration = calibrate([0.0] * 9, [1, -2, 3, -4, 5, -6, 7, -8, 9], total=(1, 1))
    >>> interval = calibration.interval(100.0, coverage=0.8)
    >>> print(f"{interval.lower:.1f} {interval.upper:.1f}")
    92.0 108.0
    """
    rows, rule = held_out_rows(prediction, y), total if callable(total) else None
    weights = None if total is None else as_weights((1, 1) if rule else total)
    if weights and weights.aleatoric.shape not in ((), rows.y.shape[1:]):
        raise ValueError("weights that differ from row to row must come from a function of the prediction")
    totals = weights and _total(prediction, rows.parts, weights, rule)
    fit, scoring = split_rows(len(rows.y))
    if rows.classifying:
        fit, scoring = np.concatenate([fit, scoring])[:MOST_FIT_ROWS], np.arange(len(rows.y))
    elif symmetric and (weights or is_array(prediction)):
        fit, scoring = fit[:0], np.arange(len(rows.y))
    fitted, skew, scores = _calibrate(rows, totals, fit, scoring, symmetric)
    weights, classes = weights or fitted, rows.mean.shape[-1] if rows.classifying else 0
    alphas, scores = (weights.aleatoric, weights.epistemic), ascending(scores, 0)
    return Calibration(alphas, tuple(skew), scores, classes, total is not None or not classes, symmetric, rule)


def _total(prediction: Any, parts: Decomposition, weights: Weights, rule: Callable[[Any], Array] | None) -> Array:
    if rule is None:
        return weighted(parts, weights).total
    total = jnp.asarray(rule(prediction), float)
    if total.size != parts.aleatoric.size:
        raise ValueError(f"total must return one value per row, {parts.aleatoric.shape}, but returned {total.shape}")
    valid = (total >= 0) & jnp.isfinite(total)
    require(valid, "total must return finite values that are not negative", total=total)
    return nan_unless(valid, total).reshape(parts.aleatoric.shape)


@jax.jit(static_argnums=4)
def _calibrate(rows: Rows, total: Array | None, fit: Array, scoring: Array, symmetric: bool) -> tuple[Any, ...]:
    """The weights where no ``total`` is given, the skew, and the scores of the rows ``scoring``."""
    weights, skew = Weights(1, 1), Skew.none(rows.y.shape[1:])
    if total is None and len(fit):
        weights = weights_for(rows.at(fit))
    if rows.classifying:
        scores = of_class(_class_scores(rows.mean, total), rows.y)
    else:
        if total is None:  # A factor on both weights changes no interval, so every row may help to fit that.
            factor = positive((rows.loss / positive(weighted(rows.parts, weights).total)).mean(0))
            factor = jnp.minimum(factor, 1 / jnp.sqrt(jnp.finfo(factor.dtype).tiny))
            weights = jax.tree.map(lambda alpha: factor * alpha, weights)
            total = weighted(rows.parts, weights).total
        errors = (rows.y - (rows.mean if symmetric else rows.centre)) / jnp.sqrt(positive(total))
        skew = skew if symmetric else for_each_target(fit_skew, errors[fit])
        scores = skew.distance(errors)
    return weights, skew, jnp.where(jnp.isnan(scores).any(0), jnp.nan, scores[scoring])


def _class_scores(probabilities: Array, total: Array | None) -> Array:
    return -probabilities if total is None else surprise(probabilities) / jnp.maximum(total, 1e-30)[..., None]


@jax.jit
def _interval(centre: Array, total: Array, skew: Skew, bound: Array) -> Interval:
    lower, upper = (error * jnp.sqrt(positive(total)) for error in skew.within(bound))
    # Rows whose score ties with the bound must stay inside, however the way back from a score rounds.
    padding = 4 * jnp.finfo(centre.dtype).eps * (jnp.abs(centre) / 4 + jnp.abs(lower) + jnp.abs(upper))
    return between(centre + (lower - padding), centre + (upper + padding))


@jax.jit
def _prediction_set(probabilities: Array, total: Array | None, bound: Array, allow_empty: Any) -> Array:
    likeliest = probabilities == probabilities.max(-1, keepdims=True)
    ties = 4 * jnp.finfo(bound.dtype).eps * jnp.abs(bound)
    return ~(_class_scores(probabilities, total) > bound + ties) | (likeliest & jnp.logical_not(allow_empty))
