"""The expression behind each value, which lets a pattern see that two operands share a variable or a constant."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from tuq.intervals.bounds import Bounds, Value, is_bounds
from tuq.intervals.constants import rounding_to
from tuq.intervals.entry import WHOLE
from tuq.intervals.jaxprs import result_types
from tuq.intervals.rounding import is_float, widened

_RESHAPES = {"reshape", "squeeze", "stop_gradient", "copy", "copy_p"}
_UNCHANGED = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type"}
_OPERATIONS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")}
_OPERATIONS |= {"div": operator.truediv, "floor": math.floor, "ceil": math.ceil}


@dataclasses.dataclass(eq=False)
class Node:
    """A value in a traced function. Equal expressions share one node."""

    value: Value
    equation: JaxprEqn | None = None
    operands: tuple["Node", ...] = ()
    constant: Any = None  # The number in every element, if it is known while tracing.
    is_tight: bool = False  # A pattern gave the value.
    nearest: Any = None  # A rounded constant as JAX holds it, which is near enough for a matrix product.
    unwrapped: Bounds | None = None  # An integer constant that its type cannot hold, in floats.
    undefined: Any = None  # Where the value may be NaN; see undefined.py, which fills in these three.
    is_mixed: bool = False  # An open choice lies behind it.
    is_examined: bool = False
    order: int = dataclasses.field(default_factory=itertools.count().__next__)  # Operands come first.

    @property
    def name(self) -> str:
        """The primitive that made the value."""
        return self.equation.primitive.name if self.equation else ""

    @property
    def params(self) -> dict[str, Any]:
        """That primitive's parameters."""
        return self.equation.params if self.equation else {}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the value."""
        return self.value.shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


def scalar(value: Any, dtype: Any) -> Node:
    """The node of a number written in the function.

    JAX has already rounded a number like 0.1 to float32. It stands for every real that rounds to it, unless it is
    plainly exact: a short binary fraction, or equal to the decimal that it prints as.
    """
    number = widened(np.asarray(value, dtype))[()]
    if number.dtype == np.float64 and WHOLE <= abs(number) < 2.0**64:  # It may have been an integer.
        return Node(rounding_to(number), constant=number.item())
    if number.dtype != np.float32 or not abs(number) < np.finfo(np.float32).max:
        return Node(number, constant=number.item())
    short = (math.frexp(number)[0] * 2**12).is_integer() and not 0 < abs(number) < np.finfo(np.float32).tiny
    if short or Fraction(str(number)) == number.item():
        return Node(number, constant=number.item())
    return Node(rounding_to(number), constant=number.item())


def folded(equation: JaxprEqn, operands: Sequence[Node]) -> Node | None:
    """The node of an equation on constants, if its result needs no rounding."""
    name, numbers = equation.primitive.name, [operand.constant for operand in operands]
    if (name not in _UNCHANGED and name not in _OPERATIONS) or None in numbers:
        return None
    aval = result_types(equation)[0]
    if name in _UNCHANGED and aval.dtype == operands[0].value.dtype:
        value = jax.tree.map(lambda end: jnp.broadcast_to(jnp.reshape(end, -1)[0], aval.shape), operands[0].value)
        return Node(value, constant=numbers[0]) if operands[0].size else None
    inexact = any(is_bounds(operand.value) for operand in operands) or not all(map(math.isfinite, numbers))
    if inexact or not (is_float(aval.dtype) or aval.dtype == np.bool_) or (name == "div" and numbers[1] == 0):
        return None
    exact = Fraction(numbers[0]) if name in _UNCHANGED else _OPERATIONS[name](*map(Fraction, numbers))
    if exact and not 1e-30 < abs(exact) < 1e30:
        return None
    number = widened(np.asarray(float(exact)).astype(aval.dtype))[()]
    return Node(jnp.full(aval.shape, number), constant=number.item()) if number.item() == exact else None


class Groups(NamedTuple):
    """A partition of an array's elements: those that differ only along ``axes`` once it has ``shape``."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of elements in a group."""
        return math.prod(self.shape[axis] for axis in self.axes)


class View(NamedTuple):
    """A node as a later node sees it, through reshapes, broadcasts and elementwise operations."""

    node: Node
    shape: tuple[int, ...]  # That of the later node.
    steps: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()  # Reshape to the first, broadcast to the second.

    @property
    def name(self) -> str:
        """The primitive that made the node."""
        return self.node.name

    @property
    def is_whole(self) -> bool:
        """Whether no element is repeated on the way, so that all keep their order."""
        return self.node.size == math.prod(self.shape)

    @property
    def operands(self) -> list["View"]:
        """The operands of an elementwise node."""
        steps = [((operand.shape, self.node.shape), *self.steps) for operand in self.node.operands]
        return [View(node, self.shape, path).peeled() for node, path in zip(self.node.operands, steps, strict=True)]

    def peeled(self) -> "View":
        """The view of the first node behind this one that is more than a reshape or a broadcast."""
        node = self.node
        if node.name == "broadcast_in_dim":
            sizes = dict(zip(node.params["broadcast_dimensions"], node.operands[0].shape, strict=True))
            step = tuple(sizes.get(axis, 1) for axis in range(len(node.shape))), node.shape
        elif node.name in _RESHAPES and (node.name != "reshape" or node.params["dimensions"] is None):
            step = node.shape, node.shape
        else:
            return self
        return View(node.operands[0], self.shape, (step, *self.steps)).peeled()

    def same_as(self, other: "View") -> bool:
        """Whether both show the same element at every place."""
        return self.node is other.node and (self.is_whole or np.array_equal(self._places(), other._places()))

    def is_level(self, groups: Groups) -> bool:
        """Whether the view shows one element throughout each group."""
        places = self._places().reshape(groups.shape)
        first = tuple(slice(1 if axis in groups.axes else None) for axis in range(places.ndim))
        return bool(np.all(places == places[first]))

    def reduction(self, *names: str) -> tuple["View", Groups] | None:
        """The operand and groups of a reduction, if every place sees the result of the group that it belongs to."""
        if self.name not in names or self.node.operands[0].size != math.prod(self.shape):
            return None
        operand, axes = self.node.operands[0], tuple(sorted(self.node.params["axes"]))
        own = np.expand_dims(np.arange(self.node.size).reshape(self.node.shape), axes)
        if not np.all(self._places().reshape(operand.shape) == own):
            return None
        return View(operand, self.shape, ((self.shape, self.shape),)).peeled(), Groups(operand.shape, axes)

    def _places(self) -> np.ndarray:
        """The flat index of the element that each place shows."""
        places = np.arange(self.node.size).reshape(self.node.shape)
        for shape, broadcast in self.steps:
            places = np.broadcast_to(places.reshape(shape), broadcast)
        return places
