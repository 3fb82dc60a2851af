"""Numbers as people write them: with either decimal mark, grouped digits, an accountant's sign, or a unit."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tuq.data.cells import mostly, sample_of

PLAIN_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
# What stands for no value among numbers or dates, though among labels it might be one.
PLACEHOLDER = r"[-–—−.*_/?]+|(?i:n\.?/?a\.?|nan|nat|null)|\\N|#[A-Z/0]+[!?]|#+"
_GROUP_MARKS = {".": "[, '’]", ",": "[. '’]"}
_NUMBER = {
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"(?:[eE][+-]?[0-9]+)?"
    for mark, groups in _GROUP_MARKS.items()
}
_ANY_NUMBER = "|".join([PLAIN_NUMBER, *_NUMBER.values()])
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|(?:USD|EUR|GBP|CHF) )"
_DIGITS = r"[0-9.,'’ ]*[0-9](?:[eE][+-]?[0-9]+)?"
_UNIT = rf"[-+(−–]*({_CURRENCY}) ?[-+(−–]*{_DIGITS}[-)]?|[-+(−–]*{_DIGITS}\)? ?([^-+0-9.,:/() ][^ ]{{0,9}}?)\)?"
_FEW = 20


def is_number(text: str) -> bool:
    """Whether ``text`` is a number with either decimal mark, perhaps of money or per cent."""
    return bool(re.fullmatch(rf"[(−–-]?{_CURRENCY}? ?(?:{_ANY_NUMBER}) ?[%€$£]?[-)]?", text))


def unit_of(text: pd.Series) -> str:
    """The unit or currency that at least half of the numbers in ``text`` carry, if they agree on it.

    >>> unit_of(pd.Series(["39.1 mm", "40 mm"])), unit_of(pd.Series(["$5", "-$7"])), unit_of(pd.Series(["2A", "3A"]))
    ('mm', '$', '')
    """
    cells = sample_of(text)
    plain = cells.str.fullmatch(_ANY_NUMBER)
    matches = {cell: match for cell in cells[~plain].unique() if (match := re.fullmatch(_UNIT, cell))}
    singular = {cell: re.sub(r"(?<=[a-z]{3})s$| $", "", match[1] or match[2]) for cell, match in matches.items()}
    units = cells.map(singular).dropna()
    if len(units) < max(plain.sum(), 1):
        return ""
    agree = units == (unit := units.mode()[0])
    are_codes = len(matches) <= 5 and all(re.fullmatch("[0-9]+[A-Za-z]+", cell) for cell in matches)
    return unit if not are_codes and (mostly(agree, units) if len(matches) > _FEW else agree.all()) else ""


def bare(text: pd.Series, unit: str) -> pd.Series:
    """``text`` without ``unit``, and with a plain minus before a negative number however that was marked."""
    if unit:
        text = text.str.replace(rf"^([-+(−–]*){re.escape(unit)} ?| ?{re.escape(unit)}s?(\)?)$", r"\1\2", regex=True)
    if text.str.contains("^[(−–]|-$").any():
        text = text.str.replace(r"^(?:[−–]([0-9.,].*)|\(([0-9.,'’ ]+)\)|([0-9.,'’ ]+)-)$", r"-\1\2\3", regex=True)
    return text


def are_numbers(fits: pd.Series, column: pd.Series) -> bool:
    """Whether the cells that ``fit`` make ``column`` one of numbers: as most of it, or as many beside a few words."""
    if mostly(fits, column) or fits.sum() <= _FEW:
        return mostly(fits, column)
    return column[fits].nunique() > max(_FEW, 4 * column[~fits].nunique())


def holds_written_numbers(text: pd.Series) -> bool:
    """Whether ``text`` is numbers with either decimal mark, once any unit and any placeholders are taken out."""
    cells = sample_of(text)
    cells = sample_of(text[~text.isin(cells[cells.str.fullmatch(PLACEHOLDER)].unique())])
    return are_numbers(bare(cells, unit_of(cells)).str.fullmatch(_ANY_NUMBER), cells)


def decimal_mark(texts: Iterable[pd.Series], has_points: bool, usual: str | None) -> str:
    """The mark that columns of ``bare`` numbers prove, with others that hold fractions. Failing proof, ``usual``."""
    proof = {".": "numbers with points"} if has_points else {}
    doubtful = None
    for text in texts:
        point, comma = text.str.fullmatch(_NUMBER["."]), text.str.fullmatch(_NUMBER[","])
        for mark, cells in ((".", point & ~comma), (",", comma & ~point)):
            if cells.any():
                proof[mark] = f"{text[cells.idxmax()]!r} in column {text.name!r}"
        if not proof and (either := point & comma & text.str.contains(",", regex=False)).any():
            doubtful = f"{text[either.idxmax()]!r} in column {text.name!r}"
    if len(proof) == 2:
        raise ValueError(f"the table has both {proof[',']} and {proof['.']}: give --decimal , or --decimal .")
    if doubtful and not proof and not usual:
        raise ValueError(f"the comma of {doubtful} may mark decimals or thousands: give --decimal , or --decimal .")
    return next(iter(proof), usual or ".")


def plainly(text: pd.Series, decimal: str) -> pd.Series:
    """``text`` with each number written with a decimal point and no group marks."""
    plain = text.str.replace(_GROUP_MARKS[decimal], "", regex=True).str.replace(",", ".")
    return text.mask(text.str.fullmatch(_NUMBER[decimal]), plain)


def as_numbers(column: pd.Series) -> pd.Series:
    """``column`` in float64, with NaN for each cell that is not a plain number. Durations are in seconds."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().astype(float)
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = column.astype("str")
    return text.where(text.str.fullmatch(PLAIN_NUMBER)).astype("float64[pyarrow]").astype(float)


def missing_code(values: pd.Series) -> float | None:
    """A value that may stand for a missing one: a repeated whole number, far from the others or alone below zero.

    >>> missing_code(pd.Series([-200.0] * 3 + list(range(500)))), missing_code(pd.Series([0.0] * 3 + list(range(500))))
    (-200.0, None)
    """
    levels, times = np.unique(sample_of(values), return_counts=True)
    if len(levels) <= _FEW // 2:
        return None
    for end, beside, far_end in ((0, 1, -1), (-1, -2, 0)):
        value, gap = levels[end], abs(levels[end] - levels[beside])
        apart = gap > abs(levels[beside] - levels[far_end]) or value < 0 <= levels[beside]
        if apart and times[end] > 1 and value % 1 == 0 and value != 0:
            return float(value)
    return None
