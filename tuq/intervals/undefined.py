"""Where a value may be NaN for some points of the box, though its bounds are numbers.

Bounds cover the part of a box on which a function is defined. Arithmetic can forget the rest, since NaN stays NaN. A
comparison, a selection, a sort or a cast to integers cannot: they turn NaN into numbers, as ``nan_to_num`` does.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, everything, is_bounds
from tuq.intervals.graph import Node
from tuq.intervals.jaxprs import bind, equations, host_constants
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.elementary import MONOTONE
from tuq.intervals.rules.registry import MOVES, RULES


def _has_zero(x: Bounds) -> Array:
    return (x.lower <= 0) & (x.upper >= 0)


def _unbounded(x: Bounds, *_: Bounds) -> Array:
    return jnp.isinf(x.lower) | jnp.isinf(x.upper)


def _outside(low: float, high: float) -> Callable[[Bounds], Array]:
    return lambda x: (x.lower < low) | (x.upper > high)


def _fractional(x: Bounds) -> Array:
    return (x.lower != x.upper) | (x.lower != jnp.floor(x.lower))


# The operations that make NaN or an infinity out of numbers, and where they may make NaN.
_PARTIAL: dict[str, Callable[..., Array]] = {
    **{name: _outside(*shape.domain) for name, shape in MONOTONE.items() if shape.domain[0] > -math.inf},
    "div": lambda a, b: _has_zero(a) & _has_zero(b) | _unbounded(a) & _unbounded(b),
    "rem": lambda a, b: _has_zero(b) | _unbounded(a),
    "pow": lambda base, exponent: (base.lower < 0) & _fractional(exponent),
    "integer_pow": lambda x: jnp.zeros(x.shape, bool),
    "digamma": lambda x: x.lower <= 0,
    "lgamma": _unbounded,
    **dict.fromkeys(("igamma", "igammac"), lambda a, x: (a.lower <= 0) | (x.lower < 0)),
    "regularized_incomplete_beta": lambda a, b, x: (a.lower <= 0) | (b.lower <= 0) | _outside(0, 1)(x),
}
# Those that make NaN out of an infinity that one of the above has made.
_AFTER_POLES: dict[str, Callable[..., Array]] = {
    "mul": lambda a, b: _has_zero(a) & _unbounded(b) | _unbounded(a) & _has_zero(b),
    "sin": _unbounded,
    "cos": _unbounded,
    "tan": _unbounded,
}
_SUMS = {"add", "add_any", "sub", "reduce_sum", "cumsum", "reduce_window_sum", "dot_general", "conv_general_dilated"}
_FALSE_FOR_NAN = {"lt", "le", "gt", "ge", "eq", "is_finite"}
_ORDERINGS = {"sort", "top_k", "argmax", "argmin"}


def undefined(node: Node) -> Array | None:
    """Where ``node`` may be NaN, or None if nothing behind it can make one. Worked out only on demand."""
    behind, waiting = set(), [node]
    while waiting:
        if not (latest := waiting.pop()).is_examined and latest not in behind:
            behind.add(latest)
            waiting += latest.operands if is_float(latest.value.dtype) else ()
    for step in sorted(behind, key=lambda step: step.order):
        if is_float(step.value.dtype):
            step.undefined = _examine(step)
            step.is_mixed = _is_open_choice(step) or any(operand.is_mixed for operand in step.operands)
        step.is_examined = True
    return node.undefined


def may_be_undefined(*programs: Any) -> bool:
    """Whether any of the jaxprs can make a NaN out of numbers."""
    return any(
        any(equation.primitive.name in _PARTIAL for equation in equations(program))
        or any(is_float(array.dtype) and not np.isfinite(array).all() for array in host_constants(program))
        for program in programs
    )


def for_ordering(name: str, operands: Sequence[Node], values: list[Value]) -> list[Value]:
    """The operands' ``values``, with what may be NaN unbounded on the side to which an ordering sends NaN."""
    if name not in _ORDERINGS or (doubt := undefined(operands[0])) is None or not is_bounds(box := values[0]):
        return values
    line = everything(box)
    reach = Bounds(line.lower, box.upper) if name == "argmin" else Bounds(box.lower, line.upper)
    return [choose(doubt, reach, box), *values[1:]]


def allowing_nan(node: Node, value: Value, operands: Sequence[Value]) -> Value:
    """``value``, which ``node`` takes on ``operands`` where these are defined, widened for where they are not."""
    if not is_bounds(value):
        return value
    if _is_open_choice(node):
        return _defined_cases(node, value, operands[0], operands[1:])
    if is_float(value.dtype) or node.name not in RULES or not RULES[node.name].elementwise:
        return value
    doubt = _any([undefined(operand) for operand in node.operands], node.shape)
    if node.name in ("eq", "ne") and node.operands[0] is node.operands[1] and node.operands[0].is_mixed:
        # A choice between a number and a NaN that came in with the data has NaN for its bounds.
        missing = jnp.isnan(as_bounds(operands[0]).lower)
        value = choose(missing if doubt is None else missing & ~doubt, everything(value), value)
    if doubt is None:
        return value
    if node.name in _FALSE_FOR_NAN:
        return Bounds(value.lower & ~doubt, value.upper)
    return Bounds(value.lower, value.upper | doubt) if node.name == "ne" else choose(doubt, everything(value), value)


def _is_open_choice(node: Node) -> bool:
    return node.name == "select_n" and is_bounds(node.operands[0].value) and is_float(node.value.dtype)


