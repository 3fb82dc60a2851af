"""Expectations over every finite set against exact arithmetic, for numbers of mixed types and sizes."""

import numpy as np
from exact import SIZE, assert_holds, exactly, numbers

from tuq import Contamination, CredalHull, CredalSet, RandomSet

FOCAL_SETS = np.array([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]], bool)


def distribution(random):
    weights = 10 ** (random.uniform(-1, 0, 4) * random.choice([1, 9, 40]))
    return weights / weights.sum()


def least(lower, upper, payoffs):
    """What the lower bounds leave over goes to the cheapest classes first."""
    total, left = lower @ payoffs, 1 - lower.sum()
    for k in np.argsort(payoffs):
        share = min(left, upper[k] - lower[k])
        total, left = total + share * payoffs[k], left - share
    return total


def test_finite_sets_hold_exact_arithmetic():
    random = np.random.default_rng(0)
    for _ in range(25 * SIZE):
        payoffs, members = numbers(random, 4), np.array([distribution(random) for _ in range(2)])
        c, (p, q) = exactly(payoffs), (exactly(member) / exactly(member).sum() for member in members)
        lower, upper = members[0] * (1 - 10 ** random.uniform(-12, 0, 4)), members.max(0) * (1 + 1e-12)
        credal, ends = CredalSet(lower, upper), (exactly(lower), exactly(upper))
        assert_holds(credal.expectation(payoffs), [least(*ends, c), -least(*ends, -c)])
        assert_holds(
            credal.reachable(),
            [[sign * least(*ends, sign * one) for one in np.eye(4, dtype=object)] for sign in (1, -1)],
        )
        for model in (CredalHull(members), CredalSet.from_members(members)):
            assert_holds(model.expectation(payoffs), [p @ c, q @ c])
        belief = RandomSet(FOCAL_SETS, members[0])
        assert_holds(belief.expectation(payoffs), [p @ [pick(c[focal]) for focal in FOCAL_SETS] for pick in (min, max)])
        assert_holds(belief.reachable(), [[p[0], 0, 0, 0], p @ FOCAL_SETS.astype(object)])
        share = exactly(epsilon := members[1, 0])
        mixed = Contamination(members[0], epsilon=epsilon).expectation(payoffs)
        assert_holds(mixed, [(1 - share) * (p @ c) + share * pick(c) for pick in (min, max)])


def test_large_payoffs_and_rare_classes_stay_tight():
    large = CredalSet([0.2, 0.5], [0.5, 0.8]).expectation([0, 3_000_000_000])
    rare = CredalSet([1 - 2e-8, 1e-8], [1 - 1e-8, 2e-8]).expectation([0, 1e9])
    np.testing.assert_allclose([large.lower, large.upper, rare.lower, rare.upper], [1.5e9, 2.4e9, 10, 20], rtol=1e-5)
