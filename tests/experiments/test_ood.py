import types

import jax.numpy as jnp
import numpy as np

import tuq
from tuq.experiments.ood import Settings, report, score_left_out

KINDS = np.arange(150) % 3
DATA = tuq.Dataset("blobs", "y", tuq.Classification(3), np.random.default_rng(0).normal(KINDS, 0.01)[:, None], KINDS)


def nearest_row():
    """Its imprecision is the distance to the nearest training row, and its EU the opposite."""

    def predict(seen, x):
        distance = abs(x - seen.T).min(1)
        mean = jnp.full((len(x), 3), 1 / 3)
        return types.SimpleNamespace(mean=mean, aleatoric=0 * distance, epistemic=-distance, imprecision=distance)

    return tuq.Model(lambda key, x, y, mask: jnp.where(mask[:, None], x, jnp.inf), predict)


def test_imprecision_is_scored_beside_eu(tmp_path):
    settings = Settings(models={"own": nearest_row()}, noise=[0], out=tmp_path)
    results = score_left_out(settings, DATA)
    assert results.query("model == 'own'")[["auroc", "auroc_imprecision"]].to_numpy().tolist() == [[0, 1]] * 3
    assert "1.000 for own's imprecision" in report(settings, DATA, results).findings[0]


def test_focal_sets_are_budgeted_without_the_class_that_is_left_out(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr("tuq.models.budget.budgeted_rsnn", lambda task, key, x, y, **_: seen.append(y) or nearest_row())
    results = score_left_out(Settings(models=["rsnn"], classes=2, noise=[0], out=tmp_path), DATA)
    assert [set(y) for y in seen] == [{1, 2}, {0, 2}]
    assert results[["model", "left_out"]].to_numpy().tolist() == [
        [model, absent] for model in ("rsnn", "nearest neighbour") for absent in (0, 1)
    ]


def test_no_label_is_redrawn_as_the_class_that_is_left_out(tmp_path):
    def fit(key, x, y, mask):
        return jnp.sum(jnp.eye(3)[y], 0, where=mask[:, None]) == 0

    def predict(absent, x):
        unseen = absent[jnp.round(x[:, 0]).astype(int)] * 1.0
        return types.SimpleNamespace(mean=jnp.full((len(x), 3), 1 / 3), aleatoric=0 * unseen, epistemic=unseen)

    results = score_left_out(Settings(models={"own": (fit, predict)}, noise=[1], out=tmp_path), DATA)
    assert results.query("model == 'own'")["auroc"].tolist() == [1, 1, 1]
