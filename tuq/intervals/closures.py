"""The arrays and floats that a function can name, as Python holds them. A trace shows some only after rounding."""

import gc
import inspect
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_LIBRARIES = {"builtins", "functools", "typing", "jax", "jaxlib", "numpy", "flax", "numpyro", "tuq"}
_MOST = 100_000  # Objects to look at, nearest first.


def within_reach(f: Callable[..., Any]) -> list[np.ndarray]:
    """The NumPy arrays and floats in the code, closure, globals and attributes of ``f``, and in theirs."""
    reached: list[Any] = [f]
    seen, found = {id(f)}, []
    for item in reached:
        if isinstance(item, np.ndarray | float):
            found.append(np.asarray(item))
        elif len(reached) < _MOST and not isinstance(item, types.ModuleType | type | jax.Array):
            new = {id(part): part for part in _parts(item) if id(part) not in seen}
            seen.update(new)
            reached += new.values()
    return found


def _parts(item: Any) -> list[Any]:
    if callable(item) and (inner := inspect.getattr_static(item, "__wrapped__", None)) is not None:
        # Past a wrapper's own numbers lie the caches of the library that made it.
        own = gc.get_referents(*item.__closure__ or ()) if isinstance(item, types.FunctionType) else []
        return [inner, *(number for number in own if isinstance(number, np.ndarray | float))]
    if not isinstance(item, types.FunctionType):
        classes = [base for base in type(item).__mro__ if _is_users(base)]
        return [*gc.get_referents(item), *(member for base in classes for member in vars(base).values())]
    codes = [item.__code__] if _is_users(item) else []
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    names = {name for code in codes for name in code.co_names}
    named = [item.__globals__.get(name) for name in names]
    scopes = [vars(scope) for scope in named if isinstance(scope, types.ModuleType | type) and _is_users(scope)]
    named += [scope.get(name) for scope in scopes for name in names]
    return [item.__closure__, item.__defaults__, item.__kwdefaults__, *named, *(code.co_consts for code in codes)]


def _is_users(item: Any) -> bool:
    module = item.__name__ if isinstance(item, types.ModuleType) else item.__module__
    return str(module).partition(".")[0] not in _LIBRARIES
