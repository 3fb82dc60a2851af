"""Reading the predictions that a network saved: which arrays hold them, of what kind, and on which axes."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuq.prediction_files.kinds import KINDS, is_bounds, is_regression, role_of
from tuq.saving.archive import DAMAGE

MAX_BYTES = 8 * 2**30
MAX_ROWS = 100_000_000
_SAMPLE = 32
Arrays = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Predictions:
    """The arrays of one of the ``KINDS``, with axes in the order rows, members, classes, as far as the kind has them.

    ``index`` has the name and length of each axis of the file that went into the rows.
    """

    kind: str
    arrays: list[np.ndarray]
    index: dict[str, int]
    classes: list[Any]
    note: str


def read_predictions(
    path: Path, kind: str | None, names: Sequence[str], axes: Sequence[str], classes: Sequence[str]
) -> Predictions:
    """Read a ``.npy`` or ``.npz`` file. What is not given is inferred, or else a ``ValueError`` names the flag."""
    try:
        with _opened(path) as file:
            names = list(names) or _find_names(file, kind)
            arrays = [_numbers(file, name) for name in names]
            rows = next((len(labels) for labels in _vectors(file, "labels")), None)
            classes = list(classes) or next((vector.tolist() for vector in _vectors(file, "classes")), [])
        kind = kind or _find_kind(names, arrays)
        arrays, axes = _parts(kind, arrays, list(axes))
        axes = axes or _find_axes(arrays[0], kind, rows)
        _require_axes(axes, arrays[0].shape, kind)
        sizes = " × ".join(f"{length:,} {name}" for name, length in zip(axes, arrays[0].shape, strict=True))
        return _arranged(kind, arrays, axes, classes, f"read {', '.join(map(repr, names))} as {kind}: {sizes}")
    except DAMAGE:
        raise ValueError(f"{path} is cut short or damaged") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _opened(path: Path) -> contextlib.AbstractContextManager[Arrays]:
    with path.open("rb") as start:
        if not start.read(6).startswith((b"PK", b"\x93NUMPY")):
            raise ValueError("the file is neither .npy nor .npz: save the predictions with numpy.save or numpy.savez")
    try:
        file = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError:
        raise ValueError("the file is cut short, or holds Python objects and not numbers") from None
    if isinstance(file, np.ndarray):
        return contextlib.nullcontext({path.stem: file})
    if (size := sum(member.file_size for member in file.zip.infolist())) > MAX_BYTES:
        raise ValueError(f"the arrays take {size / 2**30:.1f} GiB and .npz is read into memory, up to 8 GiB: use .npy")
    return file


def _numbers(file: Arrays, name: str) -> np.ndarray:
    if name not in list(file):
        raise ValueError(f"there is no array {name!r}; the file has {', '.join(map(repr, file))}")
    array = np.asarray(file[name])
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"{name!r} must hold numbers, but has type {array.dtype} and shape {array.shape}")
    return array


def _vectors(file: Arrays, role: str) -> list[np.ndarray]:
    with contextlib.suppress(ValueError):  # An array of Python objects is never opened.
        vectors = [np.asarray(file[name]) for name in file if role_of(name) == role]
        return [array.astype(str) if array.dtype.kind == "S" else array for array in vectors if array.ndim == 1]
    return []


def _find_names(file: Arrays, kind: str | None) -> list[str]:
    roles = {name: role_of(name) for name in file}
    found = []
    for wanted in [KINDS[kind]] if kind else dict.fromkeys(KINDS.values()):
        matches = [[name for name in roles if roles[name] == role] for role in wanted]
        found += [matches] if all(matches) else []
    if len(found) == 1 and all(len(names) == 1 for names in found[0]):
        noise = [name for name in roles if roles[name] == "variances"] if kind == "mean-bounds" else []
        return [names[0] for names in found[0]] + noise[:1]
    others = [name for name in roles if roles[name] not in ("labels", "classes")]
    if len(others) == 1 or len(roles) == 1:
        return others or list(roles)
    raise ValueError(f"the file has the arrays {', '.join(map(repr, roles))}: choose with --arrays, and --kind")


def _find_kind(names: list[str], arrays: list[np.ndarray]) -> str:
    roles, first = tuple(map(role_of, names)), arrays[0]
    named = [kind for kind in KINDS if KINDS[kind] == roles and not is_bounds(kind)]
    if roles == ("lower", "upper") and first.ndim > 1 and first.shape == arrays[1].shape:
        lower, upper = (_sample(array, first.ndim - 1) for array in arrays)
        inside = (lower >= -0.02).all(-1) & (upper <= 1.02).all(-1) & (lower.sum(-1) < 1.02) & (upper.sum(-1) > 0.98)
        named += ["probability-bounds"] * bool(inside.mean() > 0.5 and "logit" not in names[0].lower())
    elif len(arrays) == 1 or set(roles) <= {None, "probabilities"}:
        named += ["probabilities"] * all(map(_summing_axes, arrays))
        named += ["logits"] * all(_summing_axes(array, logarithms=True) for array in arrays)
    if len(set(named)) != 1:
        kinds = [kind for kind in KINDS if roles[:2] != ("lower", "upper") or is_bounds(kind)]
        raise ValueError(f"what {', '.join(map(repr, names))} holds is ambiguous: give --kind {' or '.join(kinds)}")
    return named[0]


def _parts(kind: str, arrays: list[np.ndarray], axes: list[str]) -> tuple[list[np.ndarray], list[str]]:
    """One array for each part of the kind. Members may come one to an array, and a pair of parts in one array."""
    wanted = KINDS[kind]
    if len(wanted) == 1 and len(arrays) > 1:
        if len({array.shape for array in arrays}) > 1:
            raise ValueError(f"the members need one shape, but have {[array.shape for array in arrays]}")
        return [np.stack(arrays)], ["members", *(axes or ["rows", "classes"][: arrays[0].ndim])]
    if "pair" in axes and len(arrays) == 1 and len(axes) == arrays[0].ndim:
        arrays, axes = list(np.moveaxis(arrays[0], axes.index("pair"), 0)), [name for name in axes if name != "pair"]
    if len(arrays) not in (len(wanted), len(wanted) + (kind == "mean-bounds")):
        raise ValueError(f"{kind} are {' and '.join(wanted)}: name each with --arrays, or their axis as pair in --axes")
    shape = arrays[0].shape
    same_axes = shape and all(array.ndim in (0, len(shape)) for array in arrays)
    if not same_axes or any(own not in (1, full) for a in arrays for own, full in zip(a.shape, shape, strict=False)):
        raise ValueError(f"the arrays need one shape with rows, but have {[array.shape for array in arrays]}")
    return [np.broadcast_to(array, shape) for array in arrays], axes


def _arranged(kind: str, arrays: list[np.ndarray], axes: Sequence[str], classes: list[Any], note: str) -> Predictions:
    lengths = dict(zip(axes, arrays[0].shape, strict=True))
    places = [place for place, name in enumerate(axes) if name in ("rows", "targets")]
    names = [axes[place][:-1] + (f"_{place}" if axes.count(axes[place]) > 1 else "") for place in places]
    index = {name: arrays[0].shape[place] for name, place in zip(names, places, strict=True)} or {"row": 1}
    if (rows := math.prod(index.values())) > MAX_ROWS:
        raise ValueError(f"there are {rows:,} rows and results are kept in memory, up to {MAX_ROWS:,}: split the file")
    inner = ["members"] * (not is_bounds(kind)) + ["classes"] * (not is_regression(kind))
    order = places + [axes.index(name) for name in inner if name in axes]
    arrays = [array.transpose(order).reshape(rows, *(lengths.get(name, 1) for name in inner)) for array in arrays]
    count = 0 if is_regression(kind) else max(2, arrays[0].shape[-1])
    if count and classes and not len(classes) == len(set(classes)) == count:
        raise ValueError(f"there are {count} classes, but {len(set(classes))} different names: give --classes")
    note += "; each value is taken as that of the second of two classes" if count > arrays[0].shape[-1] else ""
    return Predictions(kind, arrays, index, (classes or list(range(count)))[:count], note)


def _find_axes(array: np.ndarray, kind: str, rows: int | None) -> tuple[str, ...]:
    """Name each axis, where the array, or the number of ``rows`` that the file's labels have, leaves no doubt."""
    axes = _usual_axes(array, kind)
    if axes is None and array.ndim == 2 and not is_regression(kind) and len(array) == rows:
        axes = ["rows", "classes"]
    if axes and "members" in axes:
        first, second = axes.index("members"), axes.index("rows")
        if array.shape[first] == rows != array.shape[second]:
            axes[first], axes[second] = "rows", "members"
        elif (array.shape[second] != rows or array.shape.count(rows) > 1) and _may_be_rows(array, first, second, kind):
            axes = None
    if axes is None:
        members, classes = ["members"] * (not is_bounds(kind)), ["classes"] * (not is_regression(kind))
        example = " ".join((members + ["rows"] * max(1, array.ndim - len(members + classes)) + classes)[-array.ndim :])
        raise ValueError(f"the axes of shape {array.shape} are ambiguous: name them in order, as in --axes {example}")
    return tuple(axes)


