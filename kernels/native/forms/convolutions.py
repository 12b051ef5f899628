"""Native forms of convolutions. ONNX keeps the channels first.

ONNX Runtime is quickest by far at plain 2-D convolutions, so the other kinds are made of those
where they can be.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from zrt.framework.graph import Node
from zrt.kernels.native.forms.arrays import joined, padded, sliced
from zrt.kernels.native.forms.images import (
    channels_first,
    images_of,
    overhangs,
    window_attrs,
    without_pad,
)
from zrt.kernels.native.rules import rule, stand_in
from zrt.kernels.native.terms import Dims, Tensor, Term, apply, constant, require, reshape
from zrt.kernels.native.tracing import computed
from zrt.kernels.nn.convolution import Convolution
from zrt.kernels.nn.windows import Layout, Motion, Window

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")

_BY_PLANE = (0, 1, 4, 2, 3)  # batch, depth, channels, height, width
_MAX_TERMS = 1 << 16  # of one result. An engine may add them one by one, and would drift


def _convolution(node: Node) -> Convolution:
    names = "data_format", "strides", "padding", "explicit_paddings", "dilations"
    data_format, strides, padding, explicit, dilations = (node.attrs[name] for name in names)
    rank, depthwise = 5 if "3D" in node.op else 4, node.op.startswith("Depthwise")
    return Convolution.of(rank, data_format, strides, padding, explicit, dilations, depthwise)


def _filters(filters: Tensor, grouped: Dims, convolution: Convolution) -> Term:
    if convolution.depthwise:
        filters = filters.reshaped(grouped)
    rank = len(grouped)
    return filters.arranged([rank - 1, rank - 2, *range(rank - 2)])


@rule(*CONVOLUTIONS)
def convolve(node: Node, x: Tensor, filters: Tensor) -> Tensor:
    return _convolve(_convolution(node), x, filters)


def _convolve(convolution: Convolution, x: Tensor, filters: Tensor) -> Tensor:
    layout = convolution.layout
    require(filters.rank == layout.rank, "bad shapes")
    images, motion = without_pad(images_of(x, layout), convolution.motion)
    batch, channels, *lengths = images.shape
    window, grouped = convolution._replace(motion=motion).fit(
        (batch, *lengths, channels), filters.shape
    )
    require(math.prod(grouped[:-1]) <= _MAX_TERMS, "its sums are too long")
    if layout == Layout(5) and grouped[-2] == channels:
        return _by_planes(Tensor.of(images, channels_first(layout)), filters, window, motion)
    term = apply(
        "Conv",
        images,
        _filters(filters, grouped, convolution),
        constant(np.zeros(grouped[-1])),
        shape=(batch, grouped[-1], *(axis.places for axis in window)),
        group=channels // grouped[-2],
        **window_attrs(window, motion),
    )
    return Tensor(term, channels_first(layout))


def _by_planes(x: Tensor, filters: Tensor, window: Window, motion: Motion) -> Tensor:
    """A 3-D convolution as a 2-D one, whose channels are those of all the planes in a window."""
    depth, x = window[0], Tensor(x.arranged(_BY_PLANE), _BY_PLANE)
    require(depth.places, "empty")
    if motion.padding != "VALID":
        margins = [[0, 0], [depth.before, max(overhangs(window)[0], 0)], *[[0, 0]] * 3]
        x = padded(x, margins, fixed=False)
    reach = (depth.places - 1) * depth.stride + 1
    starts = range(0, depth.size * depth.dilation, depth.dilation)
    planes = joined([sliced(x, {1: slice(n, n + reach, depth.stride)}) for n in starts], -1).term
    batch = planes.shape[0]
    images = Tensor(reshape(planes, (batch * depth.places, *planes.shape[2:])), (0, 3, 1, 2))
    flat = filters.transposed([1, 2, 0, 3, 4]).reshaped(
        (*filters.shape[1:3], planes.shape[2], filters.shape[4])
    )
    padding = motion.padding if isinstance(motion.padding, str) else motion.padding[1:]
    across = Motion(motion.strides[1:], motion.dilations[1:], padding)
    made = _convolve(Convolution(Layout(4), across, False), images, flat).term
    return Tensor(reshape(made, (batch, depth.places, *made.shape[1:])), _BY_PLANE)


def dilated(
    node: Node, x: Tensor, filters: Tensor, rates: Sequence[int], margins: Sequence[Sequence[int]]
) -> Tensor | None:
    """What `node` computes between a SpaceToBatchND and a BatchToSpaceND, if that is a dilation.

    `x` is the input of the first, and `margins` are its paddings less the crops of the second.
    """
    convolution = _convolution(node)
    ones = (1,) * len(rates)
    is_plain = convolution[:2] == (Layout(len(rates) + 2), Motion(ones, ones, "VALID"))
    if not is_plain or min(map(min, margins)) < 0:
        return None
    motion = Motion(ones, tuple(rates), tuple((before, after) for before, after in margins))
    return _convolve(convolution._replace(motion=motion), x, filters)


@rule(
    "Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput", static=[0]
)
def convolve_transposed(node: Node, sizes: Tensor, filters: Tensor, x: Tensor) -> Tensor:
    convolution = _convolution(node)
    layout = convolution.layout
    require(filters.rank == layout.rank, "bad shapes")
    images = images_of(x, layout)
    operands = map(stand_in, (sizes, filters, x))
    shape = layout.order("", computed(convolution.input_shape, *operands))
    window, grouped = convolution.fit(shape, filters.shape)
    require(images.shape == (shape[0], grouped[-1], *(a.places for a in window)), "bad shapes")
    beyond = overhangs(window)
    term = apply(
        "ConvTranspose",
        images,
        _filters(filters, grouped, convolution),
        constant(np.zeros(shape[-1])),
        shape=(shape[0], shape[-1], *shape[1:-1]),
        group=shape[-1] // grouped[-2],
        strides=convolution.motion.strides,
        dilations=convolution.motion.dilations,
        pads=(*(axis.before for axis in window), *(max(n, 0) for n in beyond)),
        output_padding=tuple(max(-n, 0) for n in beyond),
    )
    return Tensor(term, channels_first(layout))
