import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.math.support import threads
from zrt.analysis.optimize.fuse_elementwise import MAX_INPUTS, MAX_STEPS, fuse_elementwise
from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Body, Node, Output, argument, by_name, topological_order
from zrt.kernels import OPS
from zrt.kernels.invoke import invoke
from zrt.kernels.math.fused import FUSED_OP
from zrt.kernels.math.stages import LARGE


class Builder:
    def __init__(self):
        self.nodes = {}
        self.feeds = {}

    def feed(self, value):
        name = f"feed{len(self.feeds)}"
        self.feeds[name] = value
        self.nodes[name] = argument(name, value.dtype)
        return name

    def const(self, value, **fields):
        return self.op("Const", attrs={"value": np.asarray(value), "dtype": value.dtype}, **fields)

    def op(self, op, *inputs, attrs=(), name=None, **fields):
        name = name or f"{op}{len(self.nodes)}"
        attrs = OPS[op].complete(dict(attrs), [self.nodes[source].types[0] for source in inputs])
        types = OPS[op].output_types(attrs)
        sources = tuple(map(Output, inputs))
        self.nodes[name] = Node(name, op, sources, attrs=attrs, types=types, **fields)
        return name

    def body(self, *results, targets=()):
        nodes = by_name(topological_order(self.nodes, [*self.feeds, *results, *targets]))
        return Body(nodes, tuple(self.feeds), tuple(map(Output, results)), targets)

    def evaluate(self, body):
        values = dict(self.feeds)
        for node in topological_order(body.nodes):
            if node.op != "_Arg":
                (values[node.name],) = invoke(node, [values[s.node] for s in node.inputs])
        return [values[result.node] for result in body.results]


def ops(body):
    return sorted(node.op for node in body.nodes.values() if node.op != "_Arg")


def test_a_tree_with_a_shared_inner_value_becomes_one_node_that_pickles():
    graph = Builder()
    h = graph.op("Add", graph.feed(np.float32([1, 2])), graph.const(np.float32(1)))
    root = graph.op("Mul", graph.op("Neg", h, name="'); raise SystemExit #"), h)
    fused = fuse_elementwise(graph.body(root))
    assert ops(fused) == [FUSED_OP]
    assert graph.evaluate(fused)[0].tolist() == [-4, -9]
    assert graph.evaluate(pickle.loads(pickle.dumps(fused)))[0].tolist() == [-4, -9]


@pytest.mark.parametrize(
    "reason", ["result", "target", "user", "device", "control in", "control out"]
)
def test_a_value_that_matters_elsewhere_is_kept(reason):
    graph = Builder()
    x = graph.feed(np.float32(1))
    controls = (x,) if reason == "control in" else ()
    inner = graph.op("Neg", x, device="/task:1" * (reason == "device"), controls=controls)
    others = {
        "result": [inner],
        "user": [graph.op("Square", inner)],
        "control out": [graph.op("Identity", x, controls=(inner,))],
    }
    targets = (inner,) if reason == "target" else ()
    body = graph.body(graph.op("Abs", inner), *others.get(reason, []), targets=targets)
    assert fuse_elementwise(body) == body


def test_a_constant_stays_if_it_is_fetched_or_has_controls():
    graph = Builder()
    x = graph.feed(np.float32(1))
    fetched, gated = graph.const(np.float32(2)), graph.const(np.float32(3), controls=(x,))
    root = graph.op("Add", graph.op("Mul", x, fetched), gated)
    fused = fuse_elementwise(graph.body(root, fetched))
    assert fused.nodes[root].inputs == (Output(x), Output(gated))
    assert graph.evaluate(fused) == [5, 2]


def test_attrs_that_change_broadcasting_are_honoured():
    graph = Builder()
    x, bias = graph.feed(np.zeros((1, 2, 2), np.int32)), graph.feed(np.int32([1, 2]))
    root = graph.op("Neg", graph.op("BiasAdd", x, bias, attrs={"data_format": "NCHW"}))
    assert graph.evaluate(fuse_elementwise(graph.body(root)))[0].tolist() == [[[-1, -1], [-2, -2]]]


