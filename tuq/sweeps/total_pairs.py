"""Paired comparisons between the rows that ``compare_totals`` gives."""

import numpy as np
import pandas as pd

from tuq.sweeps.dependence import Estimate, seed_margin, seed_mean

RELATIVE = ("width", "interval_score")
_LEVEL = ["dataset", "noise", "removed"]


def change(rows: pd.DataFrame, reference: pd.DataFrame, metric: str, same_model: bool = True) -> Estimate:
    """How far ``metric`` lies above that of ``reference`` on the same split, with Student's 95% interval over splits.

    Sets, levels and models count equally. Widths and interval scores have the target's unit, so their change is a share
    of the reference's mean for that set and level.
    """
    group = _LEVEL + ["model"] * same_model
    pairs = rows.merge(reference, on=[*group, "split"], suffixes=("", "_reference"))
    changes = pairs[metric] - pairs[f"{metric}_reference"]
    if metric in RELATIVE:
        changes /= pairs.groupby(group)[f"{metric}_reference"].transform("mean")
    by_split = changes.groupby(pairs["split"]).mean().to_numpy(float)
    if not np.isfinite(by_split).any():
        return Estimate(np.nan, np.nan, np.nan)
    value, margin = float(seed_mean(by_split)), float(seed_margin(by_split))
    return Estimate(value, value - margin, value + margin)


def only(results: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows that have these values."""
    return results[(results[list(values)] == pd.Series(values)).all(axis=1)]
