"""Laws whose CDF is an incomplete beta or gamma function."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from tuq.core.pytrees import pytree, static
from tuq.intervals.rules.incomplete import NOTHING, boundless, log_beta_tails, log_tails
from tuq.sets.bands.band import LEFT, Levels
from tuq.sets.laws.law import Law, Positive, Weight, at_most, end, within


class _Supported(Law):
    """A law whose ``_inside`` gives the logarithms of its tails, and where a point lies before or after its support."""

    def _inside(self, x: Array, side: int, strict: Any) -> tuple[tuple[Array, Array], Array, Array]:
        raise NotImplementedError

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        return within(super().cdf(x, side, strict), *self._inside(x, side, strict)[1:])

    def log_cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        (below, above), before, after = self._inside(x, side, strict)
        outside = before | after
        return Levels(jnp.where(outside, ~after * NOTHING, below), jnp.where(outside, after * NOTHING, above))


def _either(x: Array, outside: Array) -> Array:
    return jnp.where(outside, 0, x)


@pytree
class Gamma(_Supported):
    """F(x) = P(shape, x)."""

    shape: Positive

    def _inside(self, x: Array, side: int, strict: Any) -> tuple[tuple[Array, Array], Array, Array]:
        before, after, large = x <= 0, x == jnp.inf, jnp.array(boundless(x.dtype), x.dtype)
        return log_beta_tails(end(self.shape, side), large, _either(x, before | after), large, -side), before, after


@pytree
class Beta(_Supported):
    """F(x) = Iₓ(a, b)."""

    a: Positive
    b: Positive

    def _inside(self, x: Array, side: int, strict: Any) -> tuple[tuple[Array, Array], Array, Array]:
        inside = _either(x, (x <= 0) | (x >= 1))
        return log_beta_tails(end(self.a, side), end(self.b, -side), inside, 1 - inside, -side), x <= 0, x >= 1


@pytree
class Student(_Supported):
    """P(|T| > t) = Iₓ(ν / 2, 1 / 2) at x = ν / (ν + t²), which falls as ν grows."""

    degrees_of_freedom: Positive

    def _inside(self, x: Array, side: int, strict: Any) -> tuple[tuple[Array, Array], Array, Array]:
        limits, heavier = jnp.finfo(x.dtype), (x < 0) == (side == LEFT)
        degrees = jnp.where(heavier, self.degrees_of_freedom.lower, self.degrees_of_freedom.upper)
        t = jnp.clip(jnp.abs(x), limits.eps**2, limits.max)
        log = log_beta_tails(degrees / 2, jnp.full_like(t, 0.5), degrees / t, t, jnp.where(heavier, 1, -1))[0]
        return log_tails(log - math.log(2), x < 0, 0, -side), x == -jnp.inf, x == jnp.inf


@pytree
class Successes(_Supported):
    """The successes, at odds ``yes`` to ``no``, before ``count`` failures or, if ``is_binomial``, in as many trials.

    P(X > k) = Iₓ(k + 1, failures) at x = yes / (yes + no).
    """

    count: Weight
    yes: Weight
    no: Weight
    is_binomial: bool = static()
    is_whole = True

    def _inside(self, x: Array, side: int, strict: Any) -> tuple[tuple[Array, Array], Array, Array]:
        k, yes = at_most(x, strict), end(self.yes, side)
        failures = end(self.count, side) - (k if self.is_binomial else 0)
        before, after = k < 0, (k >= 0) & ((failures <= 0) | (yes == 0) | (k == jnp.inf))
        k, failures = _either(k, before | after), jnp.where(before | after, 1, failures)
        return log_beta_tails(k + 1, failures, yes, end(self.no, -side), side)[::-1], before, after
