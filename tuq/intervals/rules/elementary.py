"""The elementary and special functions, each padded by a bound on the error of XLA's routine for it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tuq.core.fusion import stored
from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, clipped, everything, hull
from tuq.intervals.rounding import down, finite, up, with_finite_slopes
from tuq.intervals.rules.arithmetic import absolute
from tuq.intervals.rules.registry import elementwise

_LINE, _POSITIVE, _UNIT = (-math.inf, math.inf), (0, math.inf), (-1, 1)
_ERROR = 6  # In units of eps: at least twice the worst that the tests measure, and above CUDA's stated errors.
_GAMMA_ERROR = 48  # Relative to 1 + |value|, as these functions have roots.
_GAMMA_VALLEY = 1.4616321449683623


class Monotone(NamedTuple):
    """A function that is monotone on its domain. ``error`` is relative, in units of eps."""

    domain: tuple[float, float] = _LINE
    image: tuple[float, float] = _LINE
    error: Callable[[Array], Any] = lambda x: _ERROR
    root: float | None = None  # Where an increasing function changes sign.
    decreasing: bool = False


def _growing(x: Array) -> Array:
    """The error of an exponential whose argument is rounded first."""
    return _ERROR + jnp.minimum(jnp.abs(x), 1100)


def _by_type(single: float, double: float) -> Callable[[Array], float]:
    return lambda x: double if x.dtype == jnp.float64 else single


MONOTONE = {
    "exp": Monotone(image=_POSITIVE),
    "exp2": Monotone(image=_POSITIVE, error=_growing),
    "expm1": Monotone(image=(-1, math.inf), root=0),
    "log": Monotone(_POSITIVE, root=1),
    "log1p": Monotone((-1, math.inf), error=_by_type(_ERROR, 256), root=0),
    "sqrt": Monotone(_POSITIVE, _POSITIVE, error=lambda x: 2, root=0),
    "rsqrt": Monotone(_POSITIVE, _POSITIVE, decreasing=True),
    "cbrt": Monotone(error=lambda x: _growing(jnp.log(jnp.abs(x)) / 6), root=0),  # Some backends raise x to 1/3.
    "logistic": Monotone(image=(0, 1)),
    "tanh": Monotone(image=_UNIT, error=lambda x: 8, root=0),
    "sinh": Monotone(error=_growing, root=0),
    "asin": Monotone(_UNIT, root=0),
    "acos": Monotone(_UNIT, _POSITIVE, decreasing=True),
    "atan": Monotone(root=0),
    "asinh": Monotone(root=0),
    "acosh": Monotone((1, math.inf), _POSITIVE),
    "atanh": Monotone(_UNIT, error=_by_type(_ERROR, 256), root=0),
    "erf": Monotone(image=_UNIT, root=0),
    "erfc": Monotone(image=(0, 2), error=lambda x: 24 + jnp.clip(x, 0, 30) ** 2, decreasing=True),
    "erf_inv": Monotone(_UNIT, error=_by_type(128, 2**22), root=0),
}


def _monotone(function: Callable[[Array], Array], shape: Monotone) -> Callable[[Any], Bounds]:
    """The range over the part of a box that lies in the domain, and NaN where none does."""
    evaluate = with_finite_slopes(function)

    def enclose(x: Value) -> Bounds:
        x = as_bounds(x)
        inside = x if shape.domain == _LINE else clipped(x, *shape.domain)
        inside = absolute(inside) if shape.domain == _POSITIVE else inside  # rsqrt(−0) is −inf.
        least, most = (inside.upper, inside.lower) if shape.decreasing else (inside.lower, inside.upper)
        lower = down(evaluate(least), shape.error(least), shape.root is not None and least >= shape.root)
        upper = up(evaluate(most), shape.error(most), shape.root is not None and most <= shape.root)
        result = Bounds(lower, upper) if shape.image == _LINE else clipped(Bounds(lower, upper), *shape.image)
        if shape.domain == _LINE:
            return result
        return choose((x.upper < shape.domain[0]) | (x.lower > shape.domain[1]), jnp.nan, result)

    return enclose


monotone = {name: elementwise(name)(_monotone(getattr(lax, name), shape)) for name, shape in MONOTONE.items()}


@elementwise("cosh")
def _cosh(x: Value) -> Bounds:
    return _monotone(lax.cosh, Monotone(image=(1, math.inf), error=_growing))(absolute(x))


def _passes(x: Bounds, phase: float, period: float) -> Array:
    """Whether ``x`` may hold a point (k + phase) · period for an integer k."""
    first, last = down(down(x.lower / period, 3) - phase), up(up(x.upper / period, 3) - phase)
    return jnp.ceil(first) <= last


def _periodic(function: Callable[[Array], Array], crest: float) -> Callable[[Any], Bounds]:
    def enclose(x: Value) -> Bounds:
        x = as_bounds(x)
        span = hull(*(stored(function(jnp.where(jnp.isinf(end), 0, end))) for end in (x.lower, x.upper)))
        lower = jnp.where(_passes(x, crest + 0.5, math.tau), -1, down(span.lower, _ERROR, span.lower >= 0))
        upper = jnp.where(_passes(x, crest, math.tau), 1, up(span.upper, _ERROR, span.upper <= 0))
        return clipped(Bounds(lower, upper), -1, 1)

    return enclose


elementwise("sin")(_periodic(lax.sin, 0.25))
elementwise("cos")(_periodic(lax.cos, 0))


@elementwise("tan")
def _tan(x: Value) -> Bounds:
    return choose(_passes(as_bounds(x), 0.5, math.pi), everything(x), _monotone(lax.tan, Monotone())(x))


@elementwise("atan2")
def _atan2(y: Value, x: Value) -> Bounds:
    y, x, angle = as_bounds(y), as_bounds(x), with_finite_slopes(jnp.arctan2)
    span = hull(*(angle(rise, run) for rise in (y.lower, y.upper) for run in (x.lower, x.upper)))
    on_cut = (x.lower <= 0) & (y.lower <= 0) & (y.upper >= 0)
    span = choose(on_cut, Bounds(jnp.asarray(-math.pi), jnp.asarray(math.pi)), span)
    return Bounds(down(span.lower, _ERROR), up(span.upper, _ERROR))


def _gamma_padded(x: Bounds, span: Bounds) -> Bounds:
    """Pad a value of log Γ or its derivative. Left of zero, among the poles, it may be anything."""
    slack = _GAMMA_ERROR * jnp.finfo(x.dtype).eps
    padded = Bounds(down(span.lower, _GAMMA_ERROR) - slack, up(span.upper, _GAMMA_ERROR) + slack)
    return choose(x.lower < 0, everything(x), padded)


@elementwise("lgamma")
def _log_gamma(x: Value) -> Bounds:
    x, log_gamma = as_bounds(x), with_finite_slopes(lax.lgamma)
    lowest = log_gamma(jnp.clip(_GAMMA_VALLEY, x.lower, x.upper))
    return _gamma_padded(x, Bounds(lowest, jnp.maximum(log_gamma(x.lower), log_gamma(x.upper))))


@elementwise("digamma")
def _digamma(x: Value) -> Bounds:
    def digamma(end: Array) -> Array:
        inner = with_finite_slopes(lax.digamma)(finite(end))
        return jnp.where(end == 0, -jnp.inf, jnp.where(jnp.isfinite(end), inner, end))

    x = as_bounds(x)
    return _gamma_padded(x, Bounds(digamma(x.lower), digamma(x.upper)))
