"""Compare the definitions of total uncertainty by the intervals and sets that they give.

TABLE may be a folder of regression tables with the target last.

examples:
  tuq total
  tuq total table.csv --target price
  tuq total folder/of/tables --models ensemble --noise 0 --removed 0
"""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from tuq.datasets.dataset import Dataset
from tuq.datasets.problem import Problem
from tuq.datasets.source import Source, Splits, divided
from tuq.experiments._neighbours import in_standard_units, nearest
from tuq.experiments._settings import DataSettings, Noise, Removed
from tuq.experiments.total.baselines import baseline_networks
from tuq.experiments.total.candidates import Targets, score_totals
from tuq.experiments.total.report import total_report
from tuq.measures.arguments import proper_share
from tuq.measures.conformal import needed, split_rows
from tuq.measures.held_out import held_out_rows
from tuq.measures.weights import Weights
from tuq.models.contnn import predict_with_each
from tuq.models.registry import CLASSIFIERS
from tuq.models.tasks import Regression
from tuq.report.style import listed, styled
from tuq.sweeps.grid import Cell, Grid, add_noise, keep_rows
from tuq.sweeps.runner import Runner
from tuq.sweeps.store import stored_scores

log = logging.getLogger(__name__)

_HELD_SHARE, _FEWEST_HELD = 0.2, 20
_NEIGHBOURS = 5
_EMBEDDED_SPLITS = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(DataSettings):
    """What ``tuq total`` runs."""

    out: str | Path = "results/total"
    data: Source = Source(embedded=("wave", "diabetes", "digits"))
    models: Sequence[str] | Mapping[str, Any] = ("ensemble", "bnn", "inn", "contnn", "crednn")
    splits: Annotated[int | None, "how many splits into training and test rows (default: 20, 4 if embedded)"] = None
    coverage: Annotated[float, "the share of test rows that an interval or set must hold"] = 0.9
    noise: Noise = (0.0, 0.25)
    removed: Removed = (0.0, 0.75)

    @property
    def grid(self) -> Grid:
        """The levels. Splits take the place of seeds."""
        return Grid(self.noise, self.removed, seeds=1)


def run(settings: Settings) -> list[str]:
    """Compare the totals on each data set, publish the report, and return its findings."""
    count = _EMBEDDED_SPLITS if settings.splits is None and not settings.data.table else settings.splits
    grid, suite = settings.grid, settings.data.suite(count, settings.seed)
    plans = [Plan.of(settings, splits) for splits in suite]  # Refuse any set before the first is fitted.
    frames = [frame for plan in plans for frame in _compared(settings, plan)]
    if not frames:
        raise ValueError(f"{listed(list(CLASSIFIERS))} are for classification only: give --models another")
    results = pd.concat(frames)
    counts = results.groupby("dataset", sort=False)["split"].nunique()
    used = {"datasets": counts.index.tolist(), "splits": counts.tolist()}
    levels = {"noise": list(grid.noise), "removed": list(grid.removed)}
    chosen = {"models": list(settings.models), "coverage": settings.coverage, "seed": settings.seed}
    with styled():
        return total_report(results, used | levels | chosen).publish(Path(settings.out))


class Plan(NamedTuple):
    """For each split, the rows that ``fit``, those ``held`` out to calibrate and those that ``test``."""

    dataset: Dataset
    fit: np.ndarray
    held: np.ndarray
    test: np.ndarray
    levels: Cell

    @staticmethod
    def of(settings: Settings, splits: Splits) -> "Plan":
        """A fifth of the training rows calibrate, unless ``coverage`` needs more. Raises if they are too few."""
        splits = splits.without_copies() if splits.standard else splits
        data, rows, coverage = splits.dataset, splits.train.shape[1], settings.coverage
        least = max(needed(proper_share(coverage, "coverage"))[1], _FEWEST_HELD)
        count = max(round(_HELD_SHARE * rows), least)
        if 2 * count > rows:
            raise ValueError(
                f"too few rows: coverage {coverage:g} needs {2 * count} training rows, half of them to calibrate, "
                f"and {data.name} has {rows}"
            )
        held, fit = np.split(splits.train, [count], 1)
        if data.groups is not None:
            fit, held = divided(np.random.default_rng(settings.seed), data, splits.train, count)
            if held.shape[1] < least:
                raise ValueError(f"too few groups: calibrating needs {least} rows, and they give {held.shape[1]}")
        fitting = Problem(data.task, data.x[fit[0]], data.y[fit[0]], data.x[:1], data.y[:1])
        return Plan(data, fit, held, splits.test, settings.grid.cells(fitting))


