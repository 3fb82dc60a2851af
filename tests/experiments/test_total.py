import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tuq
from tuq.cli.main import main
from tuq.datasets.source import Splits
from tuq.experiments.total import Plan, Settings, compare_totals
from tuq.experiments.total.baselines import baseline_networks, clear, widened
from tuq.experiments.total.candidates import Targets, score_totals
from tuq.experiments.total.findings import change, only
from tuq.experiments.total.report import total_report
from tuq.measures.held_out import Rows
from tuq.measures.imprecise import CredalPrediction, IntervalLogits, contaminate

random = np.random.default_rng(0)
X = random.uniform(0, 1, (3000, 1))
Y = random.normal(size=3000) * (0.05 + 2 * X[:, 0] ** 2)


class Misweighted:
    """The true variance is its EU. Its AU is a constant that swamps that."""

    def fit(self, key, x, y, mask):
        return None

    def predict(self, state, x):
        spread = 0.05 + 2 * (x[:, 0] - x.min()) ** 2
        return tuq.NormalMixture(jnp.stack([-spread, spread]), 10.0)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    models = {"mine": Misweighted()} | baseline_networks(0.9, training=tuq.Training(steps=200), backbone=tuq.MLP((8,)))
    splits = Splits.of(tuq.Dataset("fan", "y", tuq.Regression(), X, Y), None, 4)
    settings = Settings(noise=(0, 0.1), removed=(0, 0.5), out=tmp_path_factory.mktemp("total"))
    return compare_totals(settings, models, Plan.of(settings, splits), np.arange(4))


def test_every_method_covers_and_calibrated_weights_repair_a_poor_sum(results):
    means = results.groupby("total").mean(numeric_only=True)
    expected = {"sum", "sensitivity_rule", "ensemble_rule", "calibrated", "clear", "split_conformal", "cqr"}
    assert set(means.index) == expected
    assert len(results) == len(expected) * 16
    np.testing.assert_allclose(means["coverage"], 0.9, atol=0.035)
    assert means["width"][["calibrated", "clear", "cqr"]].max() < 0.85 * means["width"]["split_conformal"]
    gaps = means["coverage_quiet"] - means["coverage_noisy"]
    assert abs(gaps["calibrated"]) < 0.6 * gaps["sum"]


def test_the_report_opens_with_the_verdict(results, tmp_path):
    verdict = total_report(results, {"coverage": 0.9}).publish(tmp_path)[0]
    assert verdict.startswith("In regression, the largest clear gain in interval score comes from calibrated weights")
    assert "largest clear gain" in (tmp_path / "report.html").read_text().partition("<h2>")[0]
    assert len(pd.read_csv(tmp_path / "results.csv")) == len(results)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["format_version"] == 2
    assert summary["change_from_sum"]["regression"]["nll"]["calibrated"]["upper"] < 0


def test_changes_are_paired_by_split(results):
    own, plain = (only(results, total=name, noise=0.0, removed=0.0) for name in ("calibrated", "sum"))
    expected = stats.ttest_rel(own["width"], plain["width"]).confidence_interval()
    np.testing.assert_allclose(change(own, plain, "width")[1:], np.array(expected) / plain["width"].mean(), rtol=1e-4)


def test_each_classifier_gets_its_own_rules():
    y = random.integers(0, 3, 2000)
    members = tuq.CategoricalMixture(random.normal(size=(2, 2000, 3)) + 2 * np.eye(3)[y])
    box = IntervalLogits(tuq.CategoricalMixture(members.logits[:1]), random.uniform(size=(2000, 3)))
    credal = CredalPrediction(tuq.CredalSet.from_members(members.probabilities))
    predictions = {"contnn": contaminate(members, box, 0.5), "crednn": credal}
    scores = jax.jit(lambda own: score_totals(own, {}, Targets(1000, 0.9, jnp.asarray(y), 1.0, {})))(predictions)
    scores = {(model, total): own for model in scores for total, own in scores[model].items()}
    common = {(model, total) for model in predictions for total in ("sum", "calibrated", "probabilities")}
    assert set(scores) == common | {("contnn", "inn_rule"), ("contnn", "fitted_bnn_weight"), ("crednn", "crednn_rule")}
    np.testing.assert_allclose([own["coverage"] for own in scores.values()], 0.9, atol=0.04)


def test_the_published_methods_on_worked_examples():
    interval = widened(np.tile([-1.0, 2.0], (9, 1)), np.arange(9.0), np.array([[0.0, 1.0]]), 0.8)
    assert (interval.lower, interval.upper) == (-5, 6)
    spread = np.linspace(0, 1, 19)
    rows = Rows(np.zeros(19), tuq.Decomposition(np.ones(19), spread**2), 2 * (1 + 10 * spread), None, False)
    np.testing.assert_allclose(jax.jit(lambda own: clear(own, own, 0.9))(rows).upper, rows.y, rtol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--coverage", "90"], "between 0 and 1"),
        (["--coverage", "0.999"], "too few rows: coverage 0.999 needs"),
        (["--target", "y"], "need a TABLE"),
    ],
)
def test_the_command_refuses_before_it_fits(flags, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tuq.cli.experiment.configure", lambda **_: None)
    assert main(["total", "--out", str(tmp_path), *flags]) == 1
    assert message in capsys.readouterr().err


def test_the_quantile_network_leaves_equal_tails():
    network, y = baseline_networks(0.8)["quantile"], jnp.linspace(0, 1, 1001)[:, None]
    slopes = jax.grad(lambda ends: network.loss(ends, y))(jnp.array([[0.1, 0.9]]))
    np.testing.assert_allclose(slopes, 0, atol=1e-3)
