import numpy as np
import pytest

from tests.graph_defs import const, graph_def, node, placeholder
from zrt.analysis.graphdef.exporting import export_graph
from zrt.analysis.graphdef.importing import import_graph
from zrt.analysis.graphdef.invalid_nodes import refuse_if_invalid
from zrt.framework.errors import InvalidArgumentError
from zrt.proto.raw_graph_pb2 import RawGraphDef


def raw(*nodes):
    return RawGraphDef.FromString(graph_def(*nodes).SerializeToString())


def test_raw_attrs_give_the_same_graph():
    nodes = [
        node("late", "AddV2", "x", "one", "^large"),
        placeholder("x", shape=[2]),
        const("one", 1),
        const("large", np.arange(1000)),
        node("first", "Neg", "x", _origin="here", _ignored=1),
        node("second", "Neg", "x", _origin="there", device="/task:1"),
    ]
    decoded, plain = import_graph(raw(*nodes)), import_graph(graph_def(*nodes))
    assert export_graph(decoded) == export_graph(plain)
    assert [n.origin for n in decoded.main.nodes.values()][-2:] == ["here", "there"]


def test_nodes_that_share_attrs_are_each_checked_against_their_inputs():
    inputs = [placeholder("x"), placeholder("n", np.dtype(np.int32))]
    nodes = import_graph(raw(*inputs, node("a", "Neg", "x"), node("b", "Neg", "n"))).main.nodes
    assert (nodes["a"].types, nodes["b"].types) == ((np.float32,), (np.int32,))
    graph = import_graph(raw(*inputs, node("a", "AddV2", "x", "x"), node("b", "AddV2", "x", "n")))
    refuse_if_invalid(graph.main.nodes["a"])
    with pytest.raises(InvalidArgumentError, match=r"'b'.*Input 1 has type int32"):
        refuse_if_invalid(graph.main.nodes["b"])


def test_a_damaged_attr_is_refused_by_name():
    damaged = RawGraphDef(node=[{"name": "n", "op": "NoOp", "attr": [b"\xff"]}])
    with pytest.raises(InvalidArgumentError, match="attr of node 'n' cannot be read"):
        import_graph(damaged)
