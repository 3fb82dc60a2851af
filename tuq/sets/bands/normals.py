"""Normal distributions and their mixtures, whose tails are known to any depth."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float

from tuq.core.pytrees import pytree
from tuq.intervals.rounding import finite
from tuq.sets.bands.band import Levels, outward
from tuq.sets.bands.inversion import invert


@pytree
class Normals:
    """The band of one CDF, Σ weight·Φ((x − loc) / scale)."""

    weights: Float[Array, "*batch components"]
    loc: Float[Array, "*batch components"]
    scale: Float[Array, "*batch components"]

    def quantile(self, levels: Levels, side: int) -> Array:
        if self.loc.shape[-1] == 1:
            return self._own_quantiles(levels, side)[..., 0]
        levels = levels.moved(side * self._error * levels.tail)
        ends = levels.tail == 0
        inner = Levels(*(jnp.where(ends, 0.5, level) for level in levels))
        root = invert(self, inner, *lax.stop_gradient(self._bracket(inner)), side)
        root += side * 4 * jnp.finfo(root.dtype).eps * lax.stop_gradient(jnp.abs(root) + jnp.abs(root - self._mean))
        return jnp.where(ends, jnp.where(levels.low, -jnp.inf, jnp.inf), root)

    def cdf(self, x: Array, side: int) -> Levels:
        levels = Levels(self._tail(x, 1, side), self._tail(x, -1, side))
        underflow = jnp.where(jnp.isinf(x), 0, self.loc.shape[-1] * 2 * jnp.finfo(x.dtype).tiny)
        return levels.outward(side, self._error * levels.tail + underflow)

    def landmarks(self, levels: Levels) -> Array:
        """Points near the quantiles, found without a search."""
        low, high = self._bracket(levels)
        return low * levels.above + high * levels.below

    def excess(self, x: Array, levels: Levels) -> Array:
        """F(x) − p, computed in the nearer tail."""
        sign = jnp.where(levels.low, 1, -1)
        return sign * (self._tail(x, sign, 0) - levels.tail)

    @property
    def _mean(self) -> Array:
        return (self.weights * self.loc).sum(-1)

    @property
    def _error(self) -> float:
        return (8 + self.loc.shape[-1]) * float(jnp.finfo(self.loc.dtype).eps)

    def _own_quantiles(self, levels: Levels, side: int) -> Array:
        """Each component's quantiles, on the last axis."""
        ends = levels.tail == 0
        z = jnp.where(levels.low, 1, -1) * ndtri(jnp.where(ends, 0.5, levels.tail))
        z += side * 8 * jnp.finfo(z.dtype).eps * jnp.abs(z)
        infinity = jnp.where(levels.low, -jnp.inf, jnp.inf)
        return jnp.where(ends[..., None], infinity[..., None], outward(self.loc + self.scale * z[..., None], side))

    def _bracket(self, levels: Levels) -> tuple[Array, Array]:
        """Bounds on every component's quantile, and so on the mixture's."""
        z = jnp.where(levels.low, 1, -1) * ndtri(levels.tail)
        reach, margin = (z * self.scale.min(-1), z * self.scale.max(-1)), self.scale.max(-1) / 64
        low, high = self.loc.min(-1) + jnp.minimum(*reach) - margin, self.loc.max(-1) + jnp.maximum(*reach) + margin
        return outward(low, -1), outward(high, 1)

    def _tail(self, x: Array, sign: Array | int, side: int) -> Array:
        """P(X ≤ x) for sign 1 and P(X > x) for −1, one component at a time so that memory does not grow with them."""

        def add(total: Array, component: tuple[Array, ...]) -> tuple[Array, None]:
            weight, loc, scale = component
            z = (finite(x) - loc) / scale
            z -= side * 4 * jnp.finfo(z.dtype).eps * jnp.abs(z)
            return total + weight * jnp.where(jnp.isinf(x), sign * x > 0, ndtr(sign * z)), None

        components = tuple(jnp.moveaxis(array, -1, 0) for array in (self.weights, self.loc, self.scale))
        return lax.scan(add, jnp.zeros_like(sign * x + self.loc[..., 0]), components)[0]
