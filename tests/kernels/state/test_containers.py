"""TensorLists, optionals, TensorArrays and stacks."""

import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.kernels.state.steps import Step
from zrt.framework import errors
from zrt.framework.dtypes import INT32, STRING
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.kernels.state.persistent import Vector

INTS = {"element_dtype": INT32}
POSITIONS = st.sampled_from([0, 1, 31, 32, 33, 1023, 1024, 1025, 40_000]) | st.integers(0, 70)


@pytest.fixture
def step():
    return Step()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 99), st.booleans(), POSITIONS), max_size=20))
def test_every_version_of_a_vector_stays_as_it_was_made(changes):
    versions = [(Vector(), 0, {})]
    for item, (parent, is_resize, position) in enumerate(changes):
        vector, length, model = versions[parent % len(versions)]
        if is_resize:
            kept = {index: old for index, old in model.items() if index < position}
            versions.append((vector.resized(position), position, kept))
        else:
            changed = {**model, position: item}
            versions.append((vector.set(position, item), max(length, position + 1), changed))
    for vector, length, model in versions:
        assert (vector.length, list(vector.items())) == (length, sorted(model.items()))
        assert all(vector.get(index) == model.get(index) for index in [*model, *range(length)[:40]])
        doubled = vector.merged(vector.map(operator.pos), operator.add)
        assert dict(doubled.items()) == {index: 2 * item for index, item in model.items()}


def stack(step, tensors, shape=-1):
    return step.TensorListStack(tensors, shape, **INTS).tolist()


def test_list_ops_leave_their_input_as_it_was(step):
    base = step.TensorListFromTensor([[1], [2]], [1])
    popped, last = step.TensorListPopBack(base, -1, **INTS)
    assert stack(step, step.TensorListPushBack(popped, [7])) == [[1], [7]]
    assert stack(step, step.TensorListSetItem(base, 0, [9])) == [[9], [2]]
    assert stack(step, step.TensorListResize(popped, 2)) == [[1], [0]]
    assert stack(step, step.TensorListConcatLists(base, popped, **INTS)) == [[1], [2], [1]]
    assert stack(step, pickle.loads(pickle.dumps(base, 5))) == [[1], last.tolist()]


def test_unwritten_elements_are_zeros_of_the_shape_of_the_others(step):
    tensors = step.TensorListScatterV2([[1, 2]], [1], -1, 3)
    assert step.TensorListGetItem(tensors, 2, -1, **INTS).tolist() == [0, 0]
    assert step.TensorListGather(tensors, [1, 0], -1, **INTS).tolist() == [[1, 2], [0, 0]]
    assert step.TensorListConcat(tensors, **INTS)[0].tolist() == [0, 0, 1, 2, 0, 0]


def test_list_of_strings_stacks_to_bytes(step):
    tensors = step.TensorListResize(step.TensorListFromTensor([b"a\0"], -1), 2)
    assert step.TensorListStack(tensors, -1, element_dtype=STRING).tolist() == [b"a\0", b""]


def test_list_split_and_concat_are_inverses(step):
    tensors = step.TensorListSplit([1, 2, 3], -1, np.array([1, 0, 2]))
    tensor, lengths = step.TensorListConcat(tensors, **INTS)
    assert (tensor.tolist(), lengths.tolist()) == ([1, 2, 3], [1, 0, 2])


def test_variants_add_and_have_a_zero(step):
    full = step.TensorListFromTensor([1, 2], -1)
    sparse = step.TensorListSetItem(step.TensorListReserve(-1, 2, **INTS), 1, 5)
    assert stack(step, step.AddN(full, sparse, step.ZerosLike(full))) == [1, 7]
    optional = step.OptionalFromValue(3)
    total = step.AddN(optional, step.ZerosLike(optional), optional)
    assert step.OptionalGetValue(total, output_types=(INT32,), output_shapes=(ANY_SHAPE,)) == 6
    assert not step.OptionalHasValue(step.OptionalNone())


