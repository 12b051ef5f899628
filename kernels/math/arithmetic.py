"""Elementwise arithmetic, rounding and bit operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import VARIANT, Array
from zrt.framework.errors import InternalError, InvalidArgumentError, OpError
from zrt.kernels.boxing import map_items
from zrt.kernels.math.elementwise import binary, define, same_shapes, unary, widened
from zrt.kernels.math.precision import (
    COMPLEXES,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    STRINGS,
    require,
)
from zrt.kernels.math.stages import LARGE, Stage, run_in_blocks
from zrt.kernels.registry import kernel

_LONG = 4096  # elements


def _check_divisor(x: Any, y: Any, error: type[OpError] = InvalidArgumentError) -> None:
    if not (y.all() if y.ndim else y) and x.size:
        raise error("Integer division by zero.")


def _floor_div_integers(x: Any, y: Any, out: Any = None) -> Any:
    _check_divisor(x, y)
    return x // y


def _floor_mod_integers(x: Any, y: Any, out: Any = None) -> Any:
    _check_divisor(x, y)
    return x % y


def _mod_integers(x: Any, y: Any, out: Any = None) -> Any:
    _check_divisor(x, y)
    return np.fmod(x, y, out=out)


def _div_integers(x: Any, y: Any, out: Any = None) -> Any:
    return (x - _mod_integers(x, y)) // y


def divide(x: Any, y: Any) -> Any:
    """As the Div op: integers round towards zero."""
    return _div_integers(x, y) if x.dtype in INTEGERS else x / y


def _truncating(formula: Callable[..., Any]) -> Callable[..., Any]:
    """TensorFlow gives a zero divisor another status code in its two Truncate ops."""

    def checked(x: Any, y: Any, out: Any = None) -> Any:
        _check_divisor(x, y, InternalError)
        return formula(x, y, out)

    return checked


def _floor_div(x: Any, y: Any, out: Any = None) -> Any:
    return np.floor(x / y, out=out)


def _truncate_div(x: Any, y: Any, out: Any = None) -> Any:
    return np.trunc(x / y, out=out)


def _floor_mod(x: Any, y: Any, out: Any = None) -> Any:
    # Unlike np.mod, this leaves a zero remainder with the sign of x.
    rest = np.fmod(x, y)
    return np.where((rest != 0) & ((y < 0) != (rest < 0)), rest + y, rest)


def _div_no_nan(x: Any, y: Any, out: Any = None) -> Any:
    return np.where(y == 0, 0, x / y)


def _mul_no_nan(x: Any, y: Any, out: Any = None) -> Any:
    return np.where(y == 0, 0, x * y)


def _xdivy(x: Any, y: Any, out: Any = None) -> Any:
    return np.where(x == 0, x, x / y)


def _pow(x: Any, y: Any, out: Any = None) -> Any:
    # GELU cubes its input, and np.power is very slow on negative bases.
    if not y.ndim and y == 3:
        return np.multiply(x * x, x, out=out)
    return np.power(x, y, out=out)


def _squared_difference(x: Any, y: Any, out: Any = None) -> Any:
    return np.square(np.subtract(x, y, out=out), out=out)


def _squared_distance(x: Any, y: Any, out: Any = None) -> Any:
    difference = x - y
    return (difference.real**2 + difference.imag**2).astype(x.dtype)


def maximum(x: Any, y: Any, out: Any = None) -> Any:
    if not (x.ndim or y.ndim):
        return x if x >= y or x != x else y
    if _is_long_and_scalar(x, y):
        return x.clip(y, np.inf, out)
    if _is_long_and_scalar(y, x):
        return y.clip(x, np.inf, out)
    return np.maximum(x, y, out=out)


def minimum(x: Any, y: Any, out: Any = None) -> Any:
    if not (x.ndim or y.ndim):
        return x if x <= y or x != x else y
    if _is_long_and_scalar(x, y):
        return x.clip(-np.inf, y, out)
    if _is_long_and_scalar(y, x):
        return y.clip(-np.inf, x, out)
    return np.minimum(x, y, out=out)


def _is_long_and_scalar(x: Any, y: Any) -> bool:
    """Against a scalar, numpy vectorises `clip`, but not `maximum` or `minimum`."""
    return bool(x.size > _LONG and not y.ndim and x.dtype.kind == "f")


def _unchanged(x: Any, out: Any = None) -> Any:
    return x


def _reciprocal(x: Any, out: Any = None) -> Any:
    return np.divide(1, x, out=out)


def _shift_count(y: Any) -> Any:
    return np.minimum(np.maximum(y, 0), 8 * y.itemsize - 1)


def _left_shift(x: Any, y: Any, out: Any = None) -> Any:
    return np.left_shift(x, _shift_count(y), out=out)


def _right_shift(x: Any, y: Any, out: Any = None) -> Any:
    return np.right_shift(x, _shift_count(y), out=out)


def _population_count(x: Any, out: Any = None) -> Any:
    return np.bitwise_count(x.view(f"u{x.itemsize}"))


binary("Add AddV2", {NUMBERS | STRINGS: np.add})
binary("Sub", {NUMBERS: np.subtract})
binary("Mul", {NUMBERS: np.multiply})
binary("Div RealDiv", {INEXACT: np.divide, INTEGERS: _div_integers})
binary("TruncateDiv", {FLOATS: _truncate_div, INTEGERS: _truncating(_div_integers)})
binary("FloorDiv", {FLOATS: _floor_div, INTEGERS: _floor_div_integers})
binary("Mod", {FLOATS: np.fmod, INTEGERS: _mod_integers})
binary("TruncateMod", {FLOATS: np.fmod, INTEGERS: _truncating(_mod_integers)})
binary("FloorMod", {**widened(FLOATS, _floor_mod), INTEGERS: _floor_mod_integers})
binary("DivNoNan", widened(INEXACT, _div_no_nan))
binary("MulNoNan", widened(INEXACT, _mul_no_nan))
binary("Xdivy", widened(INEXACT, _xdivy))
binary("Pow", {**widened(FLOATS, _pow), INTEGERS | COMPLEXES: np.power})
binary("SquaredDifference", {REALS: _squared_difference, COMPLEXES: _squared_distance})
binary("Maximum", {REALS: maximum})
binary("Minimum", {REALS: minimum})
binary("NextAfter", {FLOATS: np.nextafter}, "x1: T", "x2: T", "output: T")

unary("Neg", {NUMBERS: np.negative})
unary("Abs", {REALS: np.absolute})
unary("Sign", {NUMBERS: np.sign})
unary("Square", {NUMBERS: np.square})
unary("Reciprocal Inv", widened(INEXACT, _reciprocal))
unary("Floor", {FLOATS: np.floor})
unary("Ceil", {FLOATS: np.ceil})
unary("Rint Round", {FLOATS: np.rint, INTEGERS: _unchanged})

binary("BitwiseAnd", {INTEGERS: np.bitwise_and})
binary("BitwiseOr", {INTEGERS: np.bitwise_or})
binary("BitwiseXor", {INTEGERS: np.bitwise_xor})
binary("LeftShift", {INTEGERS: _left_shift})
binary("RightShift", {INTEGERS: _right_shift})
unary("Invert", {INTEGERS: np.invert})
unary("PopulationCount", {INTEGERS: _population_count}, y="y: uint8")


def _clip(x: Any, low: Any, high: Any, out: Any = None) -> Any:
    return maximum(minimum(x, high), low, out)


def _clip_parts(x: Any, low: Any, high: Any, out: Any = None) -> Any:
    return _clip(x.real, low.real, high.real) + 1j * _clip(x.imag, low.imag, high.imag)


def _check_bounds(shape: tuple[int, ...], *bounds: tuple[int, ...]) -> None:
    for bound in bounds:
        if bound not in ((), shape):
            raise InvalidArgumentError(
                f"A bound must be a scalar or have shape {list(shape)}, not {list(bound)}."
            )


_CLIP = define("ClipByValue", formulas={REALS: _clip, COMPLEXES: _clip_parts}, check=_check_bounds)


@kernel(
    "ClipByValue",
    inputs=["t: T", "clip_value_min: T", "clip_value_max: T"],
    outputs=["output: T"],
)
def clip_by_value(x: Array, low: Array, high: Array) -> Any:
    return _CLIP(x, low, high)


@kernel("AddN", "AccumulateNV2", inputs=["inputs: N * T"], outputs=["sum: T"])
def add_n(terms: Sequence[Array]) -> Any:
    first, *rest = terms
    if not rest:
        return first
    for term in rest:
        same_shapes(first.shape, term.shape)
    if first.dtype == VARIANT:
        return map_items(lambda item, *others: sum(others, item), *terms)
    require(first.dtype, NUMBERS)
    if first.size < LARGE:
        return sum(rest, first)
    count = len(terms)
    totals = [0, *range(count, 2 * count - 2)]
    stages = [Stage(np.add, (total, term), first.dtype) for term, total in enumerate(totals, 1)]
    return run_in_blocks(stages, terms, first.shape)
