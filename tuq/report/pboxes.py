"""Figures of a p-box and of its slices."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tuq.sets.pbox import PBox

UPPER, LOWER, BAND = "#0072B2", "#D55E00", "#DDDDDD"


def plot_pbox(pbox: PBox, ax: Axes | None = None, *, label: str = "y") -> Figure:
    """The two bounding CDFs and the band between them. ``label`` names the variable."""
    ax = _draw_band(pbox, ax, label)
    return _with_legend(ax)


def plot_slices(pbox: PBox, steps: int = 5, ax: Axes | None = None, *, label: str = "y") -> Figure:
    """The p-box inside its outer discretisation: ``steps`` slices of equal mass. Infinite ones run off the axes."""
    ax = _draw_band(pbox, ax, label)
    slices, levels = pbox.slices(steps), np.linspace(0, 1, steps + 1)
    start, stop = ax.get_xlim()
    left, right = (np.clip(end, 2 * start - stop, 2 * stop - start) for end in (slices.lower, slices.upper))
    ax.barh(levels[:-1], right - left, 1 / steps, left, align="edge", fill=False, edgecolor="0.45", linewidth=0.6)
    for ends, colour, name in ((left, UPPER, "left ends"), (right, LOWER, "right ends")):
        ax.vlines(ends, levels[:-1], levels[1:], color=colour, linewidth=3, alpha=0.6, label=f"Slices' {name}")
    return _with_legend(ax)


def _draw_band(pbox: PBox, ax: Axes | None, label: str) -> Axes:
    if pbox.shape:
        raise ValueError(f"a figure shows one p-box, but this is a batch of shape {pbox.shape}")
    ax = ax or Figure(figsize=(6, 3.6), layout="constrained").subplots()
    x = np.linspace(*_extent(pbox), 2001)
    bounds = pbox.cdf(x)
    ax.fill_between(x, bounds.lower, bounds.upper, color=BAND, linewidth=0)
    ax.plot(x, bounds.upper, color=UPPER, label="Upper CDF")
    ax.plot(x, bounds.lower, color=LOWER, label="Lower CDF", linestyle="--")
    ax.set(xlim=(x[0], x[-1]), ylim=(-0.03, 1.03), ylabel="Cumulative probability")
    ax.set_xlabel(label, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _extent(pbox: PBox) -> tuple[float, float]:
    """The central 99.8% of the finite quantiles, less of a heavy tail, with a margin."""
    quantiles = pbox.quantile(np.linspace(0.001, 0.999, 500))
    values = np.concatenate([quantiles.lower, quantiles.upper]).astype(float)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    least, low, high, most = np.quantile(values, [0, 0.05, 0.95, 1])
    if high > low:
        least, most = max(least, 2 * low - high), min(most, 2 * high - low)
    margin = max((most - least) / 8, 1e-5 * abs(most)) or 1
    return least - margin, most + margin


def _with_legend(ax: Axes) -> Figure:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize="small", columnspacing=1)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure
