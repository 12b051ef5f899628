"""Native forms of reductions, softmax and batch normalization."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from zrt.framework.dtypes import FLOAT32
from zrt.framework.graph import Node
from zrt.kernels.math.precision import BOOLS
from zrt.kernels.native.forms.elementwise import along_channels, combine, rsqrt, square
from zrt.kernels.native.rules import rule
from zrt.kernels.native.terms import Tensor, apply, constant, integers, require

BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def reduced(op: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """The axes are kept, with size one."""
    positions = sorted(map(x.position, axes))
    require(len(set(positions)) == len(positions), "an axis is named twice")
    if not positions:
        return x
    shape = [1 if at in positions else size for at, size in enumerate(x.term.shape)]
    if op == "ReduceMean" and x.rank == 4 and positions == [2, 3]:
        return Tensor(apply("GlobalAveragePool", x.term, shape=shape), x.order)
    return Tensor(apply(op, x.term, integers(positions), shape=shape), x.order)


@rule("Sum", "Mean", "Max", "Min", static=[1])
def reduce(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axes = indices.value.ravel().tolist()
    result = reduced(f"Reduce{node.op}", x, axes)
    return result if node.attrs["keep_dims"] else result.squeezed(axes)


@rule("All", "Any", types=BOOLS, static=[1])
def reduce_booleans(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return reduce(node._replace(op="Min" if node.op == "All" else "Max"), x, indices)


@rule("Softmax", "LogSoftmax")
def softmax(node: Node, logits: Tensor) -> Tensor:
    require(logits.rank, "a scalar has no softmax")
    last = logits.rank - 1
    order = [*(axis for axis in logits.order if axis != last), last]
    return Tensor.of(apply(node.op, logits.arranged(order)), order)


@rule(*BATCH_NORMS)
def batch_norm(node: Node, x: Tensor, *vectors: Tensor) -> Tensor:
    """Only the first output. A node whose statistics are used stays out of regions."""
    attrs = node.attrs
    data_format = attrs["data_format"]
    require(x.rank in (4, 5) and data_format in ("NHWC", "NCHW", "NDHWC", "NCDHW"), "bad layout")
    first = data_format.startswith("NC")
    scale, offset = (along_channels(vector, x, first) for vector in vectors[:2])
    if attrs["is_training"]:
        require(attrs["exponential_avg_factor"] == 1, "it keeps running statistics")
        require(vectors[2].rank == vectors[3].rank == 1, "bad shapes")
        axes = [axis for axis in range(x.rank) if axis != (1 if first else x.rank - 1)]
        x.term.shared = True
        centered = combine("Sub", x, reduced("ReduceMean", x, axes))
        variance = reduced("ReduceMean", combine(square, centered), axes)
    else:
        mean, variance = (along_channels(vector, x, first) for vector in vectors[2:])
        centered = combine("Sub", x, mean)
    if scale.is_fixed and variance.is_fixed:
        root = np.sqrt(variance.value.astype(FLOAT32) + attrs["epsilon"])
        factor = Tensor.of(constant(scale.value / root))
    else:
        widened = combine("Add", variance, Tensor.of(constant(attrs["epsilon"])))
        factor = combine("Mul", combine(rsqrt, widened), scale)
    return combine("Add", combine("Mul", centered, factor), offset)
