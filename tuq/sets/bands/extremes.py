"""The least and greatest value of a function on each of many overlapping slices.

The slices share one grid of cells. A slice is a run of whole cells and a piece at each end, and the function is
enclosed on each, so no spike is missed. Cells then move to where enclosures are loosest, until points confirm them.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from tuq.core.pytrees import pytree, static
from tuq.intervals.interpreter import enclose
from tuq.intervals.interval import Interval, as_interval, between
from tuq.intervals.programs import Program, program_of
from tuq.intervals.rounding import down, finite, up
from tuq.intervals.slopes import by_monotonicity, slopes
from tuq.sets.probabilities import broadcasting

CELLS, ROUNDS = 1024, 8


@dataclasses.dataclass(frozen=True)
class _Source:
    """The function that was traced, since two with one text may have different custom derivatives."""

    function: weakref.ref = dataclasses.field(hash=False)


@pytree
class Function:
    """Element ``part`` of a function's result, with the arrays that it closes over in the open."""

    constants: list[Any]
    part: Array | None
    program: Program = static()
    source: _Source = static()

    def __call__(self, x: Array) -> Array:
        """Apply the function to each element of ``x``."""
        closed = self.program.closed(self.constants)
        values = jax.vmap(lambda one: jax.core.eval_jaxpr(closed.jaxpr, closed.consts, one)[0])(x.ravel())
        return (values if self.part is None else values.reshape(x.size, -1)[:, self.part]).reshape(x.shape)

    @jax.jit
    def enclose(self, boxes: Interval) -> Interval:
        """Enclose the function on each of a row of ``boxes``."""
        return as_interval(enclose(Function.__call__, self, boxes, read=by_monotonicity, written=self.program.written))

    def sharpen(self, boxes: Interval, enclosure: Interval) -> Interval:
        """Intersect with the mean-value form f(m) + f′(box)·(box − m), whose excess falls with the width squared."""
        slope = jax.vmap(lambda box: slopes(lambda x, f: f(x), box, self, written=self.program.written))(boxes)
        middle = finite(boxes.midpoint)
        radius = jnp.maximum(boxes.upper - middle, middle - boxes.lower)
        reach = up(jnp.maximum(-slope.lower, slope.upper) * radius, 2)
        centre = self.enclose(between(middle, middle))
        lower, upper = down(centre.lower - reach), up(centre.upper + reach)
        return between(
            jnp.where(lower > enclosure.lower, lower, enclosure.lower),
            jnp.where(upper < enclosure.upper, upper, enclosure.upper),
        )


def traced(f: Callable[[Array], Any]) -> tuple[Function, tuple[int, ...]]:
    """``f`` as it is now, and the shape of its result."""
    if not callable(f):
        raise ValueError(f"f must be a function of one number, but is {f!r}")
    program, constants, result = program_of(lambda x: jnp.asarray(f(x)).astype(x.dtype), jnp.zeros(()))
    return Function(constants, None, program, _Source(weakref.ref(f))), result.shape


class Search(NamedTuple):
    """For f and then −f: a bound under each slice's minimum, the least value seen there and its place."""

    bound: Float[Array, "2 slices"]
    seen: Float[Array, "2 slices"]
    best: Float[Array, "2 slices"]
    grid: Float[Array, " cells+1"]
    cell_bound: Float[Array, "2 cells"]
    rounds: Array


@jax.custom_jvp
def minima(f: Function, slices: Interval, masses: Array, tolerance: Array) -> Float[Array, "*batch 2 slices"]:
    """Bounds under the minima of f and of −f on slices with rising ends. Rows of infinite ``tolerance`` are skipped.

    The search stops when the mean slack is a small part of ``tolerance`` times the mean range.
    """
    return _each_row(f, slices, masses, tolerance, False)[0]


