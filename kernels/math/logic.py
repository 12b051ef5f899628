"""Comparisons, boolean operations and selection."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.elementwise import binary, define, same_shapes, unary
from zrt.kernels.math.precision import BOOLS, FLOATS, INEXACT, NUMBERS, REALS, STRINGS
from zrt.kernels.registry import kernel

_LONG = 2048  # elements
_ANY_TYPE = NUMBERS | BOOLS | STRINGS
_COMPARISON: dict[str, Any] = {"inputs": ["x: T", "y: T"], "outputs": ["z: bool"]}
_SELECTION: dict[str, Any] = {
    "inputs": ["condition: bool", "t: T", "e: T"],
    "outputs": ["output: T"],
}

binary("Less", {REALS: np.less}, z="z: bool")
binary("LessEqual", {REALS: np.less_equal}, z="z: bool")
binary("Greater", {REALS: np.greater}, z="z: bool")
binary("GreaterEqual", {REALS: np.greater_equal}, z="z: bool")
binary("LogicalAnd", {BOOLS: np.bitwise_and}, "x: bool", "y: bool", "z: bool")
binary("LogicalOr", {BOOLS: np.bitwise_or}, "x: bool", "y: bool", "z: bool")
unary("LogicalNot", {BOOLS: np.invert}, "x: bool", "y: bool")
unary("IsNan", {FLOATS: np.isnan}, y="y: bool")
unary("IsInf", {FLOATS: np.isinf}, y="y: bool")
unary("IsFinite", {FLOATS: np.isfinite}, y="y: bool")


def _where(condition: Any, then: Any, otherwise: Any, out: Any = None) -> Any:
    if not (condition.ndim or then.ndim or otherwise.ndim):
        return then if condition else otherwise
    if condition.size < _LONG or then.dtype not in REALS:
        return np.where(condition, then, otherwise)
    # np.where branches on each element, which is ten times slower than this on a random mask.
    bits = np.dtype(f"u{then.itemsize}")
    base = otherwise.view(bits)
    chosen = (then.view(bits) ^ base) * condition
    chosen ^= base
    return chosen.view(then.dtype)


_EQUAL = define("Equal", formulas={_ANY_TYPE: np.equal})
_NOT_EQUAL = define("NotEqual", formulas={_ANY_TYPE: np.not_equal})
_SELECT = define("SelectV2", formulas={_ANY_TYPE: _where})


def _can_broadcast(x: Array, y: Array) -> bool:
    sizes = zip(reversed(x.shape), reversed(y.shape), strict=False)
    return all(a == b or 1 in (a, b) for a, b in sizes)


@kernel("Equal", **_COMPARISON)
def equal(x: Any, y: Any, *, incompatible_shape_error: bool = True) -> Any:
    if type(x) is type(y) is not ndarray:
        return x == y
    return _EQUAL(x, y) if incompatible_shape_error or _can_broadcast(x, y) else np.False_


@kernel("NotEqual", **_COMPARISON)
def not_equal(x: Any, y: Any, *, incompatible_shape_error: bool = True) -> Any:
    if type(x) is type(y) is not ndarray:
        return x != y
    return _NOT_EQUAL(x, y) if incompatible_shape_error or _can_broadcast(x, y) else np.True_


@kernel("ApproximateEqual", **_COMPARISON)
def approximate_equal(x: Array, y: Array, *, tolerance: float = 1e-5) -> Any:
    same_shapes(x.shape, y.shape)
    return abs(x - y) < (tolerance if x.dtype in INEXACT else int(tolerance))


@kernel("SelectV2", **_SELECTION)
def select_v2(condition: Array, then: Array, otherwise: Array) -> Any:
    return _SELECT(condition, then, otherwise)


@kernel("Select", **_SELECTION)
def select(condition: Array, then: Array, otherwise: Array) -> Any:
    """The condition is a scalar, chooses whole rows, or has the shape of the branches."""
    same_shapes(then.shape, otherwise.shape)
    if not condition.ndim:
        return then if condition else otherwise
    if condition.shape not in (then.shape, then.shape[:1]):
        raise InvalidArgumentError(
            f"A condition of shape {list(condition.shape)} cannot select from {list(then.shape)}."
        )
    padding = (1,) * (then.ndim - condition.ndim)
    return _SELECT(condition.reshape(condition.shape + padding), then, otherwise)
