"""A sweep on disk, block by block.

A sweep's folder is named after its settings, which include digests of the data and of the computation itself. So the
same sweep finds its finished blocks again, and any other sweep gets a folder of its own.
"""

import contextlib
import dataclasses
import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tuq.files import atomic, json_bytes, remove_drafts, require_format, write_all
from tuq.sweeps.cell import Example, Outcome, Scores
from tuq.sweeps.record import FORMAT_VERSION
from tuq.sweeps.results import Results, corners, grid_of


def digest(*parts: Any) -> str:
    """A short fingerprint of bytes and arrays."""
    each = (hashlib.sha256(np.asarray(part).tobytes()).digest() for part in parts)
    return hashlib.sha256(b"".join(each)).hexdigest()[:12]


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
            _save(folder / "points.npz", points)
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
        """Each other readable sweep under the same output folder, with the names of the settings that differ."""
        ours, others = self.record["settings"], []
        for path in sorted(self.folder.parent.glob("*/record.json")):
            with contextlib.suppress(ValueError):
                others.append(Store.open(path.parent))
        return {
            other.folder: [name for name in ours if other.record["settings"].get(name) != ours[name]]
            for other in others
            if other.folder != self.folder
        }

    def save(self, cells: np.ndarray, outcomes: dict[str, Outcome]) -> None:
        """Keep a finished block: every cell's scores, and the examples of the corners."""
        ordered = [outcomes[name] for name in self.record["settings"]["models"]]
        shown = np.isin(cells, corners(grid_of(self.record["settings"])))
        scores = np.array([outcome.scores for outcome in ordered])
        examples = np.array([outcome.example for outcome in ordered], scores.dtype)[:, :, shown]
        arrays = {"cells": cells, "scores": scores, "example_cells": cells[shown], "examples": examples}
        _save(self.folder / f"cells-{cells[0]:07d}.npz", arrays)

    def missing(self) -> np.ndarray:
        """The flat indices of the cells that are still to run."""
        done = [cell for block in self._blocks() for cell in block["cells"]]
        return np.setdiff1d(np.arange(grid_of(self.record["settings"]).size), done)

    def results(self) -> Results:
        """The finished sweep."""
        grid, names = grid_of(self.record["settings"]), self.record["settings"]["models"]
        if left := len(self.missing()):
            raise ValueError(f"{self.folder} lacks {left} of {grid.size} cells: run the same sweep again to finish it")
        blocks = self._blocks()

        def gathered(cells: str, values: str, wanted: Any) -> np.ndarray:
            known, first = np.unique(np.concatenate([block[cells] for block in blocks]), return_index=True)
            return np.concatenate([block[values] for block in blocks], 2)[:, :, first[np.searchsorted(known, wanted)]]

        table = gathered("cells", "scores", np.arange(grid.size).reshape(grid.shape))
        scores = {name: Scores._make([*own[:-1], own[-1] > 0]) for name, own in zip(names, table, strict=True)}
        shown = gathered("example_cells", "examples", corners(grid))
        examples = {name: Example(*own) for name, own in zip(names, shown, strict=True)}
        return Results(self.record, scores, examples, _load(self.folder / "points.npz"))

    def _blocks(self) -> list[dict[str, np.ndarray]]:
        return [_load(path) for path in sorted(self.folder.glob("cells-*.npz"))]


def _save(path: Path, arrays: dict[str, Any]) -> None:
    with atomic(path) as file:
        np.savez(file, **arrays)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, EOFError, ValueError):
        raise ValueError(f"{path} is damaged: delete it and run the same sweep again") from None
