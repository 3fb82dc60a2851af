import jax
import numpy as np
import pytest
from scipy.optimize import minimize, nnls
from scipy.special import entr, softmax

from tuq import CredalHull, entropy_optimum, lower_entropy, upper_entropy

SHAPES = [(20, 3), (5, 10)]


def draw(members, classes, rows=40):
    """From nearly identical members to nearly certain ones, some with exact zeros."""
    rng = np.random.default_rng(0)
    spread = np.geomspace(0.01, 30, rows)[:, None]
    drawn = softmax(2 * rng.normal(size=(rows, classes)) + spread * rng.normal(size=(members, rows, classes)), -1)
    drawn[drawn < 1e-6] = 0
    return drawn / drawn.sum(-1, keepdims=True)


def greatest_entropy(members):
    found = minimize(
        lambda weights: -entr(weights @ members).sum(),
        np.ones(len(members)) / len(members),
        jac=lambda weights: members @ (np.log(weights @ members + 1e-30) + 1),
        bounds=[(0, 1)] * len(members),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    return -found.fun


@pytest.mark.parametrize("shape", SHAPES)
def test_entropies_match_a_convex_program(shape):
    members = draw(*shape)
    hull = CredalHull(members)
    np.testing.assert_allclose(lower_entropy(hull), entr(members).sum(-1).min(0), atol=2e-6)
    np.testing.assert_allclose(upper_entropy(hull), list(map(greatest_entropy, members.swapaxes(0, 1))), atol=1e-5)


def test_a_row_does_not_depend_on_the_others():
    members = draw(20, 3)
    members[:, 7] = [[0.5, 0.5, 0], [0.9, 0.1, 0]] * 10
    assert upper_entropy(CredalHull(members))[7] == pytest.approx(np.log(2), abs=1e-6)
    members[0, 8] = np.nan
    mapped = jax.vmap(lambda row: upper_entropy(CredalHull(row)), in_axes=1)(members)
    assert mapped[7] == pytest.approx(np.log(2), abs=1e-6)
    np.testing.assert_array_equal(np.isnan(mapped), np.arange(40) == 8)


def test_a_stopped_row_is_bracketed():
    hull = CredalHull(draw(5, 10))
    found, truth = entropy_optimum(hull, "upper", work_limit=2), upper_entropy(hull)
    assert not found.closed.all()
    np.testing.assert_array_equal(np.isnan(upper_entropy(hull, work_limit=2)), ~found.closed)
    assert ((found.bracket.lower <= truth + 1e-5) & (truth <= found.bracket.upper + 1e-6)).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_projection_matches_least_squares(shape):
    rng, members = np.random.default_rng(1), draw(*shape)
    hull, points = CredalHull(members), rng.dirichlet(np.ones(shape[1]), 40)
    for found, own, point in zip(hull.project(points), members.swapaxes(0, 1), points, strict=True):
        weights = nnls(np.c_[own, np.full(len(own), 1e4)].T, np.r_[point, 1e4])[0]
        np.testing.assert_allclose(found, weights @ own, atol=1e-4)


def test_membership():
    rng, members = np.random.default_rng(1), draw(5, 10)
    hull, points = CredalHull(members), rng.dirichlet(np.ones(10), 40)
    mixtures = np.einsum("rm,mrc->rc", rng.dirichlet(np.full(5, 0.2), 40), members)
    assert hull.contains(mixtures).all()
    assert hull.contains(members[0]).all()
    assert not hull.contains(points)[:10].any()


def test_it_is_tighter_than_its_intervals():
    hull = CredalHull([[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]])
    ends = hull.expectation([1, -1, 0])
    np.testing.assert_allclose([ends.lower, ends.upper], [0.1, 0.3], atol=1e-6)
    assert hull.reachable().expectation([1, -1, 0]).lower < 0
    assert hull.reachable().contains([0.3, 0.3, 0.4])


def test_gradients_match_finite_differences():
    def outputs(logits):
        hull = CredalHull(jax.nn.softmax(logits))
        return lower_entropy(hull), upper_entropy(hull), hull.project(np.ones(5) / 5)[:, 0]

    logits, direction = np.random.default_rng(0).normal(size=(2, 4, 10, 5))
    with jax.enable_x64():
        along = jax.jit(lambda step: jax.jvp(lambda at: outputs(logits + at * direction), (step,), (1.0,)))
        np.testing.assert_allclose(along(0.0)[1], np.subtract(along(1e-4)[0], along(-1e-4)[0]) / 2e-4, atol=1e-5)
