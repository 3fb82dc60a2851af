import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tuq
from tuq.cli.main import main
from tuq.experiments.truth import Settings, draws

PLANE = tuq.KnownProblem("a plane", lambda random, rows: random.normal(size=(rows, 20)), lambda x: x.sum(0))
COIN = tuq.KnownProblem("a coin", lambda random, rows: random.normal(size=(rows, 1)), lambda x: [0 * x[0], x[0] ** 0])


def model_for(task):
    """The exact posterior of a plane, or two guesses at a coin that take no notice of the rows."""
    if task == tuq.Regression():
        return tuq.bayesian_linear()
    return lambda key, x, y, mask: 0, lambda _, x: jnp.array([[[0.4, 0.6]], [[0.6, 0.4]]]).repeat(len(x), 1)


def test_an_exact_posterior_is_near_the_truth_and_a_stopped_run_goes_on(tmp_path):
    settings = {"problems": {"plane": PLANE, "<coin>": COIN}, "rows": [100, 400], "seeds": 4}
    found = tuq.truth_report({"mine": model_for}, tmp_path, **settings)
    results, summary = pd.read_csv(tmp_path / "results.csv"), json.loads((tmp_path / "summary.json").read_text())
    plane, coin = (results[results["problem"] == name] for name in settings["problems"])
    assert len(plane) == len(coin) == 16 and set(coin["noise"]) == {0.2, 0.7}
    np.testing.assert_allclose(plane["true_aleatoric"], plane["noise"] ** 2, rtol=1e-5)
    np.testing.assert_allclose(plane["epistemic"] / plane["aleatoric"], 21 / (plane["rows"] - 22), rtol=0.15)
    np.testing.assert_allclose(coin["true_aleatoric"] + coin["true_epistemic"], np.log(2), rtol=1e-4)
    exact, formula, all_noise = summary["distances"]["regression"].values()
    assert exact["aleatoric_factor"] < 1.2 and exact["epistemic_factor"] < 1.5 < 3 < formula["epistemic_factor"]
    assert exact["wrong_verdicts"] == 0 and exact["share_miss"] < all_noise["share_miss"] / 2
    assert found[0].startswith(f"In regression, for mine, AU is off by a factor of {exact['aleatoric_factor']:.2f}")
    assert "&lt;coin&gt;" in (tmp_path / "report.html").read_text()

    lost, *kept = tmp_path.glob("sweeps/*/cells-*")
    lost.unlink()
    times = [path.stat().st_mtime_ns for path in kept]
    assert tuq.truth_report({"mine": model_for}, tmp_path, **settings) == found
    assert lost.exists() and [path.stat().st_mtime_ns for path in kept] == times


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--problems waves", "problems must list some of wave, friedman"),
        ("--task both", "task must be regression or classification"),
        ("--rows 100 1", "each of rows must be a whole number of at least 2"),
        ("--noise 0", "level must be positive"),
        ("--seeds 0", "seeds must be"),
        ("--tuning --task regression --models crednn", "no model suits"),
    ],
)
def test_the_command_refuses_before_it_fits(flags, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tuq.cli.experiment.configure", lambda **_: None)
    assert main(["truth", "--out", str(tmp_path), *flags.split()]) == 1
    assert message in capsys.readouterr().err


def test_no_two_seeds_or_sides_share_a_row():
    samples = [sample for *_, train, test in draws(Settings(noise=[0.1], seeds=3), PLANE) for sample in (train, test)]
    assert len({sample.x[0, 0] for sample in samples}) == 6
