"""One cell of a sweep: disturb the data, fit every model, and score it on the test rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from tuq.core.checks import nan_unless
from tuq.datasets.problem import Problem
from tuq.measures.decomposition import decompose
from tuq.measures.mixtures import as_prediction
from tuq.models.contnn import predict_with_each
from tuq.models.tasks import Classification
from tuq.sweeps.grid import Cell, add_noise, keep_rows

EXAMPLE_ROWS = 250
_BLOWN_UP = 1e4  # An error of this many target deviations is a divergence that stopped short of infinity.


class Scores(NamedTuple):
    """Means over the test rows. All are NaN in a cell that ``diverged``.

    ``error`` is the share of wrong classes, or the root mean square error. It and ``nll`` use the test targets as
    they are; the ``noisy_`` pair uses them with the cell's level of noise added.
    """

    aleatoric: Array
    epistemic: Array
    total: Array
    error: Array
    nll: Array
    noisy_error: Array
    noisy_nll: Array
    diverged: Array


class Example(NamedTuple):
    """The predicted value or class, AU and EU of the first test rows."""

    prediction: Array
    aleatoric: Array
    epistemic: Array


class Outcome(NamedTuple):
    """What one model gives in one cell."""

    scores: Scores
    example: Example


def disturb(key: PRNGKeyArray, problem: Problem, cell: Cell) -> tuple[PRNGKeyArray, Array, Array, Array]:
    """A cell's key for its models, its noisy training targets, its mask and its noisy test targets."""
    model_key, noise_key, removal_key, test_key = jax.random.split(jax.random.fold_in(key, cell.seed), 4)
    y, y_test = add_noise(noise_key, problem, problem.y, cell), add_noise(test_key, problem, problem.y_test, cell)
    return model_key, y, keep_rows(removal_key, len(y), cell.rows), y_test


def run_cell(key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, cell: Cell) -> dict[str, Outcome]:
    """Fit and score every model. The result depends on the key and the cell alone, not on the rest of the grid."""
    model_key, y, mask, noisy_test = disturb(key, problem, cell)
    predictions = predict_with_each(model_key, models, problem.x, y, mask, problem.x_test)
    return {name: _judge(prediction, problem, noisy_test) for name, prediction in predictions.items()}


def _judge(prediction: Any, problem: Problem, noisy_test: Array) -> Outcome:
    shape = (len(problem.y_test), problem.task.num_classes) if isinstance(problem.task, Classification) else None
    prediction, classifying = as_prediction(prediction, shape), shape is not None
    point = jnp.argmax(prediction.mean, -1) if classifying else prediction.mean
    if point.shape != problem.y_test.shape:
        raise ValueError(f"a prediction's mean of shape {prediction.mean.shape} does not suit {problem.task}")

    def error_and_nll(y: Array) -> tuple[Array, Array]:
        error = jnp.mean(point != y) if classifying else jnp.sqrt(jnp.mean((point - y) ** 2))
        return error, -jnp.mean(prediction.log_prob(y))

    parts = decompose(prediction)
    means = [jnp.mean(part) for part in (parts.aleatoric, parts.epistemic, parts.total)]
    values = jnp.stack([*means, *error_and_nll(problem.y_test), *error_and_nll(noisy_test)])
    size = jnp.sqrt(problem.y.var(0).mean() + noisy_test.var(0).mean()) + 1e-3 * jnp.abs(problem.y).max()
    sound = jnp.isfinite(values).all() & ((size == 0) | (values[3] <= _BLOWN_UP * size))
    rows = (jnp.broadcast_to(part, point.shape)[:EXAMPLE_ROWS] for part in (point, parts.aleatoric, parts.epistemic))
    return Outcome(Scores._make([*nan_unless(sound, values), ~sound]), Example(*rows))
