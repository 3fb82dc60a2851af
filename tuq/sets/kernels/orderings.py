"""The least entropy of a random set.

The minimum gives each focal set's mass to its most probable member, so it is reached by an ordering of the classes.
The search splits the range of one class's probability at a time. Ranges rule out links between sets and classes,
which narrows other ranges in turn.

Bounds come from the Lagrangian relaxation of "each set goes to one class". Given a multiplier for each set, each class
on its own takes the sets that minimise its −p·log p less Σ multiplier·mass, which are those of highest multiplier.
Any multipliers give a lower bound, and good ones often leave no gap.
"""

import itertools
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tuq.core.blocks import in_blocks, rows_holding
from tuq.core.fusion import greatest, least, summed
from tuq.core.platform import scaled
from tuq.sets.kernels.columns import total_of, weight_before
from tuq.sets.kernels.search import TOLERANCE, Expansion, Nodes, Optimum, branch_and_bound
from tuq.sets.probabilities import chord_slope, entropy_terms, weighted

ROUNDS, STEPS = 4, 8
STEP_ELEMENTS = 2**12
BLOCK = 2**18
DEPTH = 256
ENUMERATED_CLASSES = 5
MOMENTUM = 0.5
MEMORY = 0.85  # of the running means


class Incidence(NamedTuple):
    """A *link* is one class's membership of one set. Values on links have shape (degree, classes)."""

    sets: Int[Array, "degree classes"]  # the set of each link; past the last set where a class has fewer links
    real: Bool[Array, "degree classes"]
    size: int  # the number of sets

    @classmethod
    def of(cls, members: Bool[Array, "sets classes"], degree: int) -> Self:
        """``degree`` is at least the number of sets that any class belongs to."""
        sets = jnp.argsort(~members, axis=0)[:degree]
        real = jnp.take_along_axis(members, sets, 0)
        return cls(jnp.where(real, sets, len(members)), real, len(members))

    def spread(self, per_set: Array) -> Array:
        """Each link's value of its set, and zero on padding."""
        return jnp.pad(per_set, (0, 1)).at[self.sets].get(mode="promise_in_bounds")

    def total(self, per_link: Array) -> Array:
        """The sum over each set's links."""
        return jnp.zeros(self.size, per_link.dtype).at[self.sets].add(per_link, mode="drop")

    def greatest(self, per_link: Array) -> Array:
        """The greatest of each set's links. A value per class stands for all of its links."""
        per_link = jnp.broadcast_to(per_link, self.sets.shape)
        return jnp.full(self.size, -jnp.inf, per_link.dtype).at[self.sets].max(per_link, mode="drop")


class _Region(NamedTuple):
    allowed: Array  # per link
    floor: Array  # per class
    cap: Array
    multipliers: Array


class _Subproblem(NamedTuple):
    """What is left to decide in a node."""

    masses: Array  # per set; zero once a set has only one class to go to
    amounts: Array  # per link: the mass that may pass along it
    sure: Array  # per class: the mass of the sets that must go to it
    floor: Array
    cap: Array


class _Dual(NamedTuple):
    """The state of the subgradient ascent on the multipliers."""

    multipliers: Array  # per set, for each unit of its mass
    direction: Array
    pace: Array  # scales the step; it grows while the bound improves
    bound: Array  # the highest so far
    best_multipliers: Array
    mean: Array  # per class: the recent mean of the probability that it chose
    mean_term: Array  # and of its −p·log p


