"""Laws that are known by the masses of cells: finite ones, and those with no closed form for their CDF."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tuq.core.pytrees import pytree, static
from tuq.intervals.bounds import Bounds, as_bounds, choose, hull
from tuq.intervals.entry import outward
from tuq.intervals.interpreter import enclose
from tuq.intervals.rounding import down, up
from tuq.intervals.rules.incomplete import logarithm
from tuq.sets.bands.band import LEFT, Levels
from tuq.sets.laws.law import Law, Positive, Real, Weight, end, reachable, shared

_ARCS, _SINGLE, _PER_FOLD = 2**14, 2**12, 256
_searched = functools.partial(jnp.vectorize, signature="(n),()->()")


class _Table(Law):
    """A subclass gives the ends of its cells, which rise, and bounds on their masses up to a common factor."""

    def _cells(self, side: int) -> tuple[Bounds, Bounds]:
        raise NotImplementedError

    def _knots(self, side: int) -> tuple[Array, Levels]:
        """That side's end of each cell, and the CDF before each cell and after the last."""
        cells, masses = self._cells(side)
        below, above = _running(end(masses, -side)), _running(end(masses, side)[..., ::-1])[..., ::-1]
        zero = jnp.zeros_like(below[..., :1])
        totals = jnp.concatenate([zero, below], -1), jnp.concatenate([above, zero], -1)
        return jnp.asarray(end(cells, side), below.dtype), shared(*totals, side, below.shape[-1].bit_length())

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        ends, knots = self._knots(side)
        passed = jnp.where(strict, *(jnp.searchsorted(ends, x, way) for way in ("left", "right")))
        return Levels(*(_searched(lambda row, place: row[place])(level, passed) for level in knots))

    def quantile(self, levels: Levels, side: int) -> Array:
        (ends, knots), levels = self._knots(side), reachable(levels, side)
        count = _searched(functools.partial(jnp.searchsorted, side="right" if side == LEFT else "left"))
        rising = (lax.cummax(lax.stop_gradient(row), row.ndim - 1) for row in (knots.below, -knots.above))
        below, above = map(count, rising, (levels.below, -levels.above))
        return ends[jnp.clip(jnp.where(levels.low, below, above) - 1, 0, len(ends) - 1)]


def weighed(weights: Weight) -> Bounds:
    """Weights, widened for the rounding of a softmax that may have made them."""
    error = 8 + lax.stop_gradient(jnp.minimum(jnp.abs(logarithm(weights.upper)), 1000))
    return Bounds(down(weights.lower, error, True), up(weights.upper, error, weights.upper == 0))


@pytree
class Categories(_Table):
    """The numbers from 0 on, with masses in proportion to the last axis of ``weights``."""

    weights: Weight
    is_whole, is_monotone = True, False

    def is_valid(self) -> Array:
        return self.weights.upper.sum(-1) > 0

    def _cells(self, side: int) -> tuple[Bounds, Bounds]:
        return outward(np.arange(self.weights.shape[-1]), self.weights.dtype), weighed(self.weights)


@pytree
class VonMises(_Table):
    """The density on [−π, π] that is proportional to exp(concentration · cos(x − loc))."""

    loc: Real
    concentration: Positive
    is_monotone = False

    def _cells(self, side: int) -> tuple[Bounds, Bounds]:
        edges = outward(np.linspace(-np.pi, np.pi, _ARCS + 1) * (1 + 2e-16), self.loc.dtype)
        arcs = Bounds(edges.lower[:-1], edges.upper[1:])
        parameters = self.loc[..., None], self.concentration[..., None]
        return arcs, enclose(lambda x, loc, size: jnp.exp(-2 * size * jnp.sin((x - loc) / 2) ** 2), arcs, *parameters)


