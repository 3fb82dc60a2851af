"""The exact range of softmax over a box of logits: a class at one end against all of its rivals at the other."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from tuq.intervals.bounds import Bounds, Box, clipped, like
from tuq.intervals.rounding import down, up, with_finite_slopes

Axes = int | tuple[int, ...]

_ERROR = 6  # Of sigmoid and softplus, in units of eps.
_softplus = with_finite_slopes(jax.nn.softplus)


@functools.partial(jax.jit, static_argnames="axis")
def softmax(logits: Box, axis: Axes = -1) -> Box:
    """The range of each probability: from exp(lᵢ) / (exp(lᵢ) + Σ_{j≠i} exp(uⱼ)) to the same with l and u swapped.

    Softmax is monotone in each logit, so its ends lie at corners of the box (Moore, Interval Analysis, 1966).

    >>> from tuq import Interval
    >>> box = softmax(Interval(-jnp.ones(3), jnp.ones(3)))
    >>> print(f"{box.lower[0]:.5f} {box.upper[0]:.5f}")
    0.06338 0.78699
    """
    return like(logits, clipped(_of_log_odds(lax.logistic, logits, axis), 0, 1))


@functools.partial(jax.jit, static_argnames="axis")
def log_softmax(logits: Box, axis: Axes = -1) -> Box:
    """The logarithm of ``softmax``'s bounds, finite wherever the logits are."""
    return like(logits, clipped(_of_log_odds(lambda end: -_softplus(-end), logits, axis), -jnp.inf, 0))


@functools.partial(jax.jit, static_argnames="axis")
def logsumexp(logits: Bounds, axis: Axes = -1) -> Bounds:
    """The range of log Σ exp, which increases with every logit. The summed axes are kept, with length one."""

    def below(end: Array, sign: int) -> Array:
        peak, mass = _peak_and_mass(end, axis)
        return down(sign * (peak + jnp.log(mass)) - _slack(end, peak), 2)

    return Bounds(below(logits.lower, 1), -below(logits.upper, -1))


def _of_log_odds(increasing: Callable[[Array], Array], logits: Bounds, axis: Axes) -> Bounds:
    lower, upper = _odds_below(logits.lower, logits.upper, axis, 1), -_odds_below(logits.upper, logits.lower, axis, -1)
    return Bounds(down(increasing(lower), _ERROR), up(increasing(upper), _ERROR))


def _odds_below(own: Array, rivals: Array, axis: Axes, sign: int) -> Array:
    """A lower bound on sign · (ownᵢ − log Σ_{j≠i} exp(rivalsⱼ)).

    Taking a term out of the full sum cancels only if it is the one largest term, so that class gets a sum of its own.
    """
    peak, mass = _peak_and_mass(rivals, axis)
    at_peak = rivals == peak
    leader = at_peak & (jnp.sum(at_peak, axis, keepdims=True) == 1)
    second, without_leader = _peak_and_mass(jnp.where(leader, -jnp.inf, rivals), axis)
    rest = jnp.where(leader, without_leader, mass - _relative(rivals, peak))
    shift = jnp.where(leader, second, peak)
    lead = jnp.where(jnp.isinf(own) & (own == shift), -jnp.inf, sign * (own - shift))
    return down(down(lead) - sign * jnp.log(jnp.where(rest == 0, 1, rest)) - _slack(own, peak))


def _peak_and_mass(logits: Array, axis: Axes) -> tuple[Array, Array]:
    peak = lax.stop_gradient(jnp.max(logits, axis, keepdims=True))
    return peak, jnp.sum(_relative(logits, peak), axis, keepdims=True)


def _relative(logits: Array, peak: Array) -> Array:
    return jnp.exp(jnp.where(jnp.isinf(peak) & (logits == peak), 0, logits - peak))


def _slack(logits: Array, peak: Array) -> float:
    """A bound on the error of the logarithm of a sum of exponentials that lies between 1 and the number of classes."""
    classes = max(logits.size // max(peak.size, 1), 1)
    return (classes + 6 + 4 * math.log(classes)) * float(jnp.finfo(logits.dtype).eps)
