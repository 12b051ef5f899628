import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, int64
from zrt.framework.dtypes import FLOAT32, INT32, INT64
from zrt.framework.shapes import Shape
from zrt.proto.example_pb2 import Example, SequenceExample

REQUIRED = int64([])
PAIR, ANY_LENGTH = Shape((2,)), Shape((-1,))


def feature(values):
    return {"int64_list": {"value": values}}


def example(**features):
    listed = {key: feature(values) for key, values in features.items()}
    return Example(features={"feature": listed}).SerializeToString()


def sequence(*steps):
    lists = {"x": {"feature": [feature(step) for step in steps]}} if steps else {}
    record = SequenceExample(
        context={"feature": {"n": feature([len(steps)])}}, feature_lists={"feature_list": lists}
    )
    return record.SerializeToString()


BATCH = [example(x=[1, 2]), example(), example(x=[3, 4])]


def dense(records, shape, default, gives):
    attrs = {"sparse_types": (), "dense_shapes": (shape,)}
    return case("ParseExample", records, [], [], [b"x"], [default], **attrs, gives=gives)


def dense_list(records, may_be_missing, gives):
    return case(
        "ParseSequenceExample",
        records,
        [],
        [REQUIRED],
        context_dense_keys=("n",),
        context_dense_shapes=(Shape(()),),
        context_sparse_keys=(),
        feature_list_sparse_keys=(),
        feature_list_dense_keys=("x",),
        feature_list_dense_types=(INT64,),
        feature_list_dense_shapes=(PAIR,),
        feature_list_dense_missing_assumed_empty=may_be_missing,
        Nfeature_list_dense=1,
        gives=gives,
    )


EXAMPLES = [
    dense(BATCH, PAIR, int64([8, 9]), gives=[[1, 2], [8, 9], [3, 4]]),
    dense(BATCH, ANY_LENGTH, int64(7), gives=[[1, 2], [7, 7], [3, 4]]),
    dense([], PAIR, REQUIRED, gives=np.zeros((0, 2))),
    dense(BATCH, PAIR, REQUIRED, gives="example 1 lacks it"),
    dense([example(x=[])], PAIR, int64([8, 9]), gives="has 0 values"),
    dense(BATCH, Shape((-1, 3)), int64(0), gives="whole steps"),
    dense(BATCH, PAIR, np.zeros(2, FLOAT32), gives="float32 is needed"),
    dense([example(), b"\xff"], PAIR, REQUIRED, gives="Input 1 is not a serialized Example"),
    case(
        "ParseExampleV2",
        *(BATCH[:2], [], [b"x"], [], [b"x"], []),
        num_sparse=1,
        sparse_types=(INT64,),
        dense_shapes=(),
        ragged_value_types=(INT64,),
        ragged_split_types=(INT32,),
        gives=([[0, 0], [0, 1]], [1, 2], [2, 2], [1, 2], [0, 2, 2]),
    ),
    case(
        "ParseSingleExample",
        BATCH[0],
        [b"none"],
        num_sparse=1,
        sparse_keys=("x",),
        sparse_types=(INT64,),
        dense_keys=("y",),
        dense_shapes=(Shape(()),),
        gives=([[0], [1]], [1, 2], [2], b"none"),
    ),
]

SEQUENCES = [
    dense_list(
        [sequence([1, 2]), sequence()], ("x",), gives=([1, 0], [[[1, 2]], [[0, 0]]], [1, 0])
    ),
    dense_list([sequence()], (), gives="is required"),
    dense_list([sequence([1])], (), gives="has 1 values"),
    case(
        "ParseSequenceExampleV2",
        *([sequence(), sequence([], [5, 6])], [], [], [], [], [b"x"], [], [b"x"], [], []),
        Nfeature_list_sparse=1,
        feature_list_sparse_types=(INT64,),
        feature_list_ragged_value_types=(INT64,),
        feature_list_ragged_split_types=(INT64,),
        gives=([[1, 1, 0], [1, 1, 1]], [5, 6], [2, 2, 2], [5, 6], [0, 0, 2], [0, 0, 2]),
    ),
    case(
        "ParseSingleSequenceExample",
        *(sequence([1, 2], [3, 4]), [], [], [], [], [b"x"], [], b""),
        feature_list_dense_types=(INT64,),
        feature_list_dense_shapes=(PAIR,),
        gives=[[1, 2], [3, 4]],
    ),
]


@pytest.mark.parametrize("call", [*EXAMPLES, *SEQUENCES])
def test_op(call):
    check(call)
