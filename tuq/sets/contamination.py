"""ε-contamination: a precise distribution, mixed with a part of which little is known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float

from tuq.core.checks import nan_unless, require
from tuq.core.pytrees import assign, pytree
from tuq.intervals.bounds import Value
from tuq.intervals.entry import as_given, entered, nearest
from tuq.intervals.interval import Interval, between
from tuq.intervals.rounding import working_dtype
from tuq.intervals.rules.arithmetic import add, multiply
from tuq.intervals.rules.integers import as_floats
from tuq.sets import sources
from tuq.sets.bands.band import Steps
from tuq.sets.credal import FiniteSet
from tuq.sets.means import mean_below, probable
from tuq.sets.pbox import PBox
from tuq.sets.probabilities import as_array, broadcasting, distributions, per_class


@pytree
class Contamination:
    """The mixtures (1 − ε)·P + ε·Q of one ``precise`` P with every Q in ``imprecise`` (Huber, 1964).

    On the line P is a NumPyro distribution, and Q ranges over an Interval or a PBox. On a finite space P is a
    probability vector, and Q ranges over a CredalSet, CredalHull or RandomSet. Without ``imprecise``, Q is anything.

    >>> bounds = Contamination([0.2, 0.3, 0.5], epsilon=0.1).expectation([3, 2, 1])
    >>> print(f"{bounds.lower:.2f} {bounds.upper:.2f}")
    1.63 1.83
    """

    precise: PBox | Float[Array, "*batch classes"]
    imprecise: PBox | FiniteSet | None
    epsilon: Float[Array, "*batch"]
    rest: Float[Array, "*batch"]  # 1 − ε, worked out before either was rounded.

    def __init__(self, precise: Any, imprecise: Interval | PBox | FiniteSet | None = None, *, epsilon: Any) -> None:
        epsilon = as_given(epsilon).astype(float)
        proper = (epsilon >= 0) & (epsilon <= 1)
        require(proper, "epsilon must lie in [0, 1]", epsilon=epsilon)
        if isinstance(precise, dist.CategoricalProbs | dist.CategoricalLogits):
            precise = precise.probs
        if isinstance(precise, dist.Distribution):
            precise, imprecise = PBox(*sources.curve(precise, "precise")), _on_the_line(imprecise)
        else:
            precise = distributions(precise, "precise")
            classes = precise.shape[-1]
            if imprecise is not None and not (isinstance(imprecise, FiniteSet) and imprecise.num_classes == classes):
                raise ValueError(f"imprecise must be a credal or random set of {classes} classes, but is {imprecise!r}")
        epsilon, rest = (nan_unless(proper, nearest(as_given(weight))) for weight in (epsilon, 1 - epsilon))
        assign(self, precise=precise, imprecise=imprecise, epsilon=epsilon, rest=rest)

    def expectation(self, f: Any, **options: Any) -> Interval:
        """(1 − ε)·E_P f + ε·[lower, upper] E_Q f, for a function on the line or for one payoff per class.

        On the line, ``options`` go to ``PBox.expectation``.
        """
        if isinstance(self.precise, PBox) and isinstance(self.imprecise, PBox):
            # An Interval is a single slice, on which a close search costs little.
            fine: dict[str, Any] = {"tolerance": 1e-5} if isinstance(self.imprecise.band, Steps) else {}
            known, vague = self.precise.expectation(f, **options), self.imprecise.expectation(f, **fine | options)
            outputs = (..., *[None] * (len(known.shape) - len(self.precise.shape)))
            return _mix(self.rest[outputs], self.epsilon[outputs], known, vague)
        payoffs = per_class(f, "payoffs", self.precise.shape[-1])
        known, anything = _finite_parts(self.precise, entered(payoffs))
        vague = anything if self.imprecise is None else self.imprecise.expectation(payoffs)
        return _mix(self.rest, self.epsilon, known, vague)

    def probability(self, *events: Any) -> Interval:
        """The bounds on the probability of a union: of events as in ``PBox.probability``, or of masks of classes."""
        if isinstance(self.precise, PBox) and isinstance(self.imprecise, PBox):
            known, vague = self.precise.probability(*events), self.imprecise.probability(*events)
            return _mix(self.rest, self.epsilon, known, vague, 1)
        if not events:
            raise ValueError("probability needs at least one event: one boolean per class")
        masks = jnp.stack(jnp.broadcast_arrays(*(as_array(event, "event") for event in events)))
        boolean = (masks == 0) | (masks == 1)
        require(boolean, "each event must hold one boolean per class", events=masks)
        bounds = self.expectation(nan_unless(boolean.all((0, -1)), masks.any(0).astype(float)))
        return jax.tree.map(lambda end: jnp.clip(end, 0, 1), bounds)


def _on_the_line(imprecise: object) -> PBox:
    imprecise = Interval(-np.inf, np.inf) if imprecise is None else imprecise
    if not isinstance(imprecise, Interval | PBox):
        raise ValueError(f"beside a distribution, imprecise must be an Interval or a PBox, but is {imprecise!r}")
    return imprecise if isinstance(imprecise, PBox) else PBox.from_samples(imprecise[..., None])


@jax.jit
@broadcasting()
def _finite_parts(probabilities: Array, payoffs: Value) -> tuple[Interval, Interval]:
    """The expectation under the vector, and under the vacuous model."""
    box = as_floats(payoffs, working_dtype(probabilities, payoffs))
    known = between(mean_below(probabilities, box.lower), -mean_below(probabilities, -box.upper))
    return known, between(box.lower.min(-1), box.upper.max(-1))


@jax.jit
@broadcasting()
def _mix(rest: Array, epsilon: Array, known: Interval, vague: Interval, ceiling: float = np.inf) -> Interval:
    """A part without weight adds nothing, even where it is infinite."""
    total = add(multiply(probable(rest, rest, 1), known), multiply(probable(epsilon, epsilon, 1), vague))
    return between(total.lower, jnp.minimum(total.upper, ceiling))
