"""From a table to the arrays that a model takes, in the same way at fitting and at prediction."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from tuq.data import columns
from tuq.data.cells import count, name_cells
from tuq.data.columns import Column
from tuq.data.labels import Label, label_codes, label_counts
from tuq.data.numbers import as_numbers, missing_code
from tuq.data.spelling import Spelling
from tuq.data.tables import Table
from tuq.data.target import classes_of, infer_task

_MOST_STRAY_WORDS = 20


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The task, the target with its ``classes`` (empty in regression), and a plan for each column in use.

    ``spellings`` say how those columns were written, and ``group`` names the one whose rows stay together.
    """

    task: str
    target: str
    classes: list[Label]
    columns: list[Column]
    notes: list[str]
    group: str | None = None
    spellings: dict[str, Spelling] = dataclasses.field(default_factory=dict)

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def feature_spellings(self) -> dict[str, Spelling]:
        """The spellings of the columns that prediction reads."""
        return {column.name: self.spellings[column.name] for column in self.columns if column.name in self.spellings}

    def features(self, table: Table) -> np.ndarray:
        """A float32 row of features for every row of ``table``. Columns are found by name; others are ignored."""
        blocks = [column.encode(cells) for column, cells in self._matched(table)]
        with np.errstate(over="ignore"):  # Models refuse the infinity.
            return np.concatenate(blocks, axis=1, dtype=np.float32)

    def remarks(self, table: Table) -> list[str]:
        """A line for each column with missing cells or unseen labels, and one for the rows far outside the data."""
        matched = self._matched(table)
        said = [f"column {cells.name!r}: {remark}" for column, cells in matched if (remark := column.remark(cells))]
        far = {column.name: flags for column, cells in matched if (flags := column.is_far(cells)).any()}
        if far:
            rows = np.any(list(far.values()), 0)
            where = ", ".join(f"{name!r} in {flags.sum():,}" for name, flags in list(far.items())[:5])
            said.append(
                f"{count(rows.sum(), 'row')} of {len(rows):,} far outside the fitted data, first data row "
                f"{rows.argmax() + 1}, where no coverage is promised: column {where}{', ...' * (len(far) > 5)}"
            )
        return said

    def examples(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Features and targets of the rows that have a target: float64 values, or int32 places in ``classes``."""
        target = self.targets(table)
        x = self.features(table)[target.index]
        if self.task == "regression":
            return x, columns.finite_values(target).to_numpy()
        codes = label_codes(target, self.classes)
        if len(unknown := target[codes < 0]):
            raise ValueError(f"column {self.target!r} has labels that were not fitted in {name_cells(unknown)}")
        return x, codes

    def targets(self, table: Table) -> pd.Series:
        """The target's cells in the rows of the ``examples``."""
        cells = _cells(table, self.target, self.spellings)
        return cells[_has_target(cells, self.task)]

    def groups(self, table: Table) -> np.ndarray | None:
        """For each of the ``examples``, a number for its cell in the column ``group``. A row without one is alone."""
        if self.group is None:
            return None
        cells = _cells(table, self.group, self.spellings)[self.targets(table).index]
        codes = label_codes(cells, list(label_counts(cells)[0]))
        return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)

    def to_json(self) -> dict[str, Any]:
        """Plain dictionaries, lists, strings and numbers, for ``json.dump``."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The encoding that gave ``fields`` through ``to_json``. Format 1 had kinds, but no spellings."""
        plans = [Column(**column) for column in fields["columns"]]
        kinds = {plan.name: {"kind": "text" if plan.kind == "category" else plan.kind} for plan in plans}
        spellings = {name: Spelling(**own) for name, own in fields.get("spellings", kinds).items()}
        return cls(**{**fields, "columns": plans, "spellings": spellings})

    def _matched(self, table: Table) -> list[tuple[Column, pd.Series]]:
        """Each plan with its cells. No column stands in for another whose name differs only in case."""
        found = [table.find(column.name) for column in self.columns]
        for column, name in zip(self.columns, found, strict=True):
            if name != column.name and (name == self.target or found.count(name) > 1):
                raise ValueError(f"the table has no column {column.name!r}; the nearest is {name!r}, which is another")
        frame = table.like(self.feature_spellings).frame.reset_index(drop=True)
        return [(column, frame[name]) for column, name in zip(self.columns, found, strict=True)]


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
    target, group = table.find(target), None if group is None else table.find(group)
    if group == target:
        raise ValueError(f"--group must name another column than the target, {target!r}")
    left_out, kept = dict.fromkeys(map(table.find, drop), "left out, as asked"), set(map(table.find, keep))
    if group:
        left_out[group] = f"{count(table.frame[group].nunique(), 'group')}, each on one side of every split"
    encoding = _plan_target(table, target, task)
    plans, notes, spellings = [], list(encoding.notes), dict(encoding.spellings)
    rows = table.frame.reset_index(drop=True).loc[encoding.targets(table).index]
    for label, column in rows.drop(columns=target).items():
        name = str(label)
        plan, said = (None, left_out[name]) if name in left_out else columns.plan_column(column, name in kept)
        plans += [plan] if plan else []
        notes += [f"column {name!r}: {said}"] if said else []
        if name in table.spellings and (plan or name == group):
            spellings[name] = _fitted_spelling(table.spellings[name], column, plan is None or plan.kind == "category")
    if not plans:
        raise ValueError(f"no column is left to predict {target!r} from: {'; '.join(notes[1:6]) or 'it is alone'}")
    numeric = [plan.name for plan in plans if plan.kind == "number"] + [target] * (not encoding.classes)
    notes += _missing_codes(rows[numeric])
    return dataclasses.replace(encoding, columns=plans, notes=notes, group=group, spellings=spellings)


