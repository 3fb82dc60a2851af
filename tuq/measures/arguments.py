"""The arguments that the measures share. This is the one place where a plain array becomes a prediction."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import nan_unless, require
from tuq.core.fusion import average
from tuq.core.pytrees import pytree, static, unchecked
from tuq.measures.mixtures import CategoricalMixture, decompose_members
from tuq.measures.protocols import Decomposition
from tuq.sets.members import of_members
from tuq.sets.probabilities import as_array, distributions, surprise


@pytree
class Points:
    """Point predictions. They are all as unsure as each other."""

    mean: Array

    def decompose(self) -> Decomposition:
        """AU = 1 and EU = 0."""
        return Decomposition(jnp.ones(()), jnp.zeros(()))


@pytree
class Probabilities:
    """Class probabilities, with members first if ``stacked``. Whatever reads them checks them in the same pass."""

    probabilities: Any
    stacked: bool = static()

    def decompose(self) -> Decomposition:
        """Expected entropy and mutual information."""
        return of_members(decompose_members, self.probabilities, "probabilities", self.stacked)

    def mean_and_parts(self) -> tuple[Array, Decomposition]:
        """The members' mean, and ``decompose()``."""
        return of_members(_mean_and_parts, self.probabilities, "probabilities", self.stacked)


def as_prediction(value: Any, holding: Literal["points", "members", "probabilities"]) -> Any:
    """``value``, or the prediction that an array stands for. Probabilities of over two axes have members first."""
    if not is_array(value):
        return value
    if holding == "points":
        return Points(jnp.asarray(value, float))
    array = as_array(value, "probabilities")
    return Probabilities(array, holding == "members" or array.ndim > 2)


def as_model_prediction(value: Any, shape: tuple[int, ...] | None) -> Any:
    """What ``predict`` returned. An array must hold class probabilities of this ``shape``, after any members."""
    if not is_array(value):
        return value
    if shape is None:
        raise ValueError("in regression, predict must return a prediction such as tuq.NormalMixture, not an array")
    members = distributions(value, "probabilities")
    if shape not in (members.shape, members.shape[1:]):
        raise ValueError(f"probabilities must have shape {shape}, after any members, but have shape {members.shape}")
    return unchecked(CategoricalMixture, logits=-surprise(members if members.ndim > len(shape) else members[None]))


def is_array(value: Any) -> bool:
    """Whether ``value`` is plain numbers, and not a prediction, which may be a named tuple."""
    if isinstance(value, tuple) and hasattr(value, "mean"):
        return False
    return isinstance(value, list | tuple | float | int) or hasattr(value, "__array__") or hasattr(value, "dtype")


def mean_of(prediction: Any) -> Array:
    """A prediction's mean. An array is its own."""
    return jnp.asarray(as_prediction(prediction, "points").mean, float)


def probabilities_of(prediction: Any) -> Array:
    """A prediction's class probabilities. An array is its own."""
    return distributions(prediction if is_array(prediction) else prediction.mean, "probabilities")


def matching(values: Any, shape: tuple[int, ...], name: str = "y") -> Array:
    """Finite floats of exactly this shape: a column against a row would broadcast into a wrong score."""
    values = jnp.asarray(values, float)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, to match the predictions, but has shape {values.shape}")
    if not values.size:
        raise ValueError(f"{name} needs at least one row, but has shape {values.shape}")
    finite = jnp.isfinite(values)
    require(finite, f"{name} must be finite", **{name: values})
    return nan_unless(finite, values)


def proper_share(value: Any, name: str) -> Any:
    """One number strictly between 0 and 1. A Python number stays one, and so keeps its double precision."""
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}")
    valid = (value > 0) & (value < 1)
    require(valid, f"{name} must lie strictly between 0 and 1", **{name: value})
    return value if isinstance(value, float) else nan_unless(valid, value)


def _mean_and_parts(members: Array) -> tuple[Array, Decomposition]:
    return average(members), decompose_members(members)
