"""The one store: an experiment's cells on disk, block by block, so that it goes on where it stopped.

A sweep's folder is named after its settings, which include digests of the data and of the computation itself. So the
same sweep finds its finished blocks again, and any other sweep gets a folder of its own. It holds:

- ``record.json``: the format version, the experiment, the number of cells, the settings and the environment.
- ``cells-<first>.npz`` for each block: its ``cells``, and an array over them for each ``scores/<model>/<score>``.
  ``example_cells`` and ``examples/<model>/<name>`` are alike, for the few cells that a report draws in full.
- ``points.npz``: any arrays that a report draws beside those examples.
"""

import contextlib
import dataclasses
import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.core import Literal

from tuq.core.files import atomic, json_bytes, remove_drafts, require_format, write_all
from tuq.core.platform import environment
from tuq.saving.archive import DAMAGE
from tuq.sweeps.runner import Runner

FORMAT_VERSION = 2
Arrays = dict[str, Any]
_FORMAT_1 = {
    "scores": ("aleatoric", "epistemic", "total", "error", "nll", "noisy_error", "noisy_nll", "diverged"),
    "examples": ("prediction", "aleatoric", "epistemic"),
}


class Outcome(NamedTuple):
    """What a cell gives if it has ``examples`` to draw besides its ``scores``. Both are nested by name."""

    scores: dict[str, Any]
    examples: dict[str, Any]


def stored_scores(runner: Runner, out: Path, experiment: str, **settings: Any) -> dict[str, Any]:
    """Every cell's scores, nested by name as the cell function gives them. Only cells that ``out`` lacks are run."""
    store = Store.create(out, experiment, runner, settings)
    store.fill(runner)
    return store.scores()


@dataclasses.dataclass(frozen=True)
class Store:
    """One sweep's folder. Of several hosts, only the first reads and writes it."""

    folder: Path
    record: dict[str, Any]

    @staticmethod
    def create(
        out: Path, experiment: str, runner: Runner, settings: dict[str, Any], notes: Sequence[str] = (), **points: Any
    ) -> "Store":
        """Start the folder for this computation under ``out``, or take it up again."""
        traced = runner.traced_cell()
        code = _digest(traced.lower().as_text().encode(), *_constants(traced.jaxpr))
        settings = settings | {"data_digest": _digest(runner.shared), "code_digest": code}
        name = _digest(json_bytes([FORMAT_VERSION, settings]), runner.cells)
        record = {"format_version": FORMAT_VERSION, "id": name, "experiment": experiment, "cells": runner.count}
        store = Store(out / "sweeps" / name, record | {"settings": settings, "notes": list(notes)} | environment())
        if jax.process_index() > 0:
            return store
        remove_drafts(store.folder / "*")
        if points and not (store.folder / "points.npz").exists():
            _save(store.folder / "points.npz", points)
        if not (store.folder / "record.json").exists():
            write_all(store.folder, {"record.json": json_bytes(store.record)})
        return Store.open(store.folder, experiment)

    @staticmethod
    def open(folder: Path, experiment: str) -> "Store":
        """Open a sweep's own folder, or the sweep whose report ``folder`` holds."""
        own = (folder / "record.json").exists()
        path = folder / ("record.json" if own else "summary.json")
        try:
            record = dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            raise ValueError(f"{folder} holds no sweep: {path.name} is missing or damaged") from None
        require_format(path, record.get("format_version"), FORMAT_VERSION)
        stored_by = record.get("experiment", "dependency")  # Format 1 knew no other.
        if not {"id", "settings"} <= record.keys() or stored_by != experiment:
            raise ValueError(f"{folder} holds no sweep: {path.name} is not from tuq {experiment}")
        own_folder = folder / "sweeps" / Path(str(record["id"])).name
        return Store(folder, record) if own else Store.open(own_folder, experiment)

    def fill(self, runner: Runner, example_cells: Sequence[int] = ()) -> None:
        """Run the cells that are missing. Keep all of their scores, and the examples of ``example_cells``."""
        writes, wanted = jax.process_index() == 0, np.zeros(runner.count, bool)
        if writes:
            wanted[self._missing(self._blocks())] = True
        wanted = multihost_utils.broadcast_one_to_all(wanted) if jax.process_count() > 1 else wanted
        for cells, results in runner.run(np.flatnonzero(wanted)):
            scores, examples = results if isinstance(results, Outcome) else (results, {})
            shown = np.isin(cells, example_cells)
            block = {"cells": cells, "example_cells": cells[shown], **_flat("scores", scores)}
            block |= {name: values[shown] for name, values in _flat("examples", examples).items()}
            if writes:
                _save(self.folder / f"cells-{cells[0]:07d}.npz", block)

    def scores(self) -> dict[str, Any]:
        """The scores of a finished sweep, nested by name, with the cells on the first axis."""
        blocks = self._blocks()
        if left := len(self._missing(blocks)):
            raise ValueError(f"{self.folder} lacks {left} of {self.size} cells: run the same sweep again to finish it")
        return _gathered(blocks, "scores", "cells", np.arange(self.size))

    def examples(self, cells: Sequence[int]) -> tuple[dict[str, Any], Arrays]:
        """The examples of these cells, nested by name, and the points that go with them."""
        return _gathered(self._blocks(), "examples", "example_cells", cells), _load(self.folder / "points.npz")

    def neighbours(self) -> Iterator[tuple[Path, list[str]]]:
        """Each other readable sweep of this experiment under the same output folder, with what differs there."""
        for path in sorted(self.folder.parent.glob("*/record.json")):
            with contextlib.suppress(ValueError):
                if path.parent != self.folder:
                    other = Store.open(path.parent, self.record["experiment"])
                    yield other.folder, _differences(other.record, self.record)

    @property
    def size(self) -> int:
        """The number of cells, which format 1 left to be read from its grid."""
        settings = self.record["settings"]
        return self.record.get("cells") or len(settings["noise"]) * len(settings["removed"]) * settings["seeds"]

    def _blocks(self) -> list[Arrays]:
        blocks = {path: _load(path) for path in sorted(self.folder.glob("cells-*.npz"))}
        names = {"cells", "example_cells"}.union(*blocks.values())
        for path, block in blocks.items():
            if block.keys() != names:
                raise _damaged(path)
        if self.record["format_version"] == 1:
            return [_migrated(block, self.record["settings"]["models"]) for block in blocks.values()]
        return list(blocks.values())

    def _missing(self, blocks: list[Arrays]) -> np.ndarray:
        return np.setdiff1d(np.arange(self.size), [cell for block in blocks for cell in block["cells"]])


