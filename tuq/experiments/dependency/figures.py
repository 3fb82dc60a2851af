"""The figures of a dependency sweep. Variances are drawn as their roots, in the target's own units."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tuq.experiments.dependency.results import REFERENCE, Results, corners
from tuq.report.style import ALEATORIC, EPISTEMIC, colour, label, logarithmic, number, panels, shades
from tuq.sweeps.dependence import seed_margin, seed_mean
from tuq.sweeps.sweep import Example

_PARTS = {"aleatoric": "AU", "epistemic": "EU"}
_TRUTH: Any = {"linestyle": (0, (3, 1.5)), "linewidth": 1.2}
_REMOVED = "Rows removed (%)"


def beside_truth(results: Results) -> Figure:
    """Each model's estimates over the number of rows, at up to three levels of noise, beside what they should equal.

    Those are true AU and EU. Where the truth is not known, AU has its range, and the total has the test loss.
    """
    noise, kept, known = results.grid.noise, results.kept, results.knows_truth
    levels = np.unique(np.linspace(0, len(noise) - 1, 3).round().astype(int))
    inks, symbols = shades(len(levels)), ("AU", "EU" if known else "AU + EU")
    figure, axes = panels(2, len(results.scores), (2.3, 2.3), sharex=True, sharey="row")
    for column, (name, own) in zip(axes.T, results.scores.items(), strict=True):
        estimates = own.aleatoric, own.epistemic if known else own.total
        truths = own.true_aleatoric, own.true_epistemic if known else results.test_loss(name)
        for axis, symbol, estimate, truth in zip(column, symbols, estimates, truths, strict=True):
            for level, ink in zip(levels, inks, strict=True):
                axis.plot(kept, _drawn(results, seed_mean(estimate[level])), "o-", color=ink, markersize=3)
                if truth is not None:
                    axis.plot(kept, _drawn(results, seed_mean(truth[level])), **_TRUTH, color=ink)
            axis.set_title(f"{label(name)}: {symbol}")
    for row, symbol in zip(axes, symbols, strict=True):
        logarithmic(row[0])
        root = f"√({symbol})" if " " in symbol else f"√{symbol}"
        row[0].set_ylabel(f"{root} (units of the target)" if results.is_regression else f"{symbol} (nats)")
    if not known:
        _noise_ranges(axes[0], _drawn(results, results.noise_range[:, levels]), inks)
    axes[0, 0].set_xscale("log")
    axes[0, 0].set_xticks(kept, [f"{rows:,}" for rows in kept])
    axes[0, 0].set_xticks([], minor=True)
    figure.supxlabel("Training rows")
    what = "noise added" if results.is_regression else "of labels redrawn"
    keys: dict[str, Any] = {"estimate": Line2D([], [], color="black", marker="o", markersize=3)}
    keys["truth" if known else "test loss"] = Line2D([], [], color="black", **_TRUTH)
    keys |= {f"{100 * noise[level]:.4g}% {what}": Patch(color=ink) for level, ink in zip(levels, inks, strict=True)}
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=5 if len(results.scores) > 2 else 2)
    return figure


def _noise_ranges(row: Any, ranges: np.ndarray, inks: list[Any]) -> None:
    """A band for each level's range, which may start at 0 and so below a logarithmic axis."""
    ends = np.array([*row[0].get_ylim(), *ranges[ranges > 0] / 1.1, *ranges[ranges > 0] * 1.1])
    row[0].set_ylim(ends.min(), ends.max())
    for axis in row:
        for (least, most), ink in zip(ranges.T, inks, strict=True):
            axis.axhspan(max(least, ends.min()), most, color=ink, alpha=0.15, linewidth=0)


def heat_maps(results: Results) -> Figure:
    """Mean AU and EU over the grid, a column for each model."""
    grid = results.grid
    size = (max(2.2, 0.42 * len(grid.removed)), max(2.1, 0.25 * len(grid.noise)))
    figure, axes = panels(2, len(results.scores), size, sharex=True, sharey=True)
    for row, part, colours in zip(axes, _PARTS, ("Blues", "Oranges"), strict=True):
        for axis, (name, scores) in zip(row, results.scores.items(), strict=True):
            means = _drawn(results, seed_mean(getattr(scores, part)))
            top = np.nanmax(means, initial=0) or 1
            axis.imshow(means, cmap=colours, vmin=0, vmax=top, origin="lower", aspect="auto")
            for (i, j), value in np.ndenumerate(means):
                ink = "white" if value > 0.65 * top else "black"
                axis.text(j, i, number(value, 2), ha="center", va="center", fontsize=6.5, color=ink)
            axis.set_title(f"{label(name)}: {_symbol(results, part)}")
            axis.spines[:].set_visible(False)
    axes[0, 0].set_xticks(range(len(grid.removed)), _percents(grid.removed))
    axes[0, 0].set_yticks(range(len(grid.noise)), _percents(grid.noise))
    figure.supxlabel(_REMOVED)
    figure.supylabel(_noise_label(results))
    return figure


