"""Converting between floats and the quantized dtypes, which are integers spread over a range."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework.dtypes import BFLOAT16, BY_NAME, FLOAT32, Array, DType
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.math.precision import require
from zrt.kernels.nn.operands import check_shape
from zrt.kernels.registry import kernel

_QUANTIZED = frozenset(
    BY_NAME[f"q{name}"] for name in ("int8", "uint8", "int16", "uint16", "int32")
)
_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
_RANGE = ["min_range: float32", "max_range: float32"]
_SMALLEST, _LARGEST = np.finfo(FLOAT32).tiny, np.finfo(FLOAT32).max
_LARGEST_FLOAT_IN_INT32 = 2**31 - 128


def _limits(dtype: DType, mode: str, narrow_range: bool) -> tuple[int, int]:
    require(dtype, _QUANTIZED)
    if mode not in _MODES:
        raise InvalidArgumentError(f"Attr 'mode' must be one of {_MODES}, not {mode!r}.")
    limits = np.iinfo(dtype[0])
    return limits.min + (narrow_range and mode == "SCALED"), limits.max


def _ends(values: Array, low: Array, high: Array, axis: int, mode: str) -> tuple[Array, Array]:
    """The ends of the range, shaped to broadcast against the values."""
    if not -1 <= axis < values.ndim:
        raise InvalidArgumentError(f"Attr 'axis' is {axis}, but the input has rank {values.ndim}.")
    if axis == -1:
        if not low.size == high.size == 1:
            raise InvalidArgumentError("With no axis, min_range and max_range hold one value each.")
        return low.reshape(()), high.reshape(())
    check_shape("min_range", low, (values.shape[axis],))
    check_shape("max_range", high, (values.shape[axis],))
    if mode == "MIN_FIRST":
        raise UnimplementedError("Mode MIN_FIRST takes no axis.")
    shape = (-1,) + (1,) * (values.ndim - axis - 1)
    return low.reshape(shape), high.reshape(shape)


def _round_away(values: Any) -> Any:
    fraction, whole = np.modf(values)
    return whole + np.trunc(2 * fraction)


@kernel(
    "QuantizeV2",
    inputs=["input: float32", *_RANGE],
    outputs=["output: T", "output_min: float32", "output_max: float32"],
)
def quantize(
    values: Array,
    min_range: Array,
    max_range: Array,
    *,
    T: DType,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> tuple[Array, Array, Array]:
    first, last = _limits(T, mode, narrow_range)
    if round_mode != "HALF_AWAY_FROM_ZERO" and (round_mode, mode) != ("HALF_TO_EVEN", "SCALED"):
        raise InvalidArgumentError(f"Attr 'round_mode' cannot be {round_mode!r} in mode {mode}.")
    low, high = _ends(values, min_range, max_range, axis, mode)
    if (high < low).any():
        raise InvalidArgumentError("max_range must not be less than min_range.")
    least_width = np.maximum(np.maximum(abs(low), abs(high)), 1) * ensure_minimum_range
    low = np.minimum(low, 0)
    high = np.maximum(np.maximum(high, low + least_width), 0)
    scale = ((last - first) / (high - low).astype(float)).astype(FLOAT32)
    if mode == "SCALED":
        scale = np.minimum(
            np.where(first * low > 0, first / low, _LARGEST),
            np.where(last * high > 0, last / high, _LARGEST),
        )
        low, high = first / scale, last / scale
        low = np.where(abs(low) < _SMALLEST, 0, low)  # TensorFlow flushes denormals to zero
        scaled = np.clip(values, low, high) * scale
        levels = np.rint(scaled) if round_mode == "HALF_TO_EVEN" else _round_away(scaled)
    elif mode == "MIN_FIRST":
        levels = _round_away(values * scale) - (_round_away(low * scale) - first)
        last = min(last, _LARGEST_FLOAT_IN_INT32)
    else:
        scaled = (np.clip(values, low, high) - low) * scale
        levels = _round_away(scaled + first) if first else np.trunc(scaled + 0.5)
    # The top of a qint32 range rounds to 2**31. TensorFlow lets that wrap to the lowest value.
    result = np.array(np.clip(levels.astype(float), np.iinfo(T[0]).min, last), T[0]).view(T)
    shape = () if axis == -1 else (-1,)
    return result, low.reshape(shape), high.reshape(shape)


@kernel("Dequantize", inputs=["input: T", *_RANGE], outputs=["output: dtype"])
def dequantize(
    quantized: Array,
    min_range: Array,
    max_range: Array,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT32,
) -> Array:
    require(dtype, {FLOAT32, BFLOAT16} if mode == "MIN_COMBINED" else {FLOAT32})
    first, last = _limits(quantized.dtype, mode, narrow_range)
    low, high = _ends(quantized, min_range, max_range, axis, mode)
    levels = np.asarray(quantized).view(quantized.dtype[0]).astype(FLOAT32)
    step = (high - low) / (last - first)
    if mode == "SCALED":
        values = levels * (np.maximum(low / first, high / last) if first < 0 else high / last)
    elif mode == "MIN_FIRST":
        start = np.where(step == 0, low, _round_away(low / step) * step)
        values = start - first * step + levels * step
    else:
        values = (levels - first) * step + low
    return np.asarray(values, dtype)
