"""Simplifying, partitioning and cutting, on chosen graphs and on random ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graph_defs import F32, const, device, graph_def, node, placeholder
from zrt.analysis.facts.resource_safety import incompatible_pairs
from zrt.analysis.graphdef.exporting import export_graph
from zrt.analysis.graphdef.importing import import_graph
from zrt.analysis.optimize.prune import Signature
from zrt.analysis.placement.place import Devices, place
from zrt.analysis.placement.segments import BlockingKind, Segmenter, prerequisites
from zrt.analysis.planner import make_plan
from zrt.framework.devices import task_of
from zrt.framework.graph import topological_order
from zrt.framework.shapes import Shape

DEVICES = Devices([device(task) for task in range(3)])
SEEDED = settings(derandomize=True, deadline=None, max_examples=150)


def plan(nodes, fetches=(), targets=(), feeds=(), optimize=True):
    graph = place(import_graph(graph_def(*nodes)), DEVICES)
    signature = Signature(tuple(feeds), tuple(fetches), tuple(targets))
    return make_plan(graph, signature, DEVICES, optimize=optimize)


def ops(made):
    return sorted(found.op for found in made.graph.main.nodes.values())


def test_constants_are_folded_and_twins_merged_unless_optimisation_is_off():
    nodes = [
        placeholder("x", shape=[1, 1]),
        const("two", 2),
        node("four", "Square", "two"),
        node("a", "MatMul", "x", "four"),
        node("b", "MatMul", "x", "four"),
    ]
    arguments = {"fetches": ["a:0", "b:0"], "feeds": ["x:0"]}
    assert ops(plan(nodes, **arguments)) == ["Const", "MatMul", "_Arg"]
    assert ops(plan(nodes, **arguments, optimize=False)).count("MatMul") == 2


def test_what_is_large_fails_or_has_effects_is_not_folded():
    nodes = [
        const("huge", [1 << 20, 1 << 20], np.int64),
        const("one", 1),
        node("fill", "Fill", "huge", "one"),
        node("bad", "Reshape", "one", "huge"),
        node("error", "Error", "one", message="no"),
    ]
    assert {"Fill", "Reshape", "Error"} < set(ops(plan(nodes, ["fill:0", "bad:0", "error:0"])))


def test_a_tensor_is_sent_to_a_worker_once_and_a_constant_never():
    nodes = [
        placeholder("x"),
        const("c", [1, 2], device="/task:0"),
        node("a", "Neg", "x", device="/task:0"),
        node("b", "MatMul", "a", "c", device="/task:1"),
        node("d", "MatMul", "c", "a", device="/task:1"),
    ]
    partitions = plan(nodes, ["b:0", "d:0"], feeds=["x:0"]).partitions
    sent = [
        n.attrs["source"]
        for s in partitions.values()
        for n in s.graph.main.nodes.values()
        if n.op == "_Send"
    ]
    assert sent == ["a:0"]
    assert [(partition.feeds, partition.fetches) for partition in partitions.values()] == [
        ((0,), ()),
        ((), (0, 1)),
    ]


@st.composite
def programs(draw):
    """Arithmetic, waits and variable ops, with random edges and devices."""
    nodes = [placeholder("x"), node("v", "VarHandleOp", dtype=F32, shape=Shape(()))]
    values, names = ["x"], []
    for index in range(draw(st.integers(1, 25))):
        name, value = f"n{index}", st.sampled_from(values)
        op, inputs, attrs = draw(
            st.sampled_from(
                [
                    ("AddV2", [draw(value), draw(value)], {}),
                    ("Delay", [draw(value)], {"micros": 1}),
                    ("ReadVariableOp", ["v"], {"dtype": F32}),
                    ("AssignVariableOp", ["v", draw(value)], {}),
                    ("AssignAddVariableOp", ["v", draw(value)], {}),
                ]
            )
        )
        controls = draw(st.sets(st.sampled_from(names), max_size=2)) if names else ()
        where = draw(st.sampled_from(["", "/task:0", "/task:1"]))
        nodes.append(
            node(name, op, *inputs, *(f"^{c}" for c in sorted(controls)), device=where, **attrs)
        )
        names.append(name)
        values += [] if op.startswith("Assign") else [name]
    return nodes, names


@pytest.mark.slow
@SEEDED
@given(programs())
def test_every_node_lands_on_its_worker_and_every_send_has_its_receive(program):
    nodes, names = program
    made = plan(nodes, targets=names, feeds=["x:0"], optimize=False)
    for name in names:
        homes = [
            task
            for task, partition in made.partitions.items()
            if name in partition.graph.main.nodes
        ]
        assert homes == [task_of(made.graph.main.nodes[name].device)]
    placed = [
        (t, n)
        for t, partition in made.partitions.items()
        for n in partition.graph.main.nodes.values()
    ]
    senders = [(t, n.attrs) for t, n in placed if n.op == "_Send"]
    sends = [(attrs["edge"], t, to) for t, attrs in senders for to in attrs["to"]]
    receives = [(n.attrs["edge"], n.attrs["from"], t) for t, n in placed if n.op == "_Recv"]
    assert sorted(sends) == sorted(receives)
    assert len({edge for edge, *_ in sends}) == len(senders)


@pytest.mark.slow
@SEEDED
@given(programs())
def test_a_segment_has_one_set_of_blocking_ancestors_and_no_incompatible_pair(program):
    nodes, names = program
    for partition in plan(nodes, targets=names, feeds=["x:0"], optimize=False).partitions.values():
        body, segmenter = partition.graph.main, Segmenter({})
        segments = segmenter.cut(body)
        assert all(max(needs, default=-1) < i for i, needs in enumerate(prerequisites(segments)))

        blockers = {}
        for found in topological_order(body.nodes):
            before = found.predecessors()
            direct = {
                n for n in before if segmenter.kind_of(body.nodes[n]) is not BlockingKind.PROMPT
            }
            blockers[found.name] = frozenset(direct.union(*(blockers[n] for n in before)))
        assert all(len({blockers[n.name] for n in segment.nodes}) == 1 for segment in segments)

        owner = {n.name: i for i, segment in enumerate(segments) for n in segment.nodes}
        for first, second in incompatible_pairs(partition.graph):
            assert owner[first] != owner[second]


@pytest.mark.slow
@SEEDED
@given(programs())
def test_a_graph_survives_export_and_import(program):
    graph = import_graph(graph_def(*program[0]))
    assert import_graph(export_graph(graph)) == graph


def test_a_very_deep_graph_needs_no_recursion():
    chain = [node(f"n{i + 1}", "Neg", f"n{i}", f"^n{i}") for i in range(5000)]
    made = plan([placeholder("n0"), *reversed(chain)], ["n5000:0"], feeds=["n0:0"])
    (partition,) = made.partitions.values()
    assert sum(len(s.nodes) for s in Segmenter({}).cut(partition.graph.main)) == 5000
