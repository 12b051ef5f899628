"""Ops that round floats to the values that a quantized model could hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import widen
from zrt.kernels.nn.operands import check_shape, scalar
from zrt.kernels.registry import kernel


class Levels(NamedTuple):
    """Evenly spaced values over a range, which is nudged so that zero is one of them."""

    low: Any
    high: Any
    step: Any
    per_unit: Any
    unset: Any  # the range is [0, 0], as a variable's is before training

    @classmethod
    def of(cls, low: Any, high: Any, num_bits: int, narrow_range: bool) -> Levels:
        if not 2 <= num_bits <= 16:
            raise InvalidArgumentError(f"Attr 'num_bits' is {num_bits}; it must be from 2 to 16.")
        first, last = int(narrow_range), (1 << num_bits) - 1
        step = (high - low) / (last - first)
        zero = np.floor(np.clip(first - low / step, first, last) + 0.5)
        unset = (low == 0) & (high == 0)
        per_unit = (last - first) / (high - low)
        return cls((first - zero) * step, (last - zero) * step, step, per_unit, unset)

    def round(self, values: Array) -> Array:
        shifted = np.maximum(np.minimum(values, self.high), self.low) - self.low
        zero = np.floor(0.5 - self.low * self.per_unit)
        return np.where(self.unset, 0, np.floor(shifted * self.per_unit - zero + 0.5) * self.step)

    def gradients(self, gradient: Array, values: Array) -> tuple[Array, Array, Array]:
        """With respect to the values, and to each end of the range."""
        check_shape("gradients", gradient, values.shape)
        inside = (values >= self.low) & (values <= self.high) | self.unset
        axes = tuple(range(values.ndim - self.low.ndim))
        below, above = gradient * (values < self.low), gradient * (values > self.high)
        return gradient * inside, below.sum(axis=axes), above.sum(axis=axes)


def _declare_fake_quant_args(
    name: str, inputs: list[str], output: str, run: Callable[..., Array]
) -> None:
    @kernel(name, inputs=inputs, outputs=[output])
    def fake_quant(
        *operands: Array,
        min: float = -6.0,
        max: float = 6.0,
        num_bits: int = 8,
        narrow_range: bool = False,
    ) -> Any:
        if not min < max:
            raise InvalidArgumentError(f"Attr 'min' ({min}) must be less than 'max' ({max}).")
        return run(Levels.of(np.float32(min), np.float32(max), num_bits, narrow_range), *operands)


def _declare_fake_quant_vars(name: str, per_channel: bool) -> None:
    def levels(values: Array, low: Array, high: Array, num_bits: int, narrow_range: bool) -> Levels:
        for role, end in (("min", low), ("max", high)):
            check_shape(role, end, values.shape[-1:] if per_channel else ())
        return Levels.of(low, high, num_bits, narrow_range)

    inputs = ["inputs: float32", "min: float32", "max: float32"]

    @kernel(name, inputs=inputs, outputs=["outputs: float32"])
    def fake_quant(
        values: Array, low: Array, high: Array, *, num_bits: int = 8, narrow_range: bool = False
    ) -> Array:
        return levels(values, low, high, num_bits, narrow_range).round(values)

    @kernel(
        f"{name}Gradient",
        inputs=["gradients: float32", *inputs],
        outputs=[
            "backprops_wrt_input: float32",
            "backprop_wrt_min: float32",
            "backprop_wrt_max: float32",
        ],
    )
    def fake_quant_gradient(
        gradient: Array,
        values: Array,
        low: Array,
        high: Array,
        *,
        num_bits: int = 8,
        narrow_range: bool = False,
    ) -> tuple[Array, Array, Array]:
        return levels(values, low, high, num_bits, narrow_range).gradients(gradient, values)


_declare_fake_quant_args(
    "FakeQuantWithMinMaxArgs", ["inputs: float32"], "outputs: float32", Levels.round
)
_declare_fake_quant_args(
    "FakeQuantWithMinMaxArgsGradient",
    ["gradients: float32", "inputs: float32"],
    "backprops: float32",
    lambda levels, gradient, values: levels.gradients(gradient, values)[0],
)
_declare_fake_quant_vars("FakeQuantWithMinMaxVars", per_channel=False)
_declare_fake_quant_vars("FakeQuantWithMinMaxVarsPerChannel", per_channel=True)

_RANGED = ["input: T", "input_min: T", "input_max: T"]


@kernel("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", inputs=_RANGED, outputs=["output: T"])
def quantize_and_dequantize(
    values: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    if not 0 < num_bits < 63 - signed_input:
        raise InvalidArgumentError(f"num_bits is {num_bits}, which is out of range.")
    if round_mode not in ("HALF_TO_EVEN", "HALF_UP"):
        raise InvalidArgumentError(f"Attr 'round_mode' is {round_mode!r}, which is not known.")
    if not -1 <= axis < values.ndim:
        raise InvalidArgumentError(f"Attr 'axis' is {axis}, but the input has rank {values.ndim}.")
    wide = widen(values)
    others = tuple(index for index in range(values.ndim) if index != axis)
    if range_given:
        for role, end in (("input_min", low), ("input_max", high)):
            check_shape(role, end, () if axis == -1 else (values.shape[axis],))
        if not np.all(low <= high):
            raise InvalidArgumentError("input_min may not be greater than input_max.")
        low, high = np.expand_dims(widen(low), others), np.expand_dims(widen(high), others)
    else:
        low = wide.min(axis=others, keepdims=True, initial=np.inf)
        high = wide.max(axis=others, keepdims=True, initial=-np.inf)
    last = 2.0 ** (num_bits - signed_input) - 1
    first = -last - (not narrow_range) if signed_input else 0.0
    largest = np.finfo(wide.dtype).max
    from_low = np.where(first * low > 0, first / low, largest)
    from_high = np.where(last * high > 0, last / high, largest)
    low_decides = from_low < from_high
    step = np.where(low_decides, low / first, high / last)
    if range_given:
        wide = np.minimum(wide, np.where(low_decides, last * step, high))
        wide = np.maximum(wide, np.where(low_decides, low, first * step))
    scaled = wide * np.minimum(from_low, from_high)
    rounded = np.floor(scaled + 0.5) if round_mode == "HALF_UP" else np.rint(scaled)
    return np.asarray(rounded * step, values.dtype)


@kernel("QuantizeAndDequantizeV3", inputs=[*_RANGED, "num_bits: int32"], outputs=["output: T"])
def quantize_and_dequantize_v3(
    values: Array,
    low: Array,
    high: Array,
    num_bits: Array,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    return quantize_and_dequantize(
        values,
        low,
        high,
        signed_input=signed_input,
        num_bits=int(scalar("num_bits", num_bits)),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@kernel(
    "QuantizeAndDequantizeV4Grad",
    inputs=["gradients: T", *_RANGED],
    outputs=["input_backprop: T", "input_min_backprop: T", "input_max_backprop: T"],
)
def quantize_and_dequantize_gradient(
    gradient: Array, values: Array, low: Array, high: Array, *, axis: int = -1
) -> tuple[Array, Array, Array]:
    if not -1 <= axis < values.ndim:
        raise InvalidArgumentError(f"Attr 'axis' is {axis}, but the input has rank {values.ndim}.")
    check_shape("gradients", gradient, values.shape)
    for role, end in (("input_min", low), ("input_max", high)):
        check_shape(role, end, () if axis == -1 else (values.shape[axis],))
    others = tuple(index for index in range(values.ndim) if index != axis)
    inside = (values >= np.expand_dims(low, others)) & (values <= np.expand_dims(high, others))
    return gradient * inside.astype(gradient.dtype), np.zeros_like(low), np.zeros_like(high)
