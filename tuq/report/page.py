"""One self-contained HTML page, and the folder of results that an experiment publishes around it."""

import base64
import dataclasses
import filecmp
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from tuq.core.files import json_bytes, write_all
from tuq.core.platform import environment
from tuq.data.writing import csv_bytes
from tuq.sweeps.store import FORMAT_VERSION

log = logging.getLogger(__name__)

RESULTS, REFERENCE_RESULTS = "results.csv", "reference.csv"
FILES = (RESULTS, REFERENCE_RESULTS, "summary.json", "report.html")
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


@dataclasses.dataclass(frozen=True)
class Report:
    """What an experiment found. ``results``, and those of any exact ``reference``, become CSV and ``summary`` JSON."""

    title: str
    findings: list[str]
    sections: Sequence[Section]
    results: pd.DataFrame
    summary: dict[str, Any]
    reference: pd.DataFrame | None = None

    def publish(self, out: Path, archive: Path | None = None) -> list[str]:
        """Write all of the files or none to ``out``, and a copy to a sweep's ``archive``. Return the findings.

        An earlier ``reference.csv`` is replaced or removed only if an archive holds a copy of it.
        """
        summary = {"format_version": FORMAT_VERSION, **self.summary}
        summary |= {} if "versions" in summary else environment()
        files = page_files(self.title, self.findings, self.sections)
        files |= {RESULTS: csv_bytes(self.results), "summary.json": json_bytes(summary)}
        files |= {} if self.reference is None else {REFERENCE_RESULTS: csv_bytes(self.reference)}
        earlier, archives = out / REFERENCE_RESULTS, archive.absolute().parent if archive else out / "sweeps"
        copies = archives.glob(f"*/{REFERENCE_RESULTS}")
        is_foreign = earlier.exists() and not any(filecmp.cmp(earlier, copy, shallow=False) for copy in copies)
        if archive:
            write_all(archive, files)
        if is_foreign and self.reference is not None:
            del files[REFERENCE_RESULTS]
            log.warning("%s is from no stored sweep, so it stays: this one's is in %s", earlier, archive)
        if out != archive:
            write_all(out, files)
        if not is_foreign and self.reference is None:
            earlier.unlink(missing_ok=True)
        return self.findings
