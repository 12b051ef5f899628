"""Each op's native form against its numpy kernel."""

import zlib

import numpy as np
import pytest

from tests.analysis.sketch import Sketch
from tests.kernels.native.cases import CASES, Draw
from tests.kernels.native.support import Forced, assert_same
from zrt.framework import errors
from zrt.framework.graph import Output
from zrt.kernels.native.evaluation import ENGINE_FAILURES
from zrt.kernels.native.forms.reductions import BATCH_NORMS
from zrt.kernels.native.rules import RULES

pytestmark = pytest.mark.usefixtures("engine")


def region_for(op, inputs, attrs, d):
    """Data are constants, or are fed with their axes in another order. The first are always fed."""
    sketch, feeds, sources = Sketch(), [], []
    for value in inputs:
        if not isinstance(value, np.ndarray):
            sources.append(sketch.const(np.array(value, np.int32)))
        elif feeds and d.flag():
            sources.append(sketch.const(value))
        else:
            perm = d.random.permutation(value.ndim)
            feeds.append(value.transpose(perm))
            arg = sketch.arg(value.dtype)
            back = sketch.const(np.argsort(perm))
            sources.append(arg if value.dtype == np.uint8 else sketch.Transpose(arg, back))
    name = sketch.add(op, *sources, **attrs).node
    ports = 1 if op in BATCH_NORMS else len(sketch.nodes[name].types)
    return Forced(sketch, *(Output(name, port) for port in range(ports))), feeds


def damaged(inputs, d):
    """One input with a value that is not finite, an index out of range, or another shape."""
    position = d.number(0, len(inputs) - 1)
    value = np.array(inputs[position])
    is_data = isinstance(inputs[position], np.ndarray)
    if value.size and value.dtype != bool and d.flag():
        odd = (np.nan, np.inf, -np.inf, 0, -1, 1e30) if value.dtype.kind == "f" else (-1, 0, 7)
        value.flat[d.number(0, value.size - 1)] = np.array(d.choice(*odd)).astype(value.dtype)
    else:
        shape = list(value.shape)
        if shape and d.number(0, 3):
            shape[d.axis(len(shape))] = d.number(0, 3)
        else:
            shape = d.choice(shape[1:], [1, *shape])
        value = np.resize(value, shape)
    return [*inputs[:position], value if is_data else value.tolist(), *inputs[position + 1 :]]


def check(op, seed):
    d = Draw([seed, zlib.crc32(op.encode())])
    inputs, attrs = CASES[op](d, op)
    forced, feeds = region_for(op, inputs, attrs, d)
    forced.check(*feeds)

    forced, feeds = region_for(op, damaged(inputs, d), attrs, d)
    try:
        expected = forced.numpy(*feeds)
    except errors.OpError:
        expected = None
    try:
        found = forced.native(*feeds)
    except ENGINE_FAILURES:
        raise
    except Exception:
        return  # numpy's result or error is the one given
    assert expected is not None, "numpy refuses these operands"
    assert_same(found, expected)


def test_every_rule_has_cases():
    assert set(CASES) == {op for op in RULES if not op.startswith("_")}


@pytest.mark.parametrize("op", sorted(CASES))
def test_a_native_form_gives_numpys_result_or_gives_way(op):
    for seed in range(2):
        check(op, seed)


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(CASES))
def test_many_more_cases(op):
    for seed in range(2, 20):
        check(op, seed)
