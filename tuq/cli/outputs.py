"""Where a command's results go."""

import argparse
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tuq.core.files import protect_inputs

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


def add_outputs(parser: argparse.ArgumentParser) -> None:
    """Add ``--out`` and ``--report``."""
    about = "a .csv, .tsv, .csv.gz, .xlsx, .parquet, .feather or .npz file (default: CSV on standard output)"
    parser.add_argument("--out", type=Path, metavar="FILE", help=about)
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write a page of the most uncertain rows")


def require_outputs(inputs: Sequence[Path], *outputs: Path | None) -> None:
    """Raise, before any work is done, for an output that is an input or cannot be written."""
    protect_inputs(inputs, outputs)
    paths = [path for path in outputs if path]
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise ValueError("--out and --report name the same file")
    for path in paths:
        target = Path(os.path.realpath(path))
        folder = next((parent for parent in target.parents if parent.exists()), target)
        if path.exists() and (not path.is_file() or (path.absolute().is_relative_to("/dev") and path.is_symlink())):
            raise ValueError(f"{path} is {'a folder' if path.is_dir() else 'not a plain file'}: name a file to write")
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ValueError(f"cannot write {path}: {folder} is not a folder that can be written to")


def write_outputs(options: argparse.Namespace, results: "pd.DataFrame", source: Path, notes: Sequence[str]) -> None:
    """Write ``results`` where ``--out`` says, and any page that ``--report`` asks for, which shows a named index."""
    from tuq.data.cells import count
    from tuq.data.writing import write_results

    write_results(results, options.out)
    if options.out:
        log.info("wrote %s to %s", count(len(results), "row"), options.out)
    if options.report:
        from tuq.report.uncertain_rows import write_report

        write_report(options.report, source.name, results.reset_index(drop=not results.index.name), notes)
        log.info("wrote the report to %s", options.report)
