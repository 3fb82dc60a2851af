"""The p-box of every NumPyro distribution of one number against SciPy, from tail to tail."""

import functools
import inspect
import re

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from exact import SIZE
from numpyro.distributions import transforms as tr
from scipy import special, stats

from tuq import PBox

ROWS = 8
TAILS = np.array([1e-42, 1e-30, 1e-14, 1e-7, 1e-4, 0.01, 0.2, 0.45])[:, None]


class Truth:
    """Both tails of a distribution."""

    def __init__(self, cdf, sf):
        self.cdf, self.sf = cdf, sf


def through(base, inverse, sign=1):
    tails = [lambda x: base.cdf(inverse(x)), lambda x: base.sf(inverse(x))]
    return Truth(*tails[::sign])


def mixed(weights, parts):
    return Truth(
        *(lambda x, f=f: sum(w * getattr(p, f)(x) for w, p in zip(weights, parts, strict=True)) for f in ("cdf", "sf"))
    )


def cut_off(base, low, high):
    """The share of the mass on either side of x, each taken in the nearer tail."""

    def mass(a, b):
        right = base.logsf(a) < np.log(0.5)
        big, small = np.where(right, base.logsf(a), base.logcdf(b)), np.where(right, base.logsf(b), base.logcdf(a))
        return np.where((a < b) & (big > -np.inf), big + np.log(-np.expm1(small - big)), -np.inf)

    def odds(x):
        return mass(low, x.clip(low, high)) - mass(x.clip(low, high), high)

    return Truth(lambda x: special.expit(odds(x)), lambda x: special.expit(-odds(x)))


def listed(masses, rest=0):
    """Masses of the numbers from 0 on, on the first axis."""
    k = np.arange(len(masses))[:, None, None]
    return Truth(lambda x: ((k <= x) * masses[:, None]).sum(0), lambda x: ((k > x) * masses[:, None]).sum(0) + rest)


def on_circle(loc, concentration):
    """By Gauss–Legendre quadrature of the density."""
    nodes, weights = (array[:, None, None] for array in special.roots_legendre(200))

    def mass(start, stop):
        x = start + (nodes + 1) / 2 * (stop - start)
        return (weights * stats.vonmises.pdf(x, concentration, loc)).sum(0) * (stop - start) / 2

    return Truth(lambda x: mass(-np.pi, x.clip(-np.pi, np.pi)), lambda x: mass(x.clip(-np.pi, np.pi), np.pi))


ZERO = Truth(lambda x: 1.0 * (x >= 0), lambda x: 1.0 * (x < 0))


