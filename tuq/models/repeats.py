"""Which repeated rows are copies, and a split that keeps copies and groups off opposite sides.

Two equal rows of measurements are one observation written twice. Two equal rows of a few categories are two
observations. What tells them apart is how many such rows chance would give.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tuq.core.checks import is_traced, numpy_for
from tuq.core.outliers import quantiles
from tuq.core.sorting import ascending
from tuq.models import inputs

_RARE = 0.1  # A row that chance would give fewer times than this does not repeat by chance.
_FEWEST_WITNESSES = 10


@np.errstate(all="ignore")
def counted_rows(x: Any, y: Any, mask: Any) -> Any:
    """The rows of ``mask`` that are evidence of their own. Of a row and its copies, that is the first.

    A row that chance would hardly repeat counts once. Any other counts as often as it occurs, divided by how often
    the former typically do, so a table that was pasted twice counts once throughout. A table of k kinds of row that
    has k² rows or more is one of few categories, and all of it counts.

    >>> everything, labels = np.ones(60, bool), np.arange(60) % 2
    >>> measured, categories = np.tile(np.sqrt(np.arange(30.0)), 2), np.arange(60) % 3
    >>> print(counted_rows(measured, labels, everything).sum(), counted_rows(categories, labels, everything).sum())
    30 60
    """
    xp, (x, y, mask) = numpy_for(x, y, mask), inputs.as_matrices(x, y, mask)
    earlier, times, same_x = _twins(x, y, mask)
    first = mask & (earlier == 0)
    rare = _expected_times(x, y, mask, times, same_x) < _RARE
    # Chance thins out towards rows that occur once. Where many stop short of that, the least repeated are copies too.
    fewest = xp.min(times, where=mask, initial=len(mask))
    stops_short = (fewest > 1) & ((first & (times == fewest)).sum() >= xp.maximum(first.sum() / 8, _FEWEST_WITNESSES))
    witnesses = first & (rare | (stops_short & (times < 3 * fewest)))
    (typical,) = quantiles(times.astype(float), witnesses, 0.5)
    copies = xp.where(witnesses.sum() >= xp.maximum(typical, _FEWEST_WITNESSES), typical, 1)
    counted = earlier < xp.where(rare, 1, xp.maximum(xp.round(times / copies), 1))
    return mask & (counted | (first.sum() <= xp.sqrt(mask.sum())))


def hold_out(
    random: np.random.Generator, x: Any, y: Any, count: Callable[[int], int], groups: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Split the n ``counted_rows`` at random: the indices of the rest, and of ``count(n)`` that are held out.

    Rows with the same entry in ``groups`` stay on one side, so then the held-out rows are a few more or fewer.

    >>> x = np.tile(np.sqrt(np.arange(20.0)), 3)
    >>> rest, held = hold_out(np.random.default_rng(0), x, np.sin(x), lambda rows: rows // 4)
    >>> print(len(rest), len(held), set(x[rest]) & set(x[held]))
    15 5 set()
    """
    inputs.require_aligned(x, y=y, groups=groups)
    x, y, everything = inputs.numbers(x, "x"), inputs.numbers(y, "y"), np.ones(len(y), bool)
    x, y = (inputs.measured_from(inputs.origin_of(part, everything), part) for part in (x, y))
    counted = counted_rows(x, y, everything)
    rows = random.permutation(np.flatnonzero(counted))
    held = count(len(rows))
    if groups is None:
        return rows[held:], rows[:held]
    codes = inputs.group_codes(groups, len(y), counted)[rows]
    sizes = np.bincount(codes)
    ranks = random.permutation(len(sizes)) + len(sizes) * (2 * sizes > len(rows))  # A majority is never held out.
    rows, ends = rows[np.argsort(ranks[codes], kind="stable")], np.unique(ranks[codes], return_counts=True)[1].cumsum()
    held = ends[min(int(np.searchsorted(ends, held)), len(ends) - 2)]
    return random.permutation(rows[held:]), rows[:held]


