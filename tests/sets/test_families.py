"""Families that are not monotone in their parameters, and users' own distributions, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints, transforms
from scipy import stats

from tuq import Interval, PBox

X = np.array([0.05, 0.7, 1.2, 3.0])
FAMILIES = {
    "truncated": (lambda s: dist.TruncatedNormal(1.0, s, low=0.0), lambda s: stats.truncnorm(-1 / s, np.inf, 1, s)),
    "used twice": (lambda k: dist.Gamma(k, k), lambda k: stats.gamma(k, scale=1 / k)),
    "wave": (lambda t: dist.Normal(jnp.sin(t), 1.0), lambda t: stats.norm(np.sin(t))),
}


@pytest.mark.parametrize(("make", "theirs"), FAMILIES.values(), ids=FAMILIES)
def test_a_family_is_bounded_over_its_whole_range(make, theirs):
    found = PBox.from_family(make, Interval(0.1, 10)).cdf(X)
    truth = theirs(np.geomspace(0.1, 10, 5000)[:, None]).cdf(X)
    assert found.contains(truth).all()
    np.testing.assert_allclose([found.lower, found.upper], [truth.min(0), truth.max(0)], atol=0.02)


def test_two_parameters_in_a_batch_and_many_levels():
    def make(a, b):
        return dist.Laplace(a * (2 - a) + b * (1 - b), 1.0)

    levels = np.linspace(0.01, 0.99, 600)[:, None]
    found = PBox.from_family(make, Interval(0, [2, 0.5]), Interval(0, 1)).quantile(levels)
    assert found.contains(Interval(stats.laplace.ppf(levels), stats.laplace.ppf(levels, [1.25, 1]))).all()
    assert found.width.max() < 1.6


def test_numbers_reach_a_family_as_they_were_given():
    wide = PBox.from_family(dist.Normal, Interval(0, 1), np.array([8_000_000_000])).quantile(0.9)
    assert wide.contains(stats.norm.ppf(0.9, 0, 8e9)).all() and wide.width < 1e5
    assert PBox.from_distributions(dist.Normal(1000000.03, 0.01)).cdf(1000000.02).contains(stats.norm.cdf(-1))
    with pytest.raises(ValueError, match=r"jax\.numpy"):
        PBox.from_family(lambda t: dist.Normal(np.sin(t), 1.0), Interval(0, 1))
    with pytest.raises(ValueError, match="not valid"):
        PBox.from_family(dist.Normal, 0.0, Interval(-1, 1))


def test_a_rare_heavy_component_counts():
    weights, rates = dist.Categorical(np.array([1 - 1e-6, 1e-6])), np.array([1, 1e-8])
    pbox = PBox.from_distributions(dist.MixtureSameFamily(weights, dist.Exponential(rates)))
    mean = pbox.expectation(lambda x: x, max_slices=4096)
    assert mean.contains(101) and mean.width < 10


def test_points_levels_and_events_are_not_rounded_inward():
    pbox = PBox.from_samples([1.0, 2.0, 3.0, 4.0])
    assert pbox.cdf(2 - 1e-9).contains(0.25) and pbox.probability((1 - 1e-9, 2 - 1e-9)).contains(0.25)
    assert pbox.quantile(0.25 + 1e-12).contains(2)
    assert PBox.from_samples(Interval([0], [1])).probability((-1, 0.1), (0.1, 2)).lower == 1
    narrow = PBox.from_distributions(dist.Uniform(2.0**20 - 1, 2.0**20 + 1))
    assert narrow.probability(Interval(2**20, 2**21)).contains(0.5)


class Rayleigh(dist.Distribution):
    arg_constraints = {"scale": constraints.positive}  # noqa: RUF012
    support = constraints.positive

    def __init__(self, scale):
        self.scale = scale
        super().__init__(jnp.shape(scale))

    def cdf(self, x):
        return jax.scipy.special.gammainc(1.0, (x / self.scale) ** 2 / 2)


class Sinh(transforms.ParameterFreeTransform):
    sign = 1

    def __call__(self, x):
        return jnp.sinh(x)

    def _inverse(self, y):
        return jnp.arcsinh(y)


def test_a_users_own_distribution_and_transform():
    own = PBox.from_distributions(Rayleigh(1.1)).cdf(X)
    mapped = PBox.from_distributions(dist.TransformedDistribution(dist.Normal(), Sinh())).quantile(0.9)
    for found, truth in ((own, stats.rayleigh.cdf(X, scale=1.1)), (mapped, np.sinh(stats.norm.ppf(0.9)))):
        assert found.contains(truth).all() and found.width.max() < 1e-4
