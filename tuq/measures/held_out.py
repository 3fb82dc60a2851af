"""Any model's predictions for held-out rows, and fitting Proposal I's weights and ContNN's to them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tuq.core.checks import is_traced, nan_unless, require
from tuq.core.outliers import FENCE, SAMPLE_ROWS, quantiles
from tuq.core.pytrees import pytree, static, unchecked
from tuq.measures.arguments import Probabilities, as_prediction, is_array, matching, mean_of
from tuq.measures.decomposition import decompose
from tuq.measures.imprecise import Contaminated
from tuq.measures.mixtures import is_label, of_class
from tuq.measures.protocols import Centred, Decomposition, provides
from tuq.measures.weights import Weights
from tuq.sets.probabilities import surprise

_RATIO_PRIOR = 1.0  # The deviation of the normal prior on log(α₂ / α₁).
_WIDEST_RATIO = 16.0
_GRID, _ZOOMS = 33, 3


@pytree
class Rows:
    """For each row, the predicted value or class probabilities, AU and EU, the truth, and what ``centre_of`` gives."""

    mean: Array
    parts: Decomposition
    y: Array
    centre: Any
    classifying: bool = static()

    @property
    def loss(self) -> Array:
        """What TU should predict: the squared error, or −log p(y)."""
        return surprise(of_class(self.mean, self.y)) if self.classifying else (self.y - self.mean) ** 2

    def wild(self) -> Bool[Array, "rows *targets"]:
        """Whether an error of regression is past the fence, measured both in √(AU + EU) and in √EU.

        The fence is set by the rows whose target is not the median, so a target that is seldom other than 0 has none.
        """
        rows = np.linspace(0, len(self.y) - 1, min(len(self.y), 4 * SAMPLE_ROWS)).round().astype(int)
        off_median = self.y[rows] != quantiles(self.y[rows], True, 0.5)
        variances = jnp.stack([self.parts.total, self.parts.epistemic], 1)
        variances = jnp.maximum(variances / positive(variances.max(0, keepdims=True)), 1e-12)
        errors = jnp.abs(self.y - self.mean)[:, None] / jnp.sqrt(variances)
        return (errors > FENCE * quantiles(errors[rows], off_median[:, None], 0.9)).all(1)

    def decompose(self) -> Decomposition:
        """AU and EU, so that the rows can stand for their prediction."""
        return self.parts

    def interval_centre(self) -> Array:
        """That of their prediction."""
        return self.centre

    def at(self, indices: Any) -> "Rows":
        """These rows alone."""
        return jax.tree.map(lambda values: values[indices], self)


def held_out_rows(prediction: Any, y: Any) -> Rows:
    """Check ``prediction`` against ``y``. The task is classification if the prediction has more axes."""
    y, given = jnp.asarray(y, float), mean_of(prediction)
    if y.ndim == 0:
        raise ValueError("y needs rows on its first axis, but is one number")
    classifying = given.ndim > y.ndim and given.shape[-1] > 1
    if is_array(prediction) and not classifying and not is_traced(given, y):
        _refuse_lone_probabilities(np.asarray(given), np.asarray(y))
    mean, parts = mean_and_parts(prediction, classifying)
    y = matching(y, mean.shape[:-1] if classifying else mean.shape)
    if not classifying:
        return Rows(mean, parts, y, centre_of(prediction, mean), classifying)
    y = nan_unless(is_label(y, mean.shape[-1]), y)
    return Rows(mean.reshape(y.size, -1), jax.tree.map(jnp.ravel, parts), y.ravel(), None, classifying)


def _refuse_lone_probabilities(prediction: np.ndarray, y: np.ndarray) -> None:
    if y.size and np.isin(y, (0, 1)).all() and y.min() < y.max() and ((prediction >= 0) & (prediction <= 1)).all():
        raise ValueError(
            "y holds two classes, but the prediction has one probability per row: "
            "give both, as numpy.stack([1 - p, p], -1)"
        )


def mean_and_parts(prediction: Any, classifying: bool) -> tuple[Array, Decomposition]:
    """A prediction's mean, AU and EU, checked and with one value of each part per row."""
    prediction = as_prediction(prediction, "probabilities" if classifying else "points")
    if isinstance(prediction, Probabilities):
        return prediction.mean_and_parts()
    mean, parts = mean_of(prediction), decompose(prediction)
    aleatoric, epistemic = (
        jnp.broadcast_to(jnp.asarray(part, float), mean.shape[:-1] if classifying else mean.shape)
        for part in (parts.aleatoric, parts.epistemic)
    )
    mean, parts, valid = _sound(mean, aleatoric, epistemic)
    require(valid, "predictions must be finite, and AU and EU not negative", aleatoric=aleatoric, epistemic=epistemic)
    return mean, parts


