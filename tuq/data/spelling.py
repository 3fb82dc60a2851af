"""What a column's cells mean: judged from them at fitting, then stored, so that later files are read alike."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Literal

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
    if known and all(spelling.kind != "number" for spelling in known.values()):
        parsed = parsed[list(known)]  # No other column need be asked for the decimal mark.
    texts = {name: tidy_column(parsed[name]) for name in parsed.columns if parsed[name].dtype.kind not in "iufmM"}
    kinds = {
        name: known[name].kind if name in known else _kind(parsed[name], texts.get(name)) for name in parsed.columns
    }
    written = [name for name in texts if kinds[name] == "number"]
    units = {name: _unit(texts[name], known.get(name)) for name in written}
    bare = {name: numbers.bare(texts[name], units[name]) for name in written}
    usual = next((spelling.decimal for spelling in known.values() if spelling.decimal), None)
    if as_typed:
        # Beside decimal commas a point groups thousands, so what was parsed as a fraction may be none.
        commas = "," in (reading.decimal, usual) or any(
            text.str.contains(",", regex=False).any() for text in bare.values()
        )
        again = [
            name
            for name in kinds
            if name not in texts and (kinds[name] == "text" or (commas and parsed[name].dtype.kind == "f"))
        ]
        texts |= {str(name): tidy_column(column) for name, column in as_typed(*again).items()} if again else {}
        bare |= {name: texts[name] for name in again if kinds[name] == "number"}
    stored = (parsed[name] for name in kinds if kinds[name] == "number" and (name not in bare or not as_typed))
    decimal = reading.decimal or numbers.decimal_mark(bare.values(), any(map(_has_fractions, stored)), usual)
    notes += ["read commas as decimal marks"] if decimal == "," and not reading.decimal else []

    columns, spellings = {}, {}
    for name in parsed.columns if fitted is None else fitted:
        spelling = known.get(name, Spelling(kinds[name]))
        spelling = dataclasses.replace(spelling, missing=sorted({*spelling.missing, *map(tidy, reading.missing)}))
        if spelling.kind == "number":
            marked = decimal if as_typed or name in bare else spelling.decimal
            spelling = dataclasses.replace(spelling, decimal=marked, unit=units.get(name) or spelling.unit)
        column = texts.get(name, parsed[name])
        if name in texts and spelling.kind != "text":
            column, spelling = _without_placeholders(column, spelling, notes)
        if name in bare:
            column = _numbers(column, bare[name], decimal, units.get(name, ""), spelling.missing, notes)
        else:
            column = _without(column, spelling.missing, notes)
            if name in texts and spelling.kind != "text":
                column, spelling = _times(column, spelling, reading.order, notes)
        is_declared = spelling.kind == "text" and parsed[name].dtype == "category"
        columns[name], spellings[name] = column.astype("category") if is_declared else column, spelling
    return columns, spellings


def _kind(parsed: pd.Series, text: pd.Series | None) -> Literal["text", "number", "date", "duration"]:
    if text is None:
        return "date" if parsed.dtype.kind == "M" else "duration" if parsed.dtype.kind == "m" else "number"
    if parsed.dtype == "category":
        return "text"
    if not text.count() or numbers.holds_written_numbers(text):
        return "number"
    text = sample_of(text)
    text = text[~text.str.fullmatch(numbers.PLACEHOLDER)]
    return "date" if dates.look_like_dates(text) else "duration" if dates.look_like_durations(text) else "text"


def _unit(text: pd.Series, fitted: Spelling | None) -> str:
    unit = numbers.unit_of(text)
    if fitted and fitted.unit and unit not in ("", fitted.unit):
        raise ValueError(f"column {text.name!r} was fitted in {fitted.unit}, but here it is in {unit}")
    return unit or (fitted.unit if fitted and text.str.contains(fitted.unit, regex=False).any() else "")


def _has_fractions(column: pd.Series) -> bool:
    floats = column[column.map(type) == float].astype(float) if column.dtype == object else column  # noqa: E721
    return floats.dtype.kind == "f" and bool((floats > floats.round()).any() or (floats < floats.round()).any())


def _without_placeholders(text: pd.Series, spelling: Spelling, notes: list[str]) -> tuple[pd.Series, Spelling]:
    if not len(found := text[text.str.fullmatch(numbers.PLACEHOLDER)]):
        return text, spelling
    notes.append(f"column {text.name!r}: took {name_cells(found)} as missing")
    return text.mask(text.isin(found.unique())), dataclasses.replace(
        spelling, missing=sorted({*spelling.missing, *found})
    )


def _without(column: pd.Series, missing: list[str], notes: list[str]) -> pd.Series:
    """``column`` without the cells that are one of ``missing``, as text or as a number."""
    if not missing or column.dtype.kind in "mM":
        return column
    codes = numbers.as_numbers(pd.Series(missing)).dropna()
    found = column.isin(missing) | (len(codes) > 0 and numbers.as_numbers(column).isin(codes))
    if found.any():
        notes.append(f"column {column.name!r}: took {name_cells(column[found])} as missing")
    return column.mask(found)


def _numbers(
    text: pd.Series, bare: pd.Series, decimal: str, unit: str, missing: list[str], notes: list[str]
) -> pd.Series:
    """Numbers with stray words stay text, in plain digits, for they may be labels."""
    plain = _without(numbers.plainly(bare, decimal).where(text.notna()), missing, notes)
    values = numbers.as_numbers(plain)
    if unit:
        per_cent = unit == "%"
        values = numbers.as_numbers(plain + "e-2").fillna(values / 100) if per_cent else values
        notes.append(f"column {text.name!r}: read {'per cent as fractions' if per_cent else f'numbers in {unit}'}")
    if values.count() == plain.count():
        return values
    strays = text[values.isna() & plain.notna()]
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
