"""Writing one row of results for each row of input."""

import re
import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tuq.core.files import atomic

MAX_SHEET_ROWS = 2**20 - 1
_OTHER_FORMATS = (".npy", ".xls", ".ods", ".json", ".html", ".gz", ".zip")


def as_text(value: Any) -> Any:
    """Start text that a spreadsheet would run as a formula with an apostrophe.

    >>> as_text("=1+1"), as_text("-1"), as_text("a=b")
    ("'=1+1", '-1', 'a=b')
    """
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@].", value) and not re.fullmatch(r"[+-][\d.]+", value)
    return f"'{value}" if is_formula else value


def require_format_for(path: Path | None, rows: int) -> None:
    """Raise unless ``write_results`` can put ``rows`` rows in a file of this name."""
    suffix = path.suffix.lower() if path else ""
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"results are not written as {suffix}: end --out in .csv, .tsv, .xlsx, .parquet or .npz")
    if suffix == ".xlsx" and rows > MAX_SHEET_ROWS:
        raise ValueError(f"a sheet holds {MAX_SHEET_ROWS:,} rows and there are {rows:,}: end --out in .csv or .parquet")


def write_results(results: pd.DataFrame, path: Path | None) -> None:
    """Write in the format that the name asks for, by default CSV. Without a ``path``, to standard output."""
    if path is None:
        _write_text(results, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    with atomic(path) as file:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                results.to_parquet(file, index=False)
            case ".npz":
                columns: dict[str, Any] = {name: np.asarray(results[name]) for name in results.columns}
                np.savez(file, **{name: a.astype(str) if a.dtype == object else a for name, a in columns.items()})
            case ".xlsx":
                _write_sheet(results, file)
            case suffix:
                _write_text(results, file, "\t" if suffix == ".tsv" else ",")


def _write_text(results: pd.DataFrame, file: BinaryIO, separator: str) -> None:
    labels = {name: results[name].map(as_text) for name in results.select_dtypes("category").columns}
    file.write(f"{separator.join(results.columns)}\n".encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, batch_size=2**14)
    pyarrow.csv.write_csv(pa.Table.from_pandas(results.assign(**labels), preserve_index=False), file, options)


def _write_sheet(results: pd.DataFrame, file: BinaryIO) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def cell(value: Any) -> Any:
        if pd.isna(value):
            return None
        if not isinstance(value, str) and value not in (np.inf, -np.inf):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"
        return text

    sheet.append(list(results.columns))
    for row in results.itertuples(index=False):
        sheet.append(list(map(cell, row)))
    book.save(file)
