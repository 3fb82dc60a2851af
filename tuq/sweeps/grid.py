"""The two knobs, noise and removal, and the grid of their levels."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr
from jaxtyping import Array, Bool, PRNGKeyArray

from tuq.core.checks import require, require_count
from tuq.core.pytrees import assign
from tuq.datasets.problem import Problem, Truth
from tuq.models.inputs import FEWEST_ROWS
from tuq.models.tasks import Classification

MOST_CELLS = 1_000_000


class Cell(NamedTuple):
    """One point of a grid, or several along the first axis."""

    noise: Array
    noise_mean: Array
    rows: Array
    seed: Array


@dataclasses.dataclass(frozen=True)
class Grid:
    """Levels of noise × levels of removal × seeds.

    Attributes:
        noise: In classification, the share of labels redrawn uniformly over all classes. In regression, the deviation
            of normal noise added to the target, as a fraction of the target's own deviation.
        removed: The share of training rows removed. Within a seed, each subset holds all the smaller ones.
        seeds: How many times each level is repeated, with other noise, other rows and other starting weights.
        noise_mean: The mean of regression noise, as a multiple of its deviation.
    """

    noise: Sequence[float] = (0.0, 0.125, 0.25, 0.375, 0.5)
    removed: Sequence[float] = (0.0, 0.5, 0.75, 0.9, 0.95)
    seeds: int = 10
    noise_mean: float = 0.0

    def __post_init__(self) -> None:
        for name, limit in (("noise", math.inf), ("removed", 1)):
            levels = np.asarray(getattr(self, name), float).ravel()
            require((levels >= 0) & (levels < limit), f"{name} must be fractions in [0, {limit})", **{name: levels})
            if not 0 < len(levels) == len(set(levels)):
                raise ValueError(f"{name} needs at least one level and no repeats, but is {levels.tolist()}")
            assign(self, **{name: tuple(sorted(levels.tolist()))})
        require_count(self.seeds, "seeds")
        require(math.isfinite(self.noise_mean), "noise_mean must be finite", noise_mean=self.noise_mean)
        require(self.size <= MOST_CELLS, f"a grid may have up to {MOST_CELLS:,} cells", cells=self.size)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of noise levels, removal levels and seeds."""
        return len(self.noise), len(self.removed), self.seeds

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    def kept(self, rows: int) -> list[int]:
        """How many of ``rows`` training rows each level of removal leaves."""
        return [math.floor((1 - share) * rows + 1e-6) for share in self.removed]

    def cells(self, problem: Problem) -> Cell:
        """Every cell, with the seed varying fastest. Raises if the grid does not suit ``problem``."""
        kept = self.kept(len(problem.y))
        if kept[-1] < FEWEST_ROWS:
            raise ValueError(
                f"too few rows: removing {self.removed[-1]:.4g} of the {len(problem.y)} training rows leaves "
                f"{kept[-1]}, and a model needs {FEWEST_ROWS}; bring more rows or remove fewer"
            )
        if isinstance(problem.task, Classification):
            require(self.noise[-1] <= 1, "noise is a share of the labels, so at most 1", noise=self.noise[-1])
            require(self.noise_mean == 0, "noise_mean is for regression only", noise_mean=self.noise_mean)
        axes = np.meshgrid(self.noise, [float(self.noise_mean)], kept, np.arange(self.seeds), indexing="ij")
        return Cell._make(axis.ravel() for axis in axes)


def add_noise(key: PRNGKeyArray, problem: Problem, y: Array, cell: Cell) -> Array:
    """Noisy targets. One key gives the same draws at every level, so more noise adds to less."""
    if isinstance(problem.task, Classification):
        choice_key, label_key = jax.random.split(key)
        labels = jax.random.randint(label_key, y.shape, 0, problem.task.num_classes, y.dtype)
        return jnp.where(jax.random.uniform(choice_key, y.shape) < cell.noise, labels, y)
    return y + cell.noise * problem.y.std(0, keepdims=True) * (cell.noise_mean + jax.random.normal(key, y.shape))


def noisy_truth(problem: Problem, truth: Truth, cell: Cell) -> Truth:
    """The truth of rows that have been through ``add_noise``."""
    if isinstance(problem.task, Classification):
        chances = (1 - cell.noise) * truth.mean + cell.noise / problem.task.num_classes
        return Truth(chances, entr(chances).sum(-1))
    deviation = cell.noise * problem.y.std(0, keepdims=True)
    return Truth(truth.mean + deviation * cell.noise_mean, truth.aleatoric + deviation**2)


def added_noise(problem: Problem, cell: Cell) -> Array:
    """The true AU if the data had no noise of its own. So no data's is less."""
    y, task = problem.y[:1], problem.task
    certain = jax.nn.one_hot(y, task.num_classes) if isinstance(task, Classification) else y
    return noisy_truth(problem, Truth(certain, 0), cell).aleatoric.mean()


def keep_rows(key: PRNGKeyArray, rows: int, count: Array) -> Bool[Array, " rows"]:
    """A mask of ``count`` random rows. One key gives nested subsets."""
    return jax.random.permutation(key, rows) < count
