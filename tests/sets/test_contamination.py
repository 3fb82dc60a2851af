import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import tuq
from tuq import Contamination, Interval

P = [0.2, 0.3, 0.5]


def assert_bounds(bounds, lower, upper, atol=1e-5):
    np.testing.assert_allclose([bounds.lower, bounds.upper], [lower, upper], atol=atol)


def test_finite_spaces():
    assert_bounds(tuq.expectation(Contamination(P, epsilon=0.1), [3, 2, 1]), 1.63, 1.83)
    assert_bounds(Contamination(P, epsilon=[0, 1]).expectation([3, 2, 1]), [1.7, 1], [1.7, 3])
    assert_bounds(Contamination(P, epsilon=0.1).probability([True, False, False], [False, True, False]), 0.45, 0.55)
    credal = tuq.CredalSet([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])
    assert_bounds(Contamination(P, credal, epsilon=0.5).expectation([3, 2, 1]), 1.6, 1.9)


def test_on_the_line_with_a_gradient_in_epsilon():
    def bounds(epsilon):
        reach = np.array([3, np.inf, np.inf])  # The whole line counts only if it has weight.
        mixed = Contamination(dist.Normal(0.0, 1.0), Interval(-reach, reach), epsilon=epsilon)
        return tuq.expectation(mixed, lambda x: (x - 0.5) ** 2)

    found, slope = jax.jvp(bounds, (jnp.array([0.1, 0, 0.1]),), (jnp.ones(3),))
    truth = [1.125, 1.25, 1.125], [2.35, 1.25, np.inf]
    assert found.contains(Interval(*truth)).all()
    assert_bounds(found, *truth, 1e-3)
    assert_bounds(slope[0], -1.25, 11, 2e-3)


def test_events_on_the_line():
    mixed, tail = Contamination(dist.Normal(0.0, 1.0), epsilon=[0, 0.1]), stats.norm.sf(2)
    assert_bounds(mixed.probability((2, np.inf)), [tail, 0.9 * tail], [tail, 0.9 * tail + 0.1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Contamination(P, epsilon=1.5), "epsilon = 1.5"),
        (lambda: Contamination([0.5, 0.9], epsilon=0.1), "sum to 1"),
        (lambda: Contamination(P, Interval(0, 1), epsilon=0.1), "credal or random set"),
        (lambda: Contamination(dist.Normal(0.0, 1.0), (0, 1), epsilon=0.1), "Interval or a PBox"),
        (lambda: Contamination(P, epsilon=0.1).expectation([1, 2]), "3 classes"),
    ],
)
def test_bad_values_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_epsilon_is_nan_under_jit():
    bounds = jax.jit(lambda epsilon: Contamination(P, epsilon=epsilon).expectation([3, 2, 1]))(jnp.array([0.1, 2]))
    assert_bounds(bounds, [1.63, np.nan], [1.83, np.nan])


def test_a_finite_space_refuses_class_numbers_and_functions():
    mixed = Contamination([0.2, 0.3, 0.5], epsilon=0.1)
    with pytest.raises(ValueError, match="one boolean per class"):
        mixed.probability([0, 2, 1])
    with pytest.raises(ValueError, match="at least one event"):
        mixed.probability()
    with pytest.raises(ValueError, match="payoffs must be an array of numbers"):
        mixed.expectation(jnp.sin)
    assert np.isnan(jax.jit(mixed.probability)(jnp.array([0, 2, 1])).lower)
