"""The look that all of the reports' figures share, and the words for models and numbers."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from tuq.models.registry import MODELS

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
ALEATORIC, EPISTEMIC = "#56b4e9", "#d55e00"
_PALETTE = ("#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#56b4e9")
_COLOURS = dict(zip(MODELS, _PALETTE, strict=False)) | {"reference": "#000000"}
_TITLES = {name: entry.title for name, entry in MODELS.items()} | {"reference": "Exact linear"}
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this. Users' labels stay text: a dollar sign starts no formula."""
    with matplotlib.rc_context(_SETTINGS):
        yield


def panels(rows: int, columns: int, size: tuple[float, float], **sharing: Any) -> tuple[Figure, Any]:
    """A figure, and its two-dimensional array of axes of ``size`` inches each."""
    figure = Figure(figsize=(size[0] * columns + 0.6, size[1] * rows + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def logarithmic(axis: Axes, which: str = "y") -> None:
    """Give these axes a logarithmic scale with plain numbers, if anything positive is drawn."""
    if not any(np.any(np.asarray(line.get_ydata()) > 0) for line in axis.lines):
        return
    for name in which:
        own, set_scale = (axis.xaxis, axis.set_xscale) if name == "x" else (axis.yaxis, axis.set_yscale)
        set_scale("log", nonpositive="mask")
        own.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        own.set_minor_formatter(FuncFormatter(functools.partial(_between_powers, own)))


def _between_powers(axis: Axis, value: float, _: int) -> str:
    """Label more of the ticks between powers of ten, the fewer of those are in view."""
    decades = np.ptp(np.log10(axis.get_view_interval()))
    return number(value) if f"{value:e}"[0] in ("23456789" if decades < 0.7 else "3" if decades < 2.2 else "") else ""


def shades(count: int) -> list[Any]:
    """Colours for ``count`` ordered levels."""
    return list(matplotlib.colormaps["viridis"](np.linspace(0.05, 0.8, count)))


def label(model: str) -> str:
    """What a model is called in print."""
    return _TITLES.get(model, model)


def colour(model: str, place: int = 0) -> Any:
    """A model's colour. A model of the user's own gets one by its ``place`` in the list."""
    return _COLOURS.get(model, matplotlib.colormaps["Dark2"]((place + 2) % 8))


def listed(names: list[str]) -> str:
    """Names joined as in a sentence."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def number(value: float, digits: int = 3) -> str:
    """``value`` to about ``digits`` significant figures, or a dash if it is not defined.

    >>> number(12345.6), number(0.012345, 2), number(math.nan)
    ('12,346', '0.012', '–')
    """
    if not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e6 else f"{value:.{digits}g}"


def percent(share: float) -> str:
    """A share in percent, with a decimal where it is small."""
    return f"{share:.{1 if 0 < share < 0.1 else 0}%}" if math.isfinite(share) else "–"