def _compared(settings: Settings, plan: Plan) -> Iterator[pd.DataFrame]:
    """The results of the models that suit the task, and in regression of the published methods' networks."""
    data, numbers = plan.dataset, np.arange(len(plan.fit))
    is_regression = isinstance(data.task, Regression)
    # One split's fitting rows are another's test rows, so a model that is built from the rows takes a program for each.
    for together in numbers[:, None] if settings.built_from_rows and not is_regression else [numbers]:
        rows = plan.fit[together[0]]
        if models := settings.built_models(data.task, data.x[rows], data.y[rows], skip_unsuited=True):
            models |= baseline_networks(settings.coverage) if is_regression else {}
            yield compare_totals(settings, models, plan, together)


def compare_totals(settings: Settings, models: Mapping[str, Any], plan: Plan, numbers: np.ndarray) -> pd.DataFrame:
    """One row per model, total, level and split of these ``numbers``. All get the same rows to fit and to calibrate.

    Noise goes on all targets, so that calibration rows and test rows stay exchangeable. Only fitting rows are removed.
    """
    data, grid, held, levels = plan.dataset, settings.grid, plan.held.shape[1], plan.levels
    log.info("%s: %d splits", data.name, len(numbers))
    problem = Problem(data.task, data.x, data.y, data.x[:1], data.y[:1], groups=data.groups)
    fit, new = plan.fit[numbers], np.concatenate([plan.held, plan.test], 1)[numbers]

    def score(key: PRNGKeyArray, problem: Problem, split: tuple[Array, Array, Array]) -> Any:
        number, fit, new = split
        model_key, noise_key, removal_key = jax.random.split(jax.random.fold_in(key, number), 3)
        groups = None if problem.groups is None else problem.groups[fit]

        def predict(level: Cell) -> tuple[Any, ...]:
            y, mask = add_noise(noise_key, problem, problem.y, level), keep_rows(removal_key, len(fit), level.rows)
            predictions = predict_with_each(model_key, models, problem.x[fit], y[fit], mask, problem.x[new], groups)
            rows = held_out_rows(next(iter(predictions.values())), y[new])
            regions = _regions(problem.x[fit], mask, problem.x[new], rows.loss[:held])
            errors = {name: _error(own, y[new], held) for name, own in predictions.items()}
            return (predictions, y[new], jnp.std(y[fit], where=mask), regions), errors

        fits, errors = jax.lax.map(predict, levels)
        errors = errors if min(grid.shape[:2]) > 1 else {}
        sensitivity = {name: Weights.from_sensitivity(own.reshape(grid.shape[:2])) for name, own in errors.items()}
        return jax.lax.map(
            lambda own: score_totals(own[0], sensitivity, Targets(held, settings.coverage, *own[1:])), fits
        )

    runner = Runner(score, (jax.random.key(settings.seed), problem), (numbers, fit, new))
    scores = stored_scores(runner, Path(settings.out), "total", data=data.name, models=list(models))
    cells = pd.DataFrame(itertools.product(numbers, grid.noise, grid.removed), columns=["split", "noise", "removed"])
    about = {"dataset": data.name, "task": type(data.task).__name__.lower()}
    frames = [
        pd.DataFrame({**about, "model": model, "total": total, **cells} | jax.tree.map(np.ravel, own))
        for model in models
        for total, own in scores[model].items()
    ]
    return pd.concat(frames, ignore_index=True)


def _error(prediction: Any, y: Array, held: int) -> Array:
    """The RMSE or the share of wrong classes, on the held-out rows that give no conformal scores."""
    if isinstance(prediction, jax.Array):
        return jnp.zeros(())
    rows = held_out_rows(prediction, y).at(split_rows(held)[0])
    return jnp.mean(rows.mean.argmax(-1) != rows.y) if rows.classifying else jnp.sqrt(rows.loss.mean())


def _regions(x: Array, mask: Array, x_new: Array, losses: Array) -> dict[str, Array]:
    """Halves of the test rows: by the distance to the nearest fitting rows, and by the nearest held-out ``losses``."""
    standard = in_standard_units(x, mask)
    held, test = jnp.split(standard(x_new), [len(losses)])
    squares, places = nearest(test, standard(x), mask, _NEIGHBOURS)[0], nearest(test, held, True, _NEIGHBOURS)[1]
    distance, error = squares.mean(-1, where=jnp.isfinite(squares)), jnp.sqrt(losses[places]).mean(-1)
    sparse, noisy = distance > jnp.median(distance), error > jnp.median(error)
    return {"dense": ~sparse, "sparse": sparse, "quiet": ~noisy, "noisy": noisy}
