"""Hold each model's AU and EU to what they should equal, on problems whose truth is known.

examples:
  tuq truth
  tuq truth --models bnn ensemble --task regression --rows 50 200
  tuq truth --tuning --problems wave rings --noise 0.3
"""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from tuq.core.checks import require_count
from tuq.datasets.problem import Problem
from tuq.datasets.truths import TRUTHS, KnownProblem, Sample, known_problems
from tuq.experiments._settings import CommonSettings
from tuq.experiments.truth.report import report
from tuq.measures.decomposition import decompose
from tuq.models.contnn import predict_with_each
from tuq.models.inputs import FEWEST_ROWS
from tuq.models.tasks import Task
from tuq.report.style import styled
from tuq.sweeps.distance import ALL_NOISE, FORMULA, against_truth
from tuq.sweeps.runner import Runner
from tuq.sweeps.store import stored_scores
from tuq.sweeps.sweep import for_test_rows

log = logging.getLogger(__name__)

TEST_ROWS = 1000
_TASKS = ("regression", "classification")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(CommonSettings):
    """What ``tuq truth`` runs. ``problems`` may also map names to a ``KnownProblem`` of your own."""

    out: str | Path = "results/truth"
    models: Sequence[str] | Mapping[str, Any] = ("bnn", "contnn", "ensemble")
    tuning: Annotated[bool, "use the problems that tuq's defaults were tuned on, in place of the others"] = False
    problems: Annotated[Sequence[str], f"or any of {', '.join(TRUTHS)}"] = ()
    task: Annotated[str | None, "only the problems of regression, or of classification"] = None
    rows: Annotated[Sequence[int], "numbers of training rows"] = (100, 400, 1600)
    noise: Annotated[Sequence[float], "levels (default: 0.1 0.5 in regression, 0.2 0.7 in classification)"] = ()
    seeds: Annotated[int, "repeats of each cell, with other rows"] = 2

    def chosen(self) -> dict[str, KnownProblem]:
        """The problems by name."""
        if self.task not in (None, *_TASKS):
            raise ValueError(f"task must be {' or '.join(_TASKS)}, but is {self.task!r}")
        known: Mapping[str, KnownProblem] = self.problems if isinstance(self.problems, Mapping) else TRUTHS
        if not set(self.problems) <= known.keys():
            raise ValueError(f"problems must list some of {', '.join(TRUTHS)}, but is {self.problems!r}")
        named = {name: known[name] for name in self.problems} or known_problems(self.tuning)
        return {name: problem for name, problem in named.items() if self.task in (None, _name(problem.task))}


def run(settings: Settings) -> list[str]:
    """Score every model in every cell, publish the report, and return its findings."""
    results, chosen = score_models(settings), settings.chosen()
    used = {name: results[name].unique().tolist() for name in ("model", "problem", "rows", "noise")}
    with styled():
        found = report(results, chosen, used | {"seeds": settings.seeds, "seed": settings.seed})
        return found.publish(Path(settings.out))


def truth_report(models: Mapping[str, Any], out: str | Path, **settings: Any) -> list[str]:
    """Score ``models`` by ``truth_distance`` on problems with a known truth, write the report, and return its findings.

    Each model is a function from a task to a model, such as ``tuq.bnn``, or else a model that suits every chosen
    problem. ``settings`` are the flags of ``tuq truth``: ``tuning``, ``problems``, ``task``, ``rows``, ``noise``,
    ``seeds`` and ``seed``. ``problems`` may also map names to a ``KnownProblem`` of your own. Finished cells are kept
    under ``out``, so the same call goes on where it stopped.
    """
    return run(Settings(models=models, out=out, **settings))


def draws(settings: Settings, problem: KnownProblem) -> Iterator[tuple[float, int, Sample, Sample]]:
    """Each level of noise and seed, with its training and test rows. A cell of n rows trains on the first n."""
    require_count(settings.seeds, "seeds")
    for rows in settings.rows or [0]:
        require_count(rows, "each of rows", FEWEST_ROWS)
    for level, seed in itertools.product(sorted(set(settings.noise)) or problem.levels, range(settings.seeds)):
        first, second = np.random.SeedSequence([settings.seed, seed]).generate_state(2).tolist()
        yield level, seed, problem.sample(first, max(settings.rows), level), problem.sample(second, TEST_ROWS, level)


def score_models(settings: Settings) -> pd.DataFrame:
    """One row per model, problem, level of noise, seed and number of rows, with the results of ``against_truth``."""
    if {FORMULA, ALL_NOISE} & set(settings.models):
        raise ValueError(f"the names {FORMULA!r} and {ALL_NOISE!r} belong to the controls: give the model another")
    frames: list[pd.DataFrame] = []
    programs: dict[str | Task, Callable[..., Any]] = {}
    for name, problem in settings.chosen().items():
        task, (levels, seeds, trains, tests) = problem.task, zip(*draws(settings, problem), strict=True)
        models = settings.built_models(task, trains[0].x, trains[0].y, skip_unsuited=True)
        if not models:
            continue
        log.info("%s: %s", name, problem.about)
        # Rows are masked and like problems share a function, so one program serves a task and a number of columns.
        function = programs.setdefault(name if settings.built_from_rows else task, _cell_function(models))
        drawn = [Problem(task, *own[:2], *test[:2], truth=test.truth) for own, test in zip(trains, tests, strict=True)]
        shared = jax.random.key(settings.seed), jax.tree.map(lambda *leaves: np.stack(leaves), *drawn)
        draw, rows = np.array([*itertools.product(range(len(drawn)), sorted(set(settings.rows)))]).T
        cells = {"noise": np.array(levels)[draw], "rows": rows, "seed": np.array(seeds)[draw]}
        runner = Runner(function, shared, (draw, rows, cells["seed"]))
        scores = stored_scores(runner, Path(settings.out), "truth", data=name, models=list(models))
        about = {"task": _name(task), "problem": name, **cells}
        frames += [pd.DataFrame({"model": model, **about, **scores[model]}) for model in models]
    if not frames:
        raise ValueError("no model suits any of the chosen problems: check models, problems and task")
    return pd.concat(frames, ignore_index=True)


def _cell_function(models: Mapping[str, Any]) -> Callable[..., Any]:
    def score(key: PRNGKeyArray, drawn: Problem, cell: tuple[Array, Array, Array]) -> dict[str, dict[str, Array]]:
        draw, rows, seed = cell
        problem = jax.tree.map(lambda leaf: leaf[draw], drawn)
        key, mask = jax.random.fold_in(key, seed), jnp.arange(len(problem.y)) < rows
        scores = {}
        for name, own in predict_with_each(key, models, problem.x, problem.y, mask, problem.x_test).items():
            prediction = for_test_rows(own, problem)
            parts = decompose(prediction)
            scores[name] = against_truth(problem.truth, prediction.mean, parts.aleatoric, parts.epistemic)
        return scores

    return score


def _name(task: Task) -> str:
    return type(task).__name__.lower()
