"""Problems whose truth is known, so that a model's AU and EU can be held to what they should equal."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, maximum, pi, sign, sin, tanh
from numpy.random import Generator
from scipy import special

from tuq.core.checks import require, require_count
from tuq.datasets.problem import Truth
from tuq.models.tasks import Classification, Regression, Task

Inputs = Callable[[Generator, int], np.ndarray]
Noise = Callable[[Generator, int], np.ndarray]


class Sample(NamedTuple):
    """Rows with their truth: the ``mean`` of y or its class probabilities, and the noise's variance or entropy."""

    x: np.ndarray
    y: np.ndarray
    mean: np.ndarray
    aleatoric: np.ndarray

    @property
    def truth(self) -> Truth:
        """The last two, as ``Dataset``, ``Problem`` and ``against_truth`` take them."""
        return Truth(self.mean, self.aleatoric)


def _normal_noise(random: Generator, rows: int) -> np.ndarray:
    return random.normal(size=rows)


def _skewed_noise(random: Generator, rows: int) -> np.ndarray:
    return random.exponential(size=rows) - 1


def _heavy_noise(random: Generator, rows: int) -> np.ndarray:
    return random.standard_t(4, rows) / 2**0.5


@dataclasses.dataclass(frozen=True)
class KnownProblem:
    """A distribution of rows, at any level of noise.

    The signal is scaled to a deviation of 1. In regression y = signal + level · spread · noise, where the spread has a
    mean square of 1. In classification p = softmax(signal / (level · spread)), and then a share level · ``redrawn`` of
    the labels is drawn again uniformly.

    Attributes:
        about: What it is, in a few words.
        inputs: Draws an array of shape (rows, columns).
        signal: Takes the columns, first axis first. It gives each row's mean, or a list of each class's score.
        noise: Draws numbers of mean 0 and variance 1.
        spread: Takes the columns, and says how the noise's size varies.
        redrawn: The share of labels that are redrawn, per unit of level.
        tuning: Whether tuq's defaults were chosen on it. Report on the others.
    """

    about: str
    inputs: Inputs
    signal: Callable[[np.ndarray], np.ndarray | list[np.ndarray]]
    noise: Noise = _normal_noise
    spread: Callable[[np.ndarray], np.ndarray] = lambda x: np.ones_like(x[0])
    redrawn: float = 0.0
    tuning: bool = False

    @property
    def task(self) -> Task:
        """Regression, or classification into as many classes as the signal has scores."""
        signal = np.asarray(self.signal(self._typical))
        return Regression() if signal.ndim == 1 else Classification(len(signal))

    @property
    def levels(self) -> tuple[float, float]:
        """A quiet and a loud level of noise for its task."""
        return (0.1, 0.5) if isinstance(self.task, Regression) else (0.2, 0.7)

    def sample(self, seed: int, rows: int, level: float) -> Sample:
        """Draw ``rows`` rows. One seed gives the same inputs and the same random numbers at every level.

        >>> sample = TRUTHS["wave"].sample(seed=0, rows=5000, level=0.5)
        >>> print(f"{np.var(sample.y - sample.mean):.2f} {sample.aleatoric.mean():.2f}")
        0.25 0.25
        """
        require_count(rows, "rows")
        require(0 < level < np.inf, "level must be positive", level=level)
        random = np.random.default_rng(seed)
        x, typical = self.inputs(random, rows), np.asarray(self.signal(self._typical))
        size = level * self.spread(x.T) / np.sqrt(np.mean(self.spread(self._typical) ** 2))
        if typical.ndim == 1:
            mean = np.asarray(self.signal(x.T)) / typical.std()
            return Sample(x, mean + size * self.noise(random, rows), mean, size**2)
        scores = np.asarray(self.signal(x.T)) / (typical - typical.mean(0)).std()
        share = min(level * self.redrawn, 1)
        chances = (1 - share) * special.softmax(scores / size, 0).T + share / len(scores)
        y = (chances.cumsum(1)[:, :-1] < random.uniform(size=(rows, 1))).sum(1)
        return Sample(x, y, chances, special.entr(chances).sum(1))

    @functools.cached_property
    def _typical(self) -> np.ndarray:
        return self.inputs(np.random.default_rng(0), 10_000).T


def _normal(columns: int) -> Inputs:
    return lambda random, rows: random.normal(size=(rows, columns))


def _uniform(columns: int, low: float = -1, high: float = 1) -> Inputs:
    return lambda random, rows: random.uniform(low, high, (rows, columns))


def _like(table: str) -> Inputs:
    """The standardised rows of one of scikit-learn's tables, each moved a little so that no two are the same."""

    def draw(random: Generator, rows: int) -> np.ndarray:
        from sklearn import datasets

        x = getattr(datasets, f"load_{table}")().data
        x = random.choice((x - x.mean(0)) / x.std(0), rows)
        return x + 0.2 * random.normal(size=x.shape)

    return draw


