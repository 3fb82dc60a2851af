"""Bands of CDFs: what they offer, the levels at which they are read, staircases, and the probability of events."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from tuq.core.checks import is_traced
from tuq.core.pytrees import pytree, static
from tuq.intervals.entry import cast_toward
from tuq.intervals.interval import Interval, between
from tuq.intervals.rounding import down, up

LEFT, RIGHT = -1, 1
"""The two sides of a band: the upper CDF lies on the left, the lower CDF on the right."""
OCTAVES = 110
"""How often computed staircases halve their end steps: about as far as float32 reaches."""


class Levels(NamedTuple):
    """Probabilities p with their complements 1 − p, so that both tails keep their precision."""

    below: Any
    above: Any

    @property
    def low(self) -> Any:
        """Where p is the smaller, and so the more precise, of the two."""
        return self.below <= self.above

    @property
    def tail(self) -> Any:
        """min(p, 1 − p)."""
        return jnp.minimum(self.below, self.above)

    @property
    def masses(self) -> Array:
        """The probability between neighbours on the first axis."""
        return jnp.where(self.low[1:], self.below[1:] - self.below[:-1], self.above[:-1] - self.above[1:])

    def at(self, index: Any) -> "Levels":
        return Levels(self.below[index], self.above[index])

    def across(self, batch: tuple[int, ...]) -> "Levels":
        """The levels on axes of their own, in front of ``batch``. Known ones stay on the host, for staircases."""
        dtype = jax.dtypes.canonicalize_dtype(float)
        return Levels(*(level.astype(dtype) for level in self)).at((..., *[None] * len(batch)))

    def moved(self, amount: Any) -> "Levels":
        """p + amount, kept within [0, 1]."""
        return Levels(jnp.clip(self.below + amount, 0, 1), jnp.clip(self.above - amount, 0, 1))

    def outward(self, side: int, error: Any) -> "Levels":
        """Values of one side's CDF, moved out of the band by ``error`` and by the rounding of the larger number."""
        moved = self.moved(-side * error)
        slack = jnp.where(moved.tail > 0, side * jnp.finfo(moved.below.dtype).eps / 2, 0)
        return Levels(
            jnp.where(moved.low, moved.below, jnp.minimum(1 - moved.above - slack, 1)),
            jnp.where(moved.low, jnp.minimum(1 - moved.below + slack, 1), moved.above),
        )


class Band(Protocol):
    """A batch of bands. Arguments broadcast against the batch's axes, and results are rounded out of the band."""

    def quantile(self, levels: Levels, side: int) -> Array:
        """The least value just above each level on the left; the greatest value up to each level on the right."""

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        """That side's CDF at ``x``: its bound on P(X ≤ x), or on P(X < x) where ``strict``."""


@pytree
class Envelope:
    """The narrowest band around all members. Each group holds members of one kind, on its last batch axis."""

    groups: tuple[Band, ...]

    def quantile(self, levels: Levels, side: int) -> Array:
        return _extreme([group.quantile(levels.at((..., None)), side) for group in self.groups], side)

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        x, strict = x[..., None], jnp.asarray(strict)[..., None]
        below, above = zip(*(group.cdf(x, side, strict) for group in self.groups), strict=True)
        return Levels(_extreme(below, -side), _extreme(above, side))


def _extreme(groups: Sequence[Array], side: int) -> Array:
    return side * jnp.max(side * jnp.concatenate(groups, -1), -1)


def graded(index: Array, count: Any) -> Levels:
    """Knot ``index`` of ``count`` slices, which thin out from 2.5 / count in the middle to about 1e-29 at the ends."""
    place = (2 * index - count) / count
    logit = 5 * place / (1 - 0.928 * place**2)
    return Levels(jnp.where(index == 0, 0, jax.nn.sigmoid(logit)), jnp.where(index == count, 0, jax.nn.sigmoid(-logit)))


def even(steps: int, octaves: int = 0) -> Levels:
    """The knots of equal steps, the first and last of which are halved ``octaves`` times toward their ends."""
    tail = 2.0 ** np.arange(-octaves, 0)
    below = np.concatenate([[0], tail, np.arange(1, steps), steps - tail[::-1], [steps]]) / steps
    return Levels(below, below[::-1])


def cut(band: Band, knots: Levels, batch: tuple[int, ...]) -> Interval:
    """The slices between ``knots``, on the last axis: each is the whole stretch from the left curve to the right."""
    return stretches(band, knots.at(np.s_[:-1]), knots.at(np.s_[1:]), batch)


