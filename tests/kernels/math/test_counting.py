import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, int64

UNWEIGHTED = np.empty(0, np.float32)
# The rows are [1, 1], [] and [0, 4].
SPARSE = int64([[0, 0], [0, 1], [2, 0], [2, 1]]), [1, 1, 0, 4], int64([3, 2])
RAGGED = int64([0, 2, 2, 4]), [1, 1, 0, 4]
WEIGHTS = [1.0, 2.0, 4.0, 8.0]


@pytest.mark.parametrize(
    "call",
    [
        case("SparseBincount", *SPARSE, 2, UNWEIGHTED, gives=[[0, 2], [0, 0], [1, 0]]),
        case(
            "SparseBincount",
            int64([[3, 0]]),
            [0],
            int64([3, 2]),
            2,
            UNWEIGHTED,
            gives="does not index",
        ),
        case("RaggedBincount", *RAGGED, 2, WEIGHTS, gives=[[0, 3], [0, 0], [4, 0]]),
        case(
            "RaggedBincount",
            *RAGGED,
            2,
            UNWEIGHTED,
            binary_output=True,
            gives=[[0, 1], [0, 0], [1, 0]],
        ),
        case("RaggedBincount", int64([0, 1]), [-1], 2, UNWEIGHTED, gives="negative"),
        case("RaggedBincount", *RAGGED, 2, [1.0], gives="weights must be"),
        case(
            "DenseCountSparseOutput",
            [3, 1, 3],
            UNWEIGHTED,
            binary_output=False,
            minlength=6,
            gives=([[1], [3]], [1, 2], [6]),
        ),
        case(
            "SparseCountSparseOutput",
            *SPARSE,
            WEIGHTS,
            binary_output=False,
            gives=([[0, 1], [2, 0], [2, 4]], [3, 4, 8], [3, 5]),
        ),
        case(
            "RaggedCountSparseOutput",
            *RAGGED,
            UNWEIGHTED,
            binary_output=True,
            maxlength=4,
            gives=([[0, 1], [2, 0]], [1, 1], [3, 4]),
        ),
        case("HistogramFixedWidth", [-1.0, 0.0, 1.5, 2.0, np.inf], [0.0, 3.0], 3, gives=[2, 1, 2]),
        case("HistogramFixedWidth", [np.nan], [0.0, 3.0], 3, gives="NaN"),
        case("HistogramFixedWidth", [1], [3, 3], 3, gives="rising"),
    ],
)
def test_counting(call):
    check(call)
