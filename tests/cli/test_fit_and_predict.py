import functools
import io
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tuq
from tuq.cli.main import main
from tuq.data import table_model
from tuq.data.encoding import learn_encoding
from tuq.data.table_model import TableModel, fit_table, held_out_count, shortfall
from tuq.data.tables import Table
from tuq.data.target import Units, labelled

SAVED = Path(__file__).parent / "saved"
MODEL, ROWS = SAVED / "ensemble-1.tuq", SAVED / "rows.csv"


@functools.cache
def load_once(path, load=TableModel.load):
    return load(path)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Run a command in an empty folder. Gives what it printed, or the one line of its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(table_model, "_ROWS_PER_BLOCK", 4)
    monkeypatch.setattr(TableModel, "load", lambda path: load_once(path.absolute()))  # Each keeps its compiled program.
    for command in ("fit", "predict"):
        monkeypatch.setattr(f"tuq.cli.{command}.configure", lambda: None)

    def run(*arguments):
        status, printed = main(list(map(str, arguments))), capsys.readouterr()
        run.said = printed.err
        return printed.err.splitlines()[-1] if status else printed.out

    return run


def frame(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.tuq")), ids=lambda path: path.stem)
def test_models_from_earlier_processes_and_versions_predict_the_same(run, path):
    expected = pd.read_csv(path.with_suffix(".csv")).replace("=1+1", "'=1+1")
    found = frame(run("predict", path, ROWS))
    # Format 1 gave an INN's half-width as its EU, which is now in nats.
    same = [name for name in expected if path.stem != "inn-1" or name not in ("epistemic", "total")]
    pd.testing.assert_frame_equal(found[same], expected[same], rtol=1e-3, atol=1e-4)
    assert "unseen label in 1 cell ('green' in data row 4)" in run.said
    assert "column 'size': 1 cell without a number" in run.said


@pytest.fixture(scope="module")
def clock():
    """Times near 1.7e9 with noise of deviation 0.5, and an exact linear model of the first 1,500."""
    random = np.random.default_rng(0)
    x = random.uniform(size=3000)
    rows = pd.DataFrame({"x": x, "time": 1.7e9 + 20 * x + random.normal(0, 0.5, 3000)})
    table = Table(rows[:1500])
    return rows[1500:].reset_index(drop=True), *fit_table(table, learn_encoding(table, "time"), tuq.bayesian_linear())


def test_a_timestamp_keeps_its_precision_and_its_coverage(clock, monkeypatch):
    new, model, _ = clock
    monkeypatch.setattr(table_model, "_ROWS_PER_BLOCK", 256)
    monkeypatch.setattr(table_model, "_FEATURES_PER_CHUNK", 600)
    results = model.predict(Table(new), 0.8)
    assert list(results) == ["prediction", "aleatoric", "epistemic", "total", "lower", "upper"]
    assert np.abs(results.prediction - 1.7e9 - 20 * new.x).max() < 0.1
    assert results.total.mean() == pytest.approx(0.25, rel=0.2)
    assert new.time.between(results.lower, results.upper).mean() == pytest.approx(0.8, abs=0.06)


def test_the_held_out_scores_are_in_the_targets_units(clock):
    table = Table(clock[0].assign(time=(clock[0].time - 1.7e9) * 1e9))
    _, quality = fit_table(table, learn_encoding(table, "time"), clock[1].saved.model)
    truth = {"rmse": 0.5e9, "baseline": 20e9 / 12**0.5, "width": 2 * 1.645 * 0.5e9, "coverage": 0.9, "rows": 300}
    assert {name: quality[name] for name in truth} == pytest.approx(truth, rel=0.12)
    assert quality["nll"] == pytest.approx(scipy.stats.norm(0, 0.5e9).entropy(), abs=0.15)


def test_a_model_is_calibrated_on_rows_that_it_did_not_train_on():
    def predict(state, x):
        return tuq.NormalMixture((x == state[None, :]).any(1)[None] * 1000.0, 1.0)  # Far off on a row that it saw.

    table = Table(pd.DataFrame({"x": np.arange(60) + 0.5, "y": np.sin(np.arange(60))}))
    model, quality = fit_table(table, learn_encoding(table, "y"), (lambda key, x, y, mask: jnp.array(x[:, 0]), predict))
    assert (len(model.saved.state), quality["rows"]) == (41, 19)
    assert quality["rmse"] < 1


def test_a_small_table_says_how_many_rows_the_coverage_needs(run, monkeypatch):
    small = {"members": 1, "backbone": tuq.MLP((), waves=0), "training": tuq.Training(steps=20)}
    monkeypatch.setattr(table_model, "build", functools.partial(table_model.build, **small))
    Path("few.data").write_text("".join(f"{10 * (row % 2 + 1)} {row % 2 + row / 100} {row % 3}\n" for row in range(12)))
    assert "Accuracy" in run("fit", "few.data", "--target", 1, "--model", "ensemble", "--out", "model.tuq")
    assert "at least 27 rows" in run.said
    assert "at least 27 rows; this one allows --coverage 0.8" in run("predict", "model.tuq", "few.data")
    results = frame(run("predict", "model.tuq", "few.data", "--coverage", "80%"))
    assert set(results.prediction) <= {10, 20}
    assert all(str(row.prediction) in row.prediction_set for row in results.itertuples())
    Path("moved.data").write_text("0.5 1\n0.7 2\n")
    assert "matched by place" in run("predict", "model.tuq", "moved.data", "--coverage", 0.8)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.95, 0.99])
