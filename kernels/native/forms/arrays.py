"""Native forms of the ops that reshape, slice, join, pad and gather."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from zrt.framework.dtypes import BOOL, INT64
from zrt.framework.graph import Node
from zrt.kernels.arrays.padding import read_margins
from zrt.kernels.arrays.slicing import strided_index
from zrt.kernels.indexing import axis_in, scalar, sizes
from zrt.kernels.native.rules import ANY_TYPE, FLOATS, rule, shapes_from_kernel
from zrt.kernels.native.terms import (
    ELEMENT_TYPES,
    Tensor,
    aligned,
    all_equal,
    apply,
    apply_many,
    constant,
    integers,
    require,
)
from zrt.kernels.native.tracing import Size, computed

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_BEFORE_START = -(1 << 62)


@rule("Identity", "Snapshot", "StopGradient", "PreventGradient", "EnsureShape", types=ANY_TYPE)
def identity(node: Node, x: Tensor) -> Tensor:
    if node.op == "EnsureShape":
        shapes_from_kernel(node, [x])
    return x


@rule("IdentityN", types=ANY_TYPE)
def identity_n(node: Node, *values: Tensor) -> list[Tensor]:
    return list(values)


@rule("Reshape", types=ANY_TYPE, static=[1])
def reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return x.reshaped(shapes_from_kernel(node, [x, shape])[0])


@rule("ExpandDims", types=ANY_TYPE, static=[1])
def expand_dims(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    shapes_from_kernel(node, [x, axis])
    return x.expanded(axis.value.item() % (x.rank + 1))


@rule("Squeeze", types=ANY_TYPE)
def squeeze(node: Node, x: Tensor) -> Tensor:
    shapes_from_kernel(node, [x])
    return x.squeezed(node.attrs["squeeze_dims"] or [i for i, n in enumerate(x.shape) if n == 1])


@rule("Transpose", types=ANY_TYPE, static=[1])
def transpose(node: Node, x: Tensor, perm: Tensor) -> Tensor:
    shapes_from_kernel(node, [x, perm])
    return x.transposed([axis % x.rank for axis in perm.value.tolist()])


def repeated(x: Tensor, shape: Sequence[int]) -> Tensor:
    if not shape:
        return x
    return Tensor.of(apply("Expand", x.arranged(), integers(shape, fixed=False), shape=shape))


@rule("BroadcastTo", types=ANY_TYPE, static=[1])
def broadcast_to(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return repeated(x, shapes_from_kernel(node, [x, shape])[0])


@rule("Fill", types=ANY_TYPE, static=[0])
def fill(node: Node, shape: Tensor, value: Tensor) -> Tensor:
    require(shape.rank == 1 and not value.rank, "bad shapes")
    return repeated(value, computed(sizes, shape.traced, "dims"))


@rule("ZerosLike", "OnesLike", types=ANY_TYPE)
def filled_like(node: Node, x: Tensor) -> Tensor:
    value = Tensor.of(constant([node.op == "OnesLike"], x.term.dtype))
    return repeated(value, x.shape) if x.rank else value.squeezed([0])


@rule("Tile", types=ANY_TYPE, static=[1])
def tile(node: Node, x: Tensor, multiples: Tensor) -> Tensor:
    counts = computed(sizes, multiples.traced, "multiples")
    require(len(counts) == x.rank > 0, "bad shapes")
    repeats = [counts[axis] for axis in x.order]
    shape = [size * count for size, count in zip(x.term.shape, repeats, strict=True)]
    return Tensor(apply("Tile", x.term, integers(repeats, fixed=False), shape=shape), x.order)


def _bounds(cut: slice, length: int) -> tuple[int, int, int]:
    """The start, the stop and the count."""
    taken = range(length)[cut]
    return taken.start, _BEFORE_START if taken.stop < 0 else taken.stop, len(taken)


def sliced(x: Tensor, cuts: Mapping[int, slice]) -> Tensor:
    if not cuts:
        return x
    shape, bounds = list(x.term.shape), []
    for axis, cut in cuts.items():
        at = x.position(axis)
        start, stop, shape[at] = computed(_bounds, cut, shape[at])
        bounds.append((start, stop, at, cut.step or 1))
    starts, stops, axes, steps = zip(*bounds, strict=True)
    ends = integers(starts, fixed=False), integers(stops, fixed=False)
    return Tensor(
        apply("Slice", x.term, *ends, integers(axes), integers(steps), shape=shape), x.order
    )


@rule("Slice", types=ANY_TYPE, static=[1, 2])
def slice_(node: Node, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    (shape,) = shapes_from_kernel(node, [x, begin, size])
    starts = computed(np.ndarray.tolist, begin.traced)
    return sliced(x, {axis: slice(n, n + shape[axis]) for axis, n in enumerate(starts)})


@rule("StridedSlice", types=ANY_TYPE, static=[1, 2, 3])
def strided_slice(node: Node, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor:
    shapes_from_kernel(node, [x, begin, end, strides])
    bounds = begin.traced, end.traced, strides.traced
    index = computed(strided_index, *bounds, *(node.attrs[mask] for mask in _MASKS))
    skipped = x.rank - sum(item is not None and item is not ... for item in index)
    cuts: dict[int, slice] = {}
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for item in index:
        if item is None:
            added.append(axis - len(dropped) + len(added))
            continue
        if isinstance(item, int | Size):
            cuts[axis] = slice(item, item + 1 or None)
            dropped.append(axis)
        elif item not in (..., slice(None, None, 1)):
            cuts[axis] = item
        axis += skipped if item is ... else 1
    result = sliced(x, cuts).squeezed(dropped)
    for axis in added:
        result = result.expanded(axis)
    return result


@rule("ReverseV2", types=ANY_TYPE, static=[1])
def reverse(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    shapes_from_kernel(node, [x, axes])
    return sliced(x, dict.fromkeys(axes.value.tolist(), slice(None, None, -1)))


def _pieces(x: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    term, at = x.term, x.position(axis)
    like = [replace(term, shape=(*term.shape[:at], n, *term.shape[at + 1 :])) for n in lengths]
    pieces = apply_many("Split", [term, integers(lengths, fixed=False)], like, axis=at)
    return [Tensor(piece, x.order) for piece in pieces]


@rule("Split", types=ANY_TYPE, static=[0])
def split(node: Node, axis: Tensor, x: Tensor) -> list[Tensor]:
    shapes = shapes_from_kernel(node, [axis, x])
    return _pieces(x, axis.value.item(), [shape[axis.value.item()] for shape in shapes])


@rule("SplitV", types=ANY_TYPE, static=[1, 2])
def split_v(node: Node, x: Tensor, lengths: Tensor, axis: Tensor) -> list[Tensor]:
    shapes = shapes_from_kernel(node, [x, lengths, axis])
    return _pieces(x, axis.value.item(), [shape[axis.value.item()] for shape in shapes])


@rule("Unpack", types=ANY_TYPE)
def unpack(node: Node, x: Tensor) -> list[Tensor]:
    axis, count = node.attrs["axis"], len(shapes_from_kernel(node, [x]))
    return [piece.squeezed([axis]) for piece in _pieces(x, axis, [1] * count)]


def joined(values: Sequence[Tensor], axis: int) -> Tensor:
    require(len({value.rank for value in values}) == 1, "bad shapes")
    terms, order = aligned(values)
    at = order.index(axis_in(axis, len(order)))
    require(all_equal((term.shape[:at], term.shape[at + 1 :]) for term in terms), "bad shapes")
    shape = list(terms[0].shape)
    shape[at] = sum(term.shape[at] for term in terms)
    return Tensor(apply("Concat", *terms, shape=shape, axis=at), order)


@rule("ConcatV2", types=ANY_TYPE, static=[-1])
def concat(node: Node, *operands: Tensor) -> Tensor:
    return joined(operands[:-1], scalar(operands[-1].value, "axis"))


@rule("Pack", types=ANY_TYPE)
def pack(node: Node, *values: Tensor) -> Tensor:
    require(all_equal(value.shape for value in values), "bad shapes")
    axis = axis_in(node.attrs["axis"], values[0].rank + 1)
    return joined([value.expanded(axis) for value in values], axis)


@rule("Roll", types=ANY_TYPE, static=[1, 2])
def roll(node: Node, x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    require(x.rank and shifts.rank < 2 and shifts.shape == axes.shape, "bad shapes")
    for shift, axis in zip(shifts.value.ravel().tolist(), axes.value.ravel().tolist(), strict=True):
        length = x.shape[axis_in(axis, x.rank)]
        if moved := shift % length:
            x = joined(_pieces(x, axis, [length - moved, moved])[::-1], axis)
    return x


def padded(
    x: Tensor, margins: Sequence[Sequence[int]], fixed: bool, *fill: Tensor, mode: str = "constant"
) -> Tensor:
    require(x.rank, "a scalar is padded")
    amounts = integers([margins[axis][end] for end in (0, 1) for axis in x.order], fixed=fixed)
    shape = [size + sum(margins[axis]) for axis, size in zip(x.order, x.term.shape, strict=True)]
    term = apply("Pad", x.term, amounts, *(value.term for value in fill), shape=shape, mode=mode)
    return Tensor(term, x.order)


@rule("Pad", "PadV2", static=[1])
def pad(node: Node, x: Tensor, paddings: Tensor, *fill: Tensor) -> Tensor:
    require(not any(value.rank for value in fill), "bad shapes")
    return padded(x, computed(read_margins, paddings.traced, x.rank), paddings.is_fixed, *fill)


@rule(
    "MirrorPad",
    static=[1],
    refusal=lambda node: None if node.attrs["mode"] == "REFLECT" else "its mode is not REFLECT",
)
def mirror_pad(node: Node, x: Tensor, paddings: Tensor) -> Tensor:
    margins = computed(read_margins, paddings.traced, x.rank)
    require(all(max(pair) < size for pair, size in zip(margins, x.shape, strict=True)), "too wide")
    return padded(x, margins, paddings.is_fixed, mode="reflect")


@rule(
    "GatherV2",
    types=ANY_TYPE,
    static=[2],
    refusal=lambda node: "it has batch_dims" if node.attrs["batch_dims"] else None,
)
def gather(node: Node, x: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    at = axis_in(scalar(axis.value, "axis"), x.rank)
    require(indices.term.dtype.kind == "i", "bad indices")
    # ONNX counts a negative index from the end. Here it must fail, as one past the end does.
    chosen = apply("Cast", indices.arranged(), dtype=INT64, to=ELEMENT_TYPES[INT64])
    negative = apply("Less", chosen, constant(0, INT64), dtype=BOOL)
    chosen = apply("Where", negative, constant(-_BEFORE_START, INT64), chosen, dtype=INT64)
    shape = (*x.shape[:at], *indices.shape, *x.shape[at + 1 :])
    return Tensor.of(apply("Gather", x.arranged(), chosen, shape=shape, axis=at))


def _blocks(x: Tensor, block_shape: Tensor) -> list[int]:
    blocks = list(sizes(block_shape.value, "block_shape"))
    require(0 < len(blocks) < x.rank and min(blocks) > 0, "bad blocks")
    return blocks


@rule("SpaceToBatchND", static=[1, 2])
def space_to_batch(node: Node, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks = _blocks(x, block_shape)
    count = len(blocks)
    batch, inner = x.shape[0], x.shape[1 + count :]
    margins = [[0, 0], *computed(read_margins, paddings.traced, count), *[[0, 0]] * len(inner)]
    x = padded(x, margins, paddings.is_fixed)
    spatial = list(zip(x.shape[1:], blocks, strict=False))
    require(not any(size % block for size, block in spatial), "bad blocks")
    grid = [size // block for size, block in spatial]
    x = x.reshaped([batch, *(n for pair in zip(grid, blocks, strict=True) for n in pair), *inner])
    within, across = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    x = x.transposed([*within, 0, *across, *range(2 * count + 1, x.rank)])
    return x.reshaped([batch * math.prod(blocks), *grid, *inner])


@rule("BatchToSpaceND", static=[1, 2])
def batch_to_space(node: Node, x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = _blocks(x, block_shape)
    count = len(blocks)
    batch = x.shape[0] // math.prod(blocks)
    require(not x.shape[0] % math.prod(blocks), "bad blocks")
    spatial = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    inner = x.shape[1 + count :]
    x = x.reshaped([*blocks, batch, *x.shape[1:]])
    woven = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = x.transposed([count, *woven, *range(2 * count + 1, x.rank)])
    margins = computed(read_margins, crops.traced, count, "crops")
    cuts = {
        axis + 1: slice(before, max(spatial[axis] - after, 0))
        for axis, (before, after) in enumerate(margins)
    }
    return sliced(x.reshaped([batch, *spatial, *inner]), cuts)


def _not_channels_last(node: Node) -> str | None:
    return None if node.attrs["data_format"] == "NHWC" else "its data_format is not NHWC"


@rule("DepthToSpace", "SpaceToDepth", types=FLOATS, refusal=_not_channels_last)
def move_blocks(node: Node, x: Tensor) -> Tensor:
    block = node.attrs["block_size"]
    require(x.rank == 4 and block > 1, "bad blocks")
    batch, height, width, depth = x.shape
    if node.op == "DepthToSpace":
        shape = [batch, depth // block**2, height * block, width * block]
    else:
        shape = [batch, depth * block**2, height // block, width // block]
    require(math.prod(shape) == math.prod(x.shape), "bad blocks")
    order = 0, 3, 1, 2
    return Tensor(apply(node.op, x.arranged(order), shape=shape, blocksize=block), order)
