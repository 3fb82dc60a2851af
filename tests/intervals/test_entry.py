"""Numbers as users give them, in every type and size, against exact arithmetic."""

import dataclasses
import itertools
import operator
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import SIZE, assert_holds, exactly, numbers
from jax import lax

from tuq import Interval, propagate, tight_range

LARGE, NEARLY_ONE, MASK = np.array([8_000_000_000]), np.array([1 - 1e-8]), np.array([1.0, 0.0])
OPERATORS = (operator.add, operator.sub, operator.mul, operator.truediv)


@pytest.mark.parametrize("x64", [False, True])
def test_operators_hold_exact_arithmetic(x64):
    random = np.random.default_rng(x64)
    with jax.enable_x64(x64):
        for _ in range(20 * SIZE):
            a, b = numbers(random, 8), numbers(random, 8)
            box, x, y = Interval(a, a), exactly(a), exactly(b)
            assert_holds(box, x)
            for operation in OPERATORS:
                assert_holds(operation(box, b), operation(x, y))
            assert_holds(b - box, y - x)
            assert_holds(box @ b, x @ y)


def test_constants_of_a_function_hold_exact_arithmetic():
    random = np.random.default_rng(0)
    for _ in range(SIZE):
        a, arrays = numbers(random, 4), [numbers(random, 4, python=False) for _ in range(3)]
        constants = [*arrays, *(array[0] for array in arrays), 1 - 10 ** random.uniform(-12, -6)]
        constants += [10 ** random.uniform(-60, 40), int(random.integers(2**31))]
        cases = list(itertools.product(OPERATORS[1:3], constants))
        found = propagate(lambda x, cases=cases: [operation(x, constant) for operation, constant in cases])(
            Interval(a, a)
        )
        for box, (operation, constant) in zip(found, cases, strict=True):
            assert_holds(box, operation(exactly(a), exactly(constant)))


@pytest.mark.parametrize("number", [2**60 + 1, -(10**400), Fraction(1, 3), Decimal("0.1"), np.uint64(2**64 - 1)])
def test_every_kind_of_number_enters(number):
    assert_holds(Interval([number, 0.5], [number, 0.5]), [exactly(number), 0.5])
    assert_holds(propagate(operator.sub)(Interval(0, 0), number), -exactly(number))


def test_subnormal_ends_and_constants_are_kept():
    assert_holds(jax.jit(lambda x: Interval(x, x) * 1e30)(jnp.float32(1e-40)), 1e-10)
    small = np.array([1e-40], np.float32)
    assert_holds(propagate(lambda x: x * small)(Interval([1e30], [1e30])), 1e-10)


@dataclasses.dataclass
class Ledger:
    amounts: np.ndarray

    def __call__(self, x):
        return x * self.amounts


def test_large_integers_keep_their_value():
    box, jitted = Interval([1], [2]), jax.jit(lambda x: x * LARGE)
    jitted(jnp.ones(1))  # JAX now remembers the array, wrapped around.
    functions = [jitted, Ledger(LARGE), lambda x: x @ LARGE, lambda x: x * np.int64(8e9)]
    results = [box * LARGE, box @ LARGE, *(propagate(operator.mul)(box, n) for n in (LARGE, 8_000_000_000))]
    for found in [*results, *(propagate(f)(box) for f in functions)]:
        assert found.contains(Interval(8e9, 1.6e10)).all() and (found.width < 8.0001e9).all()
    assert_holds(propagate(lambda x: x - np.uint64(2**57 - 1))(box), 2 - 2**57)
    with pytest.raises(ValueError, match="write it as a float"):
        propagate(lambda x: x * 8_000_000_000)(box)


HIDDEN = {
    "near one": (lambda n: 1 - (1 - 1e-8) ** n, 1e7, 1e8, [0.095, 0.632]),
    "in an array": (lambda n: 1 - NEARLY_ONE[0:1] ** n, 1e7, 1e8, [0.095, 0.632]),
    "in a lasting array": (lambda n: 1 - NEARLY_ONE**n, 1e7, 1e8, [0.095, 0.632]),
    "beside a float32": (lambda n: 1 - (1 - 1e-8) ** n.astype("float32"), 1e7, 1e8, [0.095, 0.632]),
    "in a loop": (lambda t: lax.fori_loop(0, 1, lambda _, s: s + (t - 1700000050), jnp.float32(0)), 1.7e9, 1.7e9, -50),
    "time": (lambda t: t - 1700000050, 1.7e9, 1.7e9, -50),
    "underflow": (lambda x: 6.626e-34**2 * x * x * x, 1e22, 2e22, [0.44, 3.5]),
    "by type": (lambda x: x + jnp.finfo(x.dtype).eps, 0, 0, 2.0**-23),
}


@pytest.mark.parametrize(("f", "start", "end", "truth"), HIDDEN.values(), ids=HIDDEN)
def test_constants_that_round_to_plain_numbers(f, start, end, truth):
    assert_holds(propagate(f)(Interval(start, end)), truth)


def test_a_search_sees_the_constants_and_admits_to_rounding():
    def f(x):
        return jnp.stack([(x + 1e8) - 1e8, (x * 1.7e9) - 1700000050, x])

    found = tight_range(f, Interval(1, 2), tolerance=1e-3)
    assert_holds(found.bounds, [[1, -50, 1], [2, 1699999950, 2]])
    assert found.converged.tolist() == [False, False, True]


def test_masks_stay_exact():
    stored = jnp.asarray(MASK)
    box = propagate(lambda x: jnp.where(x * 0 + 1 == MASK, x, 0) + (1 - stored) * -1e9)(Interval([1, 1], [1, 1]))
    assert_holds(box, [1, -1e9])
    assert box.width[0] <= 1.001
