"""The plan that turns one column of a table into features."""

import dataclasses
import re
from collections import Counter
from typing import Literal

import numpy as np
import pandas as pd

from tuq.data.cells import PLAIN_NUMBER, as_numbers, count, mostly, name_cells

MAX_CATEGORIES = 100
Label = str | int | float


@dataclasses.dataclass(frozen=True)
class Column:
    """A number or a date (in days) less ``shift``, with ``fill`` where it is missing; or one-hot ``categories``."""

    name: str
    kind: Literal["number", "date", "category"]
    shift: float = 0.0
    fill: float = 0.0
    marks_missing: bool = False
    categories: list[Label] = dataclasses.field(default_factory=list)

    @property
    def feature_names(self) -> list[str]:
        names = [f"{self.name} = {label}" for label in self.categories] if self.kind == "category" else [self.name]
        return names + [f"{self.name} is missing"] * self.marks_missing

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features of ``column``, one row per cell. An unseen category is all zeros."""
        if self.kind == "category":
            missing = column.isna().to_numpy()
            features = label_codes(column, self.categories)[:, None] == np.arange(len(self.categories))
        else:
            values = finite_values(column)
            is_date = pd.api.types.is_datetime64_any_dtype(column)
            if column.count() and (is_date != (self.kind == "date") or not (is_date or holds_numbers(column))):
                strays = column[values.isna()].dropna() if self.kind == "number" and not is_date else column.dropna()
                raise ValueError(f"column {self.name!r} must hold {self.kind}s, but has {name_cells(strays)}")
            missing = values.isna().to_numpy()
            features = values.fillna(self.fill).to_numpy()[:, None] - self.shift
        return np.column_stack([features, missing]) if self.marks_missing else features

    def remark(self, column: pd.Series) -> str:
        """What ``encode`` does with the cells of ``column`` that it cannot use as they are."""
        if self.kind == "category":
            unseen, missing = column[label_codes(column, self.categories) < 0].dropna(), int(column.isna().sum())
            said = [f"an unseen label in {name_cells(unseen)}"] if len(unseen) else []
            said += [count(missing, "missing cell")] if missing else []
            return f"{' and '.join(said)}, taken as none of the fitted labels" if said else ""
        missing = int(finite_values(column).isna().sum())
        return f"{count(missing, 'cell')} without a {self.kind}, filled with the fitted median" if missing else ""


def plan_column(column: pd.Series, keep: bool) -> tuple[Column | None, str | None]:
    """The plan for ``column`` (None to leave it out), and what to tell the user (None for plain numbers)."""
    name = str(column.name)
    if not column.count():
        return None, "empty, left out"
    if column.nunique(dropna=False) == 1:
        return None, "constant, left out"
    is_date = pd.api.types.is_datetime64_any_dtype(column)
    if not (is_date or holds_numbers(column)):
        return _plan_categories(column, keep)
    values = finite_values(column)
    if not values.count():
        return None, "no finite number, left out"
    if not (keep or is_date) and _is_identifier(name, values.dropna()):
        return None, "looks like an ID, left out (--keep uses it)"
    middle, missing = float(values.median()), int(values.isna().sum())
    shift = middle if is_date or abs(middle) > 100 * values.std() else 0.0
    said = ["dates, used as a number of days"] if is_date else []
    if len(strays := column[values.isna()].dropna()):
        said.append(f"no finite number in {name_cells(strays)}, taken as missing")
    if missing:
        said.append(f"{count(missing, 'missing cell')} filled with the median and marked")
    return Column(name, "date" if is_date else "number", shift, middle, missing > 0), "; ".join(said) or None


def holds_numbers(column: pd.Series) -> bool:
    """Whether ``column`` is numbers, but for a few stray words."""
    return pd.api.types.is_numeric_dtype(column) or mostly(as_numbers(column).notna(), column)


def finite_values(column: pd.Series) -> pd.Series:
    """Numbers, or days since 1970, in float64; NaN for any other cell."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    numbers = as_numbers(column)
    return numbers.where(np.isfinite(numbers))


def label_counts(column: pd.Series) -> Counter[Label]:
    """How often each label occurs. 2, 2.0 and "2" are one label."""
    counts: Counter[Label] = Counter()
    for value, times in column.value_counts().items():
        counts[_label(value)] += times
    return counts


def label_codes(column: pd.Series, labels: list[Label]) -> np.ndarray:
    """Each cell's place in ``labels``, or -1. Case counts only between labels that differ in nothing else."""
    places = {str(label).casefold(): place for place, label in enumerate(labels)}
    exact = {label: place for place, label in enumerate(labels)}
    codes, values = pd.factorize(column)
    found = [exact.get(label, places.get(str(label).casefold(), -1)) for label in map(_label, values)]
    return np.array([*found, -1], dtype=np.int32)[codes]


def in_order(labels: list[Label]) -> list[Label]:
    """Numbers in rising order, then text."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def case_twins(labels: list[Label]) -> str:
    """A remark on the labels that differ only in case, if there are any."""
    spellings = Counter(str(label).casefold() for label in labels)
    twins = [label for label in labels if spellings[str(label).casefold()] > 1]
    return f"; {twins[:6]} differ only in case and stay apart" if twins else ""


def _label(value: object) -> Label:
    text = str(value)
    if not re.fullmatch(PLAIN_NUMBER, text) or not np.isfinite(number := float(text)):
        return text
    return int(text) if text.isdecimal() else int(number) if number.is_integer() else number


def _plan_categories(column: pd.Series, keep: bool) -> tuple[Column | None, str]:
    distinct, filled = column.nunique(), column.count()
    if not keep and (distinct > max(20, filled / 2) or distinct == filled > 5):
        return None, f"an ID or free text ({distinct:,} values in {count(filled, 'cell')}), left out (--keep uses it)"
    counts = label_counts(column)
    categories = in_order(sorted(in_order(list(counts)), key=lambda label: -counts[label])[:MAX_CATEGORIES])
    said = f"text with {count(len(counts), 'value')}, one-hot{case_twins(categories)}"
    if len(counts) > MAX_CATEGORIES:
        said += f"; all but the {MAX_CATEGORIES} most common count as unseen"
    if missing := len(column) - filled:
        said += f"; {count(missing, 'missing cell')} marked"
    return Column(str(column.name), "category", marks_missing=bool(missing), categories=categories), said


def _is_identifier(name: str, values: pd.Series) -> bool:
    """Mostly distinct whole numbers, named like an ID, or unnamed, first, and row numbers or long unsorted codes."""
    if (values % 1 != 0).any() or values.nunique() <= max(5, len(values) / 2):
        return False
    if re.search(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[Dd]$", name):
        return True
    numbers_rows = values.min() in (0, 1) and values.max() - values.min() + 1 == values.nunique() == len(values)
    if re.fullmatch(r"(?i)1|#|no\.?|index|row|rownames|unnamed: 0", name) and numbers_rows:
        return True
    codes = values.min() >= 10_000 and values.nunique() > 0.9 * len(values) and not values.is_monotonic_increasing
    return name == "1" and codes
