"""The infimum and supremum of a function over a box, certified by branch and bound in one ``while_loop``."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from tuq.core.checks import require
from tuq.core.fusion import stored
from tuq.core.pytrees import pytree
from tuq.intervals.bounds import Bounds, as_bounds, is_bounds, like
from tuq.intervals.constants import Written, trace
from tuq.intervals.entry import outward
from tuq.intervals.interpreter import enclose
from tuq.intervals.jaxprs import compiled
from tuq.intervals.rounding import down, finite, is_float
from tuq.intervals.rules.arithmetic import add, multiply, subtract
from tuq.intervals.rules.sums import summed
from tuq.intervals.slopes import slopes

_BATCH = 16  # Boxes split at each turn.
_POOL = 4096  # Boxes kept. One that does not fit is given up, and its bound stays in the result.
_DEFAULT_TOLERANCE = 1e-4


@pytree
class Range:
    """What ``tight_range`` found, for each element of f's result.

    bounds.lower ≤ inf f ≤ minimum and maximum ≤ sup f ≤ bounds.upper, in real arithmetic.
    """

    bounds: Any  # An Interval, as the box is.
    minimum: Array
    maximum: Array
    argmin: Any  # The points at which f is at most ``minimum`` and at least ``maximum``.
    argmax: Any
    converged: Array
    boxes: Array  # How many were examined.

    @property
    def gap(self) -> Array:
        """The most by which either end of ``bounds`` can exceed the true range."""
        below, above = Bounds(self.bounds.lower, self.minimum), Bounds(self.maximum, self.bounds.upper)
        return jnp.maximum(below.width, above.width)


class _Infimum(NamedTuple):
    """bound ≤ inf f ≤ f(point) ≤ attained."""

    bound: Array
    attained: Array
    point: Array
    converged: Array
    boxes: Array


class _Objective(NamedTuple):
    function: Callable[..., Array]
    written: Written


class _Pool(NamedTuple):
    boxes: Bounds
    bounds: Array  # +inf in an empty slot.
    axes: Array  # The axis along which each box is to be split.


class _State(NamedTuple):
    pool: _Pool
    retired: Array  # The least bound of the boxes that have left the pool unsplit.
    best: Bounds  # The enclosure of f at the best point.
    point: Array
    scale: Array  # The largest |f| seen.
    boxes: Array


def tight_range(f: Callable[[Any], Array], box: Any, *, tolerance: float | None = None, budget: int = 100_000) -> Range:
    """[inf f, sup f] over ``box``, an Interval or a pytree of them, by branch and bound.

    A part X with centre c is bounded by its enclosure and by the mean-value form f(c) + ∇f(X)·(X − c), and the part
    with the lowest bound is halved (Skelboe, Computation of rational interval functions, 1974).

    The bounds always contain the range. The search for each end stops within ``tolerance`` of it, at the rounding
    error of f, or after ``budget`` boxes. The default tolerance is 1e-4, times the largest |f| seen if that is below 1.
    ``converged`` says whether it was met. The derivative of a bound is that of f at the best point found.

    >>> from tuq import Interval
    >>> result = tight_range(lambda x: (x[0] + x[1]) ** x[0], Interval([0.1, 0.0], [1.0, 1.0]))
    >>> print(f"{result.bounds.lower:.3f} {result.bounds.upper:.3f} {result.converged}")
    0.692 2.000 True
    """
    leaves = jax.tree.leaves(box, is_leaf=is_bounds)
    if not leaves or not all(map(is_bounds, leaves)):
        raise ValueError(f"box must be an Interval or a pytree of Intervals, but it is {box!r}")
    require(budget >= 1, "budget must be at least 1", budget=budget)
    if tolerance is not None:
        require(tolerance >= 0, "tolerance must not be negative", tolerance=tolerance)
    allowed = None if tolerance is None else outward(tolerance, leaves[0].dtype).lower
    return compiled(_range, f, static=1)(int(budget), box, allowed)


def _range(f: Callable[[Any], Array], budget: int, boxes: Any, tolerance: Array | None) -> Range:
    lower, unravel = ravel_pytree(jax.tree.map(lambda box: box.lower, boxes, is_leaf=is_bounds))
    upper, _ = ravel_pytree(jax.tree.map(lambda box: box.upper, boxes, is_leaf=is_bounds))
    ends, tree = jax.tree.flatten(unravel(lower))
    program, result, written = trace(lambda *x: _as_floats(f(jax.tree.unflatten(tree, x)), x), *ends)
    varied = [isinstance(value, jax.core.Tracer) for value in program.consts]

    def objective(x: Array, captured: list[Array], goal: Array) -> Array:
        """Element ``goal`` of (f, −f). What f captured from an outer trace is passed in, to be differentiated."""
        given = iter(captured)
        constants = [next(given) if traced else value for traced, value in zip(varied, program.consts, strict=True)]
        values = jax.core.eval_jaxpr(program.jaxpr, constants, *jax.tree.leaves(unravel(x)))[0].ravel()
        return jnp.concatenate([values, -values])[goal]

    captured = [value for traced, value in zip(varied, program.consts, strict=True) if traced]
    box = Bounds(lower, upper)
    search = functools.partial(_with_derivative, _Objective(objective, written), budget, box, captured, tolerance)
    found = lax.map(search, jnp.arange(2 * result.size))
    low, high = (jax.tree.map(lambda x, i=i: x.reshape(2, *result.shape, *x.shape[1:])[i], found) for i in (0, 1))
    points = functools.reduce(lambda inner, _: jax.vmap(inner), result.shape, unravel)
    return Range(
        bounds=like(jax.tree.leaves(boxes, is_leaf=is_bounds)[0], Bounds(low.bound, -high.bound)),
        minimum=low.attained,
        maximum=-high.attained,
        argmin=points(low.point),
        argmax=points(high.point),
        converged=low.converged & high.converged,
        boxes=low.boxes + high.boxes,
    )


def _as_floats(values: Any, like: tuple[Array, ...]) -> Array:
    return jnp.asarray(values, jnp.result_type(*like))


def _with_derivative(
    objective: _Objective, budget: int, box: Bounds, captured: list[Array], tolerance: Any, goal: Array
) -> _Infimum:
    """The search, with the envelope theorem's derivative in place of its own."""
    fixed_box, fixed, tolerance = lax.stop_gradient((box, captured, tolerance))
    found = _infimum(objective, fixed_box, (fixed, goal), tolerance, budget)

    @jax.custom_jvp
    def zero(box: Bounds, captured: list[Array], point: Array, goal: Array) -> Array:
        return jnp.zeros((), box.dtype)

    @zero.defjvp
    def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        (box, captured, point, goal), (box_change, captured_change, _, _) = primals, tangents
        slope, others = jax.grad(objective.function, (0, 1), allow_int=True)(point, captured, goal)
        pressed = jnp.where(slope > 0, point == box.lower, point == box.upper)
        change = jnp.vdot(finite(slope) * pressed, jnp.where(slope > 0, box_change.lower, box_change.upper))
        for value, other, other_change in zip(captured, others, captured_change, strict=True):
            change += jnp.vdot(finite(other), other_change) if is_float(value.dtype) else 0
        return zero(*primals), change

    shift = zero(box, captured, found.point, goal)
    valid = jnp.all(box.lower <= box.upper)
    bound, attained = (jnp.where(valid, end + shift, jnp.nan) for end in (found.bound, found.attained))
    return found._replace(bound=bound, attained=attained, converged=found.converged & valid)


