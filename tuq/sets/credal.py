"""Credal sets given by an interval of probability for each class."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from tuq.checks import is_traced, require
from tuq.pytrees import assign, pytree, unchecked
from tuq.sets.probabilities import as_array, distributions, rounding, sum_tolerance, widen


@pytree
class CredalSet:
    """The distributions p with lower ≤ p ≤ upper and Σp = 1. Classes are on the last axis."""

    lower: Float[Array, "*batch classes"]
    upper: Float[Array, "*batch classes"]

    def __init__(self, lower: Any, upper: Any) -> None:
        lower, upper = as_array(lower, "lower"), as_array(upper, "upper")
        if lower.shape[-1] != upper.shape[-1]:
            raise ValueError(f"lower and upper need the same classes, but have shapes {lower.shape} and {upper.shape}")
        low, high, valid = _tidy(lower, upper)
        if not is_traced(valid) and not np.all(np.asarray(valid)):
            _explain(*jax.lax.stop_gradient((lower, upper)))
        assign(self, lower=low, upper=high)

    @classmethod
    def from_members(cls, probabilities: Any) -> Self:
        """The narrowest intervals that hold every member. Members are on the first axis."""
        lower, upper = _envelope(distributions(probabilities, "probabilities", axes=2))
        return unchecked(cls, lower=lower, upper=upper)


@jax.jit
def _envelope(members: Array) -> tuple[Array, Array]:
    return members.min(0), members.max(0)


@jax.jit
def _tidy(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Undo rounding in valid rows, and fill the others with NaN."""
    slack, tolerance = rounding(lower, upper), sum_tolerance(lower, upper)
    low, high = jnp.broadcast_arrays(widen(lower), widen(upper))
    low, high = low.astype(jnp.result_type(low, high)), high.astype(jnp.result_type(low, high))
    ordered = (low >= -slack) & (low <= high + slack) & (high <= 1 + slack)
    low = jnp.where(low < 0, 0, low)
    high = jnp.where(high < low, low, high)
    least, most = jnp.where(ordered, low, jnp.nan).sum(-1, keepdims=True), high.sum(-1, keepdims=True)
    valid = (least <= 1 + tolerance) & (most >= 1 - tolerance)
    exact = 4 * jnp.finfo(low.dtype).eps
    shrink = jnp.where(valid, jnp.where(least > 1 + exact, least, 1), jnp.nan)
    stretch = jnp.where(valid, jnp.where(most < 1 - exact, most, 1), jnp.nan)
    return low / shrink, high / stretch, valid


def _explain(lower: ArrayLike, upper: ArrayLike) -> None:
    """Raise for the first rule that the bounds break."""
    slack, tolerance = rounding(lower, upper), sum_tolerance(lower, upper)
    low, high = np.broadcast_arrays(np.asarray(lower, float), np.asarray(upper, float))
    require((low >= -slack) & (low <= 1 + slack), "lower must lie in [0, 1]", lower=lower)
    require((high >= -slack) & (high <= 1 + slack), "upper must lie in [0, 1]", upper=upper)
    require(low <= high + slack, "the set is empty: lower must not exceed upper", lower=lower, upper=upper)
    require(low.sum(-1) <= 1 + tolerance, "the set is empty: lower must sum to at most 1", sum=low.sum(-1))
    require(high.sum(-1) >= 1 - tolerance, "the set is empty: upper must sum to at least 1", sum=high.sum(-1))
