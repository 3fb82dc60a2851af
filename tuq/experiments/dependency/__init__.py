"""Show how each model's AU and EU respond to added noise and to removed rows, beside what they should equal.

examples:
  tuq dependency table.csv --target price --out results
  tuq dependency --embedded digits --models ensemble contnn --noise 0 0.2 0.4 --seeds 3
"""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import jax
import numpy as np

from tuq.datasets.dataset import Dataset
from tuq.experiments._settings import DataSettings, Noise, Removed
from tuq.experiments.dependency.report import report_of
from tuq.experiments.dependency.results import REFERENCE, Results, corners
from tuq.models.linear import bayesian_linear
from tuq.models.tasks import Regression
from tuq.report.style import styled
from tuq.sweeps.distance import ALL_NOISE, FORMULA
from tuq.sweeps.grid import Grid
from tuq.sweeps.runner import Runner
from tuq.sweeps.store import Store
from tuq.sweeps.sweep import EXAMPLE_ROWS, disturb, grid_runner

log = logging.getLogger(__name__)

_SHOWN_TRAINING_ROWS = 400


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(DataSettings):
    """What ``tuq dependency`` runs."""

    out: str | Path = "results/dependency"
    noise: Noise = Grid.noise
    removed: Removed = Grid.removed
    seeds: Annotated[int, "repeats of each level"] = Grid.seeds
    noise_mean: Annotated[float, "the mean of regression noise, in its deviations"] = Grid.noise_mean
    block: Annotated[int | None, "the most cells that a device runs at once (default: by its memory)"] = None
    several_hosts: ClassVar[bool] = True

    @property
    def grid(self) -> Grid:
        """The levels and seeds."""
        return Grid(self.noise, self.removed, self.seeds, self.noise_mean)


def run(settings: Settings) -> list[str]:
    """Sweep the models over the grid, publish the report, and return its findings."""
    return _run_on(settings.data.dataset(), settings)


def dependency_report(
    dataset: Dataset,
    models: Mapping[str, Any],
    out: str | Path,
    grid: Grid | None = None,
    seed: int = 0,
    block: int | None = None,
) -> list[str]:
    """Sweep ``models`` over ``grid``, write the results and the report to ``out``, and return the findings.

    Finished blocks are kept under ``out``, so the same call goes on where it stopped. ``block`` is as in ``sweep``.
    """
    return _run_on(dataset, Settings(out=out, models=models, seed=seed, block=block, **vars(grid or Grid())))


def _run_on(dataset: Dataset, settings: Settings) -> list[str]:
    store = stored_sweep(dataset, settings)
    return publish(store, Path(settings.out)) if jax.process_index() == 0 else []


def publish(store: Store, out: Path) -> list[str]:
    """Draw a finished sweep into its own folder and into ``out``, and return the findings."""
    with styled():
        return report_of(Results.of(store)).publish(out, archive=store.folder)


def stored_sweep(dataset: Dataset, settings: Settings) -> Store:
    """Run the cells that ``settings.out`` does not yet hold."""
    grid, seed = settings.grid, settings.seed
    problem = dataset.split(seed)
    models = settings.built_models(dataset.task, problem.x, problem.y)
    if taken := {REFERENCE, FORMULA, ALL_NOISE} & set(models):
        raise ValueError(f"the name {taken.pop()!r} belongs to the reference or a control: give the model another")
    if models and isinstance(dataset.task, Regression) and np.ndim(dataset.y) == 1:
        models = {**models, REFERENCE: bayesian_linear(dataset.basis)}
    if isinstance(dataset.task, Regression) and not np.ptp(np.asarray(problem.y), axis=0).any():
        raise ValueError("the target is constant in the training rows, and noise is added as a share of its deviation")
    runner = grid_runner(jax.random.key(seed), models, problem, grid, settings.block)
    log.info("compiling %s", ", ".join(models))
    about = {"data": dataset.name, "target": dataset.target, "task": type(dataset.task).__name__.lower()}
    sizes = {"rows": len(problem.y), "test_rows": len(problem.y_test)}
    used = about | sizes | {"models": list(models), **dataclasses.asdict(grid), "seed": seed}
    store = Store.create(Path(settings.out), "dependency", runner, used, dataset.notes, **_points(runner, grid))
    for folder, differences in store.neighbours() if jax.process_index() == 0 else ():
        log.warning("%s keeps another sweep, which differs in %s", folder, "; ".join(differences))
    store.fill(runner, corners(grid))
    return store


def _points(runner: Runner, grid: Grid) -> dict[str, np.ndarray]:
    key, problem = runner.shared
    points = {"y_test": np.asarray(problem.y_test)[:EXAMPLE_ROWS]}
    if isinstance(problem.task, Regression) and problem.x[0].size == problem.y[0].size == 1:
        _, y, mask, _ = jax.jit(jax.vmap(disturb, (None, None, 0)))(key, problem, runner.at(corners(grid)))
        y = np.where(mask, np.reshape(y, mask.shape), np.nan)
        shown = np.argsort(np.isnan(y).sum(0), kind="stable")[:_SHOWN_TRAINING_ROWS]
        points |= {"x_test": np.ravel(problem.x_test)[:EXAMPLE_ROWS], "x": np.ravel(problem.x)[shown], "y": y[:, shown]}
    return points
