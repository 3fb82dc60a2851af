"""Choosing an RS-NN's focal sets: the groups of classes that a trained network finds hardest to tell apart."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy.stats import chi2, qmc
from sklearn.manifold import TSNE
from sklearn.mixture import GaussianMixture

from tuq.core.checks import as_key, is_traced, require, require_count
from tuq.models import inputs
from tuq.models.examples import Examples
from tuq.models.model import NetworkModel, State
from tuq.models.network import Network, Variables
from tuq.models.rsnn import RSNN, FocalSets
from tuq.models.tasks import Classification
from tuq.models.training import Training

_EMBEDDED_ROWS = 1500
_FEWEST_PER_CLASS = 20
_RADIUS = np.sqrt(chi2.ppf(0.95, 3))  # An ellipsoid's semi-axes are √(7.815·λ).
_POINTS_PER_CUBE = 2**13


@dataclasses.dataclass(frozen=True)
class _FeatureExtractor(NetworkModel):
    """A point network whose prediction is its backbone's features."""

    stream = "_FeatureExtractor"

    def train(self, key: PRNGKeyArray, network: Network, examples: Examples) -> Variables:
        return self.train_network(key, network, examples, self.task)

    def forward(self, learned: Variables, network: Network, x: Array) -> Array:
        return network.with_features(learned, x)[1]

    def to_prediction(self, state: State, raw: Array) -> Array:
        return raw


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

    As in Manchingal et al. (2025, arXiv:2307.05772), a point network is trained on raw ``x`` and ``y``, and t-SNE takes
    its features to three dimensions. Each class c gets a Gaussian there, and the ellipsoid E_c that holds 95% of it. A
    set's overlap is volume(∩ E_c) / volume(∪ E_c). Where too few sets overlap, the nearest classes fill the budget.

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

    training_key, host_key = jax.random.split(as_key(key))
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


def budgeted_rsnn(task: Classification, key: PRNGKeyArray, x: Any, y: Any, **settings: Any) -> RSNN:
    """An RS-NN whose focal sets are budgeted on these rows. Two classes leave nothing to choose."""
    choosing = isinstance(task, Classification) and task.num_classes > 2
    return RSNN(task, budget_focal_sets(key, x, y, **settings) if choosing else (), **settings)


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


def most_overlapping(
    means: Float[np.ndarray, "classes 3"], covariances: Float[np.ndarray, "classes 3 3"], budget: int
) -> dict[tuple[int, ...], float]:
    """The best ``budget`` sets of two or more classes, in order, each with its intersection over union.

    Ties, as among sets that do not overlap at all, go to the set whose farthest two members are nearest, and then to
    the smaller. A set therefore never outranks its subsets. So only the best sets of one cardinality need extending to
    the next, and nothing is lost by stopping at the first cardinality that leaves the list as it was.
    """
    inside, volumes = _regions(means, covariances)
    own = volumes @ inside
    offsets = (means[:, None] - means)[..., None]
    distances = (offsets * np.linalg.solve(covariances[:, None] + covariances, offsets)).sum((-2, -1))

    ranks: dict[tuple[int, ...], tuple[float, float, int]] = {}
    frontier: list[tuple[int, ...]] = [(label,) for label in range(len(means))]
    while frontier:
        for members in frontier:
            columns = inside[:, members]
            every, some = columns.all(1), columns.any(1)
            unions = volumes[some].sum() + own - volumes[some] @ inside[some]
            overlaps = (volumes[every] @ inside[every] / unions).round(12)
            diameters = np.maximum(distances[list(members)].max(0), distances[np.ix_(members, members)].max())
            for label in range(members[-1] + 1, len(means)):
                ranks[*members, label] = (-overlaps[label], diameters[label], len(members) + 1)
        ranks = dict(sorted(ranks.items(), key=lambda item: item[1])[:budget])
        cardinality = len(frontier[0]) + 1
        frontier = [members for members in ranks if len(members) == cardinality]
    return {members: float(-rank[0]) for members, rank in ranks.items()}


def _regions(
    means: np.ndarray, covariances: np.ndarray
) -> tuple[Bool[np.ndarray, "regions classes"], Float[np.ndarray, " regions"]]:
    """The regions that the ellipsoids cut space into: which ellipsoids hold each, and its volume up to one factor.

    Each ellipsoid is filled with evenly spread points. A point inside k ellipsoids counts 1/k, as each of them samples
    that place.
    """
    cube = 2 * qmc.Sobol(3, scramble=False).random(_POINTS_PER_CUBE) - 1
    ball = _RADIUS * cube[(cube**2).sum(1) < 0.9999]
    factors = np.linalg.cholesky(covariances)
    points = (means[:, None] + ball @ factors.mT).reshape(-1, 3)
    whitened = ((points - mean) @ np.linalg.inv(factor).T for mean, factor in zip(means, factors, strict=True))
    inside = np.stack([np.einsum("pi,pi->p", offsets, offsets) <= _RADIUS**2 for offsets in whitened], 1)
    volumes = np.repeat(np.linalg.det(factors), len(ball)) / inside.sum(1)
    packed = np.packbits(inside, 1)
    _, first, region = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return inside[first], np.bincount(region, volumes)
