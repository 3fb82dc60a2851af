"""Draw a stored dependency sweep's report again, without training."""

import argparse
from pathlib import Path

from tuq.cli.options import print_findings

EXAMPLES = """
  tuq redraw results/dependency"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="an --out folder, or one of the folders in its sweeps/"
    )


def run(options: argparse.Namespace) -> None:
    from tuq.experiments.dependency import publish
    from tuq.sweeps.store import Store

    print_findings(publish(Store.open(options.folder, "dependency"), options.folder), options.folder)
