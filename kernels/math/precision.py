"""Classes of dtypes, and the wider types in which 16-bit floats are computed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import ml_dtypes
import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError

Types = frozenset[DType]

HALVES: Types = frozenset({dtypes.FLOAT16, dtypes.BFLOAT16})
FLOATS: Types = HALVES | {dtypes.FLOAT32, dtypes.FLOAT64}
COMPLEXES: Types = frozenset({dtypes.COMPLEX64, dtypes.COMPLEX128})
SIGNED: Types = frozenset(np.dtype(f"i{size}") for size in (1, 2, 4, 8))
INTEGERS: Types = SIGNED | {np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
UINT64: DType = np.dtype(np.uint64)
BOOLS: Types = frozenset({dtypes.BOOL})
STRINGS: Types = frozenset({dtypes.STRING})
INEXACT = FLOATS | COMPLEXES
REALS = FLOATS | INTEGERS
NUMBERS = REALS | COMPLEXES

SHORT_SUM = 1 << 12  # more float32 terms than this drift, if they are added one by one

float_info: Callable[[DType], Any] = ml_dtypes.finfo  # np.finfo does not know bfloat16


def widen(x: Any) -> Any:
    return x.astype(np.float32) if x.dtype in HALVES else x


def narrow(x: Any, dtype: DType) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def sum_dtype(dtype: DType, count: int) -> DType:
    """In which to add so many terms one by one."""
    return dtypes.FLOAT64 if dtype == dtypes.FLOAT32 and count > SHORT_SUM else dtype


def finite_extremes(dtype: DType) -> tuple[Any, Any]:
    limits = np.iinfo(dtype) if dtype in INTEGERS else float_info(dtype)
    return limits.min, limits.max


def unsupported(dtype: DType, supported: Collection[DType]) -> InvalidArgumentError:
    names = ", ".join(sorted(map(dtypes.name_of, supported)))
    return InvalidArgumentError(
        f"This op does not take {dtypes.name_of(dtype)}. Cast to one of: {names}."
    )


def require(dtype: DType, supported: Collection[DType]) -> None:
    if dtype not in supported:
        raise unsupported(dtype, supported)
