"""Saving a fitted model to one file, and loading it. The file holds numbers and settings, and never code."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import flax
import jax
import numpy as np

from tuq.core.errors import first_line
from tuq.measures.conformal import Calibration
from tuq.models.contnn import ContNN
from tuq.models.inn import INN
from tuq.models.model import NetworkModel, as_model
from tuq.saving.archive import read_archive, write_archive
from tuq.saving.packing import pack, unpack


class Saved(NamedTuple):
    """What ``save`` was given."""

    model: Any
    state: Any
    calibration: Any = None


def save(path: str | Path, model: Any, state: Any, calibration: Any = None) -> None:
    """Write ``model``'s settings, its fitted ``state`` and any ``calibration``. A failure leaves an earlier file whole.

    >>> import tempfile, tuq
    >>> model = tuq.bayesian_linear()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tuq.save(f"{folder}/line.tuq", model, model.fit(None, [0, 1, 2, 3], [1, 3, 5, 7]))
    ...     saved = tuq.load(f"{folder}/line.tuq", model=model)
    >>> print(saved.model.predict(saved.state, [10]).mean.round())
    [21.]
    """
    write_saved(Path(path), Saved(as_model(model), state, calibration))


def load(path: str | Path, *, backbone: Any = None, model: Any = None) -> Saved:
    """Read the ``(model, state, calibration)`` that ``save`` wrote.

    Code of your own is not in the file. Hand back your Flax ``backbone``, which must give the outputs that it gave when
    it was saved, or else the whole ``model``. Your own optimiser is needed only to fit again.
    """
    return read_saved(Path(path), backbone, model)[0]


def write_saved(path: Path, saved: Saved, table: dict[str, Any] | None = None) -> None:
    """``save``, with the plain description of a ``table`` that the model was fitted to."""
    arrays: list[np.ndarray] = []
    own: list[Any] = []
    if isinstance(saved.calibration, Calibration) and saved.calibration.total is not None:
        raise ValueError("a calibration with your own function as its total cannot be saved: give calibrate weights")
    header = {"state": pack(saved.state, arrays, own), "calibration": pack(saved.calibration, arrays, own)}
    if own:
        kind = type(own[0]).__name__
        raise ValueError(f"a state must be made of arrays of numbers, tuples, lists and dicts, but holds a {kind}")
    header["model"] = pack(saved.model, arrays, own)
    header["probe"] = pack(_probe(saved.model, saved.state) if own else [], arrays, own)
    write_archive(path, header | {"table": table}, arrays)


def read_saved(path: Path, backbone: Any = None, model: Any = None) -> tuple[Saved, dict[str, Any] | None]:
    """``load``, with the description of the table."""
    header, arrays = read_archive(path)
    given = None if model is None else as_model(model)
    try:
        saved = Saved(
            unpack(header["model"], arrays, given, backbone),
            *(unpack(header[name], arrays) for name in ("state", "calibration")),
        )
        if given is not None and pack(given, [], []) != pack(saved.model, [], []):
            raise ValueError(f"the model that was handed back does not match the saved one, {saved.model}")
        _require_same_outputs(saved, unpack(header["probe"], arrays))
        return _calibrated_as_in_format_1(saved) if header["format"] == 1 else saved, header["table"]
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or from a newer tuq ({header.get('tuq')}): {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _calibrated_as_in_format_1(saved: Saved) -> Saved:
    """Format 1's α₂ weighs an INN's half-width, and in a ContNN that times 1 − ``bnn_weight``."""
    model, calibration, share = saved.model, saved.calibration, 1.0
    if not isinstance(calibration, Calibration):
        return saved
    if isinstance(model, ContNN):
        model, share = model.interval, (1 - model.bnn_weight) ** (1 if calibration.classes else 2)
    alphas = calibration.alphas[0], calibration.alphas[1] * share
    return saved._replace(
        calibration=dataclasses.replace(calibration, alphas=alphas, by_imprecision=isinstance(model, INN))
    )


def _probe(model: Any, state: Any) -> list[Any]:
    """What each network gives for a few fixed rows, in standard units."""
    if isinstance(model, ContNN):
        return [output for pair in zip(model.parts, state, strict=True) for output in _probe(*pair)]
    if not isinstance(model, NetworkModel):
        return []
    shape, network = (4, *(state.origin.shape or (1,))), model.network(state.outputs)
    rows: Any = 2 * np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)
    with jax.default_matmul_precision("highest"):
        return jax.tree.leaves(jax.jit(lambda learned: model.forward(learned, network, rows))(state.learned))


def _require_same_outputs(saved: Saved, expected: list[Any]) -> None:
    try:
        found = _probe(saved.model, saved.state) if expected else []
    except (flax.errors.FlaxError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"the backbone does not match the saved weights: {first_line(error)}") from None
    for now, before in zip(found, expected, strict=True):
        if not np.allclose(now, before, rtol=1e-3, atol=1e-3, equal_nan=True):
            raise ValueError("the backbone does not match the saved one: it takes the weights, but gives other outputs")
