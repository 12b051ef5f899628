"""What feature columns and text models are made of: crosses, sets and ragged rows."""

import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, int64, run
from tests.kernels.state.steps import Step
from zrt.framework.dtypes import INT32, INT64, STRING, VARIANT
from zrt.framework.errors import InvalidArgumentError

# The rows are {5, 5, 1} and {2}.
SETS = int64([[0, 0], [0, 1], [0, 2], [1, 0]]), [5, 5, 1, 2], int64([2, 3])
LEFT = int64([[0], [1]]), [-1.0, 2.0], int64([3])
RIGHT = int64([[1], [2]]), [3.0, 4.0], int64([3])
WORDS = [int64([[0, 0], [0, 1]])], [[b"a", b"b"]], [int64([1, 2])]
CROSS = {"num_buckets": 0, "hash_key": 0, "out_values_type": STRING, "out_row_splits_type": INT64}
RAGGED_SPARSE_DENSE = [int64([7])], [int64([0, 1])], *WORDS, [[[b"z"]]]
UTF8 = {"input_encoding": "UTF-8", "output_encoding": "UTF-16-BE"}


@pytest.mark.parametrize(
    "call",
    [
        case("SetSize", *SETS, gives=[2, 1]),
        case("SetSize", SETS[0][::-1], *SETS[1:], gives="out of order"),
        case(
            "DenseToSparseSetOperation",
            [[1], [3]],
            *SETS,
            set_operation="b-a",
            gives=([[0, 0], [1, 0]], [5, 2], [2, 1]),
        ),
        case("DenseToSparseSetOperation", [[1]], *SETS, set_operation="union", gives="last size"),
        case(
            "SparseToSparseSetOperation",
            *SETS,
            *SETS,
            set_operation="intersection",
            gives=([[0, 0], [0, 1], [1, 0]], [1, 5, 2], [2, 2]),
        ),
        case("SparseSparseMaximum", *LEFT, *RIGHT, gives=([[0], [1], [2]], [0, 3, 4])),
        case("SparseSparseMinimum", *LEFT, *RIGHT, gives=([[0], [1], [2]], [-1, 2, 0])),
        case(
            "SparseSoftmax",
            int64([[1, 0], [0, 0], [0, 2]]),
            [5.0, 900.0, 900.0],
            int64([2, 3]),
            gives=[0.5, 0.5, 1],
        ),
        case("SparseSoftmax", *LEFT, gives="rank 2"),
        case(
            "RaggedCross",
            *RAGGED_SPARSE_DENSE,
            input_order="DSR",
            **CROSS,
            gives=([b"z_X_a_X_7", b"z_X_b_X_7"], [0, 2]),
        ),
        case("RaggedCross", *RAGGED_SPARSE_DENSE, input_order="DSS", **CROSS, gives="input_order"),
        case("Fingerprint", [b"a"], b"md5", gives="farmhash64"),
        case("UnicodeTranscode", [[b"a\xff"]], **UTF8, gives=[[b"\0a\xff\xfd"]]),
        case(
            "UnicodeTranscode",
            b"\1",
            **UTF8,
            errors="strict",
            replace_control_characters=True,
            gives="control",
        ),
        case(
            "UnsortedSegmentJoin",
            [[b"", b"a"], [b"", b"b"]],
            [[0, 0], [0, 0]],
            1,
            separator="-",
            gives=[b"a--b"],
        ),
    ],
)
def test_features(call):
    check(call)


@pytest.mark.parametrize(
    ("is_strong", "op"), [(False, "StringToHashBucketFast"), (True, "StringToHashBucketStrong")]
)
def test_a_hashed_cross_of_one_feature_is_its_hash(is_strong, op):
    _, crossed, _ = run("SparseCrossHashed", *WORDS, [], 997, is_strong, [3, 4])
    np.testing.assert_array_equal(crossed, run(op, [b"a", b"b"], num_buckets=997, key=(3, 4))[0])


def test_a_fingerprint_is_the_hash_of_a_rows_bytes():
    (of_numbers,) = run("Fingerprint", np.array([[97, 98]], np.uint8), b"farmhash64")
    (of_text,) = run("Fingerprint", [b"ab"], b"farmhash64")
    (bucket,) = run("StringToHashBucketFast", b"ab", num_buckets=1 << 62)
    assert of_numbers.tolist() == of_text.tolist()
    assert int.from_bytes(of_text.tobytes(), "little") % (1 << 62) == bucket


def test_ragged_rows_pass_through_a_list():
    step = Step()
    parts = [int64([0, 2, 2, 3]), int64([0, 2, 2, 3]), [1, 2, 3]]  # [[[1, 2], []], [], [[3]]]
    rows = step.TensorListFromTensor(step.RaggedTensorToVariant(*parts, batched_input=True), -1)
    last = step.TensorListGetItem(rows, 2, -1, element_dtype=VARIANT)
    picked = step.TensorListGather(rows, [2, 1, 0], -1, element_dtype=VARIANT)

    def decode(encoded, rank):
        parts = step.RaggedTensorFromVariant(
            encoded, input_ragged_rank=-1, output_ragged_rank=rank, Tvalues=INT32
        )
        return [part.tolist() for part in parts]

    assert decode(last, 1) == [[0, 1], [3]]
    assert decode(picked, 2) == [[0, 1, 1, 3], [0, 1, 3, 3], [3, 1, 2]]
    with pytest.raises(InvalidArgumentError, match="2 row splits"):
        decode(last, 2)
