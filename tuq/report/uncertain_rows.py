"""The page that shows a table's most uncertain rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tuq.core.files import atomic
from tuq.data.cells import count
from tuq.report.page import Section, page_files
from tuq.report.style import ALEATORIC, EPISTEMIC, number, panels, percent, styled

_LISTED = 20
_DRAWN = 5000
_SHOWN_CLASSES = 12
_MEANINGS = {
    "epistemic": "The model knows least about these rows. More training data like them should help.",
    "aleatoric": "The model finds these rows noisy or ambiguous in themselves. More data is unlikely to help.",
}


def write_report(path: Path, name: str, results: pd.DataFrame, notes: Sequence[str] = ()) -> None:
    """Write one self-contained page for ``results``, which has a prediction, AU, EU and TU for each row."""
    unit = "in nats" if _is_classification(results) else "variances, in the target's unit squared"
    findings = [_verdict(results), f"AU (aleatoric), EU (epistemic) and their total are {unit}."]
    findings += [note[:1].upper() + note[1:] + "." for note in notes]
    tops = {part: results.dropna(subset=part).nlargest(_LISTED, part) for part in _MEANINGS}
    sections = [
        Section(f"The rows with the most {part} uncertainty", [_MEANINGS[part]], _listed(top))
        for part, top in tops.items()
        if len(top)
    ]
    about = f"Each dot is a row, of up to {_DRAWN:,} evenly spaced ones. The rows listed below are in colour."
    with styled():
        overview = [Section("All rows", [about], figure=_overview(results, tops), figure_name="rows")]
        page = page_files(f"Uncertainty per row: {name}", findings, overview * (len(sections) == 2) + sections)
    with atomic(path) as file:
        file.write(page["report.html"])


def _verdict(results: pd.DataFrame) -> str:
    aleatoric, epistemic = results[["aleatoric", "epistemic"]].astype(float).mean()
    means = f"Over {count(len(results), 'row')}, mean AU is {number(aleatoric)} and mean EU is {number(epistemic)}."
    total = aleatoric + epistemic
    return f"{means} {percent(epistemic / total)} of the uncertainty is epistemic." if total > 0 else means


def _is_classification(results: pd.DataFrame) -> bool:
    return isinstance(results["prediction"].dtype, pd.CategoricalDtype)


def _listed(rows: pd.DataFrame) -> list[dict[str, Any]]:
    def text(name: str, value: Any) -> str:
        is_measure = any(part in name for part in (*_MEANINGS, "total"))
        return number(float(value)) if is_measure else str(value)

    columns = {name: np.asarray(rows[name]) for name in rows.columns}
    return [
        {name.replace("_", " ").capitalize(): text(name, values[place]) for name, values in columns.items()}
        for place in range(len(rows))
    ]


def _overview(results: pd.DataFrame, tops: dict[str, pd.DataFrame]) -> Figure:
    figure, axes = panels(1, 1 + _is_classification(results), (4.2, 3) if _is_classification(results) else (8, 3))
    dots, some = axes[0, 0], results.iloc[:: -(-len(results) // _DRAWN)]
    dots.scatter(some.aleatoric, some.epistemic, s=6, color="0.55", alpha=0.4, linewidths=0, rasterized=True)
    for part, colour in (("aleatoric", ALEATORIC), ("epistemic", EPISTEMIC)):
        dots.scatter(tops[part].aleatoric, tops[part].epistemic, s=14, color=colour, linewidths=0)
    dots.set(xlabel="AU", ylabel="EU")
    if _is_classification(results):
        means = (
            results.groupby("prediction")[["aleatoric", "epistemic", "total"]].mean().nlargest(_SHOWN_CLASSES, "total")
        )
        bars, places = axes[0, 1], -np.arange(len(means))
        bars.barh(places, means.aleatoric, color=ALEATORIC, label="AU")
        bars.barh(places, means.epistemic, left=means.aleatoric, color=EPISTEMIC, label="EU")
        bars.set_yticks(places, [label if len(label) <= 28 else label[:27] + "…" for label in map(str, means.index)])
        bars.set(xlabel="Mean over the rows with this prediction")
        figure.legend(loc="outside upper right", ncols=2)
    return figure
