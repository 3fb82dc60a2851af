"""The one training loop."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from tuq.core.checks import require_count
from tuq.core.errors import first_line
from tuq.models.examples import Examples
from tuq.models.network import Variables
from tuq.models.registry import stored

Loss = Callable[[Variables, PRNGKeyArray, Array, Array], tuple[Array, Variables]]
Score = Callable[[Variables, Array, Array, Array], Array]

STEPS_PER_ROUND = 50
_GAIN = 0.01  # Scores are logarithms, so this is 1% of a mean squared error.


@runtime_checkable
class _Optimizer(Protocol):
    def init(self, params: Any) -> Any: ...

    def update(self, updates: Any, state: Any, params: Any) -> Any: ...


class _Progress(NamedTuple):
    round: Array
    variables: Variables
    optimizer_state: optax.OptState
    average: Variables
    best: Variables
    best_score: Array
    last_gain: Array  # The last round that beat the score of the gain before it by a clear margin.
    gain_score: Array


@stored("training")
@dataclasses.dataclass(frozen=True)
class Training:
    """How a network trains.

    Training runs in rounds of 50 steps. After each, a running average of the weights is scored on the held-out rows,
    and the best average is kept.

    Attributes:
        steps: The most steps, rounded up to whole rounds. By default 100 epochs, within 4,000 to 30,000 steps.
        batch_size: Rows per step.
        optimizer: Any optax optimiser. One that needs the loss gets the batch's. By default AdamW (Loshchilov and
            Hutter, 2019), with a learning rate of 0.01 that warms up for one round and then falls along a cosine.
        patience: Training stops once the score has not gained 1% for this many rounds, for a seventh of ``steps``
            and for half of the run so far. ``None`` trains to the end and keeps the last average.
    """

    steps: int | None = None
    batch_size: int = 64
    optimizer: optax.GradientTransformation | None = None
    patience: int | None = 12

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "patience"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), name)
        if not isinstance(self.optimizer, _Optimizer | None):
            raise ValueError(f"optimizer must be one of optax's, such as optax.adam(0.01), but is {self.optimizer!r}")

    def run(
        self,
        key: PRNGKeyArray,
        variables: Variables,
        examples: Examples,
        loss: Loss,
        score: Score,
        weight_decay: float = 0.05,
        quiet: float = -math.inf,
    ) -> Variables:
        """Minimise ``loss`` over the ``"params"`` of ``variables``. Returns NaN if no round had a finite score.

        A score under ``quiet`` shows that the fit, and not the noise, is the limit. With the default steps and
        optimiser, training then goes on along a second cosine, three times as long.
        """
        steps = self.steps or jnp.clip(examples.training_count * (100 / self.batch_size), 4_000, 30_000)
        rounds = jnp.ceil(steps / STEPS_PER_ROUND)
        optimizer = self.optimizer or optax.adamw(_schedule(rounds * STEPS_PER_ROUND), weight_decay=weight_decay)
        update, held_out = optax.with_extra_args_support(optimizer).update, examples.held_out()

        def step(carry: tuple[Variables, Any], batch: tuple[PRNGKeyArray, Array, Array]) -> tuple[Any, None]:
            variables, state = carry
            params = variables["params"]

            def loss_at(params: Any) -> tuple[Array, Variables]:
                return loss({**variables, "params": params}, *batch)

            (value, updated), gradient = jax.value_and_grad(loss_at, has_aux=True)(params)
            with _blamed_on_optimizer():
                needs = {"value": value, "grad": gradient, "value_fn": lambda params: loss_at(params)[0]}
                updates, state = update(gradient, state, params, **needs)
            return ({**variables, **updated, "params": optax.apply_updates(params, updates)}, state), None

        def train_round(now: _Progress) -> _Progress:
            keys = jax.random.split(jax.random.fold_in(key, now.round), STEPS_PER_ROUND + 1)
            batches = (keys[1:], *examples.batches(keys[0], STEPS_PER_ROUND, self.batch_size))
            (variables, state), _ = jax.lax.scan(step, (now.variables, now.optimizer_state), batches, unroll=2)
            average = _averaged(variables, now.average, jnp.maximum(0.3, 3 / (now.round + 3)))
            found = score(average, *held_out)
            best = optax.tree.where(found < now.best_score, (average, found), (now.best, now.best_score))
            gain = optax.tree.where(found < now.gain_score - _GAIN, (now.round, found), (now.last_gain, now.gain_score))
            return _Progress(now.round + 1, variables, state, average, *best, *gain)

        def promising(now: _Progress) -> Array:
            if self.patience is None:
                return now.round < rounds
            wait = jnp.maximum(jnp.maximum(self.patience, rounds / 7), now.last_gain)
            extended = self.steps is None and self.optimizer is None and now.best_score < quiet
            return (now.round < rounds) & (now.round <= now.last_gain + wait) | extended & (now.round < 4 * rounds)

        zero, nothing = jnp.array(0), _averaged(variables, variables, jnp.nan)
        with _blamed_on_optimizer():
            state = optimizer.init(variables["params"])
        worst = jnp.array(jnp.inf, held_out[2].dtype)
        start = _Progress(zero, variables, state, variables, nothing, worst, zero, worst)
        end = jax.lax.while_loop(promising, train_round, start)
        return end.average if self.patience is None else end.best


def _averaged(new: Variables, old: Variables, share: Any) -> Variables:
    """Move floats this ``share`` of the way to their ``new`` values. Counters and the like just take theirs."""

    def moved(new: Array, old: Array) -> Array:
        is_float = jnp.issubdtype(new.dtype, jnp.floating)
        return (share * new + (1 - share) * old).astype(new.dtype) if is_float else new

    return jax.tree.map(moved, new, old)


@contextlib.contextmanager
def _blamed_on_optimizer() -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"the optimizer needs more than the weights, the loss and its gradient: {first_line(error)}"
        ) from None


def _schedule(steps: Array) -> optax.Schedule:
    def learning_rate(step: Any) -> Array:
        step, length = jnp.where(step < steps, step, step - steps), jnp.where(step < steps, steps, 3 * steps)
        return 0.01 * jnp.minimum((step + 1) / STEPS_PER_ROUND, 0.5 + 0.5 * jnp.cos(jnp.pi * step / length))

    return learning_rate
