"""The ONNX operators that regions use, in PyTorch, with ONNX's names for their attrs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from zrt.framework import dtypes
from zrt.kernels.math.precision import SHORT_SUM
from zrt.kernels.native.fusions import ATTENTION
from zrt.kernels.native.terms import ELEMENT_TYPES

Sizes = Sequence[int]


class Operator(NamedTuple):
    function: Callable[..., Any]
    on_host: Container[int] = ()  # the inputs that it takes as lists


_DTYPES = {code: getattr(torch, dtypes.name_of(dtype)) for dtype, code in ELEMENT_TYPES.items()}
_THIN = 64
_SAME_NAMES = "Abs Add Ceil Cos Div Erf Exp Floor Log Mul Neg Pow Reciprocal Relu Round"
_SAME_NAMES += " Sigmoid Sin Sqrt Sub Tanh Where"
_OTHER_NAMES = {
    "And": "logical_and",
    "Clip": "clamp",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "Max": "maximum",
    "Min": "minimum",
    "Not": "logical_not",
    "Or": "logical_or",
}
OPERATORS = {op: Operator(getattr(torch, op.lower())) for op in _SAME_NAMES.split()}
OPERATORS |= {op: Operator(getattr(torch, name)) for op, name in _OTHER_NAMES.items()}


def _define(op: str, function: Callable[..., Any], *on_host: int) -> None:
    OPERATORS[op] = Operator(function, on_host)


_define("Identity", lambda x: x)
_define("Sum", lambda *terms: torch.stack(terms).sum(0))
_define("Cast", lambda x, to: x.to(_DTYPES[to]))
_define("Softsign", functional.softsign)
_define("Gelu", functional.gelu)
_define("LeakyRelu", lambda x, alpha: functional.leaky_relu(x, alpha))
_define("HardSigmoid", lambda x, alpha, beta: (x * alpha + beta).clamp_(0, 1))
_define("Softmax", lambda x: x.softmax(-1))
_define("LogSoftmax", lambda x: x.log_softmax(-1))
_define("ReduceSum", lambda x, axes=None, keepdims=1: x.sum(axes, keepdim=bool(keepdims)), 1)
_define("ReduceMean", lambda x, axes: x.mean(axes, keepdim=True), 1)
_define("ReduceMax", lambda x, axes: x.amax(axes, keepdim=True), 1)
_define("ReduceMin", lambda x, axes: x.amin(axes, keepdim=True), 1)
_define("GlobalAveragePool", lambda x: x.mean(list(range(2, x.ndim)), keepdim=True))
_define("Transpose", lambda x, perm: x.permute(perm))
_define("Reshape", torch.reshape, 1)
_define("Squeeze", torch.squeeze, 1)
_define("Unsqueeze", lambda x, axes: x.unsqueeze(*axes), 1)
_define("Expand", lambda x, shape: x.expand(shape).contiguous(), 1)
_define("Tile", torch.tile, 1)
_define("Split", lambda x, lengths, axis: tuple(x.split(lengths, axis)), 1)
_define("Concat", lambda *parts, axis: torch.cat(parts, axis))


def _mat_mul(a: Any, b: Any) -> Any:
    """Where one side is thin, PyTorch's library may add one by one."""
    if a.shape[-1] <= SHORT_SUM or min(a.shape[-2], b.shape[-1]) > _THIN:
        return a @ b
    blocks = map(torch.matmul, a.split(SHORT_SUM, -1), b.split(SHORT_SUM, -2))
    return torch.stack(list(blocks)).sum(0)


def _gather(x: Any, indices: Any, axis: int = 0) -> Any:
    taken = x.index_select(axis, indices.reshape(-1))
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _slice(x: Any, starts: Sizes, stops: Sizes, axes: Sizes, steps: Sizes) -> Any:
    for start, stop, axis, step in zip(starts, stops, axes, steps, strict=True):
        taken = range(start, max(stop, -1), step)
        first, last = sorted((taken[0], taken[-1]))
        x = x[(*[slice(None)] * axis, slice(first, last + 1, abs(step)))]
        x = x if step > 0 else x.flip(axis)
    return x


def _pad(x: Any, amounts: Sizes, fill: Any = None, *, mode: str) -> Any:
    margins = list(zip(amounts[: x.ndim], x.shape, amounts[x.ndim :], strict=True))
    if mode == "reflect":
        for axis, (before, size, after) in enumerate(margins):
            head, tail = x.narrow(axis, 1, before), x.narrow(axis, size - 1 - after, after)
            x = torch.cat([head.flip(axis), x, tail.flip(axis)], axis) if before or after else x
        return x
    padded = x.new_empty(list(map(sum, margins)))
    padded[...] = 0 if fill is None else fill
    padded[tuple(slice(before, before + size) for before, size, _ in margins)] = x
    return padded


def _depth_to_space(x: Any, blocksize: int) -> Any:
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, blocksize, blocksize, -1, height, width).permute(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, height * blocksize, width * blocksize)