def test_the_rows_that_are_asked_for_are_the_fewest_that_suffice(coverage):
    rows = int(shortfall(0, coverage, True).split("at least ")[1].split()[0])
    for held, suffices in ((held_out_count(rows), True), (held_out_count(rows - 1), False)):
        assert (held / (held + 1) >= coverage) == suffices


def test_other_spellings_of_a_table_give_the_same_predictions(run):
    text = "\ufeffNew rows\r\n\r\nNote; COLOUR ;Size\r\na;red;-1,25\r\n;;\r\nb;blue;0,1\r\nc;red;1,5\r\nd;green;\r\n"
    Path("messy.csv").write_bytes(text.encode())
    assert run("predict", MODEL, "messy.csv") == run("predict", MODEL, ROWS)


def test_the_report_counts_rows_from_one(run, monkeypatch):
    shown = []
    monkeypatch.setattr("tuq.report.uncertain_rows.write_report", lambda path, name, rows, notes: shown.append(rows))
    results = frame(run("predict", MODEL, ROWS, "--report", "page.html"))
    pd.testing.assert_frame_equal(shown[0], results.assign(row=[1, 2, 3, 4])[["row", *results]], check_dtype=False)


def test_a_row_beyond_float32_is_empty_and_named(run):
    Path("far.csv").write_text("size,colour\n1,red\n1e300,red\n")
    assert frame(run("predict", MODEL, "far.csv")).isna().sum(axis=1).tolist() == [0, 6]
    assert "first data row 2" in run.said


def test_errors_take_one_line(run, monkeypatch):
    Path("table.csv").write_text("size,y\n" + "".join(f"{row}.5,{row}.25\n" for row in range(10)))
    Path("short.tuq").write_bytes(MODEL.read_bytes()[:-30])
    tuq.save("arrays.tuq", *tuq.load(MODEL))
    assert "no column 'colour'" in run("predict", MODEL, "table.csv")
    assert "cut short" in run("predict", "short.tuq", ROWS)
    assert "not a model" in run("predict", ROWS, MODEL)
    assert "knows no columns" in run("predict", "arrays.tuq", ROWS)
    assert "never overwrites" in run("predict", "short.tuq", ROWS, "--out", "short.tuq")
    assert "never overwrites" in run("fit", "table.csv", "--target", "y", "--out", "table.csv")
    assert "rsnn predicts classes" in run("fit", "table.csv", "--target", "y", "--model", "rsnn")
    assert "needs 6 rows" in run("fit", ROWS, "--target", "size")
    monkeypatch.setattr(table_model, "MAX_FEATURE_CELLS", 9)
    assert "a sample of the rows" in run("fit", "table.csv", "--target", "y")


@pytest.mark.parametrize("y", [[1e-30, 2e-30, 4e-30], [1e25, 3e25, 9e25], [1e12, 1e12 + 1, 1e12 + 3], [5.0] * 3])
def test_any_unit_survives_float32(y):
    units = Units.of(np.array(y), dates=False)
    seen = units.to_model(np.array(y)).astype(np.float32)
    np.testing.assert_allclose(units.value(seen), y, rtol=0, atol=1e-6 * np.ptp(y))
    np.testing.assert_allclose(units.variance(seen.var()), np.var(y), rtol=1e-5)


def test_dates_and_mixed_labels_come_back_as_they_were():
    units = Units.of(np.array([19723.0, 19724.5]), dates=True)
    assert str(units.value(units.to_model(np.array([19724.5])))[0]) == "2024-01-02T12:00:00.000"
    assert list(labelled(np.array([1, 0]), [1, "many"])) == ["many", "1"]


@pytest.mark.parametrize("group", [None, "patient"])
def test_neither_copies_nor_a_groups_rows_both_train_and_calibrate(group):
    def predict(state, x):
        return tuq.NormalMixture((x[:, :1].round() == state[None, :]).any(1)[None] * 1000.0, 1.0)

    patients = np.arange(180) % 60
    rows = pd.DataFrame({"x": patients + 0.1, "y": np.sin(patients)})
    table = Table(rows.assign(patient=patients, y=np.sin(np.arange(180))) if group else rows)
    model = (lambda key, x, y, mask: jnp.array(x[:, 0]).round(), predict)  # Far off for a patient that it saw.
    _, quality = fit_table(table, learn_encoding(table, "y", group=group), model)
    assert quality["rows"] == (36 if group else 19) and quality["rmse"] < 1


@pytest.mark.filterwarnings("default")
def test_a_models_warning_is_a_plain_note(run, monkeypatch):
    monkeypatch.setattr("tuq.cli.fit.run", lambda options: warnings.warn("not converged", RuntimeWarning, stacklevel=1))
    run("fit", ROWS, "--target", "size")
    assert run.said == "not converged\n"
