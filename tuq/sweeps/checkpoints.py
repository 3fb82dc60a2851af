"""Finished blocks on disk, from which any experiment goes on where it stopped."""

import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tuq.core.files import atomic, remove_drafts
from tuq.sweeps.blocks import Runner
from tuq.sweeps.fingerprints import computation_digest, digest
from tuq.sweeps.record import FORMAT_VERSION

Arrays = dict[str, Any]


def run_resumably(runner: Runner, out: Path | None) -> Any:
    """``runner.run_all()``, but for the cells that ``out`` already holds from the same inputs and computation."""
    if out is None:
        return runner.run_all()
    traced = runner.traced_cell()
    name = digest(computation_digest(traced).encode(), runner.shared, runner.cells)
    folder = out / "blocks" / f"format-{FORMAT_VERSION}-{name}"
    remove_drafts(folder / "*")
    for cells, results in runner.run(missing_cells(load_blocks(folder), runner.count)):
        save_block(folder, cells, {str(place): leaf for place, leaf in enumerate(jax.tree.leaves(results))})
    blocks, (leaves, structure) = load_blocks(folder), jax.tree.flatten(traced.out_info)
    every = np.arange(runner.count)
    return jax.tree.unflatten(structure, [gathered(blocks, str(place), every) for place in range(len(leaves))])


def save_block(folder: Path, cells: np.ndarray, arrays: Arrays) -> None:
    """Keep the ``arrays`` of these ``cells``: all of them or none."""
    save_arrays(folder / f"cells-{cells[0]:07d}.npz", {"cells": cells, **arrays})


def load_blocks(folder: Path) -> list[Arrays]:
    """Every block that ``folder`` keeps."""
    return [load_arrays(path) for path in sorted(folder.glob("cells-*.npz"))]


def missing_cells(blocks: list[Arrays], count: int) -> np.ndarray:
    """Which of ``count`` cells are in none of the ``blocks``."""
    return np.setdiff1d(np.arange(count), [cell for block in blocks for cell in block["cells"]])


def gathered(blocks: list[Arrays], name: str, wanted: Any, axis: int = 0, cells: str = "cells") -> np.ndarray:
    """The ``wanted`` cells of the blocks' arrays ``name``, whose ``axis`` runs over their arrays ``cells``."""
    known, first = np.unique(np.concatenate([block[cells] for block in blocks]), return_index=True)
    return np.concatenate([block[name] for block in blocks], axis).take(first[np.searchsorted(known, wanted)], axis)


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write a ``.npz`` file atomically."""
    with atomic(path) as file:
        np.savez(file, **arrays)


def load_arrays(path: Path) -> Arrays:
    """Read what ``save_arrays`` wrote."""
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, EOFError, ValueError):
        raise ValueError(f"{path} is damaged: delete it and run the same command again") from None
