"""Copies count once, honest repeats count, and neither copies nor groups lie on both sides of a split."""

import functools

import jax
import numpy as np
import pytest

from tuq.models.examples import Examples
from tuq.models.repeats import counted_rows, hold_out

ROWS = 300


def one_hot(codes, levels):
    return np.eye(levels)[codes].reshape(len(codes), -1)


def tables(random):
    """Independent rows. In the first tables next to none are equal, and in the others many are."""
    normal, codes = random.normal(size=(ROWS, 4)), random.integers(0, 4, (ROWS, 3))
    coin, city = random.uniform(size=ROWS) < 0.2 + 0.2 * codes[:, 0], random.integers(0, 25, ROWS)
    distinct = {
        "measurements": (normal[:, :3], normal[:, 3]),
        "one measurement and a label": (normal[:, :1], coin),
        "categories and a measurement": (one_hot(codes[:, :1], 4), normal[:, 0]),
        "rounded measurements": (normal[:, :3].round(1), normal[:, 3].round()),
        "many categories": (random.integers(0, 4, (ROWS, 12)), coin),
    }
    repeating = {
        "few categories": (one_hot(codes[:, :1], 4), coin),
        "three one-hot columns": (one_hot(codes, 4), coin),
        "a rule without noise": (one_hot(codes, 4), codes.sum(1) % 2),
        "counts": (codes[:, :2], random.poisson(1 + codes[:, 0])),
        "columns that follow from a city": (random.normal(size=(25, 6))[city], coin),
        "doses": (np.array([0.5, 1, 2, 10])[codes[:, :1]], (normal[:, 0] + 20 * codes[:, 0]).round()),
    }
    return distinct, repeating


def counted(x, y):
    return np.flatnonzero(counted_rows(x, y, np.ones(len(y), bool)))


@pytest.mark.parametrize("times", [(2, 2), (5, 5), (2, 5), (1, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_a_copy_never_counts(seed, times):
    random = np.random.default_rng(seed)
    for name, (x, y) in tables(random)[0].items():
        rows = random.permutation(np.repeat(np.arange(ROWS), random.integers(*times, ROWS, endpoint=True)))
        kept = rows[counted(x[rows], y[rows])]
        assert len(set(kept)) >= 0.98 * ROWS and len(kept) <= 1.02 * ROWS, name


@pytest.mark.parametrize("seed", range(3))
def test_honest_repeats_count(seed):
    for name, (x, y) in tables(np.random.default_rng(seed))[1].items():
        assert len(np.unique(np.column_stack([x, y]), axis=0)) < 0.5 * ROWS
        assert len(counted(x, y)) >= 0.97 * ROWS, name


@pytest.mark.parametrize("rows", [3000, 6000, 8000, 15000])
def test_honest_repeats_count_where_chance_leaves_no_row_single(rows):
    x = np.random.default_rng(0).integers(0, 2, (rows, 9))
    assert len(counted(x, x[:, 0] + x[:, 1])) == rows


def test_a_sparse_table_of_categories_that_was_pasted_twice_counts_once():
    random = np.random.default_rng(0)
    x, y = random.integers(0, 6, (ROWS, 3)), random.integers(0, 2, ROWS)
    assert len(counted(np.tile(x, (2, 1)), np.tile(y, 2))) == ROWS


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None))
def sides(fold, groups):
    key = jax.random.key(fold)
    examples = Examples.shuffled(key, 1.0 * groups, groups, np.ones(140, bool), groups).fold(fold)
    return examples.held_out()[1], examples.batches(key, 1, 2000)[1]


@pytest.mark.parametrize("sizes", [[7] * 20, [1, 139], [100, 20, 20], list(range(5, 18))])
def test_no_group_is_both_held_out_and_trained_on(sizes):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes)[:140])

    for held, trained in zip(*sides(np.arange(9), groups), strict=True):
        held, trained = set(held.tolist()), set(trained[0].tolist())
        assert not held & trained and held | trained == set(groups)


def test_a_split_keeps_groups_together_and_needs_two():
    x, patients = np.sqrt(np.arange(60.0)), [f"patient {row % 12}" for row in range(60)]
    rest, held = hold_out(np.random.default_rng(0), x, x, lambda rows: rows // 5, patients)
    assert sorted([*rest, *held]) == list(range(60)) and len(held) == 15
    assert not set(rest % 12) & set(held % 12)
    with pytest.raises(ValueError, match="at least 2 groups"):
        hold_out(np.random.default_rng(0), x, x, lambda rows: rows // 5, ["one"] * 60)
