"""Flags that several commands share, and what they ask for."""

import argparse
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuq.core.files import atomic, protect_inputs
from tuq.models.registry import MODELS

if TYPE_CHECKING:
    from tuq.data.encoding import Encoding
    from tuq.data.tables import Table
    from tuq.datasets.dataset import Dataset

log = logging.getLogger(__name__)

_READING = ("header", "sheet", "decimal", "separator", "skip", "day_first")


class _Items(argparse.Action):
    """Collects values that are separated by commas, spaces or both."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if not (items := [item for group in values for item in group]):
            raise argparse.ArgumentError(self, "expected at least one value")
        setattr(namespace, self.dest, items)


def add_list(parser: Any, flag: str, kind: Callable[[str], Any], choices: Sequence[str] = (), **options: Any) -> None:
    """Add a flag that takes several values."""

    def items(text: str) -> list[Any]:
        values = [kind(item.strip()) for item in text.split(",") if item.strip()]
        if unknown := [value for value in values if choices and value not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return values

    items.__name__ = kind.__name__
    parser.add_argument(flag, nargs="+", type=items, action=_Items, **options)


def count(text: str) -> int:
    """A flag's value that is a whole number of at least 1."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def add_experiment(parser: argparse.ArgumentParser, name: str, models: Sequence[str]) -> None:
    """Add the flags of every experiment: ``--out``, ``--seed`` and ``--models``."""
    parser.add_argument("--out", type=Path, default=Path("results", name), metavar="DIR", help="default: %(default)s")
    add_seed(parser)
    about = f"any of {', '.join(MODELS)} (default: {' '.join(models)})"
    add_list(parser, "--models", str.lower, tuple(MODELS), default=models, metavar="NAME", help=about)


def add_seed(parser: argparse.ArgumentParser) -> None:
    """Add ``--seed``."""

    def seed(text: str) -> int:
        if not 0 <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"{text} is not between 0 and {2**31 - 1}")
        return int(text)

    parser.add_argument("--seed", type=seed, default=0, help="the same seed gives the same results (default: 0)")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the flags that settle how a table is read."""
    group = parser.add_argument_group("reading the table (inferred unless given)")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    group.add_argument("--skip", type=int, metavar="N", help="the number of rows above the table")
    group.add_argument("--separator", metavar="C", help="one character, tab or space")
    group.add_argument("--decimal", choices=[".", ","], metavar="C", help="the decimal mark: . or ,")
    group.add_argument("--day-first", action=argparse.BooleanOptionalAction, help="whether 01/02 is in February")
    group.add_argument("--sheet", help="a workbook's sheet, by name or number from 1")


def add_columns(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Add the flags that choose the target, the task and the columns."""
    target = "the column to predict: its name, or its number from 1 if there is no header"
    parser.add_argument("--target", metavar="COLUMN", required=required, help=target)
    parser.add_argument(
        "--task", choices=["regression", "classification"], help="inferred from the target unless given"
    )
    parser.add_argument("--drop", action="append", default=[], metavar="COLUMN", help="leave a column out")
    parser.add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="use a column that looks like an ID"
    )


def add_dataset(
    parser: argparse.ArgumentParser, embedded: Sequence[str], table: str = "a CSV, TSV, Excel or Parquet file"
) -> None:
    """Add an optional table, or else one of the ``embedded`` sets, of which the first is the default."""
    source = parser.add_mutually_exclusive_group()
    source.add_argument("table", nargs="?", type=Path, metavar="TABLE", help=table)
    about = f"data that needs no file (default: {embedded[0]})"
    source.add_argument("--embedded", choices=embedded, default=embedded[0], help=about)
    add_columns(parser)
    add_reading(parser)


def load_table(options: argparse.Namespace) -> "Table":
    """Read ``options.table``, and say what was done."""
    from tuq.data.tables import read_table

    table = read_table(options.table, **{name: getattr(options, name) for name in _READING})
    for note in table.notes:
        log.info("%s", note)
    return table


def load_encoding(options: argparse.Namespace, table: "Table") -> "Encoding":
    """Infer the task and plan the columns, and say what was inferred."""
    from tuq.data.encoding import learn_encoding

    if options.target is None:
        raise ValueError(f"name the column to predict with --target; the last one is {table.frame.columns[-1]!r}")
    encoding = learn_encoding(table, options.target, task=options.task, drop=options.drop, keep=options.keep)
    for note in encoding.notes:
        log.info("%s", note)
    return encoding


def load_dataset(options: argparse.Namespace) -> "Dataset":
    """The data that the flags of ``add_dataset`` name."""
    if options.table is not None:
        table = load_table(options)
        encoding = load_encoding(options, table)
    elif options.target or options.task or options.drop or options.keep:
        raise ValueError("--target, --task, --drop and --keep need a TABLE")
    from tuq.datasets.dataset import EMBEDDED, from_table

    return from_table(options.table.name, table, encoding) if options.table else EMBEDDED[options.embedded]()


def prepare_out(out: Path, inputs: Iterable[Path | None]) -> None:
    """Fail now, and not after the work, if an experiment's files cannot or must not go to ``out``."""
    protect_inputs(inputs, [out / name for name in ("results.csv", "reference.csv", "summary.json", "report.html")])
    with atomic(out / ".probe"):
        pass
    (out / ".probe").unlink(missing_ok=True)


def print_findings(findings: Sequence[str], out: Path) -> None:
    """Print an experiment's findings, and where its report is."""
    if findings:
        print(*findings, f"Report: {out / 'report.html'}", sep="\n")
