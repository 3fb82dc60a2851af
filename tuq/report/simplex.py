"""Sets of distributions over three classes, drawn on the probability simplex."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from scipy.spatial import ConvexHull, QhullError

from tuq.sets.credal import CredalSet
from tuq.sets.entropy import AnySet
from tuq.sets.hull import CredalHull

CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])


def plot_simplex(
    sets: AnySet | Mapping[str, AnySet], classes: Sequence[str] = ("0", "1", "2"), ax: Axes | None = None
) -> Figure:
    """Draw one set, or several by name, each in a colour of its own. A batch gives one polygon per row.

    Each corner is certainty of one class, and the grid lines are 0.2 of probability apart.
    """
    named = dict(sets) if isinstance(sets, Mapping) else {"": sets}
    counts = [len(classes), *(credal.num_classes for credal in named.values())]
    if set(counts) != {3}:
        raise ValueError(f"the simplex shows 3 classes, but classes has {counts[0]} and the sets have {counts[1:]}")
    ax = ax or Figure(figsize=(5.5, 5), layout="constrained").add_subplot()
    _draw_frame(ax, classes)
    handles = []
    for index, credal in enumerate(named.values()):
        style: dict[str, Any] = {"facecolor": (f"C{index}", 0.3), "edgecolor": f"C{index}"}
        handles.append(Polygon(CORNERS, **style))
        for points in _extreme_points(credal):
            outline = _outline(points @ CORNERS)
            ax.add_patch(Polygon(outline, **style))
            ax.plot(*outline.T, "o", color=f"C{index}", markersize=3)  # a set may be a single point
    if isinstance(sets, Mapping):
        legend = ax.legend(handles, [str(name) for name in named], loc="upper left", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def _extreme_points(credal: AnySet) -> np.ndarray:
    """Points whose hull is the set, of shape (rows, points, 3)."""
    if isinstance(credal, CredalHull):
        return np.asarray(credal.members).reshape(len(credal.members), -1, 3).swapaxes(0, 1)
    # With three classes every event is a class or its complement, so a random set equals its intervals.
    bounds: CredalSet = credal.reachable()
    lower, upper = np.reshape(bounds.lower, (-1, 3)), np.reshape(bounds.upper, (-1, 3))
    points = np.zeros((len(lower), 6, 3))
    for vertex, (highest, middle, lowest) in enumerate(itertools.permutations(range(3))):
        points[:, vertex, highest], points[:, vertex, lowest] = upper[:, highest], lower[:, lowest]
        points[:, vertex, middle] = 1 - upper[:, highest] - lower[:, lowest]
    return points


def _outline(points: np.ndarray) -> np.ndarray:
    try:
        return points[ConvexHull(points).vertices]
    except QhullError:  # a segment or a point
        return points


def _draw_frame(ax: Axes, classes: Sequence[str]) -> None:
    for index, name in enumerate(classes):
        corner, *others = np.roll(CORNERS, -index, axis=0)
        for level in (0.2, 0.4, 0.6, 0.8):
            ax.plot(*(level * corner + (1 - level) * np.array(others)).T, color="0.88", linewidth=0.6, zorder=0)
        top = index == 2
        ax.text(
            corner[0],
            corner[1] + (0.02 if top else -0.03),
            str(name),
            ha="center",
            va="bottom" if top else "top",
            parse_math=False,
        )
    ax.add_patch(Polygon(CORNERS, fill=False, edgecolor="0.3"))
    ax.set(aspect="equal", xlim=(-0.08, 1.08), ylim=(-0.08, 0.95))
    ax.set_axis_off()
