import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, int64

# [[1, 0, 2], [0, 0, 0], [0, 3, 0]]
INDICES, VALUES, SHAPE = int64([[0, 0], [0, 2], [2, 1]]), [1, 2, 3], int64([3, 3])
SPARSE = INDICES, VALUES, SHAPE
SPLITS = int64([0, 2, 2, 3])  # over VALUES: [[1, 2], [], [3]]

LAYOUTS = [
    case("SparseToDense", INDICES, SHAPE, VALUES, 0, gives=[[1, 0, 2], [0, 0, 0], [0, 3, 0]]),
    case("SparseToDense", [2, 0], [3], 1, 9, validate_indices=False, gives=[1, 9, 1]),
    case("SparseToDense", [2, 0], [3], 1, 9, gives="out of order"),
    case("SparseToDense", [3], [3], 1, 9, gives="does not index into"),
    case("SparseReorder", INDICES[::-1], [3, 2, 1], SHAPE, gives=(INDICES, VALUES)),
    case("SparseReorder", INDICES, [1], SHAPE, gives="do not make a sparse tensor"),
    case("SparseReshape", INDICES, SHAPE, [-1], gives=([[0], [2], [7]], [9])),
    case("SparseReshape", INDICES, SHAPE, [2, -1], gives="cannot become"),
    case(
        "SparseFillEmptyRows",
        *SPARSE,
        9,
        gives=([[0, 0], [0, 2], [1, 0], [2, 1]], [1, 2, 9, 3], [False, True, False], [0, 1, 3]),
    ),
    case("SparseFillEmptyRowsGrad", [0, 3], [1, 2, 4, 8], gives=([1, 8], 6)),
    case(
        "SparseConcat",
        [[[1, 0]], [[0, 0]]],
        [[1], [2]],
        [[2, 2], [2, 1]],
        concat_dim=1,
        gives=([[0, 2], [1, 0]], [2, 1], [2, 3]),
    ),
    case("SparseSlice", *SPARSE, [0, 1], [2, 5], gives=([[0, 1]], [2], [2, 2])),
    case(
        "SparseSplit",
        1,
        *SPARSE,
        num_split=2,
        gives=([[0, 0], [2, 1]], [[0, 0]], [1, 3], [2], [3, 2], [3, 1]),
    ),
]

ARITHMETIC = [
    case("SparseTensorDenseMatMul", *SPARSE, [[1], [10], [100]], gives=[[201], [0], [30]]),
    case(
        "SparseTensorDenseMatMul",
        *SPARSE,
        [[1, 10, 100]],
        adjoint_a=True,
        adjoint_b=True,
        gives=[[1], [300], [2]],
    ),
    case("SparseTensorDenseMatMul", *SPARSE, [[1]], gives="Cannot multiply"),
    case("SparseTensorDenseAdd", [[1]], [5], [2], [1, 1], gives=[1, 6]),
    case("SparseAdd", *SPARSE, [[0, 2]], [-1], SHAPE, 2, gives=([[0, 0], [2, 1]], [1, 3], SHAPE)),
    case("SparseDenseCwiseMul", *SPARSE, [1, 10, 100], gives=[1, 200, 30]),
    case("SparseDenseCwiseDiv", *SPARSE, -2, gives=[0, -1, -1]),
    case("SparseReduceSum", *SPARSE, [1], keep_dims=True, gives=[[3], [0], [3]]),
    case("SparseReduceMaxSparse", *SPARSE, [1], gives=([[0], [2]], [2, 3], [3])),
    case(
        "DenseToDenseSetOperation",
        [[3, 1, 3, 2], [4, 4, 4, 4]],
        [[2], [4]],
        set_operation="a-b",
        gives=([[0, 0], [0, 1]], [1, 3], [2, 2]),
    ),
]

BY_SPLITS = {"row_partition_types": ("ROW_SPLITS",)}
BY_IDS = {"row_partition_types": ("FIRST_DIM_SIZE", "VALUE_ROWIDS")}
RAGGED = [
    case(
        "RaggedTensorToTensor", -1, VALUES, 0, [SPLITS], **BY_SPLITS, gives=[[1, 2], [0, 0], [3, 0]]
    ),
    case(
        "RaggedTensorToTensor", [-1, 1], VALUES, 9, [3, [0, 0, 1]], **BY_IDS, gives=[[1], [3], [9]]
    ),
    case("RaggedTensorToTensor", -1, VALUES, 0, [[0, 4]], **BY_SPLITS, gives="rise from 0 to 3"),
    case(
        "RaggedTensorToSparse", [SPLITS], VALUES, gives=([[0, 0], [0, 1], [2, 0]], VALUES, [3, 2])
    ),
    case(
        "RaggedGather", [SPLITS], VALUES, [2, 0], OUTPUT_RAGGED_RANK=1, gives=([0, 1, 3], [3, 1, 2])
    ),
    case("RaggedRange", [0, 5, 3], [3, 0, 0], [2, 1, -2], gives=([0, 2, 2, 4], [0, 2, 3, 1])),
    case("RaggedRange", 0.0, np.inf, 1.0, gives="more values"),
    case("RaggedFillEmptyRows", [1], [5], 2, 9, gives=([0, 1], [9, 5], [True, False], [1])),
]


@pytest.mark.parametrize("call", [*LAYOUTS, *ARITHMETIC, *RAGGED])
def test_op(call):
    check(call)
