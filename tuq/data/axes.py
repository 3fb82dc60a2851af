"""Which axis of an array of saved predictions holds the members, the rows and the classes."""

from collections.abc import Sequence

import numpy as np

from tuq.data.kinds import is_bounds, is_regression

_SAMPLE = 32


def find_axes(array: np.ndarray, kind: str, rows: int | None) -> tuple[str, ...]:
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
        usual = ["members"] * (not is_bounds(kind)) + ["rows"] + ["classes"] * (not is_regression(kind))
        example = " ".join(usual[-array.ndim :] if array.ndim <= len(usual) else _with_more_rows(usual, array.ndim))
        raise ValueError(f"the axes of shape {array.shape} are ambiguous: name them in order, as in --axes {example}")
    return tuple(axes)


def require_axes(axes: Sequence[str], shape: tuple[int, ...], kind: str) -> None:
    """Raise unless ``axes`` can describe predictions of this shape and kind."""
    if len(axes) != len(shape):
        raise ValueError(f"--axes names {len(axes)} axes, but the shape is {shape}")
    barred = ["classes" if is_regression(kind) else "targets", "pair"] + ["members"] * is_bounds(kind)
    for name in axes:
        if name in barred or (name != "rows" and axes.count(name) > 1):
            raise ValueError(f"--axes cannot name {name} {'here' if name in barred else 'twice'}, for {kind}")


def summing_axes(array: np.ndarray, logarithms: bool = False) -> list[int]:
    """The axes along which most of a sample are distributions."""

    def sums_to_one(axis: int) -> bool:
        with np.errstate(all="ignore"):
            values = np.exp(sample(array, axis)) if logarithms else sample(array, axis)
            return np.mean((np.abs(values.sum(axis) - 1) < 0.02) & (values.min(axis) > -0.02)) > 0.75

    return [axis for axis in range(array.ndim) if array.shape[axis] > 1 and sums_to_one(axis)]


def sample(array: np.ndarray, whole: int | None = None) -> np.ndarray:
    """A few evenly spaced entries along each axis but ``whole``, in float64. The longer that is, the fewer."""
    entries = _SAMPLE if whole is None else np.clip(_SAMPLE**3 // array.shape[whole], 1, _SAMPLE)
    steps = [1 if axis == whole else -(-length // entries) for axis, length in enumerate(array.shape)]
    return np.asarray(array[tuple(slice(None, None, step) for step in steps)], float)


def _usual_axes(array: np.ndarray, kind: str) -> list[str] | None:
    if is_bounds(kind):
        return ["rows", "targets" if is_regression(kind) else "classes"][: array.ndim] if array.ndim <= 2 else None
    if is_regression(kind):
        return {1: ["rows"], 2: ["members", "rows"], 3: ["members", "rows", "targets"]}.get(array.ndim)
    summing = summing_axes(array, logarithms=kind == "logits")
    if array.ndim != 3 or len(summing) > 1:
        return None
    axes = ["members", "rows"]
    axes.insert(summing[0] if summing else 2, "classes")
    return axes


def _may_be_rows(array: np.ndarray, first: int, second: int, kind: str) -> bool:
    """Members come first by convention. They are also fewer than the rows, and differ less from each other."""
    lengths = [array.shape[first]] if kind == "probabilities" else np.delete(array.shape, second)
    values = np.nan_to_num(sample(array), posinf=0, neginf=0)
    varies_more = array.shape[second] > 1 and values.var(first).mean() > 2 * values.var(second).mean()
    return array.shape[second] <= max(lengths) or bool(varies_more)


def _with_more_rows(axes: list[str], count: int) -> list[str]:
    place = axes.index("rows")
    return axes[:place] + ["rows"] * (count - len(axes)) + axes[place:]
