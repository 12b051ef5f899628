import pytest

from tests.graph_defs import const, graph_def, node, placeholder
from zrt.analysis.graphdef.importing import import_graph
from zrt.analysis.graphdef.invalid_nodes import is_invalid, refuse_if_invalid
from zrt.analysis.report.endpoints import outputs_of
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Output


def test_leftovers_from_training_are_not_taken_for_outputs():
    graph = graph_def(
        placeholder("x"),
        const("mean", 1),
        node("update", "AssignSub", "mean", "x"),
        node("updated", "Identity", "update"),
        node("y", "Sub", "x", "mean"),
    )
    assert outputs_of(import_graph(graph).main) == [Output("y")]


def test_each_cycle_is_named_and_the_nodes_between_cycles_stay_valid():
    edges = {"a": "b", "b": "a", "between": "a", "c": "d", "d": "c"}
    graph = graph_def(*(node(name, "Neg", source) for name, source in edges.items()))
    graph.node[-1].input.append("^between")
    nodes = import_graph(graph).main.nodes
    assert [name for name in nodes if not is_invalid(nodes[name])] == ["between"]
    with pytest.raises(InvalidArgumentError, match=r"cycle: [cd] -> [cd] -> [cd]"):
        refuse_if_invalid(nodes["d"])
