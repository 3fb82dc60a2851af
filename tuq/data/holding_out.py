"""How many of a table's rows calibrate, and which coverage they can promise."""

import bisect
import math

from tuq.measures.ranks import needed

MOST_HELD_OUT = 20_000


def held_out_count(rows: int) -> int:
    """A fifth of the rows, up to 20,000. A small table gives up to a third, to reach the 19 that 95% needs."""
    return min(max(rows // 5, min(rows // 3, 19)), MOST_HELD_OUT)


def shortfall(scores: int, coverage: float, classifying: bool) -> str | None:
    """Why ``scores`` conformal scores cannot promise ``coverage``, or None if they can.

    >>> shortfall(4, 0.9, True)
    'a coverage of 90% needs a model fitted to at least 27 rows; this one allows --coverage 0.8 at most'
    """
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie strictly between 0 and 1, but is {coverage}")
    fewest_scores, fewest_held = needed(coverage)
    if scores >= fewest_scores:
        return None
    sizes = range(5 * MOST_HELD_OUT + 1)
    rows = bisect.bisect_left(sizes, fewest_scores if classifying else fewest_held, key=held_out_count)
    need = f"a model fitted to at least {rows:,} rows" if rows in sizes else "more rows than tuq fit holds out"
    most = math.floor(1e4 * scores / (scores + 1)) / 1e4
    return f"a coverage of {100 * coverage:.10g}% needs {need}; this one allows --coverage {most:g} at most"
