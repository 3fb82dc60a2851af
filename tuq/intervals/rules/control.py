"""Branches and loops, whose bodies go through the interpreter in turn."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.intervals.interpreter import interpret
from tuq.intervals.interval import as_interval, choose, everything, hull, is_interval
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.registry import rule, unsupported

PATIENCE = 10_000  # The turns that a while loop may take without knowing whether it has ended.


@rule("cond")
def _branch(equation: JaxprEqn, index: Array, *operands: Any) -> list[Any]:
    """A known branch. The interpreter inlines the branches of an index that varies."""
    branches = [functools.partial(interpret, branch) for branch in equation.params["branches"]]
    results = [jax.eval_shape(branch, operands) for branch in branches]
    varies = [any(map(is_interval, column)) for column in zip(*results, strict=True)]
    return lax.switch(index, [lambda x, branch=branch: _as(varies, branch(x)) for branch in branches], operands)


@rule("scan")
def _scan(equation: JaxprEqn, *operands: Any) -> list[Any]:
    body = equation.params["jaxpr"]

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """JAX versions name the split between carried and stacked values differently, but the ranks tell."""
        return sum(variable.aval.ndim == aval.ndim for variable, aval in zip(outer, inner, strict=True))

    carried, whole = unstacked(equation.outvars, body.out_avals), unstacked(equation.invars, body.in_avals)
    constants, start, rows = operands[: whole - carried], operands[whole - carried : whole], operands[whole:]
    row = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), rows)

    @jax.jit
    def advance(state: Sequence[Any], row: Sequence[Any]) -> list[Any]:
        return interpret(body, [*constants, *state, *row])

    varies = _varying(lambda state: jax.eval_shape(advance, state, row)[:carried], start)

    def step(state: list[Any], row: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        results = advance(state, row)
        return _as(varies, results[:carried]), results[carried:]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    state, stacked = lax.scan(step, _as(varies, start), rows, **options)
    return [*state, *stacked]


@rule("while")
def _while(equation: JaxprEqn, *operands: Any) -> list[Any]:
    first = equation.params["cond_nconsts"]
    last = first + equation.params["body_nconsts"]
    test = jax.jit(lambda state: interpret(equation.params["cond_jaxpr"], [*operands[:first], *state])[0])
    advance = jax.jit(lambda state: interpret(equation.params["body_jaxpr"], [*operands[first:last], *state]))
    varies = _varying(functools.partial(jax.eval_shape, advance), operands[last:])
    start = _as(varies, operands[last:])
    verdict = jax.eval_shape(test, start)
    if verdict.shape:
        raise unsupported("while", "its test is batched; apply vmap outside propagate")
    if is_interval(verdict):
        return _undecided_loop(test, advance, start)
    return lax.while_loop(test, lambda state: _as(varies, advance(state)), start)


def _undecided_loop(test: Callable[..., Any], advance: Callable[..., Any], start: Sequence[Any]) -> list[Any]:
    """The hull of every state at which the loop may end, or the whole range if that is still open after PATIENCE."""

    def turn(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, exits, doubts, _ = loop
        goes_on = test(state)
        merged = [choose(doubts == 0, now, hull(now, seen)) for now, seen in zip(state, exits, strict=True)]
        exits = [choose(goes_on.lower, seen, new) for seen, new in zip(exits, merged, strict=True)]
        return [as_interval(value) for value in advance(state)], exits, doubts + ~goes_on.lower, goes_on.upper

    state = [as_interval(value) for value in start]
    _, exits, _, still_open = lax.while_loop(lambda loop: loop[3] & (loop[2] < PATIENCE), turn, (state, state, 0, True))
    return [choose(still_open, everything(box), box) for box in exits]


def _varying(advance: Callable[[list[Any]], Sequence[Any]], start: Sequence[Any]) -> list[bool]:
    """Which parts of a loop's state need bounds: every float, and whatever those come to affect."""
    varies = [is_interval(value) or is_float(value.dtype) for value in start]
    while True:
        after = [old or is_interval(new) for old, new in zip(varies, advance(_as(varies, start)), strict=True)]
        if after == varies:
            return varies
        varies = after


def _as(varies: Sequence[bool], values: Sequence[Any]) -> list[Any]:
    return [as_interval(value) if needed else value for needed, value in zip(varies, values, strict=True)]
