"""Bayesian neural networks: the choice of inference, and the fixed prior of variational inference and NUTS."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree

from tuq.core.checks import require, require_count
from tuq.models.ensemble import Mixture
from tuq.models.layers import fan_in
from tuq.models.model import NetworkModel
from tuq.models.registry import build_kind
from tuq.models.tasks import Task
from tuq.models.training import Training


@dataclasses.dataclass(frozen=True)
class BNN(Mixture):
    """A normal prior on a network's weights. A subclass draws ``draws`` networks from the posterior."""

    stream = "BNN"
    draws: int = 32
    prior_scale: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.draws, "draws")
        require(0 < self.prior_scale < math.inf, "prior_scale must be positive", prior_scale=self.prior_scale)

    def prior(self, params: Any) -> dist.Normal:
        """Weights are centred on zero. Biases, scales and the like are centred on their starting values."""
        means = jax.tree.map_with_path(lambda path, leaf: leaf * (path[-1].key not in ("kernel", "matrix")), params)
        fans_in = jax.tree.map_with_path(lambda path, leaf: jnp.full_like(leaf, fan_in(path, leaf)), params)
        return dist.Normal(ravel_pytree(means)[0], self.prior_scale / jnp.sqrt(ravel_pytree(fans_in)[0]))


def bnn(
    task: Task,
    draws: int | None = None,
    prior_scale: float | None = None,
    prior_weight: float | None = None,
    inference: str | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    samples: int | None = None,
    tree_depth: int | None = None,
    *,
    backbone: nn.Module | None = None,
    training: Training | None = None,
    **settings: Any,
) -> NetworkModel:
    """A Bayesian network: p(y | x) is the mean of p(y | x, w) over ``draws`` weights w from the posterior.

    ``"langevin"``, the default, samples the weights, their scales and the noise together, by underdamped Langevin
    dynamics (Leimkuhler and Matthews, 2013, arXiv:1203.5428). Nothing is tempered and no row is held out. The noise may
    be uneven, skewed and heavy-tailed. ``state.learned.diagnostics`` says whether the chains have converged.
    Named outright, it takes each chain's steps from ``training.steps``. Otherwise ``training`` or ``prior_weight``
    chooses variational inference.

    ``"variational"`` inference (Blundell et al., 2015, arXiv:1505.05424) fits a mean-field normal q by the loss
    −E_q log p(y | x, w) + ``prior_weight`` · KL(q ‖ prior). At 1 that is the plain ELBO, under which a mean-field
    network learns nothing from a small table; the default tempers it. The noise, or the softmax's temperature, is
    fitted to held-out rows.

    ``"nuts"`` (Hoffman and Gelman, 2014, arXiv:1111.4246) samples that same network's posterior, and reports R-hat,
    effective sample size and divergences in ``state.learned.diagnostics``. It holds out no rows and reads neither
    ``training`` nor ``prior_weight``. Dropout is off and batch statistics stay at their starting values. Every step
    passes over all the rows, so it suits small tables.

    Args:
        draws: How many networks make up a prediction: by default 64 for Langevin dynamics, and else 32.
        prior_scale: A bias's prior deviation, by default 2. A weight's is ``prior_scale`` / √fan-in.
            Langevin dynamics samples the scales, and this only moves the prior of the outputs' scale in proportion.
        prior_weight: The weight of the prior against the data: by default 0.1.
        chains: How many chains a sampler runs, each from its own start: by default 4.
        warmup: The steps in which a chain of NUTS tunes itself: by default 150.
        samples: The steps of each chain after that: by default 150. ``draws`` of them, evenly spaced, are kept.
        tree_depth: A step takes fewer than 2 ** ``tree_depth`` gradients: by default 7.

    >>> import jax, numpy as np, tuq
    >>> x = np.linspace(0, 1, 100)
    >>> model = tuq.bnn(tuq.Regression(), training=tuq.Training(steps=300))
    >>> print(model.predict(model.fit(jax.random.key(0), x, 4 * x), [0.25, 0.5]).mean.round())
    [1. 2.]
    """
    if inference is None:
        inference = "langevin" if training is None and prior_weight is None else "variational"
    prior = {"draws": draws, "prior_scale": prior_scale, "prior_weight": prior_weight}
    chain = {"chains": chains, "warmup": warmup, "samples": samples, "tree_depth": tree_depth}
    kind = build_kind("bnn", "inference", inference, backbone=backbone, training=training, **prior, **chain)
    return kind(task, **settings)
