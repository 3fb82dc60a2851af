"""The one reader for users' tables."""

import dataclasses
import difflib
import itertools
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tuq.data import cells, formats
from tuq.data.cells import count
from tuq.data.layout import Reading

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


def read_table(path: str | Path, **options: Any) -> Table:
    """Read delimited UTF-8 text, an Excel workbook or a Parquet file of up to 2 GiB.

    The ``options`` are the fields of ``Reading``. Where the file does not settle one, a ``ValueError`` names its flag.
    """
    path, reading = Path(path), Reading(**options)
    try:
        if reading.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , but is {reading.decimal!r}")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"the file has {size / 2**30:.1f} GiB and tables are read into memory, up to 2 GiB")
        grid, layout = formats.READERS.get(path.suffix.lower(), formats.read_text)(path, reading)
        frame = _name_columns(_data_rows(grid, layout.notes), layout.names, layout.notes)
        return Table(_type_columns(frame, reading, layout.notes), layout.notes)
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


def _name_columns(grid: pd.DataFrame, header: list[str] | None, notes: list[str]) -> pd.DataFrame:
    """Give each column its name, or its number where it has none. A column with neither name nor cells goes."""
    names = dict(enumerate(header or []))
    places = range(grid.shape[1])
    filled = [place for place in places if grid[place].notna().any()]
    if names and filled[-1] >= len(names):
        raise ValueError(
            f"data row {grid[filled[-1]].notna().argmax() + 1} has more cells than the header's {len(names)}: "
            "check its quotes, or give --separator or --skip"
        )
    kept: dict[int, str] = {}
    for place in places:
        if names.get(place) or place in filled or (not names and place < filled[-1]):
            name = names.get(place) or str(place + 1)
            spellings = (f"{name} ({copy})" if copy > 1 else name for copy in itertools.count(1))
            kept[place] = next(spelling for spelling in spellings if spelling not in kept.values())
            if kept[place] != name:
                notes.append(f"column {place + 1} repeats the name {name!r}: called it {kept[place]!r}")
    return grid[list(kept)].rename(columns=kept)


def _type_columns(frame: pd.DataFrame, reading: Reading, notes: list[str]) -> pd.DataFrame:
    typed = frame.select_dtypes(["number", "datetime", "datetimetz"], exclude="timedelta")
    texts = {name: cells.tidy_column(frame[name]) for name in frame.columns if name not in typed}
    if (decimal := reading.decimal) is None:
        has_points = any((column % 1 > 0).any() for _, column in typed.select_dtypes("number").items())
        decimal = cells.decimal_mark(texts.values(), has_points)
        notes += ["read commas as decimal marks"] if decimal == "," else []
    columns = {name: _type_text(text, decimal, reading.day_first, notes) for name, text in texts.items()}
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
