"""Run a jaxpr on Bounds: each primitive by its rule, narrowed where a pattern knows more, and loops in turn."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from tuq.intervals.bounds import Bounds, Value, as_bounds, clipped, everything, is_bounds
from tuq.intervals.constants import Written, trace
from tuq.intervals.control import CONTROL
from tuq.intervals.graph import Node, folded, scalar
from tuq.intervals.jaxprs import inner_programs, result_types, walk
from tuq.intervals.patterns.branches import selected
from tuq.intervals.patterns.formulas import known_formula, same_operands
from tuq.intervals.patterns.normalisation import normalised
from tuq.intervals.patterns.overflow import as_meant
from tuq.intervals.patterns.shares import extreme_of_group, shares
from tuq.intervals.rounding import is_float, widened
from tuq.intervals.rules.registry import apply
from tuq.intervals.undefined import allowing_nan, for_ordering, may_be_undefined, undefined

_PATTERNS = (same_operands, known_formula, selected, shares, extreme_of_group, normalised)
_PRODUCTS = ("dot_general", "conv_general_dilated")
_VALUE = operator.attrgetter("value")
OWN = Written()
"""For tuq's own formulas, whose constants are plainly exact or plainly rounded."""


def enclose(
    f: Callable[..., Any], *arguments: Any, read: Callable[[Node], Any] = _VALUE, written: Written | None = OWN
) -> Any:
    """Trace ``f``, run it on pytrees of Bounds and arrays, and ``read`` each result. An array is exact.

    ``written`` says what the constants of ``f`` stand for. For a user's function it is None, and is then found out.
    """
    leaves, tree = jax.tree.flatten(arguments, is_leaf=is_bounds)
    leaves = [Bounds(leaf.lower, leaf.upper) if is_bounds(leaf) else leaf for leaf in leaves]
    examples = [leaf.lower if is_bounds(leaf) else leaf for leaf in leaves]

    def flat(*own: Any) -> Any:
        return f(*jax.tree.unflatten(tree, own))

    if written is None:
        program, results, written = trace(flat, *examples)
    else:
        program, results = jax.make_jaxpr(flat, return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(results), interpret(program, leaves, written, read))


def interpret(program: Any, arguments: Sequence[Any], written: Written, read: Callable[[Node], Any] = _VALUE) -> list:
    """Run a jaxpr on a flat list of Bounds and arrays."""
    nodes = _Graph(written).run(program, [Node(jax.tree.map(widened, argument)) for argument in arguments])
    return [jax.tree.map(jnp.asarray, read(node)) for node in nodes]


class _Graph:
    """The nodes made so far, so that an expression written twice is known to be one value."""

    def __init__(self, written: Written) -> None:
        self.written = written
        self.known: dict[Any, Any] = {}

    def run(self, program: Any, arguments: Sequence[Node]) -> list[Node]:
        return walk(program, arguments, self.step, self.constant)

    def constant(self, value: Any, aval: Any) -> Node:
        is_number = not (aval.shape or isinstance(value, jax.Array))
        key = (aval.dtype, repr(np.asarray(value, aval.dtype).item())) if is_number else id(value)
        if key not in self.known:
            node = scalar(value, aval.dtype) if is_number else Node(widened(jnp.asarray(value, aval.dtype)))
            self.known[key] = node if isinstance(value, jax.Array) else self._as_written(node, value, aval), value
        return self.known[key][0]

    def _as_written(self, node: Node, value: Any, aval: Any) -> Node:
        stored = np.asarray(value, aval.dtype)
        meant = self.written.get(stored)
        if meant is not None and not is_float(aval.dtype):
            return Node(everything(node.value), unwrapped=jax.tree.map(jnp.asarray, meant))
        if meant is not None and aval.shape:
            node = Node(jax.tree.map(jnp.asarray, meant), nearest=node.value)
        elif meant is not None:  # A number that has wrapped around is not the constant that it looks like.
            node = Node(meant, constant=node.constant if meant.lower <= stored <= meant.upper else None)
        if aval.shape and is_float(aval.dtype) and not np.isfinite(stored).all():
            node.undefined, node.is_examined = jnp.asarray(np.isnan(stored)), True
        return node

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
        if name in CONTROL:
            return self._control(equation, operands)
        if constant := folded(equation, operands):
            return [constant]
        given = for_ordering(name, operands, [_as_needed(equation, operand) for operand in operands])
        nodes = [Node(value, equation, tuple(operands)) for value in apply(equation, given)]
        if len(nodes) == 1 and is_bounds(nodes[0].value) and nodes[0].size:
            _narrow(nodes[0], given)
        return nodes

    def _control(self, equation: JaxprEqn, operands: list[Node]) -> list[Node]:
        """A body has a graph of its own. If a NaN can arise, each float takes along where it may be one."""
        watched = any(undefined(node) is not None for node in operands) or may_be_undefined(*inner_programs(equation))

        def packed(node: Node) -> tuple[Value, Any]:
            doubt = undefined(node)
            if watched and doubt is None and is_float(node.value.dtype):
                doubt = jnp.zeros(node.shape, bool)
            return jax.tree.map(jnp.asarray, node.value), doubt if watched else None

        def unpacked(value: Value, doubt: Any) -> Node:
            return Node(value, undefined=as_bounds(doubt).upper, is_examined=True)

        def run(body: Any, arguments: Sequence[Any]) -> list[Any]:
            return list(map(packed, _Graph(self.written).run(body, [unpacked(*pair) for pair in arguments])))

        return [unpacked(*pair) for pair in CONTROL[equation.primitive.name](run, equation, *map(packed, operands))]

    def _all_branches(self, equation: JaxprEqn, index: Node, *operands: Node) -> list[Node]:
        """A ``cond`` whose index varies over the box is a selection among the results of all its branches."""
        branches = [self.run(branch, operands) for branch in equation.params["branches"]]
        index = Node(clipped(index.value, 0, len(branches) - 1), index.equation, index.operands)
        results = []
        for cases in zip(*branches, strict=True):
            examples = [jax.ShapeDtypeStruct(node.shape, node.value.dtype) for node in (index, *cases)]
            results += self.run(jax.make_jaxpr(jax.lax.select_n)(*examples), [index, *cases])
        return results


def _as_needed(equation: JaxprEqn, operand: Node) -> Value:
    """The value of an operand, in the form that serves the equation best."""
    name = equation.primitive.name
    if name in _PRODUCTS and operand.nearest is not None:
        return operand.nearest
    if name in (*_PRODUCTS, "convert_element_type") and is_float(result_types(equation)[0].dtype):
        return as_meant(operand)
    return operand.value


def _narrow(node: Node, operands: Sequence[Value]) -> None:
    for pattern in _PATTERNS:
        if (value := pattern(node)) is not None:
            node.value, node.is_tight = jax.tree.map(lambda end: jnp.broadcast_to(end, node.shape), value), True
            break
    if not (node.is_tight and node.name == "select_n"):  # That pattern has seen to it, on narrower cases.
        node.value = allowing_nan(node, node.value, operands)
