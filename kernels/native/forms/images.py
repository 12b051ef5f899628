"""Native forms of pooling and resizing, and what they share with convolutions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zrt.framework.dtypes import FLOAT32, INT32, INT64, Array
from zrt.framework.graph import Node
from zrt.kernels.native.rules import Kernel, rule
from zrt.kernels.native.terms import (
    ABSENT,
    CONSTANT,
    PARAMETER,
    Dims,
    Tensor,
    Term,
    apply,
    constant,
    integers,
    leaf,
    require,
)
from zrt.kernels.native.tracing import computed
from zrt.kernels.nn.operands import sizes_in
from zrt.kernels.nn.windows import Layout, Motion, Window

_LARGE_WINDOW = 256


def channels_first(layout: Layout) -> Dims:
    rank = layout.rank
    return tuple(range(rank)) if layout.channels_first else (0, rank - 1, *range(1, rank - 1))


def images_of(x: Tensor, layout: Layout) -> Term:
    require(x.rank == layout.rank, "bad shapes")
    return x.arranged(channels_first(layout))


def overhangs(window: Window) -> list[int]:
    """How far the last window reaches past the end of each axis."""
    return [axis.reach(0, axis.places)[1] - axis.length for axis in window]


def window_attrs(window: Window, motion: Motion) -> dict[str, Any]:
    """Where it can be helped, these do not depend on the size of the image."""
    attrs: dict[str, Any] = {
        "kernel_shape": tuple(axis.size for axis in window),
        "strides": motion.strides,
    }
    if max(motion.dilations) > 1:
        attrs["dilations"] = motion.dilations
    if not isinstance(motion.padding, str):
        attrs["pads"] = tuple(pair[end] for end in (0, 1) for pair in motion.padding)
    elif motion.padding == "SAME":
        if max(motion.strides) > 1 and all(a.dilation == 1 and a.size >= a.stride for a in window):
            attrs["auto_pad"] = "SAME_UPPER"
        else:
            attrs["pads"] = (*(a.before for a in window), *(max(n, 0) for n in overhangs(window)))
    return attrs


def without_pad(images: Term, motion: Motion) -> tuple[Term, Motion]:
    """The images before they were padded with zeros, and a motion that pads them."""
    is_plain = images.op == "Pad" and images.attrs["mode"] == "constant" and len(images.inputs) == 2
    if is_plain and motion.padding != "SAME" and images.inputs[1].op == CONSTANT:
        batch, channels, *spatial = map(tuple, images.inputs[1].value.reshape(2, -1).T.tolist())
        if batch == channels == (0, 0):
            if motion.padding != "VALID":
                spatial = list(map(tuple, np.add(spatial, motion.padding).tolist()))
            return images.inputs[0], motion._replace(padding=tuple(spatial))
    return images, motion


def _pads_less_than(motion: Motion, sizes: Dims) -> bool:
    padding = () if isinstance(motion.padding, str) else motion.padding
    return all(max(pair) < size for pair, size in zip(padding, sizes, strict=False))


@rule("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(node: Node, x: Tensor) -> Tensor:
    attrs = node.attrs
    layout = Layout.of(attrs["data_format"], 5 if "3D" in node.op else 4)
    motion = Motion.of(
        layout, attrs["strides"], attrs["padding"], attrs.get("explicit_paddings", ())
    )
    images, sizes = images_of(x, layout), layout.spatial("ksize", attrs["ksize"])
    require(_pads_less_than(motion, sizes), "the padding is too wide")
    op = "MaxPool" if node.op.startswith("Max") else "AveragePool"
    unpadded, padding = without_pad(images, motion)
    # Zeros change no maximum of values that are not negative.
    if op == "MaxPool" and unpadded.op == "Relu" and _pads_less_than(padding, sizes):
        images, motion = unpadded, padding
    if op == "MaxPool" or math.prod(sizes) <= _LARGE_WINDOW:
        return Tensor(_pooled(op, images, motion, sizes), channels_first(layout))
    ones = (1,) * len(sizes)
    for at in range(len(sizes)):  # one long sum would drift
        size, strides = ((*ones[:at], v[at], *ones[at + 1 :]) for v in (sizes, motion.strides))
        images = _pooled(op, images, motion._replace(strides=strides), size)
    return Tensor(images, channels_first(layout))


def _pooled(op: str, images: Term, motion: Motion, sizes: Dims) -> Term:
    window = motion.window(images.shape[2:], sizes)
    shape = (*images.shape[:2], *(axis.places for axis in window))
    return apply(op, images, shape=shape, **window_attrs(window, motion))


def _resized_shape(node: Node, x: Tensor, size: Tensor) -> Dims:
    attrs = node.attrs
    require(x.rank == 4 and not (attrs["align_corners"] and attrs["half_pixel_centers"]), "invalid")
    return (x.shape[0], x.shape[3], *computed(sizes_in, "size", size.traced, 2, 1))


@rule("ResizeBilinear", static=[1])
def resize_bilinear(node: Node, x: Tensor, size: Tensor) -> Tensor:
    shape, order = _resized_shape(node, x, size), (0, 3, 1, 2)
    corners, centers = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    images = x.arranged(order)
    pairs = list(zip(shape[2:], images.shape[2:], strict=True))
    target = [ABSENT, integers(shape, fixed=False)]
    # Only whole and constant factors keep the blocked layout of the convolutions round it.
    if not any(resized % length for resized, length in pairs):
        target = [constant([1, 1, *(int(resized // length) for resized, length in pairs)])]
    mode = "align_corners" if corners else "half_pixel" if centers else "asymmetric"
    attrs = {"mode": "linear", "coordinate_transformation_mode": mode}
    return Tensor(apply("Resize", images, ABSENT, *target, shape=shape, **attrs), order)


@rule("ResizeNearestNeighbor", static=[1])
def resize_nearest(node: Node, x: Tensor, size: Tensor) -> Tensor:
    """The numpy kernel says which pixels to take, since libraries round ties differently."""
    shape, order = _resized_shape(node, x, size), (0, 3, 1, 2)
    term = x.arranged(order)
    factors, sources = [1, 1], []
    for length, resized in zip(term.shape[2:], shape[2:], strict=True):
        taken, repeats = computed(_nearest, Kernel(node), length, resized)
        sources.append(taken)
        if repeats:
            factors.append(int(resized // length))
    if len(factors) == 4:
        attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        operands = term, ABSENT, constant(factors, FLOAT32)
        return Tensor(apply("Resize", *operands, shape=shape, mode="nearest", **attrs), order)
    term = x.arranged()
    for axis, taken in enumerate(sources, 1):
        dims = (*term.shape[:axis], shape[axis + 1], *term.shape[axis + 1 :])
        term = apply("Gather", term, leaf(PARAMETER, taken), shape=dims, axis=axis)
    return Tensor.of(term)


def _nearest(kernel: Kernel, length: int, resized: int) -> tuple[Array, bool]:
    """The source of each pixel along one axis, and whether all are repeated equally often."""
    column = np.arange(length, dtype=INT64).reshape(1, -1, 1, 1)
    sources = kernel(column, np.array([resized, 1], INT32))[0].ravel()
    return sources, np.array_equal(sources, column.repeat(resized // length))
