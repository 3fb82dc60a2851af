import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

import tuq
from tuq.models.crednn import CredalTask

MODEL = tuq.crednn(
    tuq.Classification(3), members=2, worst_share=0.25, backbone=tuq.MLP((16,)), training=tuq.Training(steps=600)
)
NEW = np.array([-0.5, 0.5, 1e6])


@pytest.fixture(scope="module")
def state():
    """Classes 0 and 1 are mixed evenly on the left, and class 2 is alone on the right."""
    x = np.linspace(-1, 1, 600)
    return MODEL.fit(jax.random.key(0), x, np.where(x > 0, 2, np.arange(600) % 2))


def over_corners(outputs):
    """The least and greatest softmax over the corners of the box that a head's outputs describe."""
    signs = np.array(list(itertools.product([-1, 1], repeat=3)))
    probabilities = softmax(outputs[..., None, :3] + signs * np.logaddexp(0, outputs[..., None, 3:]), -1)
    return probabilities.min(-2), probabilities.max(-2)


def test_the_loss_and_its_gradient_match_brute_force():
    outputs, y = np.random.default_rng(0).normal(size=(8, 6)), np.arange(8) % 3

    def expected(outputs):
        lower, upper = (-np.log(end[np.arange(8), y]) for end in over_corners(outputs))
        return (upper.sum() + np.sort(lower)[-2:].sum()) / 8

    loss, gradient = jax.jit(jax.value_and_grad(CredalTask(3, 0.25).loss))(outputs, y)
    assert loss == pytest.approx(expected(outputs), 1e-5)
    slopes = [(expected(outputs + step) - expected(outputs)) / 1e-6 for step in 1e-6 * np.eye(48).reshape(48, 8, 6)]
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-5)


def test_the_members_exact_intervals_are_averaged(state):
    outputs = np.random.default_rng(0).normal(size=(3, 2, 6))
    credal = MODEL.to_prediction(
        dataclasses.replace(state, learned=state.learned._replace(correction=1)), outputs
    ).credal_set
    np.testing.assert_allclose([credal.lower, credal.upper], np.mean(over_corners(outputs), -2), atol=1e-5)


def test_it_learns_the_classes_and_keeps_a_width(state):
    prediction = MODEL.predict(state, NEW)
    np.testing.assert_allclose(prediction.mean[:2], [[0.5, 0.5, 0], [0, 0, 1]], atol=0.1)
    assert prediction.credal_set.upper[0, 0] - prediction.credal_set.lower[0, 0] > 0.2
    assert np.isfinite([prediction.log_prob([label] * 3) for label in range(3)]).all()
    parts = tuq.decompose(prediction)
    np.testing.assert_allclose(parts.aleatoric, tuq.lower_entropy(prediction.credal_set), atol=1e-5)
    np.testing.assert_allclose(parts.total, tuq.upper_entropy(prediction.credal_set), atol=1e-5)


def test_it_can_be_the_interval_model_of_a_contnn(state):
    uniform = tuq.Model(lambda key, x, y, mask: None, lambda state, x: tuq.CategoricalMixture(np.zeros((1, 3, 3))))
    mixed, own = tuq.contnn(uniform, MODEL, 0.25).predict((None, state), NEW), MODEL.predict(state, NEW)
    np.testing.assert_allclose(mixed.credal_set.upper, 0.25 / 3 + 0.75 * own.credal_set.upper, atol=1e-6)
    np.testing.assert_allclose(tuq.decompose(mixed).epistemic, tuq.decompose(own).epistemic, atol=1e-6)


def test_bad_settings_raise():
    with pytest.raises(ValueError, match="must be a Classification"):
        tuq.crednn(tuq.Regression())
    with pytest.raises(ValueError, match="worst_share"):
        tuq.crednn(tuq.Classification(2), worst_share=0)
