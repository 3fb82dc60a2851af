"""No experiment tests on a row that it trained or calibrated on, nor on a copy of one or on its group."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tuq
from tuq.datasets.source import Source, Splits
from tuq.experiments import dependency, total, uci

RANDOM = np.random.default_rng(0)
PATIENTS = RANDOM.integers(60, size=400)
ROWS = pd.DataFrame({"x": PATIENTS + RANDOM.uniform(0, 0.5, 400), "y": RANDOM.normal(size=400)})


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "thrice.csv"
    pd.concat([ROWS.assign(patient=[f"p{number}" for number in PATIENTS])] * 3).to_csv(path, index=False)
    return path


def assert_apart(kind, *sides):
    assert not any(set(kind(first)) & set(kind(second)) for first, second in itertools.combinations(sides, 2))


@pytest.mark.parametrize("group", [None, "patient"])
def test_copies_and_groups_stay_on_one_side(table, group):
    data = Source(table, target="y", group=group, drop=[] if group else ["patient"]).dataset()
    assert "800 of the rows are exact copies" in data.notes[-1]
    kind = (lambda x: np.asarray(x)[:, 0].astype(int)) if group else (lambda x: np.asarray(x)[:, 0])
    problem, plan = data.split(seed=1), total.Plan.of(total.Settings(), Splits.of(data))
    assert len(problem.y) + len(problem.y_test) == 400 and plan.fit.shape[1] > 260
    assert_apart(kind, problem.x, problem.x_test)
    for sides in zip(plan.fit, plan.held, plan.test, strict=True):
        assert_apart(kind, *(data.x[side] for side in sides))


def test_given_splits_lose_their_copies_where_coverage_is_measured(table):
    data = Source(table, target="y", drop=["patient"]).dataset()
    plan = total.Plan.of(total.Settings(), Splits.of(data, RANDOM.permutation(1200).reshape(6, 200)))
    assert plan.test.shape[1] > 40
    for sides in zip(plan.fit, plan.held, plan.test, strict=True):
        assert_apart(np.ravel, *(data.x[side] for side in sides))


def test_a_model_gets_the_groups_of_its_own_rows(tmp_path):
    def fit(key, x, y, mask, groups):
        return jnp.sum((groups[:, None] == groups[None]) != (jnp.floor(x) == jnp.floor(x.T)))

    models = {"own": (fit, lambda wrong, x: tuq.NormalMixture(wrong + 0 * x.T, 1.0))}
    data = tuq.Dataset("visits", "y", tuq.Regression(), ROWS[["x"]].to_numpy(), ROWS["y"].to_numpy(), groups=PATIENTS)
    settings = dependency.Settings(models=models, noise=[0], removed=[0], seeds=1, out=tmp_path)
    assert dependency.stored_sweep(data, settings).scores()["own"]["error"] == pytest.approx(1, abs=0.2)
    splits = Splits.of(dataclasses.replace(data, y=0 * data.y), count=2)
    assert (uci.score_splits(uci.Settings(models=models, out=tmp_path), splits)["rmse"] == 0).all()


def test_traced_rows_split_alike_and_copies_among_them_give_nan():
    def x_test(rows):
        return tuq.Problem.split(tuq.Regression(), rows[:, :1], rows[:, 1]).x_test

    rows = ROWS.to_numpy("float32")
    np.testing.assert_array_equal(jax.jit(x_test)(rows), x_test(rows))
    assert np.isnan(jax.jit(x_test)(np.tile(rows[:200], (2, 1)))).all()


def test_a_folder_may_hold_packed_tables(tmp_path):
    ROWS.to_csv(tmp_path / "v1.2.csv.gz", index=False)
    np.savez(tmp_path / "test_indices.npz", **{"v1.2": [[3, 5]]})
    (splits,) = Source(tmp_path).suite()
    assert (splits.dataset.name, splits.test.tolist()) == ("v1.2", [[3, 5]])


def test_the_columns_of_test_rows_are_matched_by_name():
    problem = tuq.Problem(tuq.Regression(), ROWS, ROWS["y"], ROWS[["y", "x"]], ROWS["y"])
    np.testing.assert_array_equal(problem.x_test, problem.x)