def centre_of(prediction: object, mean: Array) -> Array:
    """Where a conformal interval starts from."""
    return prediction.interval_centre() if provides(prediction, Centred) else mean


@jax.jit
def _sound(mean: Array, aleatoric: Array, epistemic: Array) -> tuple[Array, Decomposition, Array]:
    valid = jnp.isfinite(mean).all(-1) if mean.ndim > aleatoric.ndim else jnp.isfinite(mean)
    valid &= (aleatoric >= 0) & (epistemic >= 0) & jnp.isfinite(aleatoric + epistemic)
    return nan_unless(valid, mean), Decomposition(nan_unless(valid, aleatoric), nan_unless(valid, epistemic)), valid


def fit_weights(prediction: Any, y: Any) -> Weights:
    """The α₁ and α₂ with which TU best predicts each held-out row's loss. Rows are on the first axis.

    In regression the loss is the squared error, and the score is the NLL of a normal distribution of variance TU. Each
    target gets its own weights. In classification the loss is −log p(y), and the score is TU − loss·log TU. Both scores
    are proper (Gneiting and Raftery, 2007): least where TU is the expected loss. In regression, errors over five times
    the size that nine in ten stay within are left out, so that one wild target does not set the weights.

    log(α₂ / α₁) is its posterior mean under a normal prior around 0, so with few rows the total stays near a multiple
    of AU + EU. The weights set a scale, so they need not meet the paper's condition: see ``Weights.meets_condition``.

    >>> import numpy as np, tuq
    >>> spread, noise = np.random.default_rng(0).uniform(size=(2, 50_000))
    >>> prediction = tuq.NormalMixture([-spread, spread], noise)
    >>> weights = fit_weights(prediction, np.random.default_rng(1).normal(0, np.sqrt(noise / 2 + 3 * spread**2)))
    >>> print(f"{weights.aleatoric:.1f} {weights.epistemic:.0f}")
    0.5 3
    """
    return weights_for(held_out_rows(prediction, y))


def fit_bnn_weight(prediction: Any, y: Any) -> Float[Array, ""]:
    """The ``bnn_weight`` that suits a ContNN's ``prediction`` of held-out rows, whatever weight that was made with.

    It is the posterior mean ∫ w·exp(−NLL(w)) dw / ∫ exp(−NLL(w)) dw over [0, 1]. The NLL is that of a normal
    distribution with ContNN's mean and TU, or of its class probabilities. The state does not depend on the weight,
    so ``dataclasses.replace(model, bnn_weight=...)`` needs no new fit.

    >>> import numpy as np, tuq
    >>> from tuq.measures.imprecise import IntervalNormal, contaminate
    >>> y, zero = np.random.default_rng(0).normal(1, 2, 5000), tuq.NormalMixture(np.zeros((1, 5000)), 3.0)
    >>> prediction = contaminate(zero, IntervalNormal(zero.shifted(np.full(5000, 5.0)), np.ones(5000)), 0.5)
    >>> print(f"{fit_bnn_weight(prediction, y):.1f}")  # 0.8 · 0 + 0.2 · 5 = 1
    0.8
    """
    if not isinstance(prediction, Contaminated):
        raise ValueError(f"prediction must be a ContNN's, but is a {type(prediction).__name__}")
    return _bnn_weight(prediction, held_out_rows(prediction, y))


