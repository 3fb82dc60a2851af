"""The settings that every experiment has."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import jax

from tuq.datasets.source import Source
from tuq.measures.protocols import provides
from tuq.models.model import ModelLike
from tuq.models.registry import CLASSIFIERS, MODELS, build
from tuq.models.tasks import Classification, Task

Noise = Annotated[Sequence[float], "shares of labels redrawn, or of the target's deviation added"]
Removed = Annotated[Sequence[float], "shares of rows removed"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """A subclass gives ``out`` a default. Each field that it adds as ``Annotated[type, help]`` becomes a flag.

    ``models`` holds names from the registry, or maps names to models of your own, or to functions from a task to one.
    """

    out: str | Path
    models: Sequence[str] | Mapping[str, Any] = ("ensemble", "bnn", "inn", "contnn")
    seed: int = 0
    several_hosts: ClassVar[bool] = False

    @property
    def built_from_rows(self) -> list[str]:
        """The names of the models whose settings come from the rows, such as an RS-NN's focal sets."""
        names = () if isinstance(self.models, Mapping) else self.models
        return [name for name in names if name in MODELS and MODELS[name].from_rows]

    def built_models(
        self, task: Task, x: Any, y: Any, *, skip_unsuited: bool = False, **settings: Any
    ) -> dict[str, Any]:
        """The models by name. Those from the registry are built as in ``tuq fit``, with ``settings``.

        Those that are ``built_from_rows`` learn from ``x`` and ``y``, so they must not be tested on any of these rows.
        """
        if isinstance(self.models, Mapping):
            return {name: own(task) if _builds_a_model(own) else own for name, own in self.models.items()}
        unsuited = CLASSIFIERS if skip_unsuited and not isinstance(task, Classification) else ()
        names = [name for name in self.models if name not in unsuited]
        return build(names, task, rows=(jax.random.key(self.seed), x, y), **settings)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings(CommonSettings):
    """The settings of an experiment that runs on a user's table, or else on embedded ``data``."""

    data: Source = dataclasses.field(default_factory=Source)


def _builds_a_model(value: Any) -> bool:
    return isinstance(value, type) or (callable(value) and not provides(value, ModelLike))
