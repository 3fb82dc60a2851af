"""Loops, and branches whose index is known, on Bounds.

Each takes ``run(jaxpr, operands)``, which encloses a body. An operand is a pytree of Bounds and arrays: a value, and
perhaps where it may be NaN.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn

from tuq.intervals.bounds import as_bounds, choose, everything, hull, is_bounds
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.registry import unsupported

Run = Callable[[Any, Sequence[Any]], list[Any]]
PATIENCE = 10_000  # The turns that a while loop may take without knowing whether it has ended.
_each = functools.partial(jax.tree.map, is_leaf=is_bounds)


def _branch(run: Run, equation: JaxprEqn, index: Any, *operands: Any) -> list[Any]:
    branches = [functools.partial(run, branch) for branch in equation.params["branches"]]
    results = [jax.eval_shape(branch, operands) for branch in branches]
    varies = _each(lambda *column: any(map(is_bounds, column)), *results)
    return lax.switch(index[0], [lambda x, branch=branch: _as(varies, branch(x)) for branch in branches], operands)


def _scan(run: Run, equation: JaxprEqn, *operands: Any) -> list[Any]:
    body = equation.params["jaxpr"]

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """JAX versions name the split between carried and stacked values differently, but the ranks tell."""
        return sum(variable.aval.ndim == aval.ndim for variable, aval in zip(outer, inner, strict=True))

    carried, whole = unstacked(equation.outvars, body.out_avals), unstacked(equation.invars, body.in_avals)
    constants, start, rows = operands[: whole - carried], list(operands[whole - carried : whole]), operands[whole:]
    row = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), rows)

    @jax.jit
    def advance(state: Sequence[Any], row: Sequence[Any]) -> list[Any]:
        return run(body, [*constants, *state, *row])

    varies = _varying(lambda state: jax.eval_shape(advance, state, row)[:carried], start)

    def step(state: list[Any], row: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        results = advance(state, row)
        return _as(varies, results[:carried]), results[carried:]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    state, stacked = lax.scan(step, _as(varies, start), rows, **options)
    return [*state, *stacked]


def _while(run: Run, equation: JaxprEqn, *operands: Any) -> list[Any]:
    first = equation.params["cond_nconsts"]
    last = first + equation.params["body_nconsts"]
    test = jax.jit(lambda state: run(equation.params["cond_jaxpr"], [*operands[:first], *state])[0][0])
    advance = jax.jit(lambda state: run(equation.params["body_jaxpr"], [*operands[first:last], *state]))
    varies = _varying(functools.partial(jax.eval_shape, advance), list(operands[last:]))
    start = _as(varies, list(operands[last:]))
    verdict = jax.eval_shape(test, start)
    if verdict.shape:
        raise unsupported("while", "its test is batched; apply vmap outside propagate")
    if is_bounds(verdict):
        return _undecided_loop(test, advance, start)
    return lax.while_loop(test, lambda state: _as(varies, advance(state)), start)


CONTROL: dict[str, Callable[..., list[Any]]] = {"cond": _branch, "scan": _scan, "while": _while}


def _undecided_loop(test: Callable[..., Any], advance: Callable[..., Any], start: list[Any]) -> list[Any]:
    """The hull of every state at which the loop may end, or the whole range if that is still open after PATIENCE."""

    def turn(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, exits, doubts, _ = loop
        goes_on = test(state)
        merged = _each(lambda now, seen: choose(doubts == 0, now, hull(now, seen)), state, exits)
        exits = _each(functools.partial(choose, goes_on.lower), exits, merged)
        return _each(as_bounds, advance(state)), exits, doubts + ~goes_on.lower, goes_on.upper

    state = _each(as_bounds, start)
    _, exits, _, still_open = lax.while_loop(lambda loop: loop[3] & (loop[2] < PATIENCE), turn, (state, state, 0, True))
    return _each(lambda box: choose(still_open, everything(box), box), exits)


def _varying(advance: Callable[[list[Any]], Any], start: list[Any]) -> Any:
    """Which parts of a loop's state need bounds: every float, and whatever those come to affect."""
    varies = _each(lambda value: is_bounds(value) or is_float(value.dtype), start)
    while True:
        after = _each(lambda old, new: old or is_bounds(new), varies, advance(_as(varies, start)))
        if after == varies:
            return varies
        varies = after


def _as(varies: Any, values: list[Any]) -> list[Any]:
    return _each(lambda needed, value: as_bounds(value) if needed else value, varies, values)
