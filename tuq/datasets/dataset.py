"""Named data: a user's table, or a set that needs no download."""

import dataclasses
import functools
import gzip
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.data.encoding import Encoding
from tuq.data.table_model import task_of
from tuq.data.tables import Table
from tuq.data.target import Units
from tuq.datasets.problem import Problem
from tuq.datasets.truths import TRUTHS
from tuq.models.repeats import hold_out
from tuq.models.tasks import Classification, Regression, Task
from tuq.saving.archive import DAMAGE


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Rows, and what a report says about them.

    Attributes:
        name: What to call the data.
        target: What to call y.
        notes: What was inferred or done in reading it.
        basis: The features on which the exact linear reference regresses.
        truth: If it is known, a pair of each row's true mean or class probabilities, and its true AU.
        groups: An entry for each row, such as its patient. Equal ones stay on one side of every split.
    """

    name: str
    target: str
    task: Task
    x: np.ndarray
    y: np.ndarray
    notes: Sequence[str] = ()
    basis: Callable[[Array], Array] = jnp.asarray
    truth: tuple[np.ndarray, np.ndarray] | None = None
    groups: np.ndarray | None = None

    def split(self, seed: int) -> Problem:
        """Its training and test rows, as ``Problem.split`` chooses them."""
        return Problem.split(self.task, self.x, self.y, seed, truth=self.truth, groups=self.groups)


def from_table(name: str, table: Table, encoding: Encoding) -> Dataset:
    """The rows of ``table`` that have a target, less any offset under which float32 would lose its detail."""
    (x, y), target, notes = encoding.examples(table), encoding.target, table.notes + encoding.notes
    if not encoding.classes and (shift := Units.of(y, dates=False).shift):
        y, target = y - shift, f"{target} {'−' if shift > 0 else '+'} {abs(shift):.15g}"
        notes.append(f"fitted the target as {target}, which changes no uncertainty and no error")
    if copies := len(y) - len(originals(x, y)):
        notes.append(f"{copies:,} of the rows are exact copies of others, and random splits leave them out")
    return Dataset(name, target, task_of(encoding), x, y, notes, groups=encoding.groups(table))


def originals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The indices of the rows that are no copies of earlier ones, in any order."""
    return hold_out(np.random.default_rng(0), x, y, lambda _: 0)[0]


def idx_images(folder: Path, part: str) -> Dataset:
    """The ``"train"`` or ``"t10k"`` part of a data set in MNIST's gzipped IDX files, such as Fashion-MNIST."""

    def read(name: str, axes: int) -> np.ndarray:
        path = folder / f"{part}-{name}-idx{axes}-ubyte.gz"
        try:
            content = gzip.decompress(path.read_bytes())
            return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(np.frombuffer(content, ">i4", axes, 4))
        except (*DAMAGE, gzip.BadGzipFile, ValueError):
            raise ValueError(f"{path} is cut short, or not a gzipped IDX file") from None

    images, labels = read("images", 3), read("labels", 1)
    return Dataset(folder.resolve().name, "class", Classification(int(labels.max()) + 1), images[..., None], labels)


def wave() -> Dataset:
    """1,250 rows of a curve with known noise. The curve lies in the span of ``basis``, so the reference is right."""

    def basis(x: Any) -> Array:
        return jnp.concatenate([x, jnp.sin(3 * x), jnp.cos(3 * x)], -1)

    random = np.random.default_rng(0)
    x = random.normal(size=(1250, 1))
    mean = np.sin(3 * x[:, 0]) + x[:, 0] / 2
    y = mean + random.normal(0, 0.1, len(x))
    note = "y = sin(3x) + x/2 plus normal noise of deviation 0.1, with x standard normal"
    return Dataset("a synthetic wave", "y", Regression(), x, y, [note], basis, (mean, np.full(len(x), 0.1**2)))


def known(name: str) -> Dataset:
    """1,250 rows of a problem with a known truth, at its quiet level of noise."""
    problem = TRUTHS[name]
    sample = problem.sample(0, 1250, problem.levels[0])
    note = f"a problem with a known truth, at a noise level of {problem.levels[0]}: {problem.about}"
    return Dataset(name, "y", problem.task, sample.x, sample.y, [note], truth=sample.truth)


def digits() -> Dataset:
    """1,797 handwritten digits of 8 × 8 pixels."""
    from sklearn.datasets import load_digits

    note = "Alpaydin and Kaynak's handwritten digits, as scikit-learn ships them"
    x, y = load_digits(return_X_y=True)
    return Dataset("digits", "digit", Classification(10), x, y, [note])


def diabetes() -> Dataset:
    """442 patients' progression of diabetes after a year."""
    from sklearn.datasets import load_diabetes

    note = "Efron, Hastie, Johnstone and Tibshirani's diabetes data, as scikit-learn ships it"
    x, y = load_diabetes(return_X_y=True)
    return Dataset("diabetes", "progression", Regression(), x, y, [note])


EMBEDDED: dict[str, Callable[[], Dataset]] = {"wave": wave, "digits": digits, "diabetes": diabetes}
EMBEDDED |= {name: functools.partial(known, name) for name in TRUTHS if name not in EMBEDDED}