@pytest.mark.parametrize(
    ("misuse", "text"),
    [
        (
            lambda step, tensors: step.TensorListGetItem(tensors, 2, -1, **INTS),
            "Index 2 is outside",
        ),
        (lambda step, tensors: step.TensorListSetItem(tensors, -1, [1]), "Index -1 is outside"),
        (lambda step, tensors: step.TensorListSetItem(tensors, 0, [1.0]), "int32, not float32"),
        (lambda step, tensors: step.TensorListPushBack(tensors, 1), "elements have shape"),
        (lambda step, tensors: stack(step, tensors), "not fully known"),
        (lambda step, tensors: stack(step, tensors, [1, 1]), "incompatible"),
        (
            lambda step, tensors: step.AddN(tensors, step.TensorListResize(tensors, 3)),
            "lengths 2 and 3",
        ),
        (lambda step, tensors: step.OptionalHasValue(tensors), "not a TensorList"),
        (
            lambda step, _: step.TensorListPushBack(step.EmptyTensorList(-1, 0, **INTS), 1),
            "is full",
        ),
        (
            lambda step, _: step.TensorListPopBack(step.EmptyTensorList(-1, 0, **INTS), -1, **INTS),
            "empty list",
        ),
    ],
)
def test_misuse_of_a_list_is_refused(step, misuse, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        misuse(step, step.TensorListReserve([-1], 2, **INTS))


@pytest.mark.parametrize(
    ("value", "truth"), [(0, False), (2.0, True), (b"", False), ([0], True), ([], False)]
)
def test_to_bool_follows_python(step, value, truth):
    assert step.ToBool(value) == truth


def test_tensor_array_is_written_once_and_read_once(step):
    array, flow = step.TensorArrayV3(1, dtype=INT32, dynamic_size=True)
    step.TensorArrayWriteV3(array, 2, 5, flow)
    assert step.TensorArraySizeV3(array, flow) == 3
    with pytest.raises(errors.InvalidArgumentError, match="written already"):
        step.TensorArrayWriteV3(array, 2, 6, flow)
    assert step.TensorArrayReadV3(array, 2, flow, dtype=INT32) == 5
    with pytest.raises(errors.InvalidArgumentError, match="clear_after_read"):
        step.TensorArrayReadV3(array, 2, flow, dtype=INT32)
    with pytest.raises(errors.NotFoundError, match="was closed, destroyed or reset"):
        step.next_step().TensorArraySizeV3(array, flow)
    step.TensorArrayCloseV3(array)
    with pytest.raises(errors.InvalidArgumentError, match="closed"):
        step.TensorArraySizeV3(array, flow)


def test_tensor_array_gradient_sums_writes_and_knows_the_shapes(step):
    array, flow = step.TensorArrayV3(2, dtype=INT32)
    step.TensorArraySplitV3(array, [1, 2, 3], np.array([1, 2]), flow)
    for value in ([4], [5]):
        gradient, _ = step.TensorArrayGradV3(array, flow, source="gradients")
        step.TensorArrayWriteV3(gradient, 0, value, flow)
    assert_array_equal(step.TensorArrayConcatV3(gradient, flow, dtype=INT32)[0], [9, 0, 0])


def test_older_tensor_arrays_work_alike(step):
    array = step.TensorArrayV2(3, dtype=INT32, element_shape=Shape(()))
    step.TensorArrayScatterV2(array, [2, 0], [5, 6], 0.0)
    assert_array_equal(step.TensorArrayGatherV2(array, [0, 1, 2], 0.0, dtype=INT32), [6, 0, 5])
    array = step.TensorArray(2, dtype=INT32)
    step.TensorArrayUnpack(array, [5, 6], 0.0)
    assert_array_equal(step.TensorArrayPack(array, 0.0, dtype=INT32), [5, 6])


def test_stack_is_last_in_first_out_and_bounded(step):
    handle = step.StackV2(2, elem_type=INT32)
    assert [step.StackPushV2(handle, value) for value in (1, 2)] == [1, 2]
    with pytest.raises(errors.InvalidArgumentError, match="full"):
        step.StackPushV2(handle, 3)
    assert [step.StackPopV2(handle, elem_type=INT32) for _ in range(2)] == [2, 1]
    with pytest.raises(errors.InvalidArgumentError, match="empty"):
        step.StackPopV2(handle, elem_type=INT32)
