"""How well regression models predict, over a data set's fixed splits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from tuq.datasets.suites import Splits
from tuq.measures import metrics
from tuq.models.contnn import predict_with_each
from tuq.sweeps.blocks import Runner
from tuq.sweeps.checkpoints import run_resumably


def score_splits(key: PRNGKeyArray, models: Mapping[str, Any], splits: Splits, out: Path | None = None) -> pd.DataFrame:
    """One row per model and split: the test NLL and RMSE, and the NLL without test rows that repeat a training row."""

    def score(key: PRNGKeyArray, x: Array, y: Array, split: tuple[Array, ...]) -> dict[str, dict[str, Array]]:
        number, train, test, fresh = split
        predictions = predict_with_each(jax.random.fold_in(key, number), models, x[train], y[train], None, x[test])
        return {
            name: {
                "nll": metrics.nll(prediction, y[test]),
                "rmse": metrics.rmse(prediction, y[test]),
                "nll_unrepeated": -jnp.mean(prediction.log_prob(y[test]), where=fresh),
            }
            for name, prediction in predictions.items()
        }

    x, y = splits.dataset.x, splits.dataset.y
    _, kinds = np.unique(np.column_stack([x, y]), axis=0, return_inverse=True)
    fresh = np.array(
        [~np.isin(kinds[test], kinds[train]) for train, test in zip(splits.train, splits.test, strict=True)]
    )
    numbers = np.arange(len(fresh))
    runner = Runner(score, (key, jnp.asarray(x), jnp.asarray(y)), (numbers, splits.train, splits.test, fresh))
    scores = run_resumably(runner, out)
    about = {"split": numbers, "repeated": 1 - fresh.mean(1)}
    return pd.concat(
        pd.DataFrame({"dataset": splits.dataset.name, "model": name, **about, **scores[name]}) for name in models
    )
