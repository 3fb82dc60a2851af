"""One call for the lower and upper expectation under every model."""

from typing import Any

import numpyro.distributions as dist

from tuq.intervals.interval import Interval
from tuq.sets.contamination import Contamination
from tuq.sets.credal import FiniteSet
from tuq.sets.pbox import PBox

Imprecise = Interval | PBox | Contamination | FiniteSet


def expectation(model: Imprecise | dist.Distribution, f: Any, **options: Any) -> Interval:
    """[inf, sup] of E f(X) over all the distributions that ``model`` allows (Walley, 1991).

    Args:
        model: an Interval, PBox, Contamination, CredalSet, CredalHull or RandomSet, or a NumPyro distribution.
        f: a JAX function on the line; one payoff per class, on the last axis, where the space is finite.
        options: passed to the model's own ``expectation`` method.

    >>> import jax.numpy as jnp, numpyro.distributions as dist, tuq
    >>> mixed = tuq.Contamination(dist.Normal(0, 1), tuq.Interval(-3, 3), epsilon=0.1)
    >>> bounds = tuq.expectation(mixed, jnp.square)
    >>> print(f"{bounds.lower:.2f} {bounds.upper:.2f}")
    0.90 1.80
    """
    if isinstance(model, dist.Distribution):
        model = PBox.from_distributions(model)
    if not isinstance(model, Imprecise):
        kinds = "an Interval, PBox, Contamination, CredalSet, CredalHull or RandomSet"
        raise ValueError(f"model must be {kinds}, but is a {type(model).__name__}")
    return model.expectation(f, **options)
