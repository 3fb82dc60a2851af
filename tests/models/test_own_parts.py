"""Models, predictions and backbones as researchers write them."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import tuq

KEY = jax.random.PRNGKey(0)
X = np.random.default_rng(0).normal(size=(50, 1))
LINE = tuq.Problem.split(tuq.Regression(), X, 2 * X[:, 0])
SIGNS = tuq.Problem.split(tuq.Classification(2), X, X[:, 0] > 0)
CELL = tuq.Grid([0], [0], seeds=1)
MEMBERS = np.array([[1.0, 0.0], [0.5, 0.5]])


class Normal(NamedTuple):
    mean: Any
    variance: Any

    def log_prob(self, y):
        return jax.scipy.stats.norm.logpdf(y, self.mean, self.variance**0.5)


class Split(Normal):
    aleatoric = property(lambda self: self.variance)
    epistemic = property(lambda self: self.variance / 4)


class Band(Normal):
    bounds = property(lambda self: tuq.Interval(self.mean - 3, self.mean + 3))


class Credal(NamedTuple):
    mean: Any
    credal_set: Any


def line(kind):
    return lambda key, x, y, mask: 2.0, lambda slope, x: kind(slope * x[:, 0], jnp.ones(len(x)))


def constant(predict):
    return lambda key, x, y, mask: None, lambda state, x: predict(len(x))


def test_a_named_tuple_is_a_prediction():
    prediction, y = Split(np.zeros(9), np.ones(9)), np.arange(1.0, 10)
    assert tuq.metrics.rmse(prediction, y) == pytest.approx(np.sqrt(np.mean(y**2)))
    assert tuq.calibrate(prediction, y, symmetric=True).interval(prediction, 0.8).upper[0] == pytest.approx(8)


def test_a_contnn_takes_its_eu_from_bounds_alone():
    scores = tuq.sweep(KEY, {"both": tuq.contnn(line(Split), line(Band))}, LINE, CELL)["both"]
    np.testing.assert_allclose([scores.aleatoric.item(), scores.epistemic.item()], [1, 3**2], rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [(line(Normal), "a Normal does not say how its uncertainty splits"), (constant(jnp.zeros), "not an array")],
)
def test_a_prediction_without_uncertainty_is_named_and_does_not_pass_as_diverged(model, message):
    with pytest.raises(ValueError, match=message):
        tuq.sweep(KEY, {"own": model}, LINE, CELL)


def test_members_probabilities_are_a_prediction():
    members = constant(lambda rows: np.repeat(MEMBERS[:, None], rows, 1))
    scores = tuq.sweep(KEY, {"own": members}, SIGNS, CELL)["own"]
    assert scores.aleatoric.item() == pytest.approx(np.log(2) / 2)
    assert scores.total.item() == pytest.approx(stats.entropy([0.75, 0.25]))
    vacuous = constant(lambda rows: Credal(np.full((rows, 2), 0.5), tuq.CredalSet(np.zeros((rows, 2)), np.ones(2))))
    prediction = tuq.contnn(members, vacuous).predict((None, None), X[:1])
    np.testing.assert_allclose(prediction.credal_set.lower, [[0.375, 0.125]], atol=1e-6)
    np.testing.assert_allclose(tuq.decompose(prediction).epistemic, np.log(2), rtol=1e-5)


def test_a_setting_of_fit_is_never_taken_for_the_mask():
    plain, predict = lambda key, x, y, slope=2.0: slope, line(Band)[1]
    model = tuq.contnn((plain, predict), (lambda key, x, y, kept=None: kept.sum(), predict))
    assert model.fit(KEY, X, X[:, 0]) == (2.0, 50)
    with pytest.raises(ValueError, match=r"fit must take \(key, x, y, mask\)"):
        model.fit(KEY, X, X[:, 0], np.arange(50) < 9)
    with pytest.raises(ValueError, match=r"fit must take \(key, x, y, mask\)"):
        tuq.sweep(KEY, {"own": (lambda key, x, y, init=None: 2.0, predict)}, LINE, CELL)


def test_a_backbone_may_hold_lists():
    shared = nn.Sequential([nn.Dense(1), nn.relu])
    model = tuq.ensemble(tuq.Regression(), members=1, backbone=nn.Sequential([shared, shared]))
    state = jax.eval_shape(model.fit, KEY, X, X[:, 0])
    assert len(jax.tree.leaves(state.learned.variables["params"]["backbone"])) == 2
    assert tuq.bnn(tuq.Regression(), backbone=tuq.MLP([4])).backbone == tuq.MLP((4,))
    with pytest.raises(ValueError, match="backbone must be an instance"):
        tuq.inn(tuq.Regression(), backbone=tuq.MLP)
