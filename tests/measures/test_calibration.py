import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import tuq
from tuq.measures.imprecise import IntervalLogits, IntervalNormal, contaminate

ROWS = 20_000
random = np.random.default_rng(0)
NOISE, SPREAD = random.uniform(0.05, 1, (2, ROWS))
DRAWS = random.normal(size=ROWS)
PREDICTION = tuq.NormalMixture([-SPREAD, SPREAD], NOISE)


@pytest.mark.parametrize(("truth", "unit"), [((0.2, 0.3), 1), ((0.5, 20.0), 1e-6), ((4.0, 1.0), 1e6)])
def test_fitted_weights_have_the_least_nll_in_any_unit(truth, unit):
    y = DRAWS * np.sqrt(truth[0] * NOISE + truth[1] * SPREAD**2)
    best = optimize.minimize(
        lambda logs: -stats.norm.logpdf(y, 0, np.sqrt(np.exp(logs) @ [NOISE, SPREAD**2])).mean(), [0, 0]
    )
    weights = tuq.fit_weights(tuq.NormalMixture([-unit * SPREAD, unit * SPREAD], unit**2 * NOISE), unit * y)
    np.testing.assert_allclose([weights.aleatoric, weights.epistemic], np.exp(best.x), rtol=0.02)
    assert weights.meets_condition == (sum(truth) > 1)


def test_few_rows_keep_the_ratio_near_one():
    few = tuq.NormalMixture([-SPREAD[:6], SPREAD[:6]], NOISE[:6])
    y = DRAWS[:600].reshape(100, 6) * np.sqrt(NOISE[:6] + SPREAD[:6] ** 2)
    weights = jax.vmap(tuq.fit_weights, (None, 0))(few, y)
    assert np.abs(np.log(weights.epistemic / weights.aleatoric)).max() < 2


def test_in_classification_the_total_predicts_the_log_loss():
    members = special.softmax(random.normal(size=(1, ROWS, 3)) + random.normal(size=(4, ROWS, 3)), -1)
    y = (random.random((ROWS, 1)) > members.mean(0).cumsum(1)[:, :2]).sum(1)
    weights = tuq.fit_weights(members, y)  # The labels follow the prediction, so its entropy AU + EU is the truth.
    np.testing.assert_allclose([weights.aleatoric, weights.epistemic], 1, atol=0.15)
    assert tuq.weighted_total(members, weights).mean() == pytest.approx(
        float(tuq.metrics.nll(members.mean(0), y)), rel=1e-3
    )


def test_the_bnn_weight_is_recovered_in_regression():
    precise, other = (tuq.NormalMixture(mean[None], NOISE) for mean in (SPREAD, -SPREAD))
    y = (0.3 - 0.7) * SPREAD + DRAWS * np.sqrt(NOISE + 0.7**2)
    prediction = contaminate(precise, IntervalNormal(other, np.ones(ROWS)), 0.9)
    assert jax.jit(tuq.fit_bnn_weight)(prediction, y) == pytest.approx(0.3, abs=0.02)


def test_the_bnn_weight_is_recovered_in_classification():
    precise, other = (tuq.CategoricalMixture(np.tile(logits, (1, ROWS, 1))) for logits in ([30.0, 0], [0, 30.0]))
    y = np.arange(ROWS) % 4 == 0
    prediction = contaminate(precise, IntervalLogits(other, np.ones((ROWS, 2))), 0.5)
    assert tuq.fit_bnn_weight(prediction, y) == pytest.approx(0.75, abs=0.005)


def test_the_bnn_weight_needs_a_contnn():
    with pytest.raises(ValueError, match="must be a ContNN's"):
        tuq.fit_bnn_weight(PREDICTION, DRAWS)
