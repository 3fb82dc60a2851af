"""Where a table starts in a file, and whether it has a header, judged from the first rows."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pandas as pd

from tuq.data.cells import MISSING, count
from tuq.data.numbers import is_number

HEAD_ROWS = 200
Rows = list[list[str]]


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a file is to be read. What is left at None is inferred."""

    header: bool | None = None  # Whether the first row holds names. Without names, columns are numbered from 1.
    skip: int | None = None  # The number of rows above the table.
    separator: str | None = None  # One character, "tab" or "space".
    decimal: str | None = None  # "." or ",".
    day_first: bool | None = None  # Whether 01/02/2024 is in February.
    sheet: str | int | None = None  # A workbook's sheet, by name or by number from 1.
    year_first: bool = False  # Whether 13-03-04 is in 2013.
    encoding: str | None = None  # That of a file of text, by Python's name for it.
    missing: Sequence[str] = ()  # What stands for a missing value, besides the usual marks.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , but is {self.decimal!r}")
        if self.skip is not None and self.skip < 0:
            raise ValueError(f"--skip must not be negative, but is {self.skip}")
        codes = [self.missing] if isinstance(self.missing, str | int | float) else self.missing or ()
        object.__setattr__(self, "missing", tuple(map(str, codes)))

    @property
    def order(self) -> str | None:
        """That of day, month and year, if it is given."""
        return "ymd" if self.year_first else {None: None, True: "dmy", False: "mdy"}[self.day_first]


class Layout(NamedTuple):
    """The header's cells (None without one), the index of the first data row, and what was passed over."""

    names: list[str] | None
    start: int
    notes: list[str]


class Grid(NamedTuple):
    """The cells below the header, in columns numbered from 0. A file of text can give any again ``as_typed``."""

    cells: pd.DataFrame
    names: list[str] | None
    notes: list[str]
    as_typed: Callable[[list[int]], pd.DataFrame] | None = None


def find_layout(rows: Rows, reading: Reading) -> Layout:
    """Find the header and the first data row among ``rows``, which follow any that ``reading`` skips."""
    header, skip = reading.header, reading.skip
    filled = [index for index, row in enumerate(rows) if any(row)]
    if not filled:
        raise ValueError("the table is empty")
    columns = list(itertools.zip_longest(*(rows[index] for index in filled[len(filled) // 2 :]), fillvalue=""))
    numeric = [place for place, cells in enumerate(columns) if sum(map(is_number, cells)) > len(_words(cells))]
    top = filled[0] if skip is not None else _top_row(rows, filled, numeric, header)
    notes = [f"passed over {count(top, 'row')} above the table, starting {_quote(rows[filled[0]])}"]
    notes = notes if top > filled[0] else []
    below = [index for index in filled if index > top]
    if not (_is_header(rows[top], [rows[index] for index in below], numeric) if header is None else header):
        return Layout(None, top, notes)
    units = _pick(rows[below[0]], numeric) if below else []
    alone = len(units) > 1 and len(_words(units)) == sum(map(bool, rows[below[0]]))
    if (len(_words(units)) >= 2 or alone) and not _holds_data(
        rows[below[0]], [rows[index] for index in below[1:]], numeric
    ):
        return Layout(rows[top], below[0] + 1, [*notes, f"passed over a row of units, {_quote(rows[below[0]])}"])
    return Layout(rows[top], top + 1, notes)


def _top_row(rows: Rows, filled: list[int], numeric: list[int], header: bool | None) -> int:
    """The first row that is no title: the fullest one above the numbers, if it is about as full as the data."""
    sizes = {index: sum(map(bool, rows[index])) for index in filled}
    usual = median_high(sizes.values())

    def is_data(index: int) -> bool:
        cells = _pick(rows[index], numeric)
        starts_with_label = sizes[index] <= 2 < usual and bool(_words(rows[index][:1]))
        return any(map(is_number, cells)) and len(_words(cells)) * 2 < len(cells) and not starts_with_label

    data = next(filter(is_data, filled), None)
    if data is None:
        return next(index for index in filled if sizes[index] * 2 > usual)
    above = [index for index in filled if index < data and sizes[index] * 2 > usual]
    if not above or header is False:
        return min([data, *(index for index in above if any(map(is_number, _pick(rows[index], numeric))))])
    width = median_high(len(rows[index]) for index in filled)
    # Of equally full rows, one that an empty row cuts off from the data is a title.
    return max(above, key=lambda index: (len(rows[index]) <= width, sizes[index], any(rows[index + 1])))


def _is_header(first: list[str], below: Rows, numeric: list[int]) -> bool:
    cells = _pick(first, numeric)
    words, numbers = _words(cells), [cell for cell in cells if is_number(cell)]
    counts_up = len(numbers) > 2 and all(map(str.isdecimal, numbers)) and set(np.diff(list(map(int, numbers)))) == {1}
    if words and (len(words) >= len(numbers) or counts_up):
        return True
    texts = [
        (cell, [row[place] for row in below if place < len(row)])
        for place, cell in enumerate(first)
        if place not in numeric and _words([cell])
    ]
    recurring = sum(cell in column for cell, column in texts)
    if not numbers and not recurring:
        return True
    has_categories = any(len(set(column)) * 5 <= len(column) for _, column in texts)
    if recurring * 2 > len(texts) or (numbers and not (words or counts_up or (has_categories and not recurring))):
        return False
    raise ValueError(f"the row {_quote(first)} may be names or data: give --header or --no-header")


def _holds_data(row: list[str], below: Rows, numeric: list[int]) -> bool:
    """Whether ``row`` has a number, or a label that comes again in its column."""
    labels = {(place, cell) for place, cell in enumerate(row) if place not in numeric and _words([cell])}
    return any(map(is_number, row)) or any(labels.intersection(enumerate(other)) for other in below)


def _pick(row: list[str], places: list[int]) -> list[str]:
    return [row[place] for place in places if place < len(row)]


def _words(cells: list[str] | tuple[str, ...]) -> list[str]:
    return [cell for cell in cells if cell not in MISSING and not is_number(cell)]


def _quote(row: list[str]) -> str:
    text = ", ".join(filter(None, row))
    return repr(text if len(text) <= 60 else text[:57] + "...")
