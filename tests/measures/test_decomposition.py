import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import tuq

MEMBERS = np.random.default_rng(0).dirichlet(np.full(4, 0.5), (5, 2, 7))


def test_members_give_expected_entropy_and_mutual_information():
    for parts in (tuq.decompose(MEMBERS.tolist()), tuq.decompose(tuq.CategoricalMixture(np.log(MEMBERS)))):
        np.testing.assert_allclose(parts.aleatoric, stats.entropy(MEMBERS, axis=-1).mean(0), atol=1e-6)
        np.testing.assert_allclose(
            parts.epistemic, special.rel_entr(MEMBERS, MEMBERS.mean(0)).sum(-1).mean(0), atol=1e-6
        )
        np.testing.assert_allclose(parts.total, stats.entropy(MEMBERS.mean(0), axis=-1), atol=1e-6)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_identical_members_have_no_epistemic_part(dtype):
    members = jnp.asarray(np.broadcast_to(MEMBERS[0], MEMBERS.shape), dtype)
    for argument in (members, tuq.CredalSet.from_members(members)):
        np.testing.assert_array_equal(tuq.decompose(argument).epistemic, 0)


def test_extreme_logits_and_zeros_stay_finite():
    logits = jnp.array([[65504, -65504, 0], [100, 0, 0]], jnp.float16)
    assert tuq.decompose(tuq.CategoricalMixture(logits)).total == pytest.approx(0, abs=1e-6)
    assert np.isfinite(jax.grad(lambda p: tuq.decompose(p).total)(jnp.eye(3))).all()


def test_a_bad_row_is_an_error_or_under_jit_nan():
    members = np.array([[[0.5, 0.5], [0.9, 0.5]]])
    with pytest.raises(ValueError, match="sum to 1"):
        tuq.decompose(members)
    assert np.isnan(jax.jit(tuq.decompose)(members).total).tolist() == [False, True]


@pytest.mark.parametrize(
    ("credal", "lower", "upper"),
    [
        (lambda: tuq.CredalSet([0.6, 0.05, 0.05], [0.9, 0.4, 0.4]), 0.394398, 0.950271),
        (lambda: tuq.CredalHull([[0.5, 0.5, 0], [0.9, 0.1, 0]]), stats.entropy([0.9, 0.1]), np.log(2)),
        (lambda: tuq.RandomSet([[True, False], [True, True]], [0.75, 0.25]), 0, stats.entropy([0.75, 0.25])),
    ],
)
def test_a_set_gives_its_lower_and_upper_entropy(credal, lower, upper):
    parts = tuq.decompose(credal())
    np.testing.assert_allclose([parts.aleatoric, parts.total], [lower, upper], atol=1e-5)


def test_a_normal_mixture_matches_scipy():
    means, deviations, y = np.array([[0.0, 1], [2, 5]]), np.array([[1.0, 3], [2, 3]]), np.array([0.5, -1])
    mixture, members = tuq.NormalMixture(means, deviations**2), stats.norm(means, deviations)
    np.testing.assert_allclose(mixture.log_prob(y), np.log(members.pdf(y).mean(0)), rtol=1e-5)
    np.testing.assert_allclose(mixture.cdf(y), members.cdf(y).mean(0), rtol=1e-5)
    np.testing.assert_allclose(tuq.decompose(mixture).total, members.moment(2).mean(0) - means.mean(0) ** 2, rtol=1e-5)
    with pytest.raises(ValueError, match="variances must not be negative"):
        tuq.NormalMixture(means, -deviations)


def test_a_label_out_of_range_has_no_probability():
    mixture = tuq.CategoricalMixture(np.zeros((1, 2, 3)))
    with pytest.raises(ValueError, match="from 0 to 2"):
        mixture.log_prob([0, 3])
    np.testing.assert_allclose(jax.jit(mixture.log_prob)(np.array([0, 3])), [-np.log(3), np.nan])
