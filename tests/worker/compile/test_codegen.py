"""The generated code, read and run."""

import tracemalloc

import numpy as np
import pytest

import zrt
from tests.analysis.test_planner import plan
from tests.graph_defs import const, graph_def, node, placeholder
from zrt.analysis.placement.segments import MAX_SEGMENT_NODES
from zrt.kernels.context import Context, Scope, Store
from zrt.worker.compile.program import Program


def program_of(nodes, fetches):
    (partition,) = plan(nodes, fetches, feeds=["x:0"], optimize=False).partitions.values()
    return Program(partition.graph)


def test_a_value_is_freed_at_its_last_use():
    chain = [node(f"n{i + 1}", "Neg", f"n{i}" if i else "x") for i in range(20)]
    program = program_of([placeholder("x"), *chain], ["n20:0"])
    (unit,), slots = program.main.units, program.main.slots.copy()
    value = np.ones(1 << 20, np.float32)
    slots[program.main.args[0][0]] = value
    tracemalloc.start()
    unit.code(None, Context(Scope(Store(), Store())), slots)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (slots[program.main.results[0]] == 1).all()
    assert peak < 3 * value.nbytes


def test_text_from_a_graph_never_becomes_code(cluster):
    hostile = "'\"); raise SystemExit  # \n{0}"
    nodes = [placeholder("x"), node("import/os", "Error", "x", message=hostile)]
    listing = program_of(nodes, ["import/os:0"]).module.listing()
    code = [line.partition("#")[0] for line in listing.splitlines()]
    assert not any("import" in line or "SystemExit" in line for line in code)
    with zrt.Session(cluster.target, graph_def(*nodes)) as session:
        with pytest.raises(zrt.errors.InternalError) as caught:
            session.run("import/os:0", {"x:0": 1})
        assert hostile in caught.value.message


def test_a_graph_of_many_segments_and_a_very_wide_node(cluster):
    count = 2 * MAX_SEGMENT_NODES + 5
    nodes = [placeholder("x")]
    for i in range(count):
        nodes += [const(f"c{i}", float(i)), node(f"n{i}", "Mul", "x", f"c{i}")]
    parts = [*(f"n{i}" for i in range(count)), "n7", "c3", "x"]
    nodes += [node("packed", "Pack", *parts), node("uneven", "Pack", *parts, "packed")]
    with zrt.Session(cluster.target, graph_def(*nodes)) as session:
        packed, last = session.run(["packed:0", f"n{count - 1}:0"], {"x:0": 2})
        assert packed.tolist() == [*range(0, 2 * count, 2), 14, 3, 2] and last == 2 * count - 2
        with pytest.raises(zrt.errors.InvalidArgumentError, match="'uneven'"):
            session.run("uneven:0", {"x:0": 2})


def test_segments_that_share_their_source_name_their_own_nodes(cluster):
    nodes, last = [placeholder("x")], "x"
    for i in range(4 * MAX_SEGMENT_NODES):
        nodes.append(node(f"n{i}", "CheckNumerics" if i % 2 else "LogSoftmax", last, message=""))
        last = f"n{i}"
    broken = 2 * MAX_SEGMENT_NODES + 10
    nodes[broken + 1] = node(f"n{broken}", "Log", f"n{broken - 1}")
    with (
        zrt.Session(cluster.target, graph_def(*nodes)) as session,
        pytest.raises(zrt.errors.InvalidArgumentError, match=f"'n{broken + 1}'"),
    ):
        session.run(f"{last}:0", {"x:0": [1, 2]})
