"""Predict each row of a table, with its AU, EU and TU and an interval or a set of classes."""

import argparse
from pathlib import Path

from tuq.cli import options as shared
from tuq.cli import outputs, table_flags
from tuq.cli.runtime import configure

EXAMPLES = """
  tuq predict houses.tuq new-houses.csv --out predictions.csv
  tuq predict birds.tuq sightings.xlsx --coverage 0.95 --report uncertain.html"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from tuq fit")
    parser.add_argument("table", type=Path, metavar="TABLE", help="has the fitted columns, in any order")
    outputs.add_outputs(parser)
    about = "the least share of rows whose interval or set holds the truth, as 0.95 or 95%% (default: 0.9)"
    parser.add_argument("--coverage", type=share, default=0.9, metavar="SHARE", help=about)
    shared.add_seed(parser)
    table_flags.add_reading(parser)


def share(text: str) -> float:
    """A number between 0 and 1, or a percentage."""
    value = float(f"{text[:-1]}e-2" if text.endswith("%") else text)
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1: write it like 0.95 or 95%")
    return value


def run(options: argparse.Namespace) -> None:
    outputs.require_outputs([options.model, options.table], options.out, options.report)
    configure()
    from tuq.data.table_model import TableModel
    from tuq.data.writing import require_format_for

    model = TableModel.load(options.model)
    model.require_coverage(options.coverage)
    table = table_flags.load_table(options, model.encoding)
    require_format_for(options.out, len(table.frame))
    remarks = table_flags.say(model.remarks(table))
    results = model.predict(table, options.coverage)
    results.index = results.index.rename("row") + 1
    about = f"predictions are of {model.encoding.target!r}, at {100 * options.coverage:g}% coverage"
    outputs.write_outputs(options, results, options.table, [f"{about}; data rows count from 1", *remarks])