@jax.jit
def weights_for(rows: Rows) -> Weights:
    """``fit_weights`` for rows that are checked already."""
    fit = _scale_for_surprise if rows.classifying else _scale_for_squares

    def one_target(loss: Array, aleatoric: Array, epistemic: Array, wild: Array) -> Weights:
        loss = jnp.where(wild, 0, loss)

        def fitted(log_ratio: Array) -> tuple[Array, Array]:
            total = aleatoric + jnp.exp(log_ratio) * epistemic
            # The floors bound the say of a row that is wrong though its AU and EU are both zero, or exactly right.
            scale, score = fit(loss / _unit(loss) + 1e-12, jnp.maximum(total / _unit(total), 1e-9), ~wild)
            return scale * (_unit(loss) / _unit(total)), score

        log_ratio = posterior_mean(
            lambda at: fitted(at)[1] + (at / _RATIO_PRIOR) ** 2 / 2, -_WIDEST_RATIO, _WIDEST_RATIO
        )
        scale = fitted(log_ratio)[0]
        return unchecked(Weights, aleatoric=scale, epistemic=scale * jnp.exp(log_ratio))

    wild = jnp.zeros(rows.y.shape, bool) if rows.classifying else rows.wild()
    return for_each_target(one_target, rows.loss, rows.parts.aleatoric, rows.parts.epistemic, wild)


def for_each_target(function: Callable[..., Any], *columns: Array) -> Any:
    """Apply a function of vectors of rows to each place on the axes that follow the rows."""
    for _ in columns[0].shape[1:]:
        function = jax.vmap(function, in_axes=1)
    return function(*columns)


def posterior_mean(score: Callable[[Array], Array], lowest: float, highest: float) -> Array:
    """The mean of the density ∝ exp(−score) on an interval, by a grid that closes in on where its mass is."""

    def zoom(window: Array, _: None) -> tuple[Array, Array]:
        points = window[0] + (window[1] - window[0]) * (jnp.arange(_GRID) + 0.5) / _GRID
        shares = jax.nn.softmax(-jax.lax.map(score, points))
        mean = (shares * points).sum()
        reach = 5 * jnp.sqrt((shares * (points - mean) ** 2).sum() + ((points[1] - points[0]) / 4) ** 2)
        return jnp.clip(jnp.stack([mean - reach, mean + reach]), lowest, highest), mean

    return jax.lax.scan(zoom, jnp.array([lowest, highest], float), length=_ZOOMS)[1][-1]


def positive(values: Array) -> Array:
    """``values``, kept from zero so that they can divide."""
    return jnp.maximum(values, jnp.finfo(values.dtype).tiny)


def _unit(values: Array) -> Array:
    return jnp.where(values.mean() == 0, 1, values.mean())


def _scale_for_squares(squares: Array, total: Array, kept: Array) -> tuple[Array, Array]:
    """The best factor on ``total``, and the score with it, up to a constant."""
    scale = (squares / total).mean(where=kept)
    return scale, jnp.log(scale * total).sum(where=kept) / 2


def _scale_for_surprise(surprise: Array, total: Array, _: Array) -> tuple[Array, Array]:
    """The same for −log p(y). Dividing by its mean square counts the evidence in mistakes, not in rows."""
    scale = surprise.mean() / total.mean()
    return scale, -(surprise * jnp.log(scale * total)).sum() / (surprise**2).mean()


@jax.jit
def _bnn_weight(prediction: Any, rows: Rows) -> Array:
    y, wild = rows.y, np.False_ if rows.classifying else rows.wild()

    def score(weight: Array) -> Array:
        mixed = dataclasses.replace(prediction, weight=weight)
        if rows.classifying:
            return -jnp.maximum(mixed.log_prob(y), jnp.log(jnp.finfo(y.dtype).tiny)).sum()
        total = positive(decompose(mixed).total)
        return ((y - mixed.mean) ** 2 / total + jnp.log(total)).sum(where=~wild) / 2

    return posterior_mean(score, 0.0, 1.0)
