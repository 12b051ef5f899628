import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.kernels.arrays.support import case, check, run, tensor
from zrt.framework.dtypes import INT32, INT64
from zrt.framework.shapes import Shape

M = [[1, 2, 3], [4, 5, 6]]
NONE = np.zeros(0, np.int32)
UINT8 = np.dtype(np.uint8)

SHAPES = [
    case("Shape", M, out_type=INT64, gives=[2, 3]),
    case("ShapeN", [1, M], gives=([], [2, 3])),
    case("Size", M, gives=6),
    case("Rank", b"a", gives=0),
    case("EnsureShape", M, shape=Shape((-1, 3)), gives=M),
    case("EnsureShape", M, shape=Shape((3, -1)), gives="not compatible"),
    case("Reshape", M, [-1, 2], gives=[[1, 2], [3, 4], [5, 6]]),
    case("Reshape", np.zeros((0, 6)), [0, 2, -1], gives=np.zeros((0, 2, 3))),
    case("Reshape", M, [-2, 2], gives="-1 or more"),
    case("ExpandDims", [1, 2], -1, gives=[[1], [2]]),
    case("ExpandDims", [1, 2], 2, gives="not in"),
    case("Squeeze", [[[1]]], squeeze_dims=(0, -3), gives=[[1]]),
    case("ZerosLike", [b"a"], gives=[b""]),
    case("OnesLike", [False], gives=[True]),
    case("BroadcastTo", [1, 2], [2, 2], gives=[[1, 2], [1, 2]]),
    case("BroadcastArgs", [2, 1], [0], gives=[2, 0]),
    case("BroadcastArgs", [2], [3], gives="Incompatible"),
    case("BroadcastGradientArgs", [2, 1, 1], [3, 1], gives=([1, 2], [0, 2])),
    case("BroadcastGradientArgs", [1, 2], [1, 2], gives=([], [])),
    case("Bitcast", 1.0, type=UINT8, gives=[0, 0, 128, 63]),
    case("Bitcast", tensor([1, 1, 0, 0], UINT8), type=INT32, gives=257),
    case("Bitcast", [1, 2, 3], type=INT64, gives="last size must be 2"),
]

SLICES = [
    case("Slice", M, [0, 1], [1, -1], gives=[[2, 3]]),
    case("Slice", M, [0, 1], [1, 3], gives="do not fit"),
    case("StridedSlice", [b"a", b"b\0"], [-1], [0], [1], shrink_axis_mask=1, gives=b"b\0"),
    case("StridedSlice", M, [0], [1], [0], gives="zero"),
    case("StridedSlice", M, [0, 0], [1, 1], [1, 1], ellipsis_mask=3, gives="one ellipsis"),
    case("StridedSliceGrad", [4], [3], [0], [-2], [7, 8], gives=[0, 8, 0, 7]),
    case("StridedSliceGrad", [4], [3], [0], [-2], [7], gives="the slice has"),
    case("TensorStridedSliceUpdate", [1, 2, 3], [1], [3], [1], 9, gives=[1, 9, 9]),
    case("Split", -1, M, num_split=3, gives=([[1], [4]], [[2], [5]], [[3], [6]])),
    case("Split", 1, M, num_split=2, gives="evenly"),
    case("SplitV", [1, 2, 3], [-1, 0, 1], 0, num_split=3, gives=([1, 2], [], [3])),
    case("SplitV", [1, 2, 3], [4, -1], 0, num_split=2, gives="does not fit"),
    case("Unpack", M, num=3, axis=1, gives=([1, 4], [2, 5], [3, 6])),
]

JOINS = [
    case("ConcatV2", [[[1]], [[2, 3]]], -1, gives=[[1, 2, 3]]),
    case("Concat", 0, [[1], [2]], gives=[1, 2]),
    case("ConcatOffset", 1, [[2, 3], [2, 1], [2, 5]], gives=([0, 0], [0, 3], [0, 4])),
    case("Pack", [[1, 2], [3, 4]], axis=-1, gives=[[1, 3], [2, 4]]),
    case("Pack", [b"a\0", b"b"], gives=[b"a\0", b"b"]),
    case("Pack", [[1], [2, 3]], gives="must match"),
    case("Tile", [[1], [2]], [2, 2], gives=[[1, 1], [2, 2], [1, 1], [2, 2]]),
    case("Tile", M, [2], gives="one entry for each axis"),
    case("Tile", [1], [-1], gives="negative"),
    case("Pad", [[1]], [[1, 0], [0, 2]], gives=[[0, 0, 0], [1, 0, 0]]),
    case("PadV2", [b"a"], [[1, 1]], b"\0", gives=[b"\0", b"a", b"\0"]),
    case("Pad", [1], [[-1, 0]], gives="negative"),
    case("MirrorPad", [1, 2, 3], [[2, 1]], mode="REFLECT", gives=[3, 2, 1, 2, 3, 2]),
    case("MirrorPad", [1, 2, 3], [[2, 1]], mode="SYMMETRIC", gives=[2, 1, 1, 2, 3, 3]),
    case("MirrorPad", [1, 2, 3], [[3, 0]], mode="REFLECT", gives="too large"),
    case("MirrorPadGrad", [1, 2, 4, 8, 16, 32], [[2, 1]], mode="REFLECT", gives=[4, 42, 17]),
]

