"""The least entropy of a random set.

The minimum gives each focal set's mass to its most probable member, so it is reached by an ordering of the classes.
The search splits the range of one class's probability at a time. Ranges rule out links between sets and classes,
which narrows other ranges in turn.
"""

import itertools
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tuq.core.blocks import in_blocks, rows_holding
from tuq.core.fusion import summed
from tuq.core.platform import scaled
from tuq.sets.kernels.incidence import Incidence
from tuq.sets.kernels.optimum import Optimum
from tuq.sets.kernels.pricing import Market, Offer, adjust, affordable_range, open_market
from tuq.sets.kernels.search import TOLERANCE, Expansion, Nodes, branch_and_bound
from tuq.sets.probabilities import chord_slope, entropy_terms, weighted

ROUNDS, STEPS = 4, 8
STEP_ELEMENTS = 2**12
BLOCK = 2**18
DEPTH = 256
ENUMERATED_CLASSES = 5


class _Region(NamedTuple):
    allowed: Array  # per link
    floor: Array  # per class
    cap: Array
    prices: Array


def minimum(
    masses: Float[Array, "rows sets"], members: Bool[Array, "sets classes"], degree: int, limit: int
) -> Optimum:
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
    """A greedy solution, a first bound, and the prices of the chord relaxation.

    The bound lets the class of highest belief take the mass of every larger set, which majorises the whole credal set.
    It is attained when that class belongs to them all, as with single classes and the full set.
    """
    amounts = links.spread(masses)
    single = links.total(links.real.astype(jnp.int32)) == 1
    sure = summed(links.spread(jnp.where(single, masses, 0)))
    prices = -links.greatest(-chord_slope(sure, summed(amounts) - sure))
    value, distribution = _descend(links, masses, summed(amounts))
    relaxed = sure.at[sure.argmax()].add(jnp.where(single, 0, masses).sum())
    bound = value + (entropy_terms(relaxed) - entropy_terms(distribution)).sum()
    return value, distribution, bound, _Region(links.real, sure, summed(amounts), prices)


def _descend(links: Incidence, masses: Array, scores: Array) -> tuple[Array, Array]:
    """Give each set to its member of highest score, then repeat with the probabilities as scores."""
    index = jnp.arange(len(scores), dtype=scores.dtype)

    def give(_: int, scores: Array) -> Array:
        highest = scores == links.spread(links.greatest(scores))
        receives = index == links.spread(links.greatest(jnp.where(highest, index, -1)))
        return summed(jnp.where(receives, links.spread(masses), 0))

    distribution = jax.lax.fori_loop(0, 3, give, scores)
    return entropy_terms(distribution).sum(), distribution


def _narrow(links: Incidence, masses: Array, region: _Region) -> tuple[_Region, Offer, Array]:
    """If class a receives set A and b is another member, then p(a) ≥ p(b) + m(A), or b would be the better receiver.

    Also returns whether anything is left of the region.
    """
    amounts = links.spread(masses)
    margin = 1 + 64 * jnp.finfo(masses.dtype).eps

    def offer_of(region: _Region) -> tuple[Offer, Array]:
        choices = links.total(region.allowed.astype(jnp.int32))
        undecided = jnp.where(choices > 1, masses, 0)
        offered = jnp.where(region.allowed, links.spread(undecided), 0)
        sure = summed(jnp.where(region.allowed, amounts - offered, 0))
        floor, cap = jnp.maximum(region.floor, sure), jnp.minimum(region.cap, sure + summed(offered))
        alive = ((choices > 0) | (masses == 0)).all() & (floor <= cap * margin).all()
        return Offer(undecided, offered, sure, jnp.minimum(floor, cap), cap), alive

    def narrow(state: tuple[_Region, Offer, Array, Array]) -> tuple[_Region, Offer, Array, Array]:
        region, offer, *_ = state
        rival = jnp.where(region.allowed, jnp.minimum(offer.floor + amounts, offer.cap), offer.floor + amounts)
        needed = jnp.maximum(links.spread(links.greatest(rival)), offer.sure + offer.amounts)
        allowed = region.allowed & (needed <= offer.cap * margin)
        highest = links.spread(links.greatest(jnp.where(allowed, offer.cap, 0)))
        cap = jnp.where(links.real & ~allowed & (amounts > 0), highest * margin - amounts, jnp.inf).min(0)
        narrowed = region._replace(allowed=allowed, cap=jnp.minimum(region.cap, cap))
        return narrowed, *offer_of(narrowed), (allowed != region.allowed).any()

    start = region, *offer_of(region), jnp.bool_(True)
    return jax.lax.while_loop(lambda state: state[2] & state[3], narrow, start)[:3]


def _branch(links: Incidence, masses: Array, region: _Region, inherited: Array, known: Array) -> Expansion:
    region, offer, alive = _narrow(links, masses, region)

    def run_round(state: tuple[Array, Market]) -> tuple[Array, Market]:
        return state[0] + 1, jax.lax.fori_loop(
            0, STEPS, lambda _, market: adjust(links, offer, known, market), state[1]
        )

    def is_open(state: tuple[Array, Market]) -> Array:
        return (state[0] < ROUNDS) & (jnp.maximum(state[1].bound, inherited) < known - TOLERANCE) & alive

    _, market = jax.lax.while_loop(is_open, run_round, (jnp.int32(0), open_market(offer, region.prices)))
    value, distribution = _descend(links, masses, market.mean)
    slack = jnp.maximum(jnp.minimum(value, known) - market.bound, 0) + TOLERANCE
    floor, cap = affordable_range(links, offer, market.best_prices, slack)

    # Split the class that gains most by wavering between a low and a high probability.
    middle = (floor + cap) / 2
    bulge = entropy_terms(middle) - (entropy_terms(floor) + entropy_terms(cap)) / 2
    wavering = jnp.minimum(entropy_terms(market.mean) - market.mean_term, bulge)
    split = jnp.arange(len(floor)) == (wavering + 0.01 * bulge).argmax()
    cut = (market.mean + middle) / 2
    cut = jnp.clip(cut, floor + 0.1 * (cap - floor), cap - 0.1 * (cap - floor))
    bound = jnp.where(alive, market.bound, jnp.inf)
    low = _Region(region.allowed, floor, jnp.where(split, cut, cap), market.best_prices)
    high = _Region(region.allowed, jnp.where(split, cut, floor), cap, market.best_prices)
    return Expansion(value, distribution, (bound, bound), (low, high), jnp.bool_(False))
