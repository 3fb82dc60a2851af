import numpy as np
import pytest
from scipy import stats

import tuq
from tuq.datasets.dataset import EMBEDDED
from tuq.datasets.truths import TRUTHS


@pytest.mark.parametrize("name", TRUTHS)
def test_the_targets_bear_out_the_stated_truth(name):
    problem = TRUTHS[name]
    for level in problem.levels:
        sample = problem.sample(1, 20_000, level)
        for rows in np.array_split(np.argsort(sample.aleatoric, kind="stable"), 2):  # The quiet half, then the loud.
            y, mean, aleatoric = sample.y[rows], sample.mean[rows], sample.aleatoric[rows]
            if isinstance(problem.task, tuq.Classification):
                np.testing.assert_allclose(np.eye(problem.task.num_classes)[y].mean(0), mean.mean(0), atol=0.02)
                np.testing.assert_allclose(aleatoric, stats.entropy(mean, axis=1), atol=1e-9)
                assert -np.log(mean[np.arange(len(y)), y]).mean() == pytest.approx(aleatoric.mean(), abs=0.025)
            else:
                assert np.mean(y - mean) == pytest.approx(0, abs=0.05 * level)
                assert np.mean((y - mean) ** 2) == pytest.approx(aleatoric.mean(), rel=0.12)
        if isinstance(problem.task, tuq.Regression):
            assert (sample.mean.std(), sample.aleatoric.mean() ** 0.5) == pytest.approx((1, level), rel=0.04)


def test_the_halves_share_no_problem_and_each_has_both_tasks():
    halves = tuq.known_problems(), tuq.known_problems(tuning=True)
    assert not halves[0].keys() & halves[1].keys() and "wave" in halves[1]
    assert [sum(own.task == tuq.Regression() for own in half.values()) / len(half) for half in halves] == [0.5, 0.5]


@pytest.mark.parametrize("name", ["wave", "stairs"])
def test_the_truth_of_embedded_data_follows_its_rows_through_a_split(name):
    problem = EMBEDDED[name]().split(seed=3)
    assert np.mean((problem.y_test - problem.truth.mean) ** 2 / problem.truth.aleatoric) == pytest.approx(1, abs=0.25)


def test_a_bad_truth_is_named():
    x = np.arange(20.0)
    with pytest.raises(ValueError, match=r"truth must have shapes \(20, 2\) and \(20,\)"):
        tuq.Problem.split(tuq.Classification(2), x, x % 2, truth=(x, x))
    with pytest.raises(ValueError, match="true AU must be finite and not negative"):
        tuq.Problem.split(tuq.Regression(), x, x, truth=(x, -x))
    with pytest.raises(ValueError, match="level must be positive"):
        TRUTHS["wave"].sample(0, 10, 0)