@pytree
class BetaBinomial(_Table):
    """P(k + 1) / P(k) = (n − k)(a + k) / ((k + 1)(b + n − k − 1)), for n up to ``most``."""

    a: Positive
    b: Positive
    count: Weight
    most: int = static()
    is_whole = True

    def _cells(self, side: int) -> tuple[Bounds, Bounds]:
        def log_ratios(k: Array, left: Array, a: Array, b: Array) -> Array:
            return jnp.log1p((a - 1) / (k + 1)) - jnp.log1p((b - 1) / left)

        k = jnp.arange(self.most + 1, dtype=self.a.dtype)
        left, a, b = (x[..., None] for x in (end(self.count, side), end(self.a, side), end(self.b, -side)))
        logs = _before(enclose(log_ratios, k, jnp.maximum(left - k, 1), a, b))
        return as_bounds(k), _scaled(logs, k <= left)


@pytree
class BetaNegativeBinomial(_Table):
    """P(k + 1) / P(k) = (n + k)(a + k) / ((k + 1)(a + b + n + k)). Cells far out hold more than one number."""

    a: Positive
    b: Positive
    count: Positive
    is_whole = True

    def _cells(self, side: int) -> tuple[Bounds, Bounds]:
        def log_ratios(k: Array, sizes: Array, a: Array, b: Array, n: Array) -> Array:
            return sizes * (jnp.log1p((n - 1) / (k + 1)) - jnp.log1p((b + n) / (a + k)))

        wide = np.floor(_SINGLE * np.exp(np.arange(60 * _PER_FOLD) / _PER_FOLD))
        edges = np.concatenate([np.arange(_SINGLE), wide]).astype(np.float32).astype(float)
        dtype, sizes = self.a.dtype, np.diff(edges)
        numbers = Bounds(outward(edges[:-1], dtype).lower, outward(edges[1:] - 1, dtype).upper)
        a, b, n = (x[..., None] for x in (end(self.a, side), end(self.b, -side), end(self.count, side)))
        steps = enclose(log_ratios, numbers, outward(sizes, dtype), a, b, n)
        inside = choose(jnp.asarray(sizes > 1), hull(steps, jnp.zeros((), dtype)), 0.0)
        # The last cell has no end. There the masses fall faster than k to the power −1 − b / 2.
        most = up(sizes.astype(dtype) * jnp.where(sizes < sizes[-1], 1, 1 + 4 * _PER_FOLD / b))
        counts = Bounds(*jnp.broadcast_arrays(outward(sizes, dtype).lower, most))
        masses = _scaled(enclose(lambda x, y, z: x + y + jnp.log(z), _before(steps), inside, counts), True)
        return Bounds(numbers.lower, jnp.append(numbers.upper[:-1], jnp.inf)), masses


def _running(terms: Array) -> Array:
    """The running sum on the last axis, in which a term is rounded once for each bit of its length."""
    places = lax.broadcasted_iota(int, terms.shape, terms.ndim - 1)

    def doubled(sums: Array, reach: Array) -> tuple[Array, None]:
        return sums + jnp.where(places >= reach, jnp.roll(sums, reach, -1), 0), None

    return lax.scan(doubled, terms, jnp.asarray(2 ** np.arange((terms.shape[-1] - 1).bit_length())))[0]


def _before(steps: Bounds) -> Bounds:
    """The sum of the steps before each place on the last axis."""
    shifted = jax.tree.map(lambda x: jnp.concatenate([jnp.zeros_like(x[..., :1]), x[..., :-1]], -1), steps)
    error = steps.shape[-1].bit_length() + 1
    return Bounds(_running(down(shifted.lower, error)), _running(up(shifted.upper, error)))


def _scaled(logs: Bounds, possible: Any) -> Bounds:
    """The masses with these logarithms, over the largest."""
    peak = lax.stop_gradient(jnp.where(possible, logs.upper, -jnp.inf).max(-1, keepdims=True))
    masses = enclose(lambda logs, peak: jnp.exp(logs - peak), logs, peak)
    return jax.tree.map(lambda mass: jnp.where(possible, mass, 0), masses)
