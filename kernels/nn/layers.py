"""A convolution or matrix product and the elementwise ops after it, run as one node.

`analysis.fuse_layers` makes these nodes. Shapes are not known by then, so the kernel decides at
each run how many of the ops fit an epilogue. The rest run as the nodes that they were.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import OpError
from zrt.framework.graph import Node
from zrt.kernels.invoke import invoke, node_error
from zrt.kernels.nn.convolution import Convolution
from zrt.kernels.nn.convolving import convolve
from zrt.kernels.nn.epilogue import NO_EPILOGUE, Epilogue
from zrt.kernels.nn.operands import check_rank
from zrt.kernels.nn.windows import Layout, output_shape
from zrt.kernels.registry import kernel

ACTIVATIONS = frozenset({"Relu", "Relu6"})
BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
COMMUTATIVE = frozenset({"Add", "AddV2", "Mul"})
STEP_OPS = ACTIVATIONS | BATCH_NORMS | COMMUTATIVE | {"Sub", "BiasAdd"}


class Step(NamedTuple):
    """A node after the product. The value that flows through is its input number `place`."""

    node: Node
    place: int = 0

    def run(self, value: Array, operands: Sequence[Array]) -> Array:
        inputs = [*operands[: self.place], value, *operands[self.place :]]
        result: Array = invoke(self.node, inputs)[0]
        return result

    def join(
        self, epilogue: Epilogue, operands: Sequence[Array], layout: Layout, shape: tuple[int, ...]
    ) -> Epilogue | None:
        """`epilogue` followed by this step, if that is an epilogue for an output of `shape`."""
        op, attrs = self.node.op, self.node.attrs
        if epilogue.activation:
            return None
        if op in ACTIVATIONS:
            return epilogue._replace(activation=op)
        if op == "BiasAdd" or op in BATCH_NORMS:
            channels_first = attrs["data_format"].startswith("NC")
            if channels_first != layout.channels_first or any(
                operand.shape != shape[-1:] for operand in operands
            ):
                return None
            if op == "BiasAdd":
                return epilogue.plus(operands[0])
            scale, offset, mean, variance = operands
            scaled = epilogue.plus(-mean).times(scale / np.sqrt(variance + attrs["epsilon"]))
            return scaled and scaled.plus(offset)
        (operand,) = operands
        if operand.ndim > layout.rank:
            return None
        if layout.channels_first:
            operand = layout.enter("", np.array(operand, ndmin=layout.rank, copy=None))
        if operand.size == 1 or operand.shape[-1] == operand.size == shape[-1]:
            vector = operand.reshape(-1)
            if op == "Mul":
                return epilogue.times(vector)
            return epilogue.plus(-vector if op == "Sub" else vector)
        if op in ("Add", "AddV2") and operand.shape == shape and epilogue.residual is None:
            return epilogue._replace(residual=operand)
        return None


@dataclass(frozen=True)
class Layer:
    product: Node  # takes the node_error for operands that do not fit each other
    convolution: Convolution
    steps: tuple[Step, ...]


@kernel("_Layer", inputs=["operands: N * T"], outputs=["output: T"], heavy=True)
def run_layer(operands: Sequence[Array], *, layer: Layer) -> Array:
    """`operands` are the input, the weights, and then the steps' other inputs in order."""
    images, filters, *others = operands
    convolution = layer.convolution
    layout = convolution.layout
    try:
        images = layout.enter("input", images)
        check_rank("filter", filters, layout.rank)
        window, grouped = convolution.fit(images.shape, filters.shape)
    except OpError as error:
        raise node_error(layer.product, error) from error
    shape = output_shape(len(images), window, grouped[-1])
    epilogue = NO_EPILOGUE
    apart: list[tuple[Step, list[Array]]] = []
    for step in layer.steps:
        count = len(step.node.inputs) - 1
        own, others = others[:count], others[count:]
        if not apart and (joined := step.join(epilogue, own, layout, shape)):
            epilogue = joined
        else:
            apart.append((step, own))
    filters = filters.reshape(grouped)
    if filters.size * 2 < math.prod(shape):
        filters, epilogue = epilogue.into(filters)
    result = layout.leave(convolve(images, filters, window, epilogue))
    for step, own in apart:
        result = step.run(result, own)
    return result
