"""Split the uncertainty of saved predictions, from any framework, into AU and EU."""

import argparse
import logging
from pathlib import Path

from tuq.cli import options as shared
from tuq.cli import outputs
from tuq.cli.runtime import configure
from tuq.prediction_files.kinds import AXES, KINDS

log = logging.getLogger(__name__)

EXAMPLES = """
  tuq decompose ensemble.npz --out uncertainty.csv --report uncertainty.html
  tuq decompose outputs.npy --kind logits --axes rows members classes
  tuq decompose outputs.npz --kind means-deviations --arrays centre spread"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .npy or .npz file")
    outputs.add_outputs(parser)
    shared.add_seed(parser)
    group = parser.add_argument_group("reading the file (inferred unless given)")
    group.add_argument("--kind", choices=KINDS, metavar="KIND", help=f"one of {', '.join(KINDS)}")
    axes = f"what each axis holds, in order, out of {', '.join(AXES)}"
    shared.add_list(group, "--axes", str.lower, AXES, default=[], metavar="AXIS", help=axes)
    arrays = "the arrays of a .npz file to use: the kind's parts in order, or one for each member"
    group.add_argument("--arrays", nargs="+", default=[], metavar="NAME", help=arrays)
    group.add_argument("--classes", nargs="+", default=[], metavar="LABEL", help="the classes' names, in order")
    group = parser.add_argument_group("the credal measures")
    about = "the set around the members: each class's range, their convex hull, or none (default: intervals)"
    group.add_argument("--credal", choices=["intervals", "hull", "none"], default="intervals", help=about)
    limit = "search nodes per row for the lower entropy (default: 1,000,000)"
    group.add_argument("--work-limit", type=shared.count, metavar="N", help=limit)


def run(options: argparse.Namespace) -> None:
    outputs.require_outputs([options.file], options.out, options.report)
    from tuq.prediction_files.reading import read_predictions

    saved = read_predictions(options.file, options.kind, options.arrays, options.axes, options.classes)
    log.info("%s", saved.note)
    configure()
    from tuq.data.writing import require_format_for
    from tuq.prediction_files.uncertainty import uncertainty_table

    require_format_for(options.out, len(saved.arrays[0]))
    results = uncertainty_table(saved, options.credal, options.work_limit)
    outputs.write_outputs(options, results, options.file, [saved.note, "rows are numbered from 0, as in the array"])
