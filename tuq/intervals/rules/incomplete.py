"""The incomplete beta and gamma functions, as logarithms of both tails.

JAX's own lose digits in proportion to their parameters, and underflow. These are good to a few eps of the logarithm,
once the argument is moved by a few eps.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.intervals.bounds import Bounds, Value, as_bounds, choose, clipped
from tuq.intervals.rounding import down, up, with_finite_slopes
from tuq.intervals.rules.elementary import monotone
from tuq.intervals.rules.registry import elementwise

NOTHING = -1e30
"""The logarithm that stands for that of zero, and keeps derivatives finite."""
_MOST_TERMS = 2000
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_log = with_finite_slopes(jnp.log)


def boundless(dtype: Any) -> float:
    """A b so large that b times the odds of a Beta(a, b) variable is a Gamma(a) variable, to far under one eps."""
    return float(jnp.finfo(dtype).eps) ** -3


@jax.jit
def logarithm(value: Array) -> Array:
    """log ``value``, and NOTHING where that is not positive."""
    return jnp.where(value > 0, _log(value), NOTHING)


@jax.jit
def log_tails(tail: Array, is_first: Array, error: Any, direction: Any) -> tuple[Array, Array]:
    """log p and log (1 − p) from the logarithm of one of them, good to ``error`` eps, with p rounded toward ±1."""
    eps, way = jnp.finfo(tail.dtype).eps, jnp.where(is_first, direction, -direction)
    tail = jnp.where(jnp.isnan(tail), jnp.where(way > 0, 0, NOTHING), jnp.maximum(tail, NOTHING))
    tail = jnp.minimum(tail + way * eps * lax.stop_gradient(error - 8 * tail), 0)
    rest = logarithm(-jnp.expm1(tail))
    rest = jnp.minimum(rest - way * eps * lax.stop_gradient(4 - 4 * rest), 0)
    return jnp.where(is_first, tail, rest), jnp.where(is_first, rest, tail)


@jax.jit
def log_beta_tails(a: Array, b: Array, u: Array, v: Array, direction: Any) -> tuple[Array, Array]:
    """log I and log (1 − I) for I = Iₓ(a, b) at x = u / (u + v), with I rounded toward ``direction`` (±1).

    The padding covers an error of 8 eps in u / v.
    """
    a, b, u, v, direction = jnp.broadcast_arrays(a, b, u, v, direction)
    u, v = (
        jnp.where(way > 0, jnp.minimum(up(x, 6), jnp.finfo(x.dtype).max), down(x, 6, True))
        for x, way in ((u, direction), (v, -direction))
    )
    direct = _part(a, v, u + v) - _part(b, u, u + v) >= (u - v) / (u + v)  # x ≤ (a + 1) / (a + b + 2)
    tail = _log_beta(*(jnp.where(direct, own, other) for own, other in ((a, b), (b, a), (u, v), (v, u))))
    return log_tails(tail, direct, 64 + 8 * jnp.abs(jnp.log(jnp.minimum(a, b))), direction)


@with_finite_slopes
def _log_beta(a: Array, b: Array, u: Array, v: Array) -> Array:
    """log Iₓ(a, b) left of the mean, or NaN where its continued fraction has not settled.

    The fraction is that of DiDonato and Morris, Algorithm 708, 1992. Its factor xᵃ(1 − x)ᵇ / B(a, b) is taken around
    the mean, where it does not cancel (Loader, Fast and accurate computation of binomial probabilities, 2000).
    """
    whole, eps = u + v, jnp.finfo(a.dtype).eps
    x, y, ay, bx = u / whole, v / whole, _part(a, v, whole), _part(b, u, whole)
    small, gap = jnp.minimum(a, b), ay - bx

    def deviance(n: Array, shift: Array, ratio: Array, odds: Array) -> Array:
        """n·(t − 1 − log t) for t = ``ratio`` = 1 + shift / n."""
        w = shift / (2 * n + shift)
        near = shift * w - 2 * n * w**3 * _polynomial([1 / k for k in range(3, 27, 2)], w * w)
        plain = (ratio > 1e-20) & (ratio < 1e20) & (odds / whole > 1e-30)
        apart = jnp.log(odds) - jnp.log(whole) + jnp.log(a + b) - jnp.log(n)
        return jnp.where(jnp.abs(shift) < n / 3, near, shift - n * jnp.where(plain, jnp.log(ratio), apart))

    def term(m: Array) -> tuple[Array, Array]:
        step = m * (bx - m * x) / (a + 2 * m - 1)
        above = (a + (m - 1)) / (a + (2 * m - 1)) * (bx + (a + (m - 1)) * x) * step
        return above, m + step + (a + m) / (a + 2 * m + 1) * (lead + m * (1 + y))

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        m, last, change, total = state
        above, below = term(m)
        inverse = 1 / (below + above * last)
        change = -above * last * inverse * change
        return m + 1, inverse, change, total + change

    def is_open(state: tuple[Array, ...]) -> Array:
        return jnp.abs(state[2]) > eps / 8 * state[3]

    lead = jnp.minimum(gap, 1e30) + 1
    above, below = term(jnp.ones((), a.dtype))
    start: tuple[Array, ...] = jnp.array(2, a.dtype), 1 / below, above / below, a / (a + 1) * lead + above / below
    state = lax.while_loop(lambda state: is_open(state).any() & (state[0] < _MOST_TERMS), extend, start)
    factor = jnp.log(small / (1 + small / jnp.maximum(a, b)) / math.tau) / 2
    factor += _stirling(a + b) - _stirling(a) - _stirling(b)
    factor -= deviance(a, -gap, x + bx / a, u) + deviance(b, gap, y + ay / b, v)
    return jnp.where(is_open(state), jnp.nan, factor - jnp.log(state[3]))


def _part(n: Array, u: Array, whole: Array) -> Array:
    """n · u / whole, in the order that does not underflow."""
    return jnp.minimum(n, u) * (jnp.maximum(n, u) / whole)


@jax.jit
def _stirling(n: Array) -> Array:
    """log Γ(n), less Stirling's formula for it."""
    reach = 3 if n.dtype == jnp.float32 else 9
    small, large = jnp.minimum(n, reach), jnp.maximum(n, reach)
    direct = lax.lgamma(small + 1) - (small + 0.5) * jnp.log(small) + small - math.log(math.tau) / 2
    return jnp.where(n < reach, direct, _polynomial(_STIRLING, 1 / (large * large)) / large)


