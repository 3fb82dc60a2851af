import numpy as np
import pytest
from scipy import stats

import tuq
from tuq.sweeps.dependence import leak, seed_margin
from tuq.sweeps.sweep import Scores

NOISE, REMOVED, _ = np.meshgrid(np.arange(4.0), np.arange(3.0), np.arange(6), indexing="ij")


def scores(aleatoric, epistemic, error):
    return Scores(aleatoric, epistemic, aleatoric + epistemic, error, error, error, error, np.isnan(aleatoric))


def test_a_leak_is_what_regression_on_the_knob_leaves_unexplained():
    table = np.random.default_rng(0).normal(size=(4, 3))
    for knob, levels in enumerate((NOISE, REMOVED)):
        design = levels[..., 0].reshape(-1, 1) == np.unique(levels)
        _, (residual,), *_ = np.linalg.lstsq(design.astype(float), table.ravel())
        assert leak(table, knob) == pytest.approx(residual / (table.size * table.var()))


def test_perfect_separation_scores_zero_and_swapped_parts_score_one():
    apart = tuq.dependence(scores(1 + NOISE, 1 + REMOVED, NOISE + REMOVED))
    swapped = tuq.dependence(scores(1 + REMOVED, 1 + NOISE, NOISE + REMOVED))
    for name in ("aleatoric_leak", "epistemic_leak", "disentanglement_error"):
        np.testing.assert_allclose([getattr(apart, name), getattr(swapped, name)], [[0] * 3, [1] * 3], atol=1e-12)


def test_the_disentanglement_error_follows_its_formula():
    aleatoric, epistemic, error = np.random.default_rng(1).uniform(size=(3, 4, 3, 6))

    def rho(part, line):
        return stats.pearsonr(part.mean(-1)[line], error.mean(-1)[line]).statistic

    noise, size = np.s_[:, 0], np.s_[0, :]
    terms = [1 - rho(aleatoric, noise), rho(epistemic, noise), 1 - rho(epistemic, size), rho(aleatoric, size)]
    found = tuq.dependence(scores(aleatoric, epistemic, error)).disentanglement_error
    assert found.value == pytest.approx(np.abs(terms).mean())


def test_intervals_cover_the_true_leak():
    random, truth = np.random.default_rng(2), 5 + NOISE + REMOVED
    noisy = [truth + random.normal(0, 0.3, truth.shape) for _ in range(100)]
    found = [tuq.dependence(scores(values, values, values)).aleatoric_leak for values in noisy]
    assert np.mean([own.lower <= leak(truth[..., 0], 0) <= own.upper for own in found]) >= 0.88


def test_diverged_cells_are_left_out_and_one_seed_has_no_interval():
    aleatoric = 1 + NOISE
    aleatoric[2, 1, 0] = np.nan
    found = tuq.dependence(scores(aleatoric, 1 + REMOVED, NOISE))
    assert (found.aleatoric_leak.value, found.diverged) == (0, 1)
    single = tuq.dependence(scores(*(values[..., :1] for values in (1 + NOISE, 1 + REMOVED, NOISE))))
    np.testing.assert_array_equal(single.epistemic_leak, [0, np.nan, np.nan])


def test_the_band_is_students_interval():
    values = np.array([1.0, 2, 4, np.nan, 8])
    interval = stats.ttest_1samp(values, 0, nan_policy="omit").confidence_interval()
    assert seed_margin(values) == pytest.approx((interval.high - interval.low) / 2)