def test_a_long_chain_is_cut_into_pieces():
    graph = Builder()
    value, one = graph.feed(np.int32(0)), graph.const(np.int32(1))
    for _ in range(20 * MAX_STEPS):
        value = graph.op("Add", value, one)
    fused = fuse_elementwise(graph.body(value))
    assert ops(fused) == [FUSED_OP] * 20
    assert graph.evaluate(fused) == [20 * MAX_STEPS]


def test_a_long_sum_does_not_need_all_its_terms_at_once():
    graph = Builder()
    total = graph.feed(np.int32(0))
    for term in range(100):
        total = graph.op("Add", total, graph.feed(np.int32(term)))
    fused = fuse_elementwise(graph.body(total))
    assert max(len(node.inputs) for node in fused.nodes.values()) == MAX_INPUTS
    assert graph.evaluate(fused) == [sum(range(100))]


@pytest.mark.parametrize("rows", [1, LARGE])
@pytest.mark.parametrize(
    ("op", "operand", "cause"),
    [
        ("FloorDiv", [1, 0], "division by zero"),
        ("Add", [1, 2, 3], "broadcast"),
        ("BiasAdd", [1], "bias must have shape"),
    ],
)
def test_an_error_names_the_original_node(op, operand, cause, rows):
    graph = Builder()
    x = graph.op("Neg", graph.feed(np.ones((rows, 2), np.int32)))
    root = graph.op("Abs", graph.op(op, x, graph.feed(np.int32(operand)), name="culprit"))
    fused = fuse_elementwise(graph.body(root))
    assert ops(fused) == [FUSED_OP]
    with threads(2), pytest.raises(InvalidArgumentError, match=cause) as raised:
        graph.evaluate(fused)
    assert raised.value.node == "culprit"


def test_a_large_chain_allocates_only_its_output():
    graph = Builder()
    value = x = graph.feed(np.ones(16 * LARGE, np.float32))
    for op in ("Add", "Mul", "Sub", "Maximum"):
        value = graph.op(op, graph.op("Square", value), graph.op("Neg", x))
    fused = fuse_elementwise(graph.body(value))
    tracemalloc.start()
    try:
        (result,) = graph.evaluate(fused)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * result.nbytes


UNARY = ["Neg", "Abs", "Square", "Tanh", "Sigmoid", "Relu", "Elu", "Erfc", "Rsqrt", "LeakyRelu"]
BINARY = ["Add", "Sub", "Mul", "RealDiv", "Maximum", "SquaredDifference", "DivNoNan"]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    rows=st.sampled_from([0, 2, LARGE // 100 + 7]),
    dtype=st.sampled_from([dtypes.FLOAT32, dtypes.FLOAT64, dtypes.BFLOAT16]),
    count=st.sampled_from([1, 3]),
    steps=st.lists(
        st.tuples(
            st.sampled_from([*UNARY, *BINARY, *BINARY, "select", "cast"]),
            st.integers(0, 2),
            st.integers(0, 30),
        ),
        min_size=4,
        max_size=14,
    ),
)
def test_fusion_changes_no_result(rows, dtype, count, steps):
    graph = Builder()
    rng = np.random.default_rng(0)
    shapes = [(), (100,), (2, 1, 1), (rows, 1), (1, rows, 100), (rows, 100)]
    values = [graph.const(dtype.type(0.5))]
    values += [graph.feed(rng.normal(size=shape).astype(dtype)) for shape in shapes]
    for op, recent, other in steps:
        x, y = values[-1 - recent], values[other % len(values)]
        if op == "select":
            values.append(graph.op("SelectV2", graph.op("Less", x, y), y, values[-1]))
        elif op == "cast":
            half = graph.op("Cast", x, attrs={"DstT": dtypes.FLOAT16})
            values.append(graph.op("Cast", half, attrs={"DstT": dtype}))
        else:
            values.append(graph.op(op, y) if op in UNARY else graph.op(op, x, y))
    body = graph.body(graph.op("Add", graph.op("Mul", *values[-2:]), values[-3]))
    with threads(count):
        (got,), (want,) = graph.evaluate(fuse_elementwise(body)), graph.evaluate(body)
    assert got.dtype == want.dtype
    assert np.array_equal(got.astype(float), want.astype(float), equal_nan=True)
