"""Measure how well each model's EU finds classes that were left out of training."""

import argparse

from tuq.cli import options as shared
from tuq.cli import table_flags
from tuq.cli.runtime import configure

EXAMPLES = """
  tuq ood
  tuq ood table.csv --target species
  tuq ood folder/of/fashion-mnist --models ensemble contnn --classes 2 --steps 3000"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table_flags.add_dataset(parser, ("digits",), "a table, or a folder of MNIST-style IDX files, which get a CNN")
    shared.add_experiment(parser, "ood", ("ensemble", "bnn", "contnn", "crednn", "rsnn"))
    parser.add_argument(
        "--classes", type=shared.count, default=10, metavar="N", help="how many to leave out, in turn (default: 10)"
    )
    shared.add_list(
        parser, "--noise", float, default=[0, 0.3], metavar="SHARE", help="of labels redrawn (default: 0 0.3)"
    )
    parser.add_argument(
        "--steps", type=shared.count, metavar="N", help="the most training steps (default: by the rows)"
    )


def run(options: argparse.Namespace) -> None:
    configure(device_per_core=True)

    import jax

    from tuq.datasets.dataset import idx_images
    from tuq.datasets.problem import Problem
    from tuq.models.network import CNN
    from tuq.models.registry import build
    from tuq.models.training import Training
    from tuq.report.ood import ood_report
    from tuq.sweeps.left_out import score_left_out

    images = options.table is not None and options.table.is_dir()
    dataset = idx_images(options.table, "train") if images else table_flags.load_dataset(options)
    shared.prepare_out(options.out, [options.table])
    problem = Problem.split(dataset.task, dataset.x, dataset.y, options.seed)
    models = build(options.models, dataset.task, backbone=CNN() if images else None, training=Training(options.steps))
    key, noise = jax.random.key(options.seed), sorted(set(options.noise))
    results = score_left_out(key, models, problem, options.classes, noise, options.out)
    shared.print_findings(ood_report(results, dataset, options.seed, options.out), options.out)
