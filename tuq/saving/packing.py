"""Models and states as JSON beside a list of arrays, and back. A file can name only what the registry has stored."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from typing import Any, NoReturn, TypeGuard

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from tuq.measures.conformal import Calibration
from tuq.models.model import NetworkModel
from tuq.models.registry import KINDS, MODELS, STORED, stored

_ACTIVATIONS = {
    name: getattr(nn, name)
    for name in ("celu", "elu", "gelu", "leaky_relu", "relu", "selu", "sigmoid", "silu", "softplus", "tanh")
}
# The fields of format 1's two classes that each kind of model does not have.
_UNUSED = {
    "variational": ("inference", "chains", "warmup", "samples", "tree_depth"),
    "nuts": ("inference", "prior_weight"),
    "box": ("design", "tightness"),
    "covering": ("design", "deviations", "waves"),
}

stored("calibration")(Calibration)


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
    if name := next((name for name, cls in STORED.items() if cls is type(value)), None):
        return {"class": name, "fields": {key: pack(item, arrays, own) for key, item in _fields(value).items()}}
    if name := next((name for name, function in _ACTIVATIONS.items() if function is value), None):
        return {"activation": name}
    own.append(value)
    return {"own": getattr(value, "__name__", type(value).__name__)}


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
            return _ACTIVATIONS[name]
        case {"own": name}:
            return _absent(field, name) if given is None else given
        case {"class": name, "fields": fields}:
            name, fields = _migrated(name, fields)
            parts = {key: getattr(given, key, None) for key in fields}
            parts |= {} if backbone is None else {"backbone": backbone}
            settings = {key: unpack(item, arrays, parts[key], backbone, key) for key, item in fields.items()}
            return _with_default_backbone(_stored_class(name)(**settings))
    return node


def _migrated(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A class of format 1 as format 2 has it. Any other stays as it is."""
    if name in ("bnn", "inn"):
        kind = fields["inference" if name == "bnn" else "design"]
        return f"{kind} {name}", {key: item for key, item in fields.items() if key not in _UNUSED[kind]}
    if name in ("members", "sampled", "boxed", "covered"):
        return name, {"correction" if key == "calibration" else key: item for key, item in fields.items()}
    return name, fields


def _stored_class(name: str) -> Any:
    """Import the registry's models until one has stored ``name``, starting with the model of that name."""
    code = {model: entry.code for model, entry in MODELS.items()}
    code |= {f"{kind} {model}": place for model, kinds in KINDS.items() for kind, place in kinds.items()}
    code |= {"linear posterior": "tuq.models.linear:bayesian_linear"}
    for model in sorted(code, key=lambda model: model != name):
        if name not in STORED:
            pkgutil.resolve_name(code[model])
    if name not in STORED:
        raise ValueError(f"it holds a {name!r}, which this version does not know: upgrade tuq")
    return STORED[name]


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
    return fields | {"backbone": value.network(1).backbone} if _has_default_backbone(value) else fields


def _has_default_backbone(value: Any) -> TypeGuard[NetworkModel]:
    return isinstance(value, NetworkModel) and value.default_is_backbone


def _with_default_backbone(value: Any) -> Any:
    if not _has_default_backbone(value):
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
