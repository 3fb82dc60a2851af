"""Split conformal prediction on top of any total: intervals in regression, and sets in classification."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tuq.core.checks import is_traced, nan_unless, require
from tuq.core.pytrees import pytree, static, unchecked
from tuq.core.sorting import ascending
from tuq.intervals.interval import Interval, between
from tuq.measures.arguments import is_array, proper_share
from tuq.measures.held_out import Rows, centre_of, for_each_target, held_out_rows, mean_and_parts, positive, weights_for
from tuq.measures.mixtures import of_class
from tuq.measures.protocols import Decomposition
from tuq.measures.weights import Weights, as_weights, weighted
from tuq.sets.probabilities import surprise

MOST_FIT_ROWS = 20_000
_FIT_SHARE = 0.2
_FEWEST_FOR_SKEW = 15
_SKEW_EVIDENCE = 5.0  # In nats. Few samples of symmetric noise have as much.


class Skew(NamedTuple):
    """Errors fall off from ``mode`` on the scale ``below`` to one side, and ``above`` to the other."""

    mode: Array
    below: Array
    above: Array

    @staticmethod
    def none(shape: tuple[int, ...]) -> "Skew":
        """Symmetry around zero."""
        return Skew(jnp.zeros(shape), jnp.ones(shape), jnp.ones(shape))

    def distance(self, errors: Array) -> Array:
        """How far each row's error lies from the mode, on the scale of its side."""
        mode, below, above = (part[None] for part in self)
        return jnp.maximum((errors - mode) / above, (mode - errors) / below)

    def within(self, distance: Array) -> tuple[Array, Array]:
        """The least and the greatest error within ``distance``."""
        return self.mode - distance * self.below, self.mode + distance * self.above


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
        by_imprecision: Whether α₂ weighs an interval network's half-width, squared in regression, in place of its EU.
            Files of format 1 were calibrated so.
    """

    alphas: tuple[Array, Array]
    skew: tuple[Array, Array, Array]
    scores: Array
    classes: int = static()
    scaled: bool = static()
    symmetric: bool = static()
    total: Callable[[Any], Array] | None = static()
    by_imprecision: bool = static(default=False)

    @property
    def weights(self) -> Weights:
        """α₁ and α₂ of the total."""
        return unchecked(Weights, aleatoric=self.alphas[0], epistemic=self.alphas[1])

    def decompose(self, prediction: Any) -> Decomposition:
        """α₁·AU and α₂·EU, whose sum is the calibrated total."""
        if self.total is not None:
            raise ValueError("a total of your own has no parts: give calibrate weights instead")
        return weighted(self._mean_and_parts(prediction)[1], self.weights)

    def interval(self, prediction: Any, coverage: Any = 0.9) -> Interval:
        """Intervals that hold a new row's target with probability at least ``coverage``: centre + √TU·[a, b].

        Where the errors are so skewed that this leaves out the mean, the interval is stretched to hold it.
        """
        if self.classes:
            raise ValueError("this is a calibration of class probabilities: call prediction_set")
        mean, parts = self._mean_and_parts(prediction)
        targets = self.scores.shape[1:]
        if mean.shape[mean.ndim - len(targets) :] != targets:
            raise ValueError(f"predictions must end in the targets' shape {targets}, but have shape {mean.shape}")
        total = _total(prediction, parts, self.weights, self.total)
        centre = mean if self.symmetric else centre_of(prediction, mean)
        return _interval(mean, centre, total, Skew(*self.skew), conformal_bound(self.scores, coverage))

    def prediction_set(self, prediction: Any, coverage: Any = 0.9, allow_empty: bool = True) -> Bool[Array, "..."]:
        """One boolean per class: sets that hold a new row's class with probability at least ``coverage``.

        Where a model is right more often than ``coverage`` asks, its least certain rows get empty sets. Without
        ``allow_empty`` they get the likeliest class. Under ``jit`` a bad row gets every class.
        """
        if not self.classes:
            raise ValueError("this is a calibration of real values: call interval")
        mean, parts = self._mean_and_parts(prediction)
        if mean.shape[-1:] != (self.classes,):
            raise ValueError(f"predictions must have {self.classes} classes last, but have shape {mean.shape}")
        total = _total(prediction, parts, self.weights, self.total) if self.scaled else None
        return _prediction_set(mean, total, conformal_bound(self.scores, coverage), allow_empty)

    def _mean_and_parts(self, prediction: Any) -> tuple[Array, Decomposition]:
        mean, parts = mean_and_parts(prediction, bool(self.classes))
        if self.by_imprecision and not is_array(prediction):
            return mean, Decomposition(parts.aleatoric, prediction.imprecision ** (1 if self.classes else 2))
        return mean, parts


def calibrate(prediction: Any, y: Any, total: Any = None, *, symmetric: bool = False) -> Calibration:
    """Calibrate any model on its ``prediction`` for rows that it did not train on, which are on the first axis.

    This is split conformal prediction (Papadopoulos et al., 2002; Lei et al., 2018, arXiv:1604.04173): a region holds
    each y whose score is at most the ⌈(n + 1)·coverage⌉-th of the n held-out scores.

    In regression about a fifth of the rows fit the weights, as ``fit_weights`` does, and any skew of the noise. The
    others give the scores |y − centre| / √TU, so coverage holds in finite samples that are exchangeable with the new
    rows. Each target is calibrated alone. In classification the score is −p(y), which gives the smallest sets (Sadinle
    et al., 2019). It does not depend on the weights, so every row serves both.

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
            factor = positive((rows.loss / positive(weighted(rows.parts, weights).total)).mean(0, where=~rows.wild()))
            factor = jnp.minimum(factor, 1 / jnp.sqrt(jnp.finfo(factor.dtype).tiny))
            weights = jax.tree.map(lambda alpha: factor * alpha, weights)
            total = weighted(rows.parts, weights).total
        errors = (rows.y - (rows.mean if symmetric else rows.centre)) / jnp.sqrt(positive(total))
        if len(fit) and not symmetric:
            skew = for_each_target(fit_skew, jnp.where(rows.at(fit).wild(), 0, errors[fit]))
        scores = skew.distance(errors)
    return weights, skew, jnp.where(jnp.isnan(scores).any(0), jnp.nan, scores[scoring])


