"""How far each model lies from the truth: the findings, the tables and the figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tuq.datasets.truths import KnownProblem
from tuq.experiments import _distance
from tuq.report.page import Report, Section
from tuq.report.style import label, listed, logarithmic, panels, shades
from tuq.sweeps.distance import ALL_NOISE, FORMULA, Distance, controls, truth_distance

_PARTS = {"aleatoric": "AU", "epistemic": "EU"}
_COLUMNS = ["model", "task", "problem", "noise", "rows", "seed", *_PARTS, "true_aleatoric", "true_epistemic", "rank"]


def report(results: pd.DataFrame, problems: Mapping[str, KnownProblem], settings: dict[str, Any]) -> Report:
    """The rows of ``score_models``, task by task."""
    found, details, sections, summary = [], [], [], {}
    for task, own in results.groupby("task", sort=False):
        cells, first = with_controls(own), own["model"].iloc[0]
        summary[task] = distances = distances_of(cells)
        found.append(_verdict(str(task), distances))
        details += [
            f"{label(name)} in {task}: {_distance.in_words(distance)}."
            + f" {distance.diverged} cells diverged and are left out." * bool(distance.diverged)
            for name, distance in distances.items()
            if name not in (FORMULA, ALL_NOISE)
        ]
        about = [
            f"{len(cells[cells['model'] == first])} cells a model. {_distance.about_controls(first)}",
            "Each dot is a cell. On the line the estimate is right, and in the band within a factor of 2.",
        ]
        table = _distance.table(distances)
        sections.append(Section(str(task).capitalize(), about, table, _against_truth(own), f"truth-{task}"))
        for column in ("rows", "problem"):
            sections.append(Section(f"{str(task).capitalize()}, by {column}", table=_by(cells, column)))
    rank = "The rank is Spearman's correlation of EU with true EU over the test rows, averaged over the cells."
    listing = [
        {"Problem": name, "What it is": problems[name].about, "Tuned on": "yes" if problems[name].tuning else "no"}
        for name in results["problem"].unique()
    ]
    sections.append(Section("Method", [*_distance.DEFINITIONS, rank], listing))
    findings, summary = [" ".join([*found, _distance.TERMS]), *details], {"settings": settings, "distances": summary}
    return Report("AU and EU against the truth", findings, sections, results[_COLUMNS], summary)


def with_controls(results: pd.DataFrame) -> pd.DataFrame:
    """One task's rows, followed by those of the trivial controls for its first model."""
    first = results[results["model"] == results["model"].iloc[0]]
    trivial = controls(dict(first), first["rows"])
    return pd.concat([results, *(first.assign(model=name, **columns) for name, columns in trivial.items())])


def distances_of(results: pd.DataFrame) -> dict[str, Distance]:
    """Each model's distance, over these rows."""
    return {str(name): truth_distance(dict(own)) for name, own in results.groupby("model", sort=False)}


def _verdict(task: str, distances: dict[str, Distance]) -> str:
    models = {name: own for name, own in distances.items() if name not in (FORMULA, ALL_NOISE)}
    if (best := _distance.closest(models)) is None:
        return f"In {task}, every cell diverged."
    formula = distances[FORMULA].epistemic_factor
    beaten = [label(name) for name, own in models.items() if own.epistemic_factor > formula]
    trivial = f" The formula {FORMULA} is off by {_distance.times(formula)}, which beats {listed(beaten or [''])}."
    lead = f"{label(best)} is closest to the truth:" if len(models) > 1 else f"for {label(best)},"
    return f"In {task}, {lead} {_distance.in_words(models[best])}.{trivial * bool(beaten)}"


def _by(cells: pd.DataFrame, column: str) -> list[dict[str, Any]]:
    """The two factors of each model, for each value of ``column``."""
    return [
        {"AU factor, EU factor": value}
        | {
            label(name): f"{_distance.times(own.aleatoric_factor)}, {_distance.times(own.epistemic_factor)}"
            for name, own in distances_of(rows).items()
        }
        for value, rows in cells.groupby(column, sort=False)
    ]


def _against_truth(results: pd.DataFrame) -> Figure:
    models, sizes = results["model"].unique(), sorted(results["rows"].unique())
    figure, axes = panels(2, len(models), (2.6, 2.5), sharex="row", sharey="row")
    for row, (part, symbol) in zip(axes, _PARTS.items(), strict=True):
        values = results[[part, f"true_{part}"]].to_numpy()
        values = values[np.isfinite(values) & (values > 0)]
        ends = np.array([values.min() / 1.5, values.max() * 1.5] if values.size else [0.1, 1])
        for axis, model in zip(row, models, strict=True):
            axis.fill_between(ends, ends / 2, ends * 2, color="0.92", linewidth=0)
            axis.plot(ends, ends, color="0.4", linewidth=0.8)
            for rows, ink in zip(sizes, shades(len(sizes)), strict=True):
                own = results[(results["model"] == model) & (results["rows"] == rows)]
                axis.plot(own[f"true_{part}"], own[part], "o", color=ink, markersize=3.5, label=f"{rows:,} rows")
            axis.set(title=f"{label(model)}: {symbol}", xlabel=f"True {symbol}")
            logarithmic(axis, "xy")
            axis.set(xlim=ends, ylim=ends)
        row[0].set_ylabel(f"Estimated {symbol}")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=min(len(sizes), 6))
    return figure
