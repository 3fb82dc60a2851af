"""The report on finding classes that were left out of training."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tuq.datasets.dataset import Dataset
from tuq.report.findings import listed
from tuq.report.page import Section, publish_table
from tuq.report.style import colour, label, panels, percent, styled


def ood_report(results: pd.DataFrame, dataset: Dataset, seed: int, out: Path) -> list[str]:
    """Write the scores of ``score_left_out`` and their report to ``out``, and return the findings."""
    groups = results.groupby(["noise", "model"], sort=False)[["auroc", "accuracy"]]
    means, errors = groups.mean(skipna=False), groups.sem()
    levels, models, classes = (results[column].unique().tolist() for column in ("noise", "model", "left_out"))
    found = []
    for noise in levels:
        ranked = means["auroc"][noise].sort_values(ascending=False)
        scores = listed([f"{auroc:.3f} for {label(model)}" for model, auroc in ranked.items()])
        found.append(f"With {_labels(noise)}, the mean AUROC over {len(classes)} left-out classes is {scores}.")
    table = [{"Model": label(model)} for model in models]
    for row, model in zip(table, models, strict=True):
        for noise in levels:
            row[f"AUROC, {_labels(noise)}"] = (
                f"{means['auroc'][noise, model]:.3f} ± {errors['auroc'][noise, model]:.3f}"
            )
            row[f"Accuracy, {_labels(noise)}"] = f"{means['accuracy'][noise, model]:.1%}"
    method = (
        "Each class in turn is left out of training. The AUROC is the chance that a test row of that class has a "
        "higher EU than a test row of another: 0.5 is chance. Accuracy is for the other classes. The baseline uses "
        "the distance to the nearest training row, in standard units. Means ± standard errors over the classes."
    )
    settings = {"data": dataset.name, "models": models, "left_out": classes, "noise": levels, "seed": seed}
    summary = {"settings": settings, "means": means.reset_index().to_dict("records")}
    with styled():
        dots = Section("Each left-out class", ["A dot is a class, and a bar the mean."], (), _dots(results), "auroc")
        sections = [Section("Scores", [method], table), dots, Section("Data", dataset.notes)]
        publish_table(out, f"Finding unseen classes: {dataset.name}", found, sections, results, summary)
    return found


def _labels(noise: float) -> str:
    return f"{percent(noise)} of labels redrawn" if noise else "clean labels"


def _dots(results: pd.DataFrame) -> Figure:
    models = results["model"].unique()
    figure, axes = panels(1, results["noise"].nunique(), (4.2, 0.3 * len(models) + 0.6), sharex=True, sharey=True)
    for axis, noise in zip(axes[0], results["noise"].unique(), strict=True):
        level = results[results["noise"] == noise]
        for place, model in enumerate(models):
            aurocs = level["auroc"][level["model"] == model]
            axis.plot(aurocs, np.full(len(aurocs), place), "o", color=colour(model, place), alpha=0.5, markersize=5)
            axis.plot(aurocs.mean(), place, "|", color="black", markersize=14)
        axis.set(title=_labels(noise).capitalize(), xlabel="AUROC")
    axes[0, 0].set(yticks=range(len(models)), yticklabels=list(map(label, models)), ylim=(len(models) - 0.5, -0.5))
    return figure
