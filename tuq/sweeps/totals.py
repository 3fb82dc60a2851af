"""Which total serves best: every model and total, over splits and levels of noise and removal."""

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from tuq.datasets.problem import Problem
from tuq.datasets.suites import Splits
from tuq.measures.arguments import proper_share
from tuq.measures.held_out import held_out_rows
from tuq.measures.ranks import needed, split_rows
from tuq.measures.weights import Weights
from tuq.models.contnn import predict_with_each
from tuq.models.tasks import Regression
from tuq.sweeps.blocks import Runner
from tuq.sweeps.checkpoints import run_resumably
from tuq.sweeps.grid import Cell, Grid, add_noise, keep_rows
from tuq.sweeps.neighbours import in_standard_units, nearest
from tuq.sweeps.total_baselines import PlainNetwork
from tuq.sweeps.total_candidates import Trial, judge_all

_HELD_SHARE, _FEWEST_HELD = 0.2, 20
_NEIGHBOURS = 5


def baselines(coverage: float, **settings: Any) -> dict[str, PlainNetwork]:
    """A point network and a quantile network, with the backbone and training of the other models."""
    quantiles = ((1 - coverage) / 2, (1 + coverage) / 2)
    task = Regression()
    return {"point": PlainNetwork(task, **settings), "quantile": PlainNetwork(task, quantiles, **settings)}


def plan(splits: Splits, grid: Grid, coverage: float) -> tuple[int, Cell]:
    """How many training rows calibrate, a fifth unless ``coverage`` needs more, and the levels. Raises for too few."""
    data, rows = splits.dataset, splits.train.shape[1]
    held = max(round(_HELD_SHARE * rows), needed(proper_share(coverage, "coverage"))[1], _FEWEST_HELD)
    if 2 * held > rows:
        raise ValueError(
            f"too few rows: coverage {coverage:g} needs {2 * held} training rows, half of them to calibrate, "
            f"and {data.name} has {rows}"
        )
    fitting = Problem(data.task, data.x[: rows - held], data.y[: rows - held], data.x[:1], data.y[:1])
    return held, dataclasses.replace(grid, seeds=1).cells(fitting)


def compare_totals(
    key: PRNGKeyArray,
    models: Mapping[str, Any],
    splits: Splits,
    grid: Grid,
    coverage: float = 0.9,
    out: Path | None = None,
) -> pd.DataFrame:
    """One row per model, total, level of ``grid`` and split. Every method gets the same rows to fit and to calibrate.

    Noise goes on all targets, so that calibration rows and test rows stay exchangeable. Only fitting rows are removed.
    """
    data, (held, levels) = splits.dataset, plan(splits, grid, coverage)
    problem = Problem(data.task, data.x, data.y, data.x[:1], data.y[:1])
    fit, new = splits.train[:, held:], np.concatenate([splits.train[:, :held], splits.test], 1)

    def score(key: PRNGKeyArray, problem: Problem, split: tuple[Array, Array, Array]) -> Any:
        number, fit, new = split
        model_key, noise_key, removal_key = jax.random.split(jax.random.fold_in(key, number), 3)

        def predict(level: Cell) -> tuple[Any, ...]:
            y, mask = add_noise(noise_key, problem, problem.y, level), keep_rows(removal_key, len(fit), level.rows)
            predictions = predict_with_each(model_key, models, problem.x[fit], y[fit], mask, problem.x[new])
            rows = held_out_rows(next(iter(predictions.values())), y[new])
            regions = _regions(problem.x[fit], mask, problem.x[new], rows.loss[:held])
            errors = {name: _error(own, y[new], held) for name, own in predictions.items()}
            return (predictions, y[new], jnp.std(y[fit], where=mask), regions), errors

        fits, errors = jax.lax.map(predict, levels)
        errors = errors if min(grid.shape[:2]) > 1 else {}
        sensitivity = {name: Weights.from_sensitivity(own.reshape(grid.shape[:2])) for name, own in errors.items()}
        return jax.lax.map(lambda own: judge_all(own[0], sensitivity, Trial(held, coverage, *own[1:])), fits)

    numbers = np.arange(len(fit))
    scores = run_resumably(Runner(score, (key, problem), (numbers, fit, new)), out)
    cells = pd.DataFrame(itertools.product(numbers, grid.noise, grid.removed), columns=["split", "noise", "removed"])
    about = {"dataset": data.name, "task": type(data.task).__name__.lower()}
    frames = [
        pd.DataFrame({**about, "model": model, "total": total, **cells} | jax.tree.map(np.ravel, own))
        for (model, total), own in sorted(scores.items(), key=lambda item: list(models).index(item[0][0]))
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
