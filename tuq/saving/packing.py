"""Models and states as JSON beside a list of arrays, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from tuq.models.model import NetworkModel
from tuq.saving.vocabulary import name_of, named


def pack(value: Any, arrays: list[np.ndarray], own: list[Any]) -> Any:
    """``value`` as JSON. Its arrays are added to ``arrays``, and the parts that are not tuq's to ``own``."""
    if isinstance(value, jax.Array | np.ndarray | np.generic) and _holds_numbers(value):
        array = np.asarray(value)
        # NumPy's files know neither bfloat16 nor float8, and float32 holds both exactly.
        arrays.append(array.astype(np.float32) if array.dtype.kind == "V" else array)
        return {"array": len(arrays) - 1, "type": array.dtype.name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in (tuple, list):
        return {type(value).__name__: [pack(item, arrays, own) for item in value]}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: pack(item, arrays, own) for key, item in value.items()}}
    if (name := name_of(value)) is None:
        own.append(value)
        return {"own": getattr(value, "__name__", type(value).__name__)}
    if not isinstance(value, tuple) and not dataclasses.is_dataclass(value):
        return {"activation": name}
    return {"class": name, "fields": {key: pack(item, arrays, own) for key, item in _fields(value).items()}}


def unpack(node: Any, arrays: list[np.ndarray], given: Any = None, backbone: Any = None, field: str = "model") -> Any:
    """The value that was packed. The user's own parts come from the same place in ``given``, or ``backbone``."""
    match node:
        case {"array": number, "type": name}:
            array = arrays[number].astype(jnp.dtype(name), copy=False)
            return jnp.asarray(array) if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype else array
        case {"tuple": items} | {"list": items}:
            givens = given if isinstance(given, tuple | list) and len(given) == len(items) else [None] * len(items)
            values = [unpack(item, arrays, part, backbone, field) for item, part in zip(items, givens, strict=True)]
            return tuple(values) if "tuple" in node else values
        case {"dict": items}:
            return {key: unpack(item, arrays) for key, item in items.items()}
        case {"activation": name}:
            return named(name)
        case {"own": name}:
            return _absent(field, name) if given is None else given
        case {"class": name, "fields": fields}:
            parts = {key: getattr(given, key, None) for key in fields}
            parts |= {} if backbone is None else {"backbone": backbone}
            settings = {key: unpack(item, arrays, parts[key], backbone, key) for key, item in fields.items()}
            return _with_default_backbone(named(name)(**settings))
    return node


def _holds_numbers(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.number) or jnp.issubdtype(array.dtype, bool)


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    skipped = ("parent", "name") if isinstance(value, nn.Module) else ()
    fields = {
        field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name not in skipped
    }
    # A later version may have another default backbone, so the file spells it out.
    return fields | {"backbone": value.network(1).backbone} if isinstance(value, NetworkModel) else fields


def _with_default_backbone(value: Any) -> Any:
    if not isinstance(value, NetworkModel):
        return value
    plain = dataclasses.replace(value, backbone=None)
    return plain if plain.network(1).backbone == value.backbone else value


def _absent(field: str, name: str) -> optax.GradientTransformation:
    """Raise for a part that was not handed back. Predicting needs no optimiser, so that one raises only in training."""
    argument = "backbone" if field in ("backbone", "activation") else "model"

    def refuse(*_: Any) -> NoReturn:
        raise ValueError(
            f"it was saved with your own {field} ({name}): hand that back, as tuq.load(path, {argument}=...)"
        )

    return optax.GradientTransformation(refuse, refuse) if field == "optimizer" else refuse()
