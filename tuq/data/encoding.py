"""From a table to the arrays that a model takes, in the same way at fitting and at prediction."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from tuq.data import columns
from tuq.data.cells import count, name_cells
from tuq.data.columns import Column, Label
from tuq.data.tables import Table

MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The task, the target with its ``classes`` (empty in regression), and a plan for each column in use."""

    task: str
    target: str
    classes: list[Label]
    columns: list[Column]
    notes: list[str]

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    def features(self, table: Table) -> np.ndarray:
        """A float32 row of features for every row of ``table``. Columns are found by name; others are ignored."""
        found = _find_apart(table, [column.name for column in self.columns], self.target)
        blocks = [column.encode(table.frame[name]) for column, name in zip(self.columns, found, strict=True)]
        with np.errstate(over="ignore"):  # Models refuse the infinity.
            return np.concatenate(blocks, axis=1, dtype=np.float32)

    def remarks(self, table: Table) -> list[str]:
        """A line for each column in which ``features`` meets missing cells or unseen labels."""
        found = _find_apart(table, [column.name for column in self.columns], self.target)
        said = {name: column.remark(table.frame[name]) for column, name in zip(self.columns, found, strict=True)}
        return [f"column {name!r}: {remark}" for name, remark in said.items() if remark]

    def examples(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Features and targets of the rows that have a target: float64 values, or int32 places in ``classes``."""
        target = table.frame[table.find(self.target)]
        known = _has_target(target, self.task).to_numpy()
        if self.task == "regression":
            return self.features(table)[known], columns.finite_values(target).to_numpy()[known]
        codes = columns.label_codes(target, self.classes)
        if len(unknown := target[known & (codes < 0)]):
            raise ValueError(f"column {self.target!r} has labels that were not fitted in {name_cells(unknown)}")
        return self.features(table)[known], codes[known]

    def to_json(self) -> dict[str, Any]:
        """Plain dictionaries, lists, strings and numbers, for ``json.dump``."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The encoding that gave ``fields`` through ``to_json``."""
        return cls(**{**fields, "columns": [Column(**column) for column in fields["columns"]]})


def learn_encoding(
    table: Table, target: str | int, *, task: str | None = None, drop: Iterable[str] = (), keep: Iterable[str] = ()
) -> Encoding:
    """Infer the task and plan each column, from the rows of ``table`` that have a ``target``.

    ``task`` is "regression" or "classification". Columns in ``drop`` are left out; those in ``keep`` are used even if
    they look like IDs or free text.

    >>> table = Table(pd.DataFrame({"size": [1.5, None, 3.5], "kind": ["a", "b", "a"], "y": [0.1, 0.4, 0.9]}))
    >>> encoding = learn_encoding(table, "Y")
    >>> encoding.task, encoding.feature_names
    ('regression', ['size', 'size is missing', 'kind = a', 'kind = b'])
    """
    if task not in (None, "regression", "classification"):
        raise ValueError(f"--task must be regression or classification, but is {task!r}")
    target = table.find(target)
    dropped, kept = set(map(table.find, drop)), set(map(table.find, keep))
    values = table.frame[target]
    if not values.count():
        raise ValueError(f"the target {target!r} is empty")
    task, reason = (task, "as asked") if task else _infer_task(values)
    if task == "regression" and not (columns.holds_numbers(values) or pd.api.types.is_datetime64_any_dtype(values)):
        strays = values[columns.as_numbers(values).isna()].dropna()
        raise ValueError(f"regression needs numbers, but the target {target!r} has {name_cells(strays)}")
    known = _has_target(values, task)
    classes = _classes(values) if task == "classification" else []
    among = f" among {len(classes)} classes" if classes else ""
    notes = [f"target {target!r}: {task}{among}, {reason}{columns.case_twins(classes)}"]
    if not known.all():
        strays = values[~known].dropna()
        named = f", with no finite number in {name_cells(strays)}" if len(strays) else ""
        notes.append(f"left out {count((~known).sum(), 'row')} without a target{named}")
    plans = []
    for name, column in table.frame[known].drop(columns=target).items():
        plan, said = (None, "left out, as asked") if name in dropped else columns.plan_column(column, name in kept)
        plans += [plan] if plan else []
        notes += [f"column {name!r}: {said}"] if said else []
    if not plans:
        raise ValueError(
            f"no column is left to predict {target!r} from: {'; '.join(notes[1:6]) or 'it is the only one'}"
        )
    return Encoding(task, target, classes, plans, notes)


def _find_apart(table: Table, names: list[str], target: str) -> list[str]:
    """Find each column, never letting one stand in for another whose name differs only in case."""
    found = [table.find(name) for name in names]
    for name, match in zip(names, found, strict=True):
        if match != name and (match == target or found.count(match) > 1):
            raise ValueError(f"the table has no column {name!r}; the nearest is {match!r}, which is another")
    return found


def _has_target(values: pd.Series, task: str) -> pd.Series:
    return (columns.finite_values(values) if task == "regression" else values).notna()


def _classes(values: pd.Series) -> list[Label]:
    if (distinct := values.nunique()) > MAX_CLASSES or distinct == values.count() > 20:
        raise ValueError(
            f"the target {values.name!r} has {distinct:,} values in {count(values.count(), 'row')}, such as "
            f"{str(values.dropna().iloc[0])!r}: too many for classes, and --task regression needs plain numbers"
        )
    classes = columns.in_order(list(columns.label_counts(values)))
    if len(classes) < 2:
        raise ValueError(f"the target {values.name!r} has only one class, {classes[0]!r}")
    return classes


def _infer_task(values: pd.Series) -> tuple[str, str]:
    """The task, and the reason for it."""
    if pd.api.types.is_datetime64_any_dtype(values):
        return "regression", "since it is dates, counted in days (--task overrides this)"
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
