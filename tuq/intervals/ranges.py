"""The infimum and supremum of a function over a box, certified."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from tuq.core.checks import require
from tuq.core.pytrees import pytree
from tuq.intervals import propagation  # noqa: F401  Importing registers every rule.
from tuq.intervals.interpreter import enclose
from tuq.intervals.interval import Interval, as_interval, between, is_interval
from tuq.intervals.jaxprs import compiled
from tuq.intervals.rounding import finite, is_float
from tuq.intervals.search import Infimum, infimum
from tuq.intervals.slopes import slopes


@pytree
class Range:
    """What ``tight_range`` found, for each element of f's result.

    bounds.lower ≤ inf f ≤ minimum and maximum ≤ sup f ≤ bounds.upper, in real arithmetic.
    """

    bounds: Interval
    minimum: Array
    maximum: Array
    argmin: Any  # The points at which f is at most ``minimum`` and at least ``maximum``.
    argmax: Any
    converged: Array
    boxes: Array  # How many were examined.

    @property
    def gap(self) -> Array:
        """The most by which either end of ``bounds`` can exceed the true range."""
        below, above = between(self.bounds.lower, self.minimum), between(self.maximum, self.bounds.upper)
        return jnp.maximum(below.width, above.width)


def tight_range(f: Callable[[Any], Array], box: Any, *, tolerance: float | None = None, budget: int = 100_000) -> Range:
    """[inf f, sup f] over ``box``, an Interval or a pytree of them, by branch and bound.

    The bounds always contain the range. The search for each end stops within ``tolerance`` of it, at the rounding
    error of f, or after ``budget`` boxes. The default tolerance is 1e-4, times the largest |f| seen if that is below 1.
    The derivative of a bound is that of f at the best point found.

    >>> result = tight_range(lambda x: (x[0] + x[1]) ** x[0], Interval([0.1, 0.0], [1.0, 1.0]))
    >>> print(f"{result.bounds.lower:.3f} {result.bounds.upper:.3f} {result.converged}")
    0.692 2.000 True
    """
    leaves = jax.tree.leaves(box, is_leaf=is_interval)
    if not leaves or not all(map(is_interval, leaves)):
        raise ValueError(f"box must be an Interval or a pytree of Intervals, but it is {box!r}")
    require(budget >= 1, "budget must be at least 1", budget=budget)
    if tolerance is not None:
        require(tolerance >= 0, "tolerance must not be negative", tolerance=tolerance)
    return compiled(_range, f)(int(budget), box, tolerance)


def _range(f: Callable[[Any], Array], budget: int, boxes: Any, tolerance: Array | None) -> Range:
    lower, unravel = ravel_pytree(jax.tree.map(lambda box: box.lower, boxes, is_leaf=is_interval))
    upper, _ = ravel_pytree(jax.tree.map(lambda box: box.upper, boxes, is_leaf=is_interval))
    program, result = jax.make_jaxpr(lambda x: jnp.asarray(f(unravel(x)), lower.dtype), return_shape=True)(lower)
    varied = [isinstance(value, jax.core.Tracer) for value in program.consts]

    def objective(x: Array, captured: list[Array], goal: Array) -> Array:
        """Element ``goal`` of (f, −f). What f captured from an outer trace is passed in, to be differentiated."""
        given = iter(captured)
        constants = [next(given) if traced else value for traced, value in zip(varied, program.consts, strict=True)]
        values = jax.core.eval_jaxpr(program.jaxpr, constants, x)[0].ravel()
        return jnp.concatenate([values, -values])[goal]

    captured = [value for traced, value in zip(varied, program.consts, strict=True) if traced]
    search = functools.partial(_differentiable_infimum, objective, budget, between(lower, upper), captured, tolerance)
    found = lax.map(search, jnp.arange(2 * result.size))
    low, high = (jax.tree.map(lambda x, i=i: x.reshape(2, *result.shape, *x.shape[1:])[i], found) for i in (0, 1))
    for _ in result.shape:
        unravel = jax.vmap(unravel)
    return Range(
        bounds=between(low.bound, -high.bound),
        minimum=low.attained,
        maximum=-high.attained,
        argmin=unravel(low.point),
        argmax=unravel(high.point),
        converged=low.converged & high.converged,
        boxes=low.boxes + high.boxes,
    )


def _differentiable_infimum(
    objective: Callable[..., Array], budget: int, box: Interval, captured: list[Array], tolerance: Any, goal: Array
) -> Infimum:
    """The search, with the envelope theorem's derivative in place of its own."""
    fixed_box, fixed, tolerance = lax.stop_gradient((box, captured, tolerance))
    found = infimum(
        lambda part: as_interval(enclose(objective, part, fixed, goal)),
        lambda part: slopes(objective, part, fixed, goal),
        fixed_box,
        tolerance,
        budget,
    )

    @jax.custom_jvp
    def zero(box: Interval, captured: list[Array], point: Array, goal: Array) -> Array:
        return jnp.zeros((), box.dtype)

    @zero.defjvp
    def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        (box, captured, point, goal), (box_change, captured_change, _, _) = primals, tangents
        slope, others = jax.grad(objective, (0, 1), allow_int=True)(point, captured, goal)
        pressed = jnp.where(slope > 0, point == box.lower, point == box.upper)
        change = jnp.vdot(finite(slope) * pressed, jnp.where(slope > 0, box_change.lower, box_change.upper))
        for value, other, other_change in zip(captured, others, captured_change, strict=True):
            change += jnp.vdot(finite(other), other_change) if is_float(value.dtype) else 0
        return zero(*primals), change

    shift = zero(box, captured, found.point, goal)
    valid = jnp.all(box.lower <= box.upper)
    bound, attained = (jnp.where(valid, end + shift, jnp.nan) for end in (found.bound, found.attained))
    return found._replace(bound=bound, attained=attained, converged=found.converged & valid)
