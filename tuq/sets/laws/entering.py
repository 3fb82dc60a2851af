"""A law that has been read, with its parameters rounded outward and checked."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tuq.intervals.entry import outward
from tuq.sets.laws.law import Law, Parameter, is_parameter
from tuq.sets.laws.reading import Read, read
from tuq.sets.probabilities import broadcasting


def named(distribution: Any, name: str) -> Read:
    """``read``, with ``name`` in its errors."""
    try:
        with np.errstate(all="ignore"), broadcasting():
            return read(distribution)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def rounded(parameter: Parameter) -> Parameter:
    """A parameter that has been read, as Bounds in JAX's default type."""
    box = outward(parameter.lower, jax.dtypes.canonicalize_dtype(float))
    return type(parameter)(box.lower, box.upper)


def entered(found: Read) -> tuple[Law, Array]:
    """The law, and where in the batch its parameters are valid."""
    return checked(jax.tree.map(rounded, found.part, is_leaf=is_parameter), found.batch)


@functools.partial(jax.jit, static_argnames="batch")
@broadcasting()
def checked(law: Law, batch: tuple[int, ...]) -> tuple[Law, Array]:
    """The law, and where in the batch its parameters are valid."""
    valid = jnp.ones(batch, bool)
    for part in parts(jax.lax.stop_gradient(law)):
        fits = jnp.asarray(part.is_valid())
        valid &= fits.all(tuple(range(len(batch), fits.ndim)))
    return law, valid


def parts(tree: Any) -> Iterator[Any]:
    """Every law and parameter within ``tree``."""
    for part in jax.tree.leaves(tree, is_leaf=lambda item: isinstance(item, Law | Parameter)):
        yield part
        if isinstance(part, Law):
            yield from parts([value for value in vars(part).values() if _is_part(value)])


def _is_part(value: Any) -> bool:
    return isinstance(value, Law | Parameter) or (type(value) is tuple and all(map(_is_part, value)))
