import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq, linprog

from tuq import CredalSet


def loose_bounds(classes, rows=12):
    rng = np.random.default_rng(classes)
    centre = rng.dirichlet(np.ones(classes), rows)
    below, above = rng.choice([0, 0.2, 0.5, 1], (2, rows, classes))
    return centre * (1 - below), centre + (1 - centre) * above**3


def least(payoffs, lower, upper):
    return linprog(payoffs, A_eq=np.ones((1, len(lower))), b_eq=[1], bounds=np.c_[lower, upper]).fun


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        ([0.6, 0.6, 0.6], [0.9, 0.9, 0.9], "lower must sum to at most 1, but sum = 1.[78]"),
        ([0.1, 0.1], [0.2, 0.3], "upper must sum to at least 1, but sum = 0.5"),
        ([[0, 0], [0.5, 0.2]], [0.4, 0.9], r"index \[1, 0\] lower = 0.5 and upper = 0.4"),
        ([-0.1, 0], [1, 1], r"lower must lie in \[0, 1\]"),
        ([0, 0], [1, np.nan], r"upper must lie in \[0, 1\]"),
        ([0, 0], [1, 1, 1], "same classes"),
        (0.5, 0.5, "axes"),
    ],
)
def test_bad_bounds_are_refused(lower, upper, message):
    with pytest.raises(ValueError, match=message):
        CredalSet(lower, upper)


@pytest.mark.parametrize(
    ("members", "message"), [([[2.0, -1.0]], "negative"), ([[0.5, 0.4]], "sum = 0.9"), ([1.0], "axes")]
)
def test_bad_members_are_refused(members, message):
    with pytest.raises(ValueError, match=message):
        CredalSet.from_members(members)


def test_bad_values_raise_inside_grad_or_give_nan():
    slope = jax.grad(lambda lower: CredalSet(lower, jnp.ones(2)).centre[0])
    with pytest.raises(ValueError, match="empty"):
        slope(jnp.array([0.6, 0.6]))
    assert np.isnan(jax.jit(lambda x: CredalSet([0, 0], [1, 1]).expectation(x).lower)(jnp.array([0, jnp.nan])))
    assert np.isnan(jax.jit(lambda: CredalSet([0.6, 0.6], [1, 1]).probability([True, False]).upper)())


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_rounded_rows_are_accepted(dtype):
    rows = jax.nn.softmax(jax.random.normal(jax.random.key(0), (200, 10), dtype))
    np.testing.assert_allclose(CredalSet(rows, rows).centre.sum(-1), 1, atol=1e-6)


@pytest.mark.parametrize("classes", [5, 70])
def test_expectations_match_a_linear_program(classes):
    lower, upper = loose_bounds(classes)
    payoffs = np.random.default_rng(0).integers(-3, 4, lower.shape)
    found = CredalSet(lower, upper).expectation(payoffs)
    np.testing.assert_allclose(found.lower, list(map(least, payoffs, lower, upper)), atol=1e-5)
    np.testing.assert_allclose(-found.upper, list(map(least, -payoffs, lower, upper)), atol=1e-5)


def test_events_reachable_bounds_and_dominance_match_a_linear_program():
    lower, upper = loose_bounds(5)
    credal, single = CredalSet(lower, upper), np.eye(5)
    event = np.array([True, False, True, False, False])
    for row, ends in enumerate(zip(lower, upper, strict=True)):
        assert credal.probability(event).lower[row] == pytest.approx(least(1.0 * event, *ends), abs=1e-6)
        np.testing.assert_allclose(credal.reachable().lower[row], [least(one, *ends) for one in single], atol=1e-6)
        np.testing.assert_allclose(credal.reachable().upper[row], [-least(-one, *ends) for one in single], atol=1e-6)
        kept = [all(least(rival - one, *ends) <= 0 for rival in single) for one in single]
        np.testing.assert_array_equal(credal.undominated()[row], kept)
    assert credal.contains(credal.centre).all()


def test_a_certain_prediction_keeps_one_class():
    np.testing.assert_array_equal(CredalSet([1, 0, 0], [1, 0, 0]).undominated(), [True, False, False])


@pytest.mark.parametrize("scale", [0.1, 10, 1e6])
@pytest.mark.parametrize("classes", [5, 70])
def test_projection_matches_root_finding(classes, scale):
    lower, upper = loose_bounds(classes)
    points = (scale * np.random.default_rng(0).normal(size=lower.shape)).astype(np.float32)
    for found, point, low, high in zip(
        CredalSet(lower, upper).project(points), points.astype(float), lower, upper, strict=True
    ):
        goal = np.clip(1, low.sum(), high.sum())
        shift = brentq(
            lambda t, x, a, b, s: np.clip(x + t, a, b).sum() - s, -1e7, 1e7, (point, low, high, goal), maxiter=999
        )
        np.testing.assert_allclose(found, np.clip(point + shift, low, high), atol=2e-6)


def test_gradients_match_finite_differences():
    def outputs(inputs):
        credal = CredalSet(inputs[0], inputs[1])
        return jnp.append(credal.project(inputs[2]), credal.expectation(inputs[2]).upper)

    with jax.enable_x64():
        inputs = np.array([[0.1, 0.05, 0.2, 0.1], [0.3, 0.5, 0.45, 0.4], [0.9, 0.3, 0.35, -0.5]])
        direction = np.random.default_rng(0).normal(size=inputs.shape)
        expected = (outputs(inputs + 1e-6 * direction) - outputs(inputs - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(
            jax.jit(jax.jacrev(outputs))(inputs).reshape(5, -1) @ direction.ravel(), expected, atol=1e-7
        )


def test_bad_arguments_are_named():
    credal = CredalSet([0, 0, 0], [1, 1, 1])
    with pytest.raises(ValueError, match="payoffs needs one value for each of 3 classes"):
        credal.expectation([1, 2])
    with pytest.raises(ValueError, match="event must hold one boolean per class"):
        credal.probability([0, 1, 2])
    with pytest.raises(ValueError, match="criterion"):
        credal.undominated("best")
