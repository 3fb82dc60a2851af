"""The expression behind each value, which lets a pattern see that two operands share a variable."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn

_RESHAPES = {"reshape", "squeeze", "stop_gradient", "copy", "copy_p"}


@dataclasses.dataclass(eq=False)
class Node:
    """A value in a traced function. Equal expressions share one node."""

    value: Any  # An Interval, or an array that is exact.
    equation: JaxprEqn | None = None
    operands: tuple["Node", ...] = ()
    constant: Any = None  # The number in every element, if it is known while tracing.
    is_tight: bool = False  # A pattern gave the value.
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
