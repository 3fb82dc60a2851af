"""Writing a table of results, as CSV or in the format that a file's name asks for."""

import contextlib
import io
import logging
import re
import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.io.common import get_handle
from tqdm import tqdm

from tuq.core.files import atomic
from tuq.data.formats import FOREIGN, PACKED, suffix_of

MAX_SHEET_ROWS = 2**20 - 1
_LONG = 2**15  # Past this many rows Arrow spells the cells: far faster, but it quotes all text.
_BINARY = (".xlsx", ".parquet", ".pq", ".feather", ".arrow", ".npz")
_ONLY_READ = (".xls", ".xlsm", ".xlsb", ".ods", ".arff")


def progress(rows: int) -> tqdm:
    """A bar that shows after two seconds, if the ``tuq`` logger is at level INFO."""
    quiet = not logging.getLogger(__name__).isEnabledFor(logging.INFO)
    return tqdm(total=rows, unit="row", unit_scale=True, delay=2, disable=quiet)


def write_csv(frame: pd.DataFrame, file: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 CSV, in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    texts = frame.select_dtypes(exclude=["number", "bool", "datetime"])
    frame = frame.assign(**{str(name): frame[name].map(_as_text) for name in texts}).rename(columns=_as_text)
    is_long = len(frame) > _LONG
    file.write(frame.head(0 if is_long else _LONG).to_csv(index=False, sep=separator, lineterminator="\n").encode())
    if is_long:
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, batch_size=2**14)
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file, options)


def csv_bytes(frame: pd.DataFrame) -> bytes:
    r"""What ``write_csv`` writes.

    >>> csv_bytes(pd.DataFrame({"label": ["=1+1", "-1", "a=b"]}))
    b"label\n'=1+1\n-1\na=b\n"
    """
    write_csv(frame, file := io.BytesIO())
    return file.getvalue()


def require_format_for(path: Path | None, rows: int) -> None:
    """Raise unless ``write_results`` can put ``rows`` rows in a file of this name."""
    suffix = suffix_of(path) if path else ""
    packed = path is not None and path.suffix.lower() in PACKED
    if path and suffix in FOREIGN + _ONLY_READ + _BINARY * packed:
        endings = ".csv, .tsv, .csv.gz, .xlsx, .parquet, .feather or .npz"
        raise ValueError(
            f"results are not written as {''.join(path.suffixes[-2:] if packed else [suffix])}: end --out in {endings}"
        )
    if suffix == ".xlsx" and rows > MAX_SHEET_ROWS:
        raise ValueError(f"a sheet holds {MAX_SHEET_ROWS:,} rows and there are {rows:,}: end --out in .csv or .parquet")


def write_results(results: pd.DataFrame, path: Path | None) -> None:
    """Write in the format that the name asks for, by default CSV. Without a ``path``, to standard output."""
    with atomic(path) if path else contextlib.nullcontext(sys.stdout.buffer) as file:
        match path and path.suffix.lower():
            case ".parquet" | ".pq":
                results.to_parquet(file, index=False)
            case ".feather" | ".arrow":
                results.reset_index(drop=True).to_feather(file)
            case ".npz":
                columns: dict[str, Any] = {name: np.asarray(results[name]) for name in results.columns}
                np.savez(file, **{name: a.astype(str) if a.dtype == object else a for name, a in columns.items()})
            case ".xlsx":
                _write_sheet(results, file)
            case suffix:
                packing: Any = PACKED.get(suffix or "")
                packing = {"method": packing, "archive_name": path.stem} if path and packing == "zip" else packing
                with get_handle(file, "wb", compression=packing, is_text=False) as packed:
                    write_csv(results, packed.handle, "\t" if path and suffix_of(path) in (".tsv", ".tab") else ",")
        file.flush()


def _as_text(value: Any) -> Any:
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@].", value) and not re.fullmatch(r"[+-][\d.]+", value)
    return f"'{value}" if is_formula else value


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
