"""The default model: a Bayesian network whose weights, scales and noise are sampled from their joint posterior."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro import handlers

from tuq.core.checks import is_traced, require, require_count
from tuq.models.convergence import pooled_r_hat, pooled_sample_size
from tuq.models.examples import Examples
from tuq.models.langevin import SEARCH, Chains, langevin, over_chains
from tuq.models.likelihood import Blocks
from tuq.models.model import NetworkModel, State
from tuq.models.network import Network
from tuq.models.noise import LabelNoise, Noise, TailedNoise
from tuq.models.priors import BackbonePrior, LastLayerPrior, Prior, TanhPrior, Weights
from tuq.models.registry import stored
from tuq.models.tasks import Regression

_STEPS = 4000
_BATCH = 16  # blocks of rows
_SEARCH_BATCH = 4
_MOST_SAMPLED_WEIGHTS = 20_000
_FEWEST_WINDOWS = 8
_WORST: Any = (jnp.max, jnp.min, jnp.max, jnp.sum, jnp.all)  # Of each diagnostic, over the trained backbones.

Program = Callable[..., tuple[Weights, Noise]]


@stored("convergence")
class Convergence(NamedTuple):
    """Whether the chains have settled. Many weights give one function, so they are judged by their outputs.

    Attributes:
        r_hat: Split R-hat, with variances summed over the outputs at up to 128 rows. It is near 1 once chains agree.
        effective_sample_size: How many independent draws of those outputs the chains are worth.
        drift: How far the log-likelihood still rose from the first half of the draws to the second, in nats a row.
        divergences: How many windows of steps had to be taken back after the warm-up.
        converged: Whether the chains move, no longer drift, and mostly do not diverge.
    """

    r_hat: Float[Array, ""]
    effective_sample_size: Float[Array, ""]
    drift: Float[Array, ""]
    divergences: Int[Array, ""]
    converged: Bool[Array, ""]


@stored("posterior")
class Posterior(NamedTuple):
    """Draws of a network. ``priors`` and ``weights`` have a first axis for the trained backbones, or of length 1."""

    priors: Any
    weights: Weights
    noise: Noise
    edges: Float[Array, "2 columns"] | None  # of the training rows
    beyond: Float[Array, "draws outputs"]  # Each draw's slope past those edges.
    diagnostics: Convergence


@stored("langevin bnn")
@dataclasses.dataclass(frozen=True)
class SampledBNN(NetworkModel):
    """``bnn(task)``."""

    stream = "BNN"
    default_is_backbone = False
    _by_name = 'tuq.bnn(task, inference="langevin"'
    draws: int = 64
    prior_scale: float = 2.0
    chains: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.draws, "draws")
        require_count(self.chains, "chains")
        require(0 < self.prior_scale < math.inf, "prior_scale must be positive", prior_scale=self.prior_scale)

    def fit(self, key: PRNGKeyArray, x: Any, y: Any, mask: Any = None, *, groups: Any = None) -> State:
        """Sample the posterior. Outside ``jit`` it warns if the chains have not converged."""
        state = super().fit(key, x, y, mask, groups=groups)
        found = state.learned.diagnostics
        if not is_traced(found.converged) and not found.converged:
            warnings.warn(
                f"the chains have not converged (they are worth {found.effective_sample_size:.0f} draws, and drift by "
                f"{found.drift:.2f} nats a row), so the split into AU and EU is rough. For longer chains, use "
                f"{self._by_name}, training=tuq.Training(steps=...))",
                RuntimeWarning,
                stacklevel=2,
            )
        return state

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Posterior:
        start_key, chain_key, beyond_key = jax.random.split(key, 3)
        table, regression = examples.x.ndim == 2, isinstance(self.task, Regression)
        locations = network.outputs // 2 if regression else network.outputs
        prior = self._whole_prior(start_key, network, examples)

        def on_trained_backbone(number: Array) -> tuple[Any, ...]:
            # The backbone has seen its training rows, so only the others tell how far to trust it.
            fold, keys = examples.fold(number), jax.random.split(jax.random.fold_in(chain_key, number))
            x = fold.held_out()[0]
            top = LastLayerPrior.of(network, self.train_network(keys[0], network, fold, self.task), x, locations)
            return top, *self._posterior(keys[1], top, network, fold, len(x), fold.held_count, 1, _STEPS // 2)

        if prior is None:
            priors, weights, noise, found = over_chains(on_trained_backbone, jnp.arange(self.chains))
        else:
            steps = self.training.steps or (_STEPS * jnp.maximum(examples.count / 2048, 1) ** 0.25).astype(int)
            drawn = self._posterior(
                chain_key, prior, network, examples, len(examples.x), examples.count, self.chains, steps
            )
            priors, weights, noise, found = jax.tree.map(lambda part: part[None], (prior, *drawn))
        noise = jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[: self.draws], noise)
        diagnostics = Convergence(*(worst(part) for worst, part in zip(_WORST, found, strict=True)))
        x = examples.at(jnp.arange(len(examples.x)))[0]
        slopes = jax.random.normal(beyond_key, (self.draws, network.outputs)) * (0.4 if regression else 3.0)
        beyond = (slopes - slopes.mean(0)[None]).at[:, locations:].set(0)
        return Posterior(
            priors, weights, noise, jnp.stack([x.min(0), x.max(0)]) if table else None, beyond, diagnostics
        )

    def forward(self, learned: Posterior, network: Network, x: Array) -> Float[Array, "rows draws outputs"]:
        def under(part: tuple[Prior, Weights]) -> Array:
            prior, inputs = part[0], part[0].inputs(network, x)
            return over_chains(lambda weights: prior.apply(network, weights, inputs), part[1])

        outputs = jax.lax.collapse(jax.lax.map(under, (learned.priors, learned.weights)), 0, 2)[: self.draws]
        outputs = jnp.moveaxis(outputs, -1, 0)
        if learned.edges is None:
            return outputs
        # A term that is zero on every training row keeps its prior. Unlike a tanh unit, this one grows without end.
        outside = jax.nn.relu(jnp.maximum(learned.edges[:1] - x, x - learned.edges[1:]).max(1) - 0.5)
        reach = (outside * (outside / (1 + outside)))[:, None, None]
        # Logits that grew as fast would drown it, and leave every draw sure of the same class.
        return (outputs if isinstance(self.task, Regression) else outputs / (1 + reach**2)) + reach * learned.beyond[
            None
        ]

    def to_prediction(self, state: State, raw: Array) -> Any:
        return state.learned.noise.prediction(jnp.moveaxis(raw, -2, 0), state.y_scaler)

    def sample(
        self, key: PRNGKeyArray, program: Program, starts: Array, unravel: Any, steps: Any, rows: Array
    ) -> Chains:
        """Run a chain from each of ``starts``, which ``unravel`` turns into the sites of the NumPyro ``program``."""

        def misfit(z: Array, step: Array, progress: Array) -> tuple[Array, Array]:
            trace = handlers.trace(handlers.substitute(program, unravel(z))).get_trace(step, progress)
            return -trace["y"]["fn"].log_factor, trace["batched"]["value"]

        windows = max(-(-self.draws // self.chains), _FEWEST_WINDOWS)
        return langevin(
            key, misfit, starts, steps, windows, lag=50 + jnp.minimum(0.75 * rows, 150 + jnp.sqrt(rows) * 2)
        )

    def _whole_prior(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Prior | None:
        """The prior over all the weights, or None for a backbone that is too costly to sample whole."""
        if self.backbone is None:
            return TanhPrior.of(examples, network.outputs)
        variables = network.init(key, examples.x[:1])
        size = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
        small = examples.x.ndim == 2 and size <= _MOST_SAMPLED_WEIGHTS
        return BackbonePrior(variables, examples.x.shape[1]) if small else None

    def _posterior(
        self,
        key: PRNGKeyArray,
        prior: Prior,
        network: Network,
        examples: Examples,
        length: int,
        rows: Array,
        chains: int,
        steps: Any,
    ) -> tuple[Weights, Noise, Convergence]:
        """Draws given the first ``rows`` rows of the ring, which are at most ``length``."""
        blocks = Blocks.of(examples, lambda x: prior.inputs(network, x), length, rows)
        regression = isinstance(self.task, Regression)
        targets = examples.at(jnp.arange(min(length, 2048)))[1]
        noise_prior: Any = TailedNoise.prior(targets) if regression else LabelNoise.prior(network.outputs)

        def draw() -> tuple[Weights, Noise]:
            noise = noise_prior()
            return prior.weights(noise.gains() * (self.prior_scale / 2)), noise

        def program(step: Any = 0, progress: Any = 1.0) -> Any:
            # While the chains search, the noise is even and normal. Else it would explain away what is hard to fit.
            freedom = jnp.clip(5 * (progress - SEARCH), 0, 1)
            batch = jnp.minimum(blocks.count, jnp.where(progress < SEARCH, _SEARCH_BATCH, _BATCH))

            def of_rows(drawn: tuple[Weights, Noise], inputs: Any, y: Array) -> Array:
                return drawn[1].log_likelihood(prior.apply(network, drawn[0], inputs), y, freedom)

            numpyro.deterministic("batched", batch < blocks.count)
            # Steps shrink as rows are added, so the warm-up counts a large table as a small one that grows.
            counted = jnp.minimum(_BATCH / blocks.count, 1) ** (1 - progress**2)
            numpyro.factor("y", counted * blocks.total(of_rows, draw(), batch, step))

        sites = jax.eval_shape(lambda: {name: site["value"] for name, site in _sites(draw).items()})
        zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, sites))
        start_key, chain_key = jax.random.split(key)
        with jax.default_matmul_precision("highest"):
            found = self.sample(
                chain_key, program, 0.3 * jax.random.normal(start_key, (chains, len(zeros))), unravel, steps, rows
            )
        drawn = jax.vmap(lambda z: handlers.substitute(draw, unravel(z))())(
            jax.lax.collapse(found.positions.swapaxes(0, 1), 0, 2)
        )
        inputs = jax.tree.map(lambda part: part[0], blocks.parts[0])
        outputs = over_chains(lambda weights: prior.apply(network, weights, inputs), drawn[0])
        watched = outputs[:, : network.outputs // 2] if regression else jax.nn.softmax(outputs, 1)
        watched = watched.reshape(-1, chains, *watched.shape[1:]).swapaxes(0, 1)
        kept = -(-self.draws // self.chains) * chains
        weights, noise = jax.tree.map(lambda part: part[-kept:], drawn)
        return weights, noise, _convergence(found, watched, rows)


def _sites(program: Program) -> dict[str, Any]:
    return handlers.trace(handlers.seed(program, 0)).get_trace()


def _convergence(chains: Chains, outputs: Float[Array, "chains draws outputs rows"], rows: Array) -> Convergence:
    half = chains.misfits.shape[1] // 2
    drift = (chains.misfits[:, :half].mean() - chains.misfits[:, half:].mean()) / rows
    worth = pooled_sample_size(outputs)
    converged = (
        (worth > chains.misfits.size / 16) & (drift < 0.05 + 2 / jnp.sqrt(rows)) & (chains.diverged.mean() < 0.5)
    )
    return Convergence(pooled_r_hat(outputs), worth, drift, chains.diverged.sum(), converged)
