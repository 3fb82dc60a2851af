"""What a model is, and what all of tuq's networks share."""

import abc
import dataclasses
import functools
import inspect
import re
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from tuq.core.blocks import in_blocks
from tuq.core.checks import as_key, nan_unless, require
from tuq.core.pytrees import assign, pytree, static
from tuq.measures.protocols import provides
from tuq.models import inputs
from tuq.models.examples import Examples, Scaler
from tuq.models.network import Network, Variables, frozen
from tuq.models.registry import stored
from tuq.models.repeats import counted_rows
from tuq.models.scaling import Tails, feature_scaler, wild_targets
from tuq.models.tasks import Classification, Regression, Task
from tuq.models.training import Training

_ROWS_PER_BLOCK = 1024


class ModelLike(Protocol):
    """What a model is: the two functions of a ``Model``, as attributes or as methods."""

    @property
    def fit(self) -> Callable[..., Any]: ...

    @property
    def predict(self) -> Callable[..., Any]: ...


class Objective(Protocol):
    """What one network trains on: a batch's loss, and the logarithm of a score on weighted held-out rows."""

    def loss(self, outputs: Array, y: Array) -> Array: ...

    def score(self, outputs: Array, y: Array, weights: Array) -> Array: ...


class Model(NamedTuple):
    """A model is a pair of pure functions.

    ``fit(key, x, y, mask)`` learns from the rows where ``mask`` is true and returns a state, which is any pytree.
    ``predict(state, x)`` returns a prediction with ``.mean`` and ``.log_prob(y)`` that ``decompose`` accepts.
    """

    fit: Callable[..., Any]
    predict: Callable[[Any, Any], Any]


def as_model(model: object) -> ModelLike:
    """Accept a plain ``(fit, predict)`` pair, or anything with those two attributes."""
    if provides(model, ModelLike):
        return model
    if isinstance(model, tuple | list) and len(model) == 2 and all(map(callable, model)):
        return Model(*model)
    raise ValueError(f"a model must have the functions fit and predict, but {model!r} does not")


def fit_masked(model: ModelLike, key: PRNGKeyArray, x: Any, y: Any, mask: Any, groups: Any = None) -> Any:
    """Call any model's ``fit``, however it names its mask. One that takes none can only learn from all the rows.

    ``groups`` go to a model that has an argument of that name. Any other makes no use of them.
    """
    signature = inspect.signature(model.fit)
    flags, parameters = np.ones(len(y), bool) if mask is None else mask, list(signature.parameters.values())
    named = {"groups": groups} if groups is not None and "groups" in signature.parameters else {}
    if "mask" in signature.parameters and signature.parameters["mask"].kind != inspect.Parameter.POSITIONAL_ONLY:
        return model.fit(key, x, y, mask=flags, **named)
    # A fourth argument with a default, such as a step size or a starting state, is a setting unless named like a mask.
    fourth = [p for p in parameters[3:4] if p.kind < p.KEYWORD_ONLY and p.name != "groups"]
    is_mask = any(p.default is p.empty or re.search("mask|^keep$|^kept$", p.name) for p in fourth)
    if is_mask or any(p.kind == p.VAR_POSITIONAL for p in parameters[:3]):
        return model.fit(key, x, y, flags, **named)
    if mask is not None or len(parameters) < 3:
        raise ValueError(f"fit must take (key, x, y, mask), but takes {signature}")
    return model.fit(key, x, y, **named)


@stored("state")
@pytree
class State:
    """A fitted network: the scaling of x and y, and what it learned in standard units."""

    origin: Array
    x_scaler: Scaler
    y_scaler: Any  # None in classification.
    learned: Any
    outputs: int = static()
    tails: Tails | None = None  # They come before ``x_scaler``. Images have none.
    columns: inputs.ColumnNames | None = None


