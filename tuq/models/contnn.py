"""The contamination network, ContNN: the paper's Proposal II. Fitted beside its parts, it shares their fits."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from tuq.core.checks import nan_unless, require
from tuq.measures.imprecise import ContaminatedClassification, ContaminatedRegression, contaminate
from tuq.models.model import ModelLike, NetworkModel, as_model, fit_masked
from tuq.models.registry import stored


@stored("contnn")
@dataclasses.dataclass(frozen=True)
class ContNN:
    """The paper's equation (16): w times a precise model plus 1 − w times an interval model, for w = ``bnn_weight``.

    AU is the precise model's. EU is the interval model's half-width h, weighted: ((1 − w)·h)² in regression and
    (1 − w)·h in classification. The state is the pair of the two models' states, and does not depend on the weight.

    Any precise model will do, even one that predicts an array of members' probabilities, and any interval model whose
    prediction has ``.bounds`` or ``.credal_set``.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(0, 1, 100)
    >>> task, brief = tuq.Regression(), tuq.Training(steps=300)
    >>> model = tuq.contnn(tuq.bnn(task, training=brief), tuq.inn(task, training=brief))
    >>> state = model.fit(jax.random.key(0), x, x + np.random.default_rng(0).normal(0, 0.1, 100))
    >>> parts = tuq.decompose(model.predict(state, [0.5, 3.0]))  # inside the data, and far outside
    >>> print(parts.epistemic > parts.aleatoric)
    [False  True]
    """

    precise: Any
    interval: Any
    bnn_weight: Any = 0.5

    def __post_init__(self) -> None:
        tasks = [part.task for part in self.parts if isinstance(part, NetworkModel)]
        if len(tasks) == 2 and tasks[0] != tasks[1]:
            raise ValueError(f"both models must have the same task, but have {tasks[0]} and {tasks[1]}")
        if jnp.ndim(self.bnn_weight) != 0:
            raise ValueError(f"bnn_weight must be one number, but has shape {jnp.shape(self.bnn_weight)}")
        require(self._weight_is_valid, "bnn_weight must lie in [0, 1]", bnn_weight=self.bnn_weight)

    @property
    def parts(self) -> tuple[ModelLike, ModelLike]:
        """The two models. Both get the ContNN's own key, so a sweep that holds them too fits each only once."""
        return as_model(self.precise), as_model(self.interval)

    def fit(self, key: PRNGKeyArray, x: Any, y: Any, mask: Any = None, *, groups: Any = None) -> tuple[Any, ...]:
        """Fit both models to the rows where ``mask`` is true."""
        return tuple(fit_masked(part, key, x, y, mask, groups) for part in self.parts)

    def predict(self, state: tuple[Any, ...], x: Any) -> ContaminatedRegression | ContaminatedClassification:
        """Predict with both models, and combine."""
        return self.combine(*(part.predict(own, x) for part, own in zip(self.parts, state, strict=True)))

    def combine(self, precise: Any, imprecise: Any) -> ContaminatedRegression | ContaminatedClassification:
        """The prediction that follows from those of the two models."""
        return contaminate(precise, imprecise, nan_unless(self._weight_is_valid, self.bnn_weight))

    @property
    def _weight_is_valid(self) -> Any:
        return (self.bnn_weight >= 0) & (self.bnn_weight <= 1)


contnn = ContNN


def predict_with_each(
    key: PRNGKeyArray, models: Mapping[str, Any], x: Any, y: Any, mask: Any, x_new: Any, groups: Any = None
) -> dict[str, Any]:
    """Fit every model with ``key`` and predict for ``x_new``. One that is also part of a ContNN is fitted only once."""
    fitted: list[tuple[Any, Any]] = []

    def prediction_of(model: ModelLike) -> Any:
        if isinstance(model, ContNN):
            return model.combine(*map(prediction_of, model.parts))
        for known, prediction in fitted:
            if known is model:
                return prediction
        fitted.append((model, model.predict(fit_masked(model, key, x, y, mask, groups), x_new)))
        return fitted[-1][1]

    return {name: prediction_of(as_model(model)) for name, model in models.items()}
