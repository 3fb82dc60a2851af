import io
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import entropy

from tuq.cli.main import main
from tuq.prediction_files import reading, uncertainty

RANDOM = np.random.default_rng(0)
LOGITS = 2 * RANDOM.normal(size=(30, 3)) + RANDOM.normal(size=(4, 30, 3))
PROBABILITIES = softmax(LOGITS, -1)
MEANS, VARIANCES = LOGITS[..., 0], PROBABILITIES[..., 0]
LOWER, UPPER = PROBABILITIES.min(0), PROBABILITIES.max(0)
PARTS = ["aleatoric", "epistemic", "total"]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Decompose named arrays. Gives the results, or the one line of the error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tuq.cli.decompose.configure", lambda: None)

    def run(*flags, **arrays):
        name = "saved.npy" if "saved" in arrays else "saved.npz"
        np.save(name, arrays["saved"]) if "saved" in arrays else np.savez(name, **arrays)
        status, printed = main(["decompose", name, *flags]), capsys.readouterr()
        run.said = printed.err
        return printed.err.splitlines()[-1] if status else printed.out and pd.read_csv(io.StringIO(printed.out))

    return run


def assert_parts(results, aleatoric, epistemic, prefix=""):
    expected = np.stack([aleatoric, epistemic, aleatoric + epistemic], 1)
    np.testing.assert_allclose(results[[prefix + part for part in PARTS]], expected, rtol=1e-5, atol=2e-5)


def assert_bayesian(results, probabilities):
    own = entropy(probabilities, axis=-1).mean(0)
    assert_parts(results, own, entropy(probabilities.mean(0), axis=-1) - own)
    np.testing.assert_array_equal(results.prediction, probabilities.mean(0).argmax(-1))


def entropy_range(lower, upper):
    """The least entropy is at a vertex, which fills the classes in some order; the most is at a level."""
    vertices = []
    for order in itertools.permutations(range(3)):
        vertices.append(vertex := lower.copy())
        for place in order:
            vertex[:, place] = np.minimum(upper[:, place], vertex[:, place] + 1 - vertex.sum(1))
    levelled = [
        np.clip(brentq(lambda level, ends=ends: np.clip(level, *ends).sum() - 1, 0, 1), *ends)
        for ends in zip(lower, upper, strict=True)
    ]
    return entropy(vertices, axis=-1).min(0), entropy(levelled, axis=-1)


def test_members_get_both_measures_in_blocks(run, monkeypatch):
    monkeypatch.setattr(uncertainty, "_VALUES_PER_BLOCK", 12 * 8)
    results = run(saved=PROBABILITIES)
    assert list(results) == ["row", "prediction", *PARTS, *(f"credal_{part}" for part in PARTS)]
    assert results.row.tolist() == list(range(30))
    assert_bayesian(results, PROBABILITIES)
    least, most = entropy_range(LOWER, UPPER)
    assert_parts(results, least, most - least, "credal_")
    assert_parts(run(lower=LOWER, upper=UPPER), least, most - least)


def test_the_hulls_lower_entropy_is_the_surest_members(run):
    results = run("--credal", "hull", probs=PROBABILITIES)
    np.testing.assert_allclose(results.credal_aleatoric, entropy(PROBABILITIES, axis=-1).min(0), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "arrays"),
    [
        ("", {"test_logits": LOGITS, "labels": np.zeros(30)}),
        ("", {"saved": np.log(PROBABILITIES)}),
        ("", {"saved": PROBABILITIES.transpose(0, 2, 1).astype(">f4")}),
        ("", {"probs": PROBABILITIES.swapaxes(0, 1), "labels": np.zeros(30)}),
        ("--kind logits --axes rows,classes,members", {"saved": LOGITS.transpose(1, 2, 0)}),
        ("--axes members rows rows classes", {"saved": PROBABILITIES.reshape(4, 5, 6, 3)}),
        ("--arrays a b c d", dict(zip("abcd", PROBABILITIES, strict=True))),
    ],
)
def test_other_layouts_give_rows_of_members_of_classes(run, monkeypatch, flags, arrays):
    def as_read(saved, *_):
        values = softmax(saved.arrays[0], -1) if saved.kind == "logits" else saved.arrays[0]
        return pd.DataFrame({"value": values.astype(float).ravel()})

    monkeypatch.setattr(uncertainty, "uncertainty_table", as_read)
    np.testing.assert_allclose(run(*flags.split(), **arrays).value, PROBABILITIES.swapaxes(0, 1).ravel(), rtol=1e-6)


def test_each_axis_of_rows_gets_an_index(run):
    results = run("--credal", "none", "--axes", "members,rows,rows,classes", logits=LOGITS.reshape(4, 5, 6, 3))
    assert_bayesian(results, PROBABILITIES)
    assert (results.row_1 * 6 + results.row_2).tolist() == list(range(30))


