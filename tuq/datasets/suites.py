"""Regression sets with fixed splits into training and test rows."""

import dataclasses
import io
import logging
from pathlib import Path

import numpy as np

from tuq.data.encoding import learn_encoding
from tuq.data.tables import read_table
from tuq.datasets.dataset import Dataset, diabetes, from_table, wave
from tuq.saving.archive import DAMAGE

log = logging.getLogger(__name__)

_SPLITS = 20
_FEWEST_ROWS = 20
_TABLES = (".csv", ".tsv", ".data", ".xlsx", ".parquet")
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
        """The first ``count`` of the splits whose test rows are ``test``, or random ones that each test a tenth."""
        rows, random = len(dataset.y), np.random.default_rng(seed)
        if rows < _FEWEST_ROWS:
            raise ValueError(f"too few rows: {dataset.name} has {rows}, and splitting it needs {_FEWEST_ROWS}")
        standard = test is not None
        if test is None:
            test = np.array([random.permutation(rows)[: round(rows / 10)] for _ in range(count or _SPLITS)])
        is_table = test.ndim == 2 and test.dtype.kind in "iu" and 0 < test.shape[1] < rows - 1
        if not is_table or test.min() < 0 or test.max() >= rows or not np.diff(np.sort(test)).all():
            raise ValueError(f"the test rows of {dataset.name} must be (splits, rows) distinct indices below {rows}")
        test = test[:count]
        return Splits(
            dataset, np.array([random.permutation(np.setdiff1d(range(rows), own)) for own in test]), test, standard
        )


def load_suite(folder: Path | None, count: int | None = None, seed: int = 0) -> list[Splits]:
    """Every table in ``folder``, with its target last, or without a folder the embedded regression sets.

    Where the folder's ``test_indices.npz`` has an array named like a table's file, that array gives the test rows.
    """
    if folder is None:
        return [Splits.of(dataset, None, count, seed) for dataset in (diabetes(), wave())]
    paths = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in _TABLES and path.stem != _NOT_DATA]
    if not paths:
        raise ValueError(f"{folder} holds no table ({', '.join(_TABLES)})")
    indices = folder / "test_indices.npz"
    try:
        tests = dict(np.load(io.BytesIO(indices.read_bytes()))) if indices.exists() else {}
    except (*DAMAGE, ValueError, TypeError):
        raise ValueError(f"{indices} is cut short, or not a .npz file of row numbers") from None
    return [Splits.of(_regression_set(path), tests.get(path.stem), count, seed) for path in paths]


def _regression_set(path: Path) -> Dataset:
    table = read_table(path)
    dataset = from_table(path.stem, table, learn_encoding(table, table.frame.columns[-1], task="regression"))
    log.info("%s: %s", path.name, "; ".join(dataset.notes))
    return dataset
