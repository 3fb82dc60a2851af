"""Numbers of mixed types and sizes, and exact arithmetic to hold bounds to."""

import os
from fractions import Fraction

import numpy as np

SIZE = int(os.environ.get("TUQ_TEST_SIZE", 1))
"""How many times their usual number of cases the tests against exact arithmetic and SciPy draw."""


def numbers(random, count, python=True):
    """Numbers from 1e-40 to 1e40, none of them zero, in one of the types that users have."""
    signs = random.choice([-1, 1], count)
    sizes = 10 ** (random.uniform(-40, 40, count) if random.random() < 0.5 else random.uniform(-40, 40) + 0 * signs)
    whole = signs * (2 ** random.integers(1, 63, count) + random.integers(-1, 2, count))
    kinds = [
        signs * sizes * random.uniform(0.5, 1, count),
        (signs * sizes.clip(max=1e38)).astype(np.float32),
        1 + signs * 10 ** random.uniform(-16, -4, count),
        whole,
        abs(whole).astype(np.uint64),
        (whole % 127 + 1).astype(random.choice(["int8", "int32", "uint32"])),
    ]
    if python:
        kinds += [[int(n) * 2**70 + 1 for n in whole], [int(whole[0]), *kinds[0][1:].tolist()]]
    return kinds[random.integers(len(kinds))]


def exactly(values):
    """Fractions in place of the finite numbers."""

    def one(number):
        number = number.item() if isinstance(number, np.generic) else number
        return number if isinstance(number, float) and not np.isfinite(number) else Fraction(number)

    return np.frompyfunc(one, 1, 1)(values if hasattr(values, "dtype") else np.array(values, object))


def assert_holds(box, truth):
    """Compared as fractions, so that nothing is rounded."""
    lower, upper, truth = exactly(np.asarray(box.lower)), exactly(np.asarray(box.upper)), exactly(truth)
    assert np.all((lower <= truth) & (truth <= upper)), (box, truth)
