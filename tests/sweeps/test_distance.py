import numpy as np
import pytest
from scipy import stats

import tuq
from tuq.sweeps.distance import ALL_NOISE, FORMULA, controls


def test_true_eu_is_the_divergence_and_the_rank_is_spearmans():
    random = np.random.default_rng(0)
    true, predicted = random.dirichlet(np.ones(4), (2, 200))
    divergence = stats.entropy(true, predicted, axis=1)
    epistemic = (divergence + random.uniform(size=200)).round(1)  # With ties.
    found = tuq.against_truth((true, stats.entropy(true, axis=1)), predicted, 0.5, epistemic)
    assert found["true_epistemic"] == pytest.approx(divergence.mean(), rel=1e-5)
    assert found["rank"] == pytest.approx(stats.spearmanr(epistemic, divergence).statistic, abs=1e-5)
    assert tuq.against_truth((true, np.ones(200)), predicted, 0.5, 0.1)["rank"] == 0
    with pytest.raises(ValueError, match=r"epistemic must be one number or have shape \(200,\)"):
        tuq.against_truth((true, np.ones(200)), predicted, 0.5, epistemic[:, None])
    with pytest.raises(ValueError, match="mean must have the truth's shape"):
        tuq.against_truth((true, np.ones(200)), predicted[:, 0], 0.5, 0.1)


CELLS = {  # True shares of 0.8, 0.55 and 0.2, estimated as 0.25, 0.25 and 0.4. The last cell diverged.
    "aleatoric": [3, 9, 6, np.nan],
    "epistemic": [1, 3, 4, np.nan],
    "true_aleatoric": [1, 9, 8, 1],
    "true_epistemic": [4, 11, 2, np.nan],
    "rank": [0.1, 0.2, 0.6, 0],
}


def test_the_scores_on_a_worked_example():
    factors = (3 * 1 * 8 / 6) ** (1 / 3), (4 * 11 / 3 * 2) ** (1 / 3)
    assert tuq.truth_distance(CELLS) == pytest.approx((*factors, 0.35, 1 / 3, 88 ** (1 / 3), 0.3, 1))
    assert tuq.truth_distance({name: own[3:] for name, own in CELLS.items()}).diverged == 1


def test_no_other_constant_beats_the_formula_and_all_noise_finds_no_eu():
    rows = np.array([10, 20, 70, 80])
    trivial = controls(CELLS, rows)
    best = min(tuq.truth_distance(CELLS | {"epistemic": c / rows}).epistemic_factor for c in range(1, 300))
    assert tuq.truth_distance(trivial[FORMULA]).epistemic_factor == pytest.approx(best)
    found = tuq.truth_distance(trivial[ALL_NOISE])
    assert found[:4] == pytest.approx(((5 * 20 / 9 * 10 / 8) ** (1 / 3), np.inf, 1.55 / 3, 1 / 3))
