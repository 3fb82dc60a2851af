"""Conjugate Bayesian linear regression: the one model here whose uncertainty is exact."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.stats import t as student
from jaxtyping import Array, Float, PRNGKeyArray

from tuq.core.checks import nan_unless
from tuq.core.pytrees import pytree
from tuq.measures.protocols import Decomposition
from tuq.models.examples import Scaler
from tuq.models.inputs import ColumnNames, checked_examples, in_fitted_order, names_of
from tuq.models.layers import precise_product
from tuq.models.model import Model
from tuq.models.registry import stored
from tuq.models.tasks import Regression


@pytree
class StudentPrediction:
    """Student's t distribution, as a mean whose own variance is ``leverage`` times that of the noise."""

    mean: Array
    leverage: Array
    residual_squares: Float[Array, ""]
    degrees_of_freedom: Float[Array, ""]

    def log_prob(self, y: Any) -> Array:
        """The log-density of each row at ``y``."""
        scale = jnp.sqrt(self.residual_squares / self.degrees_of_freedom * (1 + self.leverage))
        y, mean, scale = jnp.broadcast_arrays(jnp.asarray(y), self.mean, scale)
        return student.logpdf(y, self.degrees_of_freedom, mean, scale)

    def decompose(self) -> Decomposition:
        """AU is the posterior mean of σ², and EU is AU · xᵀ(XᵀX)⁻¹x."""
        noise = jnp.where(self.degrees_of_freedom <= 2, jnp.inf, self.residual_squares / (self.degrees_of_freedom - 2))
        return Decomposition(jnp.broadcast_to(noise, self.mean.shape), noise * self.leverage)


@stored("linear posterior")
class _Posterior(NamedTuple):
    scaler: Scaler
    offset: Float[Array, ""]
    directions: Float[Array, "directions columns"]
    inverse_lengths: Float[Array, " directions"]
    weights: Float[Array, " columns"]
    residual_squares: Float[Array, ""]
    count: Float[Array, ""]  # type: ignore[assignment]
    columns: ColumnNames | None = None


def bayesian_linear(basis: Callable[[Array], Array] = jnp.asarray) -> Model:
    """Regression on a constant and the columns of ``basis(x)``, under the flat prior p(w, σ²) ∝ 1/σ².

    With n rows that span r directions, AU = RSS / (n − r − 2) and EU = AU · xᵀ(XᵀX)⁻¹x. So EU is proportional to
    σ²/n: it depends on the noise, while EU/AU does not. Both are infinite where the rows do not determine them.
    The prediction is Student's t (Gelman et al., 2013, Bayesian Data Analysis, chapter 14).

    >>> model = bayesian_linear()
    >>> state = model.fit(None, [-2, -1, 0, 0, 1, 2], [-2, -1, -1, 1, 1, 2])
    >>> parts = model.predict(state, [0.0]).decompose()
    >>> print(f"{parts.aleatoric[0]:.3f} {parts.epistemic[0]:.3f}")
    1.000 0.167
    """

    def columns(x: Any) -> Float[Array, "rows columns"]:
        return basis(jnp.asarray(x, float)).reshape(len(x), -1)

    def fit(key: PRNGKeyArray, x: Any, y: Any, mask: Any = None) -> _Posterior:
        names = names_of(x)
        x, y, mask, sound = checked_examples(Regression(), x, y, mask)
        if y.ndim != 1:
            raise ValueError(f"y must have shape (rows,), but has {y.shape}")
        scaler, y = Scaler.of(columns(x), jnp.asarray(mask)), jnp.asarray(y, float)
        offset = nan_unless(sound, jnp.mean(y, where=mask))
        design, y = jnp.where(mask[:, None], scaler.standardise(columns(x)), 0), jnp.where(mask, y - offset, 0)
        left, lengths, directions = jnp.linalg.svd(design, full_matrices=False)
        spanned = lengths > _tolerance(lengths) * lengths[0]
        inverse_lengths = jnp.where(spanned, 1 / lengths, 0)
        weights = precise_product(directions.T, inverse_lengths * precise_product(left.T, y))
        squares = ((y - precise_product(design, weights)) ** 2).sum()
        directions *= spanned[:, None]
        return _Posterior(scaler, offset, directions, inverse_lengths, weights, squares, mask.sum(), names)

    def predict(state: _Posterior, x: Any) -> StudentPrediction:
        design = state.scaler.standardise(columns(in_fitted_order(x, state.columns)))
        along = precise_product(design, state.directions.T)
        leverage = 1 / state.count + ((along * state.inverse_lengths[None]) ** 2).sum(-1)
        beyond = jnp.linalg.norm(design - precise_product(along, state.directions), axis=-1)
        rounding = 100 * _tolerance(design) * (1 + jnp.linalg.norm(design, axis=-1))
        leverage = jnp.where(beyond > rounding, jnp.inf, leverage)
        mean, rank = state.offset + precise_product(design, state.weights), (state.inverse_lengths > 0).sum()
        return StudentPrediction(mean, leverage, state.residual_squares, state.count - 1.0 - rank)

    return Model(fit, predict)


def _tolerance(values: Array) -> float:
    """The relative length below which a direction is rounding."""
    return 100 * float(jnp.finfo(values.dtype).eps)