ORDERS = [
    case("Transpose", M, [1, 0], gives=[[1, 4], [2, 5], [3, 6]]),
    case("ConjugateTranspose", [[1j, 2]], [1, 0], gives=[[-1j], [2]]),
    case("InvertPermutation", [2, 0, 1], gives=[1, 2, 0]),
    case("InvertPermutation", [0, 0], gives="lacks 1"),
    case("ReverseV2", M, NONE, gives=M),
    case("Reverse", M, [False, True], gives=[[3, 2, 1], [6, 5, 4]]),
    case("ReverseSequence", M, [2, 3], seq_dim=1, gives=[[2, 1, 3], [6, 5, 4]]),
    case("ReverseSequence", M, [2, 4], seq_dim=1, gives=r"seq_lengths\[1\] = 4"),
    case("Roll", M, [1, 1], [1, -1], gives=[[2, 3, 1], [5, 6, 4]]),
    case("SpaceToBatchND", [[1, 2, 3]], [2], [[1, 0]], gives=[[0, 2], [1, 3]]),
    case("BatchToSpaceND", [[0, 2], [1, 3]], [2], [[1, 0]], gives=[[1, 2, 3]]),
    case("SpaceToBatchND", [[1, 2, 3]], [2], [[0, 0]], gives="do not divide"),
    case("SpaceToDepth", [[[[1], [2]], [[3], [4]]]], block_size=2, gives=[[[[1, 2, 3, 4]]]]),
    case(
        "DepthToSpace",
        np.arange(8).reshape(1, 8, 1, 1),
        block_size=2,
        data_format="NCHW",
        gives=[[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]],
    ),
]

DIAGONALS = [
    case("Diag", [1, 2], gives=[[1, 0], [0, 2]]),
    case("DiagPart", [[1, 2], [3, 4]], gives=[1, 4]),
    case("MatrixDiag", [[1, 2]], gives=[[[1, 0], [0, 2]]]),
    case("MatrixDiagV3", [1, 2], 1, 2, -1, 9, gives=[[9, 1, 9], [9, 9, 2]]),
    case("MatrixDiagPart", M, gives=[1, 5]),
    case("MatrixDiagPartV3", M, [-1, 2], 0, gives=[[0, 3], [2, 6], [1, 5], [4, 0]]),
    case("MatrixDiagPartV2", M, [-1, 2], 0, gives=[[3, 0], [2, 6], [1, 5], [4, 0]]),
    case("MatrixDiagPartV3", M, 3, 0, gives="outside"),
    case("MatrixSetDiag", M, [0, 0], gives=[[0, 2, 3], [4, 0, 6]]),
    case("MatrixSetDiag", M, [0], gives="must have shape"),
    case("MatrixBandPart", M, 0, 1, gives=[[1, 2, 0], [0, 5, 6]]),
    case("MatrixBandPart", [[1.0, np.nan], [2.0, 3.0]], -1, 0, gives=[[1, 0], [2, 3]]),
]


@pytest.mark.parametrize("call", [*SHAPES, *SLICES, *JOINS, *ORDERS, *DIAGONALS])
def test_op(call):
    check(call)


def _encode(index):
    """A numpy index as StridedSlice's operands and attrs."""
    bounds = []
    masks = dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    for place, item in enumerate(index):
        if isinstance(item, slice):
            bounds.append((item.start or 0, item.stop or 0, item.step or 1))
            masks["begin"] |= (item.start is None) << place
            masks["end"] |= (item.stop is None) << place
        else:
            bounds.append((item if isinstance(item, int) else 0, 0, 1))
            masks[{None: "new_axis", ...: "ellipsis"}.get(item, "shrink_axis")] |= 1 << place
    operands = np.array(bounds, np.int32).reshape(-1, 3).T
    return operands, {f"{name}_mask": mask for name, mask in masks.items()}


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
def test_strided_slice_is_numpy_indexing(data, shape):
    value = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    index = np.index_exp[data.draw(hnp.basic_indices(shape, allow_newaxis=True))]
    operands, masks = _encode(index)
    check(("StridedSlice", (value, *operands), masks, value[index]))


def test_batch_to_space_undoes_space_to_batch():
    image, margins = np.arange(2 * 5 * 4 * 3).reshape(2, 5, 4, 3), [[1, 0], [1, 1]]
    (tiles,) = run("SpaceToBatch", image, margins, block_size=2)
    np.testing.assert_array_equal(tiles[6:, :, :2], image[:, ::2, ::2])
    check(("BatchToSpace", (tiles, margins), {"block_size": 2}, image))