def _infimum(f: _Objective, box: Bounds, given: tuple, tolerance: Array | None, budget: int) -> _Infimum:
    """Minimise a scalar ``f(x, *given)`` over a flat ``box``."""
    size = max(min(_POOL, budget), 2 * _BATCH)
    pool = _Pool(
        jax.tree.map(lambda end: jnp.broadcast_to(end, (size, *end.shape)), box),
        jnp.full(size, jnp.inf, box.dtype).at[0].set(-jnp.inf),
        jnp.zeros(size, int).at[0].set(jnp.argmax(_divisible(box))),
    )
    nothing = jnp.array(jnp.inf, box.dtype)
    start = _State(pool, nothing, Bounds(nothing, nothing), _centre(box), jnp.zeros_like(nothing), jnp.array(0))

    def allowed(state: _State) -> Array:
        return down(_DEFAULT_TOLERANCE * jnp.minimum(state.scale, 1), 1, True) if tolerance is None else tolerance

    def unfinished(state: _State) -> Array:
        """A tolerance under the rounding error of f itself cannot be met, so the search stops near that."""
        rounding = jnp.nan_to_num(state.best.width, posinf=0)
        enough = jnp.where(allowed(state) > rounding, allowed(state), 4 * rounding)
        short = Bounds(state.pool.bounds.min(), state.best.upper).width > enough
        return short & (state.retired > -jnp.inf) & (state.boxes < budget) | (state.boxes == 0)

    def turn(state: _State) -> _State:
        pool = state.pool
        parents = lax.top_k(-pool.bounds, _BATCH)[1]
        inherited, cut = jnp.tile(pool.bounds[parents], 2), jnp.tile(pool.axes[parents], 2)
        halves = jax.vmap(_half)(pool.boxes[jnp.tile(parents, 2)], cut, jnp.arange(2 * _BATCH) < _BATCH)
        halves, bounds, axes, points, values = jax.vmap(lambda *x: _examine(f, given, *x))(halves, cut)
        bounds = jnp.where(jnp.isnan(bounds), jnp.inf, jnp.maximum(bounds, inherited))  # NaN: outside f's domain.

        heights = jnp.where(jnp.isnan(values.upper), jnp.inf, values.upper)
        winner = jnp.argmin(heights)
        best, point = jax.tree.map(
            lambda new, old: jnp.where(heights[winner] < state.best.upper, new[winner], old),
            (values, points),
            (state.best, state.point),
        )
        scale = jnp.maximum(state.scale, jnp.max(finite(jnp.abs(heights))))

        spent = axes < 0
        worst = lax.top_k(jnp.maximum(pool.bounds, jnp.finfo(box.dtype).min).at[parents].set(-jnp.inf), _BATCH)[1]
        retired = jnp.minimum(jnp.where(spent, bounds, jnp.inf).min(), pool.bounds[worst].min())
        slots, children = jnp.concatenate([parents, worst]), _Pool(halves, jnp.where(spent, jnp.inf, bounds), axes)
        pool = jax.tree.map(lambda old, new: old.at[slots].set(new), pool, children)
        return _State(pool, jnp.minimum(state.retired, retired), best, point, scale, state.boxes + 2 * _BATCH)

    state = lax.while_loop(unfinished, turn, start)
    bound = jnp.minimum(state.pool.bounds.min(), state.retired)
    bound = jnp.where(jnp.isposinf(bound), jnp.nan, bound)
    converged = Bounds(bound, state.best.upper).width <= allowed(state)
    return _Infimum(bound, state.best.upper, state.point, converged, state.boxes)


