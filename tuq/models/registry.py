"""The models that go by a name. The command line, the experiments, saving, the benchmarks and the tests read this.

A new model is a file in this folder and a line in ``MODELS``. ``tuq --help`` imports this module, so it loads neither
JAX nor NumPy.
"""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Entry(NamedTuple):
    """One model.

    Attributes:
        code: ``module:name`` of what builds it, when called as ``name(task, backbone=..., training=...)``.
        title: What reports call it.
        only_classifies: Whether it refuses a regression.
        parts: For a model that is made of others, their names. It is called with them, in place of the task.
        from_rows: What builds it where the training rows are at hand, as ``name(task, key, x, y, **settings)``.
    """

    code: str
    title: str
    only_classifies: bool = False
    parts: tuple[str, ...] = ()
    from_rows: str | None = None


MODELS = {
    "ensemble": Entry("tuq.models.ensemble:ensemble", "Ensemble"),
    "bnn": Entry("tuq.models.sampled:SampledBNN", "BNN"),
    "inn": Entry("tuq.models.posterior_box:PosteriorINN", "INN"),
    "contnn": Entry("tuq.models.contnn:contnn", "ContNN", parts=("bnn", "inn")),
    "crednn": Entry("tuq.models.crednn:crednn", "CredNN", only_classifies=True),
    "rsnn": Entry("tuq.models.rsnn:rsnn", "RS-NN", only_classifies=True, from_rows="tuq.models.budget:budgeted_rsnn"),
}
# The classes that ``bnn(inference=...)`` and ``inn(design=...)`` choose from.
KINDS = {
    "bnn": {
        "langevin": "tuq.models.sampled:SampledBNN",
        "variational": "tuq.models.variational:VariationalBNN",
        "nuts": "tuq.models.nuts:NutsBNN",
    },
    "inn": {
        "posterior": "tuq.models.posterior_box:PosteriorINN",
        "box": "tuq.models.box:BoxINN",
        "covering": "tuq.models.covering:CoveringINN",
    },
}
DEFAULT_MODEL = "bnn"
CLASSIFIERS = tuple(name for name, entry in MODELS.items() if entry.only_classifies)
STORED: dict[str, Any] = {}


def build(
    names: Iterable[str], task: Any, *, rows: tuple[Any, Any, Any] | None = None, **settings: Any
) -> dict[str, Any]:
    """The model for each name, with these ``settings``. ``rows`` is a key and the training rows' x and y.

    A model's parts are the very objects that stand beside it, so that ``predict_with_each`` fits them only once.
    """
    built: dict[str, Any] = {}

    def model(name: str) -> Any:
        if name not in MODELS:
            raise ValueError(f"a model's name must be one of {', '.join(MODELS)}, but is {name!r}")
        if name not in built:
            entry = MODELS[name]
            if entry.parts:
                built[name] = pkgutil.resolve_name(entry.code)(*map(model, entry.parts))
            elif entry.from_rows and rows:
                built[name] = pkgutil.resolve_name(entry.from_rows)(task, *rows, **settings)
            else:
                built[name] = pkgutil.resolve_name(entry.code)(task, **settings)
        return built[name]

    return {name: model(name) for name in names}


def build_kind(model: str, argument: str, kind: str, **offered: Any) -> Callable[..., Any]:
    """The constructor of one of a model's ``KINDS``, with those ``offered`` settings that it has and are not None."""
    if kind not in tuple(KINDS[model]):
        raise ValueError(f"{argument} must be {' or '.join(map(repr, KINDS[model]))}, but is {kind!r}")
    cls = pkgutil.resolve_name(KINDS[model][kind])
    own = [field.name for field in dataclasses.fields(cls) if offered.get(field.name) is not None]
    return functools.partial(cls, **{name: offered[name] for name in own})


def stored(name: str) -> Callable[[T], T]:
    """Let a model file hold this dataclass or named tuple, as ``name``. That never changes, while the class may.

    A model's own class is stored under its name in ``MODELS``, or as ``"KIND MODEL"`` if it is one of the ``KINDS``.
    """

    def register(cls: T) -> T:
        if repr(STORED.get(name, cls)) != repr(cls):  # A module that is reloaded may take its names again.
            raise ValueError(f"{STORED[name]} is already stored as {name!r}")
        STORED[name] = cls
        return cls

    return register
