"""Raw arrays on their way into a model: their shapes, their values, and their precision."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tuq.core.checks import is_traced, require
from tuq.measures.mixtures import is_label
from tuq.models.tasks import Classification, Task

FEWEST_ROWS = 2


def numbers(values: Any, name: str) -> Any:
    """``values`` as an array of numbers: on the host and at full precision, unless it is traced."""
    if is_traced(values):
        return jnp.asarray(values)
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None


def checked_examples(task: Task, x: Any, y: Any, mask: Any) -> tuple[Any, Any, Any, Any]:
    """Return ``x``, ``y`` and ``mask`` as arrays, and whether the kept rows are sound. Others may hold anything."""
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


def finite(values: Any) -> Any:
    """Whether each value is finite at JAX's working precision."""
    return abs(values) <= np.float64(_precision().max) if values.dtype.kind == "f" else values == values


def origin_of(x: Any, mask: Any) -> Any:
    """What to subtract from columns, such as timestamps, that would lose their detail if rounded as they are."""
    dtype = _precision().dtype
    if is_traced(x, mask) or x.dtype == dtype or x.ndim > 2:
        return np.zeros(x.shape[1:], dtype)
    kept = x[mask].astype(float)
    return np.where(np.abs(kept[0]) > 1024 * np.ptp(kept, axis=0), kept[0], 0).astype(dtype)


def measured_from(origin: Any, x: Any) -> Array:
    """``x - origin`` at working precision, subtracted before rounding where that is possible."""
    if is_traced(origin, x) or not np.any(np.asarray(origin)):
        return jnp.asarray(x, float) - jax.lax.broadcast_to_rank(origin, x.ndim)
    return jnp.asarray(x.astype(float) - np.asarray(origin), float)


def _where_kept(kept: Any, valid: Any) -> Any:
    return valid | ~kept.reshape(-1, *[1] * (valid.ndim - 1))


def _precision() -> Any:
    return jnp.finfo(jax.dtypes.canonicalize_dtype(float))


def _require_resolution(y: np.ndarray) -> None:
    """Means and variances come out at working precision, which must be able to hold them."""
    precision, spread = _precision(), y.std(0)
    advice = f"for {precision.dtype} (shift or rescale y, or enable jax_enable_x64)"
    in_range = (spread > 1e4 * float(precision.tiny) ** 0.5) & (spread < 1e-2 * float(precision.max) ** 0.5)
    constant = np.ptp(y, axis=0) == 0
    require(constant | in_range, f"the variance of y must be in range {advice}", deviation=spread)
    resolved = spread > 4 * float(precision.eps) * np.abs(y.mean(0))
    require(constant | resolved, f"y must vary enough {advice}", deviation=spread, mean=y.mean(0))
