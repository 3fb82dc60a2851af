"""The exact range of softmax over a box of logits: a class at one end against all of its rivals at the other."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.intervals.interval import Interval, between, clipped
from tuq.intervals.rounding import down, up, with_finite_slopes

Axes = int | tuple[int, ...]

_ERROR = 6  # Of sigmoid and softplus, in units of eps.
_softplus = with_finite_slopes(jax.nn.softplus)


@functools.partial(jax.jit, static_argnames="axis")
def softmax(logits: Interval, axis: Axes = -1) -> Interval:
    """The range of each probability: from exp(lᵢ) / (exp(lᵢ) + Σ_{j≠i} exp(uⱼ)) to the same with l and u swapped.

    >>> box = softmax(Interval(-jnp.ones(3), jnp.ones(3)))
    >>> print(f"{box.lower[0]:.5f} {box.upper[0]:.5f}")
    0.06338 0.78699
    """
    odds = _log_odds(logits, axis)
    return clipped(between(down(lax.logistic(odds.lower), _ERROR), up(lax.logistic(odds.upper), _ERROR)), 0, 1)


@functools.partial(jax.jit, static_argnames="axis")
def log_softmax(logits: Interval, axis: Axes = -1) -> Interval:
    """The logarithm of ``softmax``'s bounds, finite wherever the logits are."""
    odds = _log_odds(logits, axis)
    return clipped(between(down(-_softplus(-odds.lower), _ERROR), up(-_softplus(-odds.upper), _ERROR)), -jnp.inf, 0)


@functools.partial(jax.jit, static_argnames="axis")
def logsumexp(logits: Interval, axis: Axes = -1) -> Interval:
    """The range of log Σ exp, which increases with every logit. The summed axes are kept, with length one."""

    def below(end: Array, sign: int) -> Array:
        peak, total = _peak_and_total(end, axis)
        return down(sign * (peak + jnp.log(total)) - _slack(end, peak), 2)

    return between(below(logits.lower, 1), -below(logits.upper, -1))


def _log_odds(logits: Interval, axis: Axes) -> Interval:
    lower = _odds_below(logits.lower, logits.upper, axis, 1)
    return between(lower, -_odds_below(logits.upper, logits.lower, axis, -1))


def _odds_below(own: Array, rivals: Array, axis: Axes, sign: int) -> Array:
    """A lower bound on sign · (ownᵢ − log Σ_{j≠i} exp(rivalsⱼ)).

    Taking a term out of the full sum cancels only if it is the one largest term, so that class gets a sum of its own.
    """
    peak, total = _peak_and_total(rivals, axis)
    at_peak = rivals == peak
    leader = at_peak & (jnp.sum(at_peak, axis, keepdims=True) == 1)
    second, without_leader = _peak_and_total(jnp.where(leader, -jnp.inf, rivals), axis)
    rest = jnp.where(leader, without_leader, total - _relative(rivals, peak))
    shift = jnp.where(leader, second, peak)
    lead = jnp.where(jnp.isinf(own) & (own == shift), -jnp.inf, sign * (own - shift))
    return down(down(lead) - sign * jnp.log(jnp.where(rest == 0, 1, rest)) - _slack(own, peak))


def _peak_and_total(logits: Array, axis: Axes) -> tuple[Array, Array]:
    peak = lax.stop_gradient(jnp.max(logits, axis, keepdims=True))
    return peak, jnp.sum(_relative(logits, peak), axis, keepdims=True)


def _relative(logits: Array, peak: Array) -> Array:
    return jnp.exp(jnp.where(jnp.isinf(peak) & (logits == peak), 0, logits - peak))


def _slack(logits: Array, peak: Array) -> float:
    """A bound on the error of the logarithm of a sum of exponentials that lies between 1 and the number of classes."""
    classes = max(logits.size // max(peak.size, 1), 1)
    return (classes + 6 + 4 * math.log(classes)) * float(jnp.finfo(logits.dtype).eps)
