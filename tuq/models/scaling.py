"""Standard units for features and targets, which neither a long tail nor a few wild values can take over."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tuq.core.checks import numpy_for
from tuq.core.outliers import FENCE, median_and_reach, quantiles, sample_of
from tuq.core.pytrees import pytree
from tuq.models.examples import Scaler
from tuq.models.inputs import as_matrices
from tuq.models.registry import stored

_LONG_TAIL = 6.0  # The 90% over the 50% distance from the median: 2.4 if normal, and 4.3 if log-normal with σ = 1.
_FEWEST_FOR_A_TAIL = 30
_NORMAL_REACH = 1.645


@stored("tails")
@pytree
class Tails:
    """A rising map for each column of a table, which leaves ordinary values of an ordinary column as they are.

    A column with a long tail first becomes asinh((x − ``origin``) / ``softness``), which is nearly its logarithm
    (Johnson, 1949). For the others, ``softness`` is 0. Then whatever lies more than five times ``reach`` from
    ``median`` is drawn in, so that it grows like the logarithm of its excess.
    """

    origin: Float[Array, " columns"]
    softness: Float[Array, " columns"]
    median: Float[Array, " columns"]
    reach: Float[Array, " columns"]

    @staticmethod
    @np.errstate(all="ignore")
    def of(x: Any, y: Any, mask: Bool[Array, " rows"], regression: bool) -> "Tails":
        """Measure a sample of the rows in ``mask``. In regression, a tail that ``y`` follows stays straight."""
        xp, (x, y, mask) = numpy_for(x, y, mask), as_matrices(x, y, mask)
        rows, real = sample_of(mask)
        x, y, kept = x[rows], y[rows], real[:, None]
        low, median, high = quantiles(x, kept, 0.01, 0.5, 0.99)
        # A tail to one side starts from the column's other end, and tails to both sides from its middle.
        end = xp.where(median - low < high - median, low, high)
        distances = abs(x[:, None] - xp.stack([median, end])[None])
        apart = kept[:, None] & (distances > 0)
        (_, nearest), (half, _), (most, _), (reach, _) = quantiles(distances, apart, 0.02, 0.5, 0.75, 0.9)
        # A heap of zeros near the median makes the ratio large too, so a moderate one needs a tail that thins out.
        long = reach > xp.where(reach > 2 * most, 1, 3) * _LONG_TAIL * half
        long &= apart[:, 0].sum(0) >= _FEWEST_FOR_A_TAIL
        one_sided = abs(median - end) < 2 * half
        origin, softness = xp.where(one_sided, end, median), xp.where(long, xp.where(one_sided, nearest, half), 0)
        bent = _bent(x, origin, softness)
        median, reach = median_and_reach(bent, kept)
        if regression:
            scores = _z_scores(xp.concatenate([x, _drawn_in(bent, median, reach)[0], y], 1), real)
            correlations = abs(scores[:, : 2 * len(origin)].T @ scores[:, 2 * len(origin) :]).max(1) / real.sum()
            before, after = correlations.reshape(2, -1)
            follows = before > xp.maximum(after + 0.005, xp.maximum(0.3, 4 / xp.sqrt(real.sum())))
            softness, reach = xp.where(follows, 0, softness), xp.where(follows, xp.inf, reach)
        return Tails(origin, softness, median, reach)

    def tame(self, x: Float[Array, "rows columns"]) -> tuple[Float[Array, "rows columns"], Bool[Array, "rows columns"]]:
        """The mapped cells, and whether each lay past the fence."""
        return _drawn_in(_bent(x, self.origin, self.softness), self.median, self.reach)


def feature_scaler(x: Array, tails: Tails | None, mask: Bool[Array, " rows"]) -> Scaler:
    """The scale of a table's ordinary cells after its ``tails`` are tamed, or that of an image's channels."""
    if tails is not None:
        tamed, wild = tails.tame(x)
        return Scaler.of(tamed, mask[:, None] & ~wild)
    apart = Scaler.of(x, mask)
    if x.ndim > 3:
        return apart
    # The last axis is an image's width if its entries share one range of values, and else a sequence's features.
    kept = mask[:, None, None]
    least, most = jnp.min(x, (0, 1), where=kept, initial=jnp.inf), jnp.max(x, (0, 1), where=kept, initial=-jnp.inf)
    spans = jnp.where(most > least, most - least, (most - least).max())
    is_image = (least.max() <= most.min()) & (spans.max() <= 256 * spans.min())
    return jax.tree.map(lambda one, own: jnp.where(is_image, one, own), Scaler.of(x[..., None], mask), apart)


@np.errstate(all="ignore")
def wild_targets(x: Any, y: Any, mask: Any) -> Any:
    """The rows of ``mask`` whose target lies past the fence, unless their features set such rows apart.

    So a slip of the decimal point is wild, but the large values of a rare category or of a steep curve are not.

    >>> x = np.arange(200) % 50 == 0
    >>> y = np.sin(np.arange(200)) + 1000 * x
    >>> print(*(wild_targets(own, y, np.ones(200, bool)).sum() for own in (x, np.cos(np.arange(200)))))
    0 4
    """
    xp, (x, y, mask) = numpy_for(x, y, mask), as_matrices(x, y, mask)
    rows, real = sample_of(mask)
    median, reach = median_and_reach(y[rows], real[:, None])
    wild = mask & (abs(y - median[None]) > FENCE * reach[None]).any(1)
    odd, is_odd = sample_of(wild)
    # A sample of the ordinary rows and one of the wild, with the size of each feature as a further one.
    real, is_odd = xp.concatenate([real & ~wild[rows], is_odd]), xp.concatenate([xp.zeros_like(real), is_odd])
    scores = _z_scores(xp.concatenate([x[rows], x[odd]]), real)
    scores = xp.concatenate([scores, _z_scores(abs(scores), real)], 1)
    # How far the wild rows lie in each other's direction, in deviations of all the rows along it.
    direction, count = is_odd.astype(x.dtype) @ scores, is_odd.sum()
    along = (direction @ direction - is_odd.astype(x.dtype) @ (scores**2).sum(1)) / count
    deviation = xp.sqrt(((scores @ direction) ** 2).sum() / real.sum())
    return wild & ~(along > deviation * xp.maximum(1, 3 / xp.sqrt(count)))


def _bent(x: Array, origin: Array, softness: Array) -> Array:
    xp, long = numpy_for(x), softness[None] > 0
    return xp.where(long, xp.arcsinh((x - origin[None]) / xp.where(long, softness[None], 1)), x)


def _drawn_in(x: Array, median: Array, reach: Array) -> tuple[Array, Array]:
    xp, offset = numpy_for(x), x - median[None]
    wild = abs(offset) > FENCE * reach[None]
    reach = xp.where(wild, reach[None], 1)
    deviation = reach / _NORMAL_REACH
    excess = xp.log(xp.where(wild, abs(offset) - FENCE * reach, 0) + deviation) - xp.log(deviation)
    return xp.where(wild, median[None] + xp.sign(offset) * (FENCE * reach + deviation * excess), x), wild


def _z_scores(values: Array, mask: Array) -> Array:
    """Zero outside ``mask`` and in a constant column. Matrix products compile far sooner than other sums do."""
    xp, shares = numpy_for(values), (mask / mask.sum()).astype(values.dtype)
    values = xp.where(mask[:, None], values - values[xp.argmax(mask)][None], 0)
    values = values / abs(values).max(0, keepdims=True)
    values = values - (shares @ values)[None]
    return xp.where(mask[:, None], xp.nan_to_num(values / xp.sqrt(shares @ values**2)[None]), 0)