def _space_to_depth(x: Any, blocksize: int) -> Any:
    batch, depth, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, depth, rows, blocksize, columns, blocksize).permute(0, 3, 5, 1, 2, 4)
    return blocks.reshape(batch, -1, rows, columns)


_define("MatMul", _mat_mul)
_define("Gather", _gather)
_define("Slice", _slice, 1, 2, 3, 4)
_define("Pad", _pad, 1)
_define("DepthToSpace", _depth_to_space)
_define("SpaceToDepth", _space_to_depth)


def _layer_norm(x: Any, scale: Any, shift: Any = None, *, axis: int, epsilon: float) -> Any:
    return tuple(torch.native_layer_norm(x, x.shape[axis:], scale, shift, epsilon))


def _batch_norm(x: Any, scale: Any, shift: Any, mean: Any, variance: Any, epsilon: float) -> Any:
    factor = scale / (variance + epsilon).sqrt()
    return torch.addcmul((shift - mean * factor)[:, None, None], x, factor[:, None, None])


def _attention(*operands: Any, num_heads: int, scale: float) -> Any:
    """PyTorch's fused form may use TF32, and gives zeros where a whole row is masked."""
    queries, keys, values = (x.unflatten(2, (num_heads, -1)).transpose(1, 2) for x in operands)
    weights = (queries @ keys.mT).mul_(scale).softmax(-1)
    return (weights @ values).transpose(1, 2).flatten(2)


_define("LayerNormalization", _layer_norm)
_define("BatchNormalization", _batch_norm)
_define(ATTENTION, _attention)


def _margins(
    x: Any, kernel_shape: Sizes, strides: Sizes, pads: Sizes = (), auto_pad: str = ""
) -> tuple[Sizes, Sizes]:
    """The padding before and after each spatial axis."""
    count = len(kernel_shape)
    if not auto_pad:
        return (pads[:count], pads[count:]) if pads else ([0] * count,) * 2
    windows = zip(x.shape[2:], kernel_shape, strides, strict=True)
    totals = [max(size - (length - 1) % stride - 1, 0) for length, size, stride in windows]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def _padded(x: Any, before: Sizes, after: Sizes, fill: float = 0) -> Any:
    """A negative amount crops."""
    amounts = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
    return functional.pad(x, amounts, value=fill) if any(amounts) else x


def _spatial(name: str, x: Any) -> Any:
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _conv(x: Any, filters: Any, bias: Any, group: int, dilations: Any = 1, **window: Any) -> Any:
    before, after = _margins(x, **window)
    if before != after:
        x, before = _padded(x, before, after), [0] * len(before)
    return _spatial("conv", x)(x, filters, bias, window["strides"], before, dilations, group)


def _conv_transpose(
    x: Any,
    filters: Any,
    bias: Any,
    *,
    group: int,
    strides: Sizes,
    dilations: Sizes,
    pads: Sizes,
    output_padding: Sizes,
) -> Any:
    whole = _spatial("conv_transpose", x)(x, filters, None, strides, 0, 0, group, dilations)
    count = len(strides)
    after = [extra - cut for extra, cut in zip(output_padding, pads[count:], strict=True)]
    return _padded(whole, [-cut for cut in pads[:count]], after) + bias.reshape(-1, *[1] * count)


def _max_pool(x: Any, **window: Any) -> Any:
    padded = _padded(x, *_margins(x, **window), -math.inf)
    return _spatial("max_pool", x)(padded, window["kernel_shape"], window["strides"])


def _average_pool(x: Any, **window: Any) -> Any:
    """The padding does not count."""
    margins, sizes, strides = _margins(x, **window), window["kernel_shape"], window["strides"]
    add = functools.partial(_spatial("avg_pool", x), divisor_override=1)
    counts = add(_padded(x.new_ones((1, 1, *x.shape[2:])), *margins), sizes, strides)
    return add(_padded(x, *margins), sizes, strides) / counts


def _resize(
    x: Any, _: None, factors: Sequence[float] | None, shape: Sizes = (), *, mode: str, **attrs: str
) -> Any:
    for axis in (3, 2):
        length = x.shape[axis]
        resized = shape[axis] if factors is None else length * int(factors[axis])
        if mode == "nearest":
            x = x.repeat_interleave(resized // length, axis)
        else:
            x = _interpolated(x, axis, resized, attrs["coordinate_transformation_mode"])
    return x


def _interpolated(x: Any, axis: int, resized: int, coordinates: str) -> Any:
    length = x.shape[axis]
    corners = coordinates == "align_corners" and resized > 1
    shift = 0.5 * (coordinates == "half_pixel")
    pixels = torch.arange(resized, dtype=x.dtype, device=x.device)
    places = (pixels + shift) * ((length - corners) / (resized - corners)) - shift
    lower, upper = (
        x.index_select(axis, place.long().clamp(0, length - 1))
        for place in (places.floor(), places.ceil())
    )
    return lower + (upper - lower) * (places - places.floor()).reshape(-1, *[1] * (3 - axis))


_define("Conv", _conv)
_define("ConvTranspose", _conv_transpose)
_define("MaxPool", _max_pool)
_define("AveragePool", _average_pool)
_define("Resize", _resize, 2, 3)
