"""The sweep: in every cell of a grid, disturb the data, fit every model, and score it on the test rows."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from tuq.core.checks import as_key, nan_unless
from tuq.datasets.problem import Problem
from tuq.measures.arguments import as_model_prediction
from tuq.measures.decomposition import decompose
from tuq.models.contnn import ContNN, predict_with_each
from tuq.models.model import NetworkModel
from tuq.models.tasks import Classification
from tuq.sweeps.distance import true_parts
from tuq.sweeps.grid import Cell, Grid, add_noise, added_noise, keep_rows, noisy_truth
from tuq.sweeps.runner import Runner
from tuq.sweeps.store import Outcome

EXAMPLE_ROWS = 250
_BLOWN_UP = 1e4  # An error of this many target deviations is a divergence that stopped short of infinity.


class Scores(NamedTuple):
    """Means over the test rows. All are NaN in a cell that ``diverged``.

    ``error`` is the share of wrong classes, or the root mean square error. It and ``nll`` use the test targets as
    they are; the ``noisy_`` pair uses them with the cell's level of noise added. ``added_noise`` is the AU that
    this noise alone causes. The ``true_`` pair is what AU and EU should equal, and None unless the truth is known.

    A new score is a field here and an entry in ``_evaluate``; the store and the tables find it by its name. Its
    default is None, which is what it is in sweeps that were stored without it.
    """

    aleatoric: Array
    epistemic: Array
    total: Array
    error: Array
    nll: Array
    noisy_error: Array
    noisy_nll: Array
    diverged: Array
    added_noise: Array | None = None
    true_aleatoric: Array | None = None
    true_epistemic: Array | None = None


class Example(NamedTuple):
    """The predicted value or class, AU and EU of the first test rows."""

    prediction: Array
    aleatoric: Array
    epistemic: Array


def sweep(
    key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, grid: Grid | None = None, block: int | None = None
) -> dict[str, Scores]:
    """Fit every model in every cell of ``grid``, and return its scores as arrays of shape (noise, removed, seeds).

    The scores are the mean ``aleatoric``, ``epistemic`` and ``total`` uncertainty of the test rows, their ``error`` and
    ``nll``, the same with the cell's noise as ``noisy_error`` and ``noisy_nll``, and whether the cell ``diverged``.
    ``added_noise`` is the AU of that noise alone. A problem's truth adds ``true_aleatoric`` and ``true_epistemic``.

    Cells are spread over all of JAX's devices, and vmapped in blocks of up to ``block`` per device. By default an
    accelerator takes as many as fit, and each CPU core takes them in turn.

    >>> import jax, numpy as np, tuq
    >>> x = np.random.default_rng(0).normal(size=(500, 1))
    >>> problem = tuq.Problem.split(tuq.Regression(), x, np.sin(x[:, 0]))
    >>> scores = tuq.sweep(jax.random.key(0), {"linear": tuq.bayesian_linear()}, problem, tuq.Grid(seeds=2))
    >>> scores["linear"].epistemic.shape
    (5, 5, 2)
    """
    grid = grid or Grid()
    runner = grid_runner(key, models, problem, grid, block)
    scores = runner.run_all(lambda outcome: outcome.scores)
    return {name: jax.tree.map(lambda values: values.reshape(grid.shape), scores[name]) for name in models}


def grid_runner(
    key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, grid: Grid, block: int | None = None
) -> Runner:
    """The runner of a sweep's cells."""
    if not isinstance(models, Mapping) or not models:
        raise ValueError(f"models must be a dictionary from names to models, and not empty, but is {models!r}")
    make = _cell_function if all(map(_is_immutable, models.values())) else _cell_function.__wrapped__
    return Runner(make(tuple(models.items())), (as_key(key), problem), grid.cells(problem), block)


@functools.lru_cache(maxsize=8)
def _cell_function(models: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
    """Equal models get the very same function, so that a second sweep with them compiles nothing."""
    return lambda key, problem, cell: run_cell(key, dict(models), problem, cell)


def _is_immutable(model: Any) -> bool:
    """Whether ``model`` is all settings. A user's own functions may read values that have changed since."""
    if isinstance(model, ContNN):
        return isinstance(model.bnn_weight, float | int) and all(map(_is_immutable, model.parts))
    return isinstance(model, NetworkModel)


def disturb(key: PRNGKeyArray, problem: Problem, cell: Cell) -> tuple[PRNGKeyArray, Array, Array, Array]:
    """A cell's key for its models, its noisy training targets, its mask and its noisy test targets."""
    model_key, noise_key, removal_key, test_key = jax.random.split(jax.random.fold_in(key, cell.seed), 4)
    y, y_test = add_noise(noise_key, problem, problem.y, cell), add_noise(test_key, problem, problem.y_test, cell)
    return model_key, y, keep_rows(removal_key, len(y), cell.rows), y_test


def run_cell(key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, cell: Cell) -> Outcome:
    """Fit and score every model. The result depends on the key and the cell alone, not on the rest of the grid."""
    model_key, y, mask, noisy_test = disturb(key, problem, cell)
    predictions = predict_with_each(model_key, models, problem.x, y, mask, problem.x_test, problem.groups)
    both = {name: _evaluate(prediction, problem, cell, noisy_test) for name, prediction in predictions.items()}
    return Outcome({name: own for name, (own, _) in both.items()}, {name: own for name, (_, own) in both.items()})


def for_test_rows(prediction: Any, problem: Problem) -> Any:
    """What a model predicted for the test rows, as a prediction. Raises unless it suits the task."""
    task, shape = problem.task, problem.y_test.shape
    classes = (*shape, task.num_classes) if isinstance(task, Classification) else None
    prediction = as_model_prediction(prediction, classes)
    if prediction.mean.shape != (classes or shape):
        raise ValueError(f"a prediction's mean of shape {prediction.mean.shape} does not suit {task}")
    return prediction


def _evaluate(prediction: Any, problem: Problem, cell: Cell, noisy_test: Array) -> tuple[Scores, Example]:
    prediction, classifying = for_test_rows(prediction, problem), isinstance(problem.task, Classification)
    point = jnp.argmax(prediction.mean, -1) if classifying else prediction.mean
    parts = decompose(prediction)
    scores = {"aleatoric": jnp.mean(parts.aleatoric), "epistemic": jnp.mean(parts.epistemic)}
    scores["total"] = jnp.mean(parts.total)
    for prefix, y in (("", problem.y_test), ("noisy_", noisy_test)):
        scores[f"{prefix}error"] = jnp.mean(point != y) if classifying else jnp.sqrt(jnp.mean((point - y) ** 2))
        scores[f"{prefix}nll"] = -jnp.mean(prediction.log_prob(y))
    size = jnp.sqrt(problem.y.var(0).mean() + noisy_test.var(0).mean()) + 1e-3 * jnp.abs(problem.y).max()
    sound = jnp.isfinite(jnp.stack([*scores.values()])).all() & ((size == 0) | (scores["error"] <= _BLOWN_UP * size))
    rows = [jnp.broadcast_to(part, point.shape) for part in (point, parts.aleatoric, parts.epistemic)]
    scores["added_noise"] = added_noise(problem, cell)
    if problem.truth is not None:
        scores |= true_parts(noisy_truth(problem, problem.truth, cell), prediction.mean)
    means = {name: nan_unless(sound, own.mean()) for name, own in scores.items()}
    return Scores(**means, diverged=~sound), Example(*(part[:EXAMPLE_ROWS] for part in rows))
