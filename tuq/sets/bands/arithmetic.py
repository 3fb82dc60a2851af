"""Sums and products of two bands, independent or with unknown dependence (Williamson and Downs, 1990)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from tuq.intervals.interval import Interval
from tuq.intervals.rounding import finite
from tuq.sets.bands.band import LEFT, OCTAVES, Band, Levels, Steps, cut, even, outward, stretches
from tuq.sets.kernels.columns import running_total
from tuq.sets.probabilities import broadcasting

Operation = Callable[[Array, Array], Array]
BINS_PER_STEP = 8
"""The histogram has at least this many bins per step each time the distance from its centre doubles."""

DOUBLINGS = 6
RETRIES = 4
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def combine(x: Band, y: Band, batch: tuple[int, ...], operation: str, independent: bool, steps: int) -> Steps:
    """The staircase around X ``operation`` Y, which is "add", "subtract" or "multiply".

    Equal steps say nothing of unbounded tails. Whatever the dependence, though, X and Y both lie between their
    quantiles at p/k and 1 − p/k but for a probability of p, where k counts the ends that matter: that bounds the tails.
    """
    multiply = operation == "multiply"
    tails = even(steps, OCTAVES).below[:-1] / (4 if multiply else 2)
    first, second = (cut(band, even(steps), batch) for band in (x, y))
    first_core, second_core = (stretches(z, Levels(tails, 1 - tails), Levels(1 - tails, tails), batch) for z in (x, y))
    if operation == "subtract":
        second, second_core = _negated(second), -second_core

    def left(first: Interval, second: Interval, first_core: Interval, second_core: Interval) -> Array:
        least = least_product if multiply else lambda x, y: x.lower + y.lower
        if independent:
            body = _all_pairs(first, second, least)
        else:
            body = _left_of_product(first, second) if multiply else _convolve(first.lower, second.lower, jnp.add)
        step = np.clip(np.arange(len(tails)) - OCTAVES, 0, steps - 1)
        return outward(jnp.maximum(body[..., step], least(first_core, second_core)), LEFT)

    # The right side is the left side of the negated result.
    other = (second, second_core) if multiply else (_negated(second), -second_core)
    right = -left(_negated(first), other[0], -first_core, other[1])[..., ::-1]
    return Steps(left(first, second, first_core, second_core), right, OCTAVES)


def least_product(x: Interval, y: Interval) -> Array:
    """The least product of two intervals' ends."""
    least = functools.reduce(jnp.minimum, [_times(a, b) for a in (x.lower, x.upper) for b in (y.lower, y.upper)])
    return _kept_negative(least, (x.lower < 0) & (y.upper > 0) | (x.upper > 0) & (y.lower < 0))


def _kept_negative(product: Array, negative: Array) -> Array:
    """A product that has underflowed must not pass for zero."""
    return jnp.where(negative & (product == 0), -jnp.finfo(product.dtype).tiny, product)


def _negated(slices: Interval) -> Interval:
    return -slices[..., ::-1]


def _times(a: Array, b: Array) -> Array:
    """a·b with 0·∞ = 0, and no derivative where it is infinite."""
    known = jnp.isfinite(a) & jnp.isfinite(b)
    infinite = lax.stop_gradient(jnp.where((a == 0) | (b == 0), 0, a * b))
    return jnp.where(known, jnp.where(jnp.isfinite(a), a, 0) * jnp.where(jnp.isfinite(b), b, 0), infinite)


