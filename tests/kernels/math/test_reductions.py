import numpy as np
import pytest

from tests.kernels.math.support import INF, NAN, assert_close, f32, i32, run, threads
from zrt.framework.errors import InvalidArgumentError

GRID = i32([[1, 2, 3], [4, 5, -16]])
ROWS = f32([[1], [2], [6]])
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "want"),
    [
        ("Sum", [GRID, i32(-1)], {"keep_dims": True}, [[6], [-7]]),
        ("Sum", [GRID, i32([])], {}, GRID),
        ("Sum", [np.ones(5000, np.float16), i32(0)], {}, 5000),
        ("Prod", [GRID, i32([0])], {}, [4, 10, -48]),
        ("Mean", [GRID, i32(1)], {}, [2, -2]),
        ("Mean", [np.int8([100, 100]), i32(0)], {}, 100),
        ("Mean", [f32([]), i32(0)], {}, NAN),
        ("Max", [f32([]), i32(0)], {}, -INF),
        ("Min", [i32([]), i32(0)], {}, 2**31 - 1),
        ("Max", [f32([1, NAN]), i32(0)], {}, NAN),
        ("All", [GRID > 0, i32(1)], {}, [True, False]),
        ("Any", [GRID < 0, i32(1)], {}, [False, True]),
        ("EuclideanNorm", [f32([3, 4]), i32(0)], {}, 5),
        ("ArgMax", [f32([NAN, 2, 2]), i32(0)], {}, 1),
        ("ArgMin", [GRID, i32(0)], {"output_type": np.dtype(np.int32)}, [0, 0, 1]),
        (
            "Cumsum",
            [GRID, i32(1)],
            {"exclusive": True, "reverse": True},
            [[5, 3, 0], [-11, -16, 0]],
        ),
        ("Cumprod", [GRID, i32(0)], {"exclusive": True}, [[1, 1, 1], [1, 2, 3]]),
        ("SegmentMax", [-ROWS, i32([0, 0, 2])], {}, [[-1], [0], [-6]]),
        ("SegmentMean", [i32([-1, -2]), i32([1, 1])], {}, [0, -1]),
        ("SegmentProd", [ROWS, i32([1, 1, 1])], {}, [[1], [12]]),
        ("UnsortedSegmentSum", [GRID, i32([[1, -1, 0]] * 2), i32(3)], {}, [-13, 5, 0]),
        ("UnsortedSegmentMax", [ROWS, i32([1, 1, 1]), i32(2)], {}, [[LOWEST], [6]]),
        ("SparseSegmentMean", [ROWS, i32([2, 1, 0]), i32([0, 0, 2])], {}, [[4], [0], [1]]),
        ("SparseSegmentSqrtN", [ROWS, i32([1] * 4), i32([0] * 4)], {}, [[4]]),
        ("SparseSegmentSumWithNumSegments", [ROWS, i32([2]), i32([0]), i32(2)], {}, [[6], [0]]),
        ("SparseSegmentMeanGrad", [ROWS, i32([0, 1]), i32([2, 2]), i32(2)], {}, [[3], [3]]),
        ("Bincount", [i32([1, 1, 9]), i32(3), f32([])], {}, [0, 2, 0]),
        ("Bincount", [i32([1, 1, 0]), i32(2), f32([1, 2, 4])], {}, [4, 3]),
        (
            "DenseBincount",
            [i32([[1, 1], [0, 2]]), i32(2), i32([])],
            {"binary_output": True},
            [[0, 1], [1, 0]],
        ),
    ],
)
def test_results(op, inputs, attrs, want):
    assert_close(run(op, *inputs, **attrs), want)


@pytest.mark.parametrize(
    ("op", "inputs", "cause"),
    [
        ("Sum", [GRID, i32(2)], "out of range"),
        ("Sum", [GRID, i32([1, -1])], "twice"),
        ("ArgMax", [f32([]), i32(0)], "empty"),
        ("Cumsum", [GRID, i32([0])], "scalar"),
        ("SegmentSum", [ROWS, i32([1, 0, 1])], "sorted"),
        ("SegmentSum", [ROWS, i32([0])], "each row"),
        ("UnsortedSegmentSum", [ROWS, i32([0, 2, 0]), i32(2)], r"2 is not in \[0, 2\)"),
        ("SparseSegmentSum", [ROWS, i32([-1]), i32([0])], "-1 is not in"),
        ("Bincount", [i32([-1]), i32(2), f32([])], "negative"),
    ],
)
def test_refusals(op, inputs, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        run(op, *inputs)


@pytest.mark.parametrize("shape", [(1, 2_200_001, 1), (2, 3, 400_000), (3000, 7, 60)])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_large_reductions_do_not_depend_on_the_thread_count(shape, axes):
    x = np.random.default_rng(0).random(shape, np.float32)
    for view in (x, x.T):
        alone = run("Sum", view, i32(axes))
        with threads(3):
            assert np.array_equal(run("Sum", view, i32(axes)), alone)
            assert np.array_equal(run("Max", view, i32(axes)), view.max(axes))
        assert np.abs(alone / view.sum(axes, np.float64) - 1).max() < 1e-4


def test_segments_span_blocks():
    data = np.ones((3000, 100), np.float32)
    assert_close(run("UnsortedSegmentSum", data, i32([0, 1] * 1500), i32(2)), data[:2] * 1500)
