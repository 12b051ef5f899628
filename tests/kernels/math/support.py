import contextlib

import numpy as np

from zrt.framework.graph import Node
from zrt.kernels import OPS, parallel
from zrt.kernels.invoke import invoke

INF, NAN = np.inf, np.nan


def f32(values):
    return np.array(values, np.float32)


def f64(values):
    return np.array(values, np.float64)


def i32(values):
    return np.array(values, np.int32)


def run(op, *inputs, **attrs):
    """The op's output, or its list of outputs. The inputs are made read-only."""
    inputs = [x.view() if isinstance(x, np.ndarray) else x for x in inputs]
    for x in inputs:
        if isinstance(x, np.ndarray):
            x.flags.writeable = False
    attrs = OPS[op].complete(attrs, [x.dtype for x in inputs])
    outputs = invoke(Node("node", op, attrs=attrs), inputs)
    assert tuple(output.dtype for output in outputs) == OPS[op].output_types(attrs)
    return outputs[0] if len(outputs) == 1 else outputs


def assert_close(got, want, rtol=1e-6, atol=0.0):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol, atol)


@contextlib.contextmanager
def threads(count):
    before = parallel.threads()
    parallel.set_threads(count)
    try:
        yield
    finally:
        parallel.set_threads(before)
