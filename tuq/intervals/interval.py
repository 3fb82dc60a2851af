"""Closed intervals of real numbers, one for each element of an array."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Shaped

from tuq.core.checks import is_traced, nan_unless, require
from tuq.core.pytrees import assign, pytree, unchecked
from tuq.intervals.rounding import cast_toward, extremes, working_dtype

_Operand = jax.Array | np.ndarray | np.generic | int | float | list | tuple


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., "Interval"]:
    def method(*operands: Any) -> Any:
        from tuq.intervals.propagation import propagate  # Propagation is built on this module.

        if not all(isinstance(value, _Operand | Interval) for value in operands):
            return NotImplemented  # A p-box, say, knows how to take an Interval.
        arrays = [_as_array(value, float) if isinstance(value, list | tuple | int) else value for value in operands]
        return propagate(function)(*(reversed(arrays) if reflected else arrays))

    return method


@pytree
class Interval:
    """The box {x : lower ≤ x ≤ upper}. The ends broadcast together and may be infinite.

    Ends are held in float32 (float64 where JAX uses it), rounded outward if need be. Operators enclose the real-number
    result and take their operands to vary independently; ``propagate`` knows when two operands are one value.

    >>> box = Interval([1.0, -2.0], [2.0, 3.0])
    >>> box.width
    Array([1., 5.], dtype=float32)
    >>> (box**2).contains([4.0, -0.1])
    Array([ True, False], dtype=bool)
    """

    lower: Shaped[Array, "..."]
    upper: Shaped[Array, "..."]

    __array_ufunc__ = None  # Makes NumPy arrays defer to the reflected operators.

    def __init__(self, lower: Any, upper: Any) -> None:
        dtype = working_dtype(*jax.tree.leaves((lower, upper)))
        lower, upper = _as_array(lower), _as_array(upper)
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
        assign(self, lower=ends[0], upper=ends[1])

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
        return between(self.lower / 2, self.upper / 2).width

    @property
    def width(self) -> Array:
        """upper − lower."""
        return jnp.where(jnp.isinf(self.lower) & (self.lower == self.upper), 0, self.upper - self.lower)

    def contains(self, x: Any) -> Bool[Array, "..."]:
        """Whether each element of ``x``, an array or an Interval, lies inside. Float64 values are not rounded first."""
        if not isinstance(x, Interval):
            x, dtype = _as_array(x), working_dtype(self.lower, *jax.tree.leaves(x))
            x = between(cast_toward(x, dtype, -np.inf), cast_toward(x, dtype, np.inf))
        return (self.lower <= x.lower) & (x.upper <= self.upper)

    def expectation(self, f: Callable[[Array], Array], **options: Any) -> "Interval":
        """[inf f, sup f] over the box: the bounds on E f(X) when all that is known of X is that it lies inside.

        ``options`` go to ``tight_range``.
        """
        from tuq.intervals.ranges import tight_range  # The search is built on this module.

        return tight_range(f, self, **options).bounds

    def __getitem__(self, index: Any) -> "Interval":
        return between(self.lower[index], self.upper[index])

    def __len__(self) -> int:
        return len(self.lower)

    def __iter__(self) -> Any:
        return map(between, self.lower, self.upper)

    def __bool__(self) -> bool:
        raise TypeError("an Interval has no truth value: test its lower or upper end")

    def __neg__(self) -> "Interval":
        return between(-self.upper, -self.lower)

    def __pow__(self, exponent: Any) -> "Interval":
        if isinstance(exponent, int):
            return _operator(_power(exponent))(self)
        return _operator(operator.pow)(self, exponent)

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


def is_interval(value: Any) -> bool:
    """Whether ``value`` is an Interval: the ``is_leaf`` for pytrees that hold them."""
    return isinstance(value, Interval)


def as_interval(value: Any) -> Interval:
    """An Interval as it is, or an array as an Interval of no width."""
    return value if is_interval(value) else between(value, value)


def as_operand(value: Any) -> Any:
    """An array or Interval for JAX to work on: a host number that JAX would round becomes the Interval around it."""
    if is_interval(value) or isinstance(value, jax.Array):
        return value
    value = _as_array(value)
    if isinstance(value, jax.Array) or value.dtype != np.float64 or working_dtype(value) == np.float64:
        return value
    lower, upper = cast_toward(value, np.float32, -np.inf), cast_toward(value, np.float32, np.inf)
    return lower if np.array_equal(lower, upper, equal_nan=True) else between(lower, upper)


def hull(first: Any, *others: Any) -> Interval:
    """The narrowest Interval that holds all of its arguments."""
    boxes = [as_interval(value) for value in (first, *others)]
    lower = functools.reduce(jnp.minimum, (box.lower for box in boxes))
    return between(lower, functools.reduce(jnp.maximum, (box.upper for box in boxes)))


def clipped(box: Interval, lower: Any, upper: Any) -> Interval:
    """The part of ``box`` between ``lower`` and ``upper``, or the nearer of the two where there is none."""

    def clip(end: Array) -> Array:
        return jnp.where(end < lower, lower, jnp.where(end > upper, upper, end))

    return jax.tree.map(clip, box)


def meet(box: Interval, *others: Interval) -> Interval:
    """What several enclosures of one value have in common."""
    return functools.reduce(lambda box, other: clipped(box, other.lower, other.upper), others, box)


def everything(like: Any) -> Interval:
    """The widest Interval with the shape and type of ``like``."""
    return between(*(jnp.full(like.shape, end, like.dtype) for end in extremes(like.dtype)))


def choose(condition: Any, if_true: Any, if_false: Any) -> Interval:
    """``jnp.where`` for Intervals."""
    return jax.tree.map(functools.partial(jnp.where, condition), as_interval(if_true), as_interval(if_false))


def _as_array(value: Any, dtype: Any = None) -> Any:
    if isinstance(value, jax.Array):
        return value
    return jnp.asarray(value, dtype) if is_traced(value) else np.asarray(value, dtype)


@functools.cache
def _power(exponent: int) -> Callable[[Array], Array]:
    return lambda base: base**exponent
