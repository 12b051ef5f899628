import pytest

from tests.analysis.sketch import Sketch
from zrt.analysis import passes
from zrt.analysis.facts.resource_safety import Access, access_of, incompatible_pairs
from zrt.analysis.graphdef.exporting import export_graph
from zrt.framework.graph import FunctionRef, Graph, Node, Output


def sketch_of(names, edges):
    """A node's initial says what it is: Read, Write, Modify, Neutral, Call or Gradient."""
    sketch = Sketch()
    callee = sketch.inner()
    function = callee.define("one", [callee.const(1)])
    for name in names.split():
        handle, one = sketch.variable(f"var_{name}"), sketch.const(1)
        match name[0]:
            case "R":
                sketch.read(handle, name=name)
            case "W":
                sketch.AssignVariableOp(handle, one, name=name)
            case "M":
                sketch.AssignAddVariableOp(handle, one, name=name)
            case "N":
                sketch.const(0, name=name)
            case "C":
                sketch.call(function, name=name)
            case "G":
                sketch.call(function, name=name)
                sketch.nodes[name] = sketch.nodes[name]._replace(op="SymbolicGradient")
    for source, destination in pairs(edges):
        node = sketch.nodes[destination]
        sketch.nodes[destination] = node._replace(controls=(*node.controls, source))
    return sketch


def pairs(text):
    return [tuple(pair.split(">")) for pair in text.split()]


def whole(sketch):
    return Graph(sketch.body(), sketch.functions)


FAN = "W0>N W1>N N>R0 N>R1"
CASES = {
    "write_read": ("R W", "W>R", "W>R"),
    "read_write": ("R W", "R>W", ""),
    "read_write_no_edges": ("R W", "", ""),
    "read_modify": ("R M", "R>M", ""),
    "modify_read": ("R M", "M>R", "M>R"),
    "modify_write": ("M W", "M>W", ""),
    "write_modify": ("M W", "W>M", "W>M"),
    "modify_modify": ("M0 M1", "M0>M1", "M0>M1"),
    "read_modify_write": ("R M W", "R>M M>W", ""),
    "write_modify_read": ("R M W", "W>M M>R", "M>R W>R W>M"),
    "write_read_modify": ("R M W", "W>R R>M", "W>R W>M"),
    "call_read": ("R C", "C>R", "C>R"),
    "read_call": ("R C", "R>C", ""),
    "call_write": ("W C", "C>W", ""),
    "write_call": ("W C", "W>C", "W>C"),
    "symbolic_gradient_read": ("R G", "G>R", "G>R"),
    "write_symbolic_gradient": ("W G", "W>G", "W>G"),
    "chain": ("W0 N0 R0 W1 N1 R1", "W0>N0 N0>R0 R0>W1 W1>N1 N1>R1", "W0>R0 W0>R1 W1>R1"),
    "dag": ("W0 W1 N R0 R1", FAN, "W0>R0 W0>R1 W1>R0 W1>R1"),
    "dag_with_repeated_paths": ("W0 W1 N R0 R1", f"{FAN} W1>R1", "W0>R0 W0>R1 W1>R0 W1>R1"),
}


@pytest.mark.parametrize(("names", "edges", "expected"), CASES.values(), ids=CASES)
def test_pairs(names, edges, expected):
    assert incompatible_pairs(whole(sketch_of(names, edges))) == pairs(expected)


def test_a_path_does_not_follow_a_back_edge():
    sketch = Sketch()
    merge = sketch.open_loop(sketch.const(0))
    handle = sketch.variable("v")
    write = sketch.AssignVariableOp(handle, merge, name="W")
    read = sketch.read(handle, name="R", after=[write])
    sketch.read(handle, name="early", after=[merge])
    sketch.close_loop(merge, merge, after=[read])
    assert incompatible_pairs(whole(sketch)) == [("W", "R")]


def test_an_ignored_node_still_carries_paths():
    graph = whole(sketch_of("W M R", "W>M M>R"))
    assert incompatible_pairs(graph, ignore=lambda node: node.name == "M") == [("W", "R")]


def test_a_call_by_name_counts_as_an_update():
    graph_def = export_graph(whole(sketch_of("R C", "C>R")))
    call = next(node for node in graph_def.node if node.name == "C")
    call.op = "one"
    call.attr.clear()
    assert passes.incompatible_pairs(graph_def) == [("C", "R")]


@pytest.mark.parametrize(
    ("op", "access"),
    [
        ("Assign", Access.WRITE),
        ("ScatterAdd", Access.MODIFY),
        ("ResourceApplyAdam", Access.MODIFY),
        ("DestroyResourceOp", Access.MODIFY),
        ("ResourceGatherNd", Access.READ),
        ("VarHandleOp", None),
        ("RefSwitch", None),
        ("AddV2", None),
    ],
)
def test_access(op, access):
    assert access_of(Node("n", op)) is access


def test_a_list_of_functions_counts_as_an_update():
    case = Node("n", "Case", (Output("i"),), attrs={"branches": (FunctionRef("f"),)})
    assert access_of(case) is Access.MODIFY