@minima.defjvp
@broadcasting()
def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The derivative of f at each minimiser, which moves only if it is an end of its slice."""
    f, slices, masses, tolerance = primals
    bound, best = _each_row(f, slices, masses, tolerance, True)
    on_left, on_right = best == slices.lower[..., None, :], best == slices.upper[..., None, :]
    moves = jnp.where(on_left, tangents[1].lower[..., None, :], jnp.where(on_right, tangents[1].upper[..., None, :], 0))
    value, slope = jax.jvp(f, (best,), (jnp.ones_like(best),))
    smooth = jnp.isfinite(value) & jnp.isfinite(slope) & jnp.isfinite(bound)
    safe = jnp.where(smooth, best, best.ravel()[jnp.argmax(smooth)])
    change = jax.jvp(Function.__call__, (f, safe), (tangents[0], jnp.where(smooth, moves, 0)))[1]
    return bound, jnp.where(smooth, change, 0) * np.array([[1], [-1]], "float32")


def _each_row(f: Function, slices: Interval, masses: Array, tolerance: Array, locate: bool) -> tuple[Array, ...]:
    """Search row after row, even under ``vmap``: each stops on its own, and its tables stay in the cache."""
    search = jax.custom_batching.sequential_vmap(functools.partial(_search, locate=locate))
    rows = jax.tree.map(lambda ends: ends.reshape(-1, ends.shape[-1]), slices)
    tolerance = jnp.broadcast_to(tolerance, slices.shape[:-1]).ravel()
    found = lax.map(lambda row: search(f, row[0], masses, row[1]), (rows, tolerance))
    return tuple(array.reshape(*slices.shape[:-1], *array.shape[1:]) for array in found)


@broadcasting()
def _search(f: Function, slices: Interval, masses: Array, tolerance: Array, locate: bool) -> tuple[Array, ...]:
    left, right = slices.lower, jnp.maximum(slices.lower, slices.upper)
    at_left, at_right = jnp.split(_signed(f, jnp.concatenate([left, right])), 2, -1)

    def is_loose(state: Search) -> Array:
        slack = jnp.where(state.seen > state.bound, state.seen - state.bound, 0)
        slack = jnp.where(jnp.isfinite(left) & jnp.isfinite(right), slack, finite(slack))
        width = -(finite(state.seen.sum(0)) * masses).sum()
        loose = (slack * masses).sum() > jnp.maximum(tolerance / 4 * width, coarseness(state.seen, masses) / 8)
        return loose & (state.rounds < ROUNDS)

    def refine(carry: tuple[Search, Array]) -> tuple[Search, Array]:
        state, grid = carry[0], carry[0].grid
        first, last = jnp.searchsorted(grid, left), jnp.searchsorted(grid, right, side="right") - 1
        starts = jnp.concatenate([grid[:-1], left, jnp.where(first <= last, grid[last], left)])
        stops = jnp.concatenate([grid[1:], jnp.where(first <= last, grid[first], right), right])
        boxes = between(starts, stops)
        enclosure = lax.cond(state.rounds > 0, f.sharpen, lambda _, plain: plain, boxes, f.enclose(boxes))
        cells, head, tail = jnp.split(jnp.stack([enclosure.lower, -enclosure.upper]), [CELLS, CELLS + len(left)], -1)
        cells, at_nodes = jnp.maximum(cells, state.cell_bound), _signed(f, grid)
        bound = jnp.maximum(jnp.minimum(jnp.minimum(head, tail), _least_in(cells, first, last - 1)), state.bound)
        seen, best = jnp.minimum(_least_in(at_nodes, first, last), state.seen), state.best
        if locate:
            best = jnp.where(seen < state.seen, grid[_place_of_least(at_nodes, first, last)], best)
        state = Search(bound, seen, best, grid, cells, state.rounds + 1)
        loose = is_loose(state)
        return lax.cond(loose, lambda: _regrid(state, at_nodes, left, right, masses), lambda: state), loose

    start = Search(
        bound=jnp.full_like(at_left, -jnp.inf),
        seen=jnp.minimum(at_left, at_right),
        best=jnp.where(at_left <= at_right, left, right),
        grid=_first_grid(left, right),
        cell_bound=jnp.full((2, CELLS), -jnp.inf, left.dtype),
        rounds=jnp.array(0),
    )
    state = lax.while_loop(lambda carry: carry[1], refine, (start, tolerance < jnp.inf))[0]
    return (state.bound, state.best) if locate else (state.bound,)


def coarseness(values: Float[Array, "*batch 2 slices"], masses: Array) -> Float[Array, "*batch"]:
    """About how much the two means of ``values`` would gain from infinitely thin slices."""
    return (finite(jnp.abs(jnp.diff(values))) * jnp.minimum(masses[1:], masses[:-1])).sum((-2, -1)) / 2


def _signed(f: Function, x: Array) -> Array:
    """f(x) and −f(x), with +∞ for what is no evidence of a minimum."""
    value = f(x)
    return jnp.where(jnp.isfinite(x) & ~jnp.isnan(value), jnp.stack([value, -value]), jnp.inf)


def _first_grid(left: Array, right: Array) -> Array:
    """Finite nodes that pass from the left ends to the right ends as the level rises."""
    ends = jnp.concatenate([left, right])
    low, high = finite(jnp.where(jnp.isfinite(ends), ends, jnp.inf).min()), finite(ends).max()
    share = np.linspace(0, 1, CELLS + 1, dtype=left.dtype)
    index = np.rint(share * (len(left) - 1)).astype(int)
    return lax.cummax(jnp.clip(left[index], low, high) * (1 - share) + jnp.clip(right[index], low, high) * share)


def _regrid(state: Search, at_nodes: Array, left: Array, right: Array, masses: Array) -> Search:
    """Share out the cells anew: half as they lie, half by the slack that each may cause in the slices it touches."""
    grid, cells = state.grid, state.cell_bound
    first, stop = jnp.searchsorted(right, grid[:-1]), jnp.searchsorted(left, grid[1:], side="right")
    unconfirmed = jnp.where(state.seen > state.bound, state.seen, -jnp.inf)
    ceiling = jnp.minimum(-_least_in(-unconfirmed, first, stop - 1), jnp.minimum(at_nodes[:, 1:], at_nodes[:, :-1]))
    slack = jnp.where(ceiling > cells, ceiling - cells, 0).sum(0)
    total = jnp.concatenate([jnp.zeros(1, masses.dtype), jnp.cumsum(masses)])
    reach = jnp.maximum(total[stop] - total[first], 0)
    need = jnp.where(reach > 0, jnp.sqrt(jnp.minimum(slack, 1e30) * reach), 0)
    shares = jnp.cumsum(jnp.concatenate([jnp.zeros(1, need.dtype), finite(need / need.sum()) + 1 / CELLS]))
    new = lax.cummax(jnp.clip(jnp.interp(jnp.linspace(0, shares[-1], CELLS + 1), shares, grid), grid[0], grid[-1]))
    # A new cell inherits the bounds of the old ones under it, so that merging cells loses nothing.
    under = jnp.minimum(jnp.searchsorted(grid, new, side="right") - 1, CELLS - 1)
    return state._replace(grid=new, cell_bound=_least_in(cells, under[:-1], under[1:]))


def _least_in(values: Float[Array, "rows n"], first: Array, last: Array) -> Float[Array, "rows runs"]:
    """min(values[:, first : last + 1]) for each pair of ``first`` and ``last``; +∞ where the run is empty."""
    return jnp.where(first <= last, _reduce_runs(jnp.minimum, values, first, last), jnp.inf)


def _place_of_least(values: Float[Array, "rows n"], first: Array, last: Array) -> Int[Array, "rows runs"]:
    """Where ``_least_in`` finds its result."""

    def lesser(a: Array, b: Array) -> Array:
        return jnp.where(jnp.take_along_axis(values, a, -1) <= jnp.take_along_axis(values, b, -1), a, b)

    return _reduce_runs(lesser, jnp.broadcast_to(jnp.arange(values.shape[-1]), values.shape), first, last)


def _reduce_runs(lesser: Callable[[Array, Array], Array], values: Array, first: Array, last: Array) -> Array:
    """Any run is covered by two, of the greatest power of two that fits in it."""
    size = values.shape[-1]

    def double(runs: Array, length: Any) -> tuple[Array, Array]:
        return lesser(runs, lax.dynamic_slice_in_dim(jnp.concatenate([runs, runs], -1), length, size, -1)), runs

    table = jnp.moveaxis(lax.scan(double, values, 2 ** np.arange(size.bit_length()))[1], 0, 1)
    power = 31 - lax.clz(jnp.maximum(last - first + 1, 1).astype("int32"))
    return lesser(table[:, power, first], table[:, power, last + 1 - (1 << power)])
