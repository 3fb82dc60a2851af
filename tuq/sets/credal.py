"""What every set of distributions over classes can do, and the set given by an interval for each class."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tuq.core.checks import is_broken, nan_unless, require
from tuq.core.fusion import greatest, least
from tuq.core.pytrees import assign, pytree, unchecked
from tuq.intervals.bounds import Value
from tuq.intervals.entry import cast_toward, entered
from tuq.intervals.interval import Interval
from tuq.intervals.rounding import down, sum_below, up, working_dtype
from tuq.intervals.rules.integers import as_floats
from tuq.sets.kernels.columns import weight_before
from tuq.sets.kernels.projection import project
from tuq.sets.means import below_around, probable
from tuq.sets.members import of_members
from tuq.sets.probabilities import (
    as_array,
    as_event,
    as_members,
    broadcasting,
    per_class,
    rounding,
    sum_tolerance,
    widen,
)


class FiniteSet:
    """A closed convex set of distributions. A subclass supplies its bounds and its least expectation."""

    @property
    def num_classes(self) -> int:
        """The length of the last axis."""
        raise NotImplementedError

    def reachable(self) -> "CredalSet":
        """The least and greatest probability that each class takes."""
        raise NotImplementedError

    def expectation(self, payoffs: Any) -> Interval:
        """The least and greatest Σ p·payoffs over the set (Walley, 1991). ``payoffs`` broadcasts against the rows."""
        return _expectation(self, entered(per_class(payoffs, "payoffs", self.num_classes)))

    def probability(self, event: Any) -> Interval:
        """The least and greatest Σ p over an event, given as one boolean per class."""
        return _probability(self, as_event(event, self.num_classes))

    def undominated(self, criterion: Literal["maximality", "interval"] = "maximality") -> Bool[Array, "*batch classes"]:
        """Which classes may be the most probable (Troffaes, 2007).

        By ``"maximality"`` a class is ruled out when another is more probable under every distribution of the set; by
        ``"interval"`` dominance, when another's lower probability exceeds its upper one. The two differ only for a
        hull, where maximality keeps fewer classes. An invalid row keeps none.
        """
        if criterion not in ("maximality", "interval"):
            raise ValueError(f"criterion must be 'maximality' or 'interval', but is {criterion!r}")
        return self._maximal() if criterion == "maximality" else self.reachable()._maximal()

    def _least_expectation(self, payoffs: Array) -> Array:
        """A number under the least expectation, whatever the rounding."""
        raise NotImplementedError

    def _maximal(self) -> Array:
        """Where one distribution has a class at its least and another at its greatest, the criteria agree."""
        return self.reachable()._maximal()


@jax.jit
@broadcasting()
def _expectation(model: FiniteSet, payoffs: Value) -> Interval:
    box = as_floats(payoffs, working_dtype(model, payoffs))
    valid = ((box.lower < jnp.inf) & (box.upper > -jnp.inf)).all(-1)

    def below(payoffs: Array) -> Array:
        bound, least = model._least_expectation(payoffs), payoffs.min(-1)
        kept = bound + jax.lax.stop_gradient(jnp.where(bound < least, least - bound, 0))
        return jnp.where(valid, jnp.where(jnp.isinf(bound), jnp.minimum(least, bound), kept), jnp.nan)

    lower, upper = below(box.lower), -below(-box.upper)
    crossed = upper < lower  # As they may be where the bounds miss a sum of 1 by rounding.
    return unchecked(Interval, lower=jnp.where(crossed, upper, lower), upper=jnp.where(crossed, lower, upper))


@jax.jit
def _probability(model: FiniteSet, event: Array) -> Interval:
    ends = _expectation(model, nan_unless((event == 0) | (event == 1), widen(event)))
    return jax.tree.map(lambda end: end + jax.lax.stop_gradient(jnp.clip(end, 0, 1) - end), ends)


@pytree
class CredalSet(FiniteSet):
    """The distributions p with lower ≤ p ≤ upper and Σp = 1 (de Campos, Huete and Moral, 1994).

    Classes are on the last axis. Σ lower ≤ 1 ≤ Σ upper must hold; bounds that miss it by rounding are rescaled.

    >>> credal = CredalSet([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])
    >>> bounds = credal.expectation([3.0, 2.0, 1.0])
    >>> print(f"{bounds.lower:.2f} {bounds.upper:.2f}")
    1.50 2.10
    >>> print(credal.contains([[0.2, 0.3, 0.5], [0.5, 0.2, 0.3]]))
    [ True False]
    """

    lower: Float[Array, "*batch classes"]
    upper: Float[Array, "*batch classes"]

    def __init__(self, lower: Any, upper: Any) -> None:
        lower, upper = as_array(lower, "lower"), as_array(upper, "upper")
        if lower.shape[-1] != upper.shape[-1]:
            raise ValueError(f"lower and upper need the same classes, but have shapes {lower.shape} and {upper.shape}")
        low, high, valid = _tidy(_toward(lower, -np.inf), _toward(upper, np.inf))
        if is_broken(valid):
            _explain(*jax.lax.stop_gradient((lower, upper)))
        assign(self, lower=low, upper=high)

    @classmethod
    def from_members(cls, probabilities: Any) -> Self:
        """The narrowest intervals that hold every member. Members are on the first axis."""
        probabilities = as_members(probabilities, "probabilities")
        rounded = probabilities.dtype.itemsize > working_dtype(probabilities).itemsize
        lower, upper = of_members(_wider_envelope if rounded else _envelope, probabilities, "probabilities")
        return unchecked(cls, lower=lower, upper=upper)

    @property
    def num_classes(self) -> int:
        """The length of the last axis."""
        return self.lower.shape[-1]

    @property
    @jax.jit
    def centre(self) -> Float[Array, "*batch classes"]:
        """A point prediction: lower + a·(upper − lower), with the one a that makes it sum to 1 (Cuzzolin, 2009)."""
        width = self.upper - self.lower
        spare, room = 1 - self.lower.sum(-1, keepdims=True), width.sum(-1, keepdims=True)
        return self.lower + width * jnp.clip(spare / jnp.where(room > 1e-12, room, 1), 0, 1)

    @jax.jit
    def reachable(self) -> "CredalSet":
        """The same set with attained bounds: max(lowerᵢ, 1 − Σ upperⱼ) and min(upperᵢ, 1 − Σ lowerⱼ), j ≠ i."""
        spare = jnp.maximum(up(1 - sum_below(self.lower)), 0)[..., None]
        surplus = jnp.maximum(up(-sum_below(-self.upper) - 1), 0)[..., None]
        least, most = down(self.upper - surplus), up(self.lower + spare)
        lower = jnp.where(least > self.lower, least, self.lower)
        upper = jnp.where(most < self.upper, jnp.maximum(most, lower), self.upper)
        return unchecked(CredalSet, lower=lower, upper=upper)

    def contains(self, distribution: Any, tolerance: float = 1e-5) -> Bool[Array, "*batch"]:
        """Whether ``distribution`` sums to 1 and is within ``tolerance`` of the bounds in every class."""
        return _contains(self, per_class(distribution, "distribution", self.num_classes), tolerance)

    def project(self, point: Any) -> Float[Array, "*batch classes"]:
        """The distribution of the set nearest to ``point`` in Euclidean distance: clip(point − τ, lower, upper)."""
        return _project(self, per_class(point, "point", self.num_classes) * 1.0)

    @jax.jit
    def _maximal(self) -> Array:
        attained = self.reachable()
        return attained.upper >= attained.lower.max(-1, keepdims=True) - 2 * jnp.finfo(self.lower.dtype).eps

    def _least_expectation(self, payoffs: Array) -> Array:
        """λ + Σ min(lower·(payoff − λ), upper·(payoff − λ)) is a bound for every λ, so no rounding can spoil it.

        The best λ is the payoff at which the mass runs out, if what the lower bounds leave over goes to the cheapest
        classes first. Rounding leaves that in doubt, so both candidates are tried.
        """
        payoffs, lower, upper = jnp.broadcast_arrays(payoffs, self.lower, self.upper)
        columns = (array.reshape(-1, self.num_classes).T for array in (payoffs, upper - lower))
        left = 1 - lower.sum(-1, keepdims=True) - weight_before(*columns).T.reshape(lower.shape)
        doubt = 4 * jnp.finfo(lower.dtype).eps

        def dual(threshold: float) -> Array:
            place = jnp.argmax(jnp.where(left > threshold, payoffs, -jnp.inf), -1, keepdims=True)
            place = jnp.where((left > threshold).any(-1, keepdims=True), place, payoffs.argmin(-1, keepdims=True))
            return below_around(jnp.take_along_axis(payoffs, place, -1), lower, upper, payoffs)

        first, second = dual(doubt), dual(-doubt)
        return jnp.where(second > first, second, first)


@jax.jit
@broadcasting()
def _contains(credal: CredalSet, distribution: Array, tolerance: float) -> Array:
    point, slack = widen(distribution), jnp.maximum(tolerance, rounding(distribution) / 4)
    inside = ((point >= credal.lower - slack) & (point <= credal.upper + slack)).all(-1)
    return inside & (jnp.abs(point.sum(-1) - 1) <= jnp.maximum(tolerance, rounding(distribution)))


@jax.jit
def _project(credal: CredalSet, point: Array) -> Array:
    arrays = jnp.broadcast_arrays(widen(point), credal.lower, credal.upper)
    return project(*(array.astype(jnp.result_type(*arrays)) for array in arrays))


def _toward(bounds: Any, direction: float) -> Any:
    """Bounds from the host, rounded outward. Half precision keeps its type, which says how far they may be off."""
    exact = isinstance(bounds, jax.Array) or bounds.dtype.itemsize < 4
    return bounds if exact else cast_toward(bounds, working_dtype(bounds), direction)


def _envelope(members: Array) -> tuple[Array, Array]:
    return least(members), greatest(members)


def _wider_envelope(members: Array) -> tuple[Array, Array]:
    """For members that were rounded to nearest on their way in."""
    box = probable(*_envelope(members), 1)
    return box.lower, box.upper


@jax.jit
def _tidy(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Undo rounding in valid rows, and fill the others with NaN."""
    slack, tolerance = rounding(lower, upper), sum_tolerance(lower, upper)
    low, high = jnp.broadcast_arrays(widen(lower), widen(upper))
    low, high = low.astype(jnp.result_type(low, high)), high.astype(jnp.result_type(low, high))
    ordered = (low >= -slack) & (low <= high + slack) & (high <= 1 + slack)
    low = jnp.where(low < 0, 0, low)
    high = jnp.where(high < low, low, high)
    fewest, most = jnp.where(ordered, low, jnp.nan).sum(-1, keepdims=True), high.sum(-1, keepdims=True)
    valid = (fewest <= 1 + tolerance) & (most >= 1 - tolerance)
    exact = 4 * jnp.finfo(low.dtype).eps
    shrink = jnp.where(valid, jnp.where(fewest > 1 + exact, fewest, 1), jnp.nan)
    stretch = jnp.where(valid, jnp.where(most < 1 - exact, most, 1), jnp.nan)
    return low / shrink, high / stretch, valid


def _explain(lower: Any, upper: Any) -> None:
    """Raise for the first rule that the bounds break."""
    slack, tolerance = rounding(lower, upper), sum_tolerance(lower, upper)
    low, high = np.broadcast_arrays(np.asarray(lower, float), np.asarray(upper, float))
    require((low >= -slack) & (low <= 1 + slack), "lower must lie in [0, 1]", lower=lower)
    require((high >= -slack) & (high <= 1 + slack), "upper must lie in [0, 1]", upper=upper)
    require(low <= high + slack, "the set is empty: lower must not exceed upper", lower=lower, upper=upper)
    require(low.sum(-1) <= 1 + tolerance, "the set is empty: lower must sum to at most 1", sum=low.sum(-1))
    require(high.sum(-1) >= 1 - tolerance, "the set is empty: upper must sum to at least 1", sum=high.sum(-1))
