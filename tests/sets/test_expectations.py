import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, sparse, stats

import tuq
from tuq import Interval, PBox


def uniforms(shift=1.0):
    return PBox.from_distributions(lower_cdf=dist.Uniform(shift, shift + 2), upper_cdf=dist.Uniform(0.0, 2.0))


def normals(mean=(0, 1), scale=(1, 2)):
    return PBox.from_family(dist.Normal, Interval(*mean), Interval(*scale))


def assert_tight(bounds, lower, upper, known_to=0.0):
    """The bounds hold [lower, upper] and lie within 1% of its width from it."""
    excess = np.array([np.asarray(lower) - bounds.lower, bounds.upper - np.asarray(upper)], float)
    assert np.all(excess >= -known_to), excess
    assert np.all(excess <= 0.01 * (np.asarray(upper) - lower) + known_to), excess


def moments(x):
    return jnp.stack([x, x**2, jnp.exp(x)])


def test_known_values():
    bounds = tuq.expectation(uniforms(), lambda y: jnp.stack([y, (y - 1.5) ** 2, jnp.sin(3 * y)]))
    assert_tight(bounds, [1, 1 / 24, -0.825860], [2, 13 / 12, 0.785301])


def linear_program(x, values, lower_cdf, upper_cdf):
    """The least and greatest Σ mass·value over the CDFs on the points x that stay in the band."""
    masses = sparse.eye(len(x)) - sparse.eye(len(x), k=-1)
    band = np.column_stack([lower_cdf, upper_cdf])
    band[-1] = 1
    return [sign * optimize.linprog(sign * masses.T @ values, -masses, 0 * x, bounds=band).fun for sign in (1, -1)]


def awkward(x, numbers=jnp):
    """Functions with spikes and steps, and ones that interval arithmetic overestimates."""
    spike = numbers.exp(-(((x - 0.3125) / 1e-4) ** 2))
    cancelling = x * x * numbers.cos(x) - x * numbers.cos(x) * (x - 1)
    peak = 1e-3 / (1e-3 + x * x - 0.625 * x + 0.3125**2)
    return numbers.stack([spike, x * spike - x / 10, numbers.sin(7 * x) * x, cancelling, peak, 1.0 * (x > 0.5001)])


def test_awkward_functions_against_a_linear_program():
    x = np.unique(np.concatenate([np.arange(-1000, 1100) / 200, np.arange(2000) / 3200]))
    bounds = tuq.expectation(normals((0, 0.25), (1, 1)), awkward)
    best = np.array([linear_program(x, f, stats.norm.cdf(x, 0.25), stats.norm.cdf(x)) for f in awkward(x, np)])
    # The program sees only distributions on its points, so it is a little off the optimum itself.
    assert_tight(bounds, *best.T, known_to=0.012 * np.diff(best)[:, 0])
    assert_tight(bounds[0], 0, stats.norm.cdf(0.3125) - stats.norm.cdf(0.0625), 1e-4)


def test_normal_tails_are_kept_and_narrow_boxes_stay_tight():
    widths = np.array([0, 0.02, 1, 1])
    bounds = tuq.expectation(normals((0, widths), (1, [1, 1, 1, 2])), moments)
    assert bounds[0].contains([0, 1, np.exp(0.5)]).all()
    assert np.all(bounds[0].width < 1e-3)
    assert_tight(bounds[1:3, 0], 0, widths[1:3])
    assert_tight(bounds[1:3, 2], np.exp(0.5), np.exp(0.5 + widths[1:3]))
    assert_tight(bounds[3, :2], [-0.398942, 0.5753], [1.398942, 6.1689], 1e-4)


def test_heavy_tails_give_no_finite_answer():
    def f(x):
        return jnp.stack([x, jnp.maximum(x - 1e9, 0), jnp.arctan(x), x**2])

    bounds = tuq.expectation(dist.Cauchy(0.0, 1.0), f)
    assert bounds.lower[0] == -np.inf
    assert np.isposinf(bounds.upper).tolist() == [True, True, False, True]
    assert bounds[2].contains(0)
    assert bounds[2].width < 1e-3


def test_a_pole_at_the_end_of_the_support():
    waiting = PBox.from_family(dist.Exponential, Interval([1, 0.2], [1, 0.5]))
    bounds = tuq.expectation(waiting, lambda x: jnp.stack([jnp.log(x), 1 / x, 60 - (x - 5) ** 2]))
    assert bounds[0, 0].contains(-np.euler_gamma)
    assert bounds[0, 0].width < 2e-3
    assert bounds.upper[0, 1] == np.inf
    assert_tight(bounds[1, 2], 29.745, 52.737, 1e-3)


def test_sums_and_products_of_normals():
    z = PBox.from_distributions(dist.Normal(0.0, 1.0))
    total, product = (tuq.expectation(pbox, moments) for pbox in (z.add(z, "independent"), z * z))
    assert total.contains([0, 2, np.e]).all()
    assert np.all(total.width[:2] < np.array([0.2, 1]))
    assert product[0].contains(Interval(-1, 1))
    assert product[0].width < 6


def test_jit_vmap_and_grad_through_the_box_and_the_function():
    def upper(mean, centre):
        return tuq.expectation(normals((mean, mean + 1), (1, 1)), lambda x: x * x - 2 * centre * x).upper

    def exact(mean, centre):
        z = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000) + mean
        return np.maximum(z * z - 2 * centre * z, (z + 1) ** 2 - 2 * centre * (z + 1)).mean()

    points = np.array([[0.0, 0.3], [1.0, -2.0]])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(upper, (0, 1))))(*points.T)
    np.testing.assert_allclose(values, [exact(*point) for point in points], rtol=0.02)
    truth = [optimize.approx_fprime(point, lambda point: exact(*point)) for point in points]
    np.testing.assert_allclose(np.transpose(slopes), truth, rtol=0.01, atol=0.01)


def test_samples_give_their_own_mean_of_the_function_as_it_is_now():
    pbox, scales = PBox.from_samples([1.0, 3.0]), [np.ones(1, "f")]

    def f(x):
        return (scales[-1] * x[None]).sum()

    assert tuq.expectation(pbox, f).contains(2)
    scales.append(np.full(1, 5, "f"))
    assert_tight(tuq.expectation(pbox, f), 10, 10, 1e-4)


def test_one_call_serves_the_other_models():
    for model, f, truth in [
        (Interval(-1.0, 2.0), jnp.square, [0, 4]),
        (tuq.CredalSet([0.1, 0.2, 0.3], [0.4, 0.5, 0.6]), [3, 2, 1], [1.5, 2.1]),
        (tuq.RandomSet([[True, False], [True, True]], [0.25, 0.75]), [1, 0], [0.25, 1]),
    ]:
        bounds = tuq.expectation(model, f)
        np.testing.assert_allclose([bounds.lower, bounds.upper], truth, atol=1e-3)
    with pytest.raises(ValueError, match="but is a list"):
        tuq.expectation([0.5, 0.5], [1, 2])
