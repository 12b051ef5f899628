"""numpy's ufuncs. numpy picks the loop; a rule builds it from operands already cast for it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import BOOL, FLOAT64, INT64
from zrt.graph.array_methods import implements, is_weak
from zrt.graph.arrays.promotion import operand, ordered, promotion_type, widened
from zrt.graph.graph import Symbolic, Tensor
from zrt.graph.nodes import as_tensor, cast, each
from zrt.graph.origins import unsupported

Rule = Callable[..., Any]

_RULES: dict[np.ufunc, Rule] = {}
_COMPARISONS: dict[np.ufunc, str] = {
    np.less: "Less",
    np.less_equal: "LessEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterEqual",
    np.equal: "Equal",
    np.not_equal: "NotEqual",
}
_STRING_OPS: dict[np.ufunc, str] = {np.add: "Add", np.equal: "Equal", np.not_equal: "NotEqual"}


def apply(ufunc: np.ufunc, *args: Any, dtype: Any = None) -> Any:
    operands = [operand(arg) for arg in args]
    types = [promotion_type(value) for value in operands]
    if all(map(is_weak, operands)):
        types = [np.dtype(kind) for kind in types]
    if any(kind is dtypes.STRING for kind in types):
        if ufunc not in _STRING_OPS:
            raise unsupported("Arithmetic on strings")
        return each(_STRING_OPS[ufunc], *operands)
    if ufunc in _COMPARISONS and all(np.dtype(kind).kind in "iu" for kind in types):
        return _compare_integers(ufunc, *operands)
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    signature = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    loop = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), signature=signature)
    result = _RULES[ufunc](*map(as_tensor, operands, loop))
    if ufunc.nout == 1:
        return cast(result, loop[-1])
    return tuple(map(cast, result, loop[ufunc.nin :]))


def rule(*ufuncs: np.ufunc) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for ufunc in ufuncs:
            _RULES[ufunc] = function
            implements(ufunc)(functools.partial(apply, ufunc))
        return function

    return register


def select(condition: Tensor, yes: Any, no: Any) -> Tensor:
    """`where`, for a tensor and a number or another tensor of its dtype."""
    dtype = (yes if isinstance(yes, Tensor) else no).dtype
    return each("SelectV2", condition, as_tensor(yes, dtype), as_tensor(no, dtype))


def _compare_integers(ufunc: np.ufunc, x: Any, y: Any) -> Tensor:
    """numpy compares integers by value, even those that no one dtype holds."""
    op = _COMPARISONS[ufunc]
    for number, other in (x, y), (y, x):
        if type(number) is not int:
            continue
        limits = np.iinfo(other.dtype)
        if limits.min <= number <= limits.max:
            return each(op, as_tensor(x, other.dtype), as_tensor(y, other.dtype))
        answer = ufunc(0, number) if number is y else ufunc(number, 0)
        return each("Equal" if answer else "NotEqual", other, other)
    x, y = as_tensor(x), as_tensor(y)
    common = np.result_type(x.dtype, y.dtype)
    if common.kind != "f":
        return each(op, cast(x, common), cast(y, common))
    signed, answer = (x, ufunc(-1, 0)) if x.dtype.kind == "i" else (y, ufunc(0, -1))
    unsigned = np.dtype(np.uint64)
    return select(signed < 0, answer, each(op, cast(x, unsigned), cast(y, unsigned)))


def _by_kind(default: Rule | str, **special: Rule | str) -> Rule:
    """A rule that picks an op, or another rule, by the letter of the operands' kind."""

    def choose(*tensors: Tensor) -> Any:
        chosen = special.get(tensors[0].dtype.kind, default)
        return each(chosen, *tensors) if isinstance(chosen, str) else chosen(*tensors)

    return choose


def _in_order(op: str) -> Rule:
    return lambda x, y: each(op, ordered(x), ordered(y))


def _same(x: Tensor) -> Tensor:
    return x


def _always(x: Tensor) -> Tensor:
    return each("Equal", x, x)  # for dtypes that have no NaN


def _never(x: Tensor) -> Tensor:
    return each("NotEqual", x, x)


def part(op: str, z: Tensor) -> Tensor:
    """An op from complex to real."""
    return each(op, z, Tout=np.finfo(z.dtype).dtype)


def join(real: Tensor, imag: Tensor) -> Tensor:
    return each("Complex", real, imag, Tout=np.result_type(real.dtype, np.complex64))


def _on_parts(op: str, combine: Rule) -> Rule:
    return lambda z: combine(each(op, part("Real", z)), each(op, part("Imag", z)))


def _rounding(real: Rule | str) -> Rule:
    return _by_kind(real, b=_same, i=_same, u=_same)


