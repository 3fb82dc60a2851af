"""The numbers that are written in a function, or that it closes over, as their author gave them.

By the time JAX has traced a function it has rounded them: 1 − 1e-8 reads 1. So the function is traced once more, in
64 bits, and each constant of the first trace stands for all those of the second that turn into it. The first trace
stays the one that is enclosed, since a function may act otherwise on other types.
"""

import collections
import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from tuq.intervals.bounds import Bounds
from tuq.intervals.closures import within_reach
from tuq.intervals.entry import has_subnormals, outward
from tuq.intervals.jaxprs import host_constants

_NARROW = {np.dtype(wide): np.dtype(narrow) for wide, narrow in (("f8", "f4"), ("i8", "i4"), ("u8", "u4"))}
Key = tuple[np.dtype, tuple[int, ...], bytes]


@dataclasses.dataclass(frozen=True, eq=False)
class Written:
    """Bounds, in floats, on what each constant of a trace stands for, where that is more than itself."""

    bounds: dict[Key, Bounds] = dataclasses.field(default_factory=dict)

    def get(self, constant: np.ndarray) -> Bounds | None:
        return self.bounds.get(key(constant)) if self.bounds else None

    @property
    def fingerprint(self) -> frozenset[Any]:
        """Equal for tables that are equal."""
        return frozenset((name, key(box.lower), key(box.upper)) for name, box in self.bounds.items())


def key(array: Any) -> Key:
    """What tells one constant from another."""
    return array.dtype, array.shape, array.tobytes()


def trace(f: Callable[..., Any], *examples: Any) -> tuple[Any, Any, Written]:
    """The jaxpr of ``f`` for arrays like ``examples``, the shapes of its results, and what its constants stand for."""
    try:
        program, results = jax.make_jaxpr(f, return_shape=True)(*examples)
    except OverflowError as error:
        raise ValueError(f"f holds an integer that is too large for JAX; write it as a float ({error})") from None
    narrow = [constant for constant in host_constants(program) if constant.dtype in _NARROW.values()]
    # JAX remembers what it has made of a NumPy array while a trace holds that. So the 32-bit trace comes first, and
    # outlives the other: the user's arrays must not be remembered in 64 bits.
    return program, results, _matched(narrow, _in_64_bits(f, examples) or narrow, f) if narrow else Written()


def rounding_to(constant: np.ndarray) -> Bounds:
    """Bounds on all the reals that round to a float. An infinity is taken at its word."""
    with np.errstate(over="ignore", under="ignore"):
        below, above = (np.nextafter(constant, constant.dtype.type(way)) for way in (-np.inf, np.inf))
    below, above = (np.where(np.isinf(constant), constant, end) for end in (below, above))
    return Bounds(outward(below, constant.dtype).lower, outward(above, constant.dtype).upper)


def _in_64_bits(f: Callable[..., Any], examples: tuple[Any, ...]) -> list[np.ndarray]:
    """The constants of ``f`` with 64-bit types enabled: on float64 if it takes that, and none if it fails even so."""
    for floats in (np.float64, np.float32):

        def widen(leaf: Any, floats: Any = floats) -> Any:
            aval = jax.typeof(leaf)
            return jax.ShapeDtypeStruct(aval.shape, floats if aval.dtype == np.float32 else aval.dtype)

        wide = jax.tree.map(widen, examples)
        try:
            with jax.enable_x64(), warnings.catch_warnings(action="ignore"):
                return list(host_constants(jax.make_jaxpr(lambda *own: f(*own))(*wide)))
        except Exception:  # Whatever f raises where two types meet, as in a loop that starts from float32.
            continue
    return []


def _matched(narrow: list[np.ndarray], wide: list[np.ndarray], f: Callable[..., Any]) -> Written:
    counts, sources = collections.Counter(map(key, narrow)), collections.defaultdict(list)
    for constant in wide:
        sources[_narrowed(constant)].append(constant)
    unexplained = [name for name, count in counts.items() if count > len(sources[name])]
    for constant in wide:
        for name in _wrapped(constant, unexplained):
            sources[name] += jax.tree.leaves(rounding_to(constant))  # Float64 may have rounded it too.
    # What is 32-bit in both traces may have been rounded in both: a number that met a float32, or a remembered array.
    hidden = {key(x) for x in wide if x.dtype == np.float32 or (x.shape and x.dtype in _NARROW.values())} & set(counts)
    shapes, named = {shape for _, shape, _ in hidden}, set()
    for array in within_reach(f) if hidden else ():
        if array.shape in shapes and array.dtype.kind in "fiu":
            for number in (array,) if array.shape else (array, 1.0 - array):  # A probability has its complement.
                named.add(name := _narrowed(number))
                sources[name] += [number] if name in hidden else []
    found = {}
    for name, constant in {key(constant): constant for constant in narrow}.items():
        if name in named and constant.shape:  # The array itself, in place of what JAX remembers.
            meant = [x for x in sources[name] if x.dtype != constant.dtype]
        elif name in hidden and constant.dtype == np.float32:
            plain = np.isin(constant, (-1, 0, 1))  # Masks are made of these, and need them exact.
            meant = [*sources[name], *(np.where(plain, constant, x) for x in jax.tree.leaves(rounding_to(constant)))]
        else:
            meant = sources[name]
        flushed = constant.dtype == np.float32 and has_subnormals(constant)
        if flushed or not all(np.array_equal(x, constant, equal_nan=True) for x in meant):
            boxes = [outward(x, np.float32) for x in meant or [constant]]
            found[name] = Bounds(np.min([box.lower for box in boxes], 0), np.max([box.upper for box in boxes], 0))
    return Written(found)


def _narrowed(array: np.ndarray) -> Key:
    """The key of what JAX makes of an array."""
    with np.errstate(over="ignore", under="ignore"):
        return key(array.astype(_NARROW.get(array.dtype, array.dtype)))


def _wrapped(number: np.ndarray, names: Iterable[Key]) -> list[Key]:
    """The floats that ``number`` may have become, if it was a NumPy integer: those wrap around before all else."""
    if number.dtype != np.float64 or number.shape or not 2**31 <= abs(number) <= 2**64:
        return []
    floats = {name: float(np.frombuffer(name[2], name[0])[0]) for name in names if name[:2] == (np.float32, ())}
    slack = np.floor(np.spacing(abs(number)))
    left = [int(number) % 2**32 - shift for shift in (-(2**32), 0, 2**32)]
    return [name for name, x in floats.items() if any(abs(x - rest) <= abs(rest) * 2**-23 + slack for rest in left)]
