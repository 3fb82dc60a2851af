"""From the text of cells to numbers, dates and missing values."""

import re
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
PLAIN_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
_GROUP_MARKS = {".": "[, ']", ",": "[. ']"}
NUMBER = {
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"(?:[eE][+-]?[0-9]+)?"
    for mark, groups in _GROUP_MARKS.items()
}
_TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_PLAIN_DATE = rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
_SHORT_DATE = rf"\d\d?(?:[-/.]\d\d?[-/.]\d{{4}}|/\d\d?/\d\d){_TIME}"


def tidy(text: str) -> str:
    """``text`` without padding, and with one spelling for each accent, space and full-width number."""
    numeric = re.fullmatch(r"[\d\s.,+\-．，＋－]+", text)
    return " ".join(unicodedata.normalize("NFKC" if numeric else "NFC", text).split())


def is_number(text: str) -> bool:
    """Whether ``text`` is a number with either decimal mark."""
    return any(re.fullmatch(pattern, text) for pattern in (PLAIN_NUMBER, *NUMBER.values()))


def tidy_column(column: pd.Series) -> pd.Series:
    """The cells of ``column`` as tidy text, with the marks for a missing value taken out."""
    text = column.astype("str").str.strip()
    unusual = text.str.contains(r"[^ -~]|  ")
    text[unusual] = text[unusual].map(tidy).astype("str")
    return text.mask(text.isin(MISSING))


def decimal_mark(texts: Iterable[pd.Series], has_points: bool) -> str:
    """The decimal mark of a table, from its text columns and from whether its other columns hold fractions."""
    proof = {".": "numbers with points"} if has_points else {}
    doubtful = None
    for text in texts:
        point, comma = text.str.fullmatch(NUMBER["."]), text.str.fullmatch(NUMBER[","])
        if not mostly(point | comma, text):
            continue
        for mark, cells in ((".", text[point & ~comma]), (",", text[comma & ~point])):
            if len(cells):
                proof[mark] = f"{cells.iloc[0]!r} in column {text.name!r}"
        either = text[point & comma & text.str.contains(",", regex=False)]
        doubtful = f"{either.iloc[0]!r} in column {text.name!r}" if len(either) else doubtful
    if len(proof) == 2:
        raise ValueError(f"the table has both {proof[',']} and {proof['.']}: give --decimal , or --decimal .")
    if doubtful and not proof:
        raise ValueError(f"the comma of {doubtful} may mark decimals or thousands: give --decimal , or --decimal .")
    return next(iter(proof), ".")


def respell_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """In a column of mostly numbers, write each with a decimal point and no group marks."""
    numeric = text.str.fullmatch(NUMBER[decimal])
    if not mostly(numeric, text):
        return text
    return text.mask(numeric, text.str.replace(_GROUP_MARKS[decimal], "", regex=True).str.replace(",", "."))


def as_numbers(column: pd.Series) -> pd.Series:
    """``column`` in float64, with NaN for each cell that is not a number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = column.astype("str")
    return text.where(text.str.fullmatch(PLAIN_NUMBER)).astype("float64[pyarrow]").astype(float)


def as_dates(text: pd.Series, day_first: bool | None) -> pd.Series | None:
    """``text`` as times in UTC, with NaT for each cell that is not a date; None unless most cells are dates."""
    plain, short = text.str.fullmatch(_PLAIN_DATE), text.str.fullmatch(_SHORT_DATE)
    if not mostly(plain | short, text):
        return None
    dates = _parse_dates(text.where(plain), day_first=False)
    if short.any():
        day_first = _is_day_first(text[short]) if day_first is None else day_first
        dates = dates.fillna(_parse_dates(text.where(short), day_first))
    return dates


def mostly(fits: pd.Series, column: pd.Series) -> bool:
    """Whether all filled cells of ``column`` fit, but for a tenth, or for one beside two or more that do."""
    fitting = int(fits.sum())
    return fitting > 0 and column.count() - fitting <= max(column.count() // 10, min(1, fitting - 1))


def name_cells(cells: pd.Series) -> str:
    """Count ``cells`` and name the first few values among them, each with its row."""
    first = cells.drop_duplicates().head(3)
    named = ", ".join(f"{str(value)[:40]!r} in data row {row + 1}" for row, value in first.items())  # type: ignore[operator]
    return f"{count(len(cells), 'cell')} ({named})"


def count(number: int, noun: str) -> str:
    """
    >>> count(1, "row"), count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _is_day_first(text: pd.Series) -> bool:
    fields = text.drop_duplicates().str.extract(r"^(\d+)\D(\d+)").astype(int)
    day_first, month_first = np.max(fields.to_numpy(), axis=0) > 12
    if day_first == month_first and (fields[0] != fields[1]).any():
        raise ValueError(
            f"dates like {text.iloc[0]!r} in column {text.name!r} may start with the day or the month: "
            "give --day-first or --no-day-first"
        )
    return bool(day_first)


def _parse_dates(text: pd.Series, day_first: bool) -> pd.Series:
    """Parse at C speed in the first date's format, then cell by cell whatever that leaves."""
    first = text.dropna().head(1)
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date contradicts `dayfirst`
        form = guess_datetime_format(first.iloc[0], dayfirst=day_first) if len(first) else None
    dates = pd.to_datetime(text, format=form or "ISO8601", errors="coerce", utc=True)
    rest = pd.to_datetime(text.where(dates.isna()), format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    return dates.dt.as_unit("us").fillna(rest.dt.as_unit("us")).dt.tz_localize(None)
