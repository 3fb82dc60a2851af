"""Train a model on a table, calibrate it on held-out rows, and save it."""

import argparse
import logging
from pathlib import Path

from tuq.cli import options as shared
from tuq.cli import table_flags
from tuq.cli.outputs import require_outputs
from tuq.cli.runtime import configure
from tuq.models.registry import CLASSIFIERS, DEFAULT_MODEL, MODELS

log = logging.getLogger(__name__)

EXAMPLES = """
  tuq fit houses.csv --target price --out houses.tuq
  tuq fit birds.xlsx --target species --drop ring --model crednn --out birds.tuq
  tuq fit no-header.data --target 7 --out model.tuq"""
_LINES = {
    "rows": "Held-out rows   {rows:,}",
    "rmse": "RMSE            {rmse:.4g} (always the mean: {baseline:.4g})",
    "accuracy": "Accuracy        {accuracy:.1%} (always the commonest class: {baseline:.1%})",
    "nll": "NLL             {nll:.3f}",
    "width": "90% {region:<11} mean {size} {width:.4g}; they hold {coverage:.1%} of these rows, which calibrated them",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, metavar="TABLE", help=table_flags.FORMATS)
    table_flags.add_columns(parser, required=True)
    parser.add_argument("--out", type=Path, metavar="MODEL", help="the file to save (default: only print the quality)")
    about = f"{' and '.join(CLASSIFIERS)} only classify (default: %(default)s)"
    parser.add_argument("--model", type=str.lower, choices=MODELS, default=DEFAULT_MODEL, help=about)
    shared.add_seed(parser)
    table_flags.add_reading(parser)


def run(options: argparse.Namespace) -> None:
    require_outputs([options.table], options.out)
    table = table_flags.load_table(options)
    encoding = table_flags.load_encoding(options, table)
    configure()
    from tuq.data.table_model import fit_table

    model, quality = fit_table(table, encoding, options.model, options.seed)
    if options.out:
        model.save(options.out)
    log.info(f"saved the {options.model} to {options.out}" if options.out else "saved nothing: --out names a file")
    words = {"region": "sets", "size": "size"} if encoding.classes else {"region": "intervals", "size": "width"}
    print(*(line.format(**quality, **words) for name, line in _LINES.items() if name in quality), sep="\n")
