"""A sweep on disk, block by block.

A sweep's folder is named after its settings, which include digests of the data and of the computation itself. So the
same sweep finds its finished blocks again, and any other sweep gets a folder of its own.
"""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from tuq.core.files import json_bytes, remove_drafts, require_format, write_all
from tuq.sweeps.cell import Example, Outcome, Scores
from tuq.sweeps.checkpoints import gathered, load_arrays, load_blocks, missing_cells, save_arrays, save_block
from tuq.sweeps.fingerprints import digest
from tuq.sweeps.record import FORMAT_VERSION
from tuq.sweeps.results import Results, corners, grid_of


@dataclasses.dataclass(frozen=True)
class Store:
    """One sweep's folder: ``record.json``, ``points.npz`` and a ``cells-*.npz`` for each finished block."""

    folder: Path
    record: dict[str, Any]

    @staticmethod
    def create(out: Path, record: dict[str, Any], points: dict[str, np.ndarray]) -> "Store":
        """Start the folder for these settings under ``out``, or take it up again."""
        name = digest(json_bytes(record["settings"]))
        folder = out / "sweeps" / name
        remove_drafts(folder / "*")
        if not (folder / "record.json").exists():
            save_arrays(folder / "points.npz", points)
            write_all(folder, {"record.json": json_bytes({"format_version": FORMAT_VERSION, "id": name, **record})})
        return Store.open(folder)

    @staticmethod
    def open(folder: Path) -> "Store":
        """Open a sweep's own folder, or the sweep whose report ``folder`` holds."""
        own = (folder / "record.json").exists()
        path = folder / ("record.json" if own else "summary.json")
        try:
            record = dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            raise ValueError(f"{folder} holds no sweep: {path.name} is missing or damaged") from None
        require_format(path, record.get("format_version"), FORMAT_VERSION)
        if "id" not in record:
            raise ValueError(f"{folder} holds no sweep: {path.name} is not from tuq dependency")
        return Store(folder, record) if own else Store.open(folder / "sweeps" / Path(str(record["id"])).name)

    def neighbours(self) -> dict[Path, list[str]]:
        """Each other readable sweep under the same output folder, with what differs there."""
        others = []
        for path in sorted(self.folder.parent.glob("*/record.json")):
            with contextlib.suppress(ValueError):
                others.append(Store.open(path.parent))
        return {
            other.folder: _differences(other.record, self.record) for other in others if other.folder != self.folder
        }

    def save(self, cells: np.ndarray, outcomes: dict[str, Outcome]) -> None:
        """Keep a finished block: every cell's scores, and the examples of the corners."""
        ordered = [outcomes[name] for name in self.record["settings"]["models"]]
        shown = np.isin(cells, corners(grid_of(self.record["settings"])))
        scores = np.array([outcome.scores for outcome in ordered])
        examples = np.array([outcome.example for outcome in ordered], scores.dtype)[:, :, shown]
        save_block(self.folder, cells, {"scores": scores, "example_cells": cells[shown], "examples": examples})

    def missing(self) -> np.ndarray:
        """The flat indices of the cells that are still to run."""
        return missing_cells(load_blocks(self.folder), grid_of(self.record["settings"]).size)

    def results(self) -> Results:
        """The finished sweep."""
        grid, names = grid_of(self.record["settings"]), self.record["settings"]["models"]
        blocks = load_blocks(self.folder)
        if left := len(missing_cells(blocks, grid.size)):
            raise ValueError(f"{self.folder} lacks {left} of {grid.size} cells: run the same sweep again to finish it")
        table = gathered(blocks, "scores", np.arange(grid.size).reshape(grid.shape), axis=2)
        scores = {name: Scores._make([*own[:-1], own[-1] > 0]) for name, own in zip(names, table, strict=True)}
        shown = gathered(blocks, "examples", corners(grid), axis=2, cells="example_cells")
        examples = {name: Example(*own) for name, own in zip(names, shown, strict=True)}
        return Results(self.record, scores, examples, load_arrays(self.folder / "points.npz"))


def _differences(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    """The settings that differ, in words. A digest is named only where no plainer setting accounts for it."""
    theirs, ours = there["settings"], here["settings"]
    names = {name: theirs.get(name) for name in ours if theirs.get(name) != ours[name]}
    said = [f"{name} ({value} there, {ours[name]} here)" for name, value in names.items() if "digest" not in name]
    if "data_digest" in names and not {"data", "target", "task", "rows", "seed"} & names.keys():
        said.append("the values in the data")
    if "code_digest" in names and not {"data_digest", "models"} & names.keys():
        old, new = ({**record["versions"], "platform": record["device"]["platform"]} for record in (there, here))
        causes = [f"{name} {old.get(name)} there, {new[name]} here" for name in new if old.get(name) != new[name]]
        said.append(f"the computation ({'; '.join(causes) or 'the code or the settings of a model'})")
    return said
