"""A user's function of one number, as a value that compiled code can take."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from tuq.core.pytrees import pytree, static
from tuq.intervals.interval import Interval, between
from tuq.intervals.propagation import propagate
from tuq.intervals.rounding import down, finite, up
from tuq.intervals.slopes import slopes


@dataclasses.dataclass(frozen=True)
class Program:
    """A jaxpr that equals another traced from the same function to the same text, so that it compiles once."""

    jaxpr: core.Jaxpr = dataclasses.field(compare=False)
    source: weakref.ref = dataclasses.field(hash=False)
    text: str


@pytree
class Function:
    """Element ``part`` of a function's result, with the arrays that it closes over in the open."""

    constants: list[Any]
    part: Array | None
    program: Program = static()

    def __call__(self, x: Array) -> Array:
        """Apply the function to each element of ``x``."""
        values = jax.vmap(lambda one: jax.core.eval_jaxpr(self.program.jaxpr, self.constants, one)[0])(x.ravel())
        return (values if self.part is None else values.reshape(x.size, -1)[:, self.part]).reshape(x.shape)

    def enclose(self, boxes: Interval) -> Interval:
        """Enclose the function on each of a row of ``boxes``."""
        return propagate(Function.__call__)(self, boxes)

    def sharpen(self, boxes: Interval, enclosure: Interval) -> Interval:
        """Intersect with the mean-value form f(m) + f′(box)·(box − m), whose excess falls with the width squared."""
        leaves, structure = jax.tree.flatten(self)
        slope = jax.vmap(lambda box: slopes(lambda x, *leaves: jax.tree.unflatten(structure, leaves)(x), box, *leaves))(
            boxes
        )
        middle = finite(boxes.midpoint)
        radius = jnp.maximum(boxes.upper - middle, middle - boxes.lower)
        reach = up(jnp.maximum(-slope.lower, slope.upper) * radius, 2)
        centre = self.enclose(between(middle, middle))
        lower, upper = down(centre.lower - reach), up(centre.upper + reach)
        return between(
            jnp.where(lower > enclosure.lower, lower, enclosure.lower),
            jnp.where(upper < enclosure.upper, upper, enclosure.upper),
        )


def traced(f: Callable[[Array], Any]) -> tuple[Function, tuple[int, ...]]:
    """``f`` as it is now, and the shape of its result."""
    if not callable(f):
        raise ValueError(f"f must be a function of one number, but is {f!r}")
    closed = jax.make_jaxpr(lambda x: jnp.asarray(f(x)).astype(x.dtype))(jnp.zeros(()))
    program = Program(closed.jaxpr, weakref.ref(f), str(closed.jaxpr))
    return Function(list(closed.consts), None, program), closed.out_avals[0].shape
