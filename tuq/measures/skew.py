"""The shape of skewed noise, which makes a conformal interval asymmetric."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.measures.calibration import positive

_FEWEST_ROWS = 15
_EVIDENCE = 5.0  # In nats. Few samples of symmetric noise have as much.


class Skew(NamedTuple):
    """Errors fall off from ``mode`` on the scale ``below`` to one side, and ``above`` to the other."""

    mode: Array
    below: Array
    above: Array

    @staticmethod
    def none(shape: tuple[int, ...]) -> "Skew":
        """Symmetry around zero."""
        return Skew(jnp.zeros(shape), jnp.ones(shape), jnp.ones(shape))

    def distance(self, errors: Array) -> Array:
        """How far each error lies from the mode, on the scale of its side."""
        return jnp.maximum((errors - self.mode) / self.above, (self.mode - errors) / self.below)

    def within(self, distance: Array) -> tuple[Array, Array]:
        """The least and the greatest error within ``distance``."""
        return self.mode - distance * self.below, self.mode + distance * self.above


def fit_skew(errors: Float[Array, " rows"]) -> Skew:
    """The asymmetric Laplace distribution of ``errors``, or symmetry unless they clearly favour it.

    Unlike a fit by moments, it does not take heavy tails for skew.
    """
    count, symmetric = len(errors), Skew.none(())
    if count < _FEWEST_ROWS:
        return symmetric
    size = positive(jnp.abs(errors).mean())

    def roots(mode: Array) -> Array:
        """The root of the summed distance on each side. One typical row on each keeps both scales from zero."""
        gaps = errors / size - mode
        return jnp.sqrt(jnp.stack([jnp.maximum(-gaps, 0).sum(), jnp.maximum(gaps, 0).sum()]) + 1)

    modes = jnp.linspace(-2, 2, 81)
    sides = jax.lax.map(roots, modes)
    gains = count * jnp.log(2 * (count + 2) / sides.sum(1) ** 2)  # The log-likelihood, less that of symmetry.
    shares = jax.nn.softmax(gains)
    sides = (shares[:, None] * sides).sum(0)
    fitted = Skew(size * (shares * modes).sum(), *sides / sides.mean())
    return jax.tree.map(lambda own, plain: jnp.where(gains.max() > _EVIDENCE, own, plain), fitted, symmetric)
