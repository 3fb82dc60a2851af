"""A task with its training and test rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import is_traced, nan_unless, require
from tuq.core.pytrees import assign, pytree, static
from tuq.measures.mixtures import is_label
from tuq.models import inputs
from tuq.models.repeats import counted_rows, hold_out
from tuq.models.tasks import Classification, Task

MOST_TEST_ROWS = 2000


class Truth(NamedTuple):
    """For each row, the true ``mean`` of y or its class probabilities, and the noise's variance or their entropy."""

    mean: Any
    aleatoric: Any


@pytree
class Problem:
    """What a sweep works on. Training rows get noise and are removed; the test rows are the same in every cell.

    ``truth`` is that of the test rows, if it is known: a pair of each row's true mean and true AU. ``groups``
    has an entry for each training row, and goes to the models that take it.
    """

    task: Task = static()
    x: Array
    y: Array
    x_test: Array
    y_test: Array
    truth: Truth | None
    groups: Array | None

    def __init__(
        self, task: Task, x: Any, y: Any, x_test: Any, y_test: Any, *, truth: Any = None, groups: Any = None
    ) -> None:
        inputs.require_aligned(x, groups=groups)
        inputs.require_aligned(x_test, y_test=y_test)
        x_test = inputs.in_fitted_order(x_test, inputs.names_of(x))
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
        assign(self, truth=jax.tree.map(jnp.asarray, _checked_truth(task, y_test, truth)))
        assign(self, groups=None if groups is None else jnp.asarray(inputs.group_codes(groups, len(y), mask)))

    @staticmethod
    def split(task: Task, x: Any, y: Any, seed: int = 0, *, truth: Any = None, groups: Any = None) -> "Problem":
        """Set aside a random fifth of the rows, up to 2,000, for testing. ``truth`` and ``groups`` are of all rows.

        A row and its copies count once, and rows with the same entry in ``groups`` stay on one side. Traced rows
        cannot be left out, so there any copy makes the problem NaN.
        """
        inputs.require_aligned(x, groups=groups)
        x, y, _, _ = inputs.checked_examples(task, x, y, None)
        random = np.random.default_rng(seed)
        if is_traced(x, y):
            if groups is not None:
                raise ValueError("groups decide how many rows are tested, so split outside jit and vmap")
            test, train = np.split(random.permutation(len(x)), [_tested(len(x))])
            x = nan_unless(counted_rows(x, y, np.ones(len(x), bool)).all(), x)
        else:
            with jax.ensure_compile_time_eval():
                train, test = hold_out(random, x, y, _tested, groups)
        groups = None if groups is None else np.asarray(groups)[train]
        truth = jax.tree.map(lambda part: part[test], _checked_truth(task, y, truth))
        return Problem(task, x[train], y[train], x[test], y[test], truth=truth, groups=groups)


def _tested(rows: int) -> int:
    return min(max(rows // 5, 1), MOST_TEST_ROWS)


def _checked_truth(task: Task, y: Any, truth: Any) -> Truth | None:
    if truth is None:
        return None
    mean, aleatoric = (inputs.numbers(part, "truth") for part in truth)
    shape = (*y.shape, task.num_classes) if isinstance(task, Classification) else y.shape
    if (mean.shape, aleatoric.shape) != (shape, y.shape):
        raise ValueError(f"truth must have shapes {shape} and {y.shape}, but has {mean.shape} and {aleatoric.shape}")
    require(inputs.finite(mean), "the true mean must be finite", mean=mean)
    require(inputs.finite(aleatoric) & (aleatoric >= 0), "the true AU must be finite and not negative", AU=aleatoric)
    return Truth(mean, aleatoric)
