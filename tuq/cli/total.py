"""Compare the definitions of total uncertainty by the intervals and sets that they give."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from tuq.cli import options as shared
from tuq.cli import table_flags
from tuq.cli.runtime import configure
from tuq.models.registry import CLASSIFIERS, build

if TYPE_CHECKING:
    from tuq.datasets.suites import Splits

log = logging.getLogger(__name__)

EXAMPLES = """
  tuq total
  tuq total table.csv --target price
  tuq total folder/of/tables --models ensemble --noise 0 --removed 0"""

_EMBEDDED_SPLITS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a table, or a folder of regression tables with the target last (default: embedded data)"
    parser.add_argument("table", nargs="?", type=Path, metavar="DATA", help=about)
    shared.add_experiment(parser, "total", ("ensemble", "bnn", "inn", "contnn", "crednn"))
    splits = f"how many splits into training and test rows (default: 20, or {_EMBEDDED_SPLITS} of embedded data)"
    parser.add_argument("--splits", type=shared.count, metavar="N", help=splits)
    parser.add_argument("--coverage", type=float, default=0.9, metavar="SHARE", help="default: %(default)s")
    noise = "shares of labels redrawn, or of the target's deviation added (default: 0 0.25)"
    shared.add_list(parser, "--noise", float, default=(0, 0.25), metavar="SHARE", help=noise)
    removed = "shares of rows removed (default: 0 0.75)"
    shared.add_list(parser, "--removed", float, default=(0, 0.75), metavar="SHARE", help=removed)
    table_flags.add_columns(parser)
    table_flags.add_reading(parser)


def run(options: argparse.Namespace) -> None:
    configure(device_per_core=True)

    import jax
    import pandas as pd

    from tuq.models.tasks import Regression
    from tuq.report.total import total_report
    from tuq.sweeps.grid import Grid
    from tuq.sweeps.totals import baselines, compare_totals, plan

    grid, suite, work = Grid(options.noise, options.removed), _suite(options), []
    for splits in suite:
        plan(splits, grid, options.coverage)
        regression = isinstance(splits.dataset.task, Regression)
        if names := [name for name in options.models if not (regression and name in CLASSIFIERS)]:
            rivals = baselines(options.coverage) if regression else {}
            work.append((build(names, splits.dataset.task) | rivals, splits))
    if not work:
        raise ValueError(f"{' and '.join(CLASSIFIERS)} are for classification only: give --models another")
    is_folder = options.table and options.table.is_dir()
    shared.prepare_out(options.out, options.table.iterdir() if is_folder else [options.table])
    frames = []
    for models, splits in work:
        log.info("%s: %d splits", splits.dataset.name, len(splits.test))
        frames.append(compare_totals(jax.random.key(options.seed), models, splits, grid, options.coverage, options.out))
    settings = {"datasets": [own.dataset.name for _, own in work], "splits": [len(own.test) for _, own in work]}
    levels = {"noise": list(grid.noise), "removed": list(grid.removed)}
    chosen = {"models": list(options.models), "coverage": options.coverage, "seed": options.seed}
    shared.print_findings(total_report(pd.concat(frames), settings | levels | chosen, options.out), options.out)


def _suite(options: argparse.Namespace) -> "list[Splits]":
    from tuq.datasets.dataset import diabetes, digits, wave
    from tuq.datasets.suites import Splits, load_suite

    if options.table and not options.table.is_dir():
        return [Splits.of(table_flags.load_dataset(options), None, options.splits, options.seed)]
    if options.target or options.task or options.drop or options.keep:
        raise ValueError("--target, --task, --drop and --keep need one table; a folder's tables have the target last")
    if options.table:
        return load_suite(options.table, options.splits, options.seed)
    count = options.splits or _EMBEDDED_SPLITS
    return [Splits.of(dataset(), None, count, options.seed) for dataset in (wave, diabetes, digits)]