def cases(random):
    """Each is NumPyro's distribution and the truth. The first row is tame, and the others are not."""

    def spread(tame, low, high):
        return np.append(tame, 10 ** random.uniform(low, high, ROWS - 1))

    s, a, b, big = spread(1.3, -12, 12), spread(2.1, -1, 1.5), spread(3.2, -1, 1.5), spread(4.1, -2, 6)
    m, z = s * spread(0.7, -2, 8) * random.choice([-1, 1], ROWS), spread(6, -1, 1.7)
    p = np.where(random.random(ROWS) < 0.5, spread(0.3, -10, 0), 1 - spread(0.3, -10, 0))
    n, few, logit = np.ceil(spread(9, 0, 6)), np.ceil(spread(9, 0, 2.5)), special.logit(p)
    gamma, poisson, negative = stats.gamma(a, scale=s), stats.poisson(big), stats.nbinom(a, p)
    shares, two = dist.Categorical(np.stack([p, 1 - p], -1)), np.stack([s, s * 1e8], -1)
    yield dist.Normal(m, s), stats.norm(m, s)
    yield dist.Cauchy(m, s), stats.cauchy(m, s)
    yield dist.Laplace(m, s), stats.laplace(m, s)
    yield dist.Logistic(m, s), stats.logistic(m, s)
    yield dist.SoftLaplace(m, s), stats.hypsecant(m, s)
    yield dist.StudentT(big, m, s), stats.t(big, m, s)
    yield dist.Gumbel(m, s), stats.gumbel_r(m, s)
    yield (
        dist.Levy(m, s),
        Truth(*(lambda x, f=f: f(np.sqrt(s / 2 / np.maximum(x - m, 0))) for f in (special.erfc, special.erf))),
    )
    yield dist.AsymmetricLaplace(m, s, a), stats.laplace_asymmetric(a, m, s)
    yield (
        dist.AsymmetricLaplaceQuantile(m, s, p),
        stats.laplace_asymmetric((p / (1 - p)) ** 0.5, m, s / (p - p * p) ** 0.5),
    )
    yield dist.Uniform(m, m + s), stats.uniform(m, m + s - m)
    yield dist.Delta(m), through(ZERO, lambda x: x - m)
    yield dist.Exponential(1 / s), stats.expon(scale=s)
    yield dist.HalfNormal(s), stats.halfnorm(scale=s)
    yield dist.HalfCauchy(s), stats.halfcauchy(scale=s)
    yield dist.Gamma(big, 1 / s), stats.gamma(big, scale=s)
    yield dist.Chi2(big), stats.chi2(big)
    yield dist.InverseGamma(a, s), stats.invgamma(a, scale=s)
    yield dist.LogNormal(logit, a), stats.lognorm(a, scale=np.exp(logit))
    yield dist.Weibull(s, a), stats.weibull_min(a, scale=s)
    yield dist.Gompertz(a, 1 / s), stats.gompertz(a, scale=s)
    yield dist.Dagum(a, b, s), through(stats.expon(), lambda x: a * np.logaddexp(0, b * np.log(s / x.clip(0))), -1)
    yield dist.Pareto(s, a), stats.pareto(a, scale=s)
    yield dist.LowerTruncatedPowerLaw(-1 - a, s), stats.pareto(a, scale=s)
    yield dist.DoublyTruncatedPowerLaw(-1 - a, s, s * (1 + big)), cut_off(stats.pareto(a, scale=s), s, s * (1 + big))
    yield dist.DoublyTruncatedPowerLaw(a - 1, 0 * s, s), stats.powerlaw(a, scale=s)
    yield dist.LogUniform(s, s * (1 + big)), stats.loguniform(s, s * (1 + big))
    yield dist.Beta(big, big[::-1] * a), stats.beta(big, big[::-1] * a)
    yield dist.BetaProportion(p, big), stats.beta(p * big, (1 - p) * big)
    yield dist.Kumaraswamy(a, b), through(stats.beta(1, b), lambda x: x.clip(0) ** a)
    yield (
        dist.RelaxedBernoulli(a, logits=logit),
        through(stats.logistic(logit), lambda x: a * special.logit(x.clip(0, 1))),
    )
    yield dist.VonMises(logit, a), on_circle(logit, a)
    yield dist.TruncatedNormal(m, s, low=m + z * s), cut_off(stats.norm(m, s), m + z * s, np.inf)
    yield dist.TruncatedNormal(0.0, s, low=-z * s, high=(a - z) * s), cut_off(stats.norm(0, s), -z * s, (a - z) * s)
    yield dist.TruncatedCauchy(m, s, high=m - z * s), cut_off(stats.cauchy(m, s), -np.inf, m - z * s)
    yield (
        dist.TruncatedDistribution(dist.Logistic(0.0, s), low=5 * z * s),
        cut_off(stats.logistic(0, s), 5 * z * s, np.inf),
    )
    yield dist.TruncatedDistribution(dist.StudentT(a, 0.0, s), low=z * s), cut_off(stats.t(a, 0, s), z * s, np.inf)
    for low, high in ((z * s, None), (None, z * s), (z * s, 2 * z * s)):
        truth = cut_off(gamma, 0 if low is None else low, np.inf if high is None else high)
        yield dist.TruncatedGamma(a, 1 / s, low=low, high=high), truth
    yield (
        dist.FoldedDistribution(dist.Normal(z * s, s)),
        Truth(
            lambda x: stats.norm.cdf(x.clip(0) / s - z) - stats.norm.cdf(-x.clip(0) / s - z),
            stats.foldnorm(z, scale=s).sf,
        ),
    )
    chain = [tr.SoftplusTransform().inv, tr.ComposeTransform([tr.AffineTransform(m, -s)])]
    yield (
        dist.TransformedDistribution(dist.Gamma(a, 1.0), chain),
        through(stats.gamma(a), lambda x: np.logaddexp(0, (m - x) / s), -1),
    )
    yield (
        dist.MixtureSameFamily(shares, dist.Exponential(1 / two)),
        mixed([p, 1 - p], [stats.expon(0, x) for x in two.T]),
    )
    yield (
        dist.MixtureGeneral(shares, [dist.Normal(m, s), dist.Cauchy(-m, s)]),
        mixed([p, 1 - p], [stats.norm(m, s), stats.cauchy(-m, s)]),
    )
    yield dist.Poisson(big), poisson
    yield dist.Binomial(n.astype(int), p), stats.binom(n, p)
    yield dist.Binomial(n.astype(int), logits=logit), stats.binom(n, p)
    yield dist.Geometric(p), stats.nbinom(1, p)
    yield dist.Geometric(logits=logit), stats.nbinom(1, p)
    yield dist.GammaPoisson(a, p / (1 - p)), negative
    yield dist.NegativeBinomial(a, 1 - p), stats.nbinom(a, 1 - (1 - p))
    yield dist.NegativeBinomial(a, logits=-logit), negative
    yield dist.NegativeBinomial2(big, a), stats.nbinom(a, a / (a + big))
    yield dist.DiscreteUniform(-few.astype(int), 99 * n.astype(int)), stats.randint(-few, 99 * n + 1)
    for form in ({"probs": p}, {"logits": logit}):
        yield dist.Bernoulli(**form), listed(np.array([1 - p, p]))
    yield shares, listed(np.array([p, 1 - p]))
    yield dist.Categorical(logits=np.stack([logit, 0 * p], -1)), listed(np.array([p, 1 - p]))
    yield dist.OrderedLogistic(logit, np.array([0.3])), listed(special.expit([0.3 - logit, logit - 0.3]))
    k = np.arange(320)[:, None]
    yield (
        dist.BetaBinomial(a, b, np.append(few[:-1], 319).astype(int)),
        listed(stats.betabinom(np.append(few[:-1], 319), a, b).pmf(k)),
    )

    # With a count of 1 its tail has a closed form: P(X > k) = B(a + k + 1, b) / B(a, b).
    def log_tail(x):
        return np.log(special.poch(a, b)) - np.log(special.poch(a + (np.floor(x.clip(-1, 1e300)) + 1), b))

    yield (
        dist.BetaNegativeBinomial(a, b, np.ones(ROWS)),
        Truth(lambda x: -np.expm1(log_tail(x)), lambda x: np.exp(log_tail(x))),
    )
    yield dist.ZeroInflatedPoisson(p, big), mixed([p, 1 - p], [ZERO, poisson])
    yield dist.ZeroInflatedDistribution(dist.Poisson(big), gate_logits=logit), mixed([p, 1 - p], [ZERO, poisson])
    counted = mixed([p, 1 - p], [ZERO, cut_off(stats.poisson(a), 0, np.inf)])
    yield dist.HurdlePoisson(p, a), counted
    yield dist.HurdleDistribution(dist.Poisson(a), gate_logits=logit), counted
    yield dist.HurdleGamma(p, a, 1 / s), mixed([p, 1 - p], [ZERO, gamma])
    yield dist.HurdleLogNormal(p, 0.0, a), mixed([p, 1 - p], [ZERO, stats.lognorm(a)])
    normal, flags = dist.Normal(m, s), np.zeros(ROWS, bool)
    wrapped = [dist.LeftCensoredDistribution(normal, flags), dist.RightCensoredDistribution(normal, flags)]
    for same in (*wrapped, normal.mask(False)):
        yield same, stats.norm(m, s)
    yield dist.Normal(m[0], s[0]).expand([ROWS]), stats.norm(m[0], s[0])


