"""Score the regression models on 20 splits of each data set, beside the published figures.

TABLE may be a folder of tables with the target last, and optionally a test_indices.npz.

examples:
  tuq uci
  tuq uci folder/of/tables --models ensemble
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from tuq.datasets.problem import Problem
from tuq.datasets.source import Source, Splits
from tuq.experiments._settings import DataSettings
from tuq.measures import metrics
from tuq.models.contnn import predict_with_each
from tuq.models.tasks import Regression
from tuq.report.page import Report, Section
from tuq.report.style import label, listed, number, percent
from tuq.sweeps.runner import Runner
from tuq.sweeps.store import stored_scores


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(DataSettings):
    """What ``tuq uci`` runs."""

    out: str | Path = "results/uci"
    data: Source = Source(embedded=("diabetes", "wave"))
    splits: Annotated[int | None, "use the first N splits (default: all 20)"] = None


def run(settings: Settings) -> list[str]:
    """Score every model on every split, publish the report, and return its findings."""
    suite = settings.data.suite(settings.splits, settings.seed)
    if not all(isinstance(splits.dataset.task, Regression) for splits in suite):
        raise ValueError(
            "uci scores regression only, and this target has classes: choose another, or --task regression"
        )
    results = pd.concat(score_splits(settings, splits) for splits in suite)
    return report(settings, suite, results).publish(Path(settings.out))


def score_splits(settings: Settings, splits: Splits) -> pd.DataFrame:
    """One row per model and split: the test NLL and RMSE, and the NLL without test rows that repeat a training row."""
    x, y, first = splits.dataset.x, splits.dataset.y, splits.train[0]
    key, models = jax.random.key(settings.seed), settings.built_models(splits.dataset.task, x[first], y[first])

    def score(
        key: PRNGKeyArray, x: Array, y: Array, groups: Any, split: tuple[Array, ...]
    ) -> dict[str, dict[str, Array]]:
        number, train, test, fresh = split
        key, groups = jax.random.fold_in(key, number), None if groups is None else groups[train]
        predictions = predict_with_each(key, models, x[train], y[train], None, x[test], groups)
        return {
            name: {
                "nll": metrics.nll(prediction, y[test]),
                "rmse": metrics.rmse(prediction, y[test]),
                "nll_unrepeated": -jnp.mean(prediction.log_prob(y[test]), where=fresh),
            }
            for name, prediction in predictions.items()
        }

    _, kinds = np.unique(np.column_stack([x, y]), axis=0, return_inverse=True)
    fresh = np.array(
        [~np.isin(kinds[test], kinds[train]) for train, test in zip(splits.train, splits.test, strict=True)]
    )
    numbers = np.arange(len(fresh))
    problem = Problem(splits.dataset.task, x, y, x[:1], y[:1], groups=splits.dataset.groups)
    runner = Runner(score, (key, problem.x, problem.y, problem.groups), (numbers, splits.train, splits.test, fresh))
    scores = stored_scores(runner, Path(settings.out), "uci", data=splits.dataset.name, models=list(models))
    about = {"split": numbers, "repeated": 1 - fresh.mean(1)}
    return pd.concat(
        pd.DataFrame({"dataset": splits.dataset.name, "model": name, **about, **scores[name]}) for name in models
    )


SETS = ("concrete", "energy", "kin8nm", "power-plant", "wine-quality-red", "yacht")
_MATSUBARA = "Matsubara 2024, arXiv:2405.09536v2, Table 1"


class Published(NamedTuple):
    """One method's mean test figures, in the order of ``SETS``."""

    nll: tuple[float, ...]
    rmse: tuple[float, ...]
    source: str


PUBLISHED = {
    "PBP": Published(
        (3.161, 2.042, -0.896, 2.837, 0.968, 1.634),
        (5.667, 1.804, 0.098, 4.124, 0.635, 1.015),
        "Hernández-Lobato and Adams 2015, PMLR 37, Table 1",
    ),
    "MC dropout": Published(
        (2.93, 1.21, -1.14, 2.80, 0.93, 1.25),
        (4.82, 0.54, 0.08, 4.01, 0.62, 0.67),
        "the README of Gal's DropoutUncertaintyExps at 6eb4497 (grid search)",
    ),
    "Deep Ensembles": Published(
        (3.06, 1.38, -1.20, 2.79, 0.94, 1.18), (6.03, 2.09, 0.09, 4.11, 0.64, 1.58), f"as quoted in {_MATSUBARA}"
    ),
    "Deep Evidential": Published(
        (3.01, 1.39, -1.24, 2.81, 0.89, 1.03), (5.85, 2.06, 0.09, 4.23, 0.61, 1.57), f"as quoted in {_MATSUBARA}"
    ),
    "WGBoost": Published((2.83, 0.53, -0.44, 2.60, 0.95, 0.16), (4.15, 0.42, 0.15, 3.19, 0.61, 0.48), _MATSUBARA),
}


def report(settings: Settings, suite: Sequence[Splits], results: pd.DataFrame) -> Report:
    """The scores of ``score_splits``, beside the published ones where the sets and splits are the standard ones."""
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
            "tuq's networks have two hidden layers, and are ensembled or sampled, where most published ones have "
            "one layer of 50 units. Only PBP and MC dropout are stated to use these very splits."
        )
        sources = [{"Method": method, "Source": published.source} for method, published in PUBLISHED.items()]
        sections.append(Section("Published figures", [caveat], sources))
    used = {"datasets": names, "models": models, "splits": [len(own.test) for own in suite], "seed": settings.seed}
    summary = {"settings": used, "means": means.reset_index().to_dict("records")}
    return Report("Regression accuracy over fixed splits", found, sections, results, summary)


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
