"""Projected gradient over a credal set."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from tuq.sets.credal import CredalSet
from tuq.sets.hull import CredalHull
from tuq.sets.kernels.projection import project
from tuq.sets.probabilities import per_class, weighted


class Solution(NamedTuple):
    """Where the solver stopped in each row."""

    point: Float[Array, "*batch classes"]
    value: Float[Array, "*batch"]
    converged: Bool[Array, "*batch"]
    steps: Int[Array, "*batch"]


class _Iterate(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    scale: Array  # the largest finite entry of the gradient
    rate: Array
    fraction: Array  # of the projected step to try next
    reference: Array  # a running mean of values, which a step has to beat
    converged: Array
    steps: Array


def projected_gradient(
    function: Callable[..., Array],
    credal: CredalSet | CredalHull,
    *args: Any,
    maximise: bool = False,
    start: Any = None,
    tolerance: float = 1e-6,
    max_steps: int = 1000,
) -> Solution:
    """Minimise, or maximise, ``function(p, *args)`` over each row of ``credal``, by steps p ← project(p − rate·∇).

    ``function`` maps one distribution to a number, and the arrays in ``args`` lead with the batch shape. The search
    begins at the projection of ``start``: by default the uniform distribution. Over a hull it runs on the members'
    weights, and ``start`` holds those. A row has converged when a step along the gradient, scaled to at most 1, moves
    it by less than ``tolerance``, or when no step larger than rounding improves it. That is the global optimum when a
    convex function is minimised or a concave one maximised, and otherwise a stationary point. Gradients pass through
    ``value`` only. The method is the spectral projected gradient of Birgin, Martínez and Raydan (2000).

    >>> credal = CredalSet([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])
    >>> found = projected_gradient(lambda p: p[0] * p[1], credal, maximise=True)
    >>> print(f"{found.value:.4f}", found.converged)
    0.1225 True
    """
    if not isinstance(credal, CredalSet | CredalHull):
        raise TypeError(f"credal must be a CredalSet or CredalHull, but is a {type(credal).__name__}")
    if start is not None:
        start = per_class(start, "start", _coordinates(credal).num_classes)
    function = function if isinstance(function, Partial) else Partial(function)
    args = tuple(jnp.asarray(arg) if isinstance(arg, list) else arg for arg in args)
    return _solve(function, credal, args, start, -1 if maximise else 1, tolerance, max_steps)


def _coordinates(credal: CredalSet | CredalHull) -> CredalSet:
    """The polytope that the steps are taken in."""
    if isinstance(credal, CredalSet):
        return credal
    zeros = jnp.zeros_like(jnp.moveaxis(credal.members[..., 0], 0, -1))
    return CredalSet(zeros, zeros + 1)


@jax.jit
def _solve(function: Partial, credal: Any, args: Any, start: Any, sign: int, tolerance: float, limit: int) -> Solution:
    box = _coordinates(credal)
    members = jnp.moveaxis(credal.members, 0, -2) if isinstance(credal, CredalHull) else None
    start = jnp.broadcast_to(1 / box.num_classes if start is None else start, box.lower.shape).astype(box.lower.dtype)

    def solve_row(box: CredalSet, members: Array | None, start: Array, args: Any) -> Solution:
        def distribution(point: Array) -> Array:
            return point if members is None else weighted(point, members)

        def objective(point: Array) -> Array:
            return (sign * function(distribution(point), *args)).astype(point.dtype)

        bounds = jax.lax.stop_gradient({"lower": box.lower, "upper": box.upper})
        last = _descend(objective, partial(project, **bounds), jax.lax.stop_gradient(start), tolerance, limit)
        # The optimum is a fixed point of the projected step, which tells how it moves with the bounds.
        moved = project(last.point - last.gradient / last.scale, box.lower, box.upper)
        value = sign * objective(last.point + (moved - jax.lax.stop_gradient(moved)))
        return Solution(jax.lax.stop_gradient(distribution(last.point)), value, last.converged, last.steps)

    for _ in box.lower.shape[:-1]:
        solve_row = jax.vmap(solve_row)
    return solve_row(box, members, start, args)


def _descend(
    objective: Callable[[Array], Array], onto: Callable[[Array], Array], start: Array, tolerance: float, limit: int
) -> _Iterate:
    """Barzilai–Borwein rates with non-monotone backtracking, at one evaluation per step."""
    rounding = 4 * jnp.finfo(start.dtype).eps

    def evaluate(point: Array) -> tuple[Array, Array, Array]:
        value, gradient = jax.lax.stop_gradient(jax.value_and_grad(objective)(point))
        scale = jnp.maximum(jnp.where(jnp.isfinite(gradient), jnp.abs(gradient), 0).max(), 1e-30)
        # Entropy and its kin are infinitely steep where a probability is zero.
        return value, jnp.clip(gradient, -10 * scale, 10 * scale), scale

    def step(old: _Iterate) -> _Iterate:
        target, probe = jax.vmap(onto)(old.point[None] - jnp.outer(jnp.stack([old.rate, 1 / old.scale]), old.gradient))
        point = jnp.where(old.fraction == 1, target, old.point + old.fraction * (target - old.point))
        move = point - old.point
        value, gradient, scale = evaluate(point)
        stalled = (jnp.abs(move) <= rounding * jnp.maximum(old.point, 1e-20)).all()
        converged = (jnp.abs(probe - old.point).max() <= tolerance) | stalled & (old.fraction < 1)

        # Where rounding hides the change in value, the slopes at both ends of the step still show it.
        level = (jnp.abs(move) * old.gradient).sum() / jnp.abs(move).sum()  # would meet only the rounding in Σ move
        descent = ((old.gradient - level) * move).sum()
        curvature, noise = ((gradient - old.gradient) * move).sum(), rounding * jnp.abs(old.value)
        clear = (value < old.reference + 1e-4 * descent - noise) & ~jnp.isnan(curvature)
        accepted = clear | (value <= old.reference + noise) & (curvature < -1.9 * descent) | stalled
        rate = jnp.minimum(jnp.where((curvature > 0) & ~stalled, (move * move).sum() / curvature, jnp.inf), 1e4 / scale)
        reference = jnp.maximum(0.7 * old.reference + 0.3 * value, value)
        new = old._replace(point=point, value=value, gradient=gradient, scale=scale, rate=rate, reference=reference)
        kept = jax.tree.map(partial(jnp.where, accepted & ~converged), new, old)
        return kept._replace(
            fraction=jnp.where(accepted, 1, old.fraction / 4), converged=converged, steps=old.steps + 1
        )

    def is_open(state: _Iterate) -> Array:
        return ~state.converged & (state.steps < limit) & ~jnp.isnan(state.value + state.gradient.sum())

    point = onto(start)
    value, gradient, scale = evaluate(point)
    unstarted = jnp.bool_(False), jnp.int32(0)
    first = _Iterate(point, value, gradient, scale, 1 / scale, jnp.ones_like(value), value, *unstarted)
    return jax.lax.while_loop(is_open, step, first)
