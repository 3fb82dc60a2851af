import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import tuq
from tuq.models.box import Box

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(5, [1, 100, 0.01], (40, 3)), RANDOM.normal(5, [2, 200, 0.02], (10, 3))
Y = X @ [1, 0.02, 50] + RANDOM.normal(size=40)
MODEL = tuq.bayesian_linear()


def test_it_matches_the_closed_form():
    mask = np.arange(40) < 25
    prediction = MODEL.predict(jax.jit(MODEL.fit)(None, X, Y, mask), NEW)
    design, new = (np.column_stack([np.ones(len(rows)), rows]) for rows in (X[mask], NEW))
    weights, (squares,), *_ = np.linalg.lstsq(design, Y[mask])
    leverage, freedom = np.diag(new @ np.linalg.inv(design.T @ design) @ new.T), 25 - 4
    truth = stats.t(freedom, new @ weights, np.sqrt(squares / freedom * (1 + leverage)))
    parts = tuq.decompose(prediction)
    np.testing.assert_allclose(prediction.mean, truth.mean(), rtol=1e-5)
    np.testing.assert_allclose(parts.total, truth.var(), rtol=1e-3)
    np.testing.assert_allclose(parts.epistemic / parts.aleatoric, leverage, rtol=1e-3)
    np.testing.assert_allclose(prediction.log_prob(Y[:10]), truth.logpdf(Y[:10]), rtol=2e-3)


def test_a_repeated_column_changes_nothing_until_it_departs():
    state = MODEL.fit(None, X[:, [0, 1, 2, 0]], Y)
    plain = tuq.decompose(MODEL.predict(MODEL.fit(None, X, Y), NEW))
    np.testing.assert_allclose(tuq.decompose(MODEL.predict(state, NEW[:, [0, 1, 2, 0]])).total, plain.total, rtol=1e-3)
    assert np.isinf(tuq.decompose(MODEL.predict(state, NEW[:, [0, 1, 2, 1]])).epistemic).all()


def test_too_few_rows_give_no_finite_variance():
    assert np.isinf(tuq.decompose(MODEL.predict(MODEL.fit(None, X[:6], Y[:6]), NEW)).aleatoric).all()


def test_the_inns_box_is_the_ridge_posterior_to_the_stated_deviations():
    features, new, y = RANDOM.normal(size=(300, 200)), RANDOM.normal(size=(50, 200)), RANDOM.normal(size=300)
    gram = features.T @ features
    bounds = Box.around(jnp.asarray(gram), jnp.asarray(features.T @ y), deviations=2)(jnp.asarray(new))
    covariance = np.linalg.inv(gram + np.eye(200))
    np.testing.assert_allclose(bounds.midpoint, new @ covariance @ features.T @ y, atol=0.01)
    np.testing.assert_allclose(bounds.radius, 2 * np.sqrt(np.diag(new @ covariance @ new.T)), rtol=0.08)