def _require_axes(axes: Sequence[str], shape: tuple[int, ...], kind: str) -> None:
    """Raise unless ``axes`` can describe predictions of this shape and kind."""
    if len(axes) != len(shape):
        raise ValueError(f"--axes names {len(axes)} axes, but the shape is {shape}")
    barred = ["classes" if is_regression(kind) else "targets", "pair"] + ["members"] * is_bounds(kind)
    for name in axes:
        if name in barred or (name != "rows" and axes.count(name) > 1):
            raise ValueError(f"--axes cannot name {name} {'here' if name in barred else 'twice'}, for {kind}")


def _summing_axes(array: np.ndarray, logarithms: bool = False) -> list[int]:
    """The axes along which most of a sample are distributions."""

    def sums_to_one(axis: int) -> bool:
        with np.errstate(all="ignore"):
            values = np.exp(_sample(array, axis)) if logarithms else _sample(array, axis)
            return np.mean((np.abs(values.sum(axis) - 1) < 0.02) & (values.min(axis) > -0.02)) > 0.75

    return [axis for axis in range(array.ndim) if array.shape[axis] > 1 and sums_to_one(axis)]


def _sample(array: np.ndarray, whole: int | None = None) -> np.ndarray:
    """A few evenly spaced entries along each axis but ``whole``, in float64. The longer that is, the fewer."""
    entries = _SAMPLE if whole is None else np.clip(_SAMPLE**3 // array.shape[whole], 1, _SAMPLE)
    steps = [1 if axis == whole else -(-length // entries) for axis, length in enumerate(array.shape)]
    return np.asarray(array[tuple(slice(None, None, step) for step in steps)], float)


def _usual_axes(array: np.ndarray, kind: str) -> list[str] | None:
    if is_bounds(kind):
        return ["rows", "targets" if is_regression(kind) else "classes"][: array.ndim] if array.ndim <= 2 else None
    if is_regression(kind):
        return {1: ["rows"], 2: ["members", "rows"], 3: ["members", "rows", "targets"]}.get(array.ndim)
    summing = _summing_axes(array, logarithms=kind == "logits")
    if array.ndim != 3 or len(summing) > 1:
        return None
    axes = ["members", "rows"]
    axes.insert(summing[0] if summing else 2, "classes")
    return axes


def _may_be_rows(array: np.ndarray, first: int, second: int, kind: str) -> bool:
    """Members come first by convention. They are also fewer than the rows, and differ less from each other."""
    lengths = [array.shape[first]] if kind == "probabilities" else np.delete(array.shape, second)
    values = np.nan_to_num(_sample(array), posinf=0, neginf=0)
    varies_more = array.shape[second] > 1 and values.var(first).mean() > 2 * values.var(second).mean()
    return array.shape[second] <= max(lengths) or bool(varies_more)
