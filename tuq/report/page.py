"""One self-contained HTML page, with its figures as files too."""

import base64
import dataclasses
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from tuq.core.files import json_bytes, write_all
from tuq.core.platform import environment
from tuq.data.writing import csv_bytes
from tuq.sweeps.record import FORMAT_VERSION

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("tuq.report", "."), autoescape=True, trim_blocks=True)


@dataclasses.dataclass(frozen=True)
class Section:
    """A heading and paragraphs, then a table, a figure or both. Everything is shown as plain text.

    A figure is also saved as ``figures/<figure_name>.png`` and ``.pdf``.
    """

    title: str
    paragraphs: Sequence[str] = ()
    table: Sequence[Mapping[str, Any]] = ()
    figure: Figure | None = None
    figure_name: str = ""


def page_files(title: str, findings: Sequence[str], sections: Sequence[Section]) -> dict[str, bytes]:
    """``report.html``, which opens with the first of ``findings`` as its verdict, and the figures' own files."""
    files, images = {}, {}
    for section in sections:
        if section.figure is not None:
            png = files[f"figures/{section.figure_name}.png"] = _saved(section.figure, "png", {})
            section.figure.set_layout_engine("none")  # The layout is settled, and is most of the cost of drawing.
            files[f"figures/{section.figure_name}.pdf"] = _saved(section.figure, "pdf", {"CreationDate": None})
            images[section.figure_name] = base64.b64encode(png).decode()
    page = _TEMPLATES.get_template("page.html").render(title=title, findings=findings, sections=sections, images=images)
    return {**files, "report.html": page.encode()}


def _saved(figure: Figure, kind: str, metadata: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=170, metadata=metadata)
    return buffer.getvalue()


def publish_table(
    out: Path,
    title: str,
    findings: Sequence[str],
    sections: Sequence[Section],
    results: pd.DataFrame,
    summary: dict[str, Any],
) -> None:
    """Write an experiment's ``results.csv``, ``summary.json`` and ``report.html`` with its figures, all or none."""
    summary = {"format_version": FORMAT_VERSION, **summary, **environment()}
    tables = {"results.csv": csv_bytes(results), "summary.json": json_bytes(summary)}
    write_all(out, page_files(title, findings, sections) | tables)
