import dataclasses
import errno
import json
import os
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tuq
from tuq.cli.main import main
from tuq.experiments.dependency import Settings, stored_sweep
from tuq.experiments.dependency.report import findings
from tuq.experiments.dependency.results import Results
from tuq.sweeps.store import Store

X = np.random.default_rng(0).normal(size=(400, 1))
DATA = tuq.Dataset("<b>x</b> $x$", "$\\broken$", tuq.Regression(), X, 2 * X[:, 0])
KNOWN = dataclasses.replace(DATA, truth=(DATA.y, np.zeros(400)))
GRID = tuq.Grid([0.1, 0.5], [0, 0.8], seeds=3)


def own_model(spread=1.0):
    """AU is the residual variance and EU falls with the rows alone."""

    def fit(key, x, y, mask):
        return jnp.var(y - 2 * x[:, 0], where=mask), spread / mask.sum()

    return fit, lambda state, x: tuq.NormalMixture(2 * x.T + jnp.sqrt(state[1]) * jnp.array([[-1], [1]]), state[0])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    return out, tuq.dependency_report(DATA, {"=own": own_model()}, out, GRID)


@pytest.fixture
def undrawn(monkeypatch):
    """Rendering the figures is most of a report's time."""
    monkeypatch.setattr("tuq.report.page._saved", lambda *_: b"")


@pytest.fixture
def copied(finished, tmp_path, undrawn):
    return shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_files_hold_the_sweep(finished):
    out, found = finished
    table, summary = pd.read_csv(out / "results.csv"), json.loads((out / "summary.json").read_text())
    assert len(table) == len(pd.read_csv(out / "reference.csv")) == GRID.size
    np.testing.assert_allclose(table["epistemic"], 1 / table["removed"].map({0: 320, 0.8: 64}), rtol=1e-3)
    np.testing.assert_allclose(table["total"], table["aleatoric"] + table["epistemic"], rtol=1e-5)
    assert summary["format_version"] == 2 and summary["versions"]["jax"] and summary["device"]["platform"]
    assert summary["models"]["=own"]["epistemic_leak"]["upper"] < 1e-4 < summary["reference"]["epistemic_leak"]["lower"]
    assert "EU by 5;" in found[1]


def test_without_the_truth_au_is_held_to_the_added_noise_and_the_total_to_the_test_loss(finished):
    out, found = finished
    table, checks = pd.read_csv(out / "results.csv"), json.loads((out / "summary.json").read_text())["checks"]["=own"]
    variance = tuq.Problem.split(DATA.task, DATA.x, DATA.y).y.var()
    np.testing.assert_allclose(table["added_noise"], table["noise"] ** 2 * variance, rtol=1e-4)
    total = np.exp(np.log(table["total"] / table["noisy_error"] ** 2).abs().mean())
    assert checks["total_factor"] == pytest.approx(total, rel=1e-4) and f"a factor of {total:.2f} for =own" in found[0]
    assert 1 <= checks["aleatoric_factor"] < 1.15 and checks["noise_found"] == pytest.approx(1, abs=0.15)
    results = Results.of(Store.open(out, "dependency"))
    for times in (1 / 3, 3):
        wrong = results.scores["=own"]._replace(aleatoric=times * results.scores["=own"].aleatoric)
        found = dataclasses.replace(results, scores=results.scores | {"=own": wrong}).checks["=own"]
        assert (found.aleatoric_factor, found.noise_found) == pytest.approx((3, times), rel=0.2)


def test_with_the_truth_the_report_leads_with_the_distance_from_it(tmp_path, undrawn):
    def biased(bias):
        fit, predict = own_model()
        return fit, lambda state, x: predict((state[0], 0.04), x + bias / 2)

    found = tuq.dependency_report(KNOWN, {"far": biased(0.6), "near": biased(0.2)}, tmp_path, GRID)
    assert found[0].startswith("near is closest to the truth: AU is off by a factor of 1.") and "EU by 1.00" in found[0]
    distances = json.loads((tmp_path / "summary.json").read_text())["distances"]
    assert distances["far"]["epistemic_factor"] == pytest.approx(9, rel=1e-3)
    assert distances["EU = c / rows"]["epistemic_factor"] == pytest.approx(5**0.5, rel=1e-3)
    assert "True EU&#39;s leak" in (tmp_path / "report.html").read_text()


