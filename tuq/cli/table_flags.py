"""The flags that name a table and say how to read it, and the data that they ask for."""

import argparse
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuq.data.encoding import Encoding
    from tuq.data.tables import Table

FORMATS = "a CSV, TSV, Excel, OpenDocument, Parquet, Feather or ARFF file, packed or not"
READING = ("header", "sheet", "decimal", "separator", "skip", "day_first", "year_first", "encoding", "missing")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the flags that settle how a table is read."""
    group = parser.add_argument_group("reading the table (inferred unless given)")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    group.add_argument("--skip", type=int, metavar="N", help="the number of rows above the table")
    group.add_argument("--separator", metavar="C", help="one character, tab or space")
    group.add_argument("--decimal", choices=[".", ","], metavar="C", help="the decimal mark: . or ,")
    group.add_argument("--day-first", action=argparse.BooleanOptionalAction, help="whether 01/02 is in February")
    group.add_argument("--year-first", action="store_const", const=True, help="take 13-03-04 to be in 2013")
    missing = "a cell that stands for a missing value, such as -200"
    group.add_argument("--missing", action="append", default=[], metavar="CELL", help=missing)
    group.add_argument(
        "--encoding", metavar="NAME", help="for text that is not Unicode or Windows-1252, such as cp1251"
    )
    group.add_argument("--sheet", help="a workbook's sheet, by name or number from 1")


def add_columns(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Add the flags that choose the target, the task and the columns."""
    target = "the column to predict: its name, or its number from 1 if there is no header"
    parser.add_argument("--target", metavar="COLUMN", required=required, help=target)
    parser.add_argument("--task", choices=["regression", "classification"], help="inferred unless given")
    for flag, about in (("--drop", "leave a column out"), ("--keep", "use a column that looks like an ID")):
        parser.add_argument(flag, action="append", default=[], metavar="COLUMN", help=about)
    group = "keep rows with the same cell here, such as a patient's, on one side of every split"
    parser.add_argument("--group", metavar="COLUMN", help=group)


def say(notes: list[str]) -> list[str]:
    """Print each note on standard error."""
    for note in notes:
        logging.getLogger(__name__).info(note)
    return notes


def load_table(options: argparse.Namespace, fitted: "Encoding | None" = None) -> "Table":
    """Read ``options.table``, as any ``fitted`` table was read, and say what was done."""
    from tuq.data.tables import read_table

    table = read_table(
        options.table,
        like=fitted.feature_spellings if fitted else None,
        **{name: getattr(options, name) for name in READING},
    )
    say(table.notes)
    return table


def load_encoding(options: argparse.Namespace, table: "Table") -> "Encoding":
    """Infer the task and plan the columns, and say what was inferred."""
    from tuq.data.encoding import learn_encoding

    if options.target is None:
        raise ValueError(f"name the column to predict with --target; the last one is {table.frame.columns[-1]!r}")
    encoding = learn_encoding(
        table, options.target, task=options.task, drop=options.drop, keep=options.keep, group=options.group
    )
    say(encoding.notes)
    return encoding
