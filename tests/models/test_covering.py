import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

import tuq
from tuq.measures.imprecise import IntervalLogits, IntervalNormal
from tuq.models.covering import covering_loss

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (2000, 1))
Y = X + np.column_stack([0.1 * RANDOM.normal(size=2000), 0.3 * RANDOM.exponential(size=2000)])
MODEL = tuq.inn(tuq.Regression(), design="covering", backbone=tuq.MLP((8,)), training=tuq.Training(steps=2000))


@pytest.fixture(scope="module")
def state():
    return MODEL.fit(jax.random.key(0), X[:1000], Y[:1000])


def test_the_loss_charges_for_misses_and_for_width():
    losses = covering_loss(tuq.Interval([0, 0, 0], [2, 2, 2]), np.array([-1, 1, 5]), 0.5)
    np.testing.assert_allclose(losses, [2, 1, 10])


def test_the_interval_covers_the_labels_and_follows_the_noise(state):
    prediction = MODEL.predict(state, X[1000:])
    assert isinstance(prediction, IntervalNormal)
    # The loss is least where each side's mean miss is β / 2: nine in ten for normal noise, and eight for exponential.
    np.testing.assert_allclose(prediction.bounds.contains(Y[1000:]).mean(0), [0.9, 0.8], atol=0.06)
    assert prediction.half_width[:, 0].mean() == pytest.approx(0.1645, rel=0.15)
    above, below = prediction.bounds.upper - prediction.mean, prediction.mean - prediction.bounds.lower
    assert above[:, 1].mean() > 1.5 * below[:, 1].mean()  # This target's noise is skewed.


def test_the_bounds_hold_every_network_inside_the_weights(state):
    learned, bounds = state.learned, MODEL.predict(state, X[1000:]).bounds
    for _ in range(10):
        params = jax.tree.map(
            lambda weight, below, above: (
                weight + np.where(RANDOM.random(weight.shape) < 0.5, -np.exp(below), np.exp(above))
            ),
            learned.variables["params"],
            *learned.log_reaches,
        )
        corner = dataclasses.replace(state, learned=learned._replace(variables={"params": params}))
        assert bounds.contains(MODEL.predict(corner, X[1000:]).mean).all()


def test_a_convolutional_classifier_is_widest_where_its_labels_are_mixed():
    class Convolution(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.relu(nn.BatchNorm(not train, momentum=0.9)(nn.Conv(4, (2, 2), padding="VALID")(x)))

    x, y = X[:, :, None, None] * np.ones((3, 3, 1)), X[:, 0] + 0.2 * RANDOM.normal(size=2000) > 0
    model = tuq.inn(tuq.Classification(2), design="covering", backbone=Convolution(), training=tuq.Training(steps=800))
    new = np.array([-0.9, 0, 0.9]).reshape(3, 1, 1, 1) * np.ones((3, 3, 1))
    prediction = model.predict(model.fit(jax.random.key(0), x, y), new)
    assert isinstance(prediction, IntervalLogits)
    assert prediction.credal_set.contains(prediction.mean).all()
    left, border, right = (prediction.credal_set.upper - prediction.credal_set.lower)[:, 0]
    assert border > 0.5 > max(left, right)


@pytest.mark.parametrize("settings", [{"design": "published"}, {"tightness": 0, "design": "covering"}])
def test_bad_settings_raise(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        tuq.inn(tuq.Regression(), **settings)
