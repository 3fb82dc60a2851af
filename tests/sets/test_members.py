import jax
import numpy as np
import pytest

import tuq

USES = {
    "from_members": lambda members: tuq.CredalSet.from_members(members).lower[:, 0],
    "hull": lambda members: tuq.CredalHull(members).upper[:, 0],
    "hull's expectation": lambda members: tuq.CredalHull(members).expectation(np.ones(members.shape[-1])).lower,
    "decompose": lambda members: tuq.decompose(members).epistemic,
    "ensemble rule": lambda members: tuq.Weights.from_ensemble(members).epistemic,
}


@pytest.mark.parametrize(("use", "shape"), [("from_members", (65, 10, 10)), *((use, (3, 5000, 20)) for use in USES)])
def test_one_bad_member_among_many_values_is_an_error_or_nan(use, shape):
    members = np.full(shape, 1 / shape[-1], "f")
    members[1, 7, 0] = 5
    with pytest.raises(ValueError, match=r"must sum to 1, but at index \[1, 7\]"):
        USES[use](members)
    assert np.flatnonzero(np.isnan(jax.jit(USES[use])(members))).tolist() == [7]


def test_a_class_that_every_member_rules_out_spoils_no_gradient():
    logits = np.array([[0, 1, -np.inf], [1, 0, -np.inf]], "f")
    assert np.isfinite(jax.grad(lambda logits: tuq.CategoricalMixture(logits).log_prob(0))(logits)).all()
