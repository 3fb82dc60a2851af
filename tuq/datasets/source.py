"""Where an experiment's data comes from, and its fixed splits into training and test rows."""

import dataclasses
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuq.core.checks import require_count
from tuq.data.encoding import learn_encoding
from tuq.data.formats import SUFFIXES, suffix_of
from tuq.data.tables import read_table
from tuq.datasets.dataset import EMBEDDED, Dataset, from_table, originals
from tuq.models.repeats import hold_out
from tuq.saving.archive import DAMAGE

log = logging.getLogger(__name__)

_SPLITS = 20
_FEWEST_ROWS = 20
_NOT_DATA = "published_results"


@dataclasses.dataclass(frozen=True)
class Splits:
    """A data set and, for each split, the indices of its training rows and of its test rows."""

    dataset: Dataset
    train: np.ndarray
    test: np.ndarray
    standard: bool

    @staticmethod
    def of(dataset: Dataset, test: np.ndarray | None = None, count: int | None = None, seed: int = 0) -> "Splits":
        """The first ``count`` of the splits whose test rows are ``test``, or random ones that each test a tenth.

        Random ones leave copies out, and keep groups whole.
        """
        require_count(_SPLITS if count is None else count, "splits")
        rows, random = len(dataset.y), np.random.default_rng(seed)
        if (counted := len(originals(dataset.x, dataset.y))) < _FEWEST_ROWS:
            raise ValueError(f"too few rows: {dataset.name} has {counted}, and splitting it needs {_FEWEST_ROWS}")
        if test is None:
            everything = np.tile(np.arange(rows), (count or _SPLITS, 1))
            return Splits(dataset, *divided(random, dataset, everything, round(counted / 10)), standard=False)
        is_table = test.ndim == 2 and test.dtype.kind in "iu" and 0 < test.shape[1] < rows - 1
        if not is_table or test.min() < 0 or test.max() >= rows or not np.diff(np.sort(test)).all():
            raise ValueError(f"the test rows of {dataset.name} must be (splits, rows) distinct indices below {rows}")
        test = test[:count]
        train = np.array([random.permutation(np.setdiff1d(range(rows), own)) for own in test])
        return Splits(dataset, train, test, standard=True)

    def without_copies(self) -> "Splits":
        """These splits, less the rows that are copies of others."""
        kept = originals(self.dataset.x, self.dataset.y)
        train, test = (_stacked([own[np.isin(own, kept)] for own in side]) for side in (self.train, self.test))
        return dataclasses.replace(self, train=train, test=test)


def divided(random: np.random.Generator, data: Dataset, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """``hold_out`` on each split's ``rows``: the rest, and about ``count`` that are held out."""

    def sides(own: np.ndarray) -> list[np.ndarray]:
        groups = None if data.groups is None else np.asarray(data.groups)[own]
        return [own[side] for side in hold_out(random, data.x[own], data.y[own], lambda _: count, groups)]

    rest, held = zip(*map(sides, rows), strict=True)
    return _stacked(rest), _stacked([random.permutation(own) for own in held])


def _stem(path: Path) -> str:
    """A table's name, without the endings of its format and its compression."""
    return path.name[: path.name.lower().rindex(suffix_of(path))]


def _stacked(sides: Sequence[np.ndarray]) -> np.ndarray:
    """One side of every split, cut to the smallest, since one program runs them all."""
    fewest = min(map(len, sides))
    return np.array([own[:fewest] for own in sides])


@dataclasses.dataclass(frozen=True)
class Source:
    """A ``table`` or a folder of them, or else the ``embedded`` sets.

    ``target``, ``task``, ``drop``, ``keep`` and ``group`` are as in ``learn_encoding``, and ``reading`` as in
    ``read_table``.
    """

    table: str | Path | None = None
    embedded: Sequence[str] = ("wave",)
    target: str | None = None
    task: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    group: str | None = None
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def folder(self) -> Path | None:
        """The folder, if ``table`` is one."""
        return Path(self.table) if self.table and Path(self.table).is_dir() else None

    def dataset(self) -> Dataset:
        """The table, or the first embedded set."""
        if self.table is None:
            return self._embedded()[0]
        return self._read(Path(self.table), Path(self.table).name)

    def suite(self, count: int | None = None, seed: int = 0) -> list[Splits]:
        """``count`` splits of the table, of each embedded set, or of each of a folder's tables, with its target last.

        Where the folder's ``test_indices.npz`` has an array named like a table's file, that array gives the test rows.
        """
        if (folder := self.folder) is None:
            return [Splits.of(own, None, count, seed) for own in ([self.dataset()] if self.table else self._embedded())]
        self._refuse_columns("one table; a folder's tables have the target last")
        paths = [path for path in sorted(folder.iterdir()) if suffix_of(path) in SUFFIXES and _stem(path) != _NOT_DATA]
        if not paths:
            raise ValueError(f"{folder} holds no table ({', '.join(SUFFIXES)})")
        indices = folder / "test_indices.npz"
        try:
            tests = dict(np.load(io.BytesIO(indices.read_bytes()))) if indices.exists() else {}
        except (*DAMAGE, ValueError, TypeError):
            raise ValueError(f"{indices} is cut short, or not a .npz file of row numbers") from None
        return [Splits.of(self._read(path, _stem(path)), tests.get(_stem(path)), count, seed) for path in paths]

    def _embedded(self) -> list[Dataset]:
        self._refuse_columns("a TABLE")
        if not self.embedded or not set(self.embedded) <= EMBEDDED.keys():
            raise ValueError(f"embedded must list some of {', '.join(EMBEDDED)}, but is {self.embedded!r}")
        return [EMBEDDED[name]() for name in self.embedded]

    def _refuse_columns(self, need: str) -> None:
        if self.target or self.task or self.drop or self.keep or self.group:
            raise ValueError(f"--target, --task, --drop, --keep and --group need {need}")

    def _read(self, path: Path, name: str) -> Dataset:
        table = read_table(path, **self.reading)
        for note in table.notes:
            log.info("%s", note)
        last = table.frame.columns[-1]
        target, task = (last, "regression") if self.folder else (self.target, self.task)
        if target is None:
            raise ValueError(f"name the column to predict with --target; the last one is {last!r}")
        encoding = learn_encoding(table, target, task=task, drop=self.drop, keep=self.keep, group=self.group)
        dataset = from_table(name, table, encoding)
        for note in dataset.notes[len(table.notes) :]:
            log.info("%s%s", f"{path.name}: " if self.folder else "", note)
        return dataset