def _convolve(a: Array, b: Array, operation: Operation) -> Array:
    """max over i + j = k of operation(a[i], b[j]), for each k."""
    steps = a.shape[-1]
    padded, places = jnp.concatenate([b, b], -1), jnp.arange(steps)

    def include(best: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
        i, a_i = term
        values = operation(a_i[..., None], lax.dynamic_slice_in_dim(padded, steps - i, steps, -1))
        return jnp.where((places >= i) & (values > best), values, best), None

    return lax.scan(include, jnp.full_like(a, -jnp.inf), (places, jnp.moveaxis(a, -1, 0)), unroll=4)[0]


def _all_pairs(x: Interval, y: Interval, least: Callable[[Interval, Interval], Array]) -> Array:
    """The left ends under independence. A batch goes row by row, for each row has steps² pairs."""
    rows = jax.tree.map(lambda ends: ends.reshape(-1, ends.shape[-1]), (x, y))
    return lax.map(lambda row: every_nth(least(row[0][:, None], row[1][None, :])), rows).reshape(x.shape)


def _left_of_product(x: Interval, y: Interval) -> Array:
    """Bound the product in each quadrant, where it is monotone. The quadrants exclude each other, so masses add."""
    (x_plus, x_minus), (y_plus, y_minus) = (
        [jax.tree.map(lambda end: jnp.maximum(end, 0), part) for part in (whole, _negated(whole))] for whole in (x, y)
    )
    gains = [_convolve(a.lower, b.lower, _times) for a, b in ((x_plus, y_plus), (x_minus, y_minus))]

    def loss_of(a: Array, b: Array) -> Array:
        return _kept_negative(_times(a, b), (a < 0) & (b > 0))

    losses = [
        _convolve(_negated(a).lower, b.upper[..., ::-1], loss_of) for a, b in ((x_plus, y_minus), (x_minus, y_plus))
    ]
    steps = x.shape[-1]
    gain, loss = jnp.sort(jnp.concatenate(gains, -1))[..., steps:], jnp.sort(jnp.concatenate(losses, -1))[..., :steps]
    return jnp.where(gain > 0, gain, loss)


@jax.custom_jvp
def every_nth(values: Float[Array, "*batch n n"]) -> Float[Array, "*batch n"]:
    """Of the n² values, those of rank 0, n, 2n, …, each short by at most n / 4 ranks or ⅛ of the gap to the next.

    Each is the least value in the histogram bin that holds its rank. Where bins are too coarse, further histograms
    follow the density that the last one found. Only if they all fail are the values sorted.
    """
    return jnp.vectorize(_select, signature="(n,n)->(n)")(values)


@every_nth.defjvp
@broadcasting()
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    chosen = every_nth(*primals)
    values, slopes = (array.reshape(*chosen.shape[:-1], -1) for array in (*primals, *tangents))
    places = lax.map(lambda one: jnp.argmax(values == one[..., None], -1), jnp.moveaxis(chosen, -1, 0))
    return chosen, jnp.take_along_axis(slopes, jnp.moveaxis(places, 0, -1), -1)


class _Histogram(NamedTuple):
    bins: Array  # of each value
    counts: Array  # per bin
    through: Array  # their running total
    lows: Array  # the least value in each bin
    holding: Array  # per wanted rank: its bin
    crowded: Array  # and whether that starts too many ranks before it


@jax.custom_batching.sequential_vmap  # Keeps the branches apart, and each histogram in the cache.
@broadcasting()
def _select(square: Array) -> Array:
    steps, values = len(square), square.ravel()
    bits = (BINS_PER_STEP * max(steps, 200)).bit_length()
    first = _histogram(values, _bins(values, square, bits), 2 * DOUBLINGS << bits, steps)
    return lax.cond(first.crowded.any(), lambda: _refined(values, first), lambda: first.lows[first.holding])


def _histogram(values: Array, bins: Array, size: int, steps: int) -> _Histogram:
    ranks = np.arange(steps) * steps
    counts = jnp.zeros(size, "float32").at[bins].add(1, **_IN_BOUNDS)
    through = running_total(counts)
    holding = jnp.searchsorted(through, ranks.astype("float32"), side="right")
    lows = jnp.full(size, jnp.inf, values.dtype).at[bins].min(values, **_IN_BOUNDS)
    crowded = jnp.isfinite(lows[holding]) & (ranks - (through[holding] - counts[holding]) > steps // 4)
    return _Histogram(bins, counts, through, lows, holding, crowded)


def _refined(values: Array, first: _Histogram) -> Array:
    """While a crowded bin holds more than near ties, bin again by each value's rank, interpolated within its bin."""
    size, steps = len(first.counts), len(first.holding)

    def judge(found: _Histogram) -> tuple[_Histogram, Array, Array]:
        highs = jnp.full(size, -jnp.inf, values.dtype).at[found.bins].max(values, **_IN_BOUNDS)
        least, most = found.lows[found.holding], highs[found.holding]
        wide = (most > least) & ~(most - least <= finite(jnp.diff(least, append=least[-1])) / 8)
        return found, highs - found.lows, (found.crowded & wide).any()

    def bin_again(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, (bins, counts, through, lows, *_), widths, _ = state
        share = ((values - lows[bins]) / widths[bins]).astype("float32")
        ranks = through[bins] - counts[bins] * jnp.where(jnp.isnan(share), 0.5, 1 - jnp.clip(share, 0, 1))
        return count + 1, *judge(_histogram(values, (ranks * ((size - 1) / values.size)).astype("int32"), size, steps))

    _, last, _, coarse = lax.while_loop(lambda state: state[3] & (state[0] < RETRIES), bin_again, (0, *judge(first)))
    return lax.cond(coarse, lambda: jnp.sort(values, stable=False)[::steps], lambda: last.lows[last.holding])


def _bins(values: Array, square: Array, bits: int) -> Array:
    """A bin for each value that never falls as the value rises: the leading bits of 1 + its scaled offset."""
    quartiles = np.array([1, 2, 3]) * len(square) // 4
    sample = jnp.sort(finite(square[np.ix_(quartiles, quartiles)]).ravel())
    offset = (values - sample[4]) * (1 / jnp.clip(sample[7] - sample[1], 1e-30, 1e30))
    pattern = lax.bitcast_convert_type(1 + jnp.abs(offset).astype("float32"), "int32")
    distance = jnp.clip((pattern >> (23 - bits)) - (127 << bits), 0, (DOUBLINGS << bits) - 2) + jnp.isinf(values)
    return ((DOUBLINGS << bits) + jnp.where(offset < 0, -1 - distance, distance)).astype("int32")
