"""Random expressions over arrays of mixed dtypes give numpy's values and dtypes."""

import operator

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import zrt
from tests.graph.comparing import DTYPES, KNOWLEDGE, check_all, on_arrays

# Steps that round just as numpy's do, so that a later comparison or floor cannot tell them apart.
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod),
    *(operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift),
    *(operator.lt, operator.ge, operator.eq, operator.ne, np.logical_and, np.fmod, np.copysign),
    lambda x, y: np.where(x > 1, x, y),
    lambda x, y: np.stack(np.broadcast_arrays(x, y), -1)[..., 1],
]
UNARY = [
    *(operator.neg, operator.invert, abs, np.square, np.floor, np.rint, np.isnan, np.transpose),
    *(np.argmax, np.count_nonzero, np.any, np.ravel, np.zeros_like, np.nan_to_num),
    lambda x: x[None, ...],
    lambda x: x.astype(np.float32),
    lambda x: (x > 0).sum(),
    lambda x: np.argsort(x, None, stable=True),
]
# These round in their own way, or pick either zero, so they come last.
FINAL = [np.copy, np.tanh, np.max, np.log1p, lambda x: abs(x).sum(), lambda x: abs(x).mean()]
NUMBERS = [True, 0, 1, -2, 3, 300, 2**40, 0.5, -1.5, np.int8(-3), np.uint64(5), np.float32(0.25)]

SHAPES = st.sampled_from([(), (3,), (2, 3), (2, 1)])
REAL_DTYPES = st.sampled_from([dtype for dtype in DTYPES if dtype.kind != "c"])
ARRAYS = st.builds(
    lambda values, dtype: values.astype(dtype),
    arrays.arrays(np.int64, SHAPES, elements=st.integers(-9, 9), fill=st.nothing()),
    REAL_DTYPES,
)
TREES = st.recursive(
    st.integers(0, 2).map(lambda index: ("input", index)),
    lambda tree: st.one_of(
        st.tuples(st.sampled_from(UNARY), tree),
        st.tuples(st.sampled_from(BINARY), tree, tree),
        st.tuples(st.sampled_from(BINARY), tree, st.sampled_from(NUMBERS)),
        st.tuples(st.sampled_from(BINARY), st.sampled_from(NUMBERS), tree),
    ),
    max_leaves=6,
)


def evaluate(tree, inputs):
    if not isinstance(tree, tuple):
        return tree
    step, *branches = tree
    if step == "input":
        return inputs[branches[0]]
    return step(*(evaluate(branch, inputs) for branch in branches))


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    tree=st.tuples(st.sampled_from(FINAL), TREES),
    inputs=st.lists(ARRAYS, min_size=3, max_size=3),
    knowledge=st.sampled_from(list(KNOWLEDGE)),
)
def test_random_expression(shared_cluster, tree, inputs, knowledge):
    def function(*values):
        return evaluate(tree, values)

    try:
        on_arrays(function, inputs)
    except (TypeError, ValueError, OverflowError):
        assume(False)
    with zrt.Graph().as_default() as graph, zrt.Session(shared_cluster.target, graph) as session:
        check_all(session, [("", function, inputs, knowledge)])
