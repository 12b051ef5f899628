"""Where a quick sigmoid or erfc will do: one whose error is small against one, not against a tiny
result. That is so if the result only goes into sums with weights, or into curves that flatten it.
"""

from __future__ import annotations

from zrt.framework.graph import Body, topological_order
from zrt.kernels.native.rules import SHAPE_OPS

_ABSORBING = SHAPE_OPS | {
    "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Conv2D", "Conv2DBackpropInput", "Conv3D",
    "DepthwiseConv2dNative", "Einsum", "Exp", "MatMul", "Sigmoid", "Softmax",
}  # fmt: skip
# These hand an error on as it is.
_PASSING = frozenset({
    "Add", "AddN", "AddV2", "AvgPool", "BiasAdd", "Cast", "ConcatV2", "ExpandDims", "Identity",
    "IdentityN", "MaxPool", "Mean", "Mul", "Neg", "Pack", "Pad", "Reshape", "ResizeBilinear",
    "ResizeNearestNeighbor", "Slice", "SpaceToBatchND", "Split", "SplitV", "Squeeze",
    "StridedSlice", "Sub", "Sum", "Tanh", "Transpose",
})  # fmt: skip


def tolerant_nodes(body: Body, *, is_cell: bool = False) -> set[str]:
    """A result needs all its digits, except for a state that a recurrent cell's gates blend."""
    exact = {r.node for r in body.results if not is_cell or body.nodes[r.node].op == "Sigmoid"}
    for node in reversed(topological_order(body.nodes)):
        passes = node.op in _PASSING and node.name not in exact
        if node.op == "Cast" and node.types[0].kind in "biu":
            passes = False
        if not passes and node.op not in _ABSORBING:
            exact.update(source.node for source in node.inputs)
    return body.nodes.keys() - exact