def _is_negative(x: Tensor) -> Tensor:
    """True for -0.0 too."""
    return each("Bitcast", x, type=np.dtype(f"i{x.dtype.itemsize}")) < 0


def _copysign(x: Tensor, y: Tensor) -> Tensor:
    magnitude = abs(x)
    return select(_is_negative(y), -magnitude, magnitude)


def _trunc(x: Tensor) -> Tensor:
    return select(x < 0, each("Ceil", x), each("Floor", x))


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = _trunc(x)
    return _copysign(select(each("IsInf", x), 0, x - whole), x), whole


def _integer_division(op: str) -> Rule:
    """By zero, numpy gives zero where TensorFlow fails."""

    def divide(x: Tensor, y: Tensor) -> Tensor:
        if y.op.type == "Const" and y.op._node.attrs["value"].all():
            return each(op, x, y)
        by_zero = y == 0
        return select(by_zero, 0, each(op, x, select(by_zero, 1, y)))

    return divide


def _float_floor_divide(x: Tensor, y: Tensor) -> Tensor:
    """Not floor(x / y), which rounds first: 1 // 0.1 is 9."""
    x, y = widened(x), widened(y)
    rest, plain = each("Mod", x, y), x / y
    quotient = (x - rest) / y
    quotient = select((rest != 0) & ((y < 0) != (rest < 0)), quotient - 1, quotient)
    whole = each("Floor", quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    signed_zero = _copysign(as_tensor(0, x.dtype), plain)
    return select(y == 0, plain, select(quotient == 0, signed_zero, whole))


def _float_remainder(x: Tensor, y: Tensor) -> Tensor:
    return _copysign(each("FloorMod", x, y), y)


def _signed_fmod(x: Tensor, y: Tensor) -> Tensor:
    rest = x % y
    return select((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _unsigned_power(x: Tensor, y: Tensor) -> Tensor:
    if y.dtype.itemsize == INT64.itemsize:  # powers modulo 2**64 repeat with a period of 2**62
        y = select(y >= 2**63, y % 2**62 + 2**62, y)
    return each("Pow", cast(x, INT64), cast(y, INT64))


def _shift(op: str) -> Rule:
    """TensorFlow clamps the distance, where numpy shifts every bit out."""

    def shift(x: Tensor, y: Tensor) -> Tensor:
        bits = 8 * x.dtype.itemsize
        keeps_sign = op == "RightShift" and x.dtype.kind == "i"
        emptied = each(op, x, np.array(bits - 1, x.dtype)) if keeps_sign else 0
        return select((y < 0) | (y >= bits), emptied, each(op, x, y))

    return shift


def _logarithm(base: int) -> Rule:
    """Exact for the powers of the base."""

    def logarithm(x: Tensor) -> Tensor:
        result = each("Log", cast(x, np.result_type(x.dtype, FLOAT64))) / math.log(base)
        if x.dtype != FLOAT64:
            return result  # rounding to the narrower dtype does it
        whole = each("Rint", result)
        return select(base**whole == x, whole, result)

    return logarithm


def _cbrt(x: Tensor) -> Tensor:
    wide = cast(x, FLOAT64)
    root = _copysign(abs(wide) ** (1 / 3), wide)
    whole = each("Rint", root)
    return select(whole * whole * whole == wide, whole, root)


def _logaddexp(x: Tensor, y: Tensor, scale: float = 1.0) -> Tensor:
    x, y = widened(x), widened(y)
    gap = select(x == y, 0, abs(x - y))  # equal infinities would give NaN
    return each("Maximum", x, y) + each("Log1p", each("Exp", gap * -scale)) / scale


def _ignoring_nan(op: str) -> Rule:
    return lambda x, y: select(x != x, y, select(y != y, x, cast(_in_order(op)(x, y), x.dtype)))


def _logical(op: str) -> Rule:
    return lambda *tensors: each(op, *(cast(tensor, BOOL) for tensor in tensors))


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return select(x == 0, at_zero, select(x != x, x, cast(x > 0, x.dtype)))


_DIRECT: dict[np.ufunc, str] = {
    np.subtract: "Sub",
    np.divide: "RealDiv",
    np.square: "Square",
    np.sqrt: "Sqrt",
    np.fabs: "Abs",
    np.exp: "Exp",
    np.expm1: "Expm1",
    np.log: "Log",
    np.log1p: "Log1p",
    np.sin: "Sin",
    np.cos: "Cos",
    np.tan: "Tan",
    np.arcsin: "Asin",
    np.arccos: "Acos",
    np.arctan: "Atan",
    np.arctan2: "Atan2",
    np.sinh: "Sinh",
    np.cosh: "Cosh",
    np.tanh: "Tanh",
    np.arcsinh: "Asinh",
    np.arccosh: "Acosh",
    np.arctanh: "Atanh",
    np.equal: "Equal",
    np.not_equal: "NotEqual",
}
_floor_div, _floor_mod = _integer_division("FloorDiv"), _integer_division("FloorMod")
_COMPOSED: dict[np.ufunc, Rule] = {
    np.add: _by_kind("AddV2", b="LogicalOr"),
    np.multiply: _by_kind("Mul", b="LogicalAnd"),
    np.floor_divide: _by_kind(_float_floor_divide, i=_floor_div, u=_floor_div),
    np.remainder: _by_kind(_float_remainder, i=_floor_mod, u=_floor_mod),
    np.fmod: _by_kind(
        lambda x, y: each("Mod", widened(x), widened(y)), i=_signed_fmod, u=_floor_mod
    ),
    np.divmod: lambda x, y: (x // y, x % y),
    np.modf: _modf,
    np.power: _by_kind("Pow", u=_unsigned_power),
    np.float_power: _by_kind("Pow"),
    np.reciprocal: _by_kind(
        "Reciprocal", i=lambda x: select(abs(x) == 1, x, 0), u=lambda x: x == 1
    ),
    np.negative: _by_kind("Neg", u=lambda x: 0 - x),
    np.positive: _same,
    np.absolute: _by_kind("Abs", b=_same, u=_same, c=lambda z: part("ComplexAbs", z)),
    np.sign: _by_kind("Sign", u=lambda x: x != 0),
    np.conjugate: _by_kind(_same, c="Conj"),
    np.signbit: _is_negative,
    np.copysign: _copysign,
    np.heaviside: _heaviside,
    np.floor: _rounding("Floor"),
    np.ceil: _rounding("Ceil"),
    np.trunc: _rounding(_trunc),
    np.rint: _by_kind(lambda x: each("Rint", widened(x)), c=_on_parts("Rint", join)),
    np.cbrt: _cbrt,
    np.exp2: lambda x: 2**x,
    np.log2: _logarithm(2),
    np.log10: _logarithm(10),
    np.logaddexp: _logaddexp,
    np.logaddexp2: lambda x, y: _logaddexp(x, y, math.log(2)),
    np.hypot: lambda x, y: part("ComplexAbs", join(widened(x), widened(y))),
    **dict.fromkeys([np.deg2rad, np.radians], lambda x: widened(x) * (math.pi / 180)),
    **dict.fromkeys([np.rad2deg, np.degrees], lambda x: widened(x) * (180 / math.pi)),
    np.maximum: _in_order("Maximum"),
    np.minimum: _in_order("Minimum"),
    np.fmax: _ignoring_nan("Maximum"),
    np.fmin: _ignoring_nan("Minimum"),
    np.isnan: _by_kind("IsNan", c=_on_parts("IsNan", operator.or_), **dict.fromkeys("biu", _never)),
    np.isinf: _by_kind("IsInf", c=_on_parts("IsInf", operator.or_), **dict.fromkeys("biu", _never)),
    np.isfinite: _by_kind(
        "IsFinite", c=_on_parts("IsFinite", operator.and_), **dict.fromkeys("biu", _always)
    ),
    np.logical_and: _logical("LogicalAnd"),
    np.logical_or: _logical("LogicalOr"),
    np.logical_xor: _logical("NotEqual"),
    np.logical_not: _logical("LogicalNot"),
    np.bitwise_and: _by_kind("BitwiseAnd", b="LogicalAnd"),
    np.bitwise_or: _by_kind("BitwiseOr", b="LogicalOr"),
    np.bitwise_xor: _by_kind("BitwiseXor", b="NotEqual"),
    np.invert: _by_kind("Invert", b="LogicalNot"),
    np.left_shift: _shift("LeftShift"),
    np.right_shift: _shift("RightShift"),
    **{ufunc: _in_order(op) for ufunc, op in _COMPARISONS.items()},
    **{ufunc: _by_kind(op) for ufunc, op in _DIRECT.items()},
}
for _ufunc, _rule in _COMPOSED.items():
    rule(_ufunc)(_rule)


@implements(operator.pow)
def power(x: Any, y: Any) -> Any:
    """`**`. On arrays, numpy computes the powers 2 and 0.5 as square and sqrt."""
    if isinstance(x, Symbolic) and type(y) is int and y == 2:
        return apply(np.square, x)
    if isinstance(x, Symbolic) and type(y) is float and y == 0.5 and x.dtype.kind in "fc":
        return apply(np.sqrt, x)
    return apply(np.power, x, y)
