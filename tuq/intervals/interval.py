"""Closed intervals of real numbers, one for each element of an array."""

import functools
import numbers
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool

from tuq.core.checks import is_traced, nan_unless, require
from tuq.core.pytrees import assign, pytree, unchecked
from tuq.intervals.bounds import Bounds, Value, as_bounds, is_bounds
from tuq.intervals.entry import as_given, cast_toward, entered, outward, past_subnormals
from tuq.intervals.interpreter import enclose
from tuq.intervals.jaxprs import compiled
from tuq.intervals.ranges import tight_range
from tuq.intervals.rounding import is_float, working_dtype

_Operand = jax.Array | np.ndarray | np.generic | numbers.Real | Decimal | list | tuple


def _operator(function: Callable[..., Array], *, reflected: bool = False) -> Callable[..., "Interval"]:
    def method(*operands: Any) -> Any:
        if not all(isinstance(value, _Operand | Interval) for value in operands):
            return NotImplemented  # A p-box, say, knows how to take an Interval.
        arrays = [as_operand(x, real=isinstance(x, int | list | tuple)) for x in operands]
        return as_interval(compiled(enclose, function)(*(reversed(arrays) if reflected else arrays)))

    return method


@pytree
class Interval(Bounds):
    """The box {x : lower ≤ x ≤ upper}. The ends broadcast together and may be infinite.

    Ends are held in float32 (float64 where JAX uses it), rounded outward if need be. An operator encloses
    X ∘ Y = {x ∘ y : x ∈ X, y ∈ Y} in real arithmetic (Moore, Interval Analysis, 1966). Its operands vary independently;
    ``propagate`` knows when two operands are one value.

    >>> box = Interval([1.0, -2.0], [2.0, 3.0])
    >>> box.width
    Array([1., 5.], dtype=float32)
    >>> (box**2).contains([4.0, -0.1])
    Array([ True, False], dtype=bool)
    """

    __array_ufunc__ = None  # Makes NumPy arrays defer to the reflected operators.

    def __init__(self, lower: Any, upper: Any) -> None:
        dtype = working_dtype(lower, upper)
        lower, upper = as_given(lower), as_given(upper)
        if np.iscomplexobj(lower) or np.iscomplexobj(upper):
            raise ValueError(f"lower and upper must be real, but their types are {lower.dtype} and {upper.dtype}")
        shape = np.broadcast_shapes(lower.shape, upper.shape)
        traced = is_traced(lower, upper)
        if not traced:
            require(np.asarray(lower) <= np.asarray(upper), "lower must not exceed upper", lower=lower, upper=upper)
        ends = [cast_toward(lower, dtype, -np.inf), cast_toward(upper, dtype, np.inf)]
        ends = [jnp.asarray(end) if end.shape == shape else jnp.broadcast_to(end, shape) for end in ends]
        if traced:
            with jax.ensure_compile_time_eval():
                valid = ends[0] <= ends[1]
            require(valid, "lower must not exceed upper", lower=lower, upper=upper)
            ends = [nan_unless(valid, end) for end in ends]
        if isinstance(lower, jax.Array) or isinstance(upper, jax.Array):
            ends = past_subnormals(*ends)
        assign(self, lower=ends[0], upper=ends[1])

    def contains(self, x: Any) -> Bool[Array, "..."]:
        """Whether each element of ``x``, an array or an Interval, lies inside. Float64 values are not rounded first."""
        if not isinstance(x, Interval):
            x = outward(x, working_dtype(self.lower, as_given(x)))
        lower, upper, least, most = jnp.broadcast_arrays(self.lower, self.upper, x.lower, x.upper)
        return (lower <= least) & (most <= upper)

    def expectation(self, f: Callable[[Array], Array], **options: Any) -> "Interval":
        """[inf f, sup f] over the box: the bounds on E f(X) when all that is known of X is that it lies inside.

        ``options`` go to ``tight_range``.
        """
        return tight_range(f, self, **options).bounds

    def __pow__(self, exponent: Any) -> "Interval":
        if isinstance(exponent, int) and abs(exponent) < 2**31:
            return _operator(_power(exponent))(self)
        return _operator(operator.pow)(self, exponent)

    def __neg__(self) -> "Interval":
        return between(-self.upper, -self.lower) if is_float(self.dtype) else _operator(operator.neg)(self)

    __abs__ = _operator(operator.abs)
    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, reflected=True)
    __matmul__, __rmatmul__ = _operator(operator.matmul), _operator(operator.matmul, reflected=True)
    __rpow__ = _operator(operator.pow, reflected=True)


def between(lower: Any, upper: Any) -> Interval:
    """An Interval from ends known to be in order, and of one shape and type. They may be integer or Boolean."""
    return unchecked(Interval, lower=lower, upper=upper)


def is_interval(value: object) -> bool:
    """Whether ``value`` is an Interval: the ``is_leaf`` for pytrees that hold them."""
    return isinstance(value, Interval)


def as_interval(value: Value) -> Interval:
    """Bounds as an Interval, or an array as an Interval of no width."""
    box = as_bounds(value)
    return between(box.lower, box.upper)


def as_operand(value: Any, real: bool = False) -> Any:
    """An array or Interval for JAX to work on: a number that JAX cannot hold becomes the Interval around it."""
    return value if is_interval(value) or not is_bounds(value := entered(value, real)) else as_interval(value)


@functools.cache
def _power(exponent: int) -> Callable[[Array], Array]:
    return lambda base: base**exponent
