"""The band around a family of distributions over a box of parameters.

The family is traced, and the parameters of its law are enclosed over the box. A law is monotone in each of its own. A
parameter that reaches it along several paths, as in Gamma(k, k), is cut into cells first, and so is every parameter of
a law that is not monotone.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from tuq.core.checks import is_traced
from tuq.core.pytrees import pytree
from tuq.intervals.bounds import Bounds, Value, as_bounds, is_bounds
from tuq.intervals.entry import outward
from tuq.intervals.interpreter import interpret
from tuq.intervals.interval import as_operand, is_interval
from tuq.intervals.jaxprs import walk
from tuq.intervals.programs import Program, program_of
from tuq.intervals.propagation import is_numeric
from tuq.sets.bands.band import Envelope, Levels
from tuq.sets.laws.derived import Mapped, Truncated
from tuq.sets.laws.entering import checked, named, parts, rounded
from tuq.sets.laws.law import Complement, Law, Parameter, is_parameter

HALVINGS = 10
"""Of the box, shared in turn among the parameters that need them."""
_MOST_READINGS, _MOST_SEARCHES = 2**18, 2**15  # Of levels times cells.


@pytree
class Cells:
    """The envelope of laws over the cells of a box, on the last batch axis. Cells merge if many levels are read."""

    laws: Law
    places: Array  # Shaped as the batch and the cells.

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        return Envelope((self.laws,)).cdf(x, side, strict)

    def quantile(self, levels: Levels, side: int) -> Array:
        most = (_MOST_SEARCHES if _searches(self.laws) else _MOST_READINGS) // levels.below.size
        axis, count = self.places.ndim - 1, min(1 << (max(most, 16) - 1).bit_length(), self.places.shape[-1])

        def merged(box: Parameter) -> Parameter:
            shape = (*box.shape[:axis], count, -1, *box.shape[axis + 1 :])
            return type(box)(box.lower.reshape(shape).min(axis + 1), box.upper.reshape(shape).max(axis + 1))

        return Envelope((jax.tree.map(merged, self.laws, is_leaf=is_parameter),)).quantile(levels, side)


def _searches(law: Law) -> bool:
    return _searches(law.base) if isinstance(law, Mapped | Truncated) else type(law).quantile is Law.quantile


def family(make: Callable[..., Any], arguments: tuple[Any, ...], options: Mapping[str, Any]) -> tuple[Any, Array]:
    """The band around ``make(*arguments, **options)``, and where in the batch all its members are valid."""
    given = [*arguments, *options.values()]
    places = [place for place, value in enumerate(given) if is_numeric(value)]
    operands, reads = [as_operand(given[place]) for place in places], []

    def traced_parameters(*numbers: Array) -> list[Array]:
        values = list({**dict(enumerate(given)), **dict(zip(places, numbers, strict=True))}.values())
        with numpyro.validation_enabled(False):
            member = make(*values[: len(arguments)], **dict(zip(options, values[len(arguments) :], strict=True)))
        reads.append(named(member, "the family"))
        return [box.lower for box in _parameters(reads[-1].part) if is_traced(box)]

    dtype = jax.dtypes.canonicalize_dtype(float)
    examples = [jax.ShapeDtypeStruct((), dtype if _is_real(x) else jnp.result_type(x)) for x in operands]
    try:
        program, constants, _ = program_of(traced_parameters, *examples)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        raise ValueError("the family must compute with jax.numpy, so that its Intervals can be followed") from None
    found, batch = reads[0], np.broadcast_shapes(*(operand.shape for operand in operands))
    if batch and found.batch:
        raise ValueError("the family makes a batch of its own from batched parameters: pass its arrays as parameters")
    boxes = _parameters(found.part)
    paths = _paths(program, [not isinstance(box, Complement) for box in boxes if is_traced(box)], len(operands))
    monotone = all(part.is_monotone for part in parts(found.part) if isinstance(part, Law))
    cut = tuple(i for i, place in enumerate(places) if is_interval(given[place]) and paths[i] > monotone)
    known = [None if is_traced(box) else rounded(box) for box in boxes]
    layout = jax.tree.structure(found.part, is_leaf=is_parameter), tuple(map(type, boxes)), found.batch
    return _members(program, layout, cut, constants, operands, known)


def _parameters(law: Law) -> list[Parameter]:
    return jax.tree.leaves(law, is_leaf=is_parameter)


def _is_real(operand: Value) -> bool:
    return jnp.issubdtype(operand.dtype, jnp.floating)


def _paths(program: Program, counted: list[bool], inputs: int) -> np.ndarray:
    """How many paths lead from each input to the results that count."""
    none = np.zeros(inputs)
    closed = program.closed([none] * len(program.jaxpr.constvars))
    results = walk(closed, list(np.eye(inputs)), lambda eqn, own: [sum(own, none)] * len(eqn.outvars), lambda *_: none)
    return sum((paths for paths, counts in zip(results, counted, strict=True) if counts), none)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _members(program: Program, layout: tuple, cut: tuple, constants: list, operands: list, known: list) -> tuple:
    (structure, kinds, own_batch), dtype = layout, jax.dtypes.canonicalize_dtype(float)
    outer, count = np.broadcast_shapes(*(operand.shape for operand in operands)), 2**HALVINGS if cut else 1
    batch = outer + own_batch

    def per_cell(place: int, operand: Value) -> Value:
        operand = jax.tree.map(lambda x: x.astype(dtype) if _is_real(x) else x, operand)
        operand = Bounds(operand.lower, operand.upper) if is_bounds(operand) else operand
        operand = jax.tree.map(lambda x: x[..., None], operand)
        operand = _cells(operand, cut.index(place), len(cut)) if place in cut else operand
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (*outer, count)).ravel(), operand)

    cells = [per_cell(*item) for item in enumerate(operands)]
    enclosed = iter(jax.vmap(lambda cell: interpret(program.closed(constants), cell, program.written))(cells))

    def parameter(kind: type[Parameter], box: Bounds | None) -> Parameter:
        """With its axes in the order batch, cells, own."""
        if box is None:
            box = as_bounds(next(enclosed))
            box = Bounds(outward(box.lower, dtype).lower, outward(box.upper, dtype).upper)
        else:
            box = jax.tree.map(lambda x: jnp.broadcast_to(x, (math.prod(outer) * count, *x.shape)), box)
        ends = [x.reshape(*outer, count, *x.shape[1:]) for x in (box.lower, box.upper)]
        return kind(*(jnp.moveaxis(x, len(outer), len(batch)) if cut else x.squeeze(len(outer)) for x in ends))

    law = jax.tree.unflatten(structure, list(map(parameter, kinds, known)))
    valid = checked(law, batch)[1]
    return Cells(law, jnp.zeros((*batch, count), bool)) if cut else law, valid


def _cells(box: Bounds, turn: int, turns: int) -> Bounds:
    """The part of ``box`` in each cell, if it is halved at every ``turns``-th bit of the cell's number."""
    bits = range(HALVINGS - 1 - turn, -1, -turns)
    index = sum((np.arange(2**HALVINGS) >> bit & 1) << place for place, bit in enumerate(reversed(bits)))
    count = 2 ** len(bits)
    # Half of the cuts are evenly spaced, and where the box has one sign the others are in even ratios.
    shares = np.broadcast_to(np.arange(1, count) / count, (*box.shape[:-1], count - 1)).astype(box.dtype)
    one_sign = jnp.sign(box.lower) * jnp.sign(box.upper) > 0
    logs = [jnp.log(jnp.abs(jnp.where(one_sign, x, 1))) for x in (box.lower, box.upper)]
    ratios = jnp.sign(box.lower) * jnp.exp(logs[0] * (1 - shares) + logs[1] * shares)
    odd = np.broadcast_to(np.arange(1, count) % 2 == 1, shares.shape)
    cuts = jnp.where(one_sign & odd, ratios, box.lower * (1 - shares) + box.upper * shares)
    cuts = jnp.sort(jnp.clip(jnp.where(jnp.isnan(cuts), 0, cuts), box.lower, box.upper))
    edges = jnp.concatenate([box.lower, cuts, box.upper], -1)
    return Bounds(edges[..., index], edges[..., index + 1])
