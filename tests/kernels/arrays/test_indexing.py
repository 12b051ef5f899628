import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.arrays.support import case, check, run, tensor
from tests.kernels.state.steps import Step
from zrt.kernels.arrays.gather import gather_axis, gather_nd

M = [[1, 2, 3], [4, 5, 6]]
NAN = float("nan")

GATHERS = [
    case("Gather", M, [1], gives=[[4, 5, 6]]),
    case("Gather", [b"a", b"b"], 1, gives=b"b"),
    case("Gather", M, [0, -1], gives=r"indices\[1\] = -1 is not in \[0, 2\)"),
    case("GatherV2", M, [2, 0], -1, gives=[[3, 1], [6, 4]]),
    case("GatherV2", M, [[2], [0]], 1, batch_dims=1, gives=[[3], [4]]),
    case("GatherV2", M, [[2]], 1, batch_dims=1, gives="must share"),
    case("GatherNd", M, [[1, 0], [0, 2]], gives=[4, 3]),
    case("GatherNd", M, [1], gives=[4, 5, 6]),
    case("GatherNd", M, [[0, 3]], gives="does not index into"),
    case("GatherNd", M, [[0, 3], [0, 0]], bad_indices_policy="IGNORE", gives=[0, 1]),
]

SCATTERS = [
    case("ScatterNd", [[1], [1]], [[1, 2], [3, 4]], [2, 2], gives=[[0, 0], [4, 6]]),
    case("ScatterNd", [[-1]], [1], [2], gives="does not index into"),
    case("ScatterNd", [[0]], [1, 2], [2], gives="do not fit"),
    case("ScatterNd", [[2], [0]], [1, 2], [2], bad_indices_policy="IGNORE", gives=[2, 0]),
    case("TensorScatterUpdate", [b"a", b"b"], [[1]], [b"c"], gives=[b"a", b"c"]),
    case("TensorScatterSub", M, [[0, 1], [0, 1]], [1, 1], gives=[[1, 0, 3], [4, 5, 6]]),
    case("TensorScatterMax", [1, 5], [[0], [1]], [3, 3], gives=[3, 5]),
    case("DynamicPartition", [5, 6, 7], [2, 0, 2], num_partitions=3, gives=([6], [], [5, 7])),
    case("DynamicPartition", [5], [3], num_partitions=3, gives="not in"),
    case("DynamicStitch", [[2, 0], 1, [0]], [[5, 6], 7, [8]], gives=[8, 7, 5]),
]

SEARCHES = [
    case("Where", [[0.0, NAN], [2.0, -0.0]], gives=[[0, 1], [1, 0]]),
    case("TopKV2", tensor([0, 255, 7], np.uint8), 2, gives=([255, 7], [1, 2])),
    case("TopKV2", [-(2**31), 0], 2, gives=([0, -(2**31)], [1, 0])),
    case("TopK", [1.0], k=2, gives="k is 2"),
    case("NthElement", [[3, 1, 2]], 0, reverse=True, gives=[3]),
    case("UniqueWithCounts", [b"b", b"a", b"b"], gives=([b"b", b"a"], [0, 1, 0], [2, 1])),
    case("Unique", [NAN, 0.0, NAN, -0.0], gives=([NAN, 0, NAN], [0, 1, 2, 1])),
    case("UniqueV2", [[2, 1, 2], [0, 0, 0]], [1], gives=([[2, 1], [0, 0]], [0, 1, 0])),
    case("ListDiff", [3, 1, 3, 2], [1], gives=([3, 3, 2], [0, 2, 3])),
    case("LowerBound", [[1, 2, 2]], [[2, 3]], gives=[[1, 3]]),
    case("UpperBound", [[1, 2, 2]], [[2, 0]], gives=[[3, 0]]),
    case("Bucketize", [-1.0, 0.1, 9.0], boundaries=(0.1, 1.0), gives=[0, 1, 2]),
    case("UnravelIndex", [5, 1], [2, 3], gives=[[1, 0], [2, 1]]),
    case("OneHot", [1, -1, 2], 2, b"x", b"", gives=[[b"", b"x"], [b"", b""], [b"", b""]]),
    case("OneHot", [1, 0, 1], 2, 1, 0, axis=0, gives=[[0, 1, 0], [1, 0, 1]]),
]


@pytest.mark.parametrize("call", [*GATHERS, *SCATTERS, *SEARCHES])
def test_op(call):
    check(call)


@pytest.mark.parametrize("gather", [gather_axis, gather_nd])
@pytest.mark.parametrize("order", "CF")
def test_a_gathered_row_is_a_copy(gather, order):
    params = np.array(M, order=order)
    index = tensor(1 if gather is gather_axis else [1])
    assert not np.shares_memory(gather(params, index), params)


def test_scatter_adds_more_rows_than_fit_one_block():
    rows = np.arange(50_000) % 3
    (sums,) = run("ScatterNd", rows[:, None], np.ones((rows.size, 2)), tensor([3, 2], rows.dtype))
    assert sums.tolist() == [[16_667] * 2, [16_667] * 2, [16_666] * 2]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-9, 9), min_size=24, max_size=60), st.integers(0, 5))
def test_top_k_prefers_the_earlier_of_equals(values, k):
    best = sorted(range(len(values)), key=lambda place: -values[place])[:k]
    check(("TopKV2", (values, k), {}, ([values[place] for place in best], best)))


@pytest.mark.parametrize(
    "call",
    [
        case("InplaceUpdate", [1, 2, 3], [-1], [7], gives=[1, 2, 7]),
        case("InplaceAdd", [[1], [2]], [0, 0], [[3], [4]], gives=[[8], [2]]),
        case("InplaceSub", [1, 2], [3], [5], gives=[1, -3]),
        case("InplaceSub", [1, 2], [0], [5, 6], gives="must be 1 rows of x"),
        case("DeepCopy", [b"a"], gives=[b"a"]),
        case("ScatterNdNonAliasingAdd", [1, 2], [[1]], [5], gives=[1, 7]),
        case("TensorScatterMax", [np.nan, 1.0], [[0], [1]], [2.0, np.nan], gives=[np.nan, 1]),
    ],
)
def test_updating_a_copy(call):
    check(call)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_top_k_puts_nan_first_and_negated_nan_last(dtype):
    row = np.array([-np.inf, np.nan, 0.0, np.inf, -0.0, -np.nan, np.nan, *[-1.0] * 20], dtype)
    order = [1, 6, 3, 2, 4, *range(7, 27), 0, 5]
    for k in (1, 3, len(row)):
        assert Step().TopKV2(row, k)[1].tolist() == order[:k]
