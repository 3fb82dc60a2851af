"""The stand-ins for XLA's slow routines, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tuq.core.blocks import in_blocks
from tuq.core.fusion import average, greatest, least
from tuq.core.sorting import ascending, ascending_order

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.permutation(np.r_[RANDOM.normal(size=200), 0, -0.0, 1, 1, np.inf, -np.inf, 3e38, -1e-30]).astype("f")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_sorting(wrap):
    np.testing.assert_array_equal(wrap(ascending)(VALUES), np.sort(VALUES))
    np.testing.assert_array_equal(VALUES[wrap(ascending_order)(VALUES)], np.sort(VALUES))
    table = VALUES.reshape(-1, 4)
    np.testing.assert_array_equal(wrap(lambda x: ascending(x, 0))(table), np.sort(table, 0))


def test_a_sorted_values_gradient_goes_to_where_it_came_from():
    np.testing.assert_array_equal(jax.grad(lambda x: ascending(x)[0])(jnp.array([3.0, -1.0, 2.0])), [0, 1, 0])


@pytest.mark.parametrize("shape", [(1, 100), (5, 3), (5, 30, 4), (70, 100)])
def test_reductions_of_the_first_axis(shape):
    values = RANDOM.normal(size=shape).astype("f")
    expected = values.min(0), values.max(0), values.mean(0)
    np.testing.assert_allclose([least(values), greatest(values), average(values)], expected, atol=1e-6)


@pytest.mark.parametrize("count", [0, 1, 100, 101])
def test_blocks_give_every_row_and_its_gradient_once(count):
    values = RANDOM.normal(size=(2, count)).astype("f")

    def products(values):
        return in_blocks(lambda block: block[0] * block[1], values, rows=20, axis=1)

    np.testing.assert_allclose(products(values), values[0] * values[1])
    np.testing.assert_allclose(jax.grad(lambda values: products(values).sum())(values), values[::-1])
