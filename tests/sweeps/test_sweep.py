import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import tuq
from tuq.measures.imprecise import IntervalNormal
from tuq.sweeps.grid import Cell
from tuq.sweeps.sweep import disturb, grid_runner, run_cell

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(5000, 1))
LINE = tuq.Problem.split(tuq.Regression(), X, 2 * X[:, 0])
GRID = tuq.Grid(noise=[0.1, 0.5], removed=[0, 0.5, 0.9], seeds=3)


def constant_fit(key, x, y, mask):
    return jnp.mean(y, where=mask), jnp.var(y, where=mask), mask.sum()


def constant_predict(state, x):
    mean, variance, rows = state
    means = mean + jnp.sqrt(variance / rows) * jnp.array([[-1.0], [1.0]]) + jnp.zeros((1, len(x)))
    return tuq.NormalMixture(means, variance)


def test_the_exact_model_shows_the_dependence_that_theory_gives():
    scores = tuq.sweep(KEY, {"exact": tuq.bayesian_linear()}, LINE, GRID)["exact"]
    noise = (np.array(GRID.noise) * float(LINE.y.std()))[:, None] ** 2
    np.testing.assert_allclose(scores.aleatoric.mean(-1), np.broadcast_to(noise, (2, 3)), rtol=0.1)
    np.testing.assert_allclose(scores.epistemic.mean(-1), noise * 2 / [4000, 2000, 400], rtol=0.15)
    found = tuq.dependence(scores)
    assert max(found.aleatoric_leak.value, found.ratio_leak.value) < 0.01
    assert found.epistemic_leak.value > 0.4


def test_a_users_pair_goes_in_unchanged_and_is_traced_once():
    chex.clear_trace_counter()
    model = (chex.assert_max_traces(constant_fit, n=1), constant_predict)
    scores = tuq.sweep(KEY, {"own": model}, LINE, GRID, block=4)["own"]
    rows = np.broadcast_to([[4000], [2000], [400]], GRID.shape)
    np.testing.assert_allclose(scores.aleatoric / scores.epistemic, rows, rtol=1e-3)


def test_a_sweep_works_under_jit_and_follows_its_key():
    def errors(key):
        return tuq.sweep(key, {"own": (constant_fit, constant_predict)}, LINE, GRID, block=9)["own"].error

    np.testing.assert_allclose(jax.jit(errors)(KEY), errors(KEY), rtol=1e-6)
    np.testing.assert_allclose(jax.jit(lambda: errors(KEY))(), errors(KEY), rtol=1e-6)
    assert not np.allclose(errors(1), errors(KEY))


def test_only_models_that_cannot_have_changed_reuse_their_program():
    def program(model):
        return grid_runner(KEY, {"model": model}, LINE, GRID).program

    task, own = tuq.Regression(), (constant_fit, constant_predict)
    assert program(tuq.contnn(tuq.bnn(task), tuq.inn(task))) is program(tuq.contnn(tuq.bnn(task), tuq.inn(task)))
    assert program(tuq.ensemble(task, 2)) is not program(tuq.ensemble(task, 3))
    assert program(own) is not program(own)


def test_a_sweep_keeps_the_callers_precision():
    with jax.enable_x64():
        problem = tuq.Problem.split(tuq.Regression(), X, 1e9 + X[:, 0])
        scores = tuq.sweep(KEY, {"own": (constant_fit, constant_predict)}, problem, tuq.Grid([0], [0], 3))["own"]
    np.testing.assert_allclose(scores.aleatoric, np.var(np.asarray(problem.y)), rtol=1e-9)


def test_a_vmapped_cell_equals_the_cell_alone():
    task, small = tuq.Regression(), {"backbone": tuq.MLP((8,)), "training": tuq.Training(steps=150, batch_size=8)}
    models = {"ensemble": tuq.ensemble(task, members=2, **small)}
    problem, grid = tuq.Problem.split(task, X[:200], np.sin(X[:200, 0])), tuq.Grid([0, 0.25], [0, 0.5], seeds=2)
    together = tuq.sweep(KEY, models, problem, grid, block=3)
    alone = jax.jit(lambda cell: run_cell(KEY, models, problem, cell))(Cell(0.25, 0.0, 80, 1))
    chex.assert_trees_all_close(jax.tree.map(lambda own: own[1, 1, 1], together), alone.scores, rtol=2e-3)


def test_a_contnn_shares_the_fit_of_a_part_that_stands_beside_it():
    chex.clear_trace_counter()
    precise = tuq.Model(chex.assert_max_traces(constant_fit, n=1), constant_predict)
    interval = (constant_fit, lambda state, x: IntervalNormal(tuq.NormalMixture(x.T, 1.0), jnp.ones(len(x))))
    scores = tuq.sweep(KEY, {"part": precise, "both": tuq.contnn(precise, interval)}, LINE, GRID)
    np.testing.assert_array_equal(scores["both"].aleatoric, scores["part"].aleatoric)


