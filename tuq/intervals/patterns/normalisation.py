"""Normalisation layers, which are bounded whatever their input: |zᵢ| ≤ √Σz², and √((n − 1)/n · Σz²) if Σz = 0."""

import math

import jax.numpy as jnp

from tuq.intervals.bounds import Bounds, clipped
from tuq.intervals.graph import Groups, Node, View
from tuq.intervals.rounding import is_float
from tuq.intervals.rules.arithmetic import multiply


def normalised(node: Node) -> Bounds | None:
    """Enclose z / √v, z · rsqrt(v) and z · (rsqrt(v) · scale), where v is at least a mean square of z."""
    if node.name not in ("mul", "div") or not is_float(node.value.dtype):
        return None
    first, second = View(node, node.shape).operands
    if node.name == "div":
        root = _without_guard(second)
        return _bounded(node.value, first, root) if root.name == "sqrt" else None
    for z, factor in ((first, second), (second, first)):
        if factor.name == "rsqrt":
            return _bounded(node.value, z, factor)
    if second.name == "mul" and second.node is node.operands[1] and second.operands[0].name == "rsqrt":
        factor_node, scale = second.node.operands
        unscaled = _bounded(multiply(node.operands[0].value, factor_node.value), first, second.operands[0])
        return None if unscaled is None else multiply(unscaled, scale.value)
    return None


def _bounded(natural: Bounds, z: View, root: View) -> Bounds | None:
    spread = _without_guard(root.operands[0])
    if z.name == "sub" and z.operands[1].node.constant == 0:  # Flax's RMS norm subtracts a mean of zero.
        z = z.operands[0]
    ratio = _largest_ratio(z, spread) if z.is_whole else None
    if ratio is None:
        return None
    bound = math.sqrt(ratio) * (1 + 4 * float(jnp.finfo(natural.dtype).eps))
    return clipped(natural, -bound, bound)


def _largest_ratio(z: View, spread: View) -> float | None:
    """The most that z² / spread can be, if ``spread`` is a mean square or a variance of z."""
    centred = _centred(z)
    if spread.name == "sub" and centred:  # mean(x²) − mean(x)²
        x, groups = centred
        squares, mean = _mean(spread.operands[0]), _squared(spread.operands[1])
        if squares and mean and _is_mean_of(mean, x, groups) and squares[1:] == (groups, groups.size):
            return groups.size - 1 if (base := _squared(squares[0])) and base.same_as(x) else None
    if (squares := _mean(spread)) is None or (base := _squared(squares[0])) is None:
        return None
    _, groups, divisor = squares
    twin = _centred(base)
    if centred and twin and centred[0].same_as(twin[0]) and centred[1] == twin[1] == groups:
        return divisor * (groups.size - 1) / groups.size
    return divisor if base.same_as(z) else None


def _without_guard(view: View) -> View:
    """v from v + ε or max(v, ε), neither of which is smaller."""
    if view.name in ("add", "max"):
        for inner, guard in (view.operands, view.operands[::-1]):
            if guard.node.constant is not None and guard.node.constant >= 0:
                return _without_guard(inner)
    return view


def _mean(view: View) -> tuple[View, Groups, float] | None:
    """The terms, groups and divisor of Σ terms / divisor."""
    divisor = 1.0
    if view.name == "div" and (view.operands[1].node.constant or 0) > 0:
        view, divisor = view.operands[0], view.operands[1].node.constant
    found = view.reduction("reduce_sum")
    return (*found, divisor) if found and found[0].is_whole else None


def _is_mean_of(view: View, x: View, groups: Groups) -> bool:
    mean = _mean(view)
    return mean is not None and mean[0].same_as(x) and mean[1:] == (groups, groups.size)


def _centred(view: View) -> tuple[View, Groups] | None:
    """x and its groups, from x − mean(x)."""
    if view.name != "sub":
        return None
    x, centre = view.operands
    mean = _mean(centre)
    return (x, mean[1]) if mean and _is_mean_of(centre, x, mean[1]) else None


def _squared(view: View) -> View | None:
    if view.name == "square" or (view.name == "integer_pow" and view.node.params["y"] == 2):
        return view.operands[0]
    return view.operands[0] if view.name == "mul" and view.operands[0].same_as(view.operands[1]) else None
