import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tuq import Interval


def test_numbers_that_float32_cannot_hold_are_rounded_outward():
    values = np.array([0.1, -0.1, 1e-42, -1e-60, 1e60, 2**24 + 1, 0.5])
    box = Interval(values, values)
    assert np.all(np.asarray(box.lower) <= values) and np.all(values <= np.asarray(box.upper))
    assert box.width[-1] == 0 and box.contains(values).all()
    assert not Interval(0, 1).contains(1 + 1e-12)


def test_ends_out_of_order_raise_or_become_nan():
    with pytest.raises(ValueError, match=r"index \[1\] lower = 3.0 and upper = 2.0"):
        Interval([0.0, 3.0], [1.0, 2.0])
    with pytest.raises(ValueError, match="nan"):
        Interval(np.nan, 1)
    np.testing.assert_array_equal(jax.jit(Interval)(jnp.array([0.0, 3.0]), 2.0).upper, [2, np.nan])


def test_measures_of_unbounded_intervals():
    box = Interval([-np.inf, 0, 1], [np.inf, np.inf, 3])
    np.testing.assert_array_equal([box.midpoint, box.radius], [[0, np.inf, 2], [np.inf, np.inf, 1]])


def test_operators():
    a, b = Interval([1], [2]), Interval([-3], [4])
    results = [a + b, 1 - a, a * b, b / a, b**2, 2**a, -b, abs(b), np.array([2.0]) * a, (a @ [3])[None]]
    truth = [(-2, 6), (-1, 0), (-6, 8), (-3, 4), (0, 16), (2, 4), (-4, 3), (0, 4), (2, 4), (3, 6)]
    for box, ends in zip(results, truth, strict=True):
        assert box.contains(ends).all()
        np.testing.assert_allclose([box.lower[0], box.upper[0]], ends, atol=1e-5)


def test_operators_take_traced_and_numpy_numbers_and_refuse_others():
    box = Interval(-1, 2)
    for square in (box ** np.int64(2), box**2.0, jax.jit(lambda power: box**power)(2.0)):
        np.testing.assert_allclose([square.lower, square.upper], [0, 4], atol=1e-5)
    with pytest.raises(TypeError, match="'Interval' and 'str'"):
        box + "1"


def test_an_interval_that_only_overlaps_is_not_contained():
    assert Interval(0, 2).contains(Interval([0, 1, -1], [2, 3, 1])).tolist() == [True, False, False]


def test_a_lower_end_that_overflows_stays_finite():
    assert 1e38 < (Interval(3e38, 3e38) * 2).lower < np.inf
