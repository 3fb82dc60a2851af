"""The sampled network, and the intervals that build on it, against known truths."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import tuq
from tuq.models.examples import Examples
from tuq.models.likelihood import Blocks
from tuq.models.sampled import SampledBNN
from tuq.models.variational import VariationalBNN

KEY, ROWS = jax.random.key(0), 500
REGRESSION, CLASSES = (tuq.contnn(tuq.bnn(task), tuq.inn(task)) for task in (tuq.Regression(), tuq.Classification(2)))
X, NEW = np.random.default_rng(0).uniform(-1, 1, (2, ROWS, 4))
NOISES = {
    "normal": lambda random: random.normal(size=ROWS),
    "skewed": lambda random: random.exponential(size=ROWS) - 1,
}


def signal(x):
    return np.sin(3 * x[:, 0]) + (x[:, 1] > 0)


def spread(x):
    return 0.2 * np.exp(x[:, 0])


@functools.cache
def regressor(noise="normal", rows=ROWS):
    y = signal(X) + spread(X) * NOISES[noise](np.random.default_rng(1))
    return REGRESSION.fit(KEY, X, y, np.arange(ROWS) < rows)


def chances(x):
    return special.softmax(np.stack([0 * x[:, 0], 3 * signal(x) - 1], 1), 1)


@functools.cache
def classifier():
    return CLASSES.fit(KEY, X, np.random.default_rng(1).uniform(size=ROWS) < chances(X)[:, 1])


def within(estimate, truth, factor):
    return abs(np.log(np.mean(estimate) / np.mean(truth))) < np.log(factor)


@pytest.mark.parametrize(("noise", "rows"), [("normal", ROWS), ("skewed", ROWS), ("normal", 150)])
def test_au_and_eu_of_a_regression_are_right_in_amount(noise, rows):
    prediction = REGRESSION.predict(regressor(noise, rows), NEW)
    parts = tuq.decompose(prediction)
    assert within(parts.aleatoric, spread(NEW) ** 2, 1.5 if rows == ROWS else 2)
    assert stats.spearmanr(parts.aleatoric, spread(NEW))[0] > 0.7
    assert within(parts.epistemic, (prediction.mean - signal(NEW)) ** 2, 3)
    assert 0.75 < prediction.imprecise.bounds.contains(signal(NEW)).mean() < 0.995


def test_au_and_eu_of_a_classification_are_right_in_amount():
    both = CLASSES.predict(classifier(), NEW)
    for prediction in (both, both.precise):
        parts = tuq.decompose(prediction)
        assert within(parts.aleatoric, special.entr(chances(NEW)).sum(1), 1.25)
        assert within(parts.epistemic, special.rel_entr(chances(NEW), prediction.mean).sum(1), 2.5)


def test_skewed_noise_has_the_stated_moments_density_and_p_box():
    both = REGRESSION.predict(regressor("skewed"), NEW[0])
    prediction = both.precise
    y = prediction.mean + np.linspace(-6, 12, 9001)
    density = np.exp(prediction.log_prob(y))
    offsets = np.array(y - prediction.mean)
    mass, mean, variance, third = (integrate.simpson(density * offsets**power, x=y) for power in range(4))
    np.testing.assert_allclose([mass, mean, variance], [1, 0, tuq.decompose(prediction).total], atol=1e-3)
    assert third > 0.5 * variance**1.5
    np.testing.assert_allclose(prediction.cdf(y), integrate.cumulative_simpson(density, x=y, initial=0), atol=1e-3)
    precise = tuq.contnn(*REGRESSION.parts, bnn_weight=1.0).combine(prediction, both.imprecise)
    np.testing.assert_allclose(precise.pbox.cdf(y[::300]).lower, prediction.cdf(y[::300]), atol=1e-3)
    band = both.pbox.cdf(y[::300])
    assert np.all((band.lower - 1e-3 < prediction.cdf(y[::300])) & (prediction.cdf(y[::300]) < band.upper + 1e-3))


@pytest.mark.parametrize(("model", "state"), [(REGRESSION, regressor), (CLASSES, classifier)])
@pytest.mark.parametrize("column", [1, 3], ids=["deciding", "useless"])
def test_eu_rises_outside_the_data(model, state, column):
    inside, outside = (model.predict(state(), NEW + shift * np.eye(4)[[column]]) for shift in (0, 6))
    for score in (lambda both: tuq.decompose(both.precise).epistemic, lambda both: both.imprecision):
        assert np.quantile(score(outside), 0.1) > np.quantile(score(inside), 0.9)


def test_a_target_that_is_mostly_zero_keeps_its_mean_and_variance():
    random = np.random.default_rng(1)
    y = (random.uniform(size=ROWS) < 0.1) * random.uniform(50, 100, ROWS)
    prediction = REGRESSION.predict(REGRESSION.fit(KEY, X, y, np.ones(ROWS, bool)), NEW)
    assert within(prediction.mean, y.mean(), 1.25) and within(tuq.decompose(prediction).aleatoric, y.var(), 1.25)


def test_a_contnn_samples_once():
    precise, interval = regressor()
    assert precise.learned is interval.learned.posterior and precise.learned.diagnostics.converged


def test_a_trained_backbone_is_trusted_only_as_far_as_new_rows_bear_out():
    random = np.random.default_rng(0)
    labels = np.arange(1200) % 2
    images = random.normal(0.25 * labels[:, None, None, None], size=(1200, 6, 6, 1))
    model = tuq.bnn(tuq.Classification(2), chains=2, backbone=tuq.MLP((32,)))
    prediction = model.predict(model.fit(KEY, images[:600], labels[:600]), images[600:])
    assert tuq.metrics.accuracy(prediction, labels[600:]) > 0.68  # The best possible is 0.77.
    assert within(tuq.decompose(prediction).total, -prediction.log_prob(labels[600:]), 1.25)


def test_chains_that_are_too_short_say_so():
    model = tuq.bnn(tuq.Regression(), inference="langevin", backbone=tuq.MLP((16,)), training=tuq.Training(steps=100))
    with warnings.catch_warnings(record=True) as caught:
        state = model.fit(KEY, X, signal(X))
    assert not state.learned.diagnostics.converged and "have not converged" in str(caught[0].message)


def test_training_settings_choose_variational_inference():
    assert type(tuq.bnn(tuq.Regression())) is SampledBNN
    for settings in ({"training": tuq.Training(steps=10)}, {"prior_weight": 1.0}):
        assert type(tuq.bnn(tuq.Regression(), **settings)) is VariationalBNN


def test_batches_of_blocks_average_to_the_sum_over_the_kept_rows():
    mask = np.arange(ROWS) % 5 > 1
    examples = Examples.shuffled(KEY, jnp.asarray(X), jnp.asarray(signal(X)), jnp.asarray(mask))
    blocks = Blocks.of(examples, jnp.transpose, ROWS, examples.count)
    total = jax.value_and_grad(lambda w, *run: blocks.total(lambda w, x, y: (w @ x - y) ** 2, w, *run))
    weights = np.arange(4.0)
    residuals = (X @ weights - signal(X))[mask]
    values, gradients = jax.vmap(total, (None, None, 0))(jnp.asarray(weights), jnp.array(2), jnp.arange(3))
    np.testing.assert_allclose(values.mean(), residuals @ residuals, rtol=1e-4)
    np.testing.assert_allclose(gradients.mean(0), 2 * residuals @ X[mask], rtol=1e-4)
