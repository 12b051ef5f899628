import numpy as np
import pytest

from tests.graph_defs import F32, const, device, graph_def, node, placeholder
from zrt import errors
from zrt.analysis.graphdef.importing import import_graph
from zrt.analysis.placement.place import Devices, Placer, place
from zrt.framework.devices import DeviceSpec, parse_device
from zrt.framework.graph import Graph
from zrt.framework.shapes import Shape

DEVICES = [device(task) for task in range(3)]


def tasks(*nodes, soft=False):
    graph = place(import_graph(graph_def(*nodes)), Devices(DEVICES, soft=soft))
    return {name: parse_device(found.device).task for name, found in graph.main.nodes.items()}


def variable(name, where="", **attrs):
    return node(name, "VarHandleOp", dtype=F32, shape=Shape(()), device=where, **attrs)


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("", DeviceSpec()),
        ("/cpu:1", DeviceSpec(type="CPU", number=1)),
        ("/GPU:0/job:ps", DeviceSpec(job="ps", type="GPU", number=0)),
        ("/job:*/task:2/device:CPU:*", DeviceSpec(task=2, type="CPU")),
        ("/replica:0/device:cpu", DeviceSpec(replica=0, type="cpu")),
    ],
)
def test_device_names_parse_in_any_order_and_spelling(name, spec):
    assert parse_device(name) == parse_device(str(spec)) == spec


def test_users_of_a_resource_go_to_it_whatever_they_ask():
    placed = tasks(
        variable("v", "/task:2"),
        node("alias", "Identity", "v", device="/task:0"),
        node("read", "ReadVariableOp", "alias", dtype=F32, device="/task:1"),
        node("use", "Neg", "read", device="/task:1"),
    )
    assert placed == {"v": 2, "alias": 2, "read": 2, "use": 1}


def test_resources_that_one_op_uses_go_together_with_their_twins():
    placed = tasks(
        variable("v", "/task:1"),
        variable("slot", "/task:2", shared_name="slot"),
        variable("same_slot", "/task:2", shared_name="slot"),
        const("c", 1),
        node("step", "ResourceApplyMomentum", "v", "slot", "c", "c", "c"),
    )
    assert placed["v"] == placed["slot"] == placed["same_slot"] == placed["step"]


def tasks_when_added_singly(*nodes):
    placer, graph = Placer(), Graph()
    for added in nodes:
        extended = import_graph(graph_def(added), graph)
        graph = placer.place(extended, Devices(DEVICES), graph.main.nodes)
    return {name: parse_device(found.device).task for name, found in graph.main.nodes.items()}


def test_an_extension_finds_earlier_resources_twins_and_colocated_nodes():
    placed = tasks_when_added_singly(
        variable("v", "/task:2", shared_name="shared"),
        node("alias", "Identity", "v"),
        node("passed", "IdentityN", "alias", device="/task:0"),
        node("read", "ReadVariableOp", "passed", dtype=F32, device="/task:1"),
        variable("twin", shared_name="shared"),
        const("c", 1, device="/task:1"),
        node("beside", "NoOp", _class=("loc:@c",)),
    )
    assert (placed["alias"], placed["read"], placed["twin"], placed["beside"]) == (2, 2, 2, 1)


def test_work_that_comes_in_separate_extensions_is_still_spread():
    def call(name, source):
        return node(name, "PyFunc", source, token=name, Tin=(F32,), Tout=(F32,))

    placed = tasks_when_added_singly(
        placeholder("x"), call("a", "x"), call("b", "x"), call("c", "x"), call("after_b", "b")
    )
    assert {placed["a"], placed["b"], placed["c"]} == {0, 1, 2}
    assert placed["after_b"] == placed["b"]


def test_an_extension_looks_at_no_unrelated_node():
    class Counting(Devices):
        def request_of(self, node):
            seen.append(node.name)
            return super().request_of(node)

    seen, placer = [], Placer()
    first = graph_def(variable("v"), *(const(f"c{i}", i) for i in range(50)))
    graph = placer.place(import_graph(first), Devices(DEVICES), ())
    extended = import_graph(graph_def(node("read", "ReadVariableOp", "v", dtype=F32)), graph)
    placer.place(extended, Counting(DEVICES), graph.main.nodes)
    assert seen == ["v", "read"]


def test_an_extension_never_moves_a_resource():
    devices = Devices(DEVICES)
    first = graph_def(variable("v", "/task:1"), variable("slot", "/task:2"), const("c", 1))
    placer = Placer()
    graph = placer.place(import_graph(first), devices, ())
    step = graph_def(node("step", "ResourceApplyMomentum", "v", "slot", "c", "c", "c"))
    with pytest.raises(errors.InvalidArgumentError, match="must share a device"):
        placer.place(import_graph(step, graph), devices, graph.main.nodes)


def test_colocation_is_followed_and_a_conflict_is_refused_unless_soft():
    anchor = const("a", 1, device="/task:1")
    assert tasks(anchor, node("b", "NoOp", _class=("loc:@a",)))["b"] == 1
    stubborn = node("b", "NoOp", _class=("loc:@a",), device="/task:2")
    with pytest.raises(errors.InvalidArgumentError, match="colocated"):
        tasks(anchor, stubborn)
    assert set(tasks(anchor, stubborn, soft=True)) == {"a", "b"}


@pytest.mark.parametrize(("side", "workers"), [(8, 1), (1024, 2)])
def test_independent_products_are_spread_only_where_that_can_pay(side, workers):
    placed = tasks(
        placeholder("x", np.float32, [side, side]),
        *(node(f"{name}1", "MatMul", "x", "x") for name in "ab"),
        *(node(f"{name}2", "Relu", f"{name}1") for name in "ab"),
        *(node(f"{name}3", "MatMul", f"{name}2", "x") for name in "ab"),
    )
    assert len(set(placed.values())) == workers
    assert all(placed[f"{name}1"] == placed[f"{name}2"] == placed[f"{name}3"] for name in "ab")