def minimum(masses: Float[Array, "rows sets"], members: Array, degree: int, limit: int) -> Optimum:
    """The multiplier of a focal set is the probability of the class that receives it."""
    if members.shape[1] <= ENUMERATED_CLASSES:
        return in_blocks(jax.vmap(partial(_try_every_order, members)), masses, rows=rows_holding(STEP_ELEMENTS, masses))
    links = Incidence.of(members, degree)

    def solve_block(masses: Array) -> Optimum:
        value, distribution, bound, regions = jax.vmap(partial(_start, links))(masses)
        roots = Nodes(jnp.arange(len(masses), dtype=jnp.int32), bound, regions)

        def expand(nodes: Nodes, known: Array) -> Expansion:
            return jax.vmap(partial(_branch, links))(masses[nodes.row], nodes.state, nodes.bound, known)

        lanes = max(1, min(len(masses), scaled(STEP_ELEMENTS) // links.sets.size))
        value, distribution, bound, _ = branch_and_bound(expand, roots, value, distribution, lanes, DEPTH, limit)
        return Optimum(distribution, value, value - bound, jax.vmap(links.greatest)(distribution))

    return in_blocks(solve_block, masses, rows=rows_holding(BLOCK * len(members) // links.sets.size + 1, masses))


def _try_every_order(members: Array, masses: Array) -> Optimum:
    classes = members.shape[1]
    ranks = jnp.array(list(itertools.permutations(range(classes))))
    receives = jnp.where(members, ranks[:, None], -1).argmax(-1)[..., None] == jnp.arange(classes)
    vertices = weighted(masses, receives)
    values = entropy_terms(vertices).sum(-1)
    best = vertices[values.argmin()]
    return Optimum(best, values.min(), jnp.zeros((), masses.dtype), jnp.where(members, best, 0).max(1))


def _start(links: Incidence, masses: Array) -> tuple[Array, Array, Array, _Region]:
    """A greedy solution, a first bound, and the multipliers of the chord relaxation.

    The bound lets the class of highest belief take the mass of every larger set, which majorises the whole credal set.
    It is attained when that class belongs to them all, as with single classes and the full set.
    """
    amounts = links.spread(masses)
    single = links.total(links.real.astype(jnp.int32)) == 1
    sure = summed(links.spread(jnp.where(single, masses, 0)))
    multipliers = -links.greatest(-chord_slope(sure, summed(amounts) - sure))
    value, distribution = _descend(links, masses, summed(amounts))
    relaxed = sure.at[sure.argmax()].add(jnp.where(single, 0, masses).sum())
    bound = value + (entropy_terms(relaxed) - entropy_terms(distribution)).sum()
    return value, distribution, bound, _Region(links.real, sure, summed(amounts), multipliers)


def _descend(links: Incidence, masses: Array, scores: Array) -> tuple[Array, Array]:
    """Give each set to its member of highest score, then repeat with the probabilities as scores."""
    index = jnp.arange(len(scores), dtype=scores.dtype)

    def give(_: int, scores: Array) -> Array:
        highest = scores == links.spread(links.greatest(scores))
        receives = index == links.spread(links.greatest(jnp.where(highest, index, -1)))
        return summed(jnp.where(receives, links.spread(masses), 0))

    distribution = jax.lax.fori_loop(0, 3, give, scores)
    return entropy_terms(distribution).sum(), distribution


def _narrow(links: Incidence, masses: Array, region: _Region) -> tuple[_Region, _Subproblem, Array]:
    """If class a receives set A and b is another member, then p(a) ≥ p(b) + m(A), or b would be the better receiver.

    Also returns whether anything is left of the region.
    """
    amounts = links.spread(masses)
    margin = 1 + 64 * jnp.finfo(masses.dtype).eps

    def subproblem_of(region: _Region) -> tuple[_Subproblem, Array]:
        choices = links.total(region.allowed.astype(jnp.int32))
        undecided = jnp.where(choices > 1, masses, 0)
        open_mass = jnp.where(region.allowed, links.spread(undecided), 0)
        sure = summed(jnp.where(region.allowed, amounts - open_mass, 0))
        floor, cap = jnp.maximum(region.floor, sure), jnp.minimum(region.cap, sure + summed(open_mass))
        alive = ((choices > 0) | (masses == 0)).all() & (floor <= cap * margin).all()
        return _Subproblem(undecided, open_mass, sure, jnp.minimum(floor, cap), cap), alive

    def narrow(state: tuple[_Region, _Subproblem, Array, Array]) -> tuple[_Region, _Subproblem, Array, Array]:
        region, problem, *_ = state
        rival = jnp.where(region.allowed, jnp.minimum(problem.floor + amounts, problem.cap), problem.floor + amounts)
        needed = jnp.maximum(links.spread(links.greatest(rival)), problem.sure + problem.amounts)
        allowed = region.allowed & (needed <= problem.cap * margin)
        highest = links.spread(links.greatest(jnp.where(allowed, problem.cap, 0)))
        cap = jnp.where(links.real & ~allowed & (amounts > 0), highest * margin - amounts, jnp.inf).min(0)
        narrowed = region._replace(allowed=allowed, cap=jnp.minimum(region.cap, cap))
        return narrowed, *subproblem_of(narrowed), (allowed != region.allowed).any()

    start = region, *subproblem_of(region), jnp.bool_(True)
    return jax.lax.while_loop(lambda state: state[2] & state[3], narrow, start)[:3]


def _branch(links: Incidence, masses: Array, region: _Region, inherited: Array, known: Array) -> Expansion:
    region, problem, alive = _narrow(links, masses, region)

    def run_round(state: tuple[Array, _Dual]) -> tuple[Array, _Dual]:
        return state[0] + 1, jax.lax.fori_loop(0, STEPS, lambda _, old: _ascend(links, problem, known, old), state[1])

    def is_open(state: tuple[Array, _Dual]) -> Array:
        return (state[0] < ROUNDS) & (jnp.maximum(state[1].bound, inherited) < known - TOLERANCE) & alive

    pace, bound = jnp.asarray(1.5, masses.dtype), jnp.asarray(-jnp.inf, masses.dtype)
    first = region.multipliers
    start = _Dual(first, jnp.zeros_like(first), pace, bound, first, problem.floor, entropy_terms(problem.floor))
    _, dual = jax.lax.while_loop(is_open, run_round, (jnp.int32(0), start))
    value, distribution = _descend(links, masses, dual.mean)
    slack = jnp.maximum(jnp.minimum(value, known) - dual.bound, 0) + TOLERANCE
    floor, cap = _admissible_range(links, problem, dual.best_multipliers, slack)

    # Split the class that gains most by wavering between a low and a high probability.
    middle = (floor + cap) / 2
    bulge = entropy_terms(middle) - (entropy_terms(floor) + entropy_terms(cap)) / 2
    wavering = jnp.minimum(entropy_terms(dual.mean) - dual.mean_term, bulge)
    split = jnp.arange(len(floor)) == (wavering + 0.01 * bulge).argmax()
    cut = (dual.mean + middle) / 2
    cut = jnp.clip(cut, floor + 0.1 * (cap - floor), cap - 0.1 * (cap - floor))
    bound = jnp.where(alive, dual.bound, jnp.inf)
    low = _Region(region.allowed, floor, jnp.where(split, cut, cap), dual.best_multipliers)
    high = _Region(region.allowed, jnp.where(split, cut, floor), cap, dual.best_multipliers)
    return Expansion(value, distribution, (bound, bound), (low, high), jnp.bool_(False))


def _ascend(links: Incidence, problem: _Subproblem, target: Array, dual: _Dual) -> _Dual:
    """Polyak's step with momentum: a set's multiplier rises if no class takes it, and falls if several do."""
    levels, costs, before = _choices(links, problem, dual.multipliers)
    cheapest = least(costs)
    chosen = greatest(jnp.where(costs == cheapest, levels, 0))
    bound = cheapest.sum() + (problem.masses * dual.multipliers).sum()
    taken = jnp.where(problem.amounts > 0, jnp.clip((chosen - before) / problem.amounts, 0, 1), 0)
    direction = jnp.where(problem.masses > 0, 1 - links.total(taken) + MOMENTUM * dual.direction, 0)
    better = bound > dual.bound
    pace = jnp.minimum(dual.pace * jnp.where(better, 1.1, 0.9), 2)
    step = pace * jnp.maximum(target - bound, 0) / jnp.maximum((problem.masses * direction**2).sum(), 1e-12)
    memory = jnp.where(dual.bound == -jnp.inf, 0, MEMORY)
    return _Dual(
        dual.multipliers + jnp.minimum(step, 1) * direction,
        direction,
        pace,
        jnp.maximum(bound, dual.bound),
        jnp.where(better, dual.multipliers, dual.best_multipliers),
        chosen + memory * (dual.mean - chosen),
        entropy_terms(chosen) + memory * (dual.mean_term - entropy_terms(chosen)),
    )


def _admissible_range(links: Incidence, problem: _Subproblem, multipliers: Array, slack: Array) -> tuple[Array, Array]:
    """The range outside which a class alone would raise the bound at these multipliers by over ``slack``."""
    levels, costs, _ = _choices(links, problem, multipliers)
    over = costs - least(costs) - slack

    def first_admissible(levels: Array) -> Array:
        """The cost is concave between levels, so it crosses the limit no sooner than its chord does."""
        inside = least(jnp.where(over <= 0, levels, jnp.inf))
        outside = greatest(jnp.where(levels < inside, levels, -jnp.inf))
        under, above = (least(jnp.where(levels == end, over, jnp.inf)) for end in (inside, outside))
        return jnp.where(outside > -jnp.inf, inside + (outside - inside) * under / (under - above), inside)

    floor, cap = jax.vmap(first_admissible)(jnp.stack([levels, -levels]))
    return floor, -cap


def _choices(links: Incidence, problem: _Subproblem, multipliers: Array) -> tuple[Array, Array, Array]:
    """The probabilities at which a class's cost may be least, the costs there, and where each link comes in."""
    unit = links.spread(multipliers)
    before = problem.sure + weight_before(-unit, problem.amounts)
    levels = jnp.concatenate([jnp.clip(before + problem.amounts, problem.floor, problem.cap), problem.floor[None]])
    reward = total_of(lambda gain, start, most: gain * jnp.clip(levels - start, 0, most), unit, before, problem.amounts)
    return levels, entropy_terms(levels) - reward, before
