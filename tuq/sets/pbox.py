"""Probability boxes: all the distributions whose CDF lies between two bounds."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Bool

from tuq.core.checks import require, require_count
from tuq.core.pytrees import pytree
from tuq.intervals import entry
from tuq.intervals.bounds import Bounds
from tuq.intervals.entry import as_given
from tuq.intervals.interval import Interval, between, is_interval
from tuq.sets import sources
from tuq.sets.bands.arithmetic import combine, least_product
from tuq.sets.bands.averages import average
from tuq.sets.bands.band import LEFT, OCTAVES, RIGHT, Band, Levels, Steps, cut, even, outward, restack
from tuq.sets.bands.events import Piece, pieces, probability
from tuq.sets.bands.extremes import Function, minima, traced
from tuq.sets.probabilities import broadcasting

MAX_STEPS = 4096


@pytree
class PBox:
    """The distributions on the line whose CDF F has lower CDF ≤ F ≤ upper CDF (Ferson et al., 2003).

    Every result is an outer bound. A p-box may be a batch, and arguments broadcast against its ``shape``.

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
    def from_distributions(cls, lower_cdf: dist.Distribution, upper_cdf: dist.Distribution | None = None) -> Self:
        """The band between two NumPyro distributions, or one alone. Crossing is an error."""
        source = sources.curve(lower_cdf, "lower_cdf") if upper_cdf is None else sources.pair(lower_cdf, upper_cdf)
        return cls(*source)

    @classmethod
    def from_family(cls, family: Callable[..., dist.Distribution], *parameters: Any, **named: Any) -> Self:
        """The envelope of ``family(*parameters, **named)``, any of whose parameters may be Intervals.

        The band holds every member, whether or not the CDF is monotone in the parameters. ``family`` is traced with
        one number for each of them, and their arrays make the batch.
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
            band = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, valid.ndim - 1), band)
            return cls(sources.around([band]), valid.all(0))
        boxes = [member if isinstance(member, PBox) else cls(*_member(member)) for member in members]
        if len(shapes := {box.shape for box in boxes}) != 1:
            raise ValueError(f"members must be one or more of one batch shape, but have the shapes {sorted(shapes)}")
        valid = jnp.stack([box.valid for box in boxes]).all(0)
        return cls(sources.enclose([box.band for box in boxes], valid.shape), valid)

    @classmethod
    def from_samples(cls, values: Any) -> Self:
        """The empirical CDF of equally likely numbers, or Intervals, on the last axis."""
        return cls(*sources.sample(values, "values"))

    @classmethod
    def from_data(cls, data: Any, confidence: Any = 0.95, support: Interval | None = None) -> Self:
        """The band that holds the true CDF of n independent draws, on the last axis, with that ``confidence``.

        It is the empirical CDF ± √(ln(2 / (1 − confidence)) / 2n) (Dvoretzky, Kiefer and Wolfowitz, 1956; Massart,
        1990). Without a ``support`` the mean has no bound.
        """
        support = Interval(-np.inf, np.inf) if support is None else support
        return cls(*sources.confidence_band(data, confidence, support))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return self.valid.shape

    def cdf(self, x: Any) -> Interval:
        """[lower CDF(x), upper CDF(x)]: the bounds on P(X ≤ x)."""
        x = as_given(x)
        require(x == x, "x must be a number", x=x)
        return _cdf(self, _rounded(x))

    def quantile(self, level: Any) -> Interval:
        """The bounds on inf{x : F(x) ≥ level}."""
        level = as_given(level).astype(float)
        require((level >= 0) & (level <= 1), "level must lie in [0, 1]", level=level)
        if isinstance(level, np.ndarray) and isinstance(self.band, Steps) and not self.band.octaves:
            steps = self.band.left.shape[-1]  # The middle of the step that holds the level is safe to round.
            level = np.asarray((np.ceil(level * steps * (1 - 2.0**-51)).clip(1) - 0.5) / steps)
        below, above = _rounded(level), _rounded(1 - level)
        return _quantile(self, Levels(below.lower, above.upper), Levels(below.upper, above.lower))

    def probability(self, *events: Interval | tuple[Any, Any]) -> Interval:
        """The bounds on the probability of a union. Each event is a pair for (start, stop], or a closed Interval.

        Over disjoint pieces the lower bound is Σ max(0, lower CDF(stop) − upper CDF(start)).
        """
        if not events:
            raise ValueError("probability needs at least one event: a pair (start, stop) or a tuq.Interval")
        return _probability(self, pieces(events))

    def slices(self, steps: int) -> Interval:
        """Slice i of n, on the last axis, is [upper CDF⁻¹((i − 1) / n), lower CDF⁻¹(i / n)]."""
        require_count(steps, "steps")
        return _slices(self, steps)

    def discretise(self, steps: int) -> "PBox":
        """The narrowest p-box of equal steps around this one. An unbounded tail makes its end step infinite."""
        slices = self.slices(steps)
        return PBox(Steps(slices.lower, slices.upper), self.valid)

    def expectation(self, f: Callable[[Array], Any], *, tolerance: float = 0.01, max_slices: int = 2**16) -> Interval:
        """[mean of inf f, mean of sup f] over the slices: outer bounds on E f(X) for a function of one number.

        Slices are added, up to ``max_slices``, until the bounds lie within about ``tolerance`` times their width of
        the best ones (Utkin and Destercke, 2009). The axes of f's result follow those of the batch.
        """
        if not 0 < tolerance < np.inf:
            raise ValueError(f"tolerance must be positive, but is {tolerance!r}")
        require_count(max_slices, "max_slices", 1024)
        return _expectation(self, *traced(f), tolerance, max_slices)

    def map(self, f: Callable[[Array], Any], *, steps: int = 1000) -> "PBox":
        """The p-box of f(X), for any function from a number to a number."""
        function, shape = traced(f)
        if shape:
            raise ValueError(f"f must return one number, but its result has shape {shape}")
        require_count(steps, "steps", 2)
        return _mapped(self, function, steps)

    def add(self, other: Any, dependence: str = "unknown", *, steps: int = 200) -> "PBox":
        """X + Y for a p-box, distribution, Interval or number Y. ``dependence`` is "unknown" or "independent".

        The upper CDF at z is then inf min(F(x) + G(z − x), 1), or ∫ F(z − y) dG(y) (Williamson and Downs, 1990).
        """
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
            return _combined(self, other, operation, dependence == "independent", steps)
        box = other if is_interval(other) else Interval(other, other)
        return _with_interval(self, box, operation, max(steps, 1000))


def _member(member: Any) -> sources.Source:
    return (sources.curve if isinstance(member, dist.Distribution) else sources.sample)(member, "a member")


def _rounded(value: Any) -> Bounds:
    return entry.outward(value, jax.dtypes.canonicalize_dtype(float))


def _query(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a question to a p-box as one call."""
    static = {"steps", "shape", "max_slices", "operation", "independent"} & set(inspect.signature(function).parameters)
    return jax.jit(broadcasting()(function), static_argnames=static)


