"""How far estimates of AU and EU lie from what they should equal. All of it takes plain arrays, from any model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import rel_entr
from jax.scipy.stats import rankdata
from jaxtyping import Array
from numpy.typing import ArrayLike

from tuq.datasets.problem import Truth

FORMULA, ALL_NOISE = "EU = c / rows", "All loss is AU"
_CLEAR = 0.1  # How far from ½ the true share of EU must be for a verdict to count as wrong.


class Distance(NamedTuple):
    """One model's scores over many cells, as ``truth_distance`` defines them."""

    aleatoric_factor: float
    epistemic_factor: float
    share_miss: float
    wrong_verdicts: float
    excess_loss: float
    rank: float
    diverged: int


def against_truth(truth: Any, mean: Any, aleatoric: Any, epistemic: Any) -> dict[str, Array]:
    """One fit's estimates beside the truth, from its ``mean``, AU and EU on test rows.

    ``truth`` is a pair of those rows' true mean and true AU, such as that of a known problem's sample.
    The expected loss of a prediction splits in two (Lahlou et al., 2021, arXiv:2102.08501). In regression true AU is
    the noise's variance, and true EU is (mean − true mean)². In classification ``mean`` holds class probabilities, true
    AU is the entropy of the true ones, and true EU is KL(true ‖ predicted).

    Returns the means over the rows of ``aleatoric``, ``epistemic``, ``true_aleatoric`` and ``true_epistemic``, and as
    ``rank`` Spearman's (1904) correlation of EU with true EU, which is 0 if either is the same in every row.

    >>> found = against_truth((np.zeros(3), np.ones(3)), [1, 2, 3], aleatoric=2, epistemic=[1, 5, 6])
    >>> print(f"{found['epistemic']:.2f} {found['true_epistemic']:.2f} {found['rank']:.2f}")
    4.00 4.67 1.00
    """
    truth = Truth._make(jnp.asarray(part, float) for part in truth)
    mean, rows = jnp.asarray(mean, float), truth.aleatoric.shape
    if mean.shape != truth.mean.shape:
        raise ValueError(f"mean must have the truth's shape {truth.mean.shape}, but has shape {mean.shape}")
    parts = {"aleatoric": jnp.asarray(aleatoric, float), "epistemic": jnp.asarray(epistemic, float)}
    for name, part in parts.items():
        if part.shape not in ((), rows):
            raise ValueError(f"{name} must be one number or have shape {rows}, but has shape {part.shape}")
    parts |= true_parts(truth, mean)
    ranks = (rankdata(jnp.broadcast_to(parts[name], rows)) for name in ("epistemic", "true_epistemic"))
    return {name: part.mean() for name, part in parts.items()} | {"rank": jnp.nan_to_num(jnp.corrcoef(*ranks)[0, 1])}


def true_parts(truth: Truth, mean: Array) -> dict[str, Array]:
    """Each row's ``true_aleatoric`` and ``true_epistemic``. A probability that underflowed counts as tiny."""
    if mean.shape == truth.aleatoric.shape:
        excess = (mean - truth.mean) ** 2
    else:
        excess = jnp.maximum(rel_entr(truth.mean, jnp.maximum(mean, jnp.finfo(mean.dtype).tiny)).sum(-1), 0)
    return {"true_aleatoric": truth.aleatoric, "true_epistemic": excess}


def truth_distance(cells: Mapping[str, ArrayLike]) -> Distance:
    """One model's scores over many fits. ``cells`` has a column for each result of ``against_truth``.

    ====================  ====================================================================================
    ``aleatoric_factor``  exp(mean |log(AU / true AU)|), which is 1 at best; ``epistemic_factor`` is alike
    ``share_miss``        mean |EU/TU − true EU/TU|
    ``wrong_verdicts``    the share of cells where EU/TU is on the wrong side of ½, and the true one outside 0.4–0.6
    ``excess_loss``       the geometric mean of true EU, so that a bad predictor that knows it is bad does not win
    ``rank``              the mean of ``rank``, or NaN without that column
    ``diverged``          the number of cells that are not finite, which are left out of the rest
    ====================  ====================================================================================

    >>> cells = {"aleatoric": [2, 1], "true_aleatoric": [1, 2], "epistemic": [1, 2], "true_epistemic": [1, 1]}
    >>> found = truth_distance(cells)
    >>> print(f"{found.aleatoric_factor:.2f} {found.share_miss:.2f} {found.wrong_verdicts:.2f}")
    2.00 0.25 0.50
    """
    names = ("aleatoric", "epistemic", "true_aleatoric", "true_epistemic")
    values = np.array([np.ravel(cells[name]) for name in names], float)
    sound = np.isfinite(values).all(0)
    if not sound.any():
        return Distance(np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, len(sound))
    au, eu, true_au, true_eu = values[:, sound]
    share, true_share = _share(au, eu), _share(true_au, true_eu)
    wrong = ((share > 0.5) != (true_share > 0.5)) & (abs(true_share - 0.5) > _CLEAR)
    return Distance(
        factor(au, true_au),
        factor(eu, true_eu),
        float(abs(share - true_share).mean()),
        float(wrong.mean()),
        geometric_mean(true_eu),
        float(np.ravel(cells["rank"])[sound].mean()) if "rank" in cells else np.nan,
        int((~sound).sum()),
    )


def controls(cells: Mapping[str, Any], rows: ArrayLike) -> dict[str, dict[str, np.ndarray]]:
    """Two trivial estimates for the same predictions as ``cells``, which were fitted on these numbers of ``rows``.

    The formula keeps AU, and takes EU = c / rows with the c that has the least EU factor in hindsight. The other books
    all of the expected loss as AU. Neither tells one test row from another.
    """
    own = {name: np.asarray(cells[name], float) for name in ("aleatoric", "true_aleatoric", "true_epistemic")}
    excess, rows = own["true_epistemic"], np.asarray(rows)
    constants = (excess * rows)[np.isfinite(excess)]
    formula = np.broadcast_to((np.median(constants) if constants.size else np.nan) / rows, excess.shape)
    own |= {"rank": np.zeros_like(excess)} if "rank" in cells else {}
    return {
        FORMULA: own | {"epistemic": formula},
        ALL_NOISE: own | {"aleatoric": own["true_aleatoric"] + excess, "epistemic": np.zeros_like(excess)},
    }


def factor(estimate: np.ndarray, truth: np.ndarray) -> float:
    """exp(mean |log(estimate / truth)|), over the cells where neither is NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return geometric_mean(np.where(estimate == truth, 1, np.maximum(estimate / truth, truth / estimate)))


def geometric_mean(values: np.ndarray) -> float:
    """exp(mean log), without the NaNs. NaN if there is nothing else."""
    values = values[~np.isnan(values)]
    with np.errstate(divide="ignore"):
        return float(np.exp(np.log(values).mean())) if values.size else np.nan


def _share(aleatoric: np.ndarray, epistemic: np.ndarray) -> np.ndarray:
    return epistemic / np.where(epistemic > 0, aleatoric + epistemic, 1)
