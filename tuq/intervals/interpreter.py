"""Run a jaxpr on Intervals: each primitive by its rule, narrowed where a pattern knows more."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from tuq.intervals.constants import folded, scalar
from tuq.intervals.graph import Node
from tuq.intervals.interval import clipped, is_interval
from tuq.intervals.jaxprs import walk
from tuq.intervals.patterns.branches import selected
from tuq.intervals.patterns.formulas import known_formula, same_operands
from tuq.intervals.patterns.normalisation import normalised
from tuq.intervals.patterns.shares import extreme_of_group, shares
from tuq.intervals.rules.registry import apply, widened

_PATTERNS = (same_operands, known_formula, selected, shares, extreme_of_group, normalised)
_VALUE = operator.attrgetter("value")


def enclose(f: Callable[..., Any], *arguments: Any, read: Callable[[Node], Any] = _VALUE) -> Any:
    """Trace ``f``, run it on pytrees of Intervals and arrays, and ``read`` each result. An array is exact."""
    leaves, tree = jax.tree.flatten(arguments, is_leaf=is_interval)
    examples = [leaf.lower if is_interval(leaf) else leaf for leaf in leaves]

    def flat(*values: Any) -> Any:
        return f(*jax.tree.unflatten(tree, values))

    program, results = jax.make_jaxpr(flat, return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(results), interpret(program, leaves, read))


def interpret(program: Any, arguments: Sequence[Any], read: Callable[[Node], Any] = _VALUE) -> list[Any]:
    """Run a jaxpr on a flat list of Intervals and arrays."""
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
        if name == "cond" and is_interval(operands[0].value):
            return self._all_branches(equation, *operands)
        if constant := folded(equation, operands):
            return [constant]
        values = apply(equation, [operand.value for operand in operands])
        nodes = [Node(value, equation, tuple(operands)) for value in values]
        if len(nodes) == 1 and is_interval(nodes[0].value) and nodes[0].size:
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
