"""Conversions between dtypes, and the parts of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import UnimplementedError
from zrt.kernels.math.elementwise import define, unary
from zrt.kernels.math.precision import (
    BOOLS,
    COMPLEXES,
    INEXACT,
    NUMBERS,
    float_info,
    narrow,
    require,
)
from zrt.kernels.registry import kernel

_CASTABLE = NUMBERS | BOOLS
_PART: dict[str, Any] = {"inputs": ["input: T"], "outputs": ["output: Tout"]}


def _drop_low_bits(x: Any, target: DType) -> Any:
    """`x` without the mantissa bits that `target` lacks, so that converting does not round."""
    extra = float_info(x.dtype).nmant - float_info(target).nmant
    if extra <= 0:
        return x
    bits = np.ascontiguousarray(x).view(f"u{x.real.itemsize}")
    return np.where(np.isnan(x), x, (bits >> extra << extra).view(x.dtype).reshape(x.shape))


def _convert(x: Any, out: Any = None, *, DstT: DType, Truncate: bool) -> Any:
    if x.dtype.kind == "c" and DstT.kind != "c":
        x = x.real
    if Truncate and x.dtype in INEXACT and DstT in INEXACT:
        x = _drop_low_bits(x, DstT)
    if out is None:
        return x.astype(DstT)
    np.copyto(out, x, casting="unsafe")
    return out


_CAST = define("Cast", formulas={_CASTABLE: _convert}, attrs=("DstT", "Truncate"))


@kernel("Cast", inputs=["x: SrcT"], outputs=["y: DstT"])
def cast(x: Array, *, DstT: DType, Truncate: bool = False) -> Any:
    if x.dtype == DstT:
        return x
    if x.dtype not in _CASTABLE or DstT not in _CASTABLE:
        raise UnimplementedError(
            f"Cast {dtypes.name_of(x.dtype)} to {dtypes.name_of(DstT)} is not supported."
        )
    return _CAST(x, DstT=DstT, Truncate=Truncate)


@kernel("Complex", inputs=["real: T", "imag: T"], outputs=["out: Tout"])
def make_complex(real: Array, imag: Array, *, Tout: DType = dtypes.COMPLEX64) -> Array:
    require(Tout, COMPLEXES)
    result = np.empty(np.broadcast(real, imag).shape, Tout)
    result.real = real
    result.imag = imag
    return result


@kernel("Real", **_PART)
def real_part(z: Array, *, Tout: DType = dtypes.FLOAT32) -> Any:
    return narrow(z.real, Tout)


@kernel("Imag", **_PART)
def imaginary_part(z: Array, *, Tout: DType = dtypes.FLOAT32) -> Any:
    return narrow(z.imag, Tout)


@kernel("Angle", **_PART)
def angle(z: Array, *, Tout: DType = dtypes.FLOAT32) -> Any:
    return narrow(np.angle(z), Tout)


@kernel("ComplexAbs", inputs=["x: T"], outputs=["y: Tout"])
def complex_abs(z: Array, *, Tout: DType = dtypes.FLOAT32) -> Any:
    return narrow(abs(z), Tout)


unary("Conj", {COMPLEXES: np.conjugate}, "input: T", "output: T")
