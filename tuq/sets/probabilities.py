"""Probability vectors as users bring them: any array type, any precision, a little off from rounding."""

import contextlib
from collections.abc import Iterator
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tuq.core.checks import is_broken, nan_unless, require
from tuq.intervals.entry import as_given, nearest


@contextlib.contextmanager
def broadcasting() -> Iterator[None]:
    """A decorator for code that broadcasts across ranks by design, whatever ``jax_numpy_rank_promotion`` says.

    JAX traces custom derivative and batching rules after their caller has returned, so they need it too.
    """
    with jax.numpy_rank_promotion("allow"):
        yield


def as_array(values: Any, name: str, axes: int = 1) -> Any:
    """Return ``values`` as an array of at least ``axes`` axes, the last of which is not empty."""
    values = as_given(values)
    if values.dtype.kind in "SUc" or (values.dtype == object and not all(isinstance(x, Real) for x in values.flat)):
        raise ValueError(f"{name} must be an array of numbers, but is {values}")
    if values.ndim < axes or values.shape[-1] == 0:
        raise ValueError(f"{name} needs at least {axes} axes, the last one not empty, but has shape {values.shape}")
    return values


def as_members(values: Any, name: str) -> Any:
    """Return ``values`` as an array with members on its first axis and classes on its last."""
    values = as_array(values, name, axes=2)
    if len(values) == 0:
        raise ValueError(f"{name} needs at least one member on its first axis, but has shape {values.shape}")
    return values


def per_class(values: Any, name: str, classes: int) -> Any:
    """Return ``values`` as an array with one finite number for each class on its last axis."""
    values = as_array(values, name)
    if values.shape[-1] != classes:
        raise ValueError(f"{name} needs one value for each of {classes} classes, but has shape {values.shape}")
    require(abs(values) < float("inf"), f"{name} must be finite", **{name: values})
    return values


def as_event(values: Any, classes: int) -> Any:
    """Return ``values`` as an array with one boolean for each class on its last axis."""
    event = per_class(values, "event", classes)
    require((event == 0) | (event == 1), "event must hold one boolean per class", event=event)
    return event


def widen(values: Array) -> Array:
    """Convert to floats of at least single precision."""
    return values.astype(float if not jnp.issubdtype(values.dtype, jnp.floating) else jnp.result_type(values, "f4"))


def rounding(*arrays: Array) -> float:
    """How far rounding may take one probability, in the coarsest of the arrays' types and single precision."""
    types = [array.dtype for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    return 4 * max(float(jnp.finfo(dtype).eps) for dtype in [*types, jnp.float32])


def sum_tolerance(*arrays: Array) -> float:
    """How far a sum may miss 1. Half-precision rows pass even after they were converted to a wider type."""
    return max(rounding(*arrays), 1e-3)


def distributions(values: Any, name: str, stacked: bool = False) -> Float[Array, "*batch classes"]:
    """Check that each row of ``values`` is a distribution, and rescale it to sum to 1."""
    values = as_members(values, name) if stacked else as_array(values, name)
    rescaled, total, valid = _rescale(nearest(values))
    if is_broken(valid):
        known = np.asarray(jax.lax.stop_gradient(values), float)
        require(known >= -rounding(values), f"{name} must not be negative or NaN", **{name: values})
        require(valid, f"each row of {name} must sum to 1", sum=total)
    return rescaled


@jax.jit
def _rescale(values: Array) -> tuple[Array, Array, Bool[Array, "*batch"]]:
    wide = widen(values)
    wide = jnp.where(wide < 0, jnp.where(wide < -rounding(values), jnp.nan, 0), wide)
    total = wide.sum(-1)
    valid = jnp.abs(total - 1) <= sum_tolerance(values)
    # A row that misses 1 only in the sum's last digit keeps its values.
    kept = jax.lax.stop_gradient(jnp.where(jnp.abs(total - 1) <= 2 * jnp.finfo(wide.dtype).eps, total - 1, 0))
    return wide / nan_unless(valid, total - kept)[..., None], jax.lax.stop_gradient(total), valid


def entropy_terms(probabilities: Array) -> Array:
    """−p·log p for each element, with 0 at p = 0."""
    return probabilities * surprise(probabilities)


def surprise(probabilities: Array) -> Array:
    """−log p, held finite at p = 0."""
    return -jnp.log(jnp.maximum(probabilities, jnp.finfo(probabilities.dtype).tiny))


def chord_slope(start: Array, width: Array) -> Array:
    """The slope of −p·log p from ``start`` to ``start + width``, accurate however narrow the step."""
    ratio = jnp.clip(width / jnp.maximum(start, jnp.finfo(start.dtype).tiny), 1e-20, 1e20)
    return surprise(start + width) - jnp.log1p(ratio) / ratio


def weighted(weights: Float[Array, "*batch items"], values: Array) -> Array:
    """Σ weights[..., i] · values[..., i, :], at full precision on every device."""
    return jnp.einsum("...i,...ij->...j", weights, values.astype(weights.dtype), precision="highest")
