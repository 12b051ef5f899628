"""The generated code, read and run."""

import tracemalloc

import numpy as np
import pytest

import zrt
from tests.analysis.test_planner import plan
from tests.graph_defs import graph_def, node, placeholder
from zrt.kernels.context import Context, Scope, Store
from zrt.worker.compile.program import Program


def program_of(nodes, fetches):
    (share,) = plan(nodes, fetches, feeds=["x:0"], optimize=False).partitions.values()
    return Program(share.graph)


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
