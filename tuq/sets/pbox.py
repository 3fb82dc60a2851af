"""Probability boxes: all the distributions whose CDF lies between two bounds."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Bool

from tuq.core.checks import require, require_count
from tuq.core.pytrees import pytree
from tuq.intervals.interval import Interval, is_interval
from tuq.intervals.rounding import down
from tuq.sets.bands import queries, sources
from tuq.sets.bands.band import Band, Levels
from tuq.sets.bands.envelopes import around, enclose
from tuq.sets.bands.functions import traced
from tuq.sets.bands.steps import Steps

MAX_STEPS = 4096


@pytree
class PBox:
    """The distributions on the line whose CDF F has lower CDF ≤ F ≤ upper CDF. Every result is an outer bound.

    A p-box may be a batch. Arguments broadcast against its ``shape``, as they do for a NumPyro distribution.

    >>> import numpyro.distributions as dist
    >>> pbox = PBox.from_distributions(lower_cdf=dist.Uniform(1, 3), upper_cdf=dist.Uniform(0, 2))
    >>> mean, chance = pbox.expectation(lambda y: y), pbox.probability((0.5, 2.5))
    >>> print(f"{mean.lower:.2f} {mean.upper:.2f}, {chance.lower:.2f} {chance.upper:.2f}")
    1.00 2.00, 0.50 1.00
    """

    band: Band
    valid: Bool[Array, "*batch"]

    __array_ufunc__ = None  # Makes NumPy arrays defer to the reflected operators.

    @classmethod
    def from_distributions(cls, lower_cdf: Any, upper_cdf: Any = None) -> Self:
        """The band between two NumPyro distributions that have a ``cdf``, or one alone. Crossing is an error."""
        return cls(
            *(sources.curve(lower_cdf, "lower_cdf") if upper_cdf is None else sources.pair(lower_cdf, upper_cdf))
        )

    @classmethod
    def from_family(cls, family: Callable[..., Any], *parameters: Any, **named: Any) -> Self:
        """The envelope of ``family(*parameters, **named)``, any of whose parameters may be Intervals.

        The CDF at each point must be monotone in each parameter, as it is for locations, scales, rates and the
        usual shapes: only the corners of the box are read.
        """
        return cls(*sources.family(family, parameters, named))

    @classmethod
    def envelope(cls, members: Any) -> Self:
        """The narrowest p-box around ``members``: NumPyro distributions, p-boxes, or samples on their last axis.

        One array or one batched distribution holds its members on the first axis.
        """
        if isinstance(members, dist.Distribution):
            band, valid = sources.curve(members, "members")
            if not valid.shape:
                return cls(band, valid)
            return cls(around([jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, valid.ndim - 1), band)]), valid.all(0))
        boxes = [member if isinstance(member, PBox) else cls(*_member(member)) for member in members]
        if len(shapes := {box.shape for box in boxes}) != 1:
            raise ValueError(f"members must be one or more of one batch shape, but have the shapes {sorted(shapes)}")
        return cls(enclose([box.band for box in boxes], boxes[0].shape), jnp.stack([box.valid for box in boxes]).all(0))

    @classmethod
    def from_samples(cls, values: Any) -> Self:
        """The empirical CDF of equally likely numbers, or Intervals, on the last axis."""
        return cls(*sources.sample(values, "values"))

    @classmethod
    def from_data(cls, data: Any, confidence: Any = 0.95, support: Interval | None = None) -> Self:
        """The band that holds the true CDF of n independent draws, on the last axis, with that ``confidence``.

        It is the empirical CDF ± √(ln(2 / (1 − confidence)) / 2n). Without a ``support`` the mean has no bound.
        """
        return cls(
            *sources.confidence_band(data, confidence, Interval(-np.inf, np.inf) if support is None else support)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return self.valid.shape

    def cdf(self, x: Any) -> Interval:
        """[lower CDF(x), upper CDF(x)]: the bounds on P(X ≤ x)."""
        return queries.cdf(self.band, self.valid, _point(x, "x"))

    def quantile(self, level: Any) -> Interval:
        """The bounds on inf{x : F(x) ≥ level}."""
        level = level if isinstance(level, jax.Array) else np.asarray(level, float)
        require((level >= 0) & (level <= 1), "level must lie in [0, 1]", level=level)
        return queries.quantile(self.band, self.valid, Levels(jnp.asarray(level, float), jnp.asarray(1 - level, float)))

    def probability(self, *events: Interval | tuple[Any, Any]) -> Interval:
        """The bounds on the probability of a union. Each event is a pair for (start, stop], or a closed Interval.

        Over disjoint pieces the lower bound is Σ max(0, lower CDF(stop) − upper CDF(start)).
        """
        if not events:
            raise ValueError("probability needs at least one event: a pair (start, stop) or a tuq.Interval")
        starts, stops = zip(*map(_event, events), strict=True)
        return queries.probability(self.band, self.valid, starts, stops)

    def slices(self, steps: int) -> Interval:
        """Slice i of n, on the last axis, is [upper CDF⁻¹((i − 1) / n), lower CDF⁻¹(i / n)]."""
        require_count(steps, "steps")
        return queries.slices(self.band, self.valid, steps)

    def discretise(self, steps: int) -> "PBox":
        """The narrowest p-box of equal steps around this one. An unbounded tail makes its end step infinite."""
        slices = self.slices(steps)
        return PBox(Steps(slices.lower, slices.upper), self.valid)

    def expectation(self, f: Callable[[Array], Any], *, tolerance: float = 0.01, max_slices: int = 2**16) -> Interval:
        """[mean of inf f, mean of sup f] over the slices: outer bounds on E f(X) for a function of one number.

        Slices are added, up to ``max_slices``, until the bounds lie within about ``tolerance`` times their width of
        the best ones. The axes of f's result follow those of the batch.
        """
        if not 0 < tolerance < np.inf:
            raise ValueError(f"tolerance must be positive, but is {tolerance!r}")
        require_count(max_slices, "max_slices", 1024)
        return queries.expectation(self.band, self.valid, *traced(f), tolerance, max_slices)

    def map(self, f: Callable[[Array], Any], *, steps: int = 1000) -> "PBox":
        """The p-box of f(X), for any function from a number to a number."""
        function, shape = traced(f)
        if shape:
            raise ValueError(f"f must return one number, but its result has shape {shape}")
        require_count(steps, "steps", 2)
        return PBox(*queries.mapped(self.band, self.valid, function, steps))

    def add(self, other: Any, dependence: str = "unknown", *, steps: int = 200) -> "PBox":
        """X + Y for a p-box, distribution, Interval or number Y. ``dependence`` is "unknown" or "independent"."""
        return self._combine(other, "add", dependence, steps)

    def subtract(self, other: Any, dependence: str = "unknown", *, steps: int = 200) -> "PBox":
        """X − Y; see ``add``."""
        return self._combine(other, "subtract", dependence, steps)

    def multiply(self, other: Any, dependence: str = "unknown", *, steps: int = 200) -> "PBox":
        """X · Y; see ``add``."""
        return self._combine(other, "multiply", dependence, steps)

    __add__ = __radd__ = add
    __mul__ = __rmul__ = multiply
    __sub__ = subtract

    def __neg__(self) -> "PBox":
        return self.multiply(-1.0)

    def __rsub__(self, other: Any) -> "PBox":
        return (-self).add(other)

    def _combine(self, other: Any, operation: str, dependence: str, steps: int) -> "PBox":
        if dependence not in ("unknown", "independent"):
            raise ValueError(f"dependence must be 'unknown' or 'independent', but is {dependence!r}")
        require_count(steps, "steps", 2)
        if steps > MAX_STEPS:
            raise ValueError(f"the work grows with steps², so steps must be at most {MAX_STEPS}, but is {steps}")
        other = PBox.from_distributions(other) if isinstance(other, dist.Distribution) else other
        if isinstance(other, PBox):
            operands = self.band, self.valid, other.band, other.valid
            return PBox(*queries.combined(*operands, operation, dependence == "independent", steps))
        box = other if is_interval(other) else Interval(other, other)
        return PBox(*queries.with_interval(self.band, self.valid, box, operation, max(steps, 1000)))


def _member(member: Any) -> sources.Source:
    return (sources.curve if isinstance(member, dist.Distribution) else sources.sample)(member, "a member")


def _point(x: Any, name: str) -> Array:
    x = jnp.asarray(x, float)
    require(~jnp.isnan(x), f"{name} must be a number", **{name: x})
    return x


def _event(event: Interval | tuple[Any, Any]) -> tuple[Array, Array]:
    if isinstance(event, Interval):
        return down(event.lower), event.upper
    if not isinstance(event, tuple | list) or len(event) != 2:
        raise ValueError(f"an event must be a pair (start, stop) or a tuq.Interval, but is {event!r}")
    start, stop = (jnp.asarray(end, float) for end in event)
    require(start <= stop, "an event must not stop before it starts", start=start, stop=stop)
    return start, stop
