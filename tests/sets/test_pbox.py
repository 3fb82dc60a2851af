import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats

from tuq import Interval, PBox

LEVELS = np.array([0, 1e-12, 1e-5, 0.01, 0.3, 0.5, 0.9, 1 - 1e-5, 1 - 1e-12, 1])


def uniforms(shift=1.0):
    return PBox.from_distributions(lower_cdf=dist.Uniform(shift, shift + 2), upper_cdf=dist.Uniform(0.0, 2.0))


def assert_encloses(bounds, lower, upper, slack=1e-5):
    found = np.asarray(bounds.lower, float), np.asarray(bounds.upper, float)
    assert np.all(found[0] <= lower), (found, lower)
    assert np.all(found[1] >= upper), (found, upper)
    np.testing.assert_allclose(found, np.broadcast_arrays(lower, upper), atol=slack)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (dist.Normal(1.0, 2.0), stats.norm(1, 2)),
        (dist.LogNormal(0.0, 1.0), stats.lognorm(1)),
        (dist.Cauchy(0.0, 1.0), stats.cauchy()),
        (dist.Gamma(3.0, 2.0), stats.gamma(3, scale=0.5)),
        (dist.Beta(2.0, 5.0), stats.beta(2, 5)),
        (dist.StudentT(4.0), stats.t(4)),
        (dist.NegativeBinomial2(2.0, 3.0), stats.nbinom(3, 0.6)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_quantiles_and_cdfs_enclose_scipy(ours, theirs):
    pbox, truth = PBox.from_distributions(ours), theirs.ppf(LEVELS)
    bounds = pbox.quantile(LEVELS)
    assert bounds.contains(truth)[1:].all()
    np.testing.assert_allclose([bounds.lower[3:7], bounds.upper[3:7]], [truth[3:7]] * 2, rtol=2e-3, atol=2e-3)
    x = (truth * 1.1).astype("float32")
    assert_encloses(pbox.cdf(x), theirs.cdf(x.astype(float)), theirs.cdf(x.astype(float)), 1e-3)


def test_batched_mixtures_are_inverted_outward_and_differentiably():
    weights, centres, scales = np.array([0.25, 0.75]), np.array([[-2.0, 1.0], [0.0, 30.0]]), np.array([0.5, 2.0])

    def quantiles(shift):
        parts = [dist.Normal(centres + move, scales[None]) for move in (shift, 0.0)]
        lower, upper = (dist.MixtureSameFamily(dist.Categorical(weights[None]), part) for part in parts)
        return PBox.from_distributions(lower, upper).quantile(LEVELS[1:-1, None])

    def root(level, row):
        tail, mass = (stats.norm.cdf, level) if level < 0.5 else (stats.norm.sf, 1 - level)
        return optimize.brentq(lambda x: weights @ tail(x, centres[row], scales) - mass, -99, 99)

    truth = np.array([[root(level, row) for row in (0, 1)] for level in LEVELS[1:-1]])
    bounds, slopes = jax.jit(lambda shift: jax.jvp(quantiles, (shift,), (1.0,)))(1.0)
    assert_encloses(bounds, truth, truth + 1, 1e-4)
    np.testing.assert_allclose(slopes.upper, 1, rtol=1e-4)


def test_small_probabilities_in_both_tails():
    normal = PBox.from_distributions(dist.Normal(0.0, 1.0))
    for z in (4, 9):
        for event in ((-np.inf, -z), (z, np.inf)):
            assert_encloses(normal.probability(event), stats.norm.sf(z), stats.norm.sf(z), 1e-4 * stats.norm.sf(z))
    assert_encloses(PBox.from_distributions(dist.Uniform(0.0, 1.0)).probability((-np.inf, -5)), 0, 0, 0)


def test_unions_match_a_linear_program():
    random, edges = np.random.default_rng(0), np.arange(-2, 27) / 8
    cumulative, middles = np.tril(np.ones((len(edges) - 1,) * 2)), edges[1:] - 1 / 16
    limits = np.concatenate([stats.uniform(0, 2).cdf(edges[1:]), -stats.uniform(0.25, 2).cdf(edges[1:])])
    for _ in range(15):
        starts = random.choice(edges[:-8], 4)
        events = list(zip(starts, starts + random.integers(0, 7, 4) / 8, strict=True))
        inside = np.any([(start < middles) & (middles < stop) for start, stop in events], axis=0)
        least, most = (
            optimize.linprog(sign * inside, np.vstack([cumulative, -cumulative]), limits) for sign in (1, -1)
        )
        bounds = uniforms(0.25).probability(*events)
        np.testing.assert_allclose([bounds.lower, bounds.upper], [least.fun, -most.fun], atol=2e-5)


def test_atoms_tell_closed_events_from_half_open_ones():
    pbox = PBox.from_samples([3, 0, 1, 1])
    assert_encloses(pbox.probability((0, 1)), 0.5, 0.5)
    assert_encloses(pbox.probability(Interval(0, 1)), 0.75, 0.75)
    assert_encloses(pbox.quantile([0.25, 0.26, 0.75, 1]), [0, 1, 1, 3], [0, 1, 1, 3], 0)


def test_outer_discretisation():
    levels = np.arange(5) / 5
    assert_encloses(uniforms().slices(5), 2 * levels, 1.4 + 2 * levels)
    assert_encloses(uniforms().discretise(5).cdf([0.1, 1.5, 3.5]), [0, 0.2, 1], [0.2, 0.8, 1])


def test_families_and_envelopes():
    x, corners = np.arange(-8.0, 9) / 2, [(mean, scale) for mean in (0.0, 1.0) for scale in (1.0, 2.0)]
    curves = np.array([stats.norm(*corner).cdf(x) for corner in corners])
    for pbox in (
        PBox.from_family(dist.Normal, Interval(0, 1), scale=Interval(1, 2)),
        PBox.envelope([dist.Normal(*corner) for corner in corners]),
        PBox.envelope(dist.Normal(*np.transpose(corners))),
    ):
        assert_encloses(pbox.cdf(x), curves.min(0), curves.max(0))
    assert_encloses(PBox.envelope([[1, 4], [3, 2]]).cdf([1, 2, 3]), [0, 0.5, 0.5], [0.5, 0.5, 1])
    assert_encloses(PBox.envelope([[1, 4], [2, 3, 5], dist.Uniform(0.0, 8.0)]).cdf([1, 4]), [0, 0.5], [0.5, 1])


def test_confidence_band():
    data, x = np.random.default_rng(0).uniform(size=50), np.linspace(0.01, 0.99, 17)
    pbox, margin = PBox.from_data(data, 0.9, Interval(0, 1)), np.sqrt(np.log(20) / 100)
    empirical = (data[:, None] <= x).mean(0)
    assert_encloses(pbox.cdf(x), np.maximum(empirical - margin, 0), np.minimum(empirical + margin, 1))
    median = pbox.quantile(0.5)
    truth = np.quantile(data, [0.5 - margin, 0.5 + margin], method="inverted_cdf")
    np.testing.assert_allclose([median.lower, median.upper], truth, rtol=1e-6)
    assert PBox.from_data(data).quantile(0.1).lower == -np.inf


def test_batches_pass_into_and_out_of_vmap():
    shifts = jnp.array([0.0, 0.5, 1.0])
    truth = 0.75 - np.asarray(shifts) / 2, 0.75
    assert_encloses(jax.vmap(uniforms)(shifts).cdf(1.5), *truth)
    assert_encloses(jax.vmap(lambda pbox: pbox.cdf(1.5))(uniforms(shifts)), *truth)
    assert jax.grad(lambda shift: uniforms(shift).probability((0.5, 2.5)).lower)(1.0) == pytest.approx(-0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uniforms(-0.5), "lower_cdf must nowhere exceed upper_cdf"),
        (lambda: PBox.from_distributions(dist.Normal(5.0, 2.0), dist.Normal(0.0, 1.0)), "nowhere exceed"),
        (lambda: PBox.from_distributions(dist.Normal(0.0, -1.0, validate_args=False)), "not valid"),
        (lambda: PBox.from_distributions(dist.TruncatedPolyaGamma()), "needs a cdf"),
        (lambda: PBox.from_family(dist.Normal, [0, 1], 1.0), "tuq.Interval"),
        (lambda: PBox.from_samples([1, np.nan]), r"finite, but at index \[1\]"),
        (lambda: PBox.from_data([1, 2], support=Interval(0, 1)), "in the support"),
        (lambda: uniforms().quantile(1.5), "level = 1.5"),
        (lambda: uniforms().probability((2, 1)), "stop before it starts"),
        (lambda: uniforms().add(uniforms(), "perfect"), "dependence"),
        (lambda: uniforms().add(uniforms(), steps=10**5), "at most 4096"),
    ],
)
def test_bad_values_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_crossing_rows_are_nan_under_jit():
    bounds = jax.jit(lambda shifts: uniforms(shifts).cdf(1.5))(jnp.array([1.0, -0.5]))
    assert np.isnan([bounds.lower, bounds.upper]).tolist() == [[False, True]] * 2


def test_samples_that_float32_would_merge_are_rounded_outward():
    mean = PBox.from_samples([1e8 + 1, 1e8 + 3]).expectation(lambda x: x - 1e8)
    assert mean.lower <= 2 <= mean.upper
