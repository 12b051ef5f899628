"""Batch normalization and local response normalization."""

from __future__ import annotations

import math

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import widen
from zrt.kernels.nn.operands import check_rank, check_shape
from zrt.kernels.nn.windows import Axis, Layout
from zrt.kernels.registry import kernel


def _layout(data_format: str, x: Array) -> Layout:
    # TensorFlow takes the rank from the tensor, and only the channels' place from the attr.
    channels_first = Layout.of(data_format, 5 if "D" in data_format else 4).channels_first
    return Layout(5 if x.ndim == 5 else 4, channels_first)


def _check_channels(x: Array, **vectors: Array) -> None:
    for name, vector in vectors.items():
        check_shape(name, vector, x.shape[-1:])


def _channel_sums(*factors: Array) -> Array:
    """The sum over each channel of the factors' product."""
    # Rows first, then in float64: one float32 sum over a whole batch would lose digits.
    rows = np.einsum(",".join(["...wc"] * len(factors)) + "->...c", *factors)
    sums: Array = rows.sum(axis=tuple(range(rows.ndim - 1)), dtype=np.float64)
    return sums.astype(rows.dtype)


def _statistics(kind: str, *names: str) -> list[str]:
    return [f"{name}: {kind}" for name in names]


def _batch_norm(name: str, kind: str, reserves: int) -> None:
    kept = [f"reserve_space_{index + 1}" for index in range(reserves)]

    @kernel(
        name,
        inputs=["x: T", *_statistics(kind, "scale", "offset", "mean", "variance")],
        outputs=["y: T", *_statistics(kind, "batch_mean", "batch_variance", *kept)],
    )
    def fused_batch_norm(
        x: Array,
        scale: Array,
        offset: Array,
        mean: Array,
        variance: Array,
        *,
        epsilon: float = 1e-4,
        exponential_avg_factor: float = 1.0,
        data_format: str = "NHWC",
        is_training: bool = True,
    ) -> tuple[Array, ...]:
        layout = _layout(data_format, x)
        wide = widen(layout.enter("x", x))
        _check_channels(wide, scale=scale, offset=offset)
        check_rank("mean", mean, 1)
        check_rank("variance", variance, 1)
        if not is_training or exponential_avg_factor != 1:
            _check_channels(wide, mean=mean, variance=variance)
        count = math.prod(wide.shape[:-1])
        used_mean = _channel_sums(wide) / count if is_training else widen(mean)
        y = wide - used_mean
        used_variance = _channel_sums(y, y) / count if is_training else widen(variance)
        y *= widen(scale) / np.sqrt(used_variance + epsilon)
        y += widen(offset)
        if is_training:
            unbiased = used_variance * (count / max(count - 1, 1))
            mean = _blend(mean, used_mean, exponential_avg_factor)
            variance = _blend(variance, unbiased, exponential_avg_factor)
        elif not count:
            mean = variance = np.full(len(scale), np.nan)
        statistics = (mean, variance, used_mean, used_variance, np.zeros(()))[: 2 + reserves]
        return (
            layout.leave(y).astype(x.dtype, copy=False),
            *[values.astype(scale.dtype, copy=False) for values in statistics],
        )

    @kernel(
        name.replace("Norm", "NormGrad"),
        inputs=[
            "y_backprop: T",
            "x: T",
            "scale: T" if kind == "T" else "scale: float32",
            *_statistics(kind, *kept),
        ],
        outputs=[
            "x_backprop: T",
            *_statistics(kind, "scale_backprop", "offset_backprop"),
            *_statistics(kind, f"reserve_space_{reserves + 1}", f"reserve_space_{reserves + 2}"),
        ],
    )
    def fused_batch_norm_grad(
        gradient: Array,
        x: Array,
        scale: Array,
        mean: Array,
        variance: Array,
        *unused: Array,
        epsilon: float = 1e-4,
        data_format: str = "NHWC",
        is_training: bool = True,
    ) -> tuple[Array, ...]:
        layout = _layout(data_format, x)
        check_shape("y_backprop", gradient, x.shape)
        wide, gradient = widen(layout.enter("x", x)), widen(layout.enter("y_backprop", gradient))
        _check_channels(wide, scale=scale, reserve_space_1=mean, reserve_space_2=variance)
        centered, inverse = wide - mean, 1 / np.sqrt(variance + epsilon)
        to_offset, to_scale = _channel_sums(gradient), _channel_sums(gradient, centered) * inverse
        if is_training:
            count = math.prod(wide.shape[:-1])
            gradient = gradient - to_offset / count - centered * (to_scale * inverse / count)
        to_x = layout.leave(gradient * (scale * inverse)).astype(x.dtype, copy=False)
        return to_x, to_scale, to_offset, scale[:0], scale[:0]


def _blend(old: Array, new: Array, factor: float) -> Array:
    return new if factor == 1 else (1 - factor) * widen(old) + factor * new


_batch_norm("FusedBatchNorm", "T", reserves=2)
_batch_norm("FusedBatchNormV2", "U", reserves=2)
_batch_norm("FusedBatchNormV3", "U", reserves=3)


@kernel(
    "BatchNormWithGlobalNormalization",
    inputs=["t: T", "m: T", "v: T", "beta: T", "gamma: T"],
    outputs=["result: T"],
)
def batch_norm_with_global_normalization(
    x: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    check_rank("t", x, 4)
    _check_channels(x, m=mean, v=variance, beta=beta, gamma=gamma)
    scale = 1 / np.sqrt(widen(variance) + variance_epsilon)
    if scale_after_normalization:
        scale *= widen(gamma)
    y: Array = (widen(x) - widen(mean)) * scale + widen(beta)
    return y.astype(x.dtype, copy=False)


def _neighbour_sums(values: Array, radius: int) -> Array:
    """For each channel, the sum over the channels at most `radius` away."""
    if radius < 0:
        raise InvalidArgumentError(f"Attr 'depth_radius' is {radius}; it may not be negative.")
    depth = values.shape[-1]
    sums = np.zeros_like(values)
    for _, outputs, inputs in Axis(depth, 2 * radius + 1, 1, 1, radius, depth).taps():
        sums[..., outputs] += values[..., inputs]
    return sums


@kernel("LRN", inputs=["input: T"], outputs=["output: T"])
def lrn(
    x: Array, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Array:
    check_rank("input", x, 4)
    wide = widen(x)
    y: Array = wide * (bias + alpha * _neighbour_sums(wide * wide, depth_radius)) ** -beta
    return y.astype(x.dtype, copy=False)


@kernel(
    "LRNGrad",
    inputs=["input_grads: T", "input_image: T", "output_image: T"],
    outputs=["output: T"],
)
def lrn_grad(
    gradient: Array,
    x: Array,
    y: Array,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Array:
    check_rank("input_image", x, 4)
    check_shape("input_grads", gradient, x.shape)
    check_shape("output_image", y, x.shape)
    wide, gradient = widen(x), widen(gradient)
    norm = bias + alpha * _neighbour_sums(wide * wide, depth_radius)
    through_norm = _neighbour_sums(gradient * widen(y) / norm, depth_radius)
    to_x: Array = gradient * norm**-beta - 2 * alpha * beta * wide * through_norm
    return to_x.astype(x.dtype, copy=False)
