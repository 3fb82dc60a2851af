import itertools

import jax
import numpy as np
import pytest

import tuq
from tuq.models.budget import most_overlapping


def test_overlaps_match_closed_forms():
    stretch, radius = np.array([[2, 1, 0], [0, 1, 0], [1, 0, 0.3]]), np.sqrt(7.815)
    lens = 5 / 16  # The share of a ball that it has in common with its like, one radius away.
    apart = most_overlapping(np.array([[0, 0, 0], [radius, 0, 0]]) @ stretch.T, np.stack([stretch @ stretch.T] * 2), 1)
    assert apart[0, 1] == pytest.approx(lens / (2 - lens), abs=0.005)
    nested = most_overlapping(np.zeros((3, 3)), np.eye(3) * np.array([1, 4, 9])[:, None, None], 9)
    assert nested == pytest.approx({(1, 2): 8 / 27, (0, 1): 1 / 8, (0, 2): 1 / 27, (0, 1, 2): 1 / 27}, abs=0.005)


def test_stopping_early_finds_the_best_of_all_subsets():
    random = np.random.default_rng(0)
    means, factors = random.normal(size=(6, 3)) * 0.7, np.eye(3) + 0.2 * random.normal(size=(6, 3, 3))
    points = random.uniform(-7, 7, (400_000, 3))
    inside = (((points - means[:, None]) @ np.linalg.inv(factors).mT) ** 2).sum(-1) <= 7.815
    subsets = [subset for size in range(2, 7) for subset in itertools.combinations(range(6), size)]
    truth = {subset: inside[list(subset)].all(0).sum() / inside[list(subset)].any(0).sum() for subset in subsets}
    found = most_overlapping(means, factors @ factors.mT, 20)
    assert found == pytest.approx({subset: truth[subset] for subset in found}, abs=0.015)
    assert list(found.values()) == pytest.approx(sorted(truth.values(), reverse=True)[:20], abs=0.015)
    assert max(map(len, found)) > 2


def test_the_nearest_classes_fill_a_budget_that_overlaps_leave_open():
    means = np.outer([0, 1, 20, 30], [1, 0, 0])
    assert list(most_overlapping(means, np.stack([np.eye(3)] * 4), 3)) == [(0, 1), (2, 3), (1, 2)]


def test_a_hundred_classes_with_a_budget_of_two_hundred():
    random, y = np.random.default_rng(0), np.arange(2000) % 100
    x = 5 * random.normal(size=(25, 8))[y // 4] + random.normal(size=(2000, 8))  # Classes are alike in fours.
    sets = tuq.budget_focal_sets(jax.random.key(0), x, y, 200, training=tuq.Training(steps=50), rows_per_class=6)
    assert len(set(sets)) == 200
    assert np.mean([len({label // 4 for label in members}) == 1 for members in sets[:100]]) > 0.9
    model = tuq.rsnn(tuq.Classification(100), sets, training=tuq.Training(steps=100))
    prediction = model.predict(model.fit(jax.random.key(0), x, y), x[:100])
    assert prediction.random_set.masses.shape == (100, 301)
    assert (prediction.mean.argmax(-1) // 4 == y[:100] // 4).mean() > 0.9


def test_masked_rows_absent_classes_and_a_lone_row():
    x, y = np.append(np.arange(9.0), np.nan), [0, 0, 0, 0, 2, 2, 2, 2, 3, -1]
    sets = tuq.budget_focal_sets(jax.random.key(0), x, y, mask=np.isfinite(x), training=tuq.Training(steps=50))
    assert set(sets) == {(0, 2), (0, 3), (2, 3), (0, 2, 3)}


def test_bad_calls_raise():
    key, x = jax.random.key(0), np.arange(4.0)
    with pytest.raises(ValueError, match="budget must"):
        tuq.budget_focal_sets(key, x, [0, 1, 0, 1], 0)
    with pytest.raises(ValueError, match=r"whole numbers.*\[2\] y = 0.5"):
        tuq.budget_focal_sets(key, x, [0, 1, 0.5, 1])
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(tuq.budget_focal_sets)(key, x, np.array([0, 1, 0, 1]))


def test_a_small_table_gives_its_alike_classes_with_any_key():
    y = np.arange(90) % 3
    x = np.random.default_rng(0).normal(size=(90, 2)) + 10 * (y == 1)[:, None]
    found = {tuq.budget_focal_sets(jax.random.key(k), x, y, 1, training=tuq.Training(steps=50)) for k in range(6)}
    assert found == {((0, 2),)}
