import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, brentq, milp
from scipy.special import entr, softmax

from tuq import CredalHull, CredalSet, entropy_optimum, lower_entropy, upper_entropy

ROWS = 300


def ensemble(members, rows, classes, shared=2.0, own=1.0, seed=0):
    rng = np.random.default_rng(seed)
    logits = shared * rng.normal(size=(rows, classes)) + own * rng.normal(size=(members, rows, classes))
    return softmax(logits, -1).astype(np.float32)


def bounds(family, classes, rows=ROWS):
    rng = np.random.default_rng(1)
    centre = rng.dirichlet(np.ones(classes), rows)
    if family == "dirichlet":
        counts = rng.poisson(1.5, (rows, classes))
        total = counts.sum(-1, keepdims=True) + 2
        return counts / total, (counts + 2) / total
    if family == "ties":
        centre = rng.multinomial(16, centre)
        return np.maximum(centre - rng.integers(3, size=centre.shape), 0) / 16, np.minimum(
            centre + rng.integers(4, size=centre.shape), 16
        ) / 16
    if family == "nested":
        radius = rng.random((rows, classes))
        return (1 - radius) / classes, (1 + radius) / classes
    if family == "zeros and points":
        centre = np.where(rng.random(centre.shape) < 0.3, 0, centre) + np.eye(classes)[0] * 0.1
        centre /= centre.sum(-1, keepdims=True)
        below, above = rng.choice([0, 0, 0.3, 1], (2, rows, classes))
        return centre * (1 - below), np.minimum(centre + above * rng.random(centre.shape), 1)
    members = ensemble(2, rows, classes) if family == "pair" else ensemble(20, rows, classes, shared=0, own=0.5)
    return members.min(0), members.max(0)


FAMILIES = ["dirichlet", "ties", "nested", "zeros and points", "pair", "flat"]


def least_over_vertices(lower, upper):
    at_upper = np.array(list(itertools.product([False, True], repeat=lower.shape[-1])))
    corners = np.where(at_upper, upper[:, None], lower[:, None]).astype(float)
    freed = corners + 1 - corners.sum(-1, keepdims=True)
    feasible = (freed >= lower[:, None] - 2e-7) & (freed <= upper[:, None] + 2e-7)
    values = entr(corners).sum(-1, keepdims=True) - entr(corners) + entr(np.maximum(freed, 0))
    return np.where(feasible, values, np.inf).min((1, 2))


def greatest_by_root_finding(lower, upper):
    def solve(low, high):
        goal = np.clip(1, low.sum(), high.sum())
        return entr(
            np.clip(brentq(lambda level: np.clip(level, low, high).sum() - goal, 0, 1, xtol=1e-14), low, high)
        ).sum()

    return np.array([solve(*row) for row in zip(lower.astype(float), upper.astype(float), strict=True)])


def vertex_by_integer_program(lower, upper, pieces=12):
    """The entropy of a distribution that minimises a fine piecewise-linear interpolation of the entropy."""
    knots = np.linspace(lower, upper, pieces + 1, axis=1, dtype=float)
    count = knots[:, 1:].size
    follows = np.kron(np.eye(len(lower)), np.eye(pieces, k=1)[:-1])
    own = np.kron(np.eye(len(lower)), np.eye(pieces)[:-1])
    switch = np.eye(len(own))
    spare = 1 - knots[:, 0].sum()
    constraints = [
        LinearConstraint(np.r_[np.diff(knots).ravel(), np.zeros(len(own))], spare, spare),
        LinearConstraint(np.block([[own, -switch], [-follows, switch]]), 0, np.inf),
    ]
    cost = np.r_[np.diff(entr(knots)).ravel(), np.zeros(len(own))]
    integral = np.arange(len(cost)) >= count
    found = milp(
        cost, constraints=constraints, integrality=integral, bounds=Bounds(0, 1), options={"mip_rel_gap": 1e-6}
    )
    return entr(knots[:, 0] + (np.diff(knots) * found.x[:count].reshape(-1, pieces)).sum(1)).sum()


