import dataclasses
import json

import jax
import numpy as np
import pytest
from scipy.special import logit

import tuq

TASK = tuq.Classification(3)


@pytest.fixture(scope="module")
def prediction():
    """Classes 0 and 1 are mixed evenly on the left, and class 2 is alone on the right."""
    x = np.linspace(-1, 1, 600)
    model = tuq.rsnn(TASK, [(0, 1)], backbone=tuq.MLP((16,)), training=tuq.Training(steps=600))
    return model.predict(model.fit(jax.random.key(0), x, np.where(x > 0, 2, np.arange(600) % 2)), [-0.5, 0.5, 1e6])


def test_beliefs_approach_the_probabilities_of_their_sets(prediction):
    np.testing.assert_allclose(prediction.mean[:2], [[0.5, 0.5, 0], [0, 0, 1]], atol=0.1)
    np.testing.assert_allclose(prediction.random_set.belief([True, True, False])[:2], [1, 0], atol=0.02)
    assert prediction.credal_set.contains(prediction.mean).all()


def test_every_class_has_a_finite_log_probability(prediction):
    logs = np.stack([prediction.log_prob([label] * 3) for label in range(3)], -1)
    assert np.isfinite(logs).all()
    np.testing.assert_allclose(np.exp(logs), prediction.mean, atol=1e-6)


def test_uncertainty_is_that_of_the_random_set(prediction):
    parts = tuq.decompose(prediction)
    np.testing.assert_allclose(parts.aleatoric, tuq.lower_entropy(prediction.random_set), atol=1e-5)
    np.testing.assert_allclose(parts.total, tuq.upper_entropy(prediction.random_set), atol=1e-5)


def test_the_loss_by_hand():
    beliefs = np.array([0.6, 0.5, 0.4, 0.9])  # The pair's mass is −0.2, and the total 1.3.
    outputs = logit(beliefs) - logit(np.array([1, 1, 1, 2]) / 3)
    expected = -np.log([0.6, 0.5, 0.6, 0.9]).mean() + 2 * (0.2 / 4 + 0.3)
    assert tuq.rsnn(TASK, [(0, 1)], mass_penalty=2).loss(outputs[None], np.array([0])) == pytest.approx(expected, 1e-5)


def test_without_focal_sets_unclaimed_belief_goes_to_all_classes():
    belief = tuq.rsnn(TASK).to_prediction(None, logit(np.array([0.5, 0.1, 0.1])) - logit(1 / 3)).random_set
    np.testing.assert_array_equal(belief.focal_sets, [*np.eye(3), np.ones(3)])
    np.testing.assert_allclose(belief.masses, [0.5, 0.1, 0.1, 0.3], atol=1e-6)


def test_every_spelling_of_focal_sets_gives_one_plain_model():
    model = tuq.rsnn(TASK, [{2, 0}, [0, 2], (1,), range(3)])
    assert model.focal_sets == ((0, 2),)
    reloaded = dataclasses.replace(model, focal_sets=json.loads(json.dumps(model.focal_sets)))
    assert len({model, reloaded, tuq.rsnn(TASK, np.array([[True, False, True]]))}) == 1


@pytest.mark.parametrize("focal_sets", [20, [0, 1], [()], [(0, 3)], [(0, 0.5)], [(1, 1, 0)], [(True, True)], ["ab"]])
def test_bad_focal_sets_raise(focal_sets):
    with pytest.raises(ValueError, match="focal_sets"):
        tuq.rsnn(TASK, focal_sets)


def test_regression_is_refused():
    with pytest.raises(ValueError, match="must be a Classification"):
        tuq.rsnn(tuq.Regression())
