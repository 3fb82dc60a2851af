"""How well EU finds a class that was left out of training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from tuq.core.checks import require
from tuq.datasets.problem import Problem
from tuq.measures import metrics
from tuq.measures.decomposition import decompose
from tuq.models.contnn import predict_with_each
from tuq.models.tasks import Classification
from tuq.sweeps.blocks import Runner
from tuq.sweeps.checkpoints import run_resumably
from tuq.sweeps.neighbours import in_standard_units, nearest

BASELINE = "nearest neighbour"


def score_left_out(
    key: PRNGKeyArray,
    models: Mapping[str, Any],
    problem: Problem,
    most: int,
    noise: Sequence[float],
    out: Path | None = None,
) -> pd.DataFrame:
    """One row per model, left-out class and share of redrawn labels, for up to ``most`` evenly spread classes.

    ``auroc`` is the chance that a test row of that class has a higher EU than one of another class. ``accuracy`` is
    for the other classes. The baseline's score is the distance to the nearest training row, in standard units.
    """
    if not isinstance(problem.task, Classification) or problem.task.num_classes < 3:
        raise ValueError("leaving a class out needs a classification with at least 3 classes")
    shares, classes = np.asarray(noise, float), problem.task.num_classes
    require((shares >= 0) & (shares <= 1), "noise must be shares in [0, 1]", noise=shares)

    def score(key: PRNGKeyArray, problem: Problem, cell: tuple[Array, Array]) -> dict[str, dict[str, Array]]:
        absent, share = cell
        model_key, choice_key, label_key = jax.random.split(jax.random.fold_in(key, absent), 3)
        others = (absent + jax.random.randint(label_key, problem.y.shape, 1, classes)) % classes
        y = jnp.where(jax.random.uniform(choice_key, problem.y.shape) < share, others, problem.y)
        mask, unseen = problem.y != absent, problem.y_test == absent
        predictions = predict_with_each(model_key, models, problem.x, y, mask, problem.x_test)
        standard = in_standard_units(problem.x, mask)
        distance, place = (part[:, 0] for part in nearest(standard(problem.x_test), standard(problem.x), mask, 1))
        answers = {name: (decompose(own).epistemic, own.mean.argmax(-1)) for name, own in predictions.items()}
        return {
            name: {
                "auroc": metrics.auroc(novelty, unseen),
                "accuracy": jnp.mean(guess == problem.y_test, where=~unseen),
            }
            for name, (novelty, guess) in (answers | {BASELINE: (distance, y[place])}).items()
        }

    tested = np.unique(problem.y_test)
    chosen = tested[np.linspace(0, len(tested), min(most, len(tested)), endpoint=False).astype(int)]
    absent, share = (axis.ravel() for axis in np.meshgrid(chosen, shares, indexing="ij"))
    scores = run_resumably(Runner(score, (key, problem), (absent, share)), out)
    cells = {"left_out": absent, "noise": share}
    return pd.concat(pd.DataFrame({"model": name, **cells, **scores[name]}) for name in [*models, BASELINE])