def both(lower, upper):
    credal = CredalSet(lower, upper)
    return jnp.stack([lower_entropy(credal), upper_entropy(credal)])


slopes = jax.jit(jax.jacrev(both, (0, 1)))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_class_order_does_not_matter(order):
    lower, upper = np.array([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])[:, order]
    np.testing.assert_allclose(both(lower, upper), [0.897946, 1.098612], atol=2e-6)


def test_known_gradients_and_zeros():
    lower, upper = jnp.array([0.6, 0.05, 0.05]), jnp.array([0.9, 0.4, 0.4])
    np.testing.assert_allclose(both(lower, upper), [0.394398, 0.950271], atol=2e-6)
    np.testing.assert_allclose(slopes(lower, upper)[0][1], [-1.098612, 0, 0], atol=2e-6)
    lower, upper = jnp.zeros(3), jnp.array([1.0, 1.0, 0.0])
    np.testing.assert_allclose(both(lower, upper), [0, np.log(2)], atol=1e-7)
    assert np.isfinite(slopes(lower, upper)).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("classes", [5, 8])
def test_agrees_with_enumeration(family, classes):
    lower, upper = (bound.astype(np.float32) for bound in bounds(family, classes))
    expected = least_over_vertices(lower, upper), greatest_by_root_finding(lower, upper)
    np.testing.assert_allclose(both(lower, upper), expected, atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_many_classes_close_on_a_distribution_of_the_set(family):
    lower, upper = bounds(family, 40, rows=24)
    credal = CredalSet(lower, upper)
    for bound in ("upper", "lower"):
        found = entropy_optimum(credal, bound)
        if family != "nested":  # equal midpoints make a subset-sum problem
            assert found.closed.all()
        assert credal.contains(found.distribution).all()
        np.testing.assert_allclose(found.value, entr(np.asarray(found.distribution, float)).sum(-1), atol=2e-6)
    assert found.bracket.lower[0] <= vertex_by_integer_program(lower[0], upper[0], 4) + 2e-6
    np.testing.assert_allclose(
        entropy_optimum(credal, "upper").value, greatest_by_root_finding(lower, upper), atol=1e-5
    )


def test_the_search_over_many_classes_agrees_with_enumeration():
    # Thirty-two classes of fixed probability surround eight that vary.
    lower, upper = bounds("flat", 8, rows=24)
    padded = [np.concatenate([np.full((24, 32), 1 / 64), bound / 2], 1) for bound in (lower, upper)]
    expected = least_over_vertices(lower, upper) / 2 + np.log(2) / 2 + 32 * entr(1 / 64)
    np.testing.assert_allclose(entropy_optimum(CredalSet(*padded), "lower").value, expected, atol=1e-5)


@pytest.mark.parametrize("members", [2, 5, 20])
def test_a_thousand_classes_enclose_their_members(members):
    probabilities = ensemble(members, 6, 1000)
    credal, entropies = CredalSet.from_members(probabilities), entr(probabilities).sum(-1)
    assert (entropy_optimum(credal, "lower").value <= entropies.min(0)).all()
    np.testing.assert_allclose(
        entropy_optimum(credal, "upper").value,
        greatest_by_root_finding(*jax.tree.leaves(jax.device_get(credal))),
        atol=1e-5,
    )


@pytest.mark.parametrize("kind", [CredalSet.from_members, CredalHull])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.bfloat16])
def test_identical_members_leave_no_gap(kind, dtype):
    credal = kind(jnp.asarray(ensemble(1, ROWS, 8).repeat(3, 0), dtype))
    np.testing.assert_array_equal(upper_entropy(credal) - lower_entropy(credal), 0)
    assert np.isfinite(credal.centre).all()


