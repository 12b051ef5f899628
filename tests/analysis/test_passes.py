"""The passes on GraphDefs, and what only a real run of their output shows."""

import numpy as np
import pytest

import zrt
from tests.analysis.control_flow.test_functionalize_while import Counting
from tests.analysis.sketch import Sketch
from zrt.analysis import passes
from zrt.analysis.facts.bodies import MAX_NESTING
from zrt.analysis.graphdef.exporting import export_graph
from zrt.framework import dtypes
from zrt.framework.graph import Graph


@pytest.fixture
def s():
    s = Sketch()
    s.x, s.p = s.arg(name="x"), s.arg(dtypes.BOOL, "p")
    return s


def graph_def_of(s):
    return export_graph(Graph(s.body(), s.functions))


@pytest.mark.parametrize(
    ("rewrite", "calls"), [(passes.functionalize, 1), (passes.inline_calls, 0)]
)
def test_outputs_keep_their_names(cluster, s, rewrite, calls):
    f = s.inner()
    x = f.arg()
    function = f.define("f", [f.Neg(x), f.Square(x)])
    s.call(function, Counting(s, s.cond(s.p, s.x, s.Square, s.Identity)).close(), name="y")
    s.Abs(s.x)
    graph_def = rewrite(graph_def_of(s), ["y:1"])
    ops = [node.op for node in graph_def.node]
    counted = ("If", "While", "StatefulPartitionedCall", "Switch", "Abs")
    assert [ops.count(op) for op in counted] == [1, 1, calls, 0, 0]
    with zrt.Session(cluster.target, graph_def) as session:
        assert session.run("y:1", {"x:0": 3, "p:0": True}) == 81


def test_an_op_in_a_branch_can_still_be_run(cluster, s):
    false, true = s.switch(s.x, s.p)
    s.Merge(false, true, name="y")
    s.FloorDiv(true, s.const(0), name="fails")
    with zrt.Session(cluster.target, passes.functionalize(graph_def_of(s), ["y:0", "fails"])) as it:
        it.run("fails", {"x:0": 3, "p:0": False})
        with pytest.raises(zrt.errors.InvalidArgumentError, match="zero"):
            it.run("fails", {"x:0": 3, "p:0": True})


def test_colocation_with_a_node_that_moved_is_dropped(s):
    s.Abs(s.cond(s.p, s.x, s.Neg, s.Square), name="y", _class=("loc:@Neg", "loc:@x"))
    y = next(n for n in passes.functionalize(graph_def_of(s), ["y:0"]).node if n.name == "y")
    assert y.attr["_class"].list.s == [b"loc:@x"]


def test_a_ref_in_a_cond_is_refused(s):
    s.Merge(*s.switch(s.variable("v", "VariableV2"), s.p, "RefSwitch"), name="y")
    with pytest.raises(zrt.errors.UnimplementedError, match="resource variable"):
        passes.functionalize(graph_def_of(s), ["y:0"])


@pytest.mark.parametrize("device", ["/task:0", "/task:1"])
def test_a_switch_needs_a_scalar_predicate_after_the_passes_too(cluster, s, device):
    s.pick_device = lambda: "/task:0"
    branch = s.cond(s.p, s.x, lambda x: s.Neg(x, device=device), s.Square)
    loop = Counting(s, s.x)
    done = loop.close(after=[s.Neg(loop.i, device=device)])
    with zrt.Session(cluster.target, graph_def_of(s)) as session:
        for fetch in (branch, done):
            with pytest.raises(zrt.errors.InvalidArgumentError, match="must be a scalar"):
                session.run(str(fetch), {"x:0": np.int32([2]), "p:0": [False]}, timeout=30)


def test_a_cond_does_not_hold_back_what_its_own_input_waits_for(cluster, s):
    types = (dtypes.INT32,)
    queue = s.FIFOQueueV2(component_types=types)
    sent = s.QueueEnqueueV2(queue, s.cond(s.p, s.x, s.Neg, s.Square))
    received = s.cond(s.p, s.QueueDequeueV2(queue, component_types=types), s.Square, s.Neg)
    with zrt.Session(cluster.target, graph_def_of(s)) as session:
        assert session.run([str(received), sent.node], {"x:0": 3, "p:0": True}, timeout=30)[0] == 9


@pytest.mark.parametrize("device", ["/task:0", "/task:1"])
def test_an_endless_loop_ends_at_its_deadline(cluster, s, device):
    s.pick_device = lambda: "/task:0"
    merge = s.open_loop(s.p)
    last, current = s.switch(merge, s.LoopCond(merge))
    s.close_loop(merge, s.LogicalOr(current, current, device=device))
    s.Exit(last, name="y")
    with zrt.Session(cluster.target, graph_def_of(s)) as session:
        with pytest.raises(zrt.errors.DeadlineExceededError, match="did not finish within"):
            session.run("y:0", {"p:0": True}, timeout=0.3)
        assert not session.run("y:0", {"p:0": False})


@pytest.mark.parametrize("device", ["/task:0", "/task:1"])
def test_loops_nested_to_the_limit_run(cluster, s, device):
    s.pick_device = lambda: "/task:0"
    loops = [Counting(s, s.x)]
    while len(loops) < MAX_NESTING:
        i = loops[-1].i
        loops.append(Counting(s, s.const(1, after=[i]), start=s.const(0, after=[i])))
    done = s.Neg(loops[-1].i, device=device)
    for loop in reversed(loops):
        done = loop.close(after=[done])
    with zrt.Session(cluster.target, graph_def_of(s)) as session:
        assert session.run(str(done), {"x:0": 2}, timeout=60) == 2