def _examine(f: _Objective, given: tuple, box: Bounds, cut: Array) -> tuple[Any, ...]:
    """Shrink a box to the face that holds its infimum, bound that, and choose its next axis (−1 if there is none)."""
    box = jax.tree.map(stored, box)
    gradient = jax.tree.map(stored, slopes(f.function, box, *given, written=f.written))
    upper = jnp.where((gradient.lower >= 0) & jnp.isfinite(box.lower), box.lower, box.upper)
    box = Bounds(jnp.where((gradient.upper <= 0) & jnp.isfinite(upper), upper, box.lower), upper)
    point = _centre(box)
    both = jax.tree.map(lambda end: jnp.stack([end, point]), box)
    natural, at_point = jax.vmap(lambda part: as_bounds(enclose(f.function, part, *given, written=f.written)))(both)
    change = multiply(gradient, subtract(box, point))
    mean_value = add(at_point, summed(change, [0])).lower
    bound = jnp.where(mean_value > natural.lower, mean_value, natural.lower)

    # Split where f can change the most. Axes on which that is unknown take turns.
    turns = (cut - jnp.arange(len(point))) % len(point)
    unknown = jnp.isinf(change.width) & _divisible(box)
    score = jnp.where(unknown.any(), jnp.where(unknown, turns, -1), jnp.where(_divisible(box), change.width, -1))
    at_rounding = bound >= at_point.lower - jnp.nan_to_num(at_point.width, posinf=0)
    return box, bound, jnp.where((score.max() < 0) | at_rounding, -1, jnp.argmax(score)), point, at_point


def _centre(box: Bounds) -> Array:
    """The midpoint, or on a half-line a point that doubles its distance from zero with every split."""
    largest = jnp.finfo(box.dtype).max
    right, left = box.lower + jnp.maximum(jnp.abs(box.lower), 1), box.upper - jnp.maximum(jnp.abs(box.upper), 1)
    centre = jnp.where(jnp.isposinf(box.midpoint), right, jnp.where(jnp.isneginf(box.midpoint), left, box.midpoint))
    return jnp.clip(jnp.clip(centre, -largest, largest), box.lower, box.upper)


def _divisible(box: Bounds) -> Array:
    return (box.lower < _centre(box)) & (_centre(box) < box.upper)


def _half(box: Bounds, axis: Array, first: Array) -> Bounds:
    cut, centre = jnp.arange(len(box)) == axis, _centre(box)
    return Bounds(jnp.where(cut & ~first, centre, box.lower), jnp.where(cut & first, centre, box.upper))
