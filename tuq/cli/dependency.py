"""Show how each model's AU and EU respond to added noise and to removed rows."""

import argparse

from tuq.cli import options as shared
from tuq.cli import table_flags
from tuq.cli.runtime import add_hosts, configure, join_hosts

EXAMPLES = """
  tuq dependency table.csv --target price --out results
  tuq dependency --embedded digits --models ensemble contnn --noise 0 0.2 0.4 --seeds 3"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_flags.add_dataset(parser, ("wave", "digits", "diabetes"))
    shared.add_experiment(parser, "dependency", ("ensemble", "bnn", "inn", "contnn"))
    group = parser.add_argument_group("the grid")
    noise = "shares of labels redrawn, or of the target's deviation added (default: 0 0.125 0.25 0.375 0.5)"
    shared.add_list(group, "--noise", float, metavar="SHARE", help=noise)
    shared.add_list(
        group, "--removed", float, metavar="SHARE", help="shares of rows removed (default: 0 0.5 0.75 0.9 0.95)"
    )
    group.add_argument("--seeds", type=int, metavar="N", help="repeats of each level (default: 10)")
    group.add_argument(
        "--noise-mean", type=float, metavar="M", help="regression noise's mean, in deviations (default: 0)"
    )
    block = "the most cells that a device runs at once, and so loses when stopped (default: by its memory)"
    parser.add_argument("--block", type=shared.count, metavar="N", help=block)
    add_hosts(parser)


def run(options: argparse.Namespace) -> None:
    configure(device_per_core=True)
    join_hosts(options)
    dataset = table_flags.load_dataset(options)

    import jax

    from tuq.models.registry import build
    from tuq.report.dependency import dependency_report
    from tuq.sweeps.grid import Grid

    if jax.process_index() == 0:
        shared.prepare_out(options.out, [options.table])
    levels = {name: getattr(options, name) for name in ("noise", "removed", "seeds", "noise_mean")}
    grid = Grid(**{name: value for name, value in levels.items() if value is not None})
    models = build(options.models, dataset.task)
    findings = dependency_report(dataset, models, options.out, grid, options.seed, options.block)
    shared.print_findings(findings, options.out)
