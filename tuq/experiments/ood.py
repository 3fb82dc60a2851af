"""Measure how well each model's EU finds classes that were left out of training.

TABLE may be a folder of MNIST-style IDX files, which get a CNN.

examples:
  tuq ood
  tuq ood table.csv --target species
  tuq ood folder/of/fashion-mnist --models ensemble contnn --classes 2 --steps 3000
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray
from matplotlib.figure import Figure

from tuq.core.checks import require, require_count
from tuq.datasets.dataset import Dataset, idx_images
from tuq.datasets.source import Source
from tuq.experiments._neighbours import in_standard_units, nearest
from tuq.experiments._settings import DataSettings
from tuq.measures import metrics
from tuq.measures.decomposition import decompose
from tuq.measures.protocols import Imprecise, provides
from tuq.models.contnn import predict_with_each
from tuq.models.network import CNN
from tuq.models.tasks import Classification
from tuq.models.training import Training
from tuq.report.page import Report, Section
from tuq.report.style import colour, label, listed, panels, percent, styled
from tuq.sweeps.runner import Runner
from tuq.sweeps.store import stored_scores
from tuq.sweeps.sweep import for_test_rows

BASELINE = "nearest neighbour"
_IMPRECISION = "auroc_imprecision"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(DataSettings):
    """What ``tuq ood`` runs."""

    out: str | Path = "results/ood"
    data: Source = Source(embedded=("digits",))
    models: Sequence[str] | Mapping[str, Any] = ("ensemble", "bnn", "contnn", "crednn", "rsnn")
    classes: Annotated[int, "how many classes to leave out, in turn"] = 10
    noise: Annotated[Sequence[float], "shares of labels redrawn"] = (0.0, 0.3)
    steps: Annotated[int | None, "the most training steps (default: by the rows)"] = None


def run(settings: Settings) -> list[str]:
    """Leave each class out in turn, publish the report, and return its findings."""
    require_count(settings.classes, "classes")
    dataset = idx_images(settings.data.folder, "train") if settings.data.folder else settings.data.dataset()
    results = score_left_out(settings, dataset)
    with styled():
        return report(settings, dataset, results).publish(Path(settings.out))


def score_left_out(settings: Settings, dataset: Dataset) -> pd.DataFrame:
    """One row per model, left-out class and share of redrawn labels. The classes left out are evenly spread.

    ``auroc`` is P(EU of a test row of that class > EU of a row of another), after Hendrycks and Gimpel (2017,
    arXiv:1610.02136), and ``auroc_imprecision`` the same of a prediction's ``imprecision``. ``accuracy`` is for the
    other classes. The baseline's score is the distance to the nearest training row, in standard units.
    """
    problem = dataset.split(settings.seed)
    if not isinstance(problem.task, Classification) or problem.task.num_classes < 3:
        raise ValueError("leaving a class out needs a classification with at least 3 classes")
    shares, tested = np.unique(np.asarray(settings.noise, float)), np.unique(problem.y_test)
    require((shares >= 0) & (shares <= 1), "noise must be shares in [0, 1]", noise=shares)
    chosen = tested[np.linspace(0, len(tested), min(settings.classes, len(tested)), endpoint=False).astype(int)]
    network: dict[str, Any] = {
        "backbone": CNN() if settings.data.folder else None,
        "training": Training(settings.steps),
    }

    def scored(names: Any, left_out: np.ndarray) -> Iterator[pd.DataFrame]:
        seen = np.asarray(problem.y) != left_out[0]
        own = dataclasses.replace(settings, models=names)
        models = own.built_models(problem.task, np.asarray(problem.x)[seen], np.asarray(problem.y)[seen], **network)
        absent, share = (axis.ravel() for axis in np.meshgrid(left_out, shares, indexing="ij"))
        runner = Runner(functools.partial(_score, models), (jax.random.key(settings.seed), problem), (absent, share))
        scores = stored_scores(runner, Path(settings.out), "ood", data=dataset.name, models=list(models))
        return (pd.DataFrame({"model": name, "left_out": absent, "noise": share, **scores[name]}) for name in scores)

    # A model that is built from the rows must not have seen the class, so it takes a program for each.
    apart = settings.built_from_rows
    frames = [*scored([name for name in settings.models if name not in apart] if apart else settings.models, chosen)]
    frames += [frame for absent in chosen if apart for frame in scored(apart, np.array([absent]))]
    results = pd.concat(frames).drop_duplicates(["model", "left_out", "noise"])
    return results.set_index("model").loc[[*dict.fromkeys(settings.models), BASELINE]].reset_index()


def _score(
    models: Mapping[str, Any], key: PRNGKeyArray, problem: Any, cell: tuple[Array, Array]
) -> dict[str, dict[str, Array]]:
    (absent, share), classes = cell, problem.task.num_classes
    model_key, choice_key, label_key = jax.random.split(jax.random.fold_in(key, absent), 3)
    others = (absent + jax.random.randint(label_key, problem.y.shape, 1, classes)) % classes
    y = jnp.where(jax.random.uniform(choice_key, problem.y.shape) < share, others, problem.y)
    mask, unseen = problem.y != absent, problem.y_test == absent

    def scores(novelty: Array, guess: Array) -> dict[str, Array]:
        return {"auroc": metrics.auroc(novelty, unseen), "accuracy": jnp.mean(guess == problem.y_test, where=~unseen)}

    standard = in_standard_units(problem.x, mask)
    distance, place = (part[:, 0] for part in nearest(standard(problem.x_test), standard(problem.x), mask, 1))
    found = {BASELINE: scores(distance, y[place])}
    for name, own in predict_with_each(model_key, models, problem.x, y, mask, problem.x_test, problem.groups).items():
        prediction = for_test_rows(own, problem)
        found[name] = scores(decompose(prediction).epistemic, prediction.mean.argmax(-1))
        if provides(prediction, Imprecise):
            found[name][_IMPRECISION] = metrics.auroc(prediction.imprecision, unseen)
    return found


def report(settings: Settings, dataset: Dataset, results: pd.DataFrame) -> Report:
    """The scores of ``score_left_out``, as means over the classes and class by class."""
    detectors = _detectors(results)
    groups = detectors.groupby(["noise", "model"], sort=False)[["auroc", "accuracy"]]
    means, errors = groups.mean(skipna=False), groups.sem()
    levels, models, classes = (detectors[column].unique().tolist() for column in ("noise", "model", "left_out"))
    found = []
    for noise in levels:
        ranked = means["auroc"][noise].sort_values(ascending=False)
        scores = listed([f"{auroc:.3f} for {label(model)}" for model, auroc in ranked.items()])
        found.append(f"With {_labels(noise)}, the mean AUROC over {len(classes)} left-out classes is {scores}.")
    table = [{"Model": label(model)} for model in models]
    for row, model in zip(table, models, strict=True):
        for noise in levels:
            row[f"AUROC, {_labels(noise)}"] = (
                f"{means['auroc'][noise, model]:.3f} ± {errors['auroc'][noise, model]:.3f}"
            )
            row[f"Accuracy, {_labels(noise)}"] = f"{means['accuracy'][noise, model]:.1%}"
    method = (
        "Each class in turn is left out of training. The AUROC is the chance that a test row of that class has a "
        "higher EU than a test row of another: 0.5 is chance. An interval's half-width, its imprecision, is scored "
        "too. Accuracy is for the other classes. The baseline uses the distance to the nearest training row, in "
        "standard units. Means ± standard errors over the classes."
    )
    used = {"data": dataset.name, "models": results["model"].unique().tolist()}
    used |= {"left_out": classes, "noise": levels, "seed": settings.seed}
    summary = {"settings": used, "means": means.reset_index().to_dict("records")}
    dots = Section("Each left-out class", ["A dot is a class, and a bar the mean."], (), _dots(detectors), "auroc")
    sections = [Section("Scores", [method], table), dots, Section("Data", dataset.notes)]
    return Report(f"Finding unseen classes: {dataset.name}", found, sections, results, summary)


def _detectors(results: pd.DataFrame) -> pd.DataFrame:
    """The results, with each model's imprecision as if it were another model."""
    frames = []
    for model, own in results.groupby("model", sort=False):
        frames.append(own)
        if _IMPRECISION in own and own[_IMPRECISION].notna().any():
            frames.append(own.assign(model=f"{label(str(model))}'s imprecision", auroc=own[_IMPRECISION]))
    return pd.concat(frames)


def _labels(noise: float) -> str:
    return f"{percent(noise)} of labels redrawn" if noise else "clean labels"


def _dots(results: pd.DataFrame) -> Figure:
    models = results["model"].unique()
    figure, axes = panels(1, results["noise"].nunique(), (4.2, 0.3 * len(models) + 0.6), sharex=True, sharey=True)
    for axis, noise in zip(axes[0], results["noise"].unique(), strict=True):
        level = results[results["noise"] == noise]
        for place, model in enumerate(models):
            aurocs = level["auroc"][level["model"] == model]
            axis.plot(aurocs, np.full(len(aurocs), place), "o", color=colour(model, place), alpha=0.5, markersize=5)
            axis.plot(aurocs.mean(), place, "|", color="black", markersize=14)
        axis.set(title=_labels(noise).capitalize(), xlabel="AUROC")
    axes[0, 0].set(yticks=range(len(models)), yticklabels=list(map(label, models)), ylim=(len(models) - 0.5, -0.5))
    return figure
