"""The plan that turns one column of a table into features."""

import dataclasses
import re
from typing import Literal

import numpy as np
import pandas as pd

from tuq.core.outliers import FENCE, median_and_reach
from tuq.data.cells import count, name_cells
from tuq.data.labels import Label, in_order, label_codes, label_counts
from tuq.data.numbers import are_numbers, as_numbers

MAX_CATEGORIES = 100
_ROW_NUMBER = (
    r"1|#|(.*[\W_])?(no|nr|n[°º]|num|number)\.?|s\.?no\.?|sn|serial|index|idx|row(s|names?|_?id)?|line|obs|case"
    r"|record|unnamed: 0"
)


@dataclasses.dataclass(frozen=True)
class Column:
    """A number or a date (in days) less ``shift``, with ``fill`` where it is missing; or one-hot ``categories``.

    A number or a date outside the range ``usual`` lies far from the fitted ones.
    """

    name: str
    kind: Literal["number", "date", "category"]
    shift: float = 0.0
    fill: float = 0.0
    marks_missing: bool = False
    categories: list[Label] = dataclasses.field(default_factory=list)
    usual: list[float] | None = None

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

    def is_far(self, column: pd.Series) -> np.ndarray:
        """Whether each cell lies far outside the values that were fitted."""
        if self.usual is None:
            return np.zeros(len(column), bool)
        values = finite_values(column).to_numpy()
        return (values < self.usual[0]) | (values > self.usual[1])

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
    if column.dtype == "category" or not (is_date or holds_numbers(column)):
        return _plan_categories(column, keep)
    values = finite_values(column)
    if not values.count():
        return None, "no finite number, left out"
    if not (keep or is_date) and _is_identifier(name, values.dropna()):
        return None, "looks like an ID, left out (--keep uses it)"
    filled, missing = values.dropna().to_numpy(), int(values.isna().sum())
    middle, reach = middle_and_reach(filled)
    shift = middle if is_date or abs(middle) > 60 * reach else 0.0
    said = ["dates, used as a number of days"] if is_date else []
    if len(strays := column[values.isna()].dropna()):
        said.append(f"no finite number in {name_cells(strays)}, taken as missing")
    if missing:
        said.append(f"{count(missing, 'missing cell')} filled with the median and marked")
    usual = _usual_range(filled, middle, reach)
    plan = Column(name, "date" if is_date else "number", shift, middle, missing > 0, usual=usual)
    if (far := plan.is_far(column)).any():
        said.append(f"far from the other values in {name_cells(column[far])}")
    return plan, "; ".join(said) or None


def holds_numbers(column: pd.Series) -> bool:
    """Whether ``column`` is numbers, but for a few stray words."""
    return pd.api.types.is_numeric_dtype(column) or are_numbers(as_numbers(column).notna(), column)


def finite_values(column: pd.Series) -> pd.Series:
    """Numbers, or days since 1970, in float64; NaN for any other cell."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    numbers = as_numbers(column)
    return numbers.where(np.isfinite(numbers))


def middle_and_reach(values: np.ndarray) -> tuple[float, float]:
    """The median, and the distance from it that nine in ten of the other values stay within, or 0 without any."""
    reach = median_and_reach(values[:: max(len(values) // 10_000, 1)], True)[1]
    return float(np.median(values)), float(reach) if np.isfinite(reach) else float(np.ptp(values))


def _usual_range(values: np.ndarray, middle: float, reach: float) -> list[float]:
    """The range of ``values``, less wild ones beyond a wide gap, and widened by half the greatest distance in it."""
    distances = np.abs(values - middle)
    outer = np.sort(np.append(distances[distances > FENCE * reach], FENCE * reach))
    limit = outer[np.append(outer[1:] > 3 * outer[:-1], True).argmax()]
    usual = values[distances <= limit]
    margin = np.abs(usual - middle).max() / 2
    return [float(usual.min() - margin), float(usual.max() + margin)]


def _plan_categories(column: pd.Series, keep: bool) -> tuple[Column | None, str]:
    distinct, filled = column.nunique(), column.count()
    if not keep and (distinct > max(20, filled / 2) or distinct == filled > 5):
        return None, f"an ID or free text ({distinct:,} values in {count(filled, 'cell')}), left out (--keep uses it)"
    counts, spellings = label_counts(column)
    categories = in_order(sorted(in_order(list(counts)), key=lambda label: -counts[label])[:MAX_CATEGORIES])
    said = f"text with {count(len(counts), 'value')}, one-hot{spellings}"
    if len(counts) > MAX_CATEGORIES:
        said += f"; all but the {MAX_CATEGORIES} most common count as unseen"
    if missing := len(column) - filled:
        said += f"; {count(missing, 'missing cell')} marked"
    return Column(str(column.name), "category", marks_missing=bool(missing), categories=categories), said


def _is_identifier(name: str, values: pd.Series) -> bool:
    """Mostly distinct whole numbers, named like an ID, or unnamed, first, and row numbers or long unsorted codes."""
    if (values != values.round()).any() or values.nunique() <= max(5, len(values) / 2):
        return False
    if re.search(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[Dd]$", name):
        return True
    # Rows without a target, or a sample of the rows, leave gaps in the count.
    spread = (values.max() - values.min() + 1) / len(values)
    numbers_rows = values.is_unique and (
        values.min() in (0, 1) and spread == 1 if name == "1" else spread < 2 or values.is_monotonic_increasing
    )
    if re.fullmatch(_ROW_NUMBER, name, re.IGNORECASE) and numbers_rows:
        return True
    codes = values.min() >= 10_000 and values.nunique() > 0.9 * len(values) and not values.is_monotonic_increasing
    return name == "1" and codes
