"""Flags that several commands share, and how findings are printed."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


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


def add_seed(parser: argparse.ArgumentParser) -> None:
    """Add ``--seed``."""

    def seed(text: str) -> int:
        if not 0 <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"{text} is not between 0 and {2**31 - 1}")
        return int(text)

    parser.add_argument(
        "--seed", type=seed, default=0, help="the same seed gives the same results (default: %(default)s)"
    )


def print_findings(findings: Sequence[str], out: Path) -> None:
    """Print an experiment's findings, and where its report is."""
    if findings:
        print(*findings, f"Report: {out / 'report.html'}", sep="\n")
