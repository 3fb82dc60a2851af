"""A task with its training and test rows."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import require
from tuq.core.pytrees import assign, pytree, static
from tuq.measures.mixtures import is_label
from tuq.models import inputs
from tuq.models.tasks import Classification, Task

MOST_TEST_ROWS = 2000


@pytree
class Problem:
    """What a sweep works on. Training rows get noise and are removed; the test rows are the same in every cell."""

    task: Task = static()
    x: Array
    y: Array
    x_test: Array
    y_test: Array

    def __init__(self, task: Task, x: Any, y: Any, x_test: Any, y_test: Any) -> None:
        x, y, mask, _ = inputs.checked_examples(task, x, y, None)
        x_test, y_test = inputs.numbers(x_test, "x_test"), inputs.numbers(y_test, "y_test")
        if (x_test.shape[1:], y_test.shape) != (x.shape[1:], x_test.shape[:1] + y.shape[1:]) or not y_test.size:
            shapes = f"{x_test.shape} and {y_test.shape}"
            raise ValueError(f"x_test and y_test need rows like those of x and y, but have shapes {shapes}")
        require(inputs.finite(x_test), "x_test must be finite", x_test=x_test)
        require(inputs.finite(y_test), "y_test must be finite", y_test=y_test)
        if isinstance(task, Classification):
            is_label(y_test, task.num_classes, "y_test")
        origin, kind = inputs.origin_of(x, mask), int if isinstance(task, Classification) else float
        x, x_test = inputs.measured_from(origin, x), inputs.measured_from(origin, x_test)
        assign(self, task=task, x=x, y=jnp.asarray(y, kind), x_test=x_test, y_test=jnp.asarray(y_test, kind))

    @staticmethod
    def split(task: Task, x: Any, y: Any, seed: int = 0) -> "Problem":
        """Set aside a random fifth of the rows, up to 2,000, for testing."""
        x, y, _, _ = inputs.checked_examples(task, x, y, None)
        order = np.random.default_rng(seed).permutation(len(x))
        test, train = np.split(order, [np.clip(len(x) // 5, 1, MOST_TEST_ROWS)])
        return Problem(task, x[train], y[train], x[test], y[test])