def test_one_output_stands_for_two_classes(run):
    results = run("--credal", "none", "--axes", "members", "rows", logits=MEANS)
    assert_bayesian(results, softmax(np.stack([0 * MEANS, MEANS], -1), -1))


@pytest.mark.parametrize(
    "noise", [{"variances": VARIANCES}, {"sigma": VARIANCES**0.5}, {"log_var": np.log(VARIANCES)}], ids=list
)
def test_means_keep_their_precision_beside_an_offset(run, noise):
    results = run(means=1.7e9 + MEANS, **noise)
    assert_parts(results, VARIANCES.mean(0), MEANS.var(0))
    np.testing.assert_allclose(results.prediction - 1.7e9, MEANS.mean(0), atol=1e-5)


def test_bounds_on_a_mean_and_on_logits(run):
    bounds = {"lower": [1, 2], "upper": [3, 8]}
    assert_parts(run("--kind", "mean-bounds", **bounds, variances=5), np.array([5, 5]), np.array([1, 9]))
    assert run("--kind", "mean-bounds", **bounds).aleatoric.isna().all()
    results = run("--kind", "logit-bounds", "--axes", "pair", "rows", saved=[[-1, 1], [1, 2]])
    least = entropy(softmax([[0, 1], [0, 2]], -1), axis=-1)
    assert_parts(results, least, np.array([np.log(2), least[0]]) - least)
    ends = softmax([[[0, -1], [0, 1]], [[0, 1], [0, 2]]], -1)[..., 1]
    results = run("--kind", "probability-bounds", "--axes", "pair", "rows", saved=ends)
    assert_parts(results, least, np.array([np.log(2), least[0]]) - least)


@pytest.mark.parametrize(
    ("arrays", "flag"),
    [
        ({"saved": LOGITS}, "--kind"),
        ({"logits": PROBABILITIES}, "--kind"),
        ({"lower": MEANS[0], "upper": MEANS[0] + 1}, "--kind"),
        ({"saved": PROBABILITIES.swapaxes(0, 1)}, "--axes"),
        ({"saved": PROBABILITIES[:, :4]}, "--axes"),
        ({"saved": PROBABILITIES[0]}, "--axes"),
        ({"saved": np.repeat(PROBABILITIES[0, :5, None], 20, 1)}, "--axes"),
        ({"logits": LOGITS.swapaxes(1, 2)}, "--axes"),
        ({"means": MEANS.T, "variances": VARIANCES.T}, "--axes"),
        ({"probs": PROBABILITIES, "logits": LOGITS}, "--arrays"),
        ({"a": MEANS, "b": VARIANCES}, "--arrays"),
    ],
)
def test_what_is_ambiguous_asks_for_a_flag(run, arrays, flag):
    assert flag in run(**arrays)


def test_bad_values_name_their_row(run):
    broken, negative = PROBABILITIES.copy(), VARIANCES.copy()
    broken[2, 17], negative[1, 9] = 0.5, -1
    assert "row 17 " in run("--credal", "none", probs=broken)
    assert "sum to 1" in run.said
    assert "row 9 " in run(mean=MEANS, std=negative)
    assert "one shape" in run(mean=MEANS, std=negative[:, :5])
    assert "Python objects" in run(saved=np.array([None]))


def test_open_rows_are_empty_and_bracketed(run):
    members = np.random.default_rng(1).dirichlet(np.ones(40), (3, 6))
    results = run("--work-limit", "1", lower=members.min(0), upper=members.max(0))
    is_open = results.aleatoric_at_most - results.aleatoric_at_least > 1e-5
    assert is_open.any()
    assert "not certified" in run.said
    assert results.aleatoric.isna().equals(is_open)
    assert results.epistemic.isna().equals(is_open)
    assert (results.total >= results.aleatoric_at_most).all()


def test_labels_stay_text_in_the_report(run, tmp_path):
    labels = ["<b>x</b>", r"$\nonsense$", "=1+1"]
    results = run("--credal", "none", "--report", "page.html", probs=PROBABILITIES, classes=labels)
    assert set(results.prediction) == {*labels[:2], "'=1+1"}
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>" not in page
    assert page.split("<td>")[1].startswith(f"{results.epistemic.idxmax()}<")


def test_outputs_and_sizes_are_checked_first(run, monkeypatch):
    assert "never overwrites" in run("--out", "./saved.npz", probs=PROBABILITIES)
    assert "the same file" in run("--out", "a", "--report", "a", probs=PROBABILITIES)
    assert "a folder" in run("--out", ".", probs=PROBABILITIES)
    assert "cannot write" in run("--out", "saved.npz/a.csv", probs=PROBABILITIES)
    assert "not written as .json" in run("--out", "a.json", probs=PROBABILITIES)
    monkeypatch.setattr(reading, "MAX_ROWS", 29)
    assert "split the file" in run(probs=PROBABILITIES)
    monkeypatch.setattr(reading, "MAX_BYTES", 100)
    assert "use .npy" in run(probs=PROBABILITIES)