@pytest.mark.parametrize(("rows", "classes"), [(24, 40), (6, 1000)])
def test_a_single_distribution_of_many_classes_leaves_no_gap(rows, classes):
    for seed in range(10):
        credal = CredalSet.from_members(ensemble(1, rows, classes, seed=seed))
        upper, lower = (entropy_optimum(credal, bound).value for bound in ("upper", "lower"))
        np.testing.assert_array_max_ulp(upper, lower, 0 if classes < 100 else 4)  # Long sums run in other orders.


def test_saturated_logits_give_finite_entropies():
    logits = np.array([[65504, -65504, 0], [100, 0, 0], [0, 0, -65504]], np.float16)
    credal = CredalSet.from_members(jax.nn.softmax(logits))
    np.testing.assert_allclose([lower_entropy(credal), upper_entropy(credal)], [0, np.log(2)], atol=1e-6)


def test_gradients_match_finite_differences():
    def outputs(logits, stretch):
        members = jax.nn.softmax(logits)
        return both(members.min(0) * stretch, members.max(0))

    # Unstretched, the optimum is often a member, where more bounds meet than it takes to make a vertex.
    logits, direction = np.random.default_rng(0).normal(size=(2, 3, 60, 4))
    stretch = np.repeat([[1], [0.8]], 30, 0)
    with jax.enable_x64():
        along = jax.jit(lambda step: jax.jvp(lambda at: outputs(logits + at * direction, stretch), (step,), (1.0,)))
        np.testing.assert_allclose(along(0.0)[1], (along(1e-7)[0] - along(-1e-7)[0]) / 2e-7, atol=1e-6)


def test_vmap_over_more_rows_than_a_block_holds():
    lower, upper = bounds("pair", 3)
    mapped = jax.jit(jax.vmap(jax.vmap(both)))(*(np.tile(bound, (151, 1, 1)) for bound in (lower, upper)))
    expected = np.c_[least_over_vertices(lower, upper), greatest_by_root_finding(lower, upper)]
    np.testing.assert_allclose(mapped, np.tile(expected, (151, 1, 1)), atol=1e-5)


def test_the_bracket_of_a_stopped_row_holds_the_truth():
    lower, upper = bounds("flat", 8, rows=40)
    credal, truth = CredalSet(lower, upper), least_over_vertices(lower, upper)
    found = entropy_optimum(credal, "lower", work_limit=4)
    assert 0 < found.closed.sum() < 40
    assert ((found.bracket.lower - 1e-6 <= truth) & (truth <= found.bracket.upper + 1e-6)).all()


@pytest.mark.parametrize(("rows", "classes"), [(6, 1000), (24, 40)])
def test_a_bad_row_under_jit_is_nan_and_spares_the_others(rows, classes):
    lower, upper = bounds("pair", classes, rows)
    lower[1] = upper[1] = 0.6
    credal = jax.jit(CredalSet)(lower, upper)
    for bound in ("lower", "upper"):
        np.testing.assert_array_equal(np.isnan(entropy_optimum(credal, bound).value), np.arange(rows) == 1)


def test_no_rows_and_one_class():
    assert both(np.zeros((0, 3)), np.ones((0, 3))).shape == (2, 0)
    np.testing.assert_array_equal(both([0.5], [1.0]), 0)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="credal must be"):
        lower_entropy(np.ones(2) / 2)
    with pytest.raises(ValueError, match="bound must be"):
        entropy_optimum(CredalSet([0, 0], [1, 1]), "least")
    with pytest.raises(ValueError, match="work_limit"):
        upper_entropy(CredalSet([0, 0], [1, 1]), work_limit=0)


def test_a_bound_that_cannot_be_reached_gets_no_gradient():
    bounds = jnp.array([[0.5, 0.2, 0.1], [0.9, 0.3, 0.2]])  # The least entropy is at (0.7, 0.2, 0.1).
    gradient = np.array(slopes(*bounds))[:, 0]
    np.testing.assert_allclose(gradient, [[0, np.log(0.7 / 0.2), np.log(0.7 / 0.1)], [0, 0, 0]], atol=1e-5)