def _migrated(block: Arrays, models: list[str]) -> Arrays:
    """A block of format 1, whose ``scores`` and ``examples`` were float arrays of shape (models, names, cells, ...)."""
    for group, names in _FORMAT_1.items():
        for model, own in zip(models, block.pop(group), strict=True):
            named = {
                name: values > 0 if name == "diverged" else values for name, values in zip(names, own, strict=True)
            }
            block |= _flat(group, {model: named})
    return block


def _flat(group: str, tree: dict[str, Any]) -> Arrays:
    """Each array under the path of its names. They are quoted, since a user's name for a model may hold a slash."""
    return {
        "/".join([group, *(quote(jax.tree_util.keystr((key,), simple=True), safe="") for key in path)]): values
        for path, values in jax.tree.leaves_with_path(tree)
    }


def _gathered(blocks: list[Arrays], group: str, cells: str, wanted: Any) -> dict[str, Any]:
    """The reverse of ``_flat``, for the ``wanted`` ones among the blocks' ``cells``."""
    known, first = np.unique(np.concatenate([block[cells] for block in blocks]), return_index=True)
    tree: dict[str, Any] = {}
    for path in (path for path in blocks[0] if path.startswith(f"{group}/")):
        (_, *parents, name), branch = map(unquote, path.split("/")), tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = np.concatenate([block[path] for block in blocks])[first[np.searchsorted(known, wanted)]]
    return tree


def _save(path: Path, arrays: Arrays) -> None:
    with atomic(path) as file:
        np.savez(file, **arrays)


def _load(path: Path) -> Arrays:
    content = io.BytesIO(path.read_bytes())
    with contextlib.suppress(*DAMAGE, OSError, RuntimeError, ValueError):
        if zipfile.ZipFile(content).testzip() is None:  # NumPy parses an array's header before its checksum is known.
            content.seek(0)
            return dict(np.load(content))
    raise _damaged(path)


def _damaged(path: Path) -> ValueError:
    return ValueError(f"{path} is damaged: delete it and run the same command again")


def _differences(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    """The settings that differ, in words. A digest is named only where no plainer setting accounts for it."""
    theirs, ours = there["settings"], here["settings"]
    names = {name: theirs.get(name) for name in ours if theirs.get(name) != ours[name]}
    if there["format_version"] != here["format_version"]:  # Its digests were taken otherwise.
        names = {name: value for name, value in names.items() if "digest" not in name}
    said = [f"{name} ({value} there, {ours[name]} here)" for name, value in names.items() if "digest" not in name]
    if "data_digest" in names and not {"data", "target", "task", "rows", "seed"} & names.keys():
        said.append("the values in the data")
    if "code_digest" in names and not {"data_digest", "models"} & names.keys():
        old, new = ({**record["versions"], "platform": record["device"]["platform"]} for record in (there, here))
        causes = [f"{name} {old.get(name)} there, {new[name]} here" for name in new if old.get(name) != new[name]]
        said.append(f"the computation ({'; '.join(causes) or 'the code or the settings of a model'})")
    return said or ["the format"]


def _digest(*parts: Any) -> str:
    """A short fingerprint of pytrees of bytes, arrays and random keys."""
    each = (hashlib.sha256(_numbers(part).tobytes()).digest() for part in jax.tree.leaves(parts))
    return hashlib.sha256(b"".join(each)).hexdigest()[:12]


def _numbers(value: Any) -> np.ndarray:
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value)


def _constants(program: Any) -> Iterator[Any]:
    """The arrays that a jaxpr closes over, such as pretrained weights, which newer JAX leaves out of its text."""
    jaxpr = getattr(program, "jaxpr", program)
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from getattr(program, "consts", ())
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for equation in jaxpr.eqns:
        for setting in jax.tree.leaves(list(equation.params.values())):
            if hasattr(setting, "eqns"):
                yield from _constants(setting)