def test_subsets_are_nested_and_noise_has_its_mean_and_deviation():
    cells = [disturb(KEY, LINE, Cell(0.5, 2.0, rows, 0)) for rows in (3000, 700)]
    (_, y, many, _), (_, _, few, _) = cells
    assert (many.sum(), few.sum(), (few & ~many).sum()) == (3000, 700, 0)
    added = (y - LINE.y) / LINE.y.std()
    np.testing.assert_allclose([added.mean(), added.std()], [1, 0.5], atol=0.03)


def test_the_stated_share_of_labels_is_redrawn():
    problem = tuq.Problem.split(tuq.Classification(4), X, np.zeros(5000))
    _, y, _, _ = disturb(KEY, problem, Cell(0.4, 0.0, 4000, 0))
    np.testing.assert_allclose(np.bincount(y) / 4000, [0.7, 0.1, 0.1, 0.1], atol=0.02)


@pytest.mark.parametrize("name", ["stairs", "rules"])
def test_true_au_and_eu_add_up_to_the_loss_on_noisy_targets(name):
    known = tuq.known_problems(tuning=True)[name]
    sample, classifying = known.sample(0, 40_000, 0.5), name == "rules"
    problem = tuq.Problem(known.task, sample.x, sample.y, sample.x, sample.y, truth=sample.truth)
    predict = (lambda _, x: jax.nn.softmax(x[:, :3])) if classifying else constant_predict
    grid = tuq.Grid([0, 0.6], [0], 1, noise_mean=0 if classifying else 1)
    scores = tuq.sweep(KEY, {"own": (constant_fit, predict)}, problem, grid)["own"]
    loss = scores.noisy_nll if classifying else scores.noisy_error**2
    np.testing.assert_allclose(scores.true_aleatoric + scores.true_epistemic, loss, rtol=0.015)
    np.testing.assert_allclose(scores.true_aleatoric[0], sample.aleatoric.mean(), rtol=1e-4)
    added = stats.entropy([0.6, 0.2, 0.2]) if classifying else 0.36 * sample.y.var()
    np.testing.assert_allclose(scores.added_noise.ravel(), [0, added], rtol=1e-4)
    assert classifying or np.ptp(scores.true_aleatoric) == pytest.approx(added, rel=1e-3)


def test_test_rows_are_the_same_in_every_cell():
    fixed = (lambda key, x, y, mask: 0.0, lambda state, x: tuq.NormalMixture(x.T, 1.0))
    scores = tuq.sweep(KEY, {"fixed": fixed}, LINE, GRID)["fixed"]
    np.testing.assert_allclose(scores.error, np.sqrt(np.mean(LINE.x_test**2)), rtol=1e-5)


@pytest.mark.parametrize("wild", [np.nan, 1e12])
def test_a_diverged_cell_is_marked_and_counted(wild):
    def fit(key, x, y, mask):
        mean, variance, rows = constant_fit(key, x, y, mask)
        return jnp.where(rows == 400, wild, mean), variance, rows

    scores = tuq.sweep(KEY, {"wild": (fit, constant_predict)}, LINE, GRID)["wild"]
    assert scores.diverged[:, 2].all() and np.isnan(scores.aleatoric[:, 2]).all()
    found = tuq.dependence(scores)
    assert found.diverged == 6
    assert np.isfinite(found.epistemic_leak).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"removed": [0, 95]}, r"removed must be fractions in \[0, 1\)"),
        ({"noise": [-0.1]}, "noise must be fractions"),
        ({"noise": [0.1, 0.1]}, "no repeats"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10**6}, "up to 1,000,000 cells"),
        ({"removed": [0.9999]}, "too few rows"),
    ],
)
def test_a_bad_grid_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        tuq.sweep(KEY, {"exact": tuq.bayesian_linear()}, LINE, tuq.Grid(**settings))


@pytest.mark.parametrize("fit", [lambda key, x, y: 0.0, lambda key, x, y, init=None: 0.0])
def test_a_fit_without_a_mask_is_named(fit):
    with pytest.raises(ValueError, match=r"fit must take \(key, x, y, mask\)"):
        tuq.sweep(KEY, {"own": (fit, constant_predict)}, LINE, GRID)


def test_the_noise_of_test_targets_is_not_that_of_training_targets():
    problem = tuq.Problem(tuq.Regression(), X, X[:, 0], X, X[:, 0])
    _, y, _, y_test = disturb(KEY, problem, Cell(1.0, 0.0, 5000, 0))
    assert abs(np.corrcoef(y - problem.y, y_test - problem.y)[0, 1]) < 0.05