def stretches(band: Band, starts: Levels, stops: Levels, batch: tuple[int, ...]) -> Interval:
    """From the left curve at each of ``starts`` to the right curve at each of ``stops``, on the last axis."""
    ends = band.quantile(starts.across(batch), LEFT), band.quantile(stops.across(batch), RIGHT)
    return between(*(jnp.moveaxis(jnp.broadcast_to(end, (len(end), *batch)), 0, -1) for end in ends))


def outward(value: Array, side: int, error: Any = 1.0) -> Array:
    """``value`` moved toward ``side`` by ``error`` roundings. Zero stays, so that a sign is never lost."""
    moved = up(value, error) if side == RIGHT else down(value, error)
    return jnp.where((value == 0) | (value == side * jnp.inf), value, moved)


@jax.custom_jvp
def preceding(x: Array) -> Array:
    """The greatest float under ``x`` that is not subnormal."""
    tiny = jnp.finfo(x.dtype).tiny
    return jnp.where(x == 0, -tiny, jnp.where(x == tiny, 0, jnp.nextafter(x, -jnp.inf)))


preceding.defjvp(lambda primals, tangents: (preceding(*primals), tangents[0]))


@pytree
class Steps:
    """Slices with rising ends, between the knots ``even(steps, octaves)``."""

    left: Float[Array, "*batch slices"]
    right: Float[Array, "*batch slices"]
    octaves: int = static(default=0)

    @property
    def knots(self) -> Levels:
        return even(self.left.shape[-1] - 2 * self.octaves, self.octaves)

    def quantile(self, levels: Levels, side: int) -> Array:
        rising = self.knots.below.astype(self.left.dtype)
        return _take(self.left if side == LEFT else self.right, _slice_at(rising, rising, levels, side))

    def cdf(self, x: Array, side: int, strict: Any = False) -> Levels:
        x = jnp.where(strict, preceding(x), x)
        passed = jnp.vectorize(functools.partial(jnp.searchsorted, side="right"), signature="(n),()->()")
        index = passed(self.left if side == LEFT else self.right, x)
        below = cast_toward(self.knots.below, self.left.dtype, -side * np.inf)
        above = cast_toward(self.knots.above, self.left.dtype, side * np.inf)
        return Levels(jnp.asarray(below)[index], jnp.asarray(above)[index])


def restack(slices: Interval, masses: Array, steps: int) -> Steps:
    """The staircase around intervals in any order, with these ``masses``."""
    knots = Levels(*map(jnp.asarray, even(steps, OCTAVES)))
    zero = jnp.zeros(1, masses.dtype)

    def stack(ends: Array, side: int) -> Array:
        order = jnp.argsort(ends)
        # Sums of masses miss the knots by rounding; a near miss must not cost a whole step.
        levels = knots.at(np.s_[:-1] if side == LEFT else np.s_[1:])
        levels = levels.moved(-side * 16 * jnp.finfo(ends.dtype).eps * levels.tail)
        from_below, from_above = (jnp.concatenate([zero, jnp.cumsum(masses[way])]) for way in (order, order[::-1]))
        return ends[order[_slice_at(from_below, from_above, levels, side)]]

    left = jnp.vectorize(functools.partial(stack, side=LEFT), signature="(n)->(m)")(slices.lower)
    right = jnp.vectorize(functools.partial(stack, side=RIGHT), signature="(n)->(m)")(slices.upper)
    return Steps(left, right, OCTAVES)


def _slice_at(from_below: Any, from_above: Any, levels: Levels, side: int) -> Array:
    """The slice just above (LEFT) or just below (RIGHT) each level, given the masses summed from either end."""
    last = len(from_below) - 2
    numpy: Any = jnp if is_traced(from_below, levels) else np
    rising = numpy.searchsorted(from_below, levels.below, side="right" if side == LEFT else "left") - 1
    falling = numpy.searchsorted(from_above, levels.above, side="left" if side == LEFT else "right") - 1
    return numpy.clip(numpy.where(levels.low, rising, last - falling), 0, last)


def _take(table: Array, index: Array) -> Array:
    return jnp.vectorize(lambda row, place: row[place], signature="(n),()->()")(table, index)


def mass_between(start: Levels, stop: Levels) -> Array:
    """The probability between two levels, taken in the nearer tail, and zero if they are out of order."""
    return jnp.maximum(jnp.where(start.low, stop.below - start.below, start.above - stop.above), 0)