def _defined_cases(node: Node, value: Bounds, which: Value, cases: Sequence[Value]) -> Bounds:
    """A case that is undefined on the whole box leaves the others."""
    doubts = [undefined(case) for case in node.operands[1:]]
    if all(doubt is None for doubt in doubts):
        return value
    boxes, which = [as_bounds(case) for case in cases], as_bounds(which)
    dropped = jnp.isnan(value.lower) & (which.lower != which.upper)
    for box, doubt in zip(boxes, doubts, strict=True):
        dropped &= ~jnp.isnan(box.lower) | (False if doubt is None else doubt)
    lower, upper = zip(*((box.lower, box.upper) for box in boxes), strict=True)
    return choose(dropped, Bounds(functools.reduce(jnp.fmin, lower), functools.reduce(jnp.fmax, upper)), value)


def _examine(node: Node) -> Array | None:
    if node.equation is None:
        special = node.constant is not None and not math.isfinite(node.constant)
        return jnp.full(node.shape, math.isnan(node.constant)) if special else None
    name, boxes = node.name, [as_bounds(operand.value) for operand in node.operands]
    doubts = [operand.undefined for operand in node.operands]
    inherited = _inherited(node, doubts) if any(doubt is not None for doubt in doubts) else None
    own = None
    if name in _PARTIAL and not _is_total(node):
        own = _PARTIAL[name](*boxes)
    elif name == "gather" and is_bounds(node.operands[1].value):
        own = _may_miss(node, *boxes)
    elif inherited is not None and name in _AFTER_POLES:
        own = _AFTER_POLES[name](*boxes)
    elif inherited is not None and name in _SUMS:
        own = jnp.isneginf(as_bounds(node.value).lower) & jnp.isposinf(as_bounds(node.value).upper)
    elif inherited is not None and name in ("reduce_prod", "cumprod"):
        own = _unbounded(boxes[0]).any()
    return _any([own, inherited], node.shape)


def _is_total(node: Node) -> bool:
    """Whether the form of the operands keeps them from the poles and inside the domain, as in a layer norm."""
    if node.name == "integer_pow":
        return node.params["y"] >= 0
    if node.name == "div" and node.operands[1].constant:
        return True
    least = {"sqrt": 0, "log1p": 0, "rsqrt": 1, "log": 1, "div": 1}.get(node.name)
    return least is not None and _sign(node.operands[-1]) >= least


def _sign(node: Node, depth: int = 8) -> int:
    """1 if the form of ``node`` makes it positive, 0 if it makes it not negative, and otherwise −1."""
    if node.constant is not None:
        return 1 if node.constant > 0 else 0 if node.constant == 0 else -1
    if node.name in ("abs", "square") or (node.name == "mul" and node.operands[0] is node.operands[1]):
        return 0
    if node.name == "integer_pow":
        return -(node.params["y"] % 2)
    if not depth or node.name not in ("add", "max", "div", "sqrt", "reduce_sum", "broadcast_in_dim", "reshape"):
        return -1
    signs = [_sign(operand, depth - 1) for operand in node.operands]
    return max(signs) if node.name == "max" or (node.name == "add" and min(signs) >= 0) else min(signs)


def _may_miss(node: Node, source: Bounds, indices: Bounds) -> Array | None:
    """Whether a gather may read outside its source, and fill in NaN."""
    if node.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return None
    room = np.subtract(source.shape, node.params["slice_sizes"])[list(node.params["dimension_numbers"].start_index_map)]
    return jnp.any((indices.lower < 0) | (indices.upper > np.broadcast_to(room, indices.shape)))


def _inherited(node: Node, doubts: list[Array | None]) -> Array | None:
    """Where the operands' NaNs may end up."""
    name, values = node.name, [operand.value for operand in node.operands]
    if name == "select_n":
        which = as_bounds(values[0])
        reached = [(which.lower <= place) & (place <= which.upper) for place in range(len(values) - 1)]
        return _any([doubt & case for doubt, case in zip(doubts[1:], reached, strict=True) if doubt is not None], ())
    if name in RULES and RULES[name].elementwise:
        return _any(doubts, node.shape)
    if name.startswith("reduce_") and "axes" in node.params:
        return jnp.any(doubts[0], node.params["axes"])  # type: ignore[arg-type]
    fixed = all(is_float(value.dtype) or not is_bounds(value) for value in values)
    moved = name in MOVES or name in ("gather", "dynamic_slice", "dynamic_update_slice", "scatter", "cumsum")
    if not (fixed and moved) or node.equation is None or node.equation.primitive.multiple_results:
        return _any([doubt.any() for doubt in doubts if doubt is not None], ())

    def marked(value: Value, doubt: Array | None, atom: Any) -> Array:
        zeros = jnp.zeros(value.shape, atom.aval.dtype)
        return value if not is_float(value.dtype) else zeros if doubt is None else jnp.where(doubt, jnp.nan, zeros)

    return jnp.isnan(bind(node.equation, list(map(marked, values, doubts, node.equation.invars)))[0])


def _any(doubts: Sequence[Array | None], shape: tuple[int, ...]) -> Array | None:
    known = [doubt for doubt in doubts if doubt is not None]
    shape = np.broadcast_shapes(shape, *(doubt.shape for doubt in known))
    return functools.reduce(jnp.logical_or, [jnp.broadcast_to(doubt, shape) for doubt in known]) if known else None
