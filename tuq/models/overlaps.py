"""The sets of Gaussians in three dimensions whose 95% ellipsoids overlap most."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import chi2, qmc

_RADIUS = np.sqrt(chi2.ppf(0.95, 3))  # An ellipsoid's semi-axes are √(7.815·λ).
_POINTS_PER_CUBE = 2**13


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
