"""Paired comparisons between the totals, and what they show in words."""

import math

import numpy as np
import pandas as pd

from tuq.experiments.total.candidates import BASELINES, CALIBRATED, CLEAR, PROBABILITIES, SUM
from tuq.report.style import label, listed, percent
from tuq.sweeps.dependence import Estimate, seed_margin, seed_mean

RELATIVE = ("width", "interval_score")
_LEVEL = ["dataset", "noise", "removed"]
TOTALS = {
    SUM: "AU + EU",
    "sensitivity_rule": "sensitivity rule",
    "crednn_rule": "CredNN rule",
    "inn_rule": "INN rule",
    "ensemble_rule": "ensemble rule",
    "fitted_bnn_weight": "fitted bnn_weight",
    CALIBRATED: "calibrated weights",
    PROBABILITIES: "probabilities alone",
    CLEAR: "CLEAR's method",
    "split_conformal": "split conformal",
    "cqr": "conformalised quantile regression",
}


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


def findings(results: pd.DataFrame, coverage: float) -> list[str]:
    """The verdict first, then the comparisons behind it."""
    tasks = [rows for _, rows in results.groupby("task", sort=False)]
    found = [" ".join([*map(_verdict, tasks), f"All were calibrated to {coverage * 100:g}% coverage."])]
    for rows in tasks:
        found += [_each_total(rows), *_contnn(rows), *_default(rows)]
    calibrated = only(results, total=CALIBRATED)
    found.append(f"Calibrated weights met α₁ + α₂ > 1 in {percent(calibrated['meets_condition'].mean())} of the fits.")
    if failed := int(results["width"].isna().sum()):
        found.append(f"{failed} of {len(results)} results come from fits that diverged, and are left out.")
    return found


def criterion(rows: pd.DataFrame) -> tuple[str, str]:
    """The column that decides a task's verdict, and its name. Less is better."""
    return ("interval_score", "interval score") if is_regression(rows) else ("width", "set size")


def is_regression(rows: pd.DataFrame) -> bool:
    """Whether these rows, all of one task, are about intervals and not sets."""
    return bool(rows["task"].iloc[0] == "regression")


def against_sum(rows: pd.DataFrame, metric: str) -> dict[str, Estimate]:
    """Each total's change from AU + EU of the same model."""
    names = [name for name in TOTALS if name in set(rows["total"]) - {SUM, *BASELINES.values()}]
    return {name: change(only(rows, total=name), only(rows, total=SUM), metric) for name in names}


def signed(estimate: Estimate, metric: str) -> str:
    """A change with its interval, in percent where it is relative."""
    value, lower, upper = (format(part, "+.1%" if metric in RELATIVE else "+.3f") for part in estimate)
    if not math.isfinite(estimate.value):
        return "–"
    return (f"{value} [{lower}, {upper}]" if math.isfinite(estimate.lower) else value).replace("-", "−")


def _verdict(rows: pd.DataFrame) -> str:
    (metric, name), task = criterion(rows), rows["task"].iloc[0]
    changes = {total: own for total, own in against_sum(rows, metric).items() if total != CLEAR}
    if not any(math.isfinite(own.lower) for own in changes.values()):
        return f"In {task}, too few splits have results to tell the totals apart."
    better = sorted((total for total, own in changes.items() if own.upper < 0), key=lambda total: changes[total].value)
    lead = f"In {task}, no total has a clearly lower {name} than AU + EU."
    if better:
        gain = f"{_the(better[0])}: {signed(changes[better[0]], metric)} on AU + EU"
        lead = f"In {task}, the largest clear gain in {name} comes from {gain}."
    rules = [total for total in changes if total.endswith("_rule")]
    gains, losses = [_the(t) for t in rules if t in better], [_the(t) for t in rules if changes[t].lower > 0]
    paper = f"Of the paper's rules, {listed(gains)} did better than AU + EU" if gains else ""
    paper = paper or "None of the paper's rules that were tried did clearly better than AU + EU"
    return f"{lead} {paper}" + (f", and {listed(losses)} did worse." if losses else ".")


def _the(total: str) -> str:
    return f"the {TOTALS[total]}" if total.endswith(("rule", "weight")) else TOTALS[total]


def _each_total(rows: pd.DataFrame) -> str:
    def changes(metric: str) -> str:
        known = {name: own for name, own in against_sum(rows, metric).items() if math.isfinite(own.value)}
        return "; ".join(f"{TOTALS[name]} {signed(own, metric)}" for name, own in known.items()) or "not defined"

    metric, name = criterion(rows)
    nll = f" In NLL: {changes('nll')}." if is_regression(rows) else ""
    return f"The change from AU + EU in {name}: {changes(metric)}.{nll}"


def _contnn(rows: pd.DataFrame) -> list[str]:
    own, rival = (only(rows, model=model, total=SUM) for model in ("contnn", "ensemble"))
    if own.empty or rival.empty:
        return []
    metric, name = criterion(rows)
    size, ranking = (change(own, rival, column, same_model=False) for column in (metric, "ranking"))
    outcome = "better than" if size.upper < 0 else "worse than" if size.lower > 0 else "not clearly different from"
    return [
        f"ContNN's total is {outcome} the ensemble's AU + EU in {name}, {signed(size, metric)}. Its AUROC for errors "
        f"differs by {signed(ranking, 'ranking')}."
    ]


def _default(rows: pd.DataFrame) -> list[str]:
    model = rows["model"].iloc[0]
    own = only(rows, model=model, total=CALIBRATED if is_regression(rows) else PROBABILITIES)
    opening = f"With {label(model)}, tuq's default covered {own['coverage'].mean():.1%} of the test rows"
    if not is_regression(rows):
        return [f"{opening}, with {own['width'].mean():.2f} classes in a set."]
    widths = [
        f"{signed(change(own, rival, 'width', same_model=False), 'width')} on {TOTALS[total]}"
        for total, rival in rivals(rows).items()
    ]
    return [f"{opening}. Its width is {listed(widths)}."]


def rivals(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of the published methods, with CLEAR's on the first model."""
    found = {total: only(rows, total=total) for total in BASELINES.values()}
    found[CLEAR] = only(rows, total=CLEAR, model=rows["model"].iloc[0])
    return {total: own for total, own in found.items() if len(own)}
