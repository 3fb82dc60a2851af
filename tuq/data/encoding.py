"""From a table to the arrays that a model takes, in the same way at fitting and at prediction."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from tuq.data import columns
from tuq.data.cells import count, name_cells
from tuq.data.columns import Column, Label
from tuq.data.tables import Table
from tuq.data.target import classes_of, infer_task


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The task, the target with its ``classes`` (empty in regression), and a plan for each column in use."""

    task: str
    target: str
    classes: list[Label]
    columns: list[Column]
    notes: list[str]
    group: str | None = None

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    def features(self, table: Table) -> np.ndarray:
        """A float32 row of features for every row of ``table``. Columns are found by name; others are ignored."""
        blocks = [column.encode(cells) for column, cells in self._matched(table)]
        with np.errstate(over="ignore"):  # Models refuse the infinity.
            return np.concatenate(blocks, axis=1, dtype=np.float32)

    def remarks(self, table: Table) -> list[str]:
        """A line for each column in which ``features`` meets missing cells or unseen labels."""
        said = {cells.name: column.remark(cells) for column, cells in self._matched(table)}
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

    def groups(self, table: Table) -> np.ndarray | None:
        """For each of the ``examples``, a number for its cell in the column ``group``. A row without one is alone."""
        if self.group is None:
            return None
        known = _has_target(table.frame[table.find(self.target)], self.task)
        cells = table.frame[table.find(self.group)][known]
        codes = columns.label_codes(cells, list(columns.label_counts(cells)))
        return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)

    def to_json(self) -> dict[str, Any]:
        """Plain dictionaries, lists, strings and numbers, for ``json.dump``."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The encoding that gave ``fields`` through ``to_json``."""
        return cls(**{**fields, "columns": [Column(**column) for column in fields["columns"]]})

    def _matched(self, table: Table) -> list[tuple[Column, pd.Series]]:
        """Each plan with its cells. No column stands in for another whose name differs only in case."""
        found = [table.find(column.name) for column in self.columns]
        for column, name in zip(self.columns, found, strict=True):
            if name != column.name and (name == self.target or found.count(name) > 1):
                raise ValueError(f"the table has no column {column.name!r}; the nearest is {name!r}, which is another")
        return [(column, table.frame[name]) for column, name in zip(self.columns, found, strict=True)]


def learn_encoding(
    table: Table,
    target: str | int,
    *,
    task: str | None = None,
    drop: Iterable[str] = (),
    keep: Iterable[str] = (),
    group: str | int | None = None,
) -> Encoding:
    """Infer the task and plan each column, from the rows of ``table`` that have a ``target``.

    ``task`` is "regression" or "classification". Columns in ``drop`` are left out; those in ``keep`` are used even if
    they look like IDs or free text. Rows with the same cell in the column ``group`` stay on one side of every split,
    and that column is no feature.

    >>> table = Table(pd.DataFrame({"size": [1.5, None, 3.5], "kind": ["a", "b", "a"], "y": [0.1, 0.4, 0.9]}))
    >>> encoding = learn_encoding(table, "Y")
    >>> encoding.task, encoding.feature_names
    ('regression', ['size', 'size is missing', 'kind = a', 'kind = b'])
    """
    if task not in (None, "regression", "classification"):
        raise ValueError(f"--task must be regression or classification, but is {task!r}")
    target = table.find(target)
    dropped, kept = set(map(table.find, drop)), set(map(table.find, keep))
    group, values = None if group is None else table.find(group), table.frame[target]
    if group == target:
        raise ValueError(f"--group must name another column than the target, {target!r}")
    if not values.count():
        raise ValueError(f"the target {target!r} is empty")
    task, reason = (task, "as asked") if task else infer_task(values)
    if task == "regression" and not (columns.holds_numbers(values) or pd.api.types.is_datetime64_any_dtype(values)):
        strays = values[columns.as_numbers(values).isna()].dropna()
        raise ValueError(f"regression needs numbers, but the target {target!r} has {name_cells(strays)}")
    known = _has_target(values, task)
    classes = classes_of(values) if task == "classification" else []
    among = f" among {len(classes)} classes" if classes else ""
    notes = [f"target {target!r}: {task}{among}, {reason}{columns.case_twins(classes)}"]
    if not known.all():
        strays = values[~known].dropna()
        named = f", with no finite number in {name_cells(strays)}" if len(strays) else ""
        notes.append(f"left out {count((~known).sum(), 'row')} without a target{named}")
    plans = []
    for name, column in table.frame[known].drop(columns=target).items():
        if name == group:
            plan, said = None, f"{count(column.nunique(), 'group')}, each of which stays on one side of every split"
        else:
            plan, said = (None, "left out, as asked") if name in dropped else columns.plan_column(column, name in kept)
        plans += [plan] if plan else []
        notes += [f"column {name!r}: {said}"] if said else []
    if not plans:
        raise ValueError(f"no column is left to predict {target!r} from: {'; '.join(notes[1:6]) or 'it is alone'}")
    return Encoding(task, target, classes, plans, notes, group)


def _has_target(values: pd.Series, task: str) -> pd.Series:
    return (columns.finite_values(values) if task == "regression" else values).notna()
