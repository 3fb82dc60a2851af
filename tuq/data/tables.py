"""The one reader for users' tables."""

import dataclasses
import difflib
import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from tuq.data import cells, formats
from tuq.data.cells import count
from tuq.data.layout import Layout

MAX_BYTES = 2 * 2**30


@dataclasses.dataclass(frozen=True)
class Table:
    """Named columns of numbers, times or text, and a line for each thing that was done to read them."""

    frame: pd.DataFrame
    notes: list[str] = dataclasses.field(default_factory=list)

    def find(self, name: str | int) -> str:
        """The column called ``name``: exactly, or else regardless of case, spaces and underscores.

        >>> Table(pd.DataFrame({"Body Mass": [3750]})).find(" body_mass")
        'Body Mass'
        """
        wanted = cells.tidy(str(name))
        if wanted in self.frame.columns:
            return wanted
        names = list(self.frame.columns)
        matches = [column for column in names if _loosely(column) == _loosely(wanted)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{wanted!r} may be any of the columns {matches}: spell it exactly")
        spellings = {_loosely(column): column for column in names}
        near = [spellings[match] for match in difflib.get_close_matches(_loosely(wanted), spellings)]
        listed = ", ".join(map(repr, near or names[:20])) + (", ..." if not near and len(names) > 20 else "")
        raise ValueError(f"the table has no column {wanted!r}; {'the nearest are' if near else 'it has'} {listed}")


def read_table(
    path: str | Path,
    *,
    header: bool | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    skip: int | None = None,
    day_first: bool | None = None,
) -> Table:
    """Read delimited UTF-8 text, an Excel workbook or a Parquet file of up to 2 GiB.

    Each option left at None is inferred. Where the file does not settle it, a one-line ``ValueError`` names the flag.

    Args:
        header: whether the first row holds names. Without names, columns are numbered from 1.
        sheet: a workbook's sheet, by name or by number from 1.
        decimal: the decimal mark, "." or ",".
        separator: one character, "tab" or "space".
        skip: the number of rows above the table.
        day_first: whether 01/02/2024 is in February.
    """
    path = Path(path)
    try:
        if decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , but is {decimal!r}")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"the file has {size / 2**30:.1f} GiB and tables are read into memory, up to 2 GiB")
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            grid, layout = formats.read_workbook(path, header, skip, sheet)
        elif path.suffix.lower() in (".parquet", ".pq"):
            grid, layout = formats.read_parquet(path)
        else:
            grid, layout = formats.read_text(path, header, skip, separator, decimal)
        notes = list(layout.notes)
        frame = _name_columns(_data_rows(grid, notes), layout, notes)
        return Table(_type_columns(frame, decimal, day_first, notes), notes)
    except OSError as error:
        raise ValueError(f"{path}: {(error.strerror or str(error)).lower()}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def _data_rows(grid: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Leave out empty rows, and a last row that holds totals or closes a code fence."""
    empty = grid.isna().all(axis=1)
    if empty.all():
        raise ValueError("the table has no data rows")
    if empty.any():
        notes.append(f"left out {count(empty.sum(), 'empty row')}")
        grid = grid[~empty]
    label = grid.iloc[-1].dropna().head(1)
    is_footer = re.fullmatch(r"(grand )?(total|sum)s?:?|```", str(label.iloc[0]).strip(), re.IGNORECASE)
    if is_footer and len(grid) > 2 and (grid[label.index[0]] == label.iloc[0]).sum() == 1:
        notes.append(f"left out the last row, which starts with {label.iloc[0]!r}")
        grid = grid.iloc[:-1]
    return grid.reset_index(drop=True)


def _name_columns(grid: pd.DataFrame, layout: Layout, notes: list[str]) -> pd.DataFrame:
    """Give each column its name, or its number where it has none. A column with neither name nor cells goes."""
    names = dict(enumerate(layout.names or []))
    places = range(grid.shape[1])
    filled = [place for place in places if grid[place].notna().any()]
    if names and filled[-1] >= len(names):
        raise ValueError(
            f"data row {grid[filled[-1]].notna().argmax() + 1} has more cells than the header's {len(names)}: "
            "check its quotes, or give --separator or --skip"
        )
    kept = {
        place: names.get(place) or str(place + 1)
        for place in places
        if names.get(place) or place in filled or (not names and place < filled[-1])
    }
    seen: Counter[str] = Counter()
    for place, name in kept.items():
        seen[name] += 1
        while seen[kept[place]] > (kept[place] == name):
            kept[place] = f"{kept[place]} ({seen[name]})"
        if kept[place] != name:
            seen[kept[place]] += 1
            notes.append(f"column {place + 1} repeats the name {name!r}: called it {kept[place]!r}")
    return grid[list(kept)].rename(columns=kept)


def _type_columns(frame: pd.DataFrame, decimal: str | None, day_first: bool | None, notes: list[str]) -> pd.DataFrame:
    typed = frame.select_dtypes(["number", "datetime", "datetimetz"], exclude="timedelta")
    texts = {name: cells.tidy_column(frame[name]) for name in frame.columns if name not in typed}
    if decimal is None:
        has_points = any((column % 1 > 0).any() for _, column in typed.select_dtypes("number").items())
        decimal = cells.decimal_mark(texts.values(), has_points)
        notes += ["read commas as decimal marks"] if decimal == "," else []
    columns = {name: _type_text(text, decimal, day_first, notes) for name, text in texts.items()}
    return pd.DataFrame({name: columns.get(name, frame[name]) for name in frame.columns}, copy=False)


def _type_text(text: pd.Series, decimal: str, day_first: bool | None, notes: list[str]) -> pd.Series:
    """Numbers or dates where the cells are such. Numbers with stray words stay text, for they may be labels."""
    text = cells.respell_numbers(text, decimal)
    numbers = cells.as_numbers(text)
    if numbers.count() == text.count():
        return numbers
    if cells.mostly(np.isfinite(numbers), text):
        strays = cells.name_cells(text[numbers.isna()].dropna())
        notes.append(f"column {text.name!r} holds numbers but for {strays}")
        return text
    dates = cells.as_dates(text, day_first)
    if dates is None:
        return text
    if dates.count() < text.count():
        strays = cells.name_cells(text[dates.isna()].dropna())
        notes.append(f"column {text.name!r} holds dates but for {strays}, taken as missing")
    return dates
