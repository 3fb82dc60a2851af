"""The report on regression models' accuracy, beside the published figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tuq.datasets.suites import Splits
from tuq.report.findings import listed
from tuq.report.page import Section, publish_table
from tuq.report.published import PUBLISHED, SETS
from tuq.report.style import label, number, percent


def uci_report(results: pd.DataFrame, suite: Sequence[Splits], seed: int, out: Path) -> list[str]:
    """Write the scores of ``score_splits`` and their report to ``out``, and return the findings."""
    names = [splits.dataset.name for splits in suite]
    comparable = [s.dataset.name for s in suite if s.dataset.name in SETS and s.standard and len(s.test) == 20]
    groups = results.groupby(["model", "dataset"], sort=False)[["nll", "rmse", "nll_unrepeated", "repeated"]]
    means, errors = groups.mean(skipna=False), groups.sem()
    models = list(results["model"].unique())

    def table(metric: str) -> list[dict[str, Any]]:
        def ours(model: str, name: str) -> str:
            return f"{number(means[metric][model, name])} ± {number(errors[metric][model, name], 1)}"

        rows = [{"Method": f"tuq {label(model)}"} | {name: ours(model, name) for name in names} for model in models]
        for method, published in PUBLISHED.items() if comparable else ():
            figures = dict(zip(SETS, getattr(published, metric), strict=True))
            rows.append({"Method": method} | {name: figures[name] if name in comparable else "" for name in names})
        return rows

    found = _against_published(means["nll"], models, comparable) or [_best(means["nll"], names)]
    found += [
        f"{percent(share)} of {name}'s test rows repeat a training row. Without them the NLL is "
        + listed([f"{number(means['nll_unrepeated'][model, name])} for {label(model)}" for model in models])
        + "."
        for name in names
        if (share := means["repeated"][models[0], name]) > 0.05
    ]
    method = "Means ± standard errors over the splits, in the target's units. Every set gets the same default settings."
    sections = [Section("Test NLL", [method], table("nll")), Section("Test RMSE", [], table("rmse"))]
    if comparable:
        caveat = (
            "tuq's networks have two hidden layers of 64 units and periodic features, where most published ones have "
            "one layer of 50. Only PBP and MC dropout are stated to use these very splits."
        )
        sources = [{"Method": method, "Source": published.source} for method, published in PUBLISHED.items()]
        sections.append(Section("Published figures", [caveat], sources))
    settings = {"datasets": names, "models": models, "splits": [len(splits.test) for splits in suite], "seed": seed}
    summary = {"settings": settings, "means": means.reset_index().to_dict("records")}
    publish_table(out, "Regression accuracy over fixed splits", found, sections, results, summary)
    return found


def _against_published(nll: pd.Series, models: list[str], names: list[str]) -> list[str]:
    def wins(model: str, methods: list[str]) -> str:
        bars = {name: min(PUBLISHED[method].nll[SETS.index(name)] for method in methods) for name in names}
        won = [name for name in names if nll[model, name] < bars[name]]
        return f"{len(won)} of {len(names)} sets" + (f" ({', '.join(won)})" if 0 < len(won) < len(names) else "")

    return [
        f"{label(model)} has a lower test NLL than Deep Ensembles on {wins(model, ['Deep Ensembles'])}, and than "
        f"every published method here on {wins(model, list(PUBLISHED))}."
        for model in (models if names else [])
    ]


def _best(nll: pd.Series, names: list[str]) -> str:
    scores = {name: nll[:, name].dropna() for name in names}
    best = [f"{label(str(own.idxmin()))} on {name} ({number(own.min())})" for name, own in scores.items() if len(own)]
    return f"The lowest test NLL is that of {listed(best)}." if best else "Every model diverged."
