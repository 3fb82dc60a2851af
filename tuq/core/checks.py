"""Checks on values: an error where the value is known, NaN where it is traced."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(*values: Any) -> bool:
    """Whether any leaf of ``values`` is being traced by ``jit``, ``vmap`` or ``grad``."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def numpy_for(*values: Any) -> Any:
    """``jax.numpy`` if any of ``values`` is traced, and else NumPy, which needs no compiling."""
    return jnp if is_traced(*values) else np


def is_broken(valid: Any) -> bool:
    """Whether ``valid`` is known to be false somewhere."""
    return not is_traced(valid) and not np.asarray(valid).all()


def require(valid: Any, rule: str, **shown: Any) -> None:
    """Raise ``ValueError`` at the first place where ``valid`` is known to be false.

    The message states ``rule``, the place, and each array of ``shown`` there. A traced ``valid`` cannot raise: pass it
    on to ``nan_unless``.

    >>> weights = np.array([0.5, -1.0])
    >>> require(weights >= 0, "weights must not be negative", weights=weights)
    Traceback (most recent call last):
    ValueError: weights must not be negative, but at index [1] weights = -1.0
    """
    if not is_broken(valid):
        return
    place = np.unravel_index(np.argmin(np.asarray(valid)), np.shape(valid))
    found = " and ".join(f"{name} = {_at(array, place, np.shape(valid))!s}" for name, array in shown.items())
    where = f"at index {[int(i) for i in place]} " if place else ""
    raise ValueError(f"{rule}, but {where}{found}" if found else f"{rule} {where}".strip())


@jax.jit(inline=True)
def nan_unless(valid: Any, value: Any) -> jax.Array:
    """Return ``value`` with NaN wherever ``valid`` is false. ``valid`` lines up with the leading axes."""
    trailing = (1,) * (jnp.ndim(value) - jnp.ndim(valid))
    return jnp.where(jnp.reshape(valid, jnp.shape(valid) + trailing), value, jnp.nan)


def _at(array: Any, place: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    with jax.ensure_compile_time_eval():
        known = jax.lax.stop_gradient(array) if is_traced(array) else array
    if is_traced(known):
        return "a traced value"
    return np.broadcast_to(np.asarray(known), shape + np.shape(known)[len(shape) :])[place]


def as_key(key: Any) -> Any:
    """A JAX key. A whole number is taken as its seed."""
    if isinstance(key, jax.Array | np.ndarray | np.integer | int):
        if np.ndim(key) == 0 and jnp.issubdtype(jnp.result_type(key), jnp.integer):
            return jax.random.key(key)
        is_raw = np.shape(key) == (2,) and jnp.result_type(key) == jnp.uint32
        if is_raw or (np.ndim(key) == 0 and jnp.issubdtype(jnp.result_type(key), jax.dtypes.prng_key)):
            return key
    found = f"an array of shape {key.shape}" if isinstance(key, jax.Array | np.ndarray) else f"a {type(key).__name__}"
    raise ValueError(f"key must be one key, such as jax.random.key(0), but is {found}")


def require_count(value: Any, name: str, least: int = 1) -> None:
    """Raise ``ValueError`` unless the setting ``name`` is a whole number of at least ``least``."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}")
