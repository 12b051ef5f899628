import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.interpreter import Interpreter
from tests.analysis.sketch import Sketch, all_nodes
from tests.kernels.native.support import assert_same, noise, regions_of
from zrt.analysis.optimize.regions import choose_regions
from zrt.analysis.report import rendering
from zrt.framework.dtypes import FLOAT32, FLOAT64, INT32
from zrt.framework.graph import topological_order
from zrt.framework.shapes import Shape

SIDE = 64
TASKS = [f"/job:localhost/replica:0/task:{task}/device:CPU:0" for task in range(2)]


def dense(sketch, x, side=SIDE, dtype=FLOAT32, **keywords):
    weights = (noise(side, side, seed=len(sketch.nodes)) / 8).astype(dtype)
    return sketch.MatMul(x, sketch.const(weights), **keywords)


def variable(sketch, **keywords):
    attrs = {"dtype": FLOAT32, "shape": Shape((SIDE, SIDE)), "shared_name": "w"}
    return sketch.VarHandleOp(**attrs, **keywords)


def members(graph):
    """The ops of each region, without its constants."""
    bodies = (node.attrs["region"].body for node in regions_of(graph))
    return sorted(
        sorted(n.op for n in body.nodes.values() if n.op not in ("Const", "_Arg"))
        for body in bodies
    )


@pytest.mark.parametrize(("side", "dtype"), [(8, FLOAT32), (SIDE, FLOAT64)])
def test_small_products_and_doubles_stay_on_numpy(side, dtype):
    s = Sketch()
    assert not regions_of(choose_regions(s.graph([dense(s, s.arg(dtype), side, dtype)])))


def test_an_op_with_no_native_form_splits_a_region_and_the_listing_says_why():
    s = Sketch()
    y = dense(s, s.Lgamma(s.Relu(dense(s, s.arg(FLOAT32)), name="inner")))
    graph = choose_regions(s.graph([s.Reshape(y, s.arg(INT32))]))
    assert members(graph) == [["MatMul"], ["MatMul", "Relu"]]
    text = "\n".join(rendering.as_text(rendering.listings({"": graph})))
    assert "| inner: float32 = Relu(" in text
    assert ":0:0" not in text
    assert "Lgamma(inner/region:0)  # not native: it has no native form" in text
    assert "# not native: its axes or sizes depend on data" in text


def test_a_region_stops_at_a_worker_and_at_an_op_that_waits():
    s = Sketch(pick_device=lambda: TASKS[0])
    early = dense(s, s.arg(FLOAT32))
    late = s.PyFunc(token="f", Tout=(FLOAT32,))
    graph = choose_regions(s.graph([dense(s, dense(s, s.AddV2(early, late)), device=TASKS[1])]))
    assert members(graph) == [["AddV2", "MatMul"], ["MatMul"], ["MatMul"]]


@pytest.mark.parametrize(
    ("writes", "holder", "count"), [(False, 0, 1), (True, 0, 0), (False, 1, 0)]
)
def test_a_variable_is_a_weight_if_it_is_near_and_the_plan_does_not_write_it(writes, holder, count):
    s = Sketch(pick_device=lambda: TASKS[0])
    handle = variable(s, device=TASKS[holder])
    y = s.MatMul(s.arg(FLOAT32), s.ReadVariableOp(handle, dtype=FLOAT32, device=TASKS[holder]))
    targets = [s.AssignSubVariableOp(handle, y)] * writes
    assert len(regions_of(choose_regions(s.graph([y], targets)))) == count


def test_a_read_that_only_waits_for_a_layer_does_not_split_a_region():
    s = Sketch()
    x = s.arg(FLOAT32)
    check = s.Assert(s.const(np.True_), x, name="check")
    hidden = dense(s, x, after=[check])
    weights = s.ReadVariableOp(variable(s), dtype=FLOAT32, after=[hidden], name="read")
    graph = choose_regions(s.graph([s.MatMul(hidden, weights)]))
    assert members(graph) == [["MatMul", "MatMul"]]
    assert graph.main.nodes["read"].controls == ("check",)


def test_an_effect_still_waits_for_the_layer_that_it_waited_for():
    s = Sketch()
    x = s.arg(FLOAT32)
    write = s.AssignVariableOp(variable(s), x, after=[s.NoOp(after=[dense(s, x)])])
    graph = choose_regions(s.graph([], [write]))
    (region,) = regions_of(graph)
    assert region in topological_order(graph.main.nodes, [write.node])


def test_a_branch_takes_its_weights_from_its_caller():
    s = Sketch()
    branches = {}
    for name in ("then_branch", "else_branch"):
        inner = s.inner()
        branches[name] = inner.define(name, [inner.MatMul(inner.arg(FLOAT32), inner.arg(FLOAT32))])
    x = s.arg(FLOAT32)
    graph = s.graph([s.If(x, x, s.const(noise(SIDE, SIDE)), Tout=(FLOAT32,), **branches)])
    rewritten = choose_regions(graph)
    assert members(rewritten) == [["MatMul"], ["MatMul"]]
    assert_same(*(Interpreter().run(g, [noise(2, SIDE)]) for g in (rewritten, graph)))


STEPS = {
    "dense": lambda s, a, b: dense(s, a),
    "add": lambda s, a, b: s.AddV2(a, b),
    "tanh": lambda s, a, b: s.Tanh(a),
    "foreign": lambda s, a, b: s.Atan(a),
    "reshape": lambda s, a, b: s.Reshape(a, s.Shape(b)),
    "fill": lambda s, a, b: s.Mul(a, s.Fill(s.Shape(b), s.const(np.float32(0.5)))),
    "count": lambda s, a, b: s.RealDiv(a, s.Cast(s.Size(b), DstT=FLOAT32)),
    "waiting": lambda s, a, b: s.Neg(a, after=[b]),
}
_INDEX = st.integers(0, 99)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), _INDEX, _INDEX, _INDEX), min_size=6))
def test_regions_change_no_result_of_a_random_graph(steps):
    device = [TASKS[0]]
    s = Sketch(pick_device=lambda: device[0])
    values = [dense(s, s.arg(FLOAT32))]
    for name, first, second, where in steps:
        device[0] = TASKS[where > 85]
        values.append(STEPS[name](s, values[~first % len(values)], values[second % len(values)]))
    graph = s.graph(values[::3] + values[-1:])
    rewritten = choose_regions(graph)
    assert len(all_nodes(rewritten, "MatMul")) == 0
    for batch in (2, 3):
        feeds = [noise(batch, SIDE)]
        assert_same(*(Interpreter().run(g, feeds) for g in (rewritten, graph)), tolerance=1e-4)
