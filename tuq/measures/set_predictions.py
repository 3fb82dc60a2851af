"""Predictions that are sets of distributions over the classes."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.core.pytrees import pytree
from tuq.measures.decomposition import Decomposition, decompose
from tuq.measures.mixtures import of_class
from tuq.sets.credal import CredalSet
from tuq.sets.random_set import RandomSet


@pytree
class _SetPrediction:
    distributions: Any

    @property
    def mean(self) -> Float[Array, "*batch classes"]:
        """The class probabilities at the centre of the set."""
        return self.distributions.centre

    def log_prob(self, y: Any) -> Float[Array, "*batch"]:
        """The log of ``mean`` at each row's class ``y``. A probability that underflowed counts as the least float."""
        mean = self.mean
        return of_class(jnp.log(jnp.maximum(mean, jnp.finfo(mean.dtype).tiny)), y)

    def decompose(self) -> Decomposition:
        """AU is the lower entropy H_*, and EU is H* − H_*."""
        return decompose(self.distributions)


@pytree
class CredalPrediction(_SetPrediction):
    """An interval of probability for each class. Its centre is lower + a·(upper − lower), summing to 1."""

    @property
    def credal_set(self) -> CredalSet:
        """The distributions inside the intervals."""
        return self.distributions


@pytree
class RandomSetPrediction(_SetPrediction):
    """Masses on sets of classes. Its centre is the pignistic distribution."""

    @property
    def random_set(self) -> RandomSet:
        """The focal sets and their masses."""
        return self.distributions

    @property
    def credal_set(self) -> CredalSet:
        """Each class's belief and plausibility. These intervals hold more than the random set that is decomposed."""
        return self.random_set.reachable()
