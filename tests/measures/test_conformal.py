import jax
import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from scipy import special
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression

import tuq
from tuq.measures.conformal import needed, split_rows

TRIALS, NEW = 3000, 20
NOISES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "skewed": lambda random, shape: random.exponential(size=shape) - 1,
    "heavy": lambda random, shape: random.standard_cauchy(size=shape),
}


def mixture(spread, noise):
    return tuq.NormalMixture([-spread, spread], noise)


@jax.jit
@jax.vmap
def simulated(spread, noise, y):
    calibration = tuq.calibrate(mixture(spread[NEW:], noise[NEW:]), y[NEW:])
    new = mixture(spread[:NEW], noise[:NEW])
    return [tuq.metrics.coverage(calibration.interval(new, level), y[:NEW]) for level in (0.8, 0.9)]


@pytest.mark.parametrize("rows", [9, 100])
@pytest.mark.parametrize("kind", NOISES)
def test_intervals_have_their_coverage(kind, rows):
    random, shape = np.random.default_rng(0), (TRIALS, rows + NEW)
    spread, noise = random.uniform(0.1, 1, (2, *shape))
    covered = np.array(simulated(spread, noise, NOISES[kind](random, shape) * np.sqrt(noise + 9 * spread**2)))
    assert (np.abs(covered.mean(1) - [0.8, 0.9]) < 3.5 * covered.std(1) / np.sqrt(TRIALS)).all()


@pytest.mark.parametrize("rows", [9, 100])
def test_tied_scores_stay_covered(rows):
    random, shape = np.random.default_rng(0), (TRIALS, rows + NEW)
    same = np.broadcast_to(random.uniform(0.1, 1, (TRIALS, 1)), shape)
    covered = np.array(simulated(same, same, 0.7 * random.poisson(0.5, shape)))
    assert (covered.mean(1) >= [0.8, 0.9]).all()


@pytest.mark.parametrize("total", [None, (1, 2)])
def test_sets_have_their_coverage(total):
    def covered(members, y):
        sets = tuq.calibrate(members[:, NEW:], y[NEW:], total).prediction_set(members[:, :NEW])
        return tuq.metrics.coverage(sets, y[:NEW])

    random = np.random.default_rng(0)
    y = random.integers(0, 4, (TRIALS, 19 + NEW))
    members = special.softmax(random.normal(size=(TRIALS, 2, 19 + NEW, 4)) + 2 * np.eye(4)[y][:, None], -1)
    shares = jax.jit(jax.vmap(covered))(members, y)
    assert abs(shares.mean() - 0.9) < 3.5 * shares.std() / np.sqrt(TRIALS)


def test_skewed_noise_gets_a_narrower_asymmetric_interval_for_its_target_alone():
    random = np.random.default_rng(0)
    y = np.stack([NOISES[kind](random, 4000) for kind in ("normal", "skewed")], 1)
    interval = tuq.calibrate(np.zeros_like(y), y).interval(np.zeros(2), 0.7)
    np.testing.assert_allclose([interval.lower, interval.upper], [[-1.036, -1], [1.036, -np.log(0.3) - 1]], atol=0.06)


@pytest.mark.parametrize(("symmetric", "centre"), [(False, 1), (True, 2)])
def test_intervals_lean_to_the_surer_member_unless_symmetric(symmetric, centre):
    calibration = tuq.calibrate(np.zeros(9), np.arange(9.0), symmetric=symmetric)
    assert calibration.interval(tuq.NormalMixture([0.0, 4.0], [1.0, 3.0])).midpoint == pytest.approx(centre, abs=1e-5)


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_the_plain_split_method_is_mapie_s(coverage):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    y = x.sum(1) + random.normal(size=300)
    line = LinearRegression().fit(x[:100], y[:100])
    expected = SplitConformalRegressor(line, coverage).conformalize(x[100:250], y[100:250]).predict_interval(x[250:])[1]
    calibration = tuq.calibrate(line.predict(x[100:250]), y[100:250], symmetric=True)
    interval = calibration.interval(line.predict(x[250:]), coverage)
    np.testing.assert_allclose(np.stack([interval.lower, interval.upper], 1), expected[..., 0], atol=1e-5)


def test_sets_lie_inside_mapie_s():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order, 20:40] / 16, y[order]
    model = LogisticRegression().fit(x[:300], y[:300])
    expected = SplitConformalClassifier(model, 0.9).conformalize(x[300:800], y[300:800]).predict_set(x[800:])[1][..., 0]
    sets = tuq.calibrate(model.predict_proba(x[300:800]), y[300:800]).prediction_set(model.predict_proba(x[800:]))
    assert not (sets & ~expected).any()
    assert sets.sum() > 0.97 * expected.sum()


@pytest.mark.parametrize("total", [None, (1, 1)])
def test_a_certain_prediction_gives_one_class(total):
    calibration = tuq.calibrate(np.eye(3)[np.arange(30) % 3], np.arange(30) % 3, total)
    assert calibration.prediction_set([1.0, 0.0, 0.0]).tolist() == [True, False, False]
    assert calibration.prediction_set([0.2, 0.5, 0.3], allow_empty=False)[1]
    assert np.isfinite(calibration.decompose([0.2, 0.5, 0.3]).total)


