"""Cells as text: tidying them, judging a column by most of them, and naming them in a message."""

import re
import unicodedata

import pandas as pd

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
_SAMPLE = 2000


def tidy(text: str) -> str:
    """``text`` without padding or invisible marks, and with one spelling for each accent, space and full-width number.

    The single quotes of Weka and Python go too, as does the formula in which a spreadsheet keeps leading zeros.

    >>> tidy(" 'cast  iron' "), tidy('="007"')
    ('cast iron', '007')
    """
    if text.isascii() and not text.lstrip().startswith(("'", "=")):
        return " ".join(text.split())
    numeric = re.fullmatch(r"[\d\s.,+\-．，＋－]+", text)
    text = " ".join(unicodedata.normalize("NFKC" if numeric else "NFC", re.sub("[\u200b\ufeff]", "", text)).split())
    quoted = re.fullmatch(r"'(.*)'|=\"(.*)\"", text)
    return (quoted[1] or quoted[2] or "").strip() if quoted else text


def tidy_column(column: pd.Series) -> pd.Series:
    """The cells of ``column`` as tidy text, with the marks for a missing value taken out."""
    text = column.astype("str").str.strip()
    if (unusual := text.str.contains(r"[^ -~]|  |^['=]")).any():
        text[unusual] = text[unusual].map({cell: tidy(cell) for cell in text[unusual].unique()}).astype("str")
    return text.mask(text.isin(MISSING))


def sample_of(column: pd.Series) -> pd.Series:
    """A few thousand filled cells at most, evenly spaced."""
    filled = column.dropna()
    return filled.iloc[:: max(len(filled) // _SAMPLE, 1)]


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