def _twins(x: Array, y: Array, mask: Array) -> tuple[Int[Array, " rows"], ...]:
    """For each row in ``mask``: how many equal rows come before it, how many there are, and how many share its x."""
    xp = numpy_for(x)
    keys = xp.stack([_hash(y, 0), _hash(x, 1), _hash(x, 2), mask])
    order = xp.lexsort(keys)
    changes = keys[:, order] != keys[:, xp.roll(order, 1)]
    (start, times), (_, same_x) = _runs(changes.any(0)), _runs(changes[1:].any(0))
    return tuple(xp.stack([xp.arange(len(x)) - start, times, same_x])[:, xp.argsort(order)])


def _runs(begins: Bool[Array, " rows"]) -> tuple[Any, Any]:
    """For each place, where its run begins and how long that is."""
    xp = numpy_for(begins)
    cummax = jax.lax.cummax if is_traced(begins) else np.maximum.accumulate
    places, size = xp.arange(len(begins)), len(begins)
    start, after = cummax(xp.where(begins, places, 0)), cummax(xp.where(xp.roll(begins, -1)[::-1], places, 0))[::-1]
    return start, size - after - start


def _hash(rows: Float[Array, "rows columns"], seed: int) -> Array:
    """32 bits for each row, mixed by the finaliser of MurmurHash3."""
    xp = numpy_for(rows)
    bits = xp.where(rows == 0, 0, rows).ravel().view(np.uint32).reshape(len(rows), -1)
    bits ^= np.random.default_rng(seed).integers(2**32, size=(1, bits.shape[1]), dtype=np.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits ^= bits >> shift
        bits *= np.uint32(factor)
    return bits.sum(1, dtype=np.uint32)


def _expected_times(x: Array, y: Array, mask: Array, times: Array, same_x: Array) -> Float[Array, " rows"]:
    """How often chance would give each row: n · Π p(cell), if the columns were independent.

    Equal features with different targets show that features do repeat by chance, however their columns depend on
    each other. Then it is at least the number of rows with those features, times p(target).
    """
    xp, mixed = numpy_for(x), mask & (same_x > times)
    cells, targets, repeats = xp.concatenate([y, x], 1), y.shape[1], (mask & (times > 1)).any()

    def multiply(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        column, independent, seen = state
        chance = _chance(cells[:, column], mask, times)
        return column + 1, independent * chance, xp.where(column < targets, seen * chance, seen)

    def undecided(state: tuple[Any, Any, Any]) -> Any:
        column, independent, _ = state
        return repeats & (column < cells.shape[1]) & ((column < targets) | (mask & (independent >= _RARE)).any())

    seen = xp.where(mixed | (3 * mixed.sum() > mask.sum()), same_x, 0).astype(float)
    state = 0, xp.full_like(seen, mask.sum()), seen
    if is_traced(x):
        return jnp.maximum(*jax.lax.while_loop(undecided, multiply, state)[1:])
    while undecided(state):
        state = multiply(state)
    return np.maximum(*state[1:])


def _chance(column: Float[Array, " rows"], mask: Array, times: Array) -> Float[Array, " rows"]:
    """The probability of each cell's value, as far as rows other than the ``times`` equal ones bear it out.

    Those are the rows with the same value and, in a column that is rounded, those one step away. A column's
    majority counts as certain, since the zeros of one-hot columns follow from the one.
    """
    xp, rows = numpy_for(column), mask.sum()
    ordered = (ascending if is_traced(column) else np.sort)(xp.where(mask, column, xp.inf))
    gaps = ordered - xp.roll(ordered, 1)
    step, (_, counts) = xp.min(gaps, where=gaps > 0, initial=xp.inf), _runs(gaps != 0)
    start = xp.minimum(xp.searchsorted(ordered, column), rows - 1)
    equal = counts[start]
    beside = xp.clip(xp.stack([start - 1, start + equal]), 0, rows - 1)
    distances = ordered[beside] - column[None]
    near = xp.where(distances == 0, 0, counts[beside] * (step / distances) ** 2).sum(0)
    share = xp.minimum(equal, equal - times + near) / rows
    return xp.where(share > 0.5, 1, share)
