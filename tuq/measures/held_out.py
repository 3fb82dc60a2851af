"""Any model's predictions for held-out rows, in the one form that calibration needs."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tuq.core.checks import nan_unless, require
from tuq.core.fusion import average, least, summed
from tuq.core.pytrees import pytree, static
from tuq.measures.arguments import is_array, matching, mean_of
from tuq.measures.decomposition import Decomposition, decompose, decompose_members
from tuq.measures.mixtures import NormalMixture, is_label, of_class
from tuq.sets.members import of_members
from tuq.sets.probabilities import as_array, surprise


@pytree
class Rows:
    """For each row, the predicted value or class probabilities, AU and EU, the truth, and what ``centre_of`` gives."""

    mean: Array
    parts: Decomposition
    y: Array
    centre: Any
    classifying: bool = static()

    @property
    def loss(self) -> Array:
        """What TU should predict: the squared error, or −log p(y)."""
        return surprise(of_class(self.mean, self.y)) if self.classifying else (self.y - self.mean) ** 2

    def decompose(self) -> Decomposition:
        """AU and EU, so that the rows can stand for their prediction."""
        return self.parts

    def at(self, indices: Any) -> "Rows":
        """These rows alone."""
        return jax.tree.map(lambda values: values[indices], self)


def held_out_rows(prediction: Any, y: Any) -> Rows:
    """Check ``prediction`` against ``y``. The task is classification if the prediction has more axes."""
    y, given = jnp.asarray(y, float), mean_of(prediction)
    if y.ndim == 0:
        raise ValueError("y needs rows on its first axis, but is one number")
    classifying = given.ndim > y.ndim and given.shape[-1] > 1
    mean, parts = read(prediction, classifying)
    y = matching(y, mean.shape[:-1] if classifying else mean.shape)
    if not classifying:
        return Rows(mean, parts, y, centre_of(prediction, mean), classifying)
    y = nan_unless(is_label(y, mean.shape[-1]), y)
    return Rows(mean.reshape(y.size, -1), jax.tree.map(jnp.ravel, parts), y.ravel(), None, classifying)


def read(prediction: Any, classifying: bool) -> tuple[Array, Decomposition]:
    """A prediction's mean, AU and EU.

    An array stands for point predictions, which all have AU = 1 and EU = 0, or for class probabilities. With more than
    two axes, those have members on the first.
    """
    if classifying and is_array(prediction):
        members = as_array(prediction, "probabilities")
        return of_members(_mean_and_parts, members, "probabilities", stacked=members.ndim > 2)
    mean = mean_of(prediction)
    parts = Decomposition(jnp.ones(()), jnp.zeros(())) if is_array(prediction) else decompose(prediction)
    aleatoric, epistemic = (
        jnp.broadcast_to(jnp.asarray(part, float), mean.shape[:-1] if classifying else mean.shape)
        for part in (parts.aleatoric, parts.epistemic)
    )
    mean, parts, valid = _sound(mean, aleatoric, epistemic)
    require(valid, "predictions must be finite, and AU and EU not negative", aleatoric=aleatoric, epistemic=epistemic)
    return mean, parts


def centre_of(prediction: Any, mean: Array) -> Any:
    """Where an interval starts from: the members' means weighted by their precisions, or else the ``mean``.

    A member that fits a region poorly tends to report more noise there, so this centre gives narrower intervals.
    """
    if isinstance(prediction, Rows):
        return prediction.centre
    return _by_precision(prediction, mean) if isinstance(prediction, NormalMixture) else mean


def _mean_and_parts(members: Array) -> tuple[Array, Decomposition]:
    return average(members), decompose_members(members)


@jax.jit
def _by_precision(mixture: NormalMixture, mean: Array) -> Array:
    variances = jnp.maximum(mixture.variances, jnp.finfo(mean.dtype).tiny)
    shares = jnp.where(variances == least(variances), 1, least(variances) / variances)
    return mean + summed(shares * (mixture.means - mean)) / summed(shares)


@jax.jit
def _sound(mean: Array, aleatoric: Array, epistemic: Array) -> tuple[Array, Decomposition, Array]:
    valid = jnp.isfinite(mean).all(-1) if mean.ndim > aleatoric.ndim else jnp.isfinite(mean)
    valid &= (aleatoric >= 0) & (epistemic >= 0) & jnp.isfinite(aleatoric + epistemic)
    return nan_unless(valid, mean), Decomposition(nan_unless(valid, aleatoric), nan_unless(valid, epistemic)), valid
