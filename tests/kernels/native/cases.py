"""Random operands and attrs for each op that has a native form.

A case is a list of inputs and a dict of attrs. Inputs that are arrays are data; lists and numbers
are axes and sizes.
"""

import numpy as np

from tests.kernels.nn.support import run
from zrt.framework import dtypes
from zrt.framework.shapes import ANY_SHAPE

CASES = {}


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def choice(self, *options):
        return options[self.number(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, least=0):
        return self.numbers(self.number(least, 4), 1, 4)

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.random.permutation(rank)[: self.number(0, rank)].tolist()
        return [axis - rank * self.flag() for axis in chosen]

    def floats(self, shape):
        return np.asarray(self.random.standard_normal(shape) * 3, np.float32)

    def positive(self, shape):
        return np.asarray(abs(self.floats(shape)) + np.float32(0.5))

    def booleans(self, shape):
        return np.asarray(self.floats(shape) > 0)

    def numeric(self, *shapes):
        dtype = self.choice(np.float32, np.float32, np.int32, np.int64)
        return [self.floats(shape).astype(dtype) for shape in shapes]

    def anything(self, shape):
        return self.choice(*self.numeric(shape, shape), self.booleans(shape))

    def broadcastable(self, count):
        shape = self.shape()
        tails = [shape[self.choice(0, self.number(0, len(shape))) :] for _ in range(count)]
        return [[self.choice(size, size, 1) for size in tail] for tail in tails]


def case(names):
    return lambda make: CASES.update(dict.fromkeys(names.split(), make))


def simple(names, make, **attrs):
    case(names)(lambda d, op: (make(d), attrs))


simple(
    "Ceil Cos Elu Erf Exp Floor Relu Relu6 Rint Round Selu Sigmoid Sin Softplus Softsign Tanh",
    lambda d: [d.floats(d.shape())],
)
simple("Inv Log Reciprocal Rsqrt Sqrt", lambda d: [d.positive(d.shape())])
simple("Abs Neg Square", lambda d: d.numeric(d.shape()))
simple("LogSoftmax Softmax", lambda d: [d.floats(d.shape(1))])
simple(
    "Add AddV2 Equal Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual "
    "SquaredDifference Sub",
    lambda d: d.numeric(*d.broadcastable(2)),
)
simple("Div RealDiv", lambda d: list(map(d.positive, d.broadcastable(2))))
simple("Pow", lambda d: [d.positive(d.shape()), np.array(d.choice(2, 3, -1.5), np.float32)])
simple("LogicalAnd LogicalOr", lambda d: list(map(d.booleans, d.broadcastable(2))))
simple("LogicalNot", lambda d: [d.booleans(d.shape())])
simple("AddN", lambda d: d.numeric(*[d.shape()] * d.number(1, 3)))
simple("IdentityN", lambda d: [d.anything(d.shape()), d.anything(d.shape())])
simple(
    "Identity OnesLike PreventGradient Snapshot StopGradient ZerosLike",
    lambda d: [d.anything(d.shape())],
)
simple("EnsureShape", lambda d: [d.anything(d.shape())], shape=ANY_SHAPE)
simple("LeakyRelu", lambda d: [d.floats(d.shape())], alpha=0.25)
simple("Fill", lambda d: [d.shape(), d.anything(())])


@case("SelectV2")
def _(d, op):
    condition, *branches = d.broadcastable(3)
    return [d.booleans(condition), *d.numeric(*branches)], {}


@case("Select")
def _(d, op):
    shape = d.shape()
    return [d.booleans(d.choice([], shape, shape[:1])), *d.numeric(shape, shape)], {}


@case("ClipByValue")
def _(d, op):
    shape = d.shape()
    return d.numeric(shape, d.choice([], shape), d.choice([], shape)), {}


@case("BiasAdd BiasAddV1")
def _(d, op):
    shape, first = d.shape(2), op == "BiasAdd" and d.flag()
    attrs = {"data_format": "NCHW"} if first else {}
    return [d.floats(shape), d.floats([shape[1 if first else -1]])], attrs


@case("Cast")
def _(d, op):
    x = d.choice(d.anything(d.shape()), d.positive(d.shape()).astype(np.uint8))
    integers = [] if x.dtype.kind == "f" else [dtypes.INT32, dtypes.INT64]
    return [x], {"DstT": d.choice(dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BOOL, *integers)}


@case("Max Mean Min Sum")
def _(d, op):
    shape = d.shape()
    return [d.floats(shape), d.axes(len(shape))], {"keep_dims": d.flag()}


@case("All Any")
def _(d, op):
    shape = d.shape()
    return [d.booleans(shape), d.axes(len(shape))], {"keep_dims": d.flag()}


@case("MatrixBandPart")
def _(d, op):
    return [d.anything(d.shape(2)), d.number(-1, 1), d.number(-1, 1)], {}


@case("Roll")
def _(d, op):
    shape, count = d.shape(1), d.number(1, 2)
    return [d.anything(shape), d.numbers(count, -5, 5), [d.axis(len(shape))] * count], {}


@case("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _(d, op):
    shape, first = d.numbers(4, 2, 4), d.flag()
    vectors = [d.positive([shape[1 if first else -1]]) for _ in range(4)]
    attrs = {"data_format": "NCHW" if first else "NHWC", "is_training": d.flag(), "epsilon": 0.01}
    return [d.floats(shape), *vectors], attrs


@case("Reshape")
def _(d, op):
    shape = d.shape()
    start, stop = sorted(d.numbers(2, 0, len(shape)))
    middle = d.choice([-1], [1, -1], shape[start:stop][::-1])
    return [d.anything(shape), [*shape[:start], *middle, *shape[stop:]]], {}


@case("ExpandDims")
def _(d, op):
    shape = d.shape()
    return [d.anything(shape), d.axis(len(shape) + 1)], {}


@case("Squeeze")
def _(d, op):
    shape = [d.choice(1, size) for size in d.shape()]
    ones = tuple(axis for axis in d.axes(len(shape)) if shape[axis] == 1)
    return [d.anything(shape)], {"squeeze_dims": ones}


@case("Transpose")
def _(d, op):
    shape = d.shape()
    return [d.anything(shape), d.random.permutation(len(shape)).tolist()], {}


@case("BroadcastTo")
def _(d, op):
    shape = d.shape()
    return [d.anything([d.choice(1, size) for size in shape[d.number(0, 2) :]]), shape], {}


@case("Tile")
def _(d, op):
    shape = d.shape(1)
    return [d.anything(shape), d.numbers(len(shape), 1, 3)], {}


@case("ReverseV2")
def _(d, op):
    shape = d.shape(1)
    return [d.anything(shape), d.axes(len(shape))], {}


@case("Slice")
def _(d, op):
    shape = d.shape(1)
    begin = [d.number(0, size - 1) for size in shape]
    sizes = [d.choice(-1, d.number(1, n - start)) for n, start in zip(shape, begin, strict=True)]
    return [d.anything(shape), begin, sizes], {}


@case("StridedSlice")
def _(d, op):
    shape = d.numbers(d.number(1, 4), 3, 5)
    count = d.number(1, len(shape))
    masks = {name: d.number(0, 15) & d.number(0, 15) for name in ("begin", "end", "new_axis")}
    masks |= {"shrink_axis": d.number(0, 15) & d.number(0, 15), "ellipsis": d.choice(0, 1, 2, 4)}
    steps = [d.choice(1, 2, -1 if not masks["shrink_axis"] >> i & 1 else 1) for i in range(count)]
    begin = [d.choice(0, 1, -3) if step > 0 else d.choice(-1, 9) for step in steps]
    begin = [d.choice(b, -1) if masks["shrink_axis"] >> i & 1 else b for i, b in enumerate(begin)]
    end = [d.choice(5, 9) if step > 0 else d.choice(0, -9) for step in steps]
    return [d.anything(shape), begin, end, steps], {f"{k}_mask": v for k, v in masks.items()}


@case("Split SplitV Unpack")
def _(d, op):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    count = shape[axis]
    if op == "Unpack":
        return [d.anything(shape)], {"num": count, "axis": axis}
    shape[axis] *= 2
    if op == "Split":
        return [axis, d.anything(shape)], {"num_split": count}
    return [d.anything(shape), [1, -1], axis], {"num_split": 2}


@case("ConcatV2 Pack")
def _(d, op):
    shape = d.shape(1)
    axis, shapes = d.axis(len(shape)), [list(shape) for _ in range(d.number(2, 3))]
    if op == "Pack":
        return d.numeric(*shapes), {"axis": d.axis(len(shape) + 1)}
    shapes[0][axis] += 1
    return [*d.numeric(*shapes), axis], {}


@case("MirrorPad Pad PadV2")
def _(d, op):
    shape = d.shape(1)
    inputs = [d.floats(shape), [d.numbers(2, 0, size - 1) for size in shape]]
    return inputs + [d.floats(())] * (op == "PadV2"), {"mode": "REFLECT"} if "Mirror" in op else {}


@case("GatherV2")
def _(d, op):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    indices = d.random.integers(shape[axis], size=d.shape()[:2], dtype=np.int32)
    return [d.anything(shape), np.asarray(indices), axis], {}


@case("BatchToSpaceND SpaceToBatchND")
def _(d, op):
    blocks = d.numbers(d.number(1, 2), 1, 3)
    margins = [d.numbers(2, 0, 1) for _ in blocks]
    if op == "BatchToSpaceND":
        shape = [2 * int(np.prod(blocks)), *[3] * len(blocks), 2]
    else:
        shape = [2, *(3 * n - sum(pair) for n, pair in zip(blocks, margins, strict=True)), 2]
    return [d.floats(shape), blocks, margins], {}


@case("DepthToSpace SpaceToDepth")
def _(d, op):
    block = d.number(2, 3)
    return [d.floats([2, block, 2 * block, 2 * block**2])], {"block_size": block}


@case("BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul")
def _(d, op):
    batches = {"MatMul": [[], []], "BatchMatMul": [d.shape()] * 2}.get(op) or d.broadcastable(2)
    (rows, inner, columns), flips = d.numbers(3, 1, 5), (d.flag(), d.flag())
    a = d.floats(batches[0] + [rows, inner][:: -1 if flips[0] else 1])
    b = d.floats(batches[1] + [inner, columns][:: -1 if flips[1] else 1])
    names = ("transpose_a", "transpose_b") if op == "MatMul" else ("adj_x", "adj_y")
    attrs = {"Tout": dtypes.FLOAT32} if op == "BatchMatMulV3" else {}
    return [a, b], attrs | dict(zip(names, flips, strict=True))


@case("Einsum")
def _(d, op):
    terms, sizes = [[], [], []], dict(zip("abcde", d.numbers(5, 1, 3), strict=True))
    for label in list(sizes)[: d.number(1, 5)]:
        for term in d.choice((0, 1), (0, 2), (1, 2), (0, 1, 2)):
            terms[term].insert(d.number(0, len(terms[term])), label)
    shapes, texts = [[sizes[label] for label in term] for term in terms], list(map("".join, terms))
    if d.flag():
        shapes[0], texts[0], texts[2] = (
            d.shape()[:2] + shapes[0],
            f"...{texts[0]}",
            f"{texts[2]}...",
        )
    return [d.floats(shapes[0]), d.floats(shapes[1])], {"equation": "{},{}->{}".format(*texts)}


def _window(d, op, sizes, explicit):
    """Attrs, and a function that puts the batch and the channels round spatial values."""
    first = d.flag()

    def around(batch, spatial, channels):
        return (batch, channels, *spatial) if first else (batch, *spatial, channels)

    attrs = {
        "data_format": "".join(around("N", "DHW"[-len(sizes) :], "C")),
        "strides": around(1, d.numbers(len(sizes), 1, 3), 1),
        "padding": d.choice("SAME", "VALID", *["EXPLICIT"] * (explicit and "3D" not in op)),
    }
    if attrs["padding"] == "EXPLICIT":
        pairs = around((0, 0), [d.numbers(2, 0, size - 1) for size in sizes], (0, 0))
        attrs["explicit_paddings"] = tuple(amount for pair in pairs for amount in pair)
    return attrs, around


@case("AvgPool AvgPool3D MaxPool MaxPool3D")
def _(d, op):
    sizes = d.numbers(3 if "3D" in op else 2, 1, 4)
    attrs, around = _window(d, op, sizes, explicit=op == "MaxPool")
    images = d.floats(around(2, d.numbers(len(sizes), 4, 8), d.choice(3, 16)))
    return [images], attrs | {"ksize": around(1, sizes, 1)}


@case(
    "Conv2D Conv2DBackpropInput Conv3D Conv3DBackpropInputV2 DepthwiseConv2dNative "
    "DepthwiseConv2dNativeBackpropInput"
)
def _(d, op):
    sizes = d.numbers(3 if "3D" in op else 2, 1, 3)
    attrs, around = _window(d, op, sizes, explicit=True)
    attrs["dilations"] = around(1, [d.choice(1, 1, 2) for _ in sizes], 1)
    depth, outputs, groups = d.choice(1, 3, 16), d.choice(1, 2, 16), d.choice(1, 1, 2)
    channels = depth if "Depthwise" in op else depth * groups
    shape = around(2, d.numbers(len(sizes), 5, 8), channels)
    filters = d.floats([*sizes, depth, outputs * groups]) / 16
    if "Backprop" not in op:
        return [d.floats(shape), filters], attrs
    gradient = run(op.partition("Backprop")[0], d.floats(shape), filters, **attrs)
    return [list(shape), filters, d.floats(gradient.shape)], attrs


@case("ResizeBilinear ResizeNearestNeighbor")
def _(d, op):
    shape = [2, *d.numbers(2, 1, 6), d.choice(3, 16)]
    size = d.choice(d.numbers(2, 1, 12), [2 * shape[1], 3 * shape[2]])
    attrs = d.choice({}, {"align_corners": True}, {"half_pixel_centers": True})
    return [d.floats(shape), size], attrs
