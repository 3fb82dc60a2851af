"""What a column's cells mean: judged from them at fitting, then stored, so that later files are read alike."""

import dataclasses
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

import pandas as pd

from tuq.data import dates, numbers
from tuq.data.cells import name_cells, sample_of, tidy, tidy_column
from tuq.data.layout import Reading


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How a column is written.

    Attributes:
        kind: Cells of "text" stay exactly as they were typed.
        decimal: The decimal mark, if the file was text.
        unit: What each number carried. Per cent are divided by 100.
        order: Whether 01/02/03 is "dmy", "mdy" or "ymd".
        first_year: The first of the hundred years that two digits stand for.
        missing: What stands for a missing value, besides the usual marks.
    """

    kind: Literal["text", "number", "date", "duration"]
    decimal: str | None = None
    unit: str = ""
    order: str | None = None
    first_year: int | None = None
    missing: list[str] = dataclasses.field(default_factory=list)

    def as_text(self) -> "Spelling":
        """The spelling of the same cells as labels."""
        return Spelling("text", missing=self.missing)

    def is_met_by(self, found: "Spelling | None") -> bool:
        """Whether a column that was read as ``found`` was read as this spelling would have it."""
        if found is None or found.kind != self.kind or not set(self.missing) <= set(found.missing):
            return False
        decided = ("decimal", "unit", "order", "first_year")
        return all(getattr(self, name) in (None, "", getattr(found, name)) for name in decided)


class _Cells(NamedTuple):
    """One column on its way: tidy text unless it came as numbers or times, and for numbers in text, their digits."""

    cells: pd.Series
    spelling: Spelling
    digits: pd.Series | None = None
    unit: str = ""


def interpret(
    parsed: pd.DataFrame,
    as_typed: Callable[..., pd.DataFrame] | None,
    reading: Reading,
    fitted: Mapping[str, Spelling] | None,
    notes: list[str],
) -> tuple[dict[str, pd.Series], dict[str, Spelling]]:
    """Columns of numbers, times or text for those that a file's reader ``parsed``, and the spelling of each.

    For a file of text, ``as_typed`` gives columns that were parsed as numbers again, cell by cell. Given the ``fitted``
    spellings, only their columns are interpreted. A flag in ``reading`` outranks what the file proves, and that
    outranks what was fitted.
    """
    known = fitted or {}
    wanted = list(parsed.columns if fitted is None else fitted)
    # Every column of numbers has a say in the decimal mark.
    asked = list(parsed.columns) if any(own.kind == "number" for own in known.values()) else wanted
    found = {name: _prepared(parsed[name], known.get(name), reading, notes if name in wanted else []) for name in asked}
    usual = next((own.decimal for own in known.values() if own.decimal), None)
    if as_typed and (again := _parsed_too_soon(found, "," in (reading.decimal, usual))):
        for name, cells in as_typed(*again).items():
            found[str(name)] = _prepared(cells, found[str(name)].spelling, reading, [])
    digits = (own.digits for own in found.values() if own.digits is not None)
    stored = (
        parsed[name]
        for name, own in found.items()
        if own.spelling.kind == "number" and (own.digits is None or not as_typed)
    )
    decimal = reading.decimal or numbers.decimal_mark(digits, any(map(_has_fractions, stored)), usual)
    notes += ["read commas as decimal marks"] if decimal == "," and not reading.decimal else []

    columns, spellings = {}, {}
    for name in wanted:
        cells, spelling, bare, unit = found[name]
        if bare is not None:
            cells = _numbers(cells, bare, decimal, unit, spelling.missing, notes)
        elif spelling.kind in ("date", "duration") and cells.dtype.kind == "O":
            cells, spelling = _times(cells, spelling, reading.order, notes)
        elif (
            spelling.kind == "date"
            and cells.dtype.kind in "if"
            and (days := dates.from_serial_numbers(cells)) is not None
        ):
            cells = days
            notes.append(f"column {name!r} was fitted as dates: read its numbers as a spreadsheet's days from 1900")
        elif parsed[name].dtype == "category":
            cells = cells.astype("category")
        if spelling.kind == "number" and (as_typed or bare is not None):
            spelling = dataclasses.replace(spelling, decimal=decimal, unit=unit or spelling.unit)
        columns[name], spellings[name] = cells, spelling
    return columns, spellings


def _prepared(parsed: pd.Series, fitted: Spelling | None, reading: Reading, notes: list[str]) -> _Cells:
    """All that can be settled without the other columns."""
    is_text = parsed.dtype.kind not in "iufmM"
    missing = sorted({*(fitted.missing if fitted else []), *map(tidy, reading.missing)})
    cells = _without(tidy_column(parsed) if is_text else parsed, missing, notes)
    spelling = dataclasses.replace(fitted or Spelling(_kind(parsed, cells)), missing=missing)
    if not is_text or spelling.kind == "text":
        return _Cells(cells, spelling)
    placeholders = list(cells[cells.str.fullmatch(numbers.PLACEHOLDER)].unique())
    cells, spelling = (
        _without(cells, placeholders, notes),
        dataclasses.replace(spelling, missing=missing + placeholders),
    )
    if spelling.kind != "number":
        return _Cells(cells, spelling)
    unit = _unit(cells, fitted)
    return _Cells(cells, spelling, numbers.bare(cells, unit), unit)


def _parsed_too_soon(found: dict[str, _Cells], commas: bool) -> list[str]:
    """Columns that came as numbers, but are labels, or stand beside commas, where a point may group thousands."""
    commas = commas or any(
        own.digits is not None and own.digits.str.contains(",", regex=False).any() for own in found.values()
    )
    return [
        name
        for name, (cells, spelling, *_) in found.items()
        if (spelling.kind == "text" and cells.dtype.kind in "iuf") or (commas and cells.dtype.kind == "f")
    ]


def _kind(parsed: pd.Series, cells: pd.Series) -> Literal["text", "number", "date", "duration"]:
    if cells.dtype.kind != "O":
        return "date" if cells.dtype.kind == "M" else "duration" if cells.dtype.kind == "m" else "number"
    if parsed.dtype == "category":
        return "text"
    if not cells.count() or numbers.holds_written_numbers(cells):
        return "number"
    cells = sample_of(cells)
    cells = cells[~cells.str.fullmatch(numbers.PLACEHOLDER)]
    return "date" if dates.look_like_dates(cells) else "duration" if dates.look_like_durations(cells) else "text"


def _unit(text: pd.Series, fitted: Spelling | None) -> str:
    unit = numbers.unit_of(text)
    if fitted and fitted.unit and unit not in ("", fitted.unit):
        raise ValueError(f"column {text.name!r} was fitted in {fitted.unit}, but here it is in {unit}")
    return unit or (fitted.unit if fitted and text.str.contains(fitted.unit, regex=False).any() else "")


def _has_fractions(column: pd.Series) -> bool:
    """Whether any cell that a file stores as a number, and not as text, is a fraction."""
    if column.dtype.kind == "O":
        return column.dtype == object and any(
            isinstance(cell, float | Decimal) and abs(float(cell) % 1) > 0 for cell in column
        )
    return column.dtype.kind == "f" and bool(((column - column.round()).abs() > 0).any())


def _without(column: pd.Series, missing: list[str], notes: list[str]) -> pd.Series:
    """``column`` without the cells that are one of ``missing``, as text or as a number."""
    if not missing or column.dtype.kind in "mM":
        return column
    found = column.isin(missing if column.dtype.kind == "O" else numbers.as_numbers(pd.Series(missing)).dropna())
    if found.any():
        notes.append(f"column {column.name!r}: took {name_cells(column[found])} as missing")
    return column.mask(found)


def _numbers(
    text: pd.Series, bare: pd.Series, decimal: str, unit: str, missing: list[str], notes: list[str]
) -> pd.Series:
    """Numbers with stray words stay text, in plain digits, for they may be labels."""
    plain = numbers.plainly(bare, decimal)
    values = numbers.as_numbers(plain)
    strays, values = text[values.isna()].dropna(), _without(values, missing, notes)
    if unit == "%":  # Moving the point in the text rounds only once.
        values = numbers.as_numbers(plain + "e-2").fillna(values / 100).where(values.notna())
    if unit:
        notes.append(f"column {text.name!r}: read {'per cent as fractions' if unit == '%' else f'numbers in {unit}'}")
    if strays.empty:
        return values
    notes.append(f"column {text.name!r} holds numbers but for {name_cells(strays)}")
    return values.astype("str").fillna(strays)


def _times(text: pd.Series, spelling: Spelling, order: str | None, notes: list[str]) -> tuple[pd.Series, Spelling]:
    if spelling.kind == "duration":
        values = dates.as_seconds(text)
        notes.append(f"column {text.name!r}: read times as seconds")
    else:
        order = order or dates.order_of(text, spelling.order)
        values, first_year = dates.as_dates(text, order, spelling.first_year)
        spelling = dataclasses.replace(spelling, order=order, first_year=first_year)
        if first_year and values.count():
            row = values.first_valid_index()
            read = f"{text[row]!r} as {values[row]:%Y-%m-%d}"
            notes.append(
                f"column {text.name!r}: read {read}, and two digits as a year from {first_year} to {first_year + 99}"
            )
    if not values.count():
        return text, spelling
    if values.count() < text.count():
        strays = name_cells(text[values.isna()].dropna())
        notes.append(f"column {text.name!r} holds {spelling.kind}s but for {strays}, taken as missing")
    return values, spelling
