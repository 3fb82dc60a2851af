import chex
import jax
import numpy as np
import pytest
from scipy import stats

from tuq.models.repeats import counted_rows
from tuq.models.scaling import Tails, feature_scaler, wild_targets

ROWS = 1000
ALL = np.ones(ROWS, bool)
RANDOM = np.random.default_rng(0)
NORMAL, NOISE = RANDOM.normal(size=(2, ROWS))


@jax.jit
def standardise(tails, fitted, x):
    return feature_scaler(fitted, tails, ALL).standardise(tails.tame(x)[0])


def scores(column, y=NOISE, new=None):
    tails = Tails.of(column, y, ALL, regression=True)
    return np.asarray(standardise(tails, column[:, None], (column if new is None else new)[:, None]))[:, 0]


@pytest.mark.parametrize(
    "column",
    [
        NORMAL,
        RANDOM.uniform(size=ROWS),
        RANDOM.exponential(size=ROWS),
        1.0 * (NORMAL > 2),
        (NORMAL > 1.6) * (5 + NOISE),
    ],
)
def test_an_ordinary_column_gets_z_scores_and_a_moved_row_stays_far_out(column):
    np.testing.assert_allclose(scores(column), stats.zscore(column), atol=1e-4)
    assert np.median(scores(column, new=column + 10 * column.std())) > 8


@pytest.mark.parametrize(("cells", "value"), [(1, 99999), (50, -999), (3, 1e30)])
def test_wild_cells_leave_the_others_their_z_scores(cells, value):
    found = scores(np.where(np.arange(ROWS) < cells, value, NORMAL))
    np.testing.assert_allclose(found[cells:], stats.zscore(NORMAL[cells:]), atol=1e-4)
    assert 8 < abs(found[0]) < 12 + np.log(abs(value))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_tail_becomes_its_logarithm_unless_the_target_follows_it(sign):
    column = sign * np.exp(2.5 * NORMAL)
    assert sign * np.corrcoef(scores(column, NORMAL), NORMAL)[0, 1] > 0.99
    np.testing.assert_allclose(scores(column, column + NOISE), stats.zscore(column), atol=1e-4)


def test_images_without_channels_share_one_scale_and_a_sequences_features_do_not():
    images = RANDOM.uniform(size=(20, 4, 3)) * [1, 0.5, 0.1]
    images[0] = 0
    measure = jax.jit(lambda x: feature_scaler(x, None, ALL[:20]).deviation)
    np.testing.assert_allclose(measure(images), images.std(), rtol=1e-5)
    np.testing.assert_allclose(measure(images + np.array([0, 20, 1000])), images.std((0, 1)), rtol=1e-3)


def test_a_target_is_wild_only_if_it_is_far_out_and_the_features_do_not_tell():
    x = RANDOM.normal(size=(ROWS, 6))
    y = 5 + x[:, 0] + NOISE
    for count in (1, 3, 20, 70):
        slips = RANDOM.permutation(ROWS) < count
        np.testing.assert_array_equal(wild_targets(x, np.where(slips, 1000 * y, y), ALL), slips)
    for honest in (y, y * (NORMAL > 1.645), np.exp(x.sum(1)), y + 1000 * (abs(x[:, 1]) > 2.4)):
        assert not wild_targets(x, honest, ALL).any()


def test_jit_finds_the_same_rows_and_tails_as_numpy():
    def screen(x, y, mask):
        counted = counted_rows(x, y, mask)
        return counted, wild_targets(x, y, counted), Tails.of(x, y, counted, regression=True)

    x = np.column_stack([NORMAL.round(), np.exp(2.5 * NOISE).round(), NOISE > 0])
    y = np.where(np.arange(ROWS) == 8, 1e4, (NORMAL + NOISE).round())
    rows = np.tile(x, (2, 1)), np.tile(y, 2), np.arange(2 * ROWS) % ROWS > 5
    counted, wild, tails = screen(*rows)
    assert 0.9 * ROWS < counted.sum() < ROWS and np.flatnonzero(wild).tolist() == [8]
    assert (tails.softness > 0).tolist() == [False, True, False]
    chex.assert_trees_all_close(jax.jit(screen)(*rows), (counted, wild, tails), rtol=1e-5)
