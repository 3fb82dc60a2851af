"""A sweep that saves as it goes, and goes on where it stopped."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from tuq.core.platform import environment
from tuq.datasets.dataset import Dataset
from tuq.datasets.problem import Problem
from tuq.models.linear import bayesian_linear
from tuq.models.tasks import Regression
from tuq.sweeps.blocks import Runner
from tuq.sweeps.cell import EXAMPLE_ROWS, disturb
from tuq.sweeps.fingerprints import computation_digest, digest
from tuq.sweeps.grid import Grid
from tuq.sweeps.results import REFERENCE, corners
from tuq.sweeps.running import grid_runner
from tuq.sweeps.store import Store

log = logging.getLogger(__name__)

_SHOWN_TRAINING_ROWS = 400


def stored_sweep(
    dataset: Dataset, models: Mapping[str, Any], grid: Grid, seed: int, out: Path, block: int | None = None
) -> Store | None:
    """Run the cells that ``out`` does not yet hold. Only the first process reads and writes; the others get None."""
    if REFERENCE in models:
        raise ValueError(f"the name {REFERENCE!r} belongs to the exact reference: give the model another")
    if isinstance(dataset.task, Regression) and np.ndim(dataset.y) == 1:
        models = {**models, REFERENCE: bayesian_linear(dataset.basis)}
    problem = Problem.split(dataset.task, dataset.x, dataset.y, seed)
    if isinstance(dataset.task, Regression) and not np.ptp(np.asarray(problem.y), axis=0).any():
        raise ValueError("the target is constant in the training rows, and noise is added as a share of its deviation")
    runner = grid_runner(jax.random.key(seed), models, problem, grid, block)
    store, wanted = None, np.zeros(grid.size, bool)
    log.info("compiling %s", ", ".join(models))
    if jax.process_index() == 0:
        store = Store.create(out, _record(dataset, models, grid, seed, runner), _points(runner, grid))
        wanted[store.missing()] = True
        for folder, differences in store.neighbours().items():
            log.warning("%s keeps another sweep, which differs in %s", folder, "; ".join(differences))
    cells = np.flatnonzero(multihost_utils.broadcast_one_to_all(wanted) if jax.process_count() > 1 else wanted)
    for finished, outcomes in runner.run(cells):
        if store:
            store.save(finished, outcomes)
    return store


def _record(dataset: Dataset, models: Mapping[str, Any], grid: Grid, seed: int, runner: Runner) -> dict[str, Any]:
    _, problem = runner.shared
    settings = {
        "data": dataset.name,
        "target": dataset.target,
        "task": type(dataset.task).__name__.lower(),
        "rows": len(problem.y),
        "test_rows": len(problem.y_test),
        "models": list(models),
        **dataclasses.asdict(grid),
        "seed": seed,
        "data_digest": digest(problem),
        "code_digest": computation_digest(runner.traced_cell()),
    }
    return {"settings": settings, "notes": list(dataset.notes), **environment()}


def _points(runner: Runner, grid: Grid) -> dict[str, np.ndarray]:
    key, problem = runner.shared
    points = {"y_test": np.asarray(problem.y_test)[:EXAMPLE_ROWS]}
    if isinstance(problem.task, Regression) and problem.x[0].size == problem.y[0].size == 1:
        _, y, mask, _ = jax.jit(jax.vmap(disturb, (None, None, 0)))(key, problem, runner.at(corners(grid)))
        y = np.where(mask, np.reshape(y, mask.shape), np.nan)
        shown = np.argsort(np.isnan(y).sum(0), kind="stable")[:_SHOWN_TRAINING_ROWS]
        points |= {"x_test": np.ravel(problem.x_test)[:EXAMPLE_ROWS], "x": np.ravel(problem.x)[shown], "y": y[:, shown]}
    return points
