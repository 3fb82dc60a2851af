"""Convex problems over the mixtures of a few distributions, by a primal-dual interior-point method."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from tuq.core.blocks import in_blocks, rows_holding
from tuq.sets.kernels.search import Optimum, target_gap
from tuq.sets.probabilities import entropy_terms, surprise, weighted

BLOCK = 2**14
STEPS = 60


def minimum(members: Float[Array, "rows members classes"]) -> Optimum:
    """Entropy is concave, so its minimum is at a member. The multipliers of both entropies are the weights."""
    return _at_member(members, jnp.argmin)


def maximum(members: Float[Array, "rows members classes"], limit: int) -> Optimum:
    """The gap is that of duality: no mixture has more entropy than the greatest cross-entropy of a member to p."""

    def derivatives(mixture: Array) -> tuple[Array, Array]:
        return -surprise(mixture), 1 / jnp.maximum(mixture, 1e-30)

    solve = jax.vmap(lambda row: _best_weights(row, derivatives, target_gap(row), limit))
    weights, gap = in_blocks(solve, members, rows=rows_holding(BLOCK, members))
    mixture = weighted(weights, members)
    mixed = Optimum(mixture, entropy_terms(mixture).sum(-1), gap, weights)
    # The iterates stay strictly inside, so an optimum at a member is taken from the member itself.
    pure = _at_member(members, jnp.argmax)
    pure = pure._replace(gap=jnp.maximum(mixed.value + gap - pure.value, 0))
    is_member = (pure.value >= mixed.value) | (members == members[:, :1]).all((1, 2))
    return jax.vmap(lambda flag, *both: jax.tree.map(lambda a, b: jnp.where(flag, a, b), *both))(is_member, pure, mixed)


def nearest(members: Float[Array, "members classes"], point: Float[Array, " classes"]) -> Float[Array, " classes"]:
    """The mixture closest to ``point``."""
    fixed, target = jax.lax.stop_gradient((members, point))
    tolerance = float(jnp.finfo(point.dtype).eps) ** 2
    weights, _ = _best_weights(fixed, lambda mixture: (mixture - target, jnp.ones_like(mixture)), tolerance, STEPS)
    # Nearby, this is the projection onto the plane through the members in use, which supplies the derivative.
    anchor = weighted(weights, members)
    edges = jnp.where(weights[:, None] > 1e-4, members - anchor, 0)
    used = jnp.where(weights > 1e-4, weights, 0)
    edges -= jnp.where(weights[:, None] > 1e-4, weighted(used / used.sum(), edges), 0)
    on_plane = anchor + weighted(weighted(point - anchor, jnp.linalg.pinv(edges, rtol=1e-4)), edges)
    return jax.lax.stop_gradient(anchor) + (on_plane - jax.lax.stop_gradient(on_plane))


def _at_member(members: Array, choose: Callable[..., Array]) -> Optimum:
    # The barrier makes both ends read the same sums, so that they agree to the last bit on identical members.
    entropies = jax.lax.optimization_barrier(entropy_terms(members).sum(-1))
    weights = jax.nn.one_hot(choose(entropies, -1), members.shape[1], dtype=members.dtype)
    value = (weights * entropies).sum(-1)
    return Optimum(weighted(weights, members), value, jnp.zeros_like(value), weights)


def _best_weights(
    members: Array, derivatives: Callable[[Array], tuple[Array, Array]], tolerance: float, limit: int
) -> tuple[Array, Array]:
    """Minimise a sum of convex terms, one per class, given their two derivatives. Returns weights and duality gap."""

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, weights, duals, best, best_gap = state
        mixture = weighted(weights, members)
        slope, curvature = derivatives(mixture)
        gradient = ((members - mixture) * slope).sum(-1)
        gap = jnp.maximum((weights * gradient).sum() - gradient.min(), 0)
        duals = jnp.where(count == 0, gap + tolerance, duals)
        barrier = jnp.maximum(0.1 * (weights * duals).mean(), 0.1 * tolerance / len(weights))

        # Newton's system in relative changes of the weights. QR avoids squaring its condition number.
        root = (weights[:, None] * (members - mixture) * jnp.sqrt(curvature)).T
        factor = jnp.linalg.qr(jnp.vstack([root, jnp.diag(jnp.sqrt(weights * duals))]), mode="r")
        pull, drift = cho_solve((factor, False), jnp.stack([barrier - weights * gradient, weights], 1)).T
        change = pull - drift * (weights * pull).sum() / (weights * drift).sum()
        dual_change = barrier / (weights * duals) - 1 - change

        def advance(values: Array, change: Array) -> Array:
            return values * (1 + change * 0.95 / jnp.maximum(-change.min(), 0.95))

        moved = advance(weights, change)
        best = jnp.where(gap < best_gap, weights, best)
        return count + 1, moved / moved.sum(), advance(duals, dual_change), best, jnp.fmin(gap, best_gap)

    def is_open(state: tuple[Array, ...]) -> Array:
        return (state[0] < limit) & (state[4] > tolerance) & ~jnp.isnan(state[1][0])

    even = jnp.full(len(members), 1 / len(members), members.dtype)
    start: tuple[Array, ...] = jnp.int32(0), even, even, even, jnp.asarray(jnp.inf, members.dtype)
    *_, weights, gap = jax.lax.while_loop(is_open, step, start)
    return weights, gap
