import numpy as np
import pytest

import zrt
from zrt import raw_ops
from zrt.framework import errors
from zrt.graph.raw import attr_annotations, converter_for
from zrt.kernels import OPS


def test_python_numbers_follow_the_tensor_that_shares_their_dtype(session):
    x = zrt.constant(np.float16([[1, 2]]))
    product = raw_ops.MatMul(a=[[3, 4]], b=x, transpose_b=True, name="product")
    assert product.name == "product:0"
    np.testing.assert_array_equal(session.run(product), np.float16([[11]]), strict=True)


def test_lists_and_several_outputs(session):
    halves = raw_ops.Split(axis=0, value=[1, 2, 3, 4], num_split=2)
    unique = raw_ops.Unique(x=raw_ops.ConcatV2(values=[*halves[::-1], [3]], axis=0))
    assert session.run(unique.y).tolist() == [3, 4, 1, 2]
    assert session.run(unique[1]).tolist() == [0, 1, 2, 3, 0]


def test_attrs_are_converted(session):
    image = raw_ops.Const(value=np.arange(4).reshape(1, 2, 2, 1).tolist(), dtype="float32")
    window = np.array([1, 2, 2, 1])
    pooled = raw_ops.MaxPool(input=image, ksize=window, strides=[1] * 4, padding=b"VALID")
    result = session.run(raw_ops.Cast(x=pooled, DstT=np.uint8))
    assert (result.dtype, result.item()) == (np.uint8, 3)


def test_a_variable_serves_as_its_handle(session):
    v = zrt.Variable(1)
    session.run(raw_ops.AssignVariableOp(resource=v, value=5))
    assert session.run(raw_ops.Neg(x=v)) == -5


def test_every_attr_of_every_op_can_be_converted():
    for name in dir(raw_ops):
        for annotation in attr_annotations(OPS[name]).values():
            assert callable(converter_for(annotation))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: raw_ops.Add(x=x, y=x.astype(float)), "Input 'y'.*float64.*int32"),
        (lambda x: raw_ops.Add(x=x, y=0.5), "Input 'y'.*float64.*int32"),
        (lambda x: raw_ops.Add(x=x), "Input 'y' is missing"),
        (lambda x: raw_ops.Cast(x=x), "Attr 'DstT' is missing"),
        (lambda x: raw_ops.Sum(input=x, axis=0, keepdims=True), "Did you mean 'keep_dims'"),
        (lambda x: raw_ops.Pack(values=[x], axis="0"), "Attr 'axis' must be int"),
        (lambda x: raw_ops.Pack(values=x), "must be a list"),
    ],
)
def test_mistakes(graph, mistake, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        mistake(zrt.constant(1))


def test_an_unknown_op_is_no_attribute():
    with pytest.raises(AttributeError, match="Did you mean 'MatMul'"):
        raw_ops.Matmul  # noqa: B018
