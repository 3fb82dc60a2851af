"""The sweep: every model in every cell of a grid."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from tuq.datasets.problem import Problem
from tuq.models.contnn import ContNN
from tuq.models.model import NetworkModel
from tuq.sweeps.blocks import Runner
from tuq.sweeps.cell import Scores, run_cell
from tuq.sweeps.grid import Grid


def sweep(
    key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, grid: Grid | None = None, block: int | None = None
) -> dict[str, Scores]:
    """Fit every model in every cell of ``grid``, and return its scores as arrays of shape (noise, removed, seeds).

    The scores are the mean ``aleatoric``, ``epistemic`` and ``total`` uncertainty of the test rows, their ``error`` and
    ``nll``, the same with the cell's noise as ``noisy_error`` and ``noisy_nll``, and whether the cell ``diverged``.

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
    scores = runner.run_all(lambda outcomes: {name: outcomes[name].scores for name in models})
    return {name: jax.tree.map(lambda values: values.reshape(grid.shape), scores[name]) for name in models}


def grid_runner(
    key: PRNGKeyArray, models: Mapping[str, Any], problem: Problem, grid: Grid, block: int | None = None
) -> Runner:
    """The runner of a sweep's cells."""
    if not isinstance(models, Mapping) or not models:
        raise ValueError(f"models must be a dictionary from names to models, and not empty, but is {models!r}")
    make = _cell_function if all(map(_is_immutable, models.values())) else _cell_function.__wrapped__
    return Runner(make(tuple(models.items())), (key, problem), grid.cells(problem), block)


@functools.lru_cache(maxsize=8)
def _cell_function(models: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
    """Equal models get the very same function, so that a second sweep with them compiles nothing."""
    return lambda key, problem, cell: run_cell(key, dict(models), problem, cell)


def _is_immutable(model: Any) -> bool:
    """Whether ``model`` is all settings. A user's own functions may read values that have changed since."""
    if isinstance(model, ContNN):
        return isinstance(model.bnn_weight, float | int) and all(map(_is_immutable, model.parts))
    return isinstance(model, NetworkModel)