@functools.cache
def drawn(seed):
    """NumPyro would check in float32, where 1 − 1e-9 is 1."""
    with numpyro.validation_enabled(False), np.errstate(all="ignore"):
        return list(cases(np.random.default_rng(seed)))


CASES = [type(ours).__name__ for ours, _ in drawn(0)]


def check(ours, truth, random):
    """Quantiles are held to the true CDF, since SciPy's own give out in the tails. 1e-9 allows for its rounding."""
    pbox, tails = PBox.from_distributions(ours), TAILS * random.uniform(0.5, 1, (len(TAILS), ROWS))
    levels = np.concatenate([tails, 1 - tails])
    found = pbox.quantile(levels)
    lower, upper = np.asarray(found.lower, float), np.asarray(found.upper, float)

    def excess(x):
        return np.where(levels < 0.5, truth.cdf(x) / levels - 1, 1 - truth.sf(x) / (1 - levels))

    missed = excess(lower - np.maximum(abs(lower) * 1e-15, 1e-300)) > 1e-9
    missed |= (excess(upper) < -1e-9) & (upper < np.inf)
    assert not missed.any(), (np.argwhere(missed)[:3], found[missed][:3], levels[missed][:3], excess(upper)[missed][:3])
    x = np.nan_to_num(np.where(random.random(lower.shape) < 0.5, lower, upper), posinf=1e39, neginf=-1e39)
    x *= 1 + random.normal(size=x.shape) * random.choice([0, 1e-8, 1e-2], x.shape)
    chances = pbox.probability((np.stack([x - np.inf, x]), np.stack([x, x + np.inf])))
    value = np.array([truth.cdf(x), truth.sf(x)])
    missed = (np.asarray(chances.lower) > value * (1 + 1e-9)) | (np.asarray(chances.upper) < value * (1 - 1e-9))
    assert not np.isnan([lower, upper, *chances.lower, *chances.upper]).any() and np.isnan(value).mean() < 0.2
    assert not missed.any(), (np.argwhere(missed), chances[missed], value[missed])
    body = np.s_[[5, 6, 7, 13, 14, 15], 0]
    np.testing.assert_allclose(lower[body], upper[body], rtol=1e-3, atol=1 if ours.support.is_discrete else 1e-2)


