import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tuq import Interval, tight_range


@jax.custom_jvp
def misleading(x):
    return x * (1 - x)


misleading.defjvp(lambda primals, tangents: (misleading(*primals), tangents[0]))


def styblinski_tang(x):
    return jnp.sum(x**4 - 16 * x**2 + 5 * x) / 20


CASES = {
    "power": (lambda x: (x[0] + x[1]) ** x[0], [0.1, 0], [1, 1], np.exp(-1 / np.e), 2),
    "narrow spike": (lambda x: jnp.exp(-(((x - 0.3125) * 1e5) ** 2)), -5, 6, 0, 1),
    "jump": (lambda x: jnp.where(x < 1, x, x - 3), 0, 2, -2, 1),
    "custom derivative": (lambda x: misleading(x) + x - jax.lax.stop_gradient(x), 0, 1, 0, 0.25),
    "long tail": (lambda x: x / (1 + x * x), 0, 1e6, 0, 0.5),
    "four dimensions": (styblinski_tang, [-4] * 4, [4] * 4, -39.16616570377142 * 0.4, 4),
}


@pytest.mark.parametrize(("f", "start", "end", "lower", "upper"), CASES.values(), ids=CASES)
def test_range_is_certified_and_within_tolerance(f, start, end, lower, upper):
    result = tight_range(f, Interval(start, end), tolerance=1e-3)
    assert result.converged and result.gap <= 1e-3
    assert float(result.bounds.lower) <= lower <= float(result.minimum)
    assert float(result.maximum) <= upper <= float(result.bounds.upper)


def test_a_spent_budget_still_bounds_the_range():
    result = tight_range(lambda x: jnp.sum(x * x - x), Interval(np.zeros(8), 1), budget=64)
    assert not result.converged and result.gap > 0.01
    assert result.bounds.contains([-2, 0]).all() and result.minimum - result.bounds.lower <= result.gap


def test_expectation_under_jit_vmap_and_grad():
    def lowest(scale, end):
        return Interval(0.0, end).expectation(lambda x: scale * (x - 1) ** 2 + scale).lower

    value, slopes = jax.jit(jax.vmap(jax.value_and_grad(lowest, (0, 1))))(
        jnp.full(3, 2.0), jnp.array([0.5, np.inf, -1])
    )
    np.testing.assert_allclose(value, [2.5, 2, np.nan], atol=1e-3)
    np.testing.assert_allclose(np.array(slopes)[:, :2], [[1.25, 1], [-2, 0]], atol=1e-3)


def test_each_element_of_a_result_gets_its_range():
    box = {"angle": Interval([0, 2], [1, 5])}
    result = tight_range(lambda x: jnp.sin(x["angle"]) * jnp.cos(x["angle"]), box)
    np.testing.assert_allclose([result.bounds.lower, result.bounds.upper], [[0, -0.5], [0.5, 0.5]], atol=2e-4)
    np.testing.assert_allclose(result.argmax["angle"][0, 0], np.pi / 4, atol=0.02)


@pytest.mark.parametrize("options", [{"budget": 0}, {"tolerance": -1.0}])
def test_bad_options_raise(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tight_range(jnp.sin, Interval(0, 1), **options)
