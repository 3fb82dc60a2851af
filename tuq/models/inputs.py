"""Raw arrays and data frames on their way into a model: their names, shapes, values and precision."""

from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import is_traced, require
from tuq.core.outliers import FENCE, SAMPLE_ROWS, median_and_reach
from tuq.core.pytrees import pytree, static
from tuq.measures.mixtures import is_label
from tuq.models.registry import stored
from tuq.models.tasks import Classification, Task

FEWEST_ROWS = 2


@runtime_checkable
class _Frame(Protocol):
    """A data frame of pandas, Polars or the like."""

    columns: Any

    def __getitem__(self, names: Any) -> Any: ...


@runtime_checkable
class _Labelled(Protocol):
    """A frame or a series of pandas."""

    index: Any
    iloc: Any

    def __getitem__(self, labels: Any) -> Any: ...


@stored("column names")
@pytree
class ColumnNames:
    """The names of the columns of the data frame that a model was fitted to."""

    names: tuple[str, ...] = static()


def names_of(x: Any) -> ColumnNames | None:
    """The names of a data frame's columns, and None for an array."""
    return ColumnNames(tuple(map(str, x.columns))) if isinstance(x, _Frame) else None


def in_fitted_order(x: Any, fitted: ColumnNames | None) -> Any:
    """The ``fitted`` columns of a data frame, or of one row of it, by name. An array goes by place."""
    if fitted is None or not isinstance(x, _Frame | _Labelled):
        return x
    labels = list(x.columns if isinstance(x, _Frame) else x.index)
    if tuple(map(str, labels)) == fitted.names or (not isinstance(x, _Frame) and len(fitted.names) == 1):
        return x
    label_of = dict(zip(map(str, labels), labels, strict=True))
    if absent := [name for name in fitted.names if name not in label_of]:
        raise ValueError(f"x has no column {absent[0]!r}, which fit saw: give those columns, or an array")
    if len(label_of) < len(labels) or len(set(fitted.names)) < len(fitted.names):
        raise ValueError("x repeats a column's name, so its columns must be those that fit saw, in that order")
    return x[[label_of[name] for name in fitted.names]]


def numbers(values: Any, name: str) -> Any:
    """``values`` as an array of numbers: on the host and at full precision, unless it is traced."""
    if is_traced(values):
        return jnp.asarray(values)
    try:
        array = np.asarray(values.astype(float).filled(np.nan) if np.ma.is_masked(values) else values)
        if array.dtype.kind == "c":
            raise TypeError("these are complex")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None


def checked_examples(task: Task, x: Any, y: Any, mask: Any) -> tuple[Any, Any, Any, Any]:
    """Return ``x``, ``y`` and ``mask`` as arrays, and whether the kept rows are sound. Others may hold anything."""
    require_aligned(x, y=y, mask=mask)
    x, y = numbers(x, "x"), numbers(y, "y")
    classifying = isinstance(task, Classification)
    if not 1 <= y.ndim <= (1 if classifying else 2):
        raise ValueError(f"y must have shape (rows,){'' if classifying else ' or (rows, targets)'}, but has {y.shape}")
    if x.shape[:1] != y.shape[:1] or 0 in x.shape[1:] + y.shape[1:]:
        raise ValueError(f"x and y need the same rows, none of them empty, but have shapes {x.shape} and {y.shape}")
    mask = np.ones(len(x), bool) if mask is None else numbers(mask, "mask")
    if mask.shape != y.shape[:1]:
        raise ValueError(f"mask must have shape ({len(x)},), one flag per row, but has {mask.shape}")
    kept = mask != 0
    rules = [
        (~kept | (mask == 1), "mask must hold true or false", {"mask": mask}),
        (kept.sum() >= FEWEST_ROWS, f"fit needs at least {FEWEST_ROWS} rows", {"rows": kept.sum()}),
        (_where_kept(kept, finite(x)), "x must be finite", {"x": x}),
        (_where_kept(kept, finite(y)), "y must be finite", {"y": y}),
    ]
    sound = True
    for valid, rule, shown in rules:
        require(valid, rule, **shown)
        sound = sound & valid.all()
    if isinstance(task, Classification):
        sound = sound & is_label(y, task.num_classes, ignored=~kept).all()
    elif not is_traced(y, kept):
        _require_resolution(y[kept].astype(float))
    return x, y, kept, sound


