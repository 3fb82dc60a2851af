"""Functions that turn NaN into numbers, and integers that wrap around, against their values at points of the box."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tuq import Interval, propagate

RANDOM = np.random.default_rng(0)


def assert_encloses(f, ends, points):
    """``ends`` has shape (2, boxes, ...), and ``points`` (points, boxes, ...). NaN is no value to hold."""
    found = jax.vmap(propagate(f))(jax.tree.unflatten(jax.tree.structure(Interval(0, 1)), list(ends)))
    for place, (box, value) in enumerate(zip(found, jax.jit(jax.vmap(jax.vmap(f)))(points), strict=True)):
        value = np.asarray(value)
        assert np.all((np.asarray(box.lower) <= value) & (value <= np.asarray(box.upper)) | (value != value)), place


def aware(y, x):
    yield from (jnp.nan_to_num(y, nan=-7), jnp.isnan(y), jnp.isfinite(y), y > -9, y != 9, y.astype(int))
    yield from (jnp.nanmean(y), jnp.fmax(y, -1), jnp.argmin(y), jnp.sort(y)[0], jnp.isnan(y[::-1].sum()))
    yield jnp.where(y < x, 0, x)


SOURCES = {
    "root": lambda x: jnp.sqrt(x)[::-1],
    "poles": lambda x: x * jnp.log(abs(x)) + x / x,
    "choice": lambda x: jnp.where(x > 0, jnp.acosh(x - 1), jnp.where(x < -1, jnp.nan, 2)),
    "loop": lambda x: lax.fori_loop(0, 2, lambda _, y: jnp.where(y > -9, y**0.5, 5), x),
}


@pytest.mark.parametrize("name", SOURCES)
def test_what_becomes_of_nan_is_enclosed(name):
    ends = np.sort(RANDOM.integers(-3, 5, (2, 40, 3)), 0).astype("f")
    points = ends[0] + RANDOM.integers(0, 5, (50, 40, 3)).astype("f") / 4 * (ends[1] - ends[0])
    assert_encloses(lambda x: list(aware(SOURCES[name](x), x)), ends, points)


def test_nan_widens_only_where_it_can_arise():
    box = propagate(lambda x: jnp.nan_to_num(jnp.sqrt(x), nan=-1))(Interval([-1, 1, -3], [4, 4, -2]))
    np.testing.assert_allclose([box.lower, box.upper], [[-1, 1, -1], [2, 2, -1]], atol=1e-5)
    mean = propagate(lambda x, data: jnp.nanmean(x * data))(Interval(0, [0, 2]), np.array([np.nan, 3]))
    np.testing.assert_allclose([mean.lower, mean.upper], [0, 6], atol=1e-5)


def whole(n):
    a, b = n
    return [
        *(a + b, a - b, a * b, -a, abs(a), a**2, a // b, a % b, a & b, a | b, a ^ b, a << (b & 7), a >> (b & 7)),
        *(n.sum(dtype=n.dtype), jnp.cumsum(n, dtype=n.dtype), n @ n[::-1], n.at[np.array([0, 0])].add(n)),
        *(jnp.bitwise_or.reduce(n), a.astype("int16")),
    ]


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32"])
def test_integer_arithmetic_is_enclosed(dtype):
    limits = np.iinfo(dtype)
    centres = RANDOM.choice([limits.min, 0, 9, limits.max // 2, limits.max], (300, 2))
    ends = np.sort(centres + RANDOM.integers(-4, 5, (2, 300, 2)), 0).clip(limits.min, limits.max)
    assert_encloses(whole, ends.astype(dtype), RANDOM.integers(ends[0], ends[1] + 1, (30, 300, 2)).astype(dtype))


def test_integers_are_narrow_until_they_overflow_and_then_hold_what_was_meant():
    bits = propagate(lambda x: (x.astype(int) & 1).sum())(Interval([0, 0], [3, 3]))
    assert (bits.lower, bits.upper) == (0, 2)
    square = propagate(lambda x, n: x * (n * n))(Interval(1, 1), np.array([3, 100_000]))
    assert square.contains([9, 1e10]).all() and square.width[0] < 1e-5
