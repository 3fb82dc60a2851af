"""Run a jaxpr on Bounds: each primitive by its rule, narrowed where a pattern knows more, and loops in turn."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, clipped, everything, hull, is_bounds
from tuq.intervals.graph import Node, folded, scalar
from tuq.intervals.jaxprs import walk
from tuq.intervals.patterns.branches import selected
from tuq.intervals.patterns.formulas import known_formula, same_operands
from tuq.intervals.patterns.normalisation import normalised
from tuq.intervals.patterns.shares import extreme_of_group, shares
from tuq.intervals.rounding import is_float, widened
from tuq.intervals.rules.registry import apply, rule, unsupported

_PATTERNS = (same_operands, known_formula, selected, shares, extreme_of_group, normalised)
_VALUE = operator.attrgetter("value")
PATIENCE = 10_000  # The turns that a while loop may take without knowing whether it has ended.


def enclose(f: Callable[..., Any], *arguments: Any, read: Callable[[Node], Any] = _VALUE) -> Any:
    """Trace ``f``, run it on pytrees of Bounds and arrays, and ``read`` each result. An array is exact."""
    leaves, tree = jax.tree.flatten(arguments, is_leaf=is_bounds)
    leaves = [Bounds(leaf.lower, leaf.upper) if is_bounds(leaf) else leaf for leaf in leaves]
    examples = [leaf.lower if is_bounds(leaf) else leaf for leaf in leaves]
    program, results = jax.make_jaxpr(lambda *own: f(*jax.tree.unflatten(tree, own)), return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(results), interpret(program, leaves, read))


def interpret(program: Any, arguments: Sequence[Any], read: Callable[[Node], Any] = _VALUE) -> list[Any]:
    """Run a jaxpr on a flat list of Bounds and arrays."""
    graph = _Graph()
    nodes = [Node(jax.tree.map(widened, argument)) for argument in arguments]
    return [jax.tree.map(jnp.asarray, read(node)) for node in walk(program, nodes, graph.step, graph.constant)]


class _Graph:
    """The nodes made so far, so that an expression written twice is known to be one value."""

    def __init__(self) -> None:
        self.known: dict[Any, Any] = {}

    def constant(self, value: Any, aval: Any) -> Node:
        if aval.shape or isinstance(value, jax.Array):
            return self.known.setdefault(id(value), (Node(widened(jnp.asarray(value, aval.dtype))), value))[0]
        node = scalar(value, aval.dtype)
        return self.known.setdefault((aval.dtype, repr(node.constant)), node)

    def step(self, equation: JaxprEqn, operands: list[Node]) -> list[Node]:
        key = (equation.primitive, tuple(equation.params.items()), *operands)
        if key not in self.known or equation.effects:
            self.known[key] = self._nodes(equation, operands)
        return self.known[key]

    def _nodes(self, equation: JaxprEqn, operands: list[Node]) -> list[Node]:
        name = equation.primitive.name
        if name == "convert_element_type" and equation.params["new_dtype"] == operands[0].value.dtype:
            return operands
        if name == "select_n" and operands[0].constant is not None:
            return [operands[1 + int(operands[0].constant)]]
        if name == "cond" and is_bounds(operands[0].value):
            return self._all_branches(equation, *operands)
        if constant := folded(equation, operands):
            return [constant]
        values = apply(equation, [operand.value for operand in operands])
        nodes = [Node(value, equation, tuple(operands)) for value in values]
        if len(nodes) == 1 and is_bounds(nodes[0].value) and nodes[0].size:
            _narrow(nodes[0])
        return nodes

    def _all_branches(self, equation: JaxprEqn, index: Node, *operands: Node) -> list[Node]:
        """A ``cond`` whose index varies over the box is a selection among the results of all its branches."""
        branches = [walk(branch, operands, self.step, self.constant) for branch in equation.params["branches"]]
        index = Node(clipped(index.value, 0, len(branches) - 1), index.equation, index.operands)
        results = []
        for cases in zip(*branches, strict=True):
            examples = [jax.ShapeDtypeStruct(node.shape, node.value.dtype) for node in (index, *cases)]
            results += walk(jax.make_jaxpr(jax.lax.select_n)(*examples), [index, *cases], self.step, self.constant)
        return results


def _narrow(node: Node) -> None:
    for pattern in _PATTERNS:
        if (value := pattern(node)) is not None:
            node.value, node.is_tight = jax.tree.map(lambda end: jnp.broadcast_to(end, node.shape), value), True
            return


@rule("cond")
def _branch(equation: JaxprEqn, index: Array, *operands: Value) -> list[Any]:
    """A known branch. The branches of an index that varies are inlined."""
    branches = [functools.partial(interpret, branch) for branch in equation.params["branches"]]
    results = [jax.eval_shape(branch, operands) for branch in branches]
    varies = [any(map(is_bounds, column)) for column in zip(*results, strict=True)]
    return lax.switch(index, [lambda x, branch=branch: _as(varies, branch(x)) for branch in branches], operands)


@rule("scan")
def _scan(equation: JaxprEqn, *operands: Value) -> list[Any]:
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
def _while(equation: JaxprEqn, *operands: Value) -> list[Any]:
    first = equation.params["cond_nconsts"]
    last = first + equation.params["body_nconsts"]
    test = jax.jit(lambda state: interpret(equation.params["cond_jaxpr"], [*operands[:first], *state])[0])
    advance = jax.jit(lambda state: interpret(equation.params["body_jaxpr"], [*operands[first:last], *state]))
    varies = _varying(functools.partial(jax.eval_shape, advance), operands[last:])
    start = _as(varies, operands[last:])
    verdict = jax.eval_shape(test, start)
    if verdict.shape:
        raise unsupported("while", "its test is batched; apply vmap outside propagate")
    if is_bounds(verdict):
        return _undecided_loop(test, advance, start)
    return lax.while_loop(test, lambda state: _as(varies, advance(state)), start)


def _undecided_loop(test: Callable[..., Any], advance: Callable[..., Any], start: Sequence[Any]) -> list[Any]:
    """The hull of every state at which the loop may end, or the whole range if that is still open after PATIENCE."""

    def turn(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, exits, doubts, _ = loop
        goes_on = test(state)
        merged = [choose(doubts == 0, now, hull(now, seen)) for now, seen in zip(state, exits, strict=True)]
        exits = [choose(goes_on.lower, seen, new) for seen, new in zip(exits, merged, strict=True)]
        return [as_bounds(value) for value in advance(state)], exits, doubts + ~goes_on.lower, goes_on.upper

    state = [as_bounds(value) for value in start]
    _, exits, _, still_open = lax.while_loop(lambda loop: loop[3] & (loop[2] < PATIENCE), turn, (state, state, 0, True))
    return [choose(still_open, everything(box), box) for box in exits]


def _varying(advance: Callable[[list[Any]], Sequence[Any]], start: Sequence[Any]) -> list[bool]:
    """Which parts of a loop's state need bounds: every float, and whatever those come to affect."""
    varies = [is_bounds(value) or is_float(value.dtype) for value in start]
    while True:
        after = [old or is_bounds(new) for old, new in zip(varies, advance(_as(varies, start)), strict=True)]
        if after == varies:
            return varies
        varies = after


def _as(varies: Sequence[bool], values: Sequence[Any]) -> list[Any]:
    return [as_bounds(value) if needed else value for needed, value in zip(varies, values, strict=True)]
