"""Each file format's way to a grid of cells, through the one library that reads it."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import arff
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import python_calamine
from pandas.io.common import get_handle

from tuq.core.errors import first_line
from tuq.data.cells import tidy
from tuq.data.delimited import decode, read_text
from tuq.data.layout import HEAD_ROWS, Grid, Reading, find_layout

PACKED = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
# Endings that promise a format which tuq neither reads as a table nor writes.
FOREIGN = (
    *(".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".html", ".htm", ".pdf", ".docx", ".numbers", ".npy"),
    *(".pkl", ".pickle", ".h5", ".hdf5", ".nc", ".mat", ".rds", ".rdata", ".dta", ".sav", ".sas7bdat", ".orc", ".avro"),
    *(".db", ".sqlite", ".tar", ".tgz", ".7z", ".rar", ".zst", ".lz4", ".png", ".svg", ".tuq"),
)


def suffix_of(path: Path) -> str:
    """The ending that names a file's format, before any that names its compression."""
    return (Path(path.stem) if path.suffix.lower() in PACKED else path).suffix.lower()


def read_grid(path: Path, reading: Reading, most_bytes: int) -> Grid:
    """The cells of a file, in the format that its name gives. Any unknown ending is taken as text."""
    if (suffix := suffix_of(path)) in (*FOREIGN, ".npz"):
        raise ValueError(f"tables are not read from {suffix}: save it as CSV, a workbook, Parquet, Feather or ARFF")
    with path.open("rb") as file:
        try:
            with get_handle(file, "rb", compression=PACKED.get(path.suffix.lower()), is_text=False) as unpacked:
                content = unpacked.handle.read(most_bytes + 1)
        except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise ValueError(f"the file cannot be unpacked: {first_line(error)}") from None
    if len(content) > most_bytes:
        raise ValueError("the table is too large: tables are read into memory, up to 2 GiB")
    return _READERS.get(suffix, read_text)(content, reading)


def _read_workbook(content: bytes, reading: Reading) -> Grid:
    """The sheet with that name, or that number from 1, or else the only visible table."""
    try:
        with pd.ExcelFile(io.BytesIO(content), engine="calamine") as book:
            sheets = pd.read_excel(book, None, header=None, dtype=object, na_filter=False)
            shown = python_calamine.SheetVisibleEnum.Visible
            hidden = [sheet.name for sheet in book.book.sheets_metadata if sheet.visible != shown]
    except (python_calamine.CalamineError, OSError) as error:
        raise ValueError(f"the file is damaged, or not a workbook ({first_line(error)}): save it again") from None
    names = list(map(str, sheets))
    if (sheet := reading.sheet) is None:
        chosen = [name for name in names if name not in hidden and ((sheets[name] != "").sum(axis=1) > 1).sum() > 1]
    else:
        chosen = [name for name in names if name.casefold() == str(sheet).casefold()]
        chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
    if not chosen and (sheet is not None or not names):
        raise ValueError(f"there is no sheet {sheet!r}: give --sheet with one of {names}")
    if len(chosen) > 1:
        raise ValueError(f"several sheets hold tables: give --sheet with one of {chosen}")
    name = (chosen or names)[0]
    cells = sheets[name].iloc[reading.skip :]
    header, start, notes = find_layout(
        [[tidy(str(cell)) for cell in row] for row in cells[:HEAD_ROWS].to_numpy()], reading
    )
    body = cells.iloc[start:]
    return Grid(body.mask(body == "").infer_objects(), header, [f"read the sheet {name!r}"] * (len(names) > 1) + notes)


def _arrow_reader(read: Callable[[pa.BufferReader], pa.Table], format_name: str) -> Callable[[bytes, Reading], Grid]:
    def reader(content: bytes, _: Reading) -> Grid:
        """An index counts among the columns if it has a name."""
        try:
            table = read(pa.BufferReader(content))
            frame = table.to_pandas(ignore_metadata=True).filter(regex=r"^(?!__index_level_\d+__$)")
        except (pa.ArrowException, OSError, ValueError):
            raise ValueError(f"the file is not a whole {format_name} file") from None
        for name in (field.name for field in table.schema if field.type in (pa.binary(), pa.large_binary())):
            frame[name] = frame[name].str.decode("utf-8", "backslashreplace")
        for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"]:
                frame.insert(0, index["name"], index["start"] + index["step"] * frame.index, allow_duplicates=True)
        return Grid(frame.set_axis(range(frame.shape[1]), axis=1), [tidy(str(name)) for name in frame.columns], [])

    return reader


def _read_arff(content: bytes, reading: Reading) -> Grid:
    """Weka's and OpenML's format. Dates are declared as strings, so that they are read as in any other file."""
    notes: list[str] = []
    text = re.sub(
        r"""(?im)^(@attribute\s+('.*?'|".*?"|\S+)\s+)date\b.*""", r"\1string", decode(content, reading.encoding, notes)
    )
    try:
        data = arff.loads(text)
    except (arff.ArffException, ValueError, IndexError) as error:
        raise ValueError(f"the file is not valid ARFF: {first_line(error)}") from None
    names = [tidy(name) for name, _ in data["attributes"]]
    nominal = {place: "category" for place, (_, kind) in enumerate(data["attributes"]) if isinstance(kind, list)}
    return Grid(pd.DataFrame(data["data"], columns=range(len(names))).astype(nominal), names, notes)


_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".parquet", ".pq"), _arrow_reader(pyarrow.parquet.read_table, "Parquet")),
    **dict.fromkeys((".feather", ".arrow"), _arrow_reader(pyarrow.feather.read_table, "Feather")),
    ".arff": _read_arff,
}
SUFFIXES = (".csv", ".tsv", ".data", *_READERS)
