"""The split of uncertainty into its aleatoric and epistemic parts."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.core.fusion import average, greatest, least
from tuq.core.pytrees import pytree
from tuq.measures.arguments import is_array
from tuq.sets.entropy import AnySet, lower_entropy, upper_entropy
from tuq.sets.members import of_members
from tuq.sets.probabilities import entropy_terms


@pytree
class Decomposition:
    """Uncertainty per row: variances in regression, nats in classification."""

    aleatoric: Array
    epistemic: Array

    @property
    def total(self) -> Array:
        """TU = AU + EU, the paper's definition (1)."""
        return self.aleatoric + self.epistemic


def decompose(prediction: Any) -> Decomposition:
    """Split the uncertainty of a prediction, a set of distributions, or an array of members' probabilities.

    ======================================  =======================  ============================
    Argument                                Aleatoric                Epistemic
    ======================================  =======================  ============================
    Members' probabilities, members first   mean entropy             mutual information
    Members' normal distributions           mean variance            variance of the means
    A credal set, hull or random set        lower entropy H_*        H* − H_*
    An INN's prediction                     that of its centre       from its half-width
    A ContNN's prediction                   the precise model's      the interval model's, weighted
    ======================================  =======================  ============================

    A prediction of your own takes part by having a method ``decompose()`` that returns a ``Decomposition``, or else
    ``.aleatoric`` and ``.epistemic``, or a ``.credal_set``.

    >>> parts = decompose([[1.0, 0.0], [0.0, 1.0]])  # two members, sure of different classes
    >>> print(f"{parts.aleatoric:.3f} {parts.epistemic:.3f} {parts.total:.3f}")
    0.000 0.693 0.693
    """
    if hasattr(prediction, "decompose"):
        return prediction.decompose()
    if isinstance(prediction, AnySet):
        return _decompose_set(prediction)
    if hasattr(prediction, "aleatoric") and hasattr(prediction, "epistemic"):
        return Decomposition(jnp.asarray(prediction.aleatoric), jnp.asarray(prediction.epistemic))
    if hasattr(prediction, "credal_set"):
        return decompose(prediction.credal_set)
    if not is_array(prediction):
        raise ValueError(
            f"a {type(prediction).__name__} does not say how its uncertainty splits: give it .aleatoric and .epistemic "
            "or a method decompose(), or predict a tuq.NormalMixture or tuq.CategoricalMixture"
        )
    return of_members(decompose_members, prediction, "probabilities")


@jax.jit
def _decompose_set(credal: AnySet) -> Decomposition:
    lower = lower_entropy(credal)
    return Decomposition(lower, jnp.maximum(upper_entropy(credal) - lower, 0))


def decompose_members(probabilities: Float[Array, "members *batch classes"]) -> Decomposition:
    """Expected entropy, and the mutual information between the class and the member."""
    aleatoric = average(entropy(probabilities))
    information = jnp.maximum(entropy(average(probabilities)) - aleatoric, 0)
    agreed = (least(probabilities) == greatest(probabilities)).all(-1) & ~jnp.isnan(aleatoric)
    return Decomposition(aleatoric, jnp.where(agreed, 0, information))


def entropy(probabilities: Float[Array, "*batch classes"]) -> Float[Array, "*batch"]:
    """Shannon entropy in nats, with a finite gradient where a probability is zero."""
    return entropy_terms(probabilities).sum(-1)
