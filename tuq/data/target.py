"""A table's target: the task that it poses, and the way between its own labels and units and a model's."""

import dataclasses
import json
import re
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from tuq.data import columns
from tuq.data.cells import count
from tuq.data.labels import Label, in_order, label_counts

MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Units:
    """A model works on (y − ``shift``) / ``scale``, which is y itself unless float32 would lose its detail."""

    shift: float = 0.0
    scale: float = 1.0
    dates: bool = False

    @classmethod
    def of(cls, y: np.ndarray, dates: bool) -> Self:
        """The units for a target in float64. Dates count in days."""
        middle, spread = columns.middle_and_reach(y)
        shift = middle if dates or abs(middle) > 50 * spread else 0.0
        return cls(shift, 1.0 if 1e-6 < spread < 1e6 or not spread else spread, dates)

    def to_model(self, y: np.ndarray) -> np.ndarray:
        """The target as the model sees it."""
        return (y - self.shift) / self.scale

    def value(self, values: np.ndarray) -> Any:
        """The model's values in the table's units."""
        if self == Units():
            return values
        values = values.astype(float) * self.scale + self.shift
        return (values * 86_400_000).astype("datetime64[ms]") if self.dates else values

    def variance(self, variances: np.ndarray) -> np.ndarray:
        """The model's variances in the table's units, squared."""
        return variances if self.scale == 1 else variances.astype(float) * self.scale * self.scale


def labelled(codes: np.ndarray, classes: list[Label]) -> pd.Categorical:
    """The label for each place in ``classes``, and a missing value for -1."""
    labels: Any = pd.Index(classes)
    return pd.Categorical.from_codes(codes, labels.map(str) if labels.dtype == object else labels)


def labelled_sets(bits: np.ndarray, classes: list[Label]) -> pd.Categorical:
    """Each row of packed booleans as text. A label with a comma, brace, quote or equals sign is quoted.

    >>> list(labelled_sets(np.packbits([[1, 0, 0], [0, 1, 1]], -1), ["a", 2, "x, y"]))
    ['{a}', '{2, "x, y"}']
    """
    names = np.array(
        [json.dumps(text, ensure_ascii=False) if re.search('[,{}"=]', text) else text for text in map(str, classes)]
    )
    rows = pa.Array.from_buffers(pa.binary(bits.shape[1]), len(bits), [None, pa.py_buffer(bits)]).dictionary_encode()
    members = (np.unpackbits(np.frombuffer(row, np.uint8)).nonzero() for row in rows.dictionary.to_pylist())
    return labelled(rows.indices.to_numpy(), [f"{{{', '.join(names[places])}}}" for places in members])


def classes_of(values: pd.Series) -> tuple[list[Label], str]:
    """The target's labels in order, and a remark on spellings that are alike."""
    if (distinct := values.nunique()) > MAX_CLASSES or distinct == values.count() > 20:
        raise ValueError(
            f"the target {values.name!r} has {distinct:,} values in {count(values.count(), 'row')}, such as "
            f"{str(values.dropna().iloc[0])!r}: too many for classes, and --task regression needs plain numbers"
        )
    counts, spellings = label_counts(values)
    classes = in_order(list(counts))
    if len(classes) < 2:
        raise ValueError(f"the target {values.name!r} has only one class, {classes[0]!r}")
    return classes, spellings


def infer_task(values: pd.Series) -> tuple[str, str]:
    """The task, and the reason for it."""
    if pd.api.types.is_datetime64_any_dtype(values):
        return "regression", "since it is dates, counted in days (--task overrides this)"
    if values.dtype == "category":
        return "classification", "since its values are declared as categories"
    if not columns.holds_numbers(values):
        return "classification", "since it is text"
    counts = columns.finite_values(values).value_counts().sort_index()
    levels, times = counts.index.to_numpy(), counts.to_numpy()
    if len(levels) == 2:
        task, reason = "classification", "it has two values"
    elif len(levels) < 2 or (levels % 1 != 0).any():
        task, reason = "regression", "it is numbers"
    elif re.search(r"(?i)(\b|_)(class|label|category|digit|type)(\b|_)", str(values.name)):
        task, reason = "classification", "it is whole numbers and named like a label"
    elif _tails_off(times):
        task, reason = "regression", "it is whole numbers that tail off like a score or a count"
    elif times.mean() >= 3 and (len(levels) <= 20 or _are_even_codes(levels, times)):
        task, reason = "classification", "it is a few whole numbers that repeat"
    else:
        task, reason = "regression", "it is many whole numbers"
    return task, f"since {reason} (--task overrides this)"


def _tails_off(times: np.ndarray) -> bool:
    """Whether five or more frequencies fall away from one peak, up to chance, to under a fifth of it at an end."""
    peak = int(times.argmax())
    rises = [np.diff(np.sqrt(side)) for side in (times[peak:], times[peak::-1])]
    return len(times) >= 5 and min(times[0], times[-1]) * 5 < times[peak] and np.concatenate(rises).max() < 1.5


def _are_even_codes(levels: np.ndarray, times: np.ndarray) -> bool:
    """Whether up to 100 levels count up from 0 or 1, all about equally common."""
    counts_up = levels[0] in (0, 1) and levels[-1] - levels[0] + 1 == len(levels) <= 100
    return counts_up and times.min() * 2 >= times.max()
