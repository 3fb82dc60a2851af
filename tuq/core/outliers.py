"""How far ordinary values reach, measured so that up to a tenth of wild ones change nothing.

These take NumPy's arrays, for which nothing need be compiled, or traced ones, and answer in kind.
"""

from typing import Any

from tuq.core.checks import is_traced, numpy_for
from tuq.core.sorting import ascending

FENCE = 5.0  # In units of the distance that nine values in ten stay within. For a normal column, 8.2 deviations.
SAMPLE_ROWS = 1024


def sample_of(mask: Any) -> tuple[Any, Any]:
    """Up to 1,024 evenly spaced rows of those in ``mask``, padded to a fixed length, and which of them are real."""
    xp = numpy_for(mask)
    if len(mask) <= SAMPLE_ROWS:
        return slice(None), mask
    counts, steps = xp.cumsum(mask), xp.arange(SAMPLE_ROWS)
    whole, rest = xp.divmod(xp.maximum(counts[-1], SAMPLE_ROWS), SAMPLE_ROWS)
    places = steps * whole + steps * rest // SAMPLE_ROWS
    return xp.minimum(xp.searchsorted(counts, places + 1), len(mask) - 1), places < counts[-1]


def quantiles(values: Any, where: Any, *shares: float) -> Any:
    """For each share, the least value that this share of each column's values ``where`` do not exceed.

    It is infinite for a column without any.

    >>> import numpy as np
    >>> quantiles(np.arange(1.0, 21), np.arange(20) < 10, 0.5, 0.9)
    array([5., 9.])
    """
    xp = numpy_for(values, where)
    values = xp.where(where & (values == values), values, xp.inf)
    ordered, count = ascending(values, 0) if is_traced(values) else xp.sort(values, 0), (values < xp.inf).sum(0)
    places = xp.ceil(xp.asarray(shares).reshape(-1, *[1] * count.ndim) * count[None] - 1e-3).astype(int) - 1
    return xp.take_along_axis(ordered, xp.maximum(places, 0), 0)


def median_and_reach(values: Any, where: Any) -> tuple[Any, Any]:
    """Each column's median, and the distance from it that nine in ten of the other values stay within.

    Leaving out the values at the median gives a column of mostly zeros the scale of its other values.
    """
    median = quantiles(values, where, 0.5)
    distances = abs(values - median)
    return median[0], quantiles(distances, where & (distances > 0), 0.9)[0]