@_query
def _cdf(pbox: PBox, x: Bounds) -> Interval:
    bounds = between(pbox.band.cdf(x.lower, RIGHT).below, pbox.band.cdf(x.upper, LEFT).below)
    return _where(pbox.valid & ~jnp.isnan(x.lower), bounds)


@_query
def _quantile(pbox: PBox, least: Levels, most: Levels) -> Interval:
    just_below = least.moved(-2 * jnp.finfo(least.below.dtype).eps * least.tail)
    bounds = between(pbox.band.quantile(just_below, LEFT), pbox.band.quantile(most, RIGHT))
    return _where(pbox.valid & (least.below >= 0) & (most.above >= 0), bounds)


@_query
def _probability(pbox: PBox, union: Sequence[Piece]) -> Interval:
    shape = jnp.broadcast_shapes(pbox.shape, *map(jnp.shape, jax.tree.leaves(union)))
    stacked = jax.tree.map(lambda *parts: jnp.stack([jnp.broadcast_to(part, shape) for part in parts]), *union)
    return _where(pbox.valid & (stacked.start.lower <= stacked.stop.upper).all(0), probability(pbox.band, stacked))


@_query
def _slices(pbox: PBox, steps: int) -> Interval:
    return _where(pbox.valid[..., None], cut(pbox.band, even(steps), pbox.shape))


@_query
def _expectation(pbox: PBox, f: Function, shape: tuple[int, ...], tolerance: float, max_slices: int) -> Interval:
    def one(part: Array | None) -> Interval:
        element = dataclasses.replace(f, part=part)
        return _where(pbox.valid, average(pbox.band, pbox.shape, element, jnp.asarray(tolerance, float), max_slices))

    if not shape:
        return one(None)
    parts = jax.lax.map(one, jnp.arange(math.prod(shape)))
    return jax.tree.map(lambda ends: jnp.moveaxis(ends, 0, -1).reshape(pbox.shape + shape), parts)


@_query
def _mapped(pbox: PBox, f: Function, steps: int) -> PBox:
    knots = even(steps, OCTAVES)
    least = minima(f, cut(pbox.band, knots, pbox.shape), knots.masses, jnp.asarray(1 / steps))
    valid = pbox.valid & ~jnp.isnan(least).any((-2, -1))
    return PBox(restack(between(least[..., 0, :], -least[..., 1, :]), knots.masses, steps), valid)


@_query
def _combined(x: PBox, y: PBox, operation: str, independent: bool, steps: int) -> PBox:
    valid = x.valid & y.valid
    return PBox(combine(x.band, y.band, valid.shape, operation, independent, steps), valid)


@_query
def _with_interval(pbox: PBox, box: Interval, operation: str, steps: int) -> PBox:
    valid, knots = pbox.valid & (box.lower <= box.upper), even(steps, OCTAVES)
    slices, box = cut(pbox.band, knots, valid.shape), (-box if operation == "subtract" else box)[..., None]
    if operation == "multiply":
        lower, upper = least_product(slices, box), -least_product(-slices, box)
    else:
        lower, upper = slices.lower + box.lower, slices.upper + box.upper
    return PBox(restack(between(outward(lower, LEFT), outward(upper, RIGHT)), knots.masses, steps), valid)


def _where(valid: Array, bounds: Interval) -> Interval:
    return jax.tree.map(lambda end: jnp.where(valid, end, jnp.nan), bounds)
