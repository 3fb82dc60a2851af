"""From the bytes of a CSV file, or any other with a separator, to a grid of cells."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd
from bs4.dammit import UnicodeDammit

from tuq.data.cells import count, tidy
from tuq.data.layout import HEAD_ROWS, Grid, Reading, find_layout
from tuq.data.numbers import PLAIN_NUMBER, is_number

SEPARATORS = ("\t", ";", ",", "|", " ")
_COMMENTS = re.compile(r"(?:(?:(?:[#%]+|//)(?: .*)?)?\n)*+")
_HEAD_CHARACTERS = 2**22


class _Dialect(NamedTuple):
    """A space as ``separator`` stands for any run of spaces and tabs."""

    separator: str
    quote: str = '"'

    def rows(self, lines: Iterable[str], **options: Any) -> Any:
        spaced = (line.replace("\t", " ").strip() for line in lines) if self.separator == " " else lines
        return csv.reader(spaced, delimiter=self.separator, quotechar=self.quote, skipinitialspace=True, **options)

    def cells(self, line: str, **options: Any) -> list[str]:
        return next(self.rows([line], **options), [])


def decode(content: bytes, encoding: str | None, notes: list[str]) -> str:
    """The text, with plain line ends: in the encoding that its byte-order mark names, or UTF-8, or Windows-1252."""
    if encoding:
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"the file cannot be read with --encoding {encoding}: {error}") from None
    else:
        decoded = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252", "latin-1"])
        text, found = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
        notes += [] if found.startswith("utf") else [f"read the text as {found} (--encoding overrides this)"]
    if re.search("[\x01-\x06]", text[:4096]):
        raise ValueError("the file is not text: end its name as its format asks, or give --encoding")
    text = text.replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(content: bytes, reading: Reading) -> Grid:
    """The rows below the header. Columns of plain numbers come as numbers, the others as text."""
    notes: list[str] = []
    text = decode(content, reading.encoding, notes)
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(reading.separator or "", reading.separator)
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator must be one character, 'tab' or 'space', but is {separator!r}")
    if reading.skip is None:
        above = found[0] if (found := _COMMENTS.match(text)) else ""
        text, comments = text[len(above) :], above.strip().splitlines()
    else:
        above, comments = "\n" * reading.skip, []
        text = "".join(text.split("\n", reading.skip)[reading.skip :])
    try:
        lines = text[:_HEAD_CHARACTERS].split("\n", HEAD_ROWS)[:HEAD_ROWS]
        dialect, width = _find_dialect(lines, separator)
        grid = _parse_every_line(text, dialect, width, reading, above.count("\n"), notes)
    except (csv.Error, pd.errors.ParserError) as error:
        cause = tidy(str(error)).rpartition("error: ")[2]
        raise ValueError(f"the rows do not line up ({cause}): check the quotes, or give --separator") from None
    # NumPy and gnuplot write the names as the last comment.
    names = list(map(tidy, dialect.cells(comments[-1].lstrip("# ")))) if comments else []
    if grid.names is None and reading.header is None and len(names) == width and not any(map(is_number, names)):
        grid, comments = grid._replace(names=names), comments[:-1]
    notes += [f"passed over {count(len(comments), 'line')} of comments above the table"] if comments else []
    return grid._replace(notes=notes + grid.notes)


def _find_dialect(lines: list[str], given: str | None) -> tuple[_Dialect, int]:
    """The separator that splits most lines into equally many cells, and that number.

    ``csv.Sniffer`` gives up at a title, and takes decimal commas for separators.
    """

    def judged(separator: str) -> tuple[tuple[bool, float], _Dialect, int]:
        mark, head = re.escape(separator), "\n".join(lines)
        single = '"' not in head and re.search(rf"(?m)(^|{mark}) *'[^'\n]*{mark}[^'\n]*'({mark}|$)", head)
        dialect = _Dialect(separator, "'" if single else '"')
        rows = [row for row in (list(map(str.strip, dialect.cells(line))) for line in lines) if any(row)]
        width, agreeing = Counter(len(row) for row in reversed(rows)).most_common(1)[0] if rows else (1, 0)
        if width == 1 or (separator == " " and any(re.search("[,;|]$", cell) for cell in rows[-1])):
            return (False, float(separator == ",")), dialect, width
        # Decimal commas and spaces in text split rows evenly too, but leave the true separator inside the cells.
        earlier = list(itertools.takewhile(separator.__ne__, SEPARATORS))
        clean = not all(any(mark in cell for cell in row for mark in earlier) for row in rows[len(rows) // 2 :])
        numbers = separator == " " and all(map(is_number, rows[-1]))
        return (clean or numbers, agreeing / len(rows)), dialect, width

    return max(map(judged, given or SEPARATORS), key=lambda judgement: judgement[0])[1:]


def _parse_every_line(text: str, dialect: _Dialect, width: int, reading: Reading, above: int, notes: list[str]) -> Grid:
    """Quotes are looked at line by line only if they break the file, or leave it fewer rows than lines."""
    if dialect.quote in text:
        with contextlib.suppress(csv.Error, ValueError):
            grid, start = _parse(text, dialect, reading, above)
            if start + len(grid.cells) >= text.count("\n") + (not text.endswith("\n")):
                return grid
        text = _with_stray_quotes_as_text(text.split("\n"), dialect, width, above, notes)
    return _parse(text, dialect, reading, above)[0]


def _parse(text: str, dialect: _Dialect, reading: Reading, above: int) -> tuple[Grid, int]:
    """The grid, and the number of rows above its cells."""
    rows = itertools.islice(dialect.rows(io.StringIO(text[:_HEAD_CHARACTERS])), HEAD_ROWS)
    head = [list(map(tidy, row)) for row in rows]
    names, start, notes = find_layout(head, reading)
    width = max(map(len, [names or [], *head[start:]]))
    words = {i for row in head[start:] for i, cell in enumerate(row) if not re.fullmatch(f"|{PLAIN_NUMBER}", cell)}
    content = ("\n" * above + text).encode()  # So that an error names the line in the file.

    def columns(as_text: Iterable[int]) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(content),
            sep=r"\s+" if dialect.separator == " " else dialect.separator,
            quotechar=dialect.quote,
            names=range(width),
            skiprows=above + start,
            dtype=dict.fromkeys(as_text, "str"),
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )

    return Grid(columns(words), names, notes, lambda places: columns([*words, *places])[places]), start


def _with_stray_quotes_as_text(lines: list[str], dialect: _Dialect, width: int, above: int, notes: list[str]) -> str:
    """A quote is stray if the cell that it opens would swallow lines that are whole rows themselves."""
    end, strays = 0, []
    for number, line in enumerate(lines):
        if number < end or dialect.quote not in line:
            continue
        rows = dialect.rows(lines[place] + "\n" for place in range(number, len(lines)))
        with contextlib.suppress(csv.Error):  # The cell grew too long.
            next(rows)
        end = number + rows.line_num
        spanned = [dialect.cells(own, quoting=csv.QUOTE_NONE) for own in lines[number:end] if own.strip()]
        if rows.line_num == 1 or width == 1 or min(map(len, spanned)) < width:
            continue
        if len(spanned[0]) == width:
            # Cells that are quoted whole keep their meaning.
            quoted = [re.sub(rf"^{dialect.quote}(.*){dialect.quote}$", r"\1", cell) for cell in spanned[0]]
            doubled = (
                dialect.quote + cell.replace(dialect.quote, 2 * dialect.quote) + dialect.quote for cell in quoted
            )
            lines[number], end = dialect.separator.join(doubled), number + 1
            strays.append(above + number + 1)
        elif len(spanned) > 2:
            raise ValueError(
                f"a quote in line {above + number + 1} takes in the rows up to line {above + end}: close it"
            )
    if strays:
        notes.append(
            f"kept a quote that is never closed as text, in {count(len(strays), 'line')} from line {strays[0]}"
        )
    return "\n".join(lines)
