"""The split of any prediction's uncertainty into its aleatoric and epistemic parts."""

import jax
import jax.numpy as jnp

from tuq.measures.arguments import as_prediction
from tuq.measures.protocols import Credal, Decomposable, Decomposition, Split, provides
from tuq.sets.entropy import AnySet, lower_entropy, upper_entropy


def decompose(prediction: object) -> Decomposition:
    """Split the uncertainty of a prediction, a set of distributions, or an array of members' probabilities.

    ======================================  =======================  ============================
    Argument                                Aleatoric                Epistemic
    ======================================  =======================  ============================
    Members' probabilities, members first   mean entropy             mutual information
    Members' normal distributions           mean variance            variance of the means
    A credal set, hull or random set        lower entropy H_*        H* − H_*
    An INN's prediction                     that of its centre       the loss that its width stands for
    A ContNN's prediction                   the precise model's      the interval model's
    ======================================  =======================  ============================

    The first two rows follow Depeweg et al. (2018, arXiv:1710.07283), and the third Abellán, Klir and Moral (2006).
    A prediction of your own takes part by having a method ``decompose()`` that returns a ``Decomposition``, or else
    ``.aleatoric`` and ``.epistemic``, or a ``.credal_set``.

    >>> parts = decompose([[1.0, 0.0], [0.0, 1.0]])  # two members, sure of different classes
    >>> print(f"{parts.aleatoric:.3f} {parts.epistemic:.3f} {parts.total:.3f}")
    0.000 0.693 0.693
    """
    if provides(prediction, Decomposable):
        return prediction.decompose()
    if isinstance(prediction, AnySet):
        return _decompose_set(prediction)
    if provides(prediction, Split):
        return Decomposition(jnp.asarray(prediction.aleatoric), jnp.asarray(prediction.epistemic))
    if provides(prediction, Credal):
        return decompose(prediction.credal_set)
    if (members := as_prediction(prediction, "members")) is not prediction:
        return members.decompose()
    raise ValueError(
        f"a {type(prediction).__name__} does not say how its uncertainty splits: give it .aleatoric and .epistemic "
        "or a method decompose(), or predict a tuq.NormalMixture or tuq.CategoricalMixture"
    )


@jax.jit
def _decompose_set(credal: AnySet) -> Decomposition:
    lower = lower_entropy(credal)
    return Decomposition(lower, jnp.maximum(upper_entropy(credal) - lower, 0))
