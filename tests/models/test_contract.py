"""What every model promises."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tuq
from tuq.models import registry

ROWS = 60
TASKS = {"regression": tuq.Regression(), "classes": tuq.Classification(3)}
# A model that is part of another is tested there.
WHOLE = [name for name in registry.MODELS if not any(name in entry.parts for entry in registry.MODELS.values())]
CASES = [(name, task) for name in WHOLE for task in TASKS if task == "classes" or name not in registry.CLASSIFIERS]
KEY, ALL = jax.random.key(0), np.ones(ROWS, bool)
X = np.random.default_rng(0).normal(size=(ROWS, 2)).astype("float32")
Y = {"regression": 3 * X[:, 0] + X[:, 1] ** 2, "classes": np.digitize(X[:, 0], [-0.5, 0.5])}
MODELS = {
    name: registry.build(
        [model for model, own in CASES if own == name],
        task,
        backbone=tuq.MLP((16,)),
        training=tuq.Training(steps=400, batch_size=16),
    )
    for name, task in TASKS.items()
}

pytestmark = [pytest.mark.parametrize(("name", "task"), CASES), pytest.mark.filterwarnings("ignore:the chains")]


@jax.jit
def summarise(prediction, y):
    parts = tuq.decompose(prediction)
    rows = [prediction.log_prob(y), parts.aleatoric, parts.epistemic, parts.total]
    return jnp.column_stack([*rows, prediction.mean])


def run(name, task, x=X, y=None, mask=ALL, key=KEY, x_new=X):
    model = MODELS[task][name]
    return summarise(model.predict(model.fit(key, x, Y[task] if y is None else y, mask), x_new), Y[task])


@functools.cache
def fitted(name, task):
    return MODELS[task][name].fit(KEY, X, Y[task])


def test_it_learns_and_its_parts_add_up(name, task):
    _, aleatoric, epistemic, total, *mean = np.array(run(name, task)).T
    assert (aleatoric >= 0).all() and (epistemic >= 0).all() and epistemic.max() > 0
    np.testing.assert_allclose(total, aleatoric + epistemic, rtol=1e-6)
    if task == "classes":
        np.testing.assert_allclose(np.sum(mean, 0), 1, atol=1e-5)
        assert np.mean(np.argmax(mean, 0) == Y[task]) > 0.8
    else:
        assert np.mean((mean[0] - Y[task]) ** 2) < 0.1 * Y[task].var()


def test_the_key_decides_the_result(name, task):
    np.testing.assert_array_equal(run(name, task), run(name, task))
    assert not np.allclose(run(name, task), run(name, task, key=jax.random.key(1)))


def test_masked_rows_have_no_influence(name, task):
    mask = np.arange(ROWS) % 3 > 0
    x, y = (
        np.where(mask[:, None], X, np.float32([np.nan, 1e30])),
        np.where(mask, Y[task], -(10**6)).astype(Y[task].dtype),
    )
    np.testing.assert_array_equal(run(name, task, x, y, mask), run(name, task, mask=mask))


def test_jit_and_vmap_agree_with_a_plain_call_and_a_bad_row_gives_nan(name, task):
    masks = np.array([ALL, np.arange(ROWS) < 40, ALL])
    xs = np.array([X, X, X])
    xs[2, 5, 0] = np.inf
    together = jax.jit(jax.vmap(lambda x, mask: run(name, task, x, mask=mask)))(xs, masks)
    for result, mask in zip(together[:2], masks, strict=False):
        plain = run(name, task, mask=mask)
        if name == "contnn":  # A chain magnifies a change in the last bit, until it is another draw.
            assert np.abs(result - plain)[:, 4:].mean() < 0.2 * plain[:, 4:].std()
        else:
            np.testing.assert_allclose(result, plain, rtol=5e-3, atol=5e-3)
    assert np.isnan(together[2]).all()


def test_any_batch_shape(name, task):
    predict = functools.partial(MODELS[task][name].predict, fitted(name, task))
    stacked = predict(X.reshape(3, 20, 2).tolist())
    assert stacked.log_prob(Y[task].reshape(3, 20)).shape == (3, 20)
    np.testing.assert_allclose(stacked.mean.reshape(ROWS, -1), predict(X).mean.reshape(ROWS, -1), atol=1e-5)


def test_degenerate_data_gives_finite_results(name, task):
    constant_column = np.column_stack([X[:, 0], np.full(ROWS, 7, "float32")])
    assert np.isfinite(run(name, task, constant_column)).all()
    assert np.isfinite(run(name, task, y=np.ones_like(Y[task]))[:, 1:]).all()
    assert np.isfinite(run(name, task, mask=np.arange(ROWS) < 2)).all()
    if task == "classes":
        assert np.isfinite(run(name, task, mask=Y[task] != 1)).all()


def test_units_do_not_matter(name, task):
    units = np.float32([2.0**-60, 2.0**70])
    np.testing.assert_allclose(run(name, task, X * units, x_new=X * units), run(name, task), rtol=1e-3, atol=1e-3)
    if task == "regression":
        scaled = run(name, task, y=Y[task] * np.float32(2.0**30))[:, 1:] / 2.0 ** np.array([[60, 60, 60, 30]])
        np.testing.assert_allclose(scaled, run(name, task)[:, 1:], rtol=1e-3, atol=1e-3)
