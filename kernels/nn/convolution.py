"""Convolution ops and their gradients. The input gradient is also the transposed convolution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import widen
from zrt.kernels.nn.convolving import convolve, filter_gradient, input_gradient
from zrt.kernels.nn.operands import check_rank, check_shape, sizes_in
from zrt.kernels.nn.tiles import cut
from zrt.kernels.nn.windows import Layout, Motion, Window, output_shape
from zrt.kernels.registry import kernel


class Convolution(NamedTuple):
    """What a convolution's op and attrs say, and the three things that it can compute."""

    layout: Layout
    motion: Motion
    depthwise: bool

    @classmethod
    def of(
        cls,
        rank: int,
        data_format: str,
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int],
        dilations: Sequence[int],
        depthwise: bool = False,
    ) -> Convolution:
        layout = Layout.of(data_format, rank)
        motion = Motion.of(layout, strides, padding, explicit_paddings, dilations)
        return cls(layout, motion, depthwise)

    def fit(self, images: Sequence[int], filters: Sequence[int]) -> tuple[Window, tuple[int, ...]]:
        """The window for these shapes, and the filter's as [*window, group depth, outputs]."""
        *sizes, depth, outputs = filters
        channels = images[-1]
        if self.depthwise:
            fits, depth, outputs = depth == channels, 1, depth * outputs
        else:
            fits = 0 < depth <= channels and not (channels % depth or outputs % (channels // depth))
        if not fits:
            raise InvalidArgumentError(
                f"A filter of shape {list(filters)} does not fit an input of {channels} channels."
            )
        return self.motion.window(images[1:-1], sizes), (*sizes, depth, outputs)

    def forward(self, images: Array, filters: Array) -> Array:
        images = self.layout.enter("input", images)
        check_rank("filter", filters, self.layout.rank)
        window, grouped = self.fit(images.shape, filters.shape)
        result = convolve(widen(images), widen(filters).reshape(grouped), window)
        return self.layout.leave(result).astype(images.dtype, copy=False)

    def to_input(self, shape: Sequence[int], filters: Array, gradient: Array) -> Array:
        shape = self.layout.order("input_sizes", shape)
        check_rank("filter", filters, self.layout.rank)
        window, grouped = self.fit(shape, filters.shape)
        gradient = self._gradient(gradient, output_shape(shape[0], window, grouped[-1]))
        result = input_gradient(shape, widen(filters).reshape(grouped), gradient, window)
        return self.layout.leave(result).astype(filters.dtype, copy=False)

    def to_filter(self, images: Array, shape: Sequence[int], gradient: Array) -> Array:
        images = self.layout.enter("input", images)
        shape = Layout(self.layout.rank).order("filter_sizes", shape)
        window, grouped = self.fit(images.shape, shape)
        gradient = self._gradient(gradient, output_shape(len(images), window, grouped[-1]))
        result = filter_gradient(widen(images), grouped, gradient, window)
        return result.reshape(shape).astype(images.dtype, copy=False)

    def _gradient(self, gradient: Array, shape: tuple[int, ...]) -> Array:
        gradient = self.layout.enter("out_backprop", gradient)
        check_shape("out_backprop, channels last,", gradient, shape)
        return np.asarray(widen(gradient))

    def input_shape(self, sizes: Array, filters: Array, gradient: Array) -> Sequence[int]:
        """`input_sizes` may hold just the height and the width."""
        if self.layout.rank != 4 or sizes.shape != (2,):
            return sizes_in("input_sizes", sizes, self.layout.rank)
        batch, depth, spatial = len(gradient), filters.shape[2], sizes_in("input_sizes", sizes, 2)
        return (batch, depth, *spatial) if self.layout.channels_first else (batch, *spatial, depth)


def _declare(
    forward: str, to_input: str, to_filter: str, rank: int, depthwise: bool = False
) -> None:
    """Add a convolution and its two gradients, which all take the same attrs."""
    channels_last, undilated = "NHWC" if rank == 4 else "NDHWC", (1,) * rank
    sizes_type = "int32" if rank == 4 else "Tshape"

    def run_forward(conv: Convolution, images: Array, filters: Array) -> Array:
        return conv.forward(images, filters)

    def run_to_input(conv: Convolution, sizes: Array, filters: Array, gradient: Array) -> Array:
        return conv.to_input(conv.input_shape(sizes, filters, gradient), filters, gradient)

    def run_to_filter(conv: Convolution, images: Array, sizes: Array, gradient: Array) -> Array:
        return conv.to_filter(images, sizes_in("filter_sizes", sizes, rank), gradient)

    def add(name: str, inputs: list[str], run: Callable[..., Array]) -> None:
        @kernel(name, inputs=inputs, outputs=["output: T"], heavy=True)
        def convolution(
            *operands: Array,
            strides: Sequence[int],
            padding: str,
            explicit_paddings: Sequence[int] = (),
            data_format: str = channels_last,
            dilations: Sequence[int] = undilated,
        ) -> Array:
            attrs = data_format, strides, padding, explicit_paddings, dilations
            return run(Convolution.of(rank, *attrs, depthwise), *operands)

    add(forward, ["input: T", "filter: T"], run_forward)
    add(to_input, [f"input_sizes: {sizes_type}", "filter: T", "out_backprop: T"], run_to_input)
    add(to_filter, ["input: T", "filter_sizes: int32", "out_backprop: T"], run_to_filter)


_declare("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", rank=4)
_declare("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", rank=5)
_declare(
    "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropInput",
    "DepthwiseConv2dNativeBackpropFilter",
    rank=4,
    depthwise=True,
)


@kernel("ExtractImagePatches", inputs=["images: T"], outputs=["patches: T"])
def extract_image_patches(
    images: Array,
    *,
    ksizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
) -> Array:
    return _patches(Layout(4), images, ksizes, strides, rates, padding)


@kernel("ExtractVolumePatches", inputs=["input: T"], outputs=["patches: T"])
def extract_volume_patches(
    volumes: Array, *, ksizes: Sequence[int], strides: Sequence[int], padding: str
) -> Array:
    return _patches(Layout(5), volumes, ksizes, strides, (), padding)


def _patches(
    layout: Layout,
    images: Array,
    ksizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
) -> Array:
    images, sizes = layout.enter("The input", images), layout.spatial("ksizes", ksizes)
    window = Motion.of(layout, strides, padding, dilations=rates).window(images.shape[1:-1], sizes)
    shape = output_shape(len(images), window, math.prod(sizes) * images.shape[-1])
    if 0 in shape:
        return np.empty(shape, images.dtype)
    (whole,) = cut(len(images), window, 1)
    return whole.patches(images).copy().reshape(shape)