def require_aligned(x: Any, **others: Any) -> None:
    """Rows are paired by place. Raise where pandas' row labels show that one side alone was reordered."""
    for name, other in others.items():
        if isinstance(x, _Labelled) and isinstance(other, _Labelled) and not x.index.equals(other.index):
            reordered = len(x.index) == len(other.index) and x.index.isin(other.index).all()
            require(
                not reordered, f"x and {name} must list their rows in one order: use {name}.loc[x.index], or arrays"
            )


def group_codes(groups: Any, rows: int, mask: Any) -> Any:
    """A whole number for each row's group. Under ``jit`` the groups must be such numbers already."""
    groups = jnp.asarray(groups) if is_traced(groups) else np.asarray(groups)
    if groups.shape != (rows,):
        raise ValueError(f"groups must have shape ({rows},), one entry per row, but has {groups.shape}")
    if is_traced(groups):
        if groups.dtype.kind not in "iu":
            raise ValueError(f"under jit, groups must be whole numbers, but have type {groups.dtype}")
        return groups
    codes = np.unique(groups.astype(str) if groups.dtype == object else groups, return_inverse=True)[1]
    if not is_traced(mask):
        kept = codes[np.asarray(mask)]
        require(kept.min() < kept.max(), "a split needs at least 2 groups", groups=1)
    return codes


def finite(values: Any) -> Any:
    """Whether each value is finite at JAX's working precision."""
    return abs(values) <= np.float64(_precision().max) if values.dtype.kind == "f" else values == values


def origin_of(x: Any, mask: Any) -> Any:
    """What to subtract from columns, such as timestamps, that would lose their detail if rounded as they are."""
    dtype = _precision().dtype
    if is_traced(x, mask) or x.dtype == dtype or x.ndim > 2:
        return np.zeros(x.shape[1:], dtype)
    kept = np.flatnonzero(mask)
    sample = x[kept[:: -(-len(kept) // SAMPLE_ROWS)]].astype(float)
    low, middle, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0, method="nearest")
    return np.where(np.abs(middle) > 1024 * (high - low), middle, 0).astype(dtype)


def measured_from(origin: Any, x: Any) -> Array:
    """``x - origin`` at working precision, subtracted before rounding where that is possible."""
    if is_traced(origin, x) or not np.any(np.asarray(origin)):
        return jnp.asarray(x, float) - jax.lax.broadcast_to_rank(origin, x.ndim)
    return jnp.asarray(x.astype(float) - np.asarray(origin), float)


def as_matrices(x: Any, y: Any, mask: Any) -> tuple[Any, Any, Any]:
    """``x`` and ``y`` flat in each row and at working precision, with ``mask``: all traced, or else all NumPy's."""
    if not is_traced(x, y, mask):
        x, y = (np.asarray(part, _precision().dtype).reshape(len(mask), -1) for part in (x, y))
        return x, y, np.asarray(mask)
    x, y = (jax.lax.stop_gradient(jnp.asarray(part, float)).reshape(len(mask), -1) for part in (x, y))
    return jax.lax.optimization_barrier((x, y, jnp.asarray(mask)))


def _where_kept(kept: Any, valid: Any) -> Any:
    return valid | ~kept.reshape(-1, *[1] * (valid.ndim - 1))


def _precision() -> Any:
    return jnp.finfo(jax.dtypes.canonicalize_dtype(float))


def _require_resolution(y: np.ndarray) -> None:
    """Means and variances come out at working precision, which must be able to hold them, wild values apart."""
    median, reach = median_and_reach(y[:: -(-len(y) // SAMPLE_ROWS)], True)
    y = np.where(np.abs(y - median) > FENCE * reach, median, y)
    precision, spread = _precision(), y.std(0)
    advice = f"for {precision.dtype} (shift or rescale y, or enable jax_enable_x64)"
    in_range = (spread > 1e4 * float(precision.tiny) ** 0.5) & (spread < 1e-2 * float(precision.max) ** 0.5)
    constant = np.ptp(y, axis=0) == 0
    require(constant | in_range, f"the variance of y must be in range {advice}", deviation=spread)
    resolved = spread > 4 * float(precision.eps) * np.abs(y.mean(0))
    require(constant | resolved, f"y must vary enough {advice}", deviation=spread, mean=y.mean(0))