def test_the_page_is_self_contained_and_text_stays_text(finished):
    out, _ = finished
    page = (out / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == len(list(out.glob("figures/*.pdf"))) == 4
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page
    assert set(pd.read_csv(out / "results.csv")["model"]) == {"'=own"}


def test_a_stopped_sweep_goes_on_to_the_same_results(copied):
    whole, blocks = (copied / "results.csv").read_bytes(), sorted(copied.glob("sweeps/*/cells-*.npz"))
    for path in (*blocks[1::2], copied / "results.csv"):
        path.unlink()
    with pytest.raises(ValueError, match="run the same sweep again"):
        Store.open(copied, "dependency").scores()
    kept = [path.stat().st_mtime_ns for path in blocks[::2]]
    tuq.dependency_report(DATA, {"=own": own_model()}, copied, GRID)
    assert (copied / "results.csv").read_bytes() == whole
    assert [path.stat().st_mtime_ns for path in blocks[::2]] == kept


def test_another_model_under_the_same_name_is_not_mixed_in_and_loses_nothing(copied, caplog):
    earlier, before = Store.open(copied, "dependency").folder, pd.read_csv(copied / "results.csv")
    tuq.dependency_report(DATA, {"=own": own_model(spread=2.0)}, copied, GRID)
    assert "differs in the computation (the code or the settings of a model)" in caplog.text
    np.testing.assert_allclose(pd.read_csv(copied / "results.csv")["epistemic"], 2 * before["epistemic"], rtol=1e-3)
    pd.testing.assert_frame_equal(pd.read_csv(earlier / "results.csv"), before)


@pytest.mark.parametrize(
    ("data", "grid", "said"),
    [
        (DATA, dataclasses.replace(GRID, seeds=1), "differs in seeds (3 there, 1 here)\n"),
        (dataclasses.replace(DATA, y=DATA.y + 1), GRID, "differs in the values in the data\n"),
    ],
)
def test_what_differs_from_an_earlier_sweep_is_said(copied, caplog, data, grid, said):
    stored_sweep(data, Settings(models={"=own": own_model()}, out=copied, **vars(grid)))
    assert said in caplog.text


def test_a_full_disk_is_named_and_leaves_earlier_results_whole(copied, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(copied)
    monkeypatch.setattr(os, "fsync", full)
    assert main(["redraw", str(copied)]) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert contents(copied) == before


def test_a_report_is_redrawn_without_training(finished, tmp_path, capsys):
    copied = shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    page = (copied / "report.html").read_bytes()
    (copied / "report.html").unlink()
    assert main(["redraw", str(copied)]) == 0
    assert (copied / "report.html").read_bytes() == page
    (copied / "summary.json").write_text('{"format_version": 3}')
    assert main(["redraw", str(copied)]) == 1
    assert "upgrade tuq" in capsys.readouterr().err


def test_a_sweep_stored_in_format_1_opens(tmp_path, undrawn):
    """The folder is what tuq 0.1 stored for ``own_model`` on ``GRID``, with its tables. It never changes."""
    stored = Path(__file__).parent / "sweep-1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.csv"))
    assert main(["redraw", str(tmp_path)]) == 0
    for name in ("results.csv", "reference.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(stored / name))


def test_the_findings_follow_the_results(finished):
    results = Results.of(Store.open(finished[0], "dependency"))
    own = results.scores["=own"]
    diverged = np.arange(GRID.size).reshape(GRID.shape) == 0
    swapped = own._replace(aleatoric=own.epistemic, epistemic=own.aleatoric, diverged=diverged)
    found = findings(dataclasses.replace(results, scores={"swapped": swapped}))
    assert "EU's leak is 100% for swapped" in found[-2]
    assert "1 of 12 cells diverged" in found[-1]


def test_going_on_clears_drafts_and_spares_what_is_not_its_own(copied):
    folder = Store.open(copied, "dependency").folder
    drafts = [folder / ".cells-0000003.npz.77.part", copied / ".report.html.77.part"]
    others = [copied / "reference.csv", copied / ".notes.77.part", folder.with_name("damaged") / "record.json"]
    for path in drafts + others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    tuq.dependency_report(DATA, {"=own": own_model()}, copied, GRID)
    assert not any(path.exists() for path in drafts)
    assert [path.read_text() for path in others] == ["mine"] * 3


def test_a_constant_target_is_refused(tmp_path):
    with pytest.raises(ValueError, match="the target is constant"):
        tuq.dependency_report(dataclasses.replace(DATA, y=np.full(400, 3.0)), {"own": own_model()}, tmp_path, GRID)


def test_models_that_differ_only_in_arrays_they_close_over_are_stored_apart(tmp_path):
    def stored(weights):
        key = jax.random.key(0)
        fit = jax.jit(lambda _, x, y, mask: (jax.random.choice(key, weights), 1.0))
        models = {"own": (fit, own_model()[1])}
        return stored_sweep(DATA, Settings(models=models, noise=[0.1], removed=[0], seeds=1, out=tmp_path))

    first, second = (stored(jnp.full(3000, value)).scores()["own"]["aleatoric"].item() for value in (1.0, 2.0))
    assert (first, second) == pytest.approx((1, 2))
