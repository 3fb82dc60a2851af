"""The settings that every experiment has."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from tuq.datasets.source import Source
from tuq.models.registry import build
from tuq.models.tasks import Task

Noise = Annotated[Sequence[float], "shares of labels redrawn, or of the target's deviation added"]
Removed = Annotated[Sequence[float], "shares of rows removed"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """A subclass gives ``out`` a default. Each field that it adds as ``Annotated[type, help]`` becomes a flag.

    ``models`` holds names from the registry, or maps names to models of your own.
    """

    out: str | Path
    data: Source = dataclasses.field(default_factory=Source)
    models: Sequence[str] | Mapping[str, Any] = ("ensemble", "bnn", "inn", "contnn")
    seed: int = 0
    several_hosts: ClassVar[bool] = False

    def built_models(self, task: Task, **settings: Any) -> dict[str, Any]:
        """The models by name. Those from the registry are built for ``task``, with ``settings``."""
        return dict(self.models) if isinstance(self.models, Mapping) else build(self.models, task, **settings)
