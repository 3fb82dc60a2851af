import jax
import numpy as np
import pytest
from scipy import integrate, stats
from sklearn import metrics as reference

import tuq
from tuq.core.pytrees import unchecked
from tuq.measures.imprecise import IntervalNormal, contaminate
from tuq.measures.mixtures import TailedMixture

metrics = tuq.metrics
random = np.random.default_rng(0)
PROBABILITIES, LABELS = random.dirichlet(np.ones(4), 60), random.integers(0, 4, 60)
MEANS, VARIANCES, Y = random.normal(size=(3, 60)), random.uniform(0.2, 2, (3, 60)), random.normal(size=60)
TIED, FLAGS = random.integers(0, 5, 60), random.random(60) < 0.4
MIXTURE, CLASSES = tuq.NormalMixture(MEANS, VARIANCES), tuq.CategoricalMixture(np.log(PROBABILITIES)[None])
BAND = tuq.Interval(MEANS.min(0), MEANS.max(0))


def binned_error():
    confidence, correct = PROBABILITIES.max(1), PROBABILITIES.argmax(1) == LABELS
    return np.abs(stats.binned_statistic(confidence, correct - confidence, "sum", 15, (0, 1)).statistic).sum() / 60


def pinball_pair():
    losses = [reference.mean_pinball_loss(Y, end, alpha=at) for end, at in ((BAND.lower, 0.05), (BAND.upper, 0.95))]
    return 20 * sum(losses)


@pytest.mark.parametrize(
    ("metric", "arguments", "expected"),
    [
        (metrics.nll, (MIXTURE, Y), -np.log(stats.norm.pdf(Y, MEANS, VARIANCES**0.5).mean(0)).mean()),
        (metrics.nll, (CLASSES, LABELS), reference.log_loss(LABELS, PROBABILITIES)),
        (metrics.nll, (PROBABILITIES, LABELS), reference.log_loss(LABELS, PROBABILITIES)),
        (metrics.rmse, (MIXTURE, Y), reference.root_mean_squared_error(Y, MEANS.mean(0))),
        (metrics.accuracy, (CLASSES, LABELS), reference.accuracy_score(LABELS, PROBABILITIES.argmax(1))),
        (metrics.brier_score, (PROBABILITIES, LABELS), reference.brier_score_loss(LABELS, PROBABILITIES)),
        (metrics.calibration_error, (PROBABILITIES, LABELS), binned_error()),
        (metrics.coverage, (BAND, Y), np.mean((MEANS.min(0) <= Y) & (MEANS.max(0) >= Y))),
        (metrics.coverage, (PROBABILITIES > 0.2, LABELS), np.mean(PROBABILITIES[range(60), LABELS] > 0.2)),
        (metrics.width, (BAND,), np.ptp(MEANS, axis=0).mean()),
        (metrics.interval_score, (BAND, Y), pinball_pair()),
        (metrics.auroc, (TIED, FLAGS), reference.roc_auc_score(FLAGS, TIED)),
        (metrics.auroc, (Y, FLAGS), reference.roc_auc_score(FLAGS, Y)),
    ],
)
def test_agrees_with_the_reference(metric, arguments, expected):
    np.testing.assert_allclose([metric(*arguments), jax.jit(metric)(*arguments)], expected, rtol=1e-5)


def test_crps_is_the_integral_of_the_squared_error_of_the_cdf():
    precise = tuq.NormalMixture(MEANS[:2, 0], VARIANCES[:2, 0])
    mixed = contaminate(precise, IntervalNormal(tuq.NormalMixture(MEANS[2:, 0], VARIANCES[2:, 0]), 1.0), 0.4)

    def squared_error(x):
        return (np.dot([0.2, 0.2, 0.6], stats.norm.cdf(x, MEANS[:, 0], VARIANCES[:, 0] ** 0.5)) - (x >= 0.3)) ** 2

    assert metrics.crps(mixed, 0.3) == pytest.approx(integrate.quad(squared_error, -20, 20, points=[0.3])[0], rel=1e-5)


def test_crps_counts_skew_and_tails():
    shape = {"share": [[0.1, 0.3], [0.2, 0.05]], "shift": [[2.0, -1.0], [1.5, 3.0]], "ratio": [[9.0, 4.0], [1.0, 20.0]]}
    fields = {"means": MEANS[:2, :2], "variances": VARIANCES[:2, :2], **shape}
    tailed = unchecked(TailedMixture, joint=False, **{name: jax.numpy.array(part) for name, part in fields.items()})
    x = np.linspace(-30, 30, 60_000)[:, None]
    expected = integrate.trapezoid((tailed.cdf(x) - (x >= 0)) ** 2, x, axis=0).mean()
    assert metrics.crps(tailed, np.zeros(2)) == pytest.approx(expected, rel=1e-4)


def test_crps_of_a_point_is_its_absolute_error():
    assert metrics.crps(tuq.NormalMixture(MEANS[:1], 0.0), Y) == pytest.approx(np.abs(MEANS[0] - Y).mean(), rel=1e-5)


def test_rejection_averages_over_the_orders_of_tied_rows():
    shares = np.array([FLAGS[level == TIED].mean() for level in np.sort(TIED)])
    expected = [shares[: 60 - rejected].mean() for rejected in range(60)]
    np.testing.assert_allclose(metrics.accuracy_against_rejection(TIED, FLAGS), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (metrics.accuracy, (PROBABILITIES, LABELS + 1), "whole numbers from 0 to 3"),
        (metrics.brier_score, (PROBABILITIES, LABELS + 1), "whole numbers from 0 to 3"),
        (metrics.auroc, (TIED, LABELS), "true or false"),
        (metrics.auroc, (np.where(FLAGS, np.nan, Y), FLAGS), "must not be NaN"),
        (metrics.coverage, (BAND, np.where(FLAGS, np.nan, Y)), "y must be finite"),
        (metrics.interval_score, (BAND, Y, 90.0), "strictly between 0 and 1"),
    ],
)
def test_a_bad_value_raises_or_gives_nan(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)
    assert np.isnan(jax.jit(metric)(*arguments))


def test_a_column_does_not_broadcast_against_a_row():
    with pytest.raises(ValueError, match=r"y must have shape \(60,\)"):
        metrics.rmse(MIXTURE, Y[:, None])
