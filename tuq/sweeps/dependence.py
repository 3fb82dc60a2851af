"""How far AU and EU each follow the knob that should not move them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from tuq.sweeps.sweep import Scores


class Estimate(NamedTuple):
    """A statistic and its 95% interval over seeds. NaN where the grid or the seeds are too few to define it."""

    value: float
    lower: float
    upper: float


class Dependence(NamedTuple):
    """One model's dependence statistics, each 0 for a model that keeps AU and EU wholly apart.

    Attributes:
        aleatoric_leak: The share of AU's variance over the grid that is not the effect of noise alone.
        epistemic_leak: The share of EU's variance over the grid that is not the effect of removal alone.
        ratio_leak: The same for EU/AU. In regression even an exact posterior's EU grows with noise, but not EU/AU.
        disentanglement_error: ¼(|1 − ρ_noise(AU)| + |ρ_noise(EU)| + |1 − ρ_removal(EU)| + |ρ_removal(AU)|), after de
            Jong et al. (2024, arXiv:2408.12175). Each ρ is Pearson's correlation between mean uncertainty and the error
            on equally noisy test targets, along one knob with the other at its lowest.
        diverged: How many cells diverged. They are left out of every mean.
    """

    aleatoric_leak: Estimate
    epistemic_leak: Estimate
    ratio_leak: Estimate
    disentanglement_error: Estimate
    diverged: int


def dependence(scores: Scores) -> Dependence:
    """The dependence statistics of one model's ``sweep`` scores, with 95% jackknife intervals over the seeds.

    They are ``aleatoric_leak``, ``epistemic_leak``, ``ratio_leak`` (that of EU/AU) and ``disentanglement_error``, each
    with a ``.value``, ``.lower`` and ``.upper``, and the number of cells that ``diverged``.

    A leak is 1 − Var(E[U | knob]) / Var(U) over the grid: one minus the first-order index (Sobol' 1993) of the knob
    that should move U. The disentanglement error is de Jong et al.'s (2024, arXiv:2408.12175). An interval is
    θ ± t·√((n − 1)·Var(θ₋ᵢ)), where θ₋ᵢ leaves out seed i of n (Tukey 1958).
    """
    values = np.array([scores.aleatoric, scores.epistemic, scores.noisy_error], float)
    values[:, np.asarray(scores.diverged)] = np.nan
    return Dependence(
        _over_seeds(lambda means: leak(means[0], knob=0), values),
        _over_seeds(lambda means: leak(means[1], knob=1), values),
        _over_seeds(lambda means: leak(means[1] / np.where(means[0] > 0, means[0], np.nan), knob=1), values),
        _over_seeds(_disentanglement_error, values),
        int(np.sum(scores.diverged)),
    )


def seed_mean(values: ArrayLike) -> np.ndarray:
    """The mean over the last axis without its NaNs, or NaN where there is nothing else."""
    return np.ma.masked_invalid(values).mean(-1, keepdims=True).filled(np.nan)[..., 0]


def seed_margin(values: np.ndarray) -> np.ndarray:
    """Half the width of Student's 95% interval around ``seed_mean``: t·s / √n (Student 1908)."""
    count = np.isfinite(values).sum(-1)
    variance = seed_mean((values - seed_mean(values)[..., None]) ** 2) / np.maximum(count - 1, 1)
    return stats.t.ppf(0.975, count - 1) * np.sqrt(variance)


def leak(means: np.ndarray, knob: int) -> float:
    """The share of the variance of a (noise, removed) table that the main effect of axis ``knob`` leaves over.

    >>> leak(np.array([[1.0, 1.0], [3.0, 3.0]]), knob=0), leak(np.array([[1.0, 1.0], [3.0, 3.0]]), knob=1)
    (0.0, 1.0)
    """
    known = np.isfinite(means)
    means = means[known.any(1)][:, known.any(0)]
    if min(means.shape) < 2 or not _varies(means):
        return np.nan
    return float(np.clip(1 - means.mean(1 - knob).var() / means.var(), 0, 1))


def _disentanglement_error(means: np.ndarray) -> float:
    (au_noise, eu_noise), (au_removal, eu_removal) = (
        [_correlation(uncertainty, line[2]) for uncertainty in line[:2]] for line in (means[:, :, 0], means[:, 0, :])
    )
    return (abs(1 - au_noise) + abs(eu_noise) + abs(1 - eu_removal) + abs(au_removal)) / 4


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    known = np.isfinite(first + second)
    if known.sum() < 2:
        return np.nan
    first, second = first[known], second[known]
    return float(np.corrcoef(first, second)[0, 1]) if _varies(first) and _varies(second) else 0.0


def _varies(values: np.ndarray) -> bool:
    """Whether ``values`` differ by more than single precision rounds."""
    return bool(np.ptp(values) > 1e-6 * np.abs(values).max())


def _over_seeds(statistic: Callable[[np.ndarray], float], values: np.ndarray) -> Estimate:
    seeds, value = values.shape[-1], statistic(seed_mean(values))
    known = np.isfinite(values)
    sums, counts = np.nansum(values, -1), known.sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        without = (sums[..., None] - np.where(known, values, 0)) / (counts[..., None] - known)
    replicas = np.array([statistic(without[..., seed]) for seed in range(seeds)])
    margin = stats.t.ppf(0.975, seeds - 1) * np.sqrt((seeds - 1) * replicas.var())
    return Estimate(value, *np.clip([value - margin, value + margin], 0, [np.inf, max(value, 1)]).tolist())
