"""ε-contamination: a precise distribution, mixed with a part of which little is known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float

from tuq.core.checks import nan_unless, require
from tuq.core.pytrees import assign, pytree
from tuq.intervals.interval import Interval, between
from tuq.intervals.rounding import accumulated, finite
from tuq.sets.bands import sources
from tuq.sets.bands.band import Steps
from tuq.sets.credal import FiniteSet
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

    def __init__(self, precise: Any, imprecise: Interval | PBox | FiniteSet | None = None, *, epsilon: Any) -> None:
        epsilon = jnp.asarray(epsilon, float)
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
        assign(self, precise=precise, imprecise=imprecise, epsilon=nan_unless(proper, epsilon))

    def expectation(self, f: Any, **options: Any) -> Interval:
        """(1 − ε)·E_P f + ε·[lower, upper] E_Q f, for a function on the line or for one payoff per class.

        On the line, ``options`` go to ``PBox.expectation``.
        """
        if isinstance(self.precise, PBox) and isinstance(self.imprecise, PBox):
            # An Interval is a single slice, on which a close search costs little.
            fine: dict[str, Any] = {"tolerance": 1e-5} if isinstance(self.imprecise.band, Steps) else {}
            known, vague = self.precise.expectation(f, **options), self.imprecise.expectation(f, **fine | options)
            outputs = (1,) * (len(known.shape) - len(self.precise.shape))
            return _mix(self.epsilon.reshape(self.epsilon.shape + outputs), known, vague)
        payoffs = per_class(f, "payoffs", self.precise.shape[-1])
        known, anything = _finite_parts(self.precise, payoffs)
        return _mix(self.epsilon, known, anything if self.imprecise is None else self.imprecise.expectation(payoffs))

    def probability(self, *events: Any) -> Interval:
        """The bounds on the probability of a union: of events as in ``PBox.probability``, or of masks of classes."""
        if isinstance(self.precise, PBox) and isinstance(self.imprecise, PBox):
            return _mix(self.epsilon, self.precise.probability(*events), self.imprecise.probability(*events), 1)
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
def _finite_parts(probabilities: Array, payoffs: Array) -> tuple[Interval, Interval]:
    """The expectation under the vector, and under the vacuous model."""
    terms = probabilities * payoffs
    error = accumulated(2 * terms.shape[-1] + 2, terms.dtype) * jax.lax.stop_gradient(jnp.abs(terms).sum(-1))
    return between(terms.sum(-1) - error, terms.sum(-1) + error), between(payoffs.min(-1), payoffs.max(-1))


@jax.jit
@broadcasting()
def _mix(epsilon: Array, known: Interval, vague: Interval, ceiling: float = np.inf) -> Interval:
    def end(side: int, *values: Array) -> Array:
        # A part without weight adds nothing, even where it is infinite.
        terms = [
            jnp.where(jnp.isinf(value) & (weight > 0), value, weight * jnp.where(jnp.isinf(value), 0, value))
            for weight, value in zip((1 - epsilon, epsilon), values, strict=True)
        ]
        size = jax.lax.stop_gradient(jnp.abs(finite(terms[0])) + jnp.abs(finite(terms[1])))
        return terms[0] + terms[1] + side * 2 * jnp.finfo(size.dtype).eps * size

    return between(end(-1, known.lower, vague.lower), jnp.minimum(end(1, known.upper, vague.upper), ceiling))
