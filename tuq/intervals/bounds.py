"""A lower and an upper array: the plain pair on which every rule works.

``Interval`` adds checks and operators to it. The operators are built on the rules, so the rules know only this pair.
"""

import functools
from collections.abc import Iterator
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tuq.core.pytrees import pytree, unchecked
from tuq.intervals.rounding import extremes


@pytree
class Bounds:
    """Ends that are in order, and of one shape and type, which may be integer or Boolean. Nothing checks that."""

    lower: Array
    upper: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of either end."""
        return self.lower.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of either end."""
        return self.lower.dtype

    @property
    def midpoint(self) -> Array:
        """(lower + upper) / 2, and zero for the whole line."""
        return jnp.where(jnp.isneginf(self.lower) & jnp.isposinf(self.upper), 0, self.lower / 2 + self.upper / 2)

    @property
    def radius(self) -> Array:
        """(upper − lower) / 2."""
        return Bounds(self.lower / 2, self.upper / 2).width

    @property
    def width(self) -> Array:
        """upper − lower."""
        return jnp.where(jnp.isinf(self.lower) & (self.lower == self.upper), 0, self.upper - self.lower)

    def _with_ends(self, lower: Array, upper: Array) -> Self:
        return unchecked(type(self), lower=lower, upper=upper)

    def __getitem__(self, index: Any) -> Self:
        return self._with_ends(self.lower[index], self.upper[index])

    def __len__(self) -> int:
        return len(self.lower)

    def __iter__(self) -> Iterator[Self]:
        return map(self._with_ends, self.lower, self.upper)

    def __bool__(self) -> bool:
        raise TypeError("an Interval has no truth value: test its lower or upper end")

    def __neg__(self) -> Self:
        return self._with_ends(-self.upper, -self.lower)


Value = Any  # Bounds, or an array that is exact.
Box = TypeVar("Box", bound=Bounds)


def like(box: Box, result: Bounds) -> Box:
    """``result`` in the class of ``box``, so that a function which is given an Interval returns one."""
    return box._with_ends(result.lower, result.upper)


def is_bounds(value: object) -> bool:
    """The ``is_leaf`` for pytrees that hold Bounds."""
    return isinstance(value, Bounds)


def as_bounds(value: Value) -> Bounds:
    """Bounds as they are, or an array as Bounds of no width."""
    return value if is_bounds(value) else Bounds(value, value)


def hull(*values: Value) -> Bounds:
    """The narrowest Bounds that hold all of the arguments."""
    boxes = [as_bounds(value) for value in values]
    lower = functools.reduce(jnp.minimum, (box.lower for box in boxes))
    return Bounds(lower, functools.reduce(jnp.maximum, (box.upper for box in boxes)))


def clipped(box: Bounds, lower: ArrayLike, upper: ArrayLike) -> Bounds:
    """The part of ``box`` between ``lower`` and ``upper``, or the nearer of the two where there is none."""
    return jax.tree.map(lambda end: jnp.where(end < lower, lower, jnp.where(end > upper, upper, end)), box)


def meet(box: Bounds, *others: Bounds) -> Bounds:
    """What several enclosures of one value have in common."""
    return functools.reduce(lambda box, other: clipped(box, other.lower, other.upper), others, box)


def everything(box: Value) -> Bounds:
    """The widest Bounds with the shape and type of ``box``."""
    return Bounds(*(jnp.full(box.shape, end, box.dtype) for end in extremes(box.dtype)))


def choose(condition: Array | bool, if_true: Value, if_false: Value) -> Bounds:
    """``jnp.where`` for Bounds."""
    return jax.tree.map(functools.partial(jnp.where, condition), as_bounds(if_true), as_bounds(if_false))
