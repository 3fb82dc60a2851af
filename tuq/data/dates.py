"""Dates, times and durations as people write them. Nothing here depends on today's date or on the time zone."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tuq.data.cells import mostly, sample_of

_TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_YEAR = r"[12]\d{3}"
_PLAIN = rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[ -]{_MONTH}[ -](?:\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
_SHORT = rf"(?:\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d?-\d\d?-\d\d|\d\d\.\d\d\.\d\d){_TIME}"
# A month without a day, and how to write its first day.
_MONTHS = {
    rf"^({_YEAR})[-/M](0[1-9]|1[0-2])$": r"\1-\2-01",
    rf"^(0?[1-9]|1[0-2])[-/]({_YEAR})$": r"\2-\1-01",
    rf"^({_MONTH})[ -]({_YEAR})$": r"1 \1 \2",
}
_TWO_DIGIT_YEAR = rf"^(\d\d?[-/. ](?:\d\d?|{_MONTH})[-/. ])(\d\d)({_TIME})$"
_DURATION = r"(?:\d+ days?,? \+?)?\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_FLAGS = {"dmy": "--day-first", "mdy": "--no-day-first", "ymd": "--year-first"}


def look_like_dates(text: pd.Series) -> bool:
    """Whether most cells of ``text`` have the form of a date, with a possible day and month."""
    cells = sample_of(text)
    if not mostly(cells.str.fullmatch("|".join([_PLAIN, _SHORT, *(form[1:-1] for form in _MONTHS)])), cells):
        return False
    possible = _possible_orders(cells[cells.str.fullmatch(_SHORT)])
    return possible.empty or any(mostly(fits, fits) for _, fits in possible.items())


def order_of(text: pd.Series, usual: str | None) -> str | None:
    """Whether dates like 01/02/03 in ``text`` are "dmy", "mdy" or "ymd": as most prove, or else as is ``usual``."""
    short = text[text.str.fullmatch(_SHORT)].drop_duplicates()
    if short.empty:
        return usual
    fitting = _possible_orders(short).sum()
    orders = [str(order) for order in fitting.index[fitting == fitting.max()]]
    if usual in orders:
        return usual
    if "ymd" in orders and len(orders) > 1 and "-" not in short.iloc[0][:3]:
        orders.remove("ymd")  # Hardly anyone writes the year first in two digits, but with dashes.
    if len(orders) > 1 and ("ymd" in orders or np.diff(_fields(short)[:, :2]).any()):
        flags = " or ".join(_FLAGS[order] for order in orders)
        raise ValueError(
            f"dates like {short.iloc[0]!r} in column {text.name!r} can be read in several ways: give {flags}"
        )
    return orders[0]


def as_dates(text: pd.Series, order: str | None, first_year: int | None) -> tuple[pd.Series, int | None]:
    """``text`` as times in UTC, with NaT for each cell that is not a date.

    Years of two digits lie in the hundred from ``first_year``, which is chosen and returned if it is not given.
    """
    codes, distinct = pd.factorize(text)
    cells = pd.Series(distinct)
    for form, first_day in _MONTHS.items():
        cells = cells.str.replace(form, first_day, regex=True)
    if order == "ymd":
        cells = cells.str.replace(rf"^(\d\d)([-/.]\d\d?[-/.])(\d\d?)({_TIME})$", r"\3\2\1\4", regex=True)
    if (brief := cells.str.fullmatch(_TWO_DIGIT_YEAR[1:-1])).any():
        before, years, after = (cells[brief].str.replace(_TWO_DIGIT_YEAR, rf"\{part}", regex=True) for part in "123")
        first_year = first_year or _first_year(np.unique(years.astype(int)))
        cells[brief] = before + (first_year + (years.astype(int) - first_year) % 100).astype("str") + after
    dates = _parse(cells.where(cells.str.fullmatch(_PLAIN)), day_first=False)
    if (short := cells.str.fullmatch(_SHORT)).any():
        dates = dates.fillna(_parse(cells.where(short), day_first=order != "mdy"))
    return dates.reindex(codes).set_axis(text.index).rename(text.name), first_year


def from_serial_numbers(days: pd.Series) -> pd.Series | None:
    """The dates that a spreadsheet's counts of days stand for, if they are all from 1927 to 2173."""
    if not days.count() or not days.dropna().between(10_000, 99_999).all():
        return None
    return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("ms")


def look_like_durations(text: pd.Series) -> bool:
    """Whether most cells of ``text`` are durations or times of day, such as 1:30 or 2 days 01:30:00."""
    cells = sample_of(text)
    return mostly(cells.str.fullmatch(_DURATION), cells)


def as_seconds(text: pd.Series) -> pd.Series:
    """``text`` in seconds, with NaN for each cell that is not a duration. 1:30 is an hour and a half."""
    cells = text.where(text.str.fullmatch(_DURATION)).str.replace(r"^([^:]*:\d\d)$", r"\1:00", regex=True)
    return pd.to_timedelta(cells, errors="coerce").dt.total_seconds()


def _fields(short: pd.Series) -> np.ndarray:
    parts = (short.str.replace(r"^(\d+)\D(\d+)\D(\d+).*", rf"\{part}", regex=True) for part in "123")
    return np.column_stack([part.astype("int64[pyarrow]").to_numpy(int) for part in parts])


def _possible_orders(short: pd.Series) -> pd.DataFrame:
    fields = _fields(short)
    day, month = (fields >= 1) & (fields <= 31), (fields >= 1) & (fields <= 12)
    return pd.DataFrame({order: day[:, order.index("d")] & month[:, order.index("m")] for order in _FLAGS})


def _first_year(years: np.ndarray) -> int:
    """The start of the century around sorted two-digit ``years`` in which they lie closest and end in 1969 to 2068.

    >>> _first_year(np.array([40, 70, 99])), _first_year(np.array([3, 12, 98]))
    (1920, 1955)
    """
    gaps = np.diff(years, append=years[0] + 100)
    last = int(years[gaps.argmax()])
    return last + (1900 if last >= 69 else 2000) + (int(gaps.max()) + 1) // 2 - 100


def _parse(text: pd.Series, day_first: bool) -> pd.Series:
    """Parse at C speed in the first date's format, then cell by cell whatever that leaves."""
    first = text.dropna().head(1)
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date contradicts `dayfirst`
        form = guess_datetime_format(first.iloc[0], dayfirst=day_first) if len(first) else None
    dates = pd.to_datetime(text, format=form or "ISO8601", errors="coerce", utc=True)
    rest = pd.to_datetime(text.where(dates.isna()), format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    return dates.dt.as_unit("us").fillna(rest.dt.as_unit("us")).dt.tz_localize(None)
