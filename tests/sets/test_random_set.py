import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import entr, softmax

from tuq import RandomSet, entropy_optimum, lower_entropy, upper_entropy
from tuq.sets.kernels import orderings
from tuq.sets.probabilities import broadcasting

FOCAL = [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 1, 1], [1, 1, 1]]
MASSES = [0.5, 0.1, 0.1, 0.1, 0.2]
SUBSETS = np.array(list(itertools.product([False, True], repeat=7)))[1:]


def draw(seed, rows=24):
    """Sixteen small sets on seven classes, with masses that include ties and zeros."""
    rng = np.random.default_rng(seed)
    sets = rng.permutation(SUBSETS[SUBSETS.sum(1) <= 3])[:16]
    masses = np.r_[rng.dirichlet(np.ones(16), rows // 3), softmax(4 * rng.normal(size=(rows // 3, 16)), -1)]
    if sets.sum(0).max() > 8:  # keeps to one compiled program
        return draw(seed + 100, rows)
    return sets, np.r_[masses, rng.multinomial(20, np.ones(16) / 16, rows // 3) / 20]


def least_over_orderings(sets, masses):
    ranks = np.array(list(itertools.permutations(range(sets.shape[1]))))
    receivers = np.where(sets, ranks[:, None], -1).argmax(-1)
    return entr(masses @ np.eye(sets.shape[1])[receivers]).sum(-1).min(0)


def greatest_by_peeling(sets, masses):
    """Repeatedly give the subset of highest belief per class that belief, evenly, and remove its classes."""
    entropy, left = 0.0, np.ones(7, bool)
    while left.any():
        subsets = SUBSETS[~(SUBSETS & ~left).any(1)]
        remains = sets & left
        means = (~(remains & ~subsets[:, None]).any(-1) & remains.any(1)) @ masses / subsets.sum(1)
        entropy += subsets[means.argmax()].sum() * entr(means.max())
        left &= ~subsets[means.argmax()]
    return entropy


def test_a_worked_example():
    belief = RandomSet(FOCAL, MASSES)
    np.testing.assert_allclose(belief.belief(), [0.5, 0.1, 0], atol=1e-6)
    np.testing.assert_allclose(belief.plausibility(), [0.8, 0.5, 0.3], atol=1e-6)
    np.testing.assert_allclose(belief.pignistic(), [0.616667, 0.266667, 0.116667], atol=1e-6)
    found = upper_entropy(belief), lower_entropy(belief), belief.hartley()
    np.testing.assert_allclose(found, [1.039721, 0.500402, 0.358352], atol=3e-6)
    np.testing.assert_allclose([belief.belief([1, 1, 0]), belief.plausibility([0, 1, 1])], [0.7, 0.5], atol=1e-6)
    ends = belief.expectation([3, 2, 1])
    np.testing.assert_allclose([ends.lower, ends.upper], [2.2, 2.8], atol=1e-6)
    np.testing.assert_array_equal(belief.undominated(), [True, True, False])


@pytest.mark.parametrize(
    ("sets", "masses", "message"),
    [
        (FOCAL, [0.5, 0.3, 0.2, 0.2, 0.2], "masses must sum to 1, but sum = 1.4"),
        (FOCAL, [0.7, -0.1, 0.1, 0.1, 0.2], r"index \[1\] masses = -0.1"),
        (FOCAL, [0.5, 0.5], "shape"),
        ([[1, 0], [0, 0]], [0.5, 0.5], "empty set"),
        ([[1, 0], [1, 2]], [0.5, 0.5], "booleans"),
    ],
)
def test_bad_input_is_refused(sets, masses, message):
    with pytest.raises(ValueError, match=message):
        RandomSet(sets, masses)


@pytest.mark.parametrize("seed", range(8))
def test_entropies_match_enumeration(seed):
    sets, masses = draw(seed)
    belief = RandomSet(sets, masses)
    np.testing.assert_allclose(lower_entropy(belief), least_over_orderings(sets, masses), atol=1e-5)
    np.testing.assert_allclose(upper_entropy(belief), [greatest_by_peeling(sets, row) for row in masses], atol=1e-5)


def test_focal_sets_may_be_traced_and_mapped():
    sets, masses = np.array([FOCAL, np.roll(FOCAL, 1, 0)], bool), np.random.default_rng(0).dirichlet(np.ones(5), (2, 3))
    expected = np.array(list(map(least_over_orderings, sets, masses)))
    masses[1, 2], expected[1, 2] = 1.4 * masses[1, 2], np.nan
    found = jax.jit(jax.vmap(lambda *row: lower_entropy(RandomSet(*row))))(sets, masses)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_vmap_maps_over_the_masses_alone():
    masses = np.random.default_rng(0).dirichlet(np.ones(5), 3)
    found = jax.vmap(lower_entropy)(RandomSet(FOCAL, masses))
    np.testing.assert_allclose(found, least_over_orderings(np.array(FOCAL), masses), atol=1e-5)


def test_precise_masses_leave_no_gap():
    sets = np.r_[np.eye(7, dtype=bool), SUBSETS[SUBSETS.sum(1) == 2][:9]]
    belief = RandomSet(sets, np.pad(np.random.default_rng(0).dirichlet(np.ones(7), 24), ((0, 0), (0, 9))))
    np.testing.assert_array_equal(upper_entropy(belief) - lower_entropy(belief), 0)


def test_a_hundred_classes_close():
    rng = np.random.default_rng(0)
    clusters = rng.permuted(np.arange(100) < rng.integers(2, 7, (199, 1)), axis=1)
    belief = RandomSet(np.r_[np.eye(100), clusters, np.ones((1, 100))], rng.dirichlet(np.full(300, 0.5), 3))
    least, most = entropy_optimum(belief, "lower"), entropy_optimum(belief, "upper")
    assert (least.closed & most.closed).all()
    middle = entr(belief.pignistic()).sum(-1)
    assert ((least.value < middle) & (middle < most.value)).all()
    # The least is a vertex: the one that its own order of the classes gives.
    receivers = np.where(belief.focal_sets, least.distribution[:, None], -1).argmax(-1)
    np.testing.assert_allclose(
        least.distribution, np.einsum("rs,rsc->rc", belief.masses, np.eye(100)[receivers]), atol=1e-6
    )


def test_single_classes_and_the_full_set_need_no_search():
    masses = np.random.default_rng(0).dirichlet(np.ones(41), 8).astype("float32")
    sets = np.r_[np.eye(40, dtype=bool), np.ones((1, 40), bool)]
    start = jax.jit(broadcasting()(jax.vmap(lambda row: orderings._start(orderings.Incidence.of(sets, 2), row))))
    value, _, bound, _ = start(masses)
    best = masses[:, :-1] + masses[:, -1:] * np.eye(40)[masses[:, :-1].argmax(1)]
    np.testing.assert_allclose([value, bound], [entr(best).sum(1)] * 2, atol=2e-6)


def test_gradients_match_finite_differences_of_the_enumeration():
    sets, masses = draw(0)
    direction = masses * np.random.default_rng(0).normal(size=masses.shape)
    direction -= masses * direction.sum(1, keepdims=True)

    def exact(masses):
        return np.array([least_over_orderings(sets, masses), [greatest_by_peeling(sets, row) for row in masses]])

    def found(masses):
        return lower_entropy(RandomSet(sets, masses)), upper_entropy(RandomSet(sets, masses))

    expected = (exact(masses[:8] + 1e-6 * direction[:8]) - exact(masses[:8] - 1e-6 * direction[:8])) / 2e-6
    np.testing.assert_allclose(np.array(jax.jvp(found, (masses,), (direction,))[1])[:, :8], expected, atol=1e-3)


def test_masses_are_recovered_from_beliefs_when_subsets_are_missing():
    sets, masses = draw(0)
    beliefs = RandomSet(sets, masses[:, None]).belief(sets)
    np.testing.assert_allclose(RandomSet.from_beliefs(sets, beliefs).masses, np.c_[masses, np.zeros(24)], atol=1e-6)


def test_incoherent_beliefs_are_repaired():
    sets = [[1, 0, 0], [0, 1, 0], [1, 1, 0]]
    repaired = RandomSet.from_beliefs(sets, jnp.array([[0.3, 0.2, 0.4], [0.9, 0.6, 1.0]]))
    np.testing.assert_allclose(repaired.masses, [[0.3, 0.2, 0, 0.5], [0.6, 0.4, 0, 0]], atol=1e-6)
    with pytest.raises(ValueError, match="beliefs must lie"):
        RandomSet.from_beliefs(sets, [0.3, 0.2, 1.4])
