"""Random-set networks, RS-NN: the paper's II-5."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from tuq.core.checks import require
from tuq.core.pytrees import assign
from tuq.measures.imprecise import RandomSetPrediction
from tuq.measures.mixtures import is_label
from tuq.models.examples import Examples
from tuq.models.model import NetworkModel, State
from tuq.models.network import Network, Variables
from tuq.models.registry import stored
from tuq.models.tasks import Classification
from tuq.sets.random_set import RandomSet

FocalSets = tuple[tuple[int, ...], ...]


@stored("rsnn")
@dataclasses.dataclass(frozen=True)
class RSNN(NetworkModel):
    """The random-set network of Manchingal et al. (2025, arXiv:2307.05772).

    One sigmoid for each focal set A trains toward Bel(A) = 1[y ∈ A]. Masses follow by ``RandomSet.from_beliefs``, and
    ``.mean`` is the pignistic distribution. AU is the random set's lower entropy H_*, and EU is H* − H_*.

    Attributes:
        focal_sets: Sets of several classes, such as ``budget_focal_sets`` returns: each a collection of class numbers,
            or a row of one boolean per class. The single classes and the set of all classes are always focal, so with
            none given, the belief that no class claims goes to "any class".
        mass_penalty: The weight of negative mass, and of total mass above 1, beside the mean binary cross-entropy.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(0, 2.99, 100)
    >>> model = tuq.rsnn(tuq.Classification(3), [{0, 1}, {1, 2}], training=tuq.Training(steps=300))
    >>> prediction = model.predict(model.fit(jax.random.key(0), x, x // 1), [0.5, 1.5, 2.5])
    >>> print(prediction.mean.argmax(-1), prediction.random_set.masses.shape)
    [0 1 2] (3, 6)
    """

    stream = "RSNN"
    task: Classification
    focal_sets: Any = ()
    mass_penalty: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.task, Classification):
            raise ValueError(f"rsnn predicts classes, so task must be a Classification, but is {self.task!r}")
        require(0 <= self.mass_penalty < math.inf, "mass_penalty must not be negative", mass_penalty=self.mass_penalty)
        assign(self, focal_sets=_plain_sets(self.focal_sets, self.task.num_classes))

    def outputs(self, y: Array) -> int:
        return self.task.num_classes + len(self.focal_sets)

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Variables:
        return self.train_network(key, network, examples, self)

    def to_prediction(self, state: State, raw: Array) -> RandomSetPrediction:
        return RandomSetPrediction(self._random_set(raw))

    def loss(self, outputs: Array, y: Array) -> Float[Array, ""]:
        """Each belief's binary cross-entropy, plus the penalty on the masses that the beliefs imply."""
        sets, logits = self._membership(), self._logits(outputs)
        inclusion = ~(sets @ ~sets.T)
        masses = jax.nn.sigmoid(logits) @ np.linalg.inv(inclusion).round()
        incoherence = jax.nn.relu(-masses).mean() + jax.nn.relu(masses.sum(-1) - 1).mean()
        targets = jnp.asarray(sets.T, logits.dtype)[y]
        return optax.sigmoid_binary_cross_entropy(logits, targets).mean() + self.mass_penalty * incoherence

    def score(self, outputs: Array, y: Array, weights: Array) -> Float[Array, ""]:
        """The held-out score of the pignistic probabilities."""
        return self.task.score(jnp.log(self._random_set(outputs).pignistic()), y, weights)

    def _membership(self) -> Bool[np.ndarray, "sets classes"]:
        """The sets that have an output: the single classes, then ``focal_sets``."""
        classes = np.arange(self.task.num_classes)
        return np.array([np.isin(classes, members) for members in (*classes, *self.focal_sets)])

    def _logits(self, outputs: Array) -> Array:
        """An output of zero stands for the set's share of the classes, so the network starts out coherent."""
        share = self._membership().mean(1)
        return outputs + jnp.broadcast_to(np.log(share / (1 - share)), outputs.shape)

    def _random_set(self, outputs: Array) -> RandomSet:
        return RandomSet.from_beliefs(self._membership(), jax.nn.sigmoid(self._logits(outputs)))


def _plain_sets(focal_sets: Any, classes: int) -> FocalSets:
    """Sorted tuples of class numbers, without repeats and without the sets that are always focal."""
    if not isinstance(focal_sets, Iterable):
        raise ValueError(f"focal_sets must be sets of classes, as budget_focal_sets returns, but is {focal_sets!r}")
    sets = []
    for place, given in enumerate(focal_sets):
        members = np.asarray(sorted(given) if isinstance(given, set | frozenset) else given)
        if members.dtype == bool and members.shape == (classes,):
            members = np.flatnonzero(members)
        if members.ndim != 1 or members.dtype.kind not in "iuf" or not 0 < len(members) == len(np.unique(members)):
            rule = f"distinct class numbers or {classes} booleans, and not be empty"
            raise ValueError(f"focal_sets[{place}] must hold {rule}, but is {given!r}")
        is_label(members, classes, f"focal_sets[{place}]")
        sets.append(tuple(sorted(map(int, members))))
    return tuple(members for members in dict.fromkeys(sets) if 1 < len(members) < classes)


rsnn = RSNN
