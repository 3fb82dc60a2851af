"""Functions of many members' probabilities, run a block of rows at a time so that nothing large is stored."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tuq.core.blocks import in_blocks
from tuq.core.checks import is_broken, nan_unless
from tuq.core.platform import scaled
from tuq.intervals.entry import nearest
from tuq.sets.probabilities import as_array, as_members, distributions

_VALUES_PER_BLOCK = 2**17


def of_members(function: Callable[[Array], Any], values: Any, name: str, stacked: bool = True) -> Any:
    """``function`` of the checked and rescaled ``values``, which are one member's unless ``stacked``."""
    values = as_members(values, name) if stacked else as_array(values, name)
    results, valid = _of_members(function, nearest(values if stacked else values[None]))
    if is_broken(valid):
        distributions(values, name)
    return results


def over_members(function: Callable[[Array], Any], members: Float[Array, "members *batch classes"]) -> Any:
    """Apply a function of (members, rows, classes), whose results have rows first, to any batch shape."""
    count, *batch, classes = members.shape
    flat = members.reshape(count, math.prod(batch), classes)
    results = in_blocks(function, flat, rows=scaled(_VALUES_PER_BLOCK) / (count * classes), axis=1)
    return jax.tree.map(lambda result: result.reshape((*batch, *result.shape[1:])), results)


@jax.jit
def marked(members: Float[Array, "members *batch classes"], results: Any) -> Any:
    """``results`` with NaN in each row that has a bad member. XLA's minima and maxima of large arrays may drop NaN."""
    return jax.tree.map(lambda result: nan_unless(_sound_rows(members), result), results)


def _sound_rows(members: Array) -> Array:
    """A bad member is NaN in every class, so its first class tells."""
    return ~jnp.isnan(members[..., 0]).any(0)


@jax.jit(static_argnums=0)
def _of_members(function: Callable[[Array], Any], members: Array) -> tuple[Any, Bool[Array, ""]]:
    def checked(block: Array) -> tuple[Any, Array]:
        block = distributions(block, "members")
        return marked(block, function(block)), _sound_rows(block)

    results, valid = over_members(checked, members)
    return results, valid.all()
