"""Every kind of inference against the exact posterior of Bayesian linear regression."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.diagnostics
import pytest
from scipy.signal import lfilter

import tuq
from tuq.models.convergence import effective_sample_size, split_r_hat
from tuq.models.langevin import langevin
from tuq.models.variational import VariationalBNN

NOISE, PRIOR_SCALE, KEPT = 1.0, 0.4, 24  # The prior matters about as much as the data.


class Identity(nn.Module):
    def __call__(self, x):
        return x


@dataclasses.dataclass(frozen=True)
class KnownNoise(tuq.Regression):
    def outputs(self, y):
        return 1

    def log_likelihood(self, outputs, y):
        return -(((y - outputs) / NOISE) ** 2).sum(-1) / 2

    def score(self, outputs, y, weights):
        return jnp.average(-self.log_likelihood(outputs, y), weights=weights)

    def calibrate(self, outputs, y, weights):
        return None


def linear_bnn(**settings):
    return tuq.bnn(KnownNoise(), backbone=Identity(), prior_scale=PRIOR_SCALE, **settings)


def standard(values):
    return (values - values.mean(0)) / values.std(0)


def conjugate_posterior(x, y):
    """The mean and precision of the bias and the weights."""
    design = np.column_stack([np.ones(len(x)), x])
    precision = design.T @ design / NOISE**2 + np.diag([1, 2, 2]) / PRIOR_SCALE**2
    return np.linalg.solve(precision, design.T @ y / NOISE**2), precision


def weights_of(learned):
    head = learned.variables["params"]["head"]
    return np.concatenate([head["bias"], head["matrix"][..., 0, :]], -1)


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(KEPT + 8, 2)) @ [[1, 0.9], [0, 0.4]]
    return x, x @ [1.0, 0.5] + random.normal(size=len(x))


def test_langevin_matches_a_badly_scaled_conjugate_posterior():
    random = np.random.default_rng(0)
    design = random.normal(size=(50, 4)) @ np.triu(np.ones((4, 4))) * np.array([[100, 1, 0.01, 3]])
    y = design @ random.normal(size=4) + random.normal(size=50)
    precision = design.T @ design + np.eye(4)

    def misfit(z, step, progress):
        return ((jnp.asarray(design) @ z - y) ** 2).sum() / 2, False

    draws = langevin(jax.random.key(0), misfit, jnp.zeros((4, 4)), 300_000, 1000).positions.reshape(-1, 4)
    whitened = (np.array(draws) - np.linalg.solve(precision, design.T @ y)) @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(whitened.mean(0), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(4), atol=0.12)


def test_langevin_matches_a_sampled_scale_by_quadrature():
    """y = exp(z₀)·z₁ + noise: the funnel that every scale of the sampled network makes."""

    def misfit(z, step, progress):
        return ((jnp.exp(z[0]) * z[1] - 1.5) / 0.5) ** 2 / 2, False

    draws = np.array(langevin(jax.random.key(0), misfit, jnp.zeros((4, 2)), 300_000, 1000).positions).reshape(-1, 2)
    grid = np.array(np.meshgrid(*2 * [np.linspace(-5, 5, 1501)])).reshape(2, -1)
    density = np.exp(-(grid**2).sum(0) / 2 - ((np.exp(grid[0]) * grid[1] - 1.5) / 0.5) ** 2 / 2)
    np.testing.assert_allclose(draws.mean(0), np.average(grid, 1, density), atol=0.06)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(grid, aweights=density), atol=0.06)


def test_nuts_matches_the_conjugate_posterior_of_each_mask_under_jit_and_vmap(rows):
    x, y = (np.append(values, np.full_like(values[:1], np.nan), 0) for values in rows)
    masks = np.arange(len(x)) < np.array([[KEPT], [8]])
    model = linear_bnn(inference="nuts", chains=2, samples=2000, draws=4000)
    learned = jax.jit(jax.vmap(lambda mask: model.fit(jax.random.key(0), x, y, mask)))(masks).learned
    for mask, draws in zip(masks, weights_of(learned), strict=True):
        mean, precision = conjugate_posterior(standard(x[mask]), standard(y[mask]))
        whitened = (draws - mean) @ np.linalg.cholesky(precision)
        np.testing.assert_allclose(whitened.mean(0), 0, atol=0.08)
        np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.12)
    assert (learned.diagnostics.r_hat < 1.01).all()
    assert (learned.diagnostics.effective_sample_size > 1000).all()
    assert not learned.diagnostics.divergences.any()


def test_variational_inference_matches_the_best_mean_field_approximation(rows):
    """That has the exact mean, and the inverse of the precision's diagonal for variances."""

    @dataclasses.dataclass(frozen=True)
    class Recording(VariationalBNN):
        def train(self, key, network, examples):
            return super().train(key, network, examples), examples

    settings = {"prior_scale": PRIOR_SCALE, "prior_weight": 1, "training": tuq.Training(patience=None)}
    model = Recording(KnownNoise(), backbone=Identity(), draws=4000, **settings)
    learned, examples = model.fit(jax.random.key(0), *rows).learned
    x, y = examples.at(jnp.arange(examples.held_count, examples.count))
    mean, precision = conjugate_posterior(np.asarray(x), np.asarray(y[:, 0]))
    whitened = (weights_of(learned) - mean) * np.sqrt(np.diag(precision))
    np.testing.assert_allclose(whitened.mean(0), 0, atol=0.2)
    np.testing.assert_allclose(whitened.std(0), 1, atol=0.1)


def test_chains_that_have_not_mixed_say_so_and_still_predict():
    x = np.linspace(-1, 1, 40)
    settings = {"chains": 2, "warmup": 30, "samples": 10, "tree_depth": 2, "draws": 5}
    model = tuq.bnn(tuq.Classification(2), inference="nuts", backbone=tuq.MLP((8,)), **settings)
    state = model.fit(jax.random.key(0), x, x > 0)
    prediction = model.predict(state, [-0.9, 0.9])
    assert prediction.probabilities.shape == (5, 2, 2)
    assert prediction.mean.argmax(-1).tolist() == [0, 1]
    assert state.learned.diagnostics.r_hat > 1.1
    assert state.learned.diagnostics.effective_sample_size < 20
    assert state.learned.diagnostics.saturated > 0.5


@pytest.mark.parametrize("chains", [1, 3])
def test_diagnostics_match_numpyro(chains):
    draws = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=(chains, 201, 4)), axis=1)
    draws[0, :, 0] += np.linspace(0, 3, 201)
    np.testing.assert_allclose(jax.jit(split_r_hat)(draws), numpyro.diagnostics.split_gelman_rubin(draws), rtol=1e-4)
    expected = numpyro.diagnostics.effective_sample_size(draws)
    np.testing.assert_allclose(jax.jit(effective_sample_size)(draws), expected, rtol=0.06 if chains == 1 else 1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inference": "hmc"}, "inference"),
        ({"inference": "nuts", "samples": 3}, "samples"),
        ({"inference": "nuts", "draws": 9999}, "draws"),
    ],
)
def test_bad_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        tuq.bnn(tuq.Regression(), **settings)
