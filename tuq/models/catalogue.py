"""Several models side by side: by name, and fitted together."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxtyping import PRNGKeyArray

import tuq
from tuq.models.contnn import ContNN
from tuq.models.model import as_model, fit_masked
from tuq.models.tasks import Task


def named_models(names: Sequence[str], task: Task, **settings: Any) -> dict[str, Any]:
    """The model for each name. A ContNN is built from the very BNN and INN that stand beside it."""
    parts = {"bnn": tuq.bnn(task, **settings), "inn": tuq.inn(task, **settings)}
    shared = {**parts, "contnn": tuq.contnn(*parts.values())}
    return {name: shared[name] if name in shared else getattr(tuq, name)(task, **settings) for name in names}


def predict_with_each(
    key: PRNGKeyArray, models: Mapping[str, Any], x: Any, y: Any, mask: Any, x_new: Any
) -> dict[str, Any]:
    """Fit every model with ``key`` and predict for ``x_new``. One that is also part of a ContNN is fitted only once."""
    fitted: list[tuple[Any, Any]] = []

    def prediction_of(model: Any) -> Any:
        if isinstance(model, ContNN):
            return model.combine(*map(prediction_of, model.parts))
        for known, prediction in fitted:
            if known is model:
                return prediction
        fitted.append((model, model.predict(fit_masked(model, key, x, y, mask), x_new)))
        return fitted[-1][1]

    return {name: prediction_of(as_model(model)) for name, model in models.items()}