def _class_scores(probabilities: Array, total: Array | None) -> Array:
    return -probabilities if total is None else surprise(probabilities) / jnp.maximum(total, 1e-30)[..., None]


@jax.jit
def _interval(mean: Array, centre: Array, total: Array, skew: Skew, bound: Array) -> Interval:
    lower, upper = (jnp.broadcast_to(error, total.shape) * jnp.sqrt(positive(total)) for error in skew.within(bound))
    # Rows whose score ties with the bound must stay inside, however the way back from a score rounds.
    padding = 4 * jnp.finfo(centre.dtype).eps * (jnp.abs(centre) / 4 + jnp.abs(lower) + jnp.abs(upper))
    return between(jnp.minimum(centre + (lower - padding), mean), jnp.maximum(centre + (upper + padding), mean))


@jax.jit
def _prediction_set(probabilities: Array, total: Array | None, bound: Array, allow_empty: Any) -> Array:
    likeliest = probabilities == probabilities.max(-1, keepdims=True)
    ties = 4 * jnp.finfo(bound.dtype).eps * jnp.abs(bound)
    return ~(_class_scores(probabilities, total) > bound + ties) | (likeliest & jnp.logical_not(allow_empty))


def split_rows(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that fit a total, and those that give scores. Both are spread over all the rows, which may be sorted."""
    step = next(step for step in itertools.count(round(0.618 * count)) if math.gcd(step, count) == 1)
    order, fitting = np.arange(count) * step % count, count - _scoring_count(count)
    return order[:fitting], order[fitting:]


def conformal_bound(scores: Array, coverage: Any) -> Array:
    """The ⌈(n + 1)·coverage⌉-th of n sorted ``scores``, on the first axis. Raises if there are too few."""
    count = len(scores)
    rank = _rank(count, proper_share(coverage, "coverage"))
    if not is_traced(rank) and rank > count:
        scores_needed, rows = needed(coverage)
        more = f" (from {rows} held-out rows, if some fit the total)" if rows > scores_needed else ""
        raise ValueError(
            f"too few calibration rows: coverage {coverage:g} needs {scores_needed}{more}, but there are {count}"
        )
    return jnp.where(rank <= count, scores[jnp.clip(rank, 1, count).astype(int) - 1], jnp.nan)


def needed(coverage: Any) -> tuple[int, int]:
    """The fewest scores that support ``coverage``, and the fewest rows that ``split_rows`` gets them from.

    >>> needed(0.9), needed(0.99)
    ((9, 9), (99, 118))
    """
    least = max(math.ceil(1 / (1 - float(_lowered(coverage)))) - 1, 1)
    return least, next(rows for rows in itertools.count(least) if _scoring_count(rows) >= least)


def _scoring_count(rows: int) -> int:
    """One short of a multiple of ten, scores meet 80% and 90% without rounding up, which would widen intervals."""
    if rows < 20:
        return rows
    return 10 * min(round((max(rows * (1 - _FIT_SHARE), rows - MOST_FIT_ROWS) + 1) / 10), rows // 10) - 1


def _rank(count: int, coverage: Any) -> Any:
    return (np if isinstance(coverage, float) else jnp).ceil((count + 1) * _lowered(coverage))


def _lowered(coverage: Any) -> Any:
    """Just below ``coverage``, so that the rounding of a number such as 0.8 adds no rank."""
    return coverage * (1 - 2 * np.finfo(float if isinstance(coverage, float) else coverage.dtype).eps)


def fit_skew(errors: Float[Array, " rows"]) -> Skew:
    """The asymmetric Laplace distribution of ``errors``, or symmetry unless they clearly favour it.

    Unlike a fit by moments, it does not take heavy tails for skew.
    """
    count, symmetric = len(errors), Skew.none(())
    if count < _FEWEST_FOR_SKEW:
        return symmetric
    size = positive(jnp.abs(errors).mean())

    def roots(mode: Array) -> Array:
        """The root of the summed distance on each side. One typical row on each keeps both scales from zero."""
        gaps = errors / size - mode
        return jnp.sqrt(jnp.stack([jnp.maximum(-gaps, 0).sum(), jnp.maximum(gaps, 0).sum()]) + 1)

    modes = jnp.linspace(-2, 2, 81)
    sides = jax.lax.map(roots, modes)
    gains = count * jnp.log(2 * (count + 2) / sides.sum(1) ** 2)  # The log-likelihood, less that of symmetry.
    shares = jax.nn.softmax(gains)
    sides = (shares[:, None] * sides).sum(0)
    fitted = Skew(size * (shares * modes).sum(), *sides / sides.mean())
    return jax.tree.map(lambda own, plain: jnp.where(gains.max() > _SKEW_EVIDENCE, own, plain), fitted, symmetric)
