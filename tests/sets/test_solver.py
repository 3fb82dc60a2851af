import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import entr
from scipy.optimize import minimize

from tuq import CredalHull, CredalSet, projected_gradient, upper_entropy

MEMBERS = np.random.default_rng(0).dirichlet(np.ones(6), (4, 30))
CREDAL = CredalSet.from_members(MEMBERS)


def entropy(point):
    return entr(point).sum()


def distance(point, target, scale):
    return scale * ((point - target) ** 2 * jnp.array([1, 3, 10, 30, 100, 300])).sum()


def test_the_upper_entropy_takes_one_step():
    found = projected_gradient(entropy, CREDAL, maximise=True)
    np.testing.assert_allclose(found.value, upper_entropy(CREDAL), atol=2e-6)
    assert found.converged.all()
    assert (found.steps == 1).all()


def test_it_leaves_an_infinitely_steep_boundary():
    found = projected_gradient(entropy, CredalSet(np.zeros(3), np.ones(3)), maximise=True, start=[1, 0, 0])
    np.testing.assert_allclose(found.point, 1 / 3, atol=1e-5)
    assert found.converged


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_convex_minimum_matches_scipy_at_any_scale(scale):
    targets = np.random.default_rng(1).dirichlet(np.ones(6), 30)
    targets[:10] = MEMBERS.mean(0)[:10]
    found = projected_gradient(distance, CREDAL, targets, np.full(30, scale))
    assert found.converged.all()
    weights = np.array([1, 3, 10, 30, 100, 300])
    for point, target, lower, upper in zip(found.point, targets, MEMBERS.min(0), MEMBERS.max(0), strict=True):
        expected = minimize(
            lambda p, target: weights @ (p - target) ** 2 / 300,
            lower,
            (target,),
            bounds=np.c_[lower, upper],
            constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
            tol=1e-15,
        )
        np.testing.assert_allclose(point, expected.x, atol=2e-4)


def test_over_a_hull():
    hull = CredalHull(MEMBERS)
    found = projected_gradient(entropy, hull, maximise=True)
    np.testing.assert_allclose(found.value, upper_entropy(hull), atol=1e-5)
    assert found.converged.all()


def test_rows_that_run_out_of_steps_say_so():
    found = projected_gradient(distance, CREDAL, MEMBERS.mean(0), np.ones(30), max_steps=2)
    assert not found.converged.any()
    assert CREDAL.contains(found.point).all()


def test_the_value_has_the_gradient_of_the_optimum():
    def by_solver(credal, scale):
        return projected_gradient(lambda p: scale * entropy(p), credal, maximise=True).value.sum()

    found = jax.jit(jax.grad(by_solver, (0, 1)))(CREDAL, 2.0)
    expected = jax.grad(lambda credal, scale: scale * upper_entropy(credal).sum(), (0, 1))(CREDAL, 2.0)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, expected)
