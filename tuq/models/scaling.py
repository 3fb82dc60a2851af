"""Standardisation, fitted on the kept rows alone."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tuq.core.pytrees import pytree


@pytree
class Scaler:
    """The mean and the standard deviation of each column. A constant column has a deviation of exactly zero."""

    mean: Array
    deviation: Array

    @staticmethod
    def of(values: Float[Array, "rows *columns"], mask: Bool[Array, " rows"]) -> "Scaler":
        """Measure the last axis of the rows in ``mask``: a table's columns, or an image's channels."""
        axes = tuple(range(max(values.ndim - 1, 1)))
        kept = jnp.broadcast_to(mask.reshape(-1, *[1] * (values.ndim - 1)), values.shape)
        least = jnp.min(values, axes, where=kept, initial=jnp.inf)
        span = jnp.max(values, axes, where=kept, initial=-jnp.inf) - least
        # Moments of values in [0, 1] neither overflow nor cancel, whatever the units.
        unit = (values - least) / jnp.where(span > 0, span, 1)
        return Scaler(least + span * jnp.mean(unit, axes, where=kept), span * jnp.std(unit, axes, where=kept))

    @property
    def unit(self) -> Array:
        """What one standard unit is worth: the deviation, or for a constant column the rounding of its value."""
        rounding = jnp.finfo(self.mean.dtype).eps * jnp.where(self.mean == 0, 1, jnp.abs(self.mean))
        return jnp.where(self.deviation == 0, jnp.maximum(rounding, 1e-12), self.deviation)

    def standardise(self, values: Array) -> Array:
        """Return z-scores. A column that was constant has no unit, so it reports only the side of a change."""
        varies = self.deviation > 0
        offset = values - self.mean
        return jnp.where(varies, offset / jnp.where(varies, self.deviation, 1), jnp.sign(offset))
