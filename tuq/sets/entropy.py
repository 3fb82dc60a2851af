"""The least and greatest Shannon entropy, in nats, over a set of distributions."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tuq.core.blocks import over_rows
from tuq.core.checks import nan_unless
from tuq.core.pytrees import unchecked
from tuq.intervals.interval import Interval
from tuq.sets.credal import CredalSet
from tuq.sets.hull import CredalHull
from tuq.sets.kernels import interval_entropy, levelling, mixtures, orderings
from tuq.sets.kernels.search import CLOSED, Optimum
from tuq.sets.probabilities import broadcasting, entropy_terms, surprise
from tuq.sets.random_set import RandomSet, for_any_budget

AnySet = CredalSet | CredalHull | RandomSet
Kernel = Callable[..., Optimum]

TREE_NODES = 1_000_000
RANDOM_SET_WORK = 40_000_000  # nodes × links per node
RANDOM_SET_STEPS = 10_000


class EntropyOptimum(NamedTuple):
    """The best distribution found in each row, and how far from the optimum it can be."""

    distribution: Float[Array, "*batch classes"]
    value: Float[Array, "*batch"]  # the entropy of the distribution
    bracket: Interval  # holds the true optimum; one end is the value

    @property
    def gap(self) -> Float[Array, "*batch"]:
        """The width of the bracket."""
        return self.bracket.upper - self.bracket.lower

    @property
    def closed(self) -> Bool[Array, "*batch"]:
        """Whether the value is certified to 1e-5 nats."""
        return self.gap <= CLOSED


def upper_entropy(credal: AnySet, *, work_limit: int | None = None) -> Float[Array, "*batch"]:
    """H* = max −Σ p·log p over the set, to 1e-5 nats. NaN where ``work_limit`` leaves a row uncertified.

    It is the total uncertainty of Abellán, Klir and Moral (2006).

    >>> print(f"{upper_entropy(CredalSet([0.6, 0.05, 0.05], [0.9, 0.4, 0.4])):.4f}")
    0.9503
    """
    return _certified(_checked(credal, work_limit), True, work_limit)


def lower_entropy(credal: AnySet, *, work_limit: int | None = None) -> Float[Array, "*batch"]:
    """H_* = min −Σ p·log p over the set, to 1e-5 nats. NaN where ``work_limit`` leaves a row uncertified.

    It is the aleatoric part in Abellán, Klir and Moral (2006). ``entropy_optimum`` gives the bracket of an open row.

    >>> print(f"{lower_entropy(CredalSet([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])):.4f}")
    0.8979
    """
    return _certified(_checked(credal, work_limit), False, work_limit)


def entropy_optimum(
    credal: AnySet, bound: Literal["lower", "upper"], *, work_limit: int | None = None
) -> EntropyOptimum:
    """The distribution that attains the lower or upper entropy, with a certified bracket around that entropy.

    ``work_limit`` is per row. For a lower entropy it counts search nodes (by default 1,000,000 for intervals, and
    4·10⁷ / (classes × ``degree``) for a random set), and for an upper entropy iterations (60 for a hull, and 10,000
    for a random set). Gradients pass through ``value`` only, by Danskin's theorem (1966).

    >>> found = entropy_optimum(CredalSet([0.1, 0.2, 0.3], [0.4, 0.5, 0.6]), "lower")
    >>> print([f"{p:.2f}" for p in found.distribution], found.closed)
    ['0.10', '0.30', '0.60'] True
    """
    if bound not in ("lower", "upper"):
        raise ValueError(f"bound must be 'lower' or 'upper', but is {bound!r}")
    return _optimum(_checked(credal, work_limit), bound == "upper", work_limit)


def _checked(credal: AnySet, work_limit: int | None) -> AnySet:
    if not isinstance(credal, AnySet):
        raise TypeError(f"credal must be a CredalSet, CredalHull or RandomSet, but is a {type(credal).__name__}")
    if work_limit is not None and not 1 <= work_limit < 2**30:
        raise ValueError(f"work_limit must be at least 1 and below 2**30, but is {work_limit}")
    return for_any_budget(credal) if isinstance(credal, RandomSet) else credal


@partial(jax.jit, static_argnums=(1, 2))
def _certified(credal: AnySet, maximise: bool, limit: int | None) -> Array:
    found = _optimum(credal, maximise, limit)
    return found.value * nan_unless(found.closed, jnp.ones_like(found.value))  # the product makes the gradient NaN too


@partial(jax.jit, static_argnums=(1, 2))
def _optimum(credal: AnySet, maximise: bool, limit: int | None) -> EntropyOptimum:
    found, inputs, slopes = _solve(credal, maximise, limit)
    value = jnp.maximum(found.value, 0)
    ends = (value, value + found.gap) if maximise else (jnp.maximum(value - found.gap, 0), value)
    return EntropyOptimum(
        nan_unless(~jnp.isnan(value), found.distribution),
        _with_slopes(value, inputs, slopes),
        unchecked(Interval, lower=ends[0], upper=ends[1]),
    )


def _solve(credal: AnySet, maximise: bool, limit: int | None) -> tuple[Optimum, tuple[Array, ...], tuple[Array, ...]]:
    """The optimum, the arrays it depends on, and its derivatives by them, which the multipliers give."""

    def solve(maximum: Kernel, minimum: Kernel, *arrays: Array, **options: Any) -> Optimum:
        return over_rows(broadcasting()(maximum if maximise else minimum), *arrays, **options)

    if isinstance(credal, CredalSet):
        bounds = credal.lower, credal.upper
        found = solve(interval_entropy.maximum, partial(interval_entropy.minimum, limit=limit or TREE_NODES), *bounds)
        return found, bounds, interval_entropy.slopes(found, *bounds, maximise)
    if isinstance(credal, CredalHull):
        members = jnp.moveaxis(credal.members, 0, -2)
        found = solve(partial(mixtures.maximum, limit=limit or mixtures.STEPS), mixtures.minimum, members, axes=2)
        return found, (members,), (found.multiplier[..., None] * (surprise(found.distribution)[..., None, :] - 1),)
    nodes = max(100, RANDOM_SET_WORK // (credal.degree * credal.num_classes))
    maximum = partial(levelling.maximum, limit=limit or RANDOM_SET_STEPS)
    minimum = partial(orderings.minimum, degree=credal.degree, limit=limit or nodes)
    found = solve(maximum, minimum, credal.masses, shared=(credal.focal_sets,))
    # The barrier makes both ends compile to the same sum, so that they agree to the last bit on precise masses.
    value = entropy_terms(jax.lax.optimization_barrier(found.distribution)).sum(-1)
    found = found._replace(value=nan_unless(~jnp.isnan(credal.masses[..., 0]), value))
    return found, (credal.masses,), (surprise(found.multiplier) - 1,)


@jax.custom_jvp
def _with_slopes(value: Array, inputs: tuple[Array, ...], slopes: tuple[Array, ...]) -> Array:
    """``value``, with the given derivatives by ``inputs`` (the envelope theorem)."""
    return value


@_with_slopes.defjvp
def _tangent(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    value, _, slopes = primals
    change = sum(slope * tangent for slope, tangent in zip(slopes, tangents[1], strict=True))
    return value, jnp.sum(change, tuple(range(value.ndim, slopes[0].ndim)))
