"""The log-likelihood of a table's kept rows, at a cost that follows their number and not the length of the mask."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from tuq.core.pytrees import pytree
from tuq.models.examples import Examples

ROWS_PER_BLOCK = 128


@pytree
class Blocks:
    """The inputs, the targets and whether each row is kept, cut into blocks. The first ``count`` hold kept rows."""

    parts: tuple[Any, Array, Array]
    count: Int[Array, ""]

    @staticmethod
    def of(examples: Examples, inputs: Callable[[Array], Any], length: int, rows: Array) -> "Blocks":
        """The first ``rows`` rows of the ring, which are at most ``length``. ``inputs`` puts rows on the last axis."""

        def block(places: Array) -> tuple[Any, Array, Array]:
            x, y = examples.at(places)
            return inputs(x), y.T, places < rows

        places = jnp.arange(-(-length // ROWS_PER_BLOCK) * ROWS_PER_BLOCK).reshape(-1, ROWS_PER_BLOCK)
        return Blocks(jax.lax.map(block, places), -(-rows // ROWS_PER_BLOCK))

    def total(self, of_rows: Callable[..., Array], weights: Any, batch: Array, step: Any) -> Float[Array, ""]:
        """Σ ``of_rows(weights, inputs, y)`` over the kept rows, from the ``step``-th run of ``batch`` blocks."""
        fixed = jax.lax.stop_gradient(weights)

        def of_block(weights: Any, number: Array) -> Array:
            inputs, y, kept = jax.tree.map(lambda part: part[(step * batch + number) % self.count], self.parts)
            return of_rows(weights, inputs, y).sum(where=kept)

        def add(number: Array, sums: tuple[Array, Any]) -> tuple[Array, Any]:
            return optax.tree.add(sums, jax.value_and_grad(of_block)(fixed, number))

        # JAX cannot differentiate a loop of unknown length backward, so the loop sums the gradient itself.
        sums = jax.lax.fori_loop(0, batch, add, (jnp.zeros(()), optax.tree.zeros_like(fixed)))
        return self.count / batch * _with_gradient(weights, *sums)


@jax.custom_jvp
def _with_gradient(weights: Any, value: Array, gradient: Any) -> Array:
    return value


@_with_gradient.defjvp
def _tangent(primals: tuple[Any, Array, Any], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    return primals[1], optax.tree.vdot(primals[2], tangents[0])
