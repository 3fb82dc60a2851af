import json

import numpy as np
import pandas as pd
import pytest

from tuq.cli.main import main
from tuq.data.encoding import learn_encoding
from tuq.data.tables import Table
from tuq.datasets.dataset import from_table

RANDOM = np.random.default_rng(0)
KINDS = np.arange(150) % 3
BLOBS = pd.DataFrame(4 * np.eye(3)[KINDS] + RANDOM.normal(0, 0.3, (150, 3)), columns=list("abc"))
BLOBS["Kind"] = np.array(["ash", "elm", "oak"])[KINDS]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    BLOBS.to_csv("trees.csv", sep=";", decimal=",", index=False)
    return "trees.csv"


def test_dependency_on_a_users_table(table, capsys):
    flags = "--target kind --out out --models Ensemble --noise 0,0.5 --removed 0 0.5 --seeds 2"
    assert main(["dependency", table, *flags.split()]) == 0
    printed = capsys.readouterr()
    assert "classification among 3 classes" in printed.err and "8/8" in printed.err
    assert "report.html" in printed.out
    aleatoric = pd.read_csv("out/results.csv").groupby("noise")["aleatoric"].mean()
    assert aleatoric[0] < 0.2 and aleatoric[0.5] > 0.6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv --target y", "absent.csv: no such file"),
        ("trees.csv --target kinds", "no column 'kinds'; the nearest are 'Kind'"),
        ("trees.csv", "name the column to predict with --target"),
        ("trees.csv --target kind --removed 0.99", "too few rows"),
        ("trees.csv --target kind --noise 0 20", "noise is a share of the labels"),
        ("trees.csv --target a --models crednn", "Classification"),
        ("trees.csv --target a --out trees.csv/out", "cannot write"),
        ("--target kind", "need a TABLE"),
        ("--processes 2", "go together"),
    ],
)
def test_bad_input_gets_one_line(table, capsys, arguments, message):
    assert main(["dependency", *arguments.split()]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("tuq: error: ") and message in last


def test_results_never_overwrite_the_table(table, capsys):
    BLOBS.to_csv("results.csv", index=False)
    assert main(["dependency", "results.csv", "--target", "kind", "--out", "."]) == 1
    assert "never overwrites" in capsys.readouterr().err


def test_ood_finds_a_distant_class(table):
    assert main(["ood", table, "--target", "kind", "--out", "out", "--models", "inn", "--steps", "100"]) == 0
    results = pd.read_csv("out/results.csv")
    assert len(results) == 2 * 3 * 2
    assert (results["auroc"] > 0.99).all()
    assert (results.query("noise == 0")["accuracy"] == 1).all()


def test_uci_uses_the_given_splits_and_counts_repeats(tmp_path):
    x = RANDOM.normal(size=200)
    rows = pd.DataFrame({"x": x, "y": x + RANDOM.normal(0, 0.5, 200)})
    pd.concat([rows, rows[:10]]).to_csv(tmp_path / "line.csv", index=False)
    np.savez(tmp_path / "test_indices.npz", line=np.arange(80).reshape(2, 40))
    assert main(["uci", str(tmp_path), "--models", "ensemble", "--out", str(tmp_path / "out")]) == 0
    assert pd.read_csv(tmp_path / "out/results.csv")["repeated"].tolist() == [0.25, 0]
    (means,) = json.loads((tmp_path / "out/summary.json").read_text())["means"]
    assert means["rmse"] == pytest.approx(0.5, rel=0.25)
    assert means["nll"] == pytest.approx(np.log(0.5 * np.sqrt(2 * np.pi * np.e)), abs=0.25)


def test_a_targets_offset_costs_no_detail():
    table = Table(BLOBS.assign(a=BLOBS["a"] + 1.7e9))
    data = from_table("trees", table, learn_encoding(table, "a"))
    np.testing.assert_allclose(np.diff(data.y.astype(np.float32)), np.diff(BLOBS["a"]), atol=1e-5)
    assert data.target.startswith("a − 17000000")


@pytest.mark.parametrize(("command", "name"), [("uci", "test_indices.npz"), ("ood", "train-images-idx3-ubyte.gz")])
def test_a_file_that_is_cut_short_gets_one_line(table, tmp_path, capsys, command, name):
    (tmp_path / name).write_bytes(b"PK\x03\x04" if command == "uci" else b"\x1f\x8b\x08")
    assert main([command, "."]) == 1
    assert f"{name} is cut short" in capsys.readouterr().err


def test_a_list_needs_a_value(capsys):
    with pytest.raises(SystemExit):
        main(["ood", "--noise", ","])
    assert "--noise: expected at least one value" in capsys.readouterr().err
