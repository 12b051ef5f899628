"""Comparing zrt with what tools/tensorflow_cases recorded."""

import numpy as np
import pytest

from tests.kernels.state.steps import Step
from tools.tensorflow_cases.encoding import tensor
from zrt.framework import errors
from zrt.framework.graph import Node
from zrt.kernels import OPS
from zrt.kernels.invoke import invoke

TOLERANCES = {
    "bfloat16": 1e-2,
    "float16": 2e-3,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def run_op(op, inputs, attrs):
    """`inputs` are by TensorFlow's names, and a list input is a list."""
    attrs = {key: tuple(v) if isinstance(v, list) else v for key, v in attrs.items()}
    flat = []
    for arg in OPS[op].inputs:
        given = inputs[arg.name]
        flat += given if arg.is_list else [given]
        if arg.is_mixed_list:
            attrs[arg.type_attr] = tuple(value.dtype for value in given)
        elif arg.is_list:
            attrs[arg.count_attr] = len(given)
    for value in flat:
        value.flags.writeable = False
    types = [value.dtype for value in flat]
    attrs = OPS[op].complete(attrs, types)
    OPS[op].check_inputs(attrs, types)
    outputs = invoke(Node("node", op, attrs=attrs), flat, Step().context)
    assert tuple(value.dtype for value in outputs) == OPS[op].output_types(attrs)
    return outputs


def assert_same(got, expected):
    got = tensor(got)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if tolerance := TOLERANCES.get(expected.dtype.name):
        np.testing.assert_allclose(
            got.astype(complex), expected.astype(complex), rtol=tolerance, atol=tolerance
        )
    else:
        assert got.tolist() == expected.tolist()


def check(recorded, compute):
    """`compute` must give the recorded outputs, or fail with the recorded code."""
    if "error" in recorded:
        with pytest.raises(errors.OpError) as caught:
            compute()
        assert caught.value.code.name == recorded["error"], caught.value.message
    else:
        for got, expected in zip(compute(), recorded["outputs"], strict=True):
            assert_same(got, expected)
