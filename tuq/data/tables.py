"""The one reader for users' tables."""

import contextlib
import dataclasses
import difflib
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tuq.data import formats
from tuq.data.cells import count, tidy
from tuq.data.layout import Reading
from tuq.data.numbers import is_number
from tuq.data.spelling import Spelling, interpret

MAX_BYTES = 2 * 2**30


@dataclasses.dataclass(frozen=True)
class Table:
    """Named columns of numbers, times or text, and a line for each thing that was done to read them.

    One that came from a file also knows its columns' ``spellings``, and can interpret its cells again.
    """

    frame: pd.DataFrame
    notes: list[str] = dataclasses.field(default_factory=list)
    spellings: Mapping[str, Spelling] = dataclasses.field(default_factory=dict)
    again: Callable[[Mapping[str, Spelling]], "Table"] | None = dataclasses.field(default=None, repr=False)

    def like(self, fitted: Mapping[str, Spelling]) -> "Table":
        """The table with each of the ``fitted`` columns read as it was then."""
        wanted = _matching(self, fitted)
        differing = {name: own for name, own in wanted.items() if not own.is_met_by(self.spellings.get(name))}
        if self.again is None or not differing:
            return self
        other, frame = self.again(differing), self.frame.copy(deep=False)
        frame[list(differing)] = other.frame[list(differing)]
        return dataclasses.replace(self, frame=frame, spellings={**self.spellings, **other.spellings})

    def find(self, name: str | int) -> str:
        """The column called ``name``: exactly, or else regardless of case, spaces and underscores.

        >>> Table(pd.DataFrame({"Body Mass": [3750]})).find(" body_mass")
        'Body Mass'
        """
        wanted = tidy(str(name))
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


def read_table(path: str | Path, *, like: Mapping[str, Spelling] | None = None, **options: Any) -> Table:
    """Read text with separators, a workbook, Parquet, Feather or ARFF, packed or not, of up to 2 GiB.

    The ``options`` are the fields of ``Reading``. Where the file does not settle one, a ``ValueError`` names its flag.
    For prediction, give an encoding's ``spellings`` as ``like``: what was decided at fitting then settles such doubts.
    """
    path, reading = Path(path), Reading(**options)
    try:
        grid = formats.read_grid(path, reading, MAX_BYTES)
        notes = grid.notes + ["no header: columns are numbered from 1"] * (grid.names is None)
        rows = _data_rows(grid.cells, grid.names, notes)
        places = _name_columns(rows, grid.names, notes)
        parsed = _named(rows, places)

        @functools.cache
        def retyped(*names: str) -> pd.DataFrame:
            cells: Any = grid.as_typed and grid.as_typed([places[name] for name in names])
            return _named(cells.loc[rows.index], {name: places[name] for name in names})

        def interpreted(fitted: Mapping[str, Spelling] | None) -> Table:
            said = list(notes)
            columns, spellings = interpret(parsed, retyped if grid.as_typed else None, reading, fitted, said)
            frame = pd.DataFrame({name: columns.get(name, parsed[name]) for name in places}, copy=False)
            return Table(frame, said, spellings, interpreted)

        return interpreted(None if like is None else _matching(Table(parsed), like))
    except OSError as error:
        raise ValueError(f"{path}: {(error.strerror or str(error)).lower()}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _matching(table: Table, fitted: Mapping[str, Spelling]) -> dict[str, Spelling]:
    """The spellings of those ``fitted`` columns that ``table`` has, under its names for them."""
    found = {}
    for name, spelling in fitted.items():
        with contextlib.suppress(ValueError):
            found[table.find(name)] = spelling
    return found


def _named(cells: pd.DataFrame, places: dict[str, int]) -> pd.DataFrame:
    return cells[list(places.values())].set_axis(list(places), axis=1).reset_index(drop=True)


def _loosely(name: str) -> str:
    return re.sub(r"[\s_']|^#(?=.)", "", unicodedata.normalize("NFKC", name).casefold())


def _data_rows(grid: pd.DataFrame, header: list[str] | None, notes: list[str]) -> pd.DataFrame:
    """Leave out empty rows, remarks, repeats of the header, and a last row that holds totals or closes a code fence."""
    empty = grid.isna().all(axis=1)
    unwanted = {"empty row": empty, "remark": _remarks(grid, empty), "repeated header": _headers(grid, header or [])}
    for noun, rows in unwanted.items():
        if rows.any():
            notes.append(f"left out {count(rows.sum(), noun)}")
            grid = grid[~rows[grid.index]]
    if grid.empty:
        raise ValueError("the table has no data rows")
    label = grid.iloc[-1].dropna().head(1)
    is_footer = re.fullmatch(r"(grand )?(total|sum)s?:?|```", str(label.iloc[0]).strip(), re.IGNORECASE)
    if is_footer and len(grid) > 2 and (grid[label.index[0]] == label.iloc[0]).sum() == 1:
        notes.append(f"left out the last row, which starts with {label.iloc[0]!r}")
        grid = grid.iloc[:-1]
    return grid


def _remarks(grid: pd.DataFrame, empty: pd.Series) -> pd.Series:
    """Rows of one text in the first column, which starts with # or stands below the table and an empty row."""
    if grid.shape[1] < 2 or grid[0].dtype.kind != "O":
        return empty & False
    alone = grid.iloc[:, 1:].isna().all(axis=1)
    text = grid[0][alone].dropna().astype("str")
    below = (alone[::-1].cummin()[::-1] & empty).cummax() & ~alone.all()
    return (text.str.startswith("# ") | (below[text.index] & ~text.map(is_number).astype(bool))).reindex(
        grid.index, fill_value=False
    )


def _headers(grid: pd.DataFrame, header: list[str]) -> pd.Series:
    named = {place: name for place, name in enumerate(header) if name}
    same = pd.Series(len(named) > 1 and all(grid[place].dtype.kind == "O" for place in named), grid.index)
    for place, name in named.items():
        same = same & (grid[place].astype("str").str.strip(" \ufeff") == name) if same.any() else same
    return same


def _name_columns(grid: pd.DataFrame, header: list[str] | None, notes: list[str]) -> dict[str, int]:
    """Each column's place, under its name or else its number. A column with neither name nor cells goes."""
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
    return {name: place for place, name in kept.items()}
