import types

import jax
import numpy as np
import pytest

import tuq
from tuq.measures.imprecise import CredalPrediction, IntervalLogits, IntervalNormal, contaminate

Weights = tuq.Weights
random = np.random.default_rng(0)
NORMALS = tuq.NormalMixture(random.normal(size=(4, 50)), random.uniform(0, 0.1, (4, 50)))
LOGITS = tuq.CategoricalMixture(3 * random.normal(size=(4, 50, 3)))
BAND = IntervalNormal(tuq.NormalMixture(NORMALS.means[:1], 0.5), random.uniform(0, 2, 50))
BOX = IntervalLogits(tuq.CategoricalMixture(LOGITS.logits[:1]), random.uniform(0, 2, (50, 3)))


def pair(weights):
    return [float(weights.aleatoric), float(weights.epistemic)]


def test_the_total_is_the_weighted_sum_with_its_gradient():
    def total(weights):
        return tuq.weighted_total(tuq.NormalMixture([1.0, 5.0], [9.0, 9.0]), weights)

    assert total((0.5, 2)) == jax.jit(total)(Weights(0.5, 2)) == 12.5
    np.testing.assert_array_equal(jax.grad(total)(np.array([0.5, 2.0])), [9, 4])


@pytest.mark.parametrize("weights", [(0.5, 0.5), (-1.0, 3.0), (2.0, np.nan), (np.inf, 1.0)])
def test_weights_that_break_the_condition_raise_or_give_nan(weights):
    with pytest.raises(ValueError, match="not negative, and sum to more than 1"):
        tuq.weighted_total(NORMALS, weights)
    assert np.isnan(jax.jit(tuq.weighted_total)(NORMALS, weights)).all()


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([[1.0, 1.2, 1.5], [2.0, 9.0, 9.0]], [2, 1]),
        ([[1.0, 5.0], [2.0, 9.0]], [1, 4]),
        ([[1.0, 0.9], [2.0, 2.0]], [100, 1]),
        ([[1.0, 1.0], [1.0, 1.0]], [1, 1]),
        ([[[1.0, 1.0], [2.0, np.nan]], [[3.0, 5.0], [9.0, 9.0]]], [3, 1]),
    ],
)
def test_the_sensitivity_rule(errors, expected):
    assert pair(Weights.from_sensitivity(types.SimpleNamespace(noisy_error=errors))) == pytest.approx(expected)


def test_the_imprecision_rules_on_worked_examples():
    credal = tuq.CredalSet([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])
    assert pair(Weights.from_crednn(CredalPrediction(credal))) == pytest.approx([1, 1 + 1.098612 - 0.897946], rel=1e-5)
    assert pair(Weights.from_inn(IntervalNormal(tuq.NormalMixture([7.0], 1.0), 3.0), scale=4)) == [1, 2.5]
    box = IntervalLogits(tuq.CategoricalMixture([[0.0, 0.0, 0.0]]), np.ones(3))
    assert pair(Weights.from_inn(box)) == pytest.approx([1, 1 + 0.786986 - 0.063379], rel=1e-5)
    assert pair(Weights.from_ensemble(tuq.NormalMixture([1.0, 2.0, 7.0], 1.0), scale=3)) == [1, 3]
    assert pair(Weights.from_ensemble([[0.2, 0.8], [0.2, 0.8]])) == [1, 1]


@pytest.mark.parametrize(
    ("prediction", "rule"),
    [
        (NORMALS, lambda _: Weights.from_sensitivity([[1.0, 1.3], [1.1, 2.0]])),
        (NORMALS, lambda own: Weights.from_ensemble(own, 10.0)),
        (LOGITS, Weights.from_ensemble),
        (BAND, lambda own: Weights.from_inn(own, 0.0)),
        (contaminate(LOGITS, BOX, 0.5), Weights.from_inn),
        (CredalPrediction(tuq.CredalSet.from_members(LOGITS.probabilities)), Weights.from_crednn),
    ],
)
def test_every_rule_makes_the_total_at_least_either_part(prediction, rule):
    parts, total = jax.jit(lambda own: (tuq.decompose(own), tuq.weighted_total(own, rule(own))))(prediction)
    assert total.shape == (50,)
    assert (total >= np.maximum(parts.aleatoric, parts.epistemic)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Weights.from_ensemble(NORMALS), "needs scale"),
        (lambda: Weights.from_ensemble(BAND, 1.0), "with members"),
        (lambda: Weights.from_inn(NORMALS, 1.0), "has neither"),
        (lambda: Weights.from_crednn(LOGITS), "set of distributions"),
        (lambda: Weights.from_sensitivity([[1.0, 2.0]]), "two levels"),
        (lambda: tuq.weighted_total(NORMALS, 2.0), "a pair"),
    ],
)
def test_a_rule_refuses_what_it_is_not_for(call, message):
    with pytest.raises(ValueError, match=message):
        call()