def test_the_calibrated_total_has_the_size_of_the_squared_errors():
    random = np.random.default_rng(0)
    spread, noise = random.uniform(0.1, 1, (2, 4000))
    truth = (noise + 4 * spread**2) / 10
    calibration = tuq.calibrate(mixture(spread, noise), random.normal(0, np.sqrt(truth)))
    assert np.abs(calibration.decompose(mixture(spread, noise)).total / truth - 1).mean() < 0.1
    assert not calibration.weights.meets_condition


def test_a_total_of_your_own_scales_the_intervals():
    x = np.arange(1.0, 10)
    calibration = tuq.calibrate(x, 2 * x, total=lambda mean: np.square(mean))
    np.testing.assert_allclose(calibration.interval([10.0, 30.0]).upper, [20, 60], rtol=1e-5)


@pytest.mark.parametrize(("noise", "error"), [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0)])
def test_no_uncertainty_or_no_error_gives_finite_intervals(noise, error):
    prediction, y = tuq.NormalMixture(np.full((2, 100), 5.0), noise), 5 + error * (-1) ** np.arange(100)
    interval = tuq.calibrate(prediction, y).interval(prediction)
    np.testing.assert_allclose(interval.width, 2 * error, rtol=0.25, atol=1e-4)
    assert interval.contains(y).all()


def test_too_few_rows_say_how_many_are_needed():
    calibration = tuq.calibrate(np.zeros(9), np.arange(9.0))
    with pytest.raises(ValueError, match=r"coverage 0.99 needs 99 \(from 118 held-out rows.*there are 9"):
        calibration.interval(0.0, 0.99)
    assert np.isnan(jax.jit(lambda own, level: own.interval(0.0, level).upper)(calibration, 0.99))


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.9, 0.95, 0.97, 0.999])
def test_the_rows_that_are_needed_suffice(coverage):
    scores, rows = needed(coverage)
    assert scores / (scores + 1) >= coverage > (scores - 1) / scores
    assert len(split_rows(rows - 1)[1]) < scores <= len(split_rows(rows)[1])


def test_no_row_both_fits_and_scores():
    for count in range(1, 300):
        assert sorted(np.concatenate(split_rows(count))) == list(range(count))


def test_a_bad_held_out_row_raises_or_spoils_every_interval():
    y = np.where(np.arange(100) == 0, np.nan, 1.0)
    with pytest.raises(ValueError, match=r"y must be finite, but at index \[0\]"):
        tuq.calibrate(np.zeros(100), y)
    assert np.isnan(jax.jit(lambda y: tuq.calibrate(np.zeros(100), y, (1, 1)).interval(0.0).upper)(y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tuq.calibrate(np.zeros(9), np.zeros((9, 1))), "y must have shape"),
        (lambda: tuq.calibrate(np.eye(3), [0, 1, 3]), "whole numbers from 0 to 2"),
        (lambda: tuq.calibrate(np.zeros(9), np.zeros(9), (0.5, 0.5)), "sum to more than 1"),
        (lambda: tuq.calibrate(np.zeros(9), np.zeros(9), (1, np.ones(9))), "from a function"),
        (lambda: tuq.calibrate(np.zeros(9), np.zeros(9)).interval(0.0, 90), "between 0 and 1"),
        (lambda: tuq.calibrate(np.zeros(9), np.zeros(9)).prediction_set([1.0, 0.0]), "call interval"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("wild", [1, 40])
def test_wild_targets_change_neither_the_weights_nor_the_intervals(wild):
    random = np.random.default_rng(0)
    prediction, y = tuq.NormalMixture(random.normal(0, 0.1, (4, 2000)), 1.0), random.normal(0, 2, 2000)
    calibration = tuq.calibrate(prediction, np.where(random.permutation(2000) < wild, 1e4, y))
    assert calibration.decompose(prediction).total.mean() == pytest.approx(4, rel=0.1)
    assert calibration.interval(prediction, 0.5).radius.mean() == pytest.approx(2 * 0.6745, rel=0.1)


def test_a_target_of_mostly_zeros_keeps_its_variance_and_its_mean_inside_the_interval():
    y = 100.0 * (np.random.default_rng(0).uniform(size=2000) < 0.05)
    prediction = tuq.NormalMixture(np.full((4, 2000), 5.0), 1.0)
    calibration = tuq.calibrate(prediction, y)
    interval = calibration.interval(prediction)
    assert (interval.lower <= 0).all() and (interval.upper >= 5).all()
    assert calibration.decompose(prediction).total[0] == pytest.approx(y.var(), rel=0.01)


@pytest.mark.parametrize("shape", [(40,), (40, 1)])
def test_one_probability_per_row_is_not_taken_for_a_regression(shape):
    with pytest.raises(ValueError, match="two classes"):
        tuq.calibrate(np.linspace(0, 1, 40).reshape(shape), np.arange(40) > 20)
