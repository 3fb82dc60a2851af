"""What a prediction is, and what else it may offer. Users' own take part by having these names, with no base class."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeGuard, TypeVar

from jaxtyping import Array

from tuq.core.pytrees import pytree
from tuq.intervals.interval import Interval
from tuq.sets.credal import CredalSet

T = TypeVar("T")


@pytree
class Decomposition:
    """Uncertainty per row: variances in regression, nats in classification."""

    aleatoric: Array
    epistemic: Array

    @property
    def total(self) -> Array:
        """TU = AU + EU, the paper's definition (1)."""
        return self.aleatoric + self.epistemic


class Prediction(Protocol):
    """What ``predict`` returns: each row's mean or class probabilities, and the log-probability of its ``y``."""

    @property
    def mean(self) -> Array: ...

    def log_prob(self, y: Any) -> Array: ...


class Decomposable(Protocol):
    """It works out its own AU and EU."""

    def decompose(self) -> Decomposition: ...


class Split(Protocol):
    """It holds its AU and EU."""

    aleatoric: Array
    epistemic: Array


class Bounded(Protocol):
    """It has an interval that holds the mean."""

    bounds: Interval


class Credal(Protocol):
    """It has a set of distributions over the classes."""

    credal_set: CredalSet


class Imprecise(Protocol):
    """It has the half-width of an interval network's outputs, for each row."""

    imprecision: Array


class MemberMeans(Protocol):
    """It has each member's mean, with members first."""

    means: Array


class MemberProbabilities(Protocol):
    """It has each member's class probabilities, with members first."""

    probabilities: Array


class Centred(Protocol):
    """It has a better centre than its mean for a conformal interval."""

    def interval_centre(self) -> Array: ...


def provides(value: object, protocol: Callable[..., T]) -> TypeGuard[T]:
    """Whether ``value`` has the names of ``protocol``. Unlike ``isinstance`` on Python 3.11, it runs no property."""
    names = [name for name in (*vars(protocol), *inspect.get_annotations(protocol)) if not name.startswith("_")]
    return all(hasattr(type(value), name) or hasattr(value, name) for name in names)
