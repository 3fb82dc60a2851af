import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from tuq import Interval, PBox
from tuq.sets.bands.arithmetic import every_nth

OPERATIONS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
STEPS = 5
MIDDLES = (np.arange(STEPS) + 0.5) / STEPS


def random_slices(random, low):
    """A batch of slices with rising ends, which are multiples of 1/8 so that arithmetic on them is exact."""
    left = np.sort(random.integers(8 * low, 24, (12, STEPS))) / 8
    return left, np.sort(left + random.integers(0, 6, left.shape) / 8)


def corners(operation, x, y):
    """The least and greatest result for each pair of slices."""
    values = np.array([operation(a[:, :, None], b[:, None, :]) for a in x for b in y])
    return values.min(0), values.max(0)


def result(name, x, y, dependence):
    first, second = (PBox.from_samples(Interval(*slices)) for slices in (x, y))
    bounds = getattr(first, name)(second, dependence, steps=STEPS).quantile(MIDDLES[:, None])
    return np.asarray(bounds.lower).T, np.asarray(bounds.upper).T


@pytest.mark.parametrize("name", OPERATIONS)
def test_independence_against_all_pairs(name):
    random = np.random.default_rng(0)
    x, y = random_slices(random, -3), random_slices(random, -3)
    least, most = (np.sort(ends.reshape(12, -1)) for ends in corners(OPERATIONS[name], x, y))
    lower, upper = result(name, x, y, "independent")
    assert np.all((lower <= least[:, 2::STEPS]) & (lower >= least[:, ::STEPS] - 1e-5))
    assert np.all((upper >= most[:, 2::STEPS]) & (upper <= most[:, STEPS - 1 :: STEPS] + 1e-5))


@pytest.mark.parametrize("low", [0, -3])
@pytest.mark.parametrize("name", OPERATIONS)
def test_unknown_dependence_against_every_pairing(name, low):
    random = np.random.default_rng(1)
    x, y = random_slices(random, low), random_slices(random, low)
    pairings = np.array(list(itertools.permutations(range(STEPS))))
    least, most = (np.sort(ends[:, np.arange(STEPS), pairings]) for ends in corners(OPERATIONS[name], x, y))
    lower, upper = result(name, x, y, "unknown")
    assert np.all((lower <= least.min(1)) & (upper >= most.max(1)))
    if name != "multiply" or low == 0:
        np.testing.assert_allclose([lower, upper], [least.min(1), most.max(1)], atol=1e-5)


@pytest.mark.parametrize("kind", ["normal", "heavy", "ties", "clusters", "infinite"])
def test_selection_is_never_above_the_sort_and_close_to_it(kind):
    random = np.random.default_rng(2)
    draws = random.normal(size=(2, 200))
    ends = {
        "normal": draws,
        "heavy": np.exp(6 * draws),
        "ties": draws.round(),
        "clusters": draws + 1e5 * (draws > 0),
        "infinite": np.where(draws < -1, -np.inf, draws),
    }[kind]
    values = np.add.outer(*np.sort(ends)).astype("float32")
    exact, found = np.sort(values.ravel()), np.asarray(jax.jit(every_nth)(values))
    assert np.all(found <= exact[::200])
    assert np.all(found >= exact[np.maximum(np.arange(200) * 200 - 200, 0)])
    far = found < exact[np.maximum(np.arange(200) * 200 - 50, 0)]  # in rank, which is allowed only if near in value
    assert np.all(exact[::200][far] - found[far] <= (np.r_[found[1:], found[-1]][far] - found[far]) / 8)


@pytest.mark.parametrize("steps", [200, 1000])
def test_ordinary_sums_and_products_need_no_sort(steps, monkeypatch):
    sort = jnp.sort
    monkeypatch.setattr(jnp, "sort", lambda x, **options: sort(x, **options) if x.size < steps else x * jnp.nan)
    select, levels = jax.jit(lambda values: every_nth(values)), np.arange(steps) / steps
    normal, skewed = stats.norm.ppf(levels), stats.lognorm(2).ppf(levels)
    for values in (
        np.add.outer(np.minimum(normal, 2 * normal), 2 + np.minimum(normal, normal / 2)),
        np.add.outer(skewed, skewed),
        np.multiply.outer(skewed, skewed),
        np.multiply.outer(normal + 1e-3, normal + 1e-3),
    ):
        exact, found = np.sort(values.astype("float32").ravel()), np.asarray(select(values))
        assert np.all(found <= exact[::steps])
        assert np.all(found[1:] >= exact[steps // 2 :: steps][:-1])


def test_sum_of_normals_keeps_its_tails_and_has_a_gradient():
    levels = np.array([1e-12, 1e-4, 0.1, 0.5, 0.99, 1 - 1e-9])

    def quantiles(mean):
        first, second = PBox.from_distributions(dist.Normal(mean, 1.0)), dist.Normal(0.0, 1.0)
        bounds = first.add(second, "independent").quantile(levels)
        return bounds.upper.mean(), bounds

    slope, bounds = jax.jit(jax.grad(quantiles, has_aux=True))(0.0)
    assert bounds.contains(stats.norm(0, np.sqrt(2)).ppf(levels)).all()
    assert np.isfinite(bounds.width).all()
    assert bounds.width[3] < 0.06
    assert slope == pytest.approx(1)


def test_numbers_intervals_and_functions():
    pbox, levels = PBox.from_distributions(dist.Uniform(-1.0, 1.0)), np.array([0.1005, 0.5005, 0.9005])
    x = 2 * levels - 1
    for changed, lower, upper in [
        (3 - 2 * pbox, 3 + 2 * x, 3 + 2 * x),
        (pbox - Interval(1, 2), x - 2, x - 1),
        (Interval(1, 2) + pbox, x + 1, x + 2),
        (pbox.map(jnp.square), levels**2, levels**2),
    ]:
        bounds = changed.quantile(levels)
        assert bounds.contains(Interval(lower, upper)).all()
        np.testing.assert_allclose([bounds.lower, bounds.upper], [lower, upper], atol=5e-3)