def _polynomial(coefficients: Any, x: Array) -> Array:
    total = jnp.zeros_like(x)
    for coefficient in coefficients[::-1]:
        total = total * x + coefficient
    return total


def _regularised(a: Value, b: Value, u: Bounds, v: Bounds, tail: int = 0) -> Bounds:
    """Iₓ(a, b), or its complement for ``tail`` 1. It rises with x and b, and falls with a."""
    a, b = (clipped(as_bounds(shape), jnp.finfo(u.dtype).tiny, jnp.inf) for shape in (a, b))
    least = log_beta_tails(a.upper, b.lower, u.lower, v.upper, -1)[tail]
    most = log_beta_tails(a.lower, b.upper, u.upper, v.lower, 1)[tail]
    found = clipped(monotone["exp"](Bounds(most, least) if tail else Bounds(least, most)), 0, 1)
    return choose(jnp.isnan(a.lower + b.lower + u.lower), jnp.nan, found)


def _gamma(a: Value, x: Value, tail: int) -> Bounds:
    x, large = as_bounds(x), as_bounds(jnp.full(x.shape, boundless(x.dtype), x.dtype))
    return choose(x.upper < 0, jnp.nan, _regularised(a, large, clipped(x, 0, jnp.finfo(x.dtype).max), large, tail))


@elementwise("regularized_incomplete_beta")
def _beta(a: Value, b: Value, x: Value) -> Bounds:
    inside = clipped(x := as_bounds(x), 0, 1)
    found = _regularised(a, b, inside, Bounds(1 - inside.upper, 1 - inside.lower))
    return choose((x.upper < 0) | (x.lower > 1), jnp.nan, found)


elementwise("igamma")(lambda a, x: _gamma(a, x, 0))
elementwise("igammac")(lambda a, x: _gamma(a, x, 1))