def response_curves(results: Results) -> Figure:
    """AU and EU along each knob, with the other at its lowest, and 95% bands over the seeds."""
    grid = results.grid
    figure, axes = panels(2, 2, (4.4, 2.6), sharex="col", sharey="row")
    places = (100 * np.array(grid.noise), -np.log1p(-np.array(grid.removed)))
    for row, part in zip(axes, _PARTS, strict=True):
        for place, (name, scores) in enumerate(results.scores.items()):
            values = getattr(scores, part)
            line: Any = {"color": colour(name, place), "linestyle": {"contnn": "--", REFERENCE: ":"}.get(name, "-")}
            for axis, x, along in zip(row, places, (values[:, 0], values[0]), strict=True):
                mean, margin = seed_mean(along), seed_margin(along)
                axis.plot(x, _drawn(results, mean), marker="o", markersize=3, label=label(name), **line)
                band = _drawn(results, np.maximum([mean - margin, mean + margin], mean / 10))
                axis.fill_between(x, *band, color=line["color"], alpha=0.15, linewidth=0)
        row[0].set_ylabel(_axis_label(results, part))
    logarithmic(axes[1, 0])
    titles = [f"{part} against {knob}" for part in _PARTS.values() for knob in ("noise", "removal")]
    for axis, title in zip(axes.flat, titles, strict=True):
        axis.set_title(title, loc="left")
    for axis, x, levels, name in zip(
        axes[1], places, (grid.noise, grid.removed), (_noise_label(results), _REMOVED), strict=True
    ):
        axis.set_xticks(x, _percents(levels))
        axis.set_xlabel(name)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(results.scores))
    return figure


def example_fits(results: Results) -> Figure:
    """Each model on the test rows, in the undisturbed, the noisiest and the smallest cell."""
    grid, points = results.grid, results.points
    draw = _curve if "x" in points else _against_truth if results.is_regression else _class_scatter
    shared = results.is_regression or "col"
    figure, axes = panels(len(corners(grid)), len(results.scores), (2.2, 1.9), sharex=shared, sharey=shared)
    for corner, (row, cell) in enumerate(zip(axes, corners(grid), strict=True)):
        for axis, example in zip(row, results.examples.values(), strict=True):
            names = draw(axis, Example._make(_first_target(values[corner]) for values in example), results, corner)
        noise, removed, _ = map(int, np.unravel_index(cell, grid.shape))
        row[0].set_ylabel(f"noise {100 * grid.noise[noise]:g}%, removed {100 * grid.removed[removed]:g}%", fontsize=8)
    for axis, name in zip(axes[0], results.examples, strict=True):
        axis.set_title(label(name))
    figure.supxlabel(names[0])
    figure.supylabel(names[1])
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, markerscale=2)
    return figure


def _curve(axis: Axes, example: Example, results: Results, corner: int) -> tuple[str, str]:
    points = results.points
    order = np.argsort(points["x_test"])
    x, (mean, aleatoric, epistemic) = points["x_test"][order], (values[order] for values in example)
    for variance, ink, name in ((aleatoric + epistemic, EPISTEMIC, "± 2√(AU + EU)"), (aleatoric, ALEATORIC, "± 2√AU")):
        axis.fill_between(x, mean - 2 * variance**0.5, mean + 2 * variance**0.5, color=ink, linewidth=0, label=name)
    axis.plot(points["x"], points["y"][corner], ".", color="0.2", markersize=1.5, label="training rows")
    axis.plot(x, mean, color="black", linewidth=0.8, label="mean")
    low, high = np.nanmin(points["y"]), np.nanmax(points["y"])
    if low < high:
        axis.set_ylim(low - (high - low) / 5, high + (high - low) / 5)
    return "Input", results.settings["target"]


def _against_truth(axis: Axes, example: Example, results: Results, corner: int) -> tuple[str, str]:
    truth = _first_target(results.points["y_test"])[:40]
    mean, aleatoric, epistemic = (values[:40] for values in example)
    for variance, ink, name in ((aleatoric + epistemic, EPISTEMIC, "± 2√(AU + EU)"), (aleatoric, ALEATORIC, "± 2√AU")):
        axis.vlines(truth, mean - 2 * variance**0.5, mean + 2 * variance**0.5, color=ink, linewidth=1.2, label=name)
    axis.plot(truth, mean, ".", color="black", markersize=2.5, label="mean")
    axis.plot([truth.min(), truth.max()], [truth.min(), truth.max()], color="0.4", linewidth=0.6, label="perfect")
    if np.ptp(truth) > 0:
        axis.set_ylim(truth.min() - np.ptp(truth) / 2, truth.max() + np.ptp(truth) / 2)
    return f"True {results.settings['target']}", "Predicted"


def _class_scatter(axis: Axes, example: Example, results: Results, corner: int) -> tuple[str, str]:
    right = example.prediction == results.points["y_test"]
    for rows, marker, ink, name in ((right, ".", ALEATORIC, "right class"), (~right, "x", EPISTEMIC, "wrong class")):
        axis.plot(example.aleatoric[rows], example.epistemic[rows], marker, color=ink, markersize=3, label=name)
    return "AU (nats)", "EU (nats)"


def _first_target(values: Any) -> np.ndarray:
    return values.reshape(len(values), -1)[:, 0]


def _drawn(results: Results, values: np.ndarray) -> np.ndarray:
    return np.sqrt(values) if results.is_regression else values


def _symbol(results: Results, part: str) -> str:
    return f"√{_PARTS[part]}" if results.is_regression else _PARTS[part]


def _axis_label(results: Results, part: str) -> str:
    return f"{_symbol(results, part)} ({'units of the target' if results.is_regression else 'nats'})"


def _noise_label(results: Results) -> str:
    return "Added noise (% of the target's deviation)" if results.is_regression else "Labels redrawn (%)"


def _percents(levels: Any) -> list[str]:
    return [f"{100 * level:.4g}" for level in levels]
