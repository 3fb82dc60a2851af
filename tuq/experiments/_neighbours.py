"""The training rows that lie nearest to other rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tuq.core.blocks import in_blocks
from tuq.models.examples import Scaler
from tuq.models.layers import precise_product

_DISTANCES_PER_BLOCK = 2**20


def in_standard_units(x: Array, mask: Bool[Array, " rows"]) -> Callable[[Array], Float[Array, "rows features"]]:
    """The map that flattens rows and standardises them like the kept rows of ``x``."""
    scaler = Scaler.of(x, mask)
    return lambda rows: scaler.standardise(rows).reshape(len(rows), -1)


def nearest(
    rows: Float[Array, "new features"], among: Float[Array, "rows features"], kept: Any, count: int
) -> tuple[Float[Array, "new count"], Int[Array, "new count"]]:
    """Each row's squared distances to the ``count`` nearest ``kept`` rows of ``among``, and their places."""
    squares = jnp.where(kept, (among**2).sum(-1), jnp.inf)[None]

    def search(block: Array) -> tuple[Array, Array]:
        closeness, places = jax.lax.top_k(2 * precise_product(block, among.T) - squares, count)
        return (block**2).sum(-1, keepdims=True) - closeness, places

    return in_blocks(search, rows, rows=_DISTANCES_PER_BLOCK / len(among))