def _plan_target(table: Table, target: str, task: str | None) -> Encoding:
    """An encoding without columns."""
    if task not in (None, "regression", "classification"):
        raise ValueError(f"--task must be regression or classification, but is {task!r}")
    values = table.frame[target]
    if not values.count():
        raise ValueError(f"the target {target!r} is empty")
    task, reason = (task, "as asked") if task else infer_task(values)
    if task == "regression" and not (columns.holds_numbers(values) or pd.api.types.is_datetime64_any_dtype(values)):
        strays = values[as_numbers(values).isna()].dropna()
        raise ValueError(f"regression needs numbers, but the target {target!r} has {name_cells(strays)}")
    spelling = table.spellings.get(target)
    spellings = {target: spelling if task == "regression" else spelling.as_text()} if spelling else {}
    values = _cells(table, target, spellings)
    classes, alike = classes_of(values) if task == "classification" else ([], "")
    notes = [f"target {target!r}: {task}{f' among {len(classes)} classes' if classes else ''}, {reason}{alike}"]
    if not (known := _has_target(values, task)).all():
        strays = values[~known].dropna()
        named = f", with no finite number in {name_cells(strays)}" if len(strays) else ""
        notes.append(f"left out {count((~known).sum(), 'row')} without a target{named}")
    return Encoding(task, target, classes, [], notes, spellings=spellings)


def _cells(table: Table, name: str, spellings: dict[str, Spelling]) -> pd.Series:
    """A column as it was read at fitting, with its rows numbered from 0."""
    fitted = {name: spellings[name]} if name in spellings else {}
    return table.like(fitted).frame[table.find(name)].reset_index(drop=True)


def _has_target(values: pd.Series, task: str) -> pd.Series:
    return (columns.finite_values(values) if task == "regression" else values).notna()


def _fitted_spelling(found: Spelling, column: pd.Series, labels: bool) -> Spelling:
    """Labels stay as they are typed. Words among numbers stay missing, even in a later file that has nothing else."""
    if labels:
        return found.as_text()
    words = column[as_numbers(column).isna()].dropna().unique() if column.dtype.kind == "O" else []
    return dataclasses.replace(found, missing=sorted({*found.missing, *words[:_MOST_STRAY_WORDS]}))


def _missing_codes(numeric: pd.DataFrame) -> list[str]:
    """A line for each number that seems to stand for a missing value."""
    codes = pd.Series(
        {name: missing_code(as_numbers(column)) for name, column in numeric.items() if column.dtype.kind != "M"}
    )
    return [
        f"{code:.15g} stands apart in {count(len(names), 'column')}, such as {names.index[0]!r}, and is used as a "
        f"number: if it means missing, give --missing={code:.15g}"
        for code, names in codes.dropna().groupby(codes.dropna())
    ]
