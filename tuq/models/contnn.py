"""The contamination network, ContNN: the paper's Proposal II. Fitted beside its parts, it shares their fits."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from tuq.core.checks import nan_unless, require
from tuq.measures.imprecise import ContaminatedClassification, ContaminatedRegression, contaminate
from tuq.measures.protocols import provides
from tuq.models.model import ModelLike, NetworkModel, as_model, fit_masked
from tuq.models.registry import stored


class _Extension(ModelLike, Protocol):
    """A model whose fit includes the fit of another, its ``base``, with the same key."""

    base: Any

    def base_state(self, state: Any) -> Any: ...


@stored("contnn")
@dataclasses.dataclass(frozen=True)
class ContNN:
    """The paper's equation (16): w times a precise model plus 1 − w times an interval model, for w = ``bnn_weight``.

    AU is the precise model's. EU is the interval model's, in the units of the loss, and ``prediction.imprecision`` is
    its half-width. Neither is weighted. The state is the pair of the two models' states, whatever the weight.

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

    @functools.cached_property
    def parts(self) -> tuple[ModelLike, ModelLike]:
        """The two models. Both get the ContNN's own key, so a sweep that holds them too fits each only once."""
        return as_model(self.precise), as_model(self.interval)

    def fit(self, key: PRNGKeyArray, x: Any, y: Any, mask: Any = None, *, groups: Any = None) -> tuple[Any, ...]:
        """Fit both models to the rows where ``mask`` is true."""
        return tuple(_fit_each(key, self.parts, x, y, mask, groups))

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
    whole = [as_model(model) for model in models.values()]
    parts = list({id(part): part for model in whole for part in _parts(model)}.values())
    states = _fit_each(key, parts, x, y, mask, groups)
    known = {id(part): part.predict(state, x_new) for part, state in zip(parts, states, strict=True)}

    def prediction_of(model: ModelLike) -> Any:
        return model.combine(*map(prediction_of, model.parts)) if isinstance(model, ContNN) else known[id(model)]

    return dict(zip(models, map(prediction_of, whole), strict=True))


def _parts(model: ModelLike) -> list[ModelLike]:
    return [leaf for part in model.parts for leaf in _parts(part)] if isinstance(model, ContNN) else [model]


def _fit_each(key: PRNGKeyArray, models: Sequence[Any], *rows: Any) -> list[Any]:
    """Each model's state. A model that another one extends takes its state from that one's."""
    extended = [(model, fit_masked(model, key, *rows)) for model in models if provides(model, _Extension)]

    def state_of(model: ModelLike) -> Any:
        for extension, state in extended:
            if extension is model:
                return state
            if extension.base == model:
                return extension.base_state(state)
        return fit_masked(model, key, *rows)

    return list(map(state_of, models))
