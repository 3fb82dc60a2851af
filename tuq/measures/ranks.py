"""The counting behind conformal prediction: which rows give scores, and which score is the bound."""

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import is_traced
from tuq.measures.arguments import proper_share

MOST_FIT_ROWS = 20_000
_FIT_SHARE = 0.2


def split_rows(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that fit a total, and those that give scores. Both are spread over all the rows, which may be sorted."""
    step = next(step for step in itertools.count(round(0.618 * count)) if math.gcd(step, count) == 1)
    order, fitting = np.arange(count) * step % count, count - _scoring_count(count)
    return order[:fitting], order[fitting:]


def conformal_bound(scores: Array, coverage: Any) -> Array:
    """The ⌈(n + 1)·coverage⌉-th of n sorted ``scores``, on the first axis. Raises if there are too few."""
    count = len(scores)
    rank = _rank(count, proper_share(coverage, "coverage"))
    if not is_traced(rank) and rank > count:
        scores_needed, rows = needed(coverage)
        more = f" (from {rows} held-out rows, if some fit the total)" if rows > scores_needed else ""
        raise ValueError(
            f"too few calibration rows: coverage {coverage:g} needs {scores_needed}{more}, but there are {count}"
        )
    return jnp.where(rank <= count, scores[jnp.clip(rank, 1, count).astype(int) - 1], jnp.nan)


def needed(coverage: Any) -> tuple[int, int]:
    """The fewest scores that support ``coverage``, and the fewest rows that ``split_rows`` gets them from.

    >>> needed(0.9), needed(0.99)
    ((9, 9), (99, 118))
    """
    least = max(math.ceil(1 / (1 - float(_lowered(coverage)))) - 1, 1)
    return least, next(rows for rows in itertools.count(least) if _scoring_count(rows) >= least)


def _scoring_count(rows: int) -> int:
    """One short of a multiple of ten, scores meet 80% and 90% without rounding up, which would widen intervals."""
    if rows < 20:
        return rows
    return 10 * min(round((max(rows * (1 - _FIT_SHARE), rows - MOST_FIT_ROWS) + 1) / 10), rows // 10) - 1


def _rank(count: int, coverage: Any) -> Any:
    return (np if isinstance(coverage, float) else jnp).ceil((count + 1) * _lowered(coverage))


def _lowered(coverage: Any) -> Any:
    """Just below ``coverage``, so that the rounding of a number such as 0.8 adds no rank."""
    return coverage * (1 - 2 * np.finfo(float if isinstance(coverage, float) else coverage.dtype).eps)
