"""The models by name, with their default settings."""

from collections.abc import Sequence
from typing import Any

import tuq
from tuq.models.tasks import Task


def named_models(names: Sequence[str], task: Task) -> dict[str, Any]:
    """The default model for each name. A ContNN is built from the very BNN and INN that stand beside it."""
    parts = {"bnn": tuq.bnn(task), "inn": tuq.inn(task)}
    shared = {**parts, "contnn": tuq.contnn(*parts.values())}
    return {name: shared[name] if name in shared else getattr(tuq, name)(task) for name in names}
