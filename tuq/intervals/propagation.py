"""Enclosures of any JAX function over a box."""

import functools
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Primitive

from tuq.intervals.bounds import Bounds, is_bounds
from tuq.intervals.entry import as_given
from tuq.intervals.interpreter import enclose
from tuq.intervals.interval import as_interval, as_operand, is_interval
from tuq.intervals.jaxprs import compiled, forget_compiled, result_types
from tuq.intervals.rules.registry import RULES, Rule
from tuq.intervals.slopes import by_monotonicity


def propagate(f: Callable[..., Any]) -> Callable[..., Any]:
    """Turn ``f`` into a function of Intervals whose result contains f(x), in real arithmetic, for every x in them.

    This is the natural interval extension (Moore, Interval Analysis, 1966): each operation of ``f`` is replaced by an
    enclosure of its range, padded for rounding, so that F(X) ⊇ {f(x) : x ∈ X}.

    Any argument may be a pytree that holds Intervals, and every leaf of the result is an Interval. Python integers,
    Booleans, strings and functions reach ``f`` as they are. As under ``jit``, ``f`` must be pure: it is compiled once
    for each shape.

    >>> from tuq import Interval
    >>> box = propagate(lambda x, shift: jnp.where(x < 0, -x, x) + shift)(Interval(-3, 1), 1.0)
    >>> print(f"{box.lower:.4f} {box.upper:.4f}")
    1.0000 4.0000
    """

    @functools.wraps(f, updated=())
    def enclosure(*arguments: Any, **keywords: Any) -> Any:
        leaves, tree = jax.tree.flatten(_stacked((arguments, keywords)), is_leaf=is_interval)
        operands = [as_operand(leaf) if is_numeric(leaf) else None for leaf in leaves]
        fixed = tuple(None if is_numeric(leaf) else (type(leaf), leaf) for leaf in leaves)
        return compiled(_enclosure, f, static=1)((tree, fixed), operands)

    return enclosure


def register_rule(primitive: Primitive | str, rule: Callable[..., Any] | None = None) -> Any:
    """Teach ``propagate`` a primitive, given as itself or by name. Without ``rule``, this is a decorator.

    ``rule(*operands, **params)`` gets an Interval for each operand, and the primitive's parameters. It returns an
    Interval for each result, which must contain the real-number result: its rounding is for the rule to pad.

    >>> from tuq import Interval
    >>> @register_rule("bessel_i0e")
    ... def between_zero_and_one(x):
    ...     return Interval(jnp.zeros(x.shape), jnp.ones(x.shape))
    >>> print(propagate(jax.scipy.special.i0e)(Interval(-1, 1)).upper)
    1.0
    """
    if rule is None:
        return functools.partial(register_rule, primitive)
    name = primitive if isinstance(primitive, str) else primitive.name

    def checked(equation: JaxprEqn, *operands: Any) -> Any:
        results = rule(*(jax.tree.map(jnp.asarray, as_interval(operand)) for operand in operands), **equation.params)
        boxes = results if equation.primitive.multiple_results else [results]
        shapes = [result.shape for result in result_types(equation)]
        if [box.shape if is_interval(box) else None for box in boxes] != shapes:
            raise ValueError(f"the rule for '{name}' must return Intervals of shapes {shapes}, but returned {results}")
        return jax.tree.map(lambda box: Bounds(box.lower, box.upper), results, is_leaf=is_interval)

    RULES[name] = Rule(checked)
    forget_compiled()
    return rule


def _enclosure(f: Callable[..., Any], settings: tuple[Any, tuple[Any, ...]], operands: list[Any]) -> Any:
    tree, fixed = settings

    def call(operands: list[Any]) -> Any:
        leaves = [operand if static is None else static[1] for operand, static in zip(operands, fixed, strict=True)]
        arguments, keywords = tree.unflatten(leaves)
        return f(*arguments, **keywords)

    return jax.tree.map(as_interval, enclose(call, operands, read=by_monotonicity, written=None), is_leaf=is_bounds)


def is_numeric(leaf: Any) -> bool:
    """Whether ``leaf`` is an operand. A Python integer is one only if JAX could not take it as it is."""
    if isinstance(leaf, int):
        return not -(limit := np.iinfo(jax.dtypes.canonicalize_dtype(int)).max) <= leaf <= limit
    return is_interval(leaf) or isinstance(leaf, jax.Array | np.ndarray | np.generic | float | Fraction | Decimal)


def _stacked(arguments: Any) -> Any:
    """Turn each list of Python numbers that holds a float into an array."""

    def is_numbers(value: Any) -> bool:
        items = jax.tree.leaves(value, is_leaf=lambda item: not isinstance(item, list))
        numbers = isinstance(value, list) and all(isinstance(item, int | float) for item in items)
        return numbers and any(isinstance(item, float) for item in items)

    return jax.tree.map(lambda value: as_given(value) if is_numbers(value) else value, arguments, is_leaf=is_numbers)
