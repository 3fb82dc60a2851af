"""The report on which total uncertainty to use."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tuq.experiments.total.candidates import BASELINES, CALIBRATED
from tuq.experiments.total.findings import (
    RELATIVE,
    TOTALS,
    against_sum,
    change,
    criterion,
    findings,
    is_regression,
    only,
    rivals,
    signed,
)
from tuq.report.page import Report, Section
from tuq.report.style import colour, label, number, panels, percent

_KEYS = ["dataset", "task", "model", "total", "noise", "removed", "split"]
_REGIONS = ["dense", "sparse", "quiet", "noisy"]
_SCORES = ["width", "interval_score", "coverage", *(f"coverage_{name}" for name in _REGIONS), "nll", "ranking"]
_WEIGHTS = ["alpha_1", "alpha_2", "meets_condition", "bnn_weight"]
_METHOD = (
    "A fifth of each split's training rows calibrate, and the rest fit the models. Every method gets the "
    "same rows and the same conformal coverage. Weights, the sensitivity rule's included, come from held-out rows that "
    "give no conformal scores. CLEAR's method fits its ratio and its bound on all of them, so it has no guarantee. "
    "It is centred on the mean, where tuq's intervals weight the members' means by their precisions. The "
    "point and quantile networks have the backbone and the training of one ensemble member.",
    "Noise is added to all targets, and rows are removed from those that fit the models. Sparse test rows are the half "
    "farthest from their five nearest fitting rows. Noisy ones are the half whose five nearest held-out rows the first "
    "model predicts worst.",
    "In regression, NLL is that of a normal distribution whose variance is the total, and AUROC is for the larger half "
    "of the absolute errors. In classification, a total does not change the NLL, AUROC is for wrong classes, and a set "
    "holds the classes whose −log p is within a conformal multiple of the total.",
    "Brackets and bars are paired 95% intervals over the splits. Splits share rows, so they show how much a result "
    "depends on the split, and understate how much it depends on the data.",
)


def total_report(results: pd.DataFrame, settings: dict[str, Any]) -> Report:
    """The rows of ``compare_totals``, with the verdict and the comparisons behind it."""
    results = results.reindex(columns=_KEYS + _SCORES + _WEIGHTS)
    found, tasks = findings(results, settings["coverage"]), dict(list(results.groupby("task", sort=False)))
    means = results.drop(columns="split").groupby(_KEYS[:-1], sort=False).mean().reset_index()
    changes = {task: {metric: against_sum(rows, metric) for metric in _metrics(rows)} for task, rows in tasks.items()}
    summary = {"settings": settings, "findings": found, "change_from_sum": changes, "means": means.to_dict("records")}
    sections = [section for task, rows in tasks.items() for section in _sections(str(task), rows)]
    shown = [{"Setting": name, "Value": str(value).strip("[]()").replace("'", "")} for name, value in settings.items()]
    sections.append(Section("Method", _METHOD, shown))
    return Report("Which total uncertainty to use", found, sections, results, summary)


def _metrics(rows: pd.DataFrame) -> dict[str, str]:
    if is_regression(rows):
        return {"width": "Width", "interval_score": "Interval score", "nll": "NLL", "ranking": "AUROC for errors"}
    return {"width": "Set size", "ranking": "AUROC for errors"}


def _sections(task: str, rows: pd.DataFrame) -> Iterator[Section]:
    about = "Each total's change from AU + EU of the same model. Less is better, except for AUROC."
    yield Section(f"Totals in {task}", [about], figure=_changes(rows), figure_name=f"totals-{task}")
    if is_regression(rows):
        about = f"Mean width, with coverage in parentheses. The default is {label(rows['model'].iloc[0])} with "
        yield Section("Against published methods", [about + "calibrated weights."], _published(rows))
    levels, (metric, name) = rows.groupby(["noise", "removed"]), criterion(rows)
    if len(levels) > 1:
        columns = {
            f"Noise {noise:g}, {removed:.0%} removed": against_sum(own, metric) for (noise, removed), own in levels
        }
        table = [
            {"Total": TOTALS[total]} | {level: signed(own[total], metric) for level, own in columns.items()}
            for total in against_sum(rows, metric)
        ]
        yield Section(f"Noise and removal in {task}", [f"The change from AU + EU in {name}, over all models."], table)
    for dataset, own in rows.groupby("dataset", sort=False):
        about = "Means over the splits and levels. Dense, sparse, quiet and noisy are the coverage in each region."
        yield Section(f"Every total on {dataset}", [about], _means(own))


def _changes(rows: pd.DataFrame) -> Figure:
    metrics, totals = _metrics(rows), list(against_sum(rows, "width"))
    models = [model for model in rows["model"].unique() if model not in BASELINES]
    figure, (axes,) = panels(1, len(metrics), (8.8 / len(metrics), 0.9 + 0.45 * len(totals)), sharey=True)
    for axis, (metric, name) in zip(axes, metrics.items(), strict=True):
        unit = 100 if metric in RELATIVE else 1
        for place, model in enumerate(models):
            own = against_sum(only(rows, model=model), metric)
            heights = [totals.index(total) + 0.15 * (place - (len(models) - 1) / 2) for total in own]
            values, margins = [unit * e.value for e in own.values()], [unit * (e.upper - e.value) for e in own.values()]
            axis.errorbar(values, heights, xerr=margins, fmt="o", ms=4, color=colour(model, place), label=label(model))
        axis.axvline(0, color="0.6", linewidth=0.8, zorder=0)
        axis.locator_params(axis="x", nbins=5)
        axis.set(title=name, xlabel="change, %" if metric in RELATIVE else "change")
    axes[0].set_yticks(range(len(totals)), [TOTALS[total] for total in totals])
    axes[0].set_ylim(len(totals) - 0.5, -0.5)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(models))
    return figure


def _published(rows: pd.DataFrame) -> list[dict[str, str]]:
    default = only(rows, model=rows["model"].iloc[0], total=CALIBRATED)
    table = []
    for name, own in {"default": default, **{TOTALS[total]: own for total, own in rivals(rows).items()}}.items():
        means = own.groupby("dataset", sort=False)[["width", "coverage"]].mean()
        cells = {dataset: f"{number(width)} ({share:.1%})" for dataset, width, share in means.itertuples()}
        gains = {
            f"Default's {title}": "" if own is default else signed(change(default, own, metric, False), metric)
            for metric, title in (("width", "width"), ("interval_score", "interval score"))
        }
        table.append({"Method": name} | cells | gains)
    return table


def _means(rows: pd.DataFrame) -> list[dict[str, str]]:
    def share(value: float) -> str:
        return f"{value:.1%}" if math.isfinite(value) else "–"

    return [
        {"Model": label(str(model)), "Total": TOTALS[total]}
        | {name: number(means[metric]) for metric, name in _metrics(rows).items()}
        | {"Coverage": share(means["coverage"])}
        | {name.title(): percent(means[f"coverage_{name}"]) for name in _REGIONS}
        | {"α₁": number(means["alpha_1"], 2), "α₂": number(means["alpha_2"], 2)}
        for model, own in rows.groupby("model", sort=False)
        for total in TOTALS
        if total in set(own["total"])
        for means in [only(own, total=total)[_SCORES + _WEIGHTS].mean()]
    ]
