"""Choosing an RS-NN's focal sets: the groups of classes that a trained network finds hardest to tell apart."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from sklearn.manifold import TSNE
from sklearn.mixture import GaussianMixture

from tuq.core.checks import is_traced, require, require_count
from tuq.models import inputs
from tuq.models.examples import Examples
from tuq.models.model import NetworkModel, State
from tuq.models.network import Network, Variables
from tuq.models.overlaps import most_overlapping
from tuq.models.rsnn import FocalSets
from tuq.models.tasks import Classification
from tuq.models.training import Training

_EMBEDDED_ROWS = 1500
_FEWEST_PER_CLASS = 20


@dataclasses.dataclass(frozen=True)
class _FeatureExtractor(NetworkModel):
    """A point network whose prediction is its backbone's features."""

    def learn(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Variables:
        return self.train_network(key, network, examples, self.task)

    def read(self, learned: Variables, network: Network, x: Array) -> Array:
        return network.with_features(learned, x)[1]

    def interpret(self, state: State, readings: Array) -> Array:
        return readings


def budget_focal_sets(
    key: PRNGKeyArray,
    x: Any,
    y: Any,
    budget: int = 20,
    *,
    mask: Any = None,
    backbone: nn.Module | None = None,
    training: Training | None = None,
    rows_per_class: int | None = None,
) -> FocalSets:
    """The ``budget`` sets of classes that overlap most, in that order, as tuples of class numbers for ``rsnn``.

    A point network is trained on raw ``x`` and ``y``. t-SNE takes its features to three dimensions, where each class
    gets a Gaussian and the ellipsoid that holds 95% of it. A set's overlap is the volume of its ellipsoids'
    intersection over that of their union. Where too few sets overlap at all, the nearest classes fill the budget.

    This runs on the host, so not under ``jit``. t-SNE sees at most ``rows_per_class`` rows of a class: by default 1,500
    rows in all, but at least 20 each. Classes without rows are in no set, and few classes may not fill the budget.

    >>> import jax, numpy as np, tuq
    >>> y = np.arange(90) % 3
    >>> x = np.random.default_rng(0).normal(size=(90, 2)) + 10 * (y == 1)[:, None]  # classes 0 and 2 look alike
    >>> tuq.budget_focal_sets(jax.random.key(0), x, y, budget=1, training=tuq.Training(steps=50))
    ((0, 2),)
    """
    if is_traced(key, x, y, mask):
        raise ValueError("budget_focal_sets runs on the host: call it outside jit and vmap, and give rsnn its result")
    require_count(budget, "budget")
    if rows_per_class is not None:
        require_count(rows_per_class, "rows_per_class", least=2)
    # The number of classes comes from the labels, so they are first checked against one that any label fits.
    x, y, mask, _ = inputs.checked_examples(Classification(np.iinfo(np.int32).max), x, y, mask)
    classes = np.unique(y[mask]).astype(int)
    if len(classes) < 2:
        return ()

    training_key, host_key = jax.random.split(key)
    model = _FeatureExtractor(Classification(int(classes[-1]) + 1), backbone=backbone, training=training or Training())
    state = model.fit(training_key, x, y, mask)
    seed = int(jax.random.bits(host_key, dtype=np.uint32))
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(mask))
    most = rows_per_class or max(_EMBEDDED_ROWS // len(classes), _FEWEST_PER_CLASS)
    rows = np.concatenate([shuffled[y[shuffled] == label][:most] for label in classes])
    points = _embed(np.asarray(model.predict(state, x[rows]), float), seed)

    gaussians = [_gaussian(points[y[rows] == label]) for label in classes]
    means, covariances = map(np.array, zip(*gaussians, strict=True))
    return tuple(tuple(classes[list(members)].tolist()) for members in most_overlapping(means, covariances, budget))


def _embed(features: Float[np.ndarray, "rows features"], seed: int) -> Float[np.ndarray, "rows 3"]:
    """t-SNE's three coordinates, scaled to a deviation of 1."""
    require(np.isfinite(features), "the network must train to finite features", features=features)
    start = "pca" if np.linalg.matrix_rank(features - features[0]) >= 3 else "random"
    # scikit-learn's own learning rate is never under 50, which scatters a hundred rows at random.
    pace = {"perplexity": min(30, len(features) / 3), "learning_rate": len(features) / 30}
    points = TSNE(3, init=start, max_iter=500, random_state=seed, **pace).fit_transform(features)
    return points.astype(float) / (points.std() or 1)


def _gaussian(points: Float[np.ndarray, "rows 3"]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance. Counting each row twice changes neither, and lets a class have a single row."""
    fitted = GaussianMixture(1, init_params="random", random_state=0).fit(np.tile(points, (2, 1)))
    return fitted.means_[0], fitted.covariances_[0]
