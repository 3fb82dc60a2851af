"""What every set of distributions over finitely many classes can do."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from tuq.core.checks import nan_unless, require
from tuq.core.pytrees import unchecked
from tuq.intervals.interval import Interval
from tuq.sets.probabilities import as_array, widen


class FiniteSet:
    """A closed convex set of distributions. A subclass supplies its expectations and its bounds on each class."""

    @property
    def num_classes(self) -> int:
        """The length of the last axis."""
        raise NotImplementedError

    def expectation(self, payoffs: Any) -> Interval:
        """The least and greatest Σ p·payoffs over the set. ``payoffs`` broadcasts against the rows."""
        return _expectation(self, self._per_class(payoffs, "payoffs"))

    def probability(self, event: Any) -> Interval:
        """The lower and upper probability of an event, given as one boolean per class."""
        event = self._per_class(event, "event")
        require((event == 0) | (event == 1), "event must hold one boolean per class", event=event)
        return _probability(self, event)

    def undominated(self, criterion: Literal["maximality", "interval"] = "maximality") -> Bool[Array, "*batch classes"]:
        """Which classes may be the most probable.

        By ``"maximality"`` a class is ruled out when another is more probable under every distribution of the set; by
        ``"interval"`` dominance, when another's lower probability exceeds its upper one. The two differ only for a
        hull, where maximality keeps fewer classes. An invalid row keeps none.
        """
        if criterion not in ("maximality", "interval"):
            raise ValueError(f"criterion must be 'maximality' or 'interval', but is {criterion!r}")
        return self._maximal() if criterion == "maximality" else _interval_undominated(self)

    def _bounds(self) -> tuple[Array, Array]:
        """The least and greatest probability that each class takes."""
        raise NotImplementedError

    def _least_expectation(self, payoffs: Array) -> Array:
        raise NotImplementedError

    def _maximal(self) -> Array:
        """Where one distribution has a class at its least and another at its greatest, the criteria agree."""
        return _interval_undominated(self)

    def _per_class(self, values: Any, name: str) -> Any:
        values = as_array(values, name)
        if values.shape[-1] != self.num_classes:
            raise ValueError(
                f"{name} needs one value for each of {self.num_classes} classes, but has shape {values.shape}"
            )
        require(abs(values) < float("inf"), f"{name} must be finite", **{name: values})
        return values


@jax.jit
def _expectation(model: FiniteSet, payoffs: Array) -> Interval:
    valid = jnp.isfinite(payoffs).all(-1)
    lower, upper = (
        jnp.where(valid, sign * model._least_expectation(sign * widen(payoffs)), jnp.nan) for sign in (1, -1)
    )
    # On a single distribution rounding may cross the ends.
    return unchecked(Interval, lower=lower, upper=upper + jax.lax.stop_gradient(jnp.maximum(lower - upper, 0)))


@jax.jit
def _probability(model: FiniteSet, event: Array) -> Interval:
    ends = _expectation(model, nan_unless((event == 0) | (event == 1), widen(event)))
    return jax.tree.map(lambda end: end + jax.lax.stop_gradient(jnp.clip(end, 0, 1) - end), ends)


@jax.jit
def _interval_undominated(model: FiniteSet) -> Array:
    lower, upper = model._bounds()
    return upper >= lower.max(-1, keepdims=True) - 2 * jnp.finfo(lower.dtype).eps
