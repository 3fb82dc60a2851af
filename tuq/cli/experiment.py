"""Any experiment as a command: its ``Settings`` become flags, and the flags go back into one ``Settings``."""

import argparse
import dataclasses
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tuq.cli import options as shared
from tuq.cli import table_flags
from tuq.cli.outputs import require_outputs
from tuq.cli.runtime import add_hosts, configure, join_hosts
from tuq.datasets.dataset import EMBEDDED
from tuq.datasets.source import Source
from tuq.experiments._settings import DataSettings
from tuq.models.registry import MODELS
from tuq.report.page import FILES


def add_arguments(parser: argparse.ArgumentParser, defaults: Any) -> None:
    """Add the flags of every experiment, and one for each ``Annotated[type, help]`` field of ``defaults``."""
    parser.add_argument("--out", type=Path, metavar="DIR", help=_help("the folder to write", defaults.out))
    shared.add_seed(parser)
    parser.set_defaults(seed=defaults.seed)
    about = _help(f"any of {', '.join(MODELS)}", list(defaults.models))
    shared.add_list(parser, "--models", str.lower, tuple(MODELS), metavar="NAME", help=about)
    for name, hint in typing.get_type_hints(type(defaults), include_extras=True).items():
        if typing.get_origin(hint) is typing.Annotated:
            kind, about = typing.get_args(hint)
            flag, about = f"--{name.replace('_', '-')}", _help(about, getattr(defaults, name))
            item = (*typing.get_args(kind), kind)[0]  # The float of Sequence[float], or the int of int | None.
            if typing.get_origin(kind) is Sequence:
                shared.add_list(parser, flag, item, help=about)
            elif item is bool:
                parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=about)
            else:
                parser.add_argument(flag, type=item, help=about)
    if isinstance(defaults, DataSettings):
        _add_source(parser, defaults.data)
    if defaults.several_hosts:
        add_hosts(parser)


def _add_source(parser: argparse.ArgumentParser, default: Source) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("table", nargs="?", type=Path, metavar="TABLE", help=table_flags.FORMATS)
    about = _help(f"data that needs no file: {', '.join(EMBEDDED)}", default.embedded)
    source.add_argument("--embedded", choices=EMBEDDED, metavar="NAME", help=about)
    table_flags.add_columns(parser)
    table_flags.add_reading(parser)


def run(experiment: Callable[[Any], list[str]], defaults: Any, options: argparse.Namespace) -> None:
    """Run ``experiment`` with the ``defaults`` that ``options`` leave, and print its findings."""
    given = {name: value for name, value in vars(options).items() if value not in (None, [])}
    inputs: list[Path] = []
    if isinstance(defaults, DataSettings):
        reading = {**defaults.data.reading, **{name: given[name] for name in table_flags.READING if name in given}}
        data = Source(embedded=(given.pop("embedded"),)) if options.embedded else defaults.data
        data = given["data"] = _replaced(data, given | {"reading": reading})
        inputs = [*data.folder.iterdir()] if data.folder else [Path(data.table)] if data.table else []
    settings = _replaced(defaults, given)
    configure(device_per_core=True)
    out = Path(settings.out)
    if not settings.several_hosts or join_hosts(options) == 0:
        require_outputs(inputs, *map(out.joinpath, FILES))
    shared.print_findings(experiment(settings), out)


def _replaced(value: Any, given: dict[str, Any]) -> Any:
    return dataclasses.replace(value, **{name: given[name] for name in vars(value).keys() & given.keys()})


def _help(about: str, default: Any) -> str:
    shown = " ".join(map(str, default)) if isinstance(default, list | tuple) else default
    return (about if default in (None, ()) else f"{about} (default: {shown})").replace("%", "%%")
