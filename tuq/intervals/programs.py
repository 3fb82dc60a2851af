"""A user's function as it is now, in a form that compiles once however often it is traced."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

from tuq.intervals.constants import Written, key, trace
from tuq.intervals.jaxprs import host_constants


@dataclasses.dataclass(frozen=True)
class Program:
    """A jaxpr that equals any other with the same text and the same constants from the host."""

    jaxpr: Jaxpr = dataclasses.field(compare=False)
    hosted: tuple[Any, ...] = dataclasses.field(compare=False)  # The constants, with None for each that is JAX's.
    written: Written = dataclasses.field(compare=False)
    identity: tuple[Any, ...]

    def closed(self, arrays: Sequence[Any]) -> ClosedJaxpr:
        """The jaxpr with all its constants, given those that are JAX's arrays."""
        given = iter(arrays)
        return ClosedJaxpr(self.jaxpr, [next(given) if value is None else value for value in self.hosted])


def program_of(f: Callable[..., Any], *examples: Any) -> tuple[Program, list[jax.Array], Any]:
    """The program of ``f``, the JAX arrays that it closes over, and the shapes of its results."""
    closed, results, written = trace(f, *examples)
    hosted = tuple(None if isinstance(value, jax.Array) else value for value in closed.consts)
    kinds = tuple(value is None for value in hosted)
    identity = str(closed.jaxpr), kinds, tuple(map(key, host_constants(closed))), written.fingerprint
    arrays = [value for value in closed.consts if isinstance(value, jax.Array)]
    return Program(closed.jaxpr, hosted, written, identity), arrays, results
