"""Score the regression models on 20 splits of each data set, beside the published figures."""

import argparse
from pathlib import Path

from tuq.cli import options as shared
from tuq.cli.runtime import configure

EXAMPLES = """
  tuq uci
  tuq uci folder/of/tables --models ensemble"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "tables with the target last, and optionally test_indices.npz (default: embedded data)"
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help=about)
    shared.add_experiment(parser, "uci", ("ensemble", "bnn", "inn", "contnn"))
    parser.add_argument("--splits", type=shared.count, metavar="N", help="use the first N splits (default: all 20)")


def run(options: argparse.Namespace) -> None:
    configure(device_per_core=True)

    import jax
    import pandas as pd

    from tuq.datasets.suites import load_suite
    from tuq.models.registry import build
    from tuq.models.tasks import Regression
    from tuq.report.uci import uci_report
    from tuq.sweeps.accuracy import score_splits

    suite = load_suite(options.folder, options.splits, options.seed)
    shared.prepare_out(options.out, options.folder.iterdir() if options.folder else [])
    models = build(options.models, Regression())
    results = pd.concat(score_splits(jax.random.key(options.seed), models, splits, options.out) for splits in suite)
    shared.print_findings(uci_report(results, suite, options.seed, options.out), options.out)
