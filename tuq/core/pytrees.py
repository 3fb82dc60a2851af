"""Immutable values that pass through ``jit``, ``vmap`` and ``grad``."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Declare a field that is part of a value's structure, not one of its arrays."""
    return dataclasses.field(metadata={"static": True}, **options)


def assign(value: T, /, **fields: Any) -> T:
    """Set the fields of a frozen value. For constructors only."""
    vars(value).update(fields)
    return value


def unchecked(cls: type[T], /, **fields: Any) -> T:
    """Build a value from fields that are known to be valid, skipping its constructor."""
    return assign(object.__new__(cls), **fields)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
def pytree(cls: type[T]) -> type[T]:
    """Make ``cls`` a frozen dataclass and a pytree.

    JAX rebuilds values around placeholders, so rebuilding skips the constructor. A class can therefore check its
    arguments in an ``__init__`` of its own and store them with ``assign``.
    """
    frozen: Any = dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls))(cls)
    fixed = [field.name for field in dataclasses.fields(frozen) if field.metadata.get("static")]
    arrays = [field.name for field in dataclasses.fields(frozen) if field.name not in fixed]

    def flatten(value: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(value, name) for name in arrays], tuple(getattr(value, name) for name in fixed)

    def flatten_with_keys(value: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, structure = flatten(value)
        return list(zip(map(jax.tree_util.GetAttrKey, arrays), children, strict=True)), structure

    def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> T:
        return unchecked(frozen, **dict(zip(arrays + fixed, (*children, *structure), strict=True)))

    jax.tree_util.register_pytree_with_keys(frozen, flatten_with_keys, unflatten, flatten)
    return frozen