def _friedman(x: np.ndarray) -> np.ndarray:
    """The first function of Friedman (1991, Multivariate adaptive regression splines)."""
    return 10 * sin(pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def _ishigami(x: np.ndarray) -> np.ndarray:
    """The function of Ishigami and Homma (1990)."""
    return sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * sin(x[1]) ** 2


def _two(score: np.ndarray) -> list[np.ndarray]:
    return [-score, score]


TRUTHS = {
    "wave": KnownProblem("a smooth curve of 1 column", _normal(1), lambda x: sin(3 * x[0]) + x[0] / 2, tuning=True),
    "friedman": KnownProblem("smooth, in 5 of 10 columns", _uniform(10, 0), _friedman, tuning=True),
    "stairs": KnownProblem(
        "steps in 3 of 10 columns, with uneven noise",
        _uniform(10),
        lambda x: np.floor(2 * x[0]) + 1.5 * (x[1] > 0.3) + abs(x[2]),
        spread=lambda x: exp(x[0]),
        tuning=True,
    ),
    "patients": KnownProblem(
        "smooth, on the diabetes table's 10 columns, with skewed noise",
        _like("diabetes"),
        lambda x: x[2] + tanh(2 * x[8]) + 0.5 * x[3] * x[2] + cos(x[0] + x[6]),
        _skewed_noise,
        tuning=True,
    ),
    "needle": KnownProblem(
        "3 of 50 columns, with heavy-tailed noise",
        _normal(50),
        lambda x: sin(2 * x[0]) + x[1] * tanh(x[2]),
        _heavy_noise,
        tuning=True,
    ),
    "chirp": KnownProblem(
        "a quickening wave of 1 column, with uneven noise",
        _uniform(1, 0),
        lambda x: sin(20 * x[0] ** 2) * (1.2 - x[0]),
        spread=lambda x: 0.3 + x[0],
    ),
    "ishigami": KnownProblem("3 of 6 columns, with heavy-tailed noise", _uniform(6, -pi, pi), _ishigami, _heavy_noise),
    "kinks": KnownProblem(
        "kinks and a step in 4 of 6 columns, with skewed noise",
        _normal(6),
        lambda x: maximum(x[0], x[1]) + abs(x[2] - 0.5) + (x[3] > 0),
        _skewed_noise,
    ),
    "tumours": KnownProblem(
        "smooth, on the breast cancer table's 30 columns",
        _like("breast_cancer"),
        lambda x: 2 * tanh(x[0] + x[27]) + sin(x[1]) + 0.3 * x[4] * x[8],
    ),
    "ridges": KnownProblem(
        "two directions through 20 of 50 columns",
        _normal(50),
        lambda x: x[:10].sum(0) / 3 + 1.5 * tanh(x[10:20].sum(0) / 2),
    ),
    "bands": KnownProblem("2 classes along 1 column", _normal(1), lambda x: _two(sin(3 * x[0])), tuning=True),
    "rings": KnownProblem(
        "3 classes by radius, in 2 of 10 columns",
        _normal(10),
        lambda x: [-((np.hypot(x[0], x[1]) - radius) ** 2) + x[0] ** 2 + x[1] ** 2 for radius in (0.5, 1.2, 1.9)],
        tuning=True,
    ),
    "rules": KnownProblem(
        "3 classes by thresholds on 3 of 10 columns, with redrawn labels",
        _uniform(10),
        lambda x: [sign(x[0]), sign(x[1] - 0.3), 2 * abs(x[2]) - 1],
        redrawn=0.3,
        tuning=True,
    ),
    "wards": KnownProblem(
        "3 classes on the diabetes table's 10 columns, with uneven noise",
        _like("diabetes"),
        lambda x: [x[2] + 0.5 * x[8], x[3] * tanh(x[0]) - x[6], cos(x[4] + x[9])],
        spread=lambda x: exp(x[5] / 2),
        tuning=True,
    ),
    "haystack": KnownProblem(
        "2 classes by 4 of 50 columns", _normal(50), lambda x: _two(x[0] - x[1] + x[2] * x[3]), tuning=True
    ),
    "zones": KnownProblem(
        "3 classes by steps in 1 column",
        _uniform(1),
        lambda x: [sign(sin(4 * x[0])), 2 * x[0], 1.5 * (abs(x[0]) < 0.3)],
    ),
    "swirl": KnownProblem(
        "3 classes in a spiral, in 2 of 6 columns, with uneven noise",
        _normal(6),
        lambda x: [cos(np.arctan2(x[1], x[0]) + np.hypot(x[0], x[1]) + turn * 2 * pi / 3) for turn in range(3)],
        spread=lambda x: exp(x[0] / 2),
    ),
    "saddle": KnownProblem(
        "2 classes by a product and a kink in 3 of 6 columns, with redrawn labels",
        _uniform(6),
        lambda x: _two(3 * x[0] * x[1] + abs(x[2]) - 0.5),
        redrawn=0.3,
    ),
    "biopsies": KnownProblem(
        "2 classes on the breast cancer table's 30 columns",
        _like("breast_cancer"),
        lambda x: _two(x[20] + x[27] + sin(2 * x[21]) + 0.5),
    ),
    "voters": KnownProblem(
        "5 classes, each by 3 of 50 columns", _normal(50), lambda x: [x[k:15:5].sum(0) for k in range(5)]
    ),
}
"""Ten problems for each task, by name. The first five of each are those that tuq's defaults were tuned on."""


def known_problems(tuning: bool = False) -> dict[str, KnownProblem]:
    """Five problems with a known truth for each task, by name: those to report on, or the five for ``tuning``.

    They have smooth and rough functions of 1 to 50 columns, useless columns, real tables' inputs, and uneven, skewed
    and heavy-tailed noise.

    >>> known_problems()["kinks"].sample(seed=0, rows=400, level=0.1).x.shape
    (400, 6)
    """
    return {name: problem for name, problem in TRUTHS.items() if problem.tuning == tuning}
