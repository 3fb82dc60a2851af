"""Lower bounds on the entropy of a random set whose class probabilities are confined to ranges.

Each focal set is offered at a price, and each class on its own buys the sets that minimise its −p·log p less what
they pay. That choice is always the best-paying few. Any prices give a lower bound (a Lagrangian relaxation of "each
set goes to one class"), and good prices often leave no gap.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tuq.core.fusion import greatest, least
from tuq.sets.kernels.columns import total_of, weight_before
from tuq.sets.kernels.incidence import Incidence
from tuq.sets.probabilities import entropy_terms

MOMENTUM = 0.5
MEMORY = 0.85  # of the running means


class Offer(NamedTuple):
    """What is left to decide in a node."""

    masses: Array  # per set; zero once a set has only one class to go to
    amounts: Array  # per link: the mass that may pass along it
    sure: Array  # per class: the mass of the sets that must go to it
    floor: Array
    cap: Array


class Market(NamedTuple):
    """The state of the search for good prices."""

    prices: Array  # per set, for each unit of its mass
    direction: Array
    pace: Array  # scales the step; it grows while the bound improves
    bound: Array  # the highest so far
    best_prices: Array
    mean: Array  # per class: the recent mean of the probability that it chose
    mean_term: Array  # and of its −p·log p


def open_market(offer: Offer, prices: Array) -> Market:
    """Start from ``prices``."""
    pace, bound = jnp.asarray(1.5, prices.dtype), jnp.asarray(-jnp.inf, prices.dtype)
    return Market(prices, jnp.zeros_like(prices), pace, bound, prices, offer.floor, entropy_terms(offer.floor))


def adjust(links: Incidence, offer: Offer, target: Array, market: Market) -> Market:
    """Polyak's subgradient step with momentum: raise the price of unsold sets, and lower it of contested ones."""
    levels, costs, before = _choices(links, offer, market.prices)
    cheapest = least(costs)
    chosen = greatest(jnp.where(costs == cheapest, levels, 0))
    bound = cheapest.sum() + (offer.masses * market.prices).sum()
    bought = jnp.where(offer.amounts > 0, jnp.clip((chosen - before) / offer.amounts, 0, 1), 0)
    direction = jnp.where(offer.masses > 0, 1 - links.total(bought) + MOMENTUM * market.direction, 0)
    better = bound > market.bound
    pace = jnp.minimum(market.pace * jnp.where(better, 1.1, 0.9), 2)
    step = pace * jnp.maximum(target - bound, 0) / jnp.maximum((offer.masses * direction**2).sum(), 1e-12)
    memory = jnp.where(market.bound == -jnp.inf, 0, MEMORY)
    return Market(
        market.prices + jnp.minimum(step, 1) * direction,
        direction,
        pace,
        jnp.maximum(bound, market.bound),
        jnp.where(better, market.prices, market.best_prices),
        chosen + memory * (market.mean - chosen),
        entropy_terms(chosen) + memory * (market.mean_term - entropy_terms(chosen)),
    )


def affordable_range(links: Incidence, offer: Offer, prices: Array, slack: Array) -> tuple[Array, Array]:
    """The range outside which a class alone would raise the bound at these prices by more than ``slack``."""
    levels, costs, _ = _choices(links, offer, prices)
    over = costs - least(costs) - slack

    def first_affordable(levels: Array) -> Array:
        """The cost is concave between levels, so it crosses the limit no sooner than its chord does."""
        inside = least(jnp.where(over <= 0, levels, jnp.inf))
        outside = greatest(jnp.where(levels < inside, levels, -jnp.inf))
        under, above = (least(jnp.where(levels == end, over, jnp.inf)) for end in (inside, outside))
        return jnp.where(outside > -jnp.inf, inside + (outside - inside) * under / (under - above), inside)

    floor, cap = jax.vmap(first_affordable)(jnp.stack([levels, -levels]))
    return floor, -cap


def _choices(links: Incidence, offer: Offer, prices: Array) -> tuple[Array, Array, Array]:
    """The probabilities at which a class's cost may be least, the costs there, and where each link starts to sell."""
    unit = links.spread(prices)
    before = offer.sure + weight_before(-unit, offer.amounts)
    levels = jnp.concatenate([jnp.clip(before + offer.amounts, offer.floor, offer.cap), offer.floor[None]])
    paid = total_of(lambda price, start, most: price * jnp.clip(levels - start, 0, most), unit, before, offer.amounts)
    return levels, entropy_terms(levels) - paid, before