@dataclasses.dataclass(frozen=True)
class NetworkModel(abc.ABC):
    """A model built on a backbone. It checks and scales raw data; a subclass trains and predicts in standard units.

    A subclass also sets ``stream``, a text of its own that is folded into the key. So two models that get one key still
    hold out different rows and start from different weights. To change it is to change that model's results.
    """

    stream: ClassVar[str]
    default_is_backbone: ClassVar[bool] = True  # Whether no ``backbone`` means the task's own.
    task: Task
    _: dataclasses.KW_ONLY
    backbone: nn.Module | None = None
    training: Training = dataclasses.field(default_factory=Training)

    def __post_init__(self) -> None:
        if not isinstance(self.task, Regression | Classification):
            raise ValueError(f"task must be Regression() or Classification(num_classes), but is {self.task!r}")
        if self.backbone is not None:
            assign(self, backbone=frozen(self.backbone))

    def fit(self, key: PRNGKeyArray, x: Any, y: Any, mask: Any = None, *, groups: Any = None) -> State:
        """Learn from raw ``x`` and ``y``. Rows where ``mask`` is false have no influence, on the scaling either.

        Nor have copies of a row, or rows with a wild target. Rows with the same entry in ``groups``, such as one
        patient's, are held out together.
        """
        inputs.require_aligned(x, groups=groups)
        key, columns = as_key(key), inputs.names_of(x)
        x, y, mask, sound = inputs.checked_examples(self.task, x, y, mask)
        groups = None if groups is None else inputs.group_codes(groups, len(y), mask)
        origin = inputs.origin_of(x, mask)
        x, y, regression = inputs.measured_from(origin, x), jnp.asarray(y, float), isinstance(self.task, Regression)
        kept = counted_rows(x, y, mask)
        kept = kept & ~wild_targets(x, y, kept) if regression else kept
        tails = Tails.of(x, y, kept, regression) if x.ndim <= 2 else None
        return dataclasses.replace(self._fit(key, origin, tails, x, y, kept, groups, sound), columns=columns)

    def predict(self, state: State, x: Any) -> Any:
        """Predict for raw ``x``: rows like those that ``fit`` saw, under any batch shape."""
        x, row = inputs.numbers(inputs.in_fitted_order(x, state.columns), "x"), state.origin.shape
        if x.shape[x.ndim - len(row) :] != row:
            raise ValueError(f"x must end in the shape {row} of the rows that fit saw, but has shape {x.shape}")
        require(inputs.finite(x), "x must be finite", x=x)
        return self._predict(state, inputs.measured_from(state.origin, x))

    @abc.abstractmethod
    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Any:
        """Train on standardised rows. The result becomes ``state.learned``."""

    @abc.abstractmethod
    def to_prediction(self, state: State, raw: Any) -> Any:
        """The prediction for what ``forward`` returned, now under the caller's batch shape."""

    def forward(self, learned: Any, network: Network, x: Array) -> Any:
        """Arrays with one entry per standardised row of ``x``, on their first axis: by default, a network's outputs."""
        return network.evaluate(learned, x)

    def outputs(self, y: Array) -> int:
        """How many outputs the head has."""
        return self.task.outputs(y)

    def train_network(
        self,
        key: PRNGKeyArray,
        network: Network,
        examples: Examples,
        objective: Objective,
        penalty: Callable[[Variables], Any] = lambda _: 0,
        **settings: Any,
    ) -> Variables:
        """Train one network on ``objective.loss`` plus ``penalty``, stopped by ``objective.score``."""

        def loss(variables: Variables, key: PRNGKeyArray, x: Array, y: Array) -> tuple[Array, Variables]:
            outputs, updated = network.apply_training(variables, key, x)
            return objective.loss(outputs, y) + penalty(variables), updated

        def score(variables: Variables, x: Array, y: Array, weights: Array) -> Array:
            return objective.score(network.evaluate(variables, x), y, weights)

        start_key, training_key = jax.random.split(key)
        return self.training.run(
            training_key, dict(network.init(start_key, examples.x[:1])), examples, loss, score, **settings
        )

    def network(self, outputs: int) -> Network:
        """The backbone, or else the task's default one, under a head of this many outputs."""
        return Network(self.task.backbone if self.backbone is None else self.backbone, outputs)

    @functools.partial(jax.jit, static_argnums=0)
    def _fit(
        self, key: PRNGKeyArray, origin: Array, tails: Any, x: Array, y: Array, mask: Array, groups: Any, sound: Array
    ) -> State:
        order_key, learning_key = jax.random.split(jax.random.fold_in(key, zlib.crc32(self.stream.encode())))
        x = x.reshape(len(x), *x.shape[1:] or (1,))
        x_scaler = feature_scaler(x, tails, mask)
        y, y_scaler = self.task.encode(y, mask)
        examples = Examples.shuffled(order_key, _standardised(tails, x_scaler, x), y, mask, groups)
        learned = self.train(learning_key, self.network(self.outputs(y)), examples)
        x_scaler = dataclasses.replace(x_scaler, mean=nan_unless(sound & (examples.held_count > 0), x_scaler.mean))
        return State(origin, x_scaler, y_scaler, learned, self.outputs(y), tails)

    @functools.partial(jax.jit, static_argnums=0)
    def _predict(self, state: State, x: Array) -> Any:
        batch = x.shape[: x.ndim - state.origin.ndim]
        x = x.reshape(-1, *state.origin.shape or (1,))
        x = _standardised(state.tails, state.x_scaler, jnp.where(jnp.isfinite(x), x, jnp.nan))
        network = self.network(state.outputs)
        some = x if len(x) else jnp.zeros((1, *x.shape[1:]))  # A backbone cannot flatten no rows.
        raw = in_blocks(lambda block: self.forward(state.learned, network, block), some, rows=_ROWS_PER_BLOCK)
        return self.to_prediction(state, jax.tree.map(lambda rows: rows[: len(x)].reshape(batch + rows.shape[1:]), raw))


def _standardised(tails: Tails | None, scaler: Scaler, x: Array) -> Array:
    return scaler.standardise(x if tails is None else tails.tame(x)[0])
