"""A finished sweep, and its tables."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tuq.sweeps.dependence import Dependence, dependence, seed_mean
from tuq.sweeps.distance import Distance, controls, factor, truth_distance
from tuq.sweeps.grid import Grid
from tuq.sweeps.store import Store
from tuq.sweeps.sweep import Example, Scores

REFERENCE = "reference"


def corners(grid: Grid) -> list[int]:
    """The flat indices of the cells shown as examples: undisturbed, noisiest and smallest, all at the first seed."""
    places = [(0, 0, 0), (len(grid.noise) - 1, 0, 0), (0, len(grid.removed) - 1, 0)]
    return list(dict.fromkeys(int(np.ravel_multi_index(place, grid.shape)) for place in places))


class Checks(NamedTuple):
    """What can be checked without the truth. Each is 1 at best.

    Attributes:
        aleatoric_factor: exp(mean |log(AU / the nearest value in ``Results.noise_range``)|) over the cells.
        noise_found: In regression, AU's rise from the least noise to the most, over the rise in the added variance. It
            is taken with the most rows.
        total_factor: exp(mean |log((AU + EU) / test loss)|) over the cells.
    """

    aleatoric_factor: float
    noise_found: float
    total_factor: float


@dataclasses.dataclass(frozen=True)
class Results:
    """Everything that a report shows.

    Attributes:
        record: The format version, settings, library versions and device.
        scores: For each model, arrays of shape (noise, removed, seeds).
        examples: For each model, arrays of shape (corners, rows).
        points: ``y_test`` for those rows. With one input column also ``x_test``, and each corner's training rows as
            ``x`` and ``y``.
    """

    record: dict[str, Any]
    scores: dict[str, Scores]
    examples: dict[str, Example]
    points: dict[str, np.ndarray]

    @staticmethod
    def of(store: Store) -> "Results":
        """Read a finished sweep."""
        grid, names = _grid(store.record["settings"]), store.record["settings"]["models"]
        stored, (shown, points) = store.scores(), store.examples(corners(grid))
        scores = {
            name: Scores(**{score: own.reshape(grid.shape) for score, own in stored[name].items()}) for name in names
        }
        return Results(store.record, scores, {name: Example(**shown[name]) for name in names}, points)

    @property
    def settings(self) -> dict[str, Any]:
        """What the results depend on."""
        return self.record["settings"]

    @property
    def grid(self) -> Grid:
        """The levels and seeds."""
        return _grid(self.settings)

    @property
    def is_regression(self) -> bool:
        """Whether AU and EU are variances, and not nats."""
        return self.settings["task"] == "regression"

    @property
    def models(self) -> list[str]:
        """The models' names, without the exact reference."""
        return [name for name in self.scores if name != REFERENCE]

    @functools.cached_property
    def dependence(self) -> dict[str, Dependence]:
        """The leaks and the disentanglement error of each model and of the reference."""
        return {name: dependence(scores) for name, scores in self.scores.items()}

    def true_dependence(self, name: str) -> Dependence:
        """The same of the true AU and EU of this model's predictions."""
        scores: Any = self.scores[name]
        return dependence(scores._replace(aleatoric=scores.true_aleatoric, epistemic=scores.true_epistemic))

    @property
    def knows_truth(self) -> bool:
        """Whether the scores have true AU and EU."""
        return self.scores[self.models[0]].true_aleatoric is not None

    @property
    def kept(self) -> np.ndarray:
        """The number of training rows at each level of removal."""
        return np.array(self.grid.kept(self.settings["rows"]))

    @functools.cached_property
    def distances(self) -> dict[str, Distance]:
        """Each model's distance from a known truth, and then those of the trivial controls for the first."""
        cells = {name: scores._asdict() for name, scores in self.scores.items()}
        cells |= controls(cells[self.models[0]], self.kept[:, None])
        return {name: truth_distance(own) for name, own in cells.items()}

    def test_loss(self, name: str) -> np.ndarray:
        """What AU + EU should equal in each cell: the squared error or the log loss, on equally noisy test targets."""
        scores = self.scores[name]
        return np.asarray(scores.noisy_error**2 if self.is_regression else scores.noisy_nll)

    @functools.cached_property
    def noise_range(self) -> np.ndarray:
        """Two bounds on true AU at each level of noise: that of the added noise alone, and the least test loss.

        The first is 0 in a sweep that was stored without it.
        """
        most = np.fmin.reduce([seed_mean(self.test_loss(name)) for name in self.scores], (0, 2))
        added = [0 * own.total if own.added_noise is None else own.added_noise for own in self.scores.values()]
        least = np.fmax.reduce(added, (0, 2, 3))
        return np.array([least, np.maximum(most, least)])

    @functools.cached_property
    def checks(self) -> dict[str, Checks]:
        """Each model's AU and total, against what is known of any data."""
        least, most = self.noise_range[..., None, None]
        checks = {}
        for name, scores in self.scores.items():
            aleatoric, total, loss = np.asarray(scores.aleatoric), np.asarray(scores.total), self.test_loss(name)
            added = least[-1].item() - least[0].item() if self.is_regression else 0
            rise = seed_mean(aleatoric[-1, 0] - aleatoric[0, 0]) / added if added > 0 else np.nan
            outside = factor(aleatoric, np.clip(aleatoric, least, most))
            checks[name] = Checks(outside, float(rise), factor(total, loss))
        return checks

    def table(self, names: list[str]) -> pd.DataFrame:
        """One row for each of these models in each cell."""
        grid = self.grid
        levels = {"noise": grid.noise, "removed": grid.removed, "seed": range(grid.seeds)}
        cells = pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(index=False)
        cells["rows"] = cells["removed"].map(dict(zip(grid.removed, self.kept, strict=True)))
        frames = {
            name: cells.assign(**{score: own.ravel() for score, own in scores._asdict().items() if own is not None})
            for name, scores in self.scores.items()
            if name in names
        }
        return pd.concat(frames, names=["model"]).reset_index("model")

    def summary(self) -> dict[str, Any]:
        """The record, with the dependence statistics, the checks, and any distances from the truth."""
        models = {name: self.dependence[name] for name in self.models}
        against = {"checks": self.checks, "distances": self.distances if self.knows_truth else None}
        return {**self.record, "models": models, REFERENCE: self.dependence.get(REFERENCE), **against}


def _grid(settings: dict[str, Any]) -> Grid:
    return Grid(**{field.name: settings[field.name] for field in dataclasses.fields(Grid)})
