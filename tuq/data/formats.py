"""Each file format's way to a grid of cells: delimited text, Excel and Parquet."""

import csv
import io
import re
import zipfile
from pathlib import Path

import pandas as pd

from tuq.data.cells import PLAIN_NUMBER, tidy
from tuq.data.layout import HEAD_ROWS, Layout, Reading, find_layout, find_separator, split_head

Grid = tuple[pd.DataFrame, Layout]


def read_text(path: Path, reading: Reading) -> Grid:
    """The rows below the header of a delimited file. Columns of plain numbers come as numbers, the others as text."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text: save it as CSV UTF-8, .xlsx or .parquet") from None
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(reading.separator or "", reading.separator)
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator must be one character, 'tab' or 'space', but is {separator!r}")
    try:
        separator = separator or find_separator(text)
        head = split_head(text, separator)
        layout = find_layout(head, reading)
        body = head[layout.start :]
        width = max(map(len, [layout.names or [], *body]))
        words = {(i, cell) for row in body for i, cell in enumerate(row) if not re.fullmatch(f"|{PLAIN_NUMBER}", cell)}
        # Beside decimal commas a point groups thousands, so no column may be read as plain numbers yet.
        commas = reading.decimal == "," or any(re.fullmatch(r"[-+.\d]+,\d+", cell) for _, cell in words)
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            skiprows=layout.start,
            dtype=dict.fromkeys(range(width) if commas else (place for place, _ in words), "str"),
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        cause = tidy(str(error)).rpartition("error: ")[2]
        raise ValueError(f"the rows do not line up ({cause}): check the quotes, or give --separator") from None
    return frame, layout


def read_workbook(path: Path, reading: Reading) -> Grid:
    """The rows below the header of the sheet with that name, or that number from 1, or of the only table."""
    try:
        book = pd.ExcelFile(path, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, OSError):
        raise ValueError("the file is not an .xlsx workbook: save it as one, or as CSV") from None
    with book:
        names = [str(name) for name in book.sheet_names]
        if (sheet := reading.sheet) is None:
            heads = {name: pd.read_excel(book, name, header=None, nrows=HEAD_ROWS) for name in names}
            chosen = [name for name, head in heads.items() if (head.count(axis=1) > 1).sum() > 1]
        else:
            chosen = [name for name in names if name.casefold() == str(sheet).casefold()]
            chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
            if not chosen:
                raise ValueError(f"there is no sheet {sheet!r}: give --sheet with one of {names}")
        if len(chosen) > 1:
            raise ValueError(f"several sheets hold tables: give --sheet with one of {chosen}")
        name = (chosen or names)[0]
        grid = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
    layout = find_layout([[tidy(str(cell)) for cell in row] for row in grid.head(HEAD_ROWS).to_numpy()], reading)
    if len(names) > 1:
        layout.notes.insert(0, f"read the sheet {name!r}")
    body = grid.iloc[layout.start :]
    return body.mask(body == "").infer_objects(), layout


def read_parquet(path: Path, reading: Reading) -> Grid:
    """The rows of a Parquet file. A named index counts among the columns."""
    try:
        frame = pd.read_parquet(path)
    except (ValueError, OSError):
        raise ValueError("the file is not a whole Parquet file") from None
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    names = [tidy(str(name)) for name in frame.columns]
    return frame.set_axis(range(len(names)), axis=1), Layout(names, 0, [])


READERS = dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook)
READERS |= dict.fromkeys((".parquet", ".pq"), read_parquet)