def check_cdf(ours, truth):
    """At points from tail to tail, found by bisection on a logarithmic scale."""
    levels = np.concatenate([TAILS, 1 - TAILS]) * np.ones(ROWS)
    x = np.zeros_like(levels)
    for step in 128 / 2 ** np.arange(1, 36):
        x += np.where(truth.cdf(np.sinh(x) * 1e-15) < levels, step, -step)
    x = np.sinh(x) * 1e-15
    found, value = PBox.from_distributions(ours).cdf(x), truth.cdf(x)
    lower, upper = np.asarray(found.lower, float), np.asarray(found.upper, float)
    assert not ((lower > value * (1 + 1e-9)) | (upper < value * (1 - 1e-9))).any()
    assert np.median((upper - lower)[:, 0]) < 1e-3 or ours.support.is_discrete or isinstance(ours, dist.Delta)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("place", range(len(CASES)), ids=CASES)
def test_pbox_holds_scipy(place):
    """Quantiles take long to compile, so at the usual size only a few kinds have theirs checked."""
    if SIZE == 1 and CASES[place] not in ("Levy", "TwoSidedTruncatedDistribution", "CategoricalProbs"):
        check_cdf(*drawn(0)[place])
    else:
        for seed in range(SIZE):
            check(*drawn(seed)[place], np.random.default_rng(seed))


def test_no_distribution_of_one_number_is_left_out():
    kinds = {name for name, kind in vars(dist).items() if inspect.isclass(kind) and issubclass(kind, dist.Distribution)}
    of_vectors = (
        "Multi|Dirichlet|Wishart|LKJ|Matrix|Gaussian|CAR|Circulant|Euler|Projected|Sine|ZeroSum|IntervalCensored"
    )
    without_cdf = {"Distribution", "ImproperUniform", "Independent", "TruncatedPolyaGamma", "Unit"}
    walked = {kind.__name__ for ours, _ in drawn(0) for kind in type(ours).__mro__}
    assert {name for name in kinds - walked - without_cdf if not re.search(of_vectors, name)} == set()
