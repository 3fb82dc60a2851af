"""A finished sweep, and its tables."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from tuq.sweeps.dependence import Dependence, dependence
from tuq.sweeps.grid import Grid
from tuq.sweeps.store import Store
from tuq.sweeps.sweep import Example, Scores

REFERENCE = "reference"


def corners(grid: Grid) -> list[int]:
    """The flat indices of the cells shown as examples: undisturbed, noisiest and smallest, all at the first seed."""
    places = [(0, 0, 0), (len(grid.noise) - 1, 0, 0), (0, len(grid.removed) - 1, 0)]
    return list(dict.fromkeys(int(np.ravel_multi_index(place, grid.shape)) for place in places))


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

    def table(self, names: list[str]) -> pd.DataFrame:
        """One row for each of these models in each cell."""
        grid = self.grid
        levels = {"noise": grid.noise, "removed": grid.removed, "seed": range(grid.seeds)}
        cells = pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(index=False)
        cells["rows"] = cells["removed"].map(dict(zip(grid.removed, grid.kept(self.settings["rows"]), strict=True)))
        frames = {
            name: cells.assign(**{score: own.ravel() for score, own in scores._asdict().items() if own is not None})
            for name, scores in self.scores.items()
            if name in names
        }
        return pd.concat(frames, names=["model"]).reset_index("model")

    def summary(self) -> dict[str, Any]:
        """The record, with the dependence statistics."""
        models = {name: self.dependence[name] for name in self.models}
        return {**self.record, "models": models, REFERENCE: self.dependence.get(REFERENCE)}


def _grid(settings: dict[str, Any]) -> Grid:
    return Grid(**{field.name: settings[field.name] for field in dataclasses.fields(Grid)})
