import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import tuq
from tuq.measures.imprecise import IntervalLogits

KEY = jax.random.key(0)
REGRESSION = tuq.contnn(tuq.bnn(tuq.Regression(), inference="variational"), tuq.inn(tuq.Regression(), design="box"))
INSIDE = np.linspace(-1, 1, 200)
CURVES = {
    "sine": (lambda x: np.sin(3 * x), 0.2),
    "quiet ripple": (lambda x: x * np.sin(9 * x), 0.03),
    "loud kink": (lambda x: 1000 * np.abs(x), 1000.0),
}


@functools.cache
def fitted(curve, rows, seed=0):
    truth, noise = CURVES[curve]
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, 2000)
    return REGRESSION.fit(jax.random.key(seed), x, truth(x) + random.normal(0, noise, 2000), np.arange(2000) < rows)


def parts(rows, x=INSIDE):
    return tuq.decompose(REGRESSION.predict(fitted("sine", rows), x))


def weighted(model, weight):
    return dataclasses.replace(model, bnn_weight=weight)


def test_au_is_the_true_noise():
    assert parts(2000).aleatoric.mean() ** 0.5 == pytest.approx(0.2, rel=0.15)


def test_eu_falls_with_rows_and_rises_away_from_them():
    assert parts(2000).epistemic.mean() < parts(60).epistemic.mean() / 2
    assert parts(2000, INSIDE + 4).epistemic.min() > 5 * parts(2000).epistemic.mean()


@pytest.mark.parametrize("rows", [300, 2000])
def test_the_interval_holds_the_true_function_about_nine_times_in_ten(rows):
    bounds = {curve: REGRESSION.interval.predict(fitted(curve, rows)[1], INSIDE).bounds for curve in CURVES}
    assert 0.8 <= np.mean([bounds[curve].contains(truth(INSIDE)) for curve, (truth, _) in CURVES.items()]) <= 0.99


@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_regression_follows_equation_16(weight):
    state, y = fitted("sine", 60), np.sin(3 * INSIDE)
    bnn, inn = (part.predict(own, INSIDE) for part, own in zip(REGRESSION.parts, state, strict=True))
    prediction = weighted(REGRESSION, weight).predict(state, INSIDE)
    found = tuq.decompose(prediction)
    np.testing.assert_allclose(found.aleatoric, bnn.variances.mean(0), rtol=1e-5)
    np.testing.assert_allclose(found.epistemic, (inn.bounds.radius / 1.645) ** 2, rtol=1e-3)
    np.testing.assert_allclose(prediction.imprecision, inn.bounds.radius, rtol=1e-3)
    np.testing.assert_allclose(prediction.bounds.upper, weight * bnn.mean + (1 - weight) * inn.bounds.upper, atol=1e-6)

    members, noise = stats.norm(bnn.means, np.sqrt(bnn.variances)), np.sqrt(tuq.decompose(inn).aleatoric)
    density = weight * members.pdf(y).mean(0) + (1 - weight) * stats.norm.pdf(y, inn.mean, noise)
    np.testing.assert_allclose(prediction.log_prob(y), np.log(density), atol=1e-4)
    cdf = prediction.pbox.cdf(y)
    for bound, end in ((cdf.lower, inn.bounds.upper), (cdf.upper, inn.bounds.lower)):
        expected = weight * members.cdf(y).mean(0) + (1 - weight) * stats.norm.cdf(y, end, noise)
        np.testing.assert_allclose(bound, expected, atol=1e-3)


@functools.cache
def classifier():
    x = np.random.default_rng(0).normal(size=(90, 2))
    brief = {"backbone": tuq.MLP((16,)), "training": tuq.Training(steps=100)}
    model = tuq.contnn(tuq.ensemble(tuq.Classification(3), **brief), tuq.inn(tuq.Classification(3), waves=32, **brief))
    return model, model.fit(KEY, x, np.digitize(x[:, 0], [-0.5, 0.5])), x


@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_classification_follows_equation_16(weight):
    model, state, x = classifier()
    prediction = weighted(model, weight).predict(state, x)
    precise, logits = prediction.precise, prediction.imprecise.logits
    found = tuq.decompose(prediction)
    np.testing.assert_allclose(found.aleatoric, special.entr(precise.probabilities).sum(-1).mean(0), atol=1e-5)
    np.testing.assert_allclose(prediction.imprecision, logits.radius.mean(-1), atol=1e-5)
    np.testing.assert_allclose(found.epistemic, tuq.decompose(prediction.imprecise).epistemic)
    own = np.eye(3, dtype=bool)[:, None]
    least = np.array([special.softmax(np.where(own[k], logits.lower, logits.upper), -1)[:, k] for k in range(3)]).T
    np.testing.assert_allclose(prediction.credal_set.lower, weight * precise.mean + (1 - weight) * least, atol=1e-5)
    assert prediction.credal_set.contains(prediction.mean).all()


def test_the_eu_of_narrow_logits_is_their_expected_excess_loss_and_wide_ones_stay_finite():
    logits, deviation = np.array([[[2.0, 0.0, -1.0]]]), np.array([[0.1, 0.05, 0.15]])
    moved = special.softmax(logits[0] + deviation * np.random.default_rng(0).normal(size=(200_000, 3)), -1)
    excess = special.rel_entr(moved, special.softmax(logits[0], -1)).sum(-1).mean()
    narrow, wide = (
        IntervalLogits(tuq.CategoricalMixture(logits), jnp.array(h * deviation), deviations=2) for h in (2, 1e30)
    )
    np.testing.assert_allclose(tuq.decompose(narrow).epistemic, excess, rtol=0.03)
    np.testing.assert_allclose(tuq.decompose(wide).epistemic, np.log(3), rtol=1e-5)


def test_the_weight_may_be_traced():
    model, state, x = classifier()

    def width(weight):
        credal = weighted(model, weight).predict(state, x).credal_set
        return (credal.upper - credal.lower).mean()

    np.testing.assert_allclose(jax.grad(width)(0.5), -width(0.0), rtol=1e-4)
    assert np.isnan(jax.vmap(width)(jnp.array([0.5, 1.5]))).tolist() == [False, True]


def test_a_users_own_pair_is_a_part():
    own = (
        lambda key, x, y, keep: jnp.var(y, where=keep),
        lambda variance, x: tuq.NormalMixture(jnp.zeros((1, len(x))), variance),
    )
    model, x = tuq.contnn(own, REGRESSION.interval), np.linspace(-1, 1, 2000)
    prediction = model.predict(model.fit(KEY, x, 3 * x), INSIDE)
    np.testing.assert_allclose(tuq.decompose(prediction).aleatoric, np.var(3 * x), rtol=1e-4)
    with pytest.raises(ValueError, match=r"needs \.bounds or \.credal_set"):
        tuq.contnn(own, own).predict((1.0, 1.0), INSIDE)
