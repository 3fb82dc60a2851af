"""Write ``api.md`` from the public names' signatures and docstrings: ``python docs/api.py``."""

import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tuq

FOLDERS = ("models", "measures", "sets", "intervals", "datasets", "sweeps", "experiments", "report", "saving")


def reference() -> str:
    """The page, with a section for each folder."""
    names = sorted(tuq.__all__, key=lambda name: (FOLDERS.index(_folder(name)), name.lower()))
    lines = ["# API reference", "Written from the docstrings by `python docs/api.py`."]
    for folder, group in itertools.groupby(names, _folder):
        lines += [f"## {folder.capitalize()}"]
        lines += [line for name in group for line in _entry(f"tuq.{name}", getattr(tuq, name))]
    return "\n\n".join(lines) + "\n"


def _folder(name: str) -> str:
    value = getattr(tuq, name)
    return (value.__name__ if inspect.ismodule(value) else value.__module__).split(".")[1]


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}{_signature(value)}`"
    for paragraph in (inspect.getdoc(value) or "").split("\n\n"):
        yield (
            f"```text\n{paragraph}\n```"
            if re.search(r"^(>>>|    |===)", paragraph, re.MULTILINE)
            else _prose(paragraph)
        )
    owners = [value] if inspect.ismodule(value) else getattr(value, "__mro__", [])
    members = {own: member for owner in reversed(owners) if _is_ours(owner) for own, member in vars(owner).items()}
    items = []
    for own, member in members.items():
        function = getattr(member, "fget", None) or getattr(value, own, None)
        if not own.startswith("_") and _is_method(function, value):
            call = "" if isinstance(member, property) else _signature(function)
            summary = " ".join((inspect.getdoc(function) or "").split("\n\n>>>")[0].split())
            items.append(f"- `.{own}{call}`: {_prose(summary)}")
    if items:
        yield "\n".join(items)


def _prose(text: str) -> str:
    """Markdown would take the stars of H* and H_* for emphasis."""
    return re.sub(r"\b(H_?)\*", r"\1\\*", text)


def _is_ours(owner: Any) -> bool:
    return getattr(owner, "__module__", owner.__name__).startswith("tuq.")


def _is_method(function: Any, owner: Any) -> bool:
    if not callable(function) or not hasattr(function, "__name__") or not _is_ours(function):
        return False
    if hasattr(owner, "train_network"):  # The rest is for those who write a new kind of network.
        return function.__name__ in ("fit", "predict")
    return not inspect.ismodule(owner) or function.__module__ == owner.__name__


def _signature(value: Any) -> str:
    if inspect.ismodule(value):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in ("self", "parent") and not (parameter.name == "name" and parameter.default is None)
    ]
    return re.sub(r"<[^<>]*(<[^<>]*>)?[^<>]*>", "...", str(inspect.Signature(parameters)))


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), "utf-8")
