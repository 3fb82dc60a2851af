"""The models that go by a name. The command line, the experiments, saving, the benchmarks and the tests read this.

A new model is a file in this folder and a line in ``MODELS``. ``tuq --help`` imports this module, so it loads neither
JAX nor NumPy.
"""

import pkgutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tuq.models.tasks import Task


class Entry(NamedTuple):
    """One model.

    Attributes:
        code: ``module:name`` of what builds it, when called as ``name(task, backbone=..., training=...)``.
        title: What reports call it.
        only_classifies: Whether it refuses a regression.
        parts: For a model that is made of others, their names. It is called with them, in place of the task.
    """

    code: str
    title: str
    only_classifies: bool = False
    parts: tuple[str, ...] = ()


MODELS = {
    "ensemble": Entry("tuq.models.ensemble:ensemble", "Ensemble"),
    "bnn": Entry("tuq.models.bnn:bnn", "BNN"),
    "inn": Entry("tuq.models.inn:inn", "INN"),
    "contnn": Entry("tuq.models.contnn:contnn", "ContNN", parts=("bnn", "inn")),
    "crednn": Entry("tuq.models.crednn:crednn", "CredNN", only_classifies=True),
    "rsnn": Entry("tuq.models.rsnn:rsnn", "RS-NN", only_classifies=True),
}
DEFAULT_MODEL = "ensemble"
CLASSIFIERS = tuple(name for name, entry in MODELS.items() if entry.only_classifies)


def build(names: Iterable[str], task: "Task", **settings: Any) -> dict[str, Any]:
    """The model for each name, with these ``settings``.

    A model's parts are the very objects that stand beside it, so that ``predict_with_each`` fits them only once.
    """
    built: dict[str, Any] = {}

    def model(name: str) -> Any:
        if name not in MODELS:
            raise ValueError(f"a model's name must be one of {', '.join(MODELS)}, but is {name!r}")
        if name not in built:
            make, parts = pkgutil.resolve_name(MODELS[name].code), MODELS[name].parts
            built[name] = make(*map(model, parts)) if parts else make(task, **settings)
        return built[name]

    return {name: model(name) for name in names}
