"""A large constant is held once, in shared memory, from the graph to the worker."""

import os

import numpy as np
import pytest

import zrt
from tests.graph_defs import const, graph_def, node, placeholder
from tools.benchmark.usage import PeakGrowth

COUNT = 8 << 20


def proto(value):
    index, axis = placeholder("i", np.int32), const("axis", 0, np.int32)
    return graph_def(const("c", value), index, axis, node("y", "GatherV2", "c", "i", "axis"))


def built(value):
    with zrt.Graph().as_default() as graph:
        index = zrt.placeholder(np.int32, name="i")
        zrt.raw_ops.GatherV2(params=zrt.constant(value), indices=index, axis=0, name="y")
    return graph


@pytest.mark.parametrize("source", ["built", "file", "GraphDef"])
@pytest.mark.slow
def test_all_processes_together_hold_one_copy(cluster, tmp_path, source):
    value = np.arange(COUNT, dtype=np.float32)
    given = proto(value)
    (tmp_path / "graph.pb").write_bytes(given.SerializeToString())
    makers = {
        "built": lambda: built(value),
        "file": lambda: zrt.load_graph(tmp_path / "graph.pb"),
        "GraphDef": lambda: given,
    }
    with zrt.Session(cluster.target, built(value[:9])) as session:
        session.run("y:0", {"i:0": 0})  # what is imported at first use is not counted
    growth = PeakGrowth()
    with zrt.Session(cluster.target, makers[source]()) as session:
        assert session.run("y:0", {"i:0": COUNT - 1}) == COUNT - 1
        with growth.watching():
            pass
    assert growth.bytes < 1.5 * value.nbytes


def test_a_constant_is_a_copy_that_a_fork_can_read(cluster):
    value = np.arange(1 << 18, dtype=">f4")
    graph = built(value)
    value[:] = 0
    if (child := os.fork()) == 0:
        os._exit(int(graph.as_graph_def() != built(np.arange(1 << 18, dtype="f4")).as_graph_def()))
    assert os.waitpid(child, 0)[1] == 0
    with zrt.Session(cluster.target, graph) as session:
        assert session.run("y:0", {"i:0": 7}) == 7


def test_a_loaded_graph_gives_back_its_file(tmp_path):
    given = proto(np.arange(1 << 18, dtype=np.float32))
    (tmp_path / "graph.pb").write_bytes(given.SerializeToString())
    assert zrt.load_graph(tmp_path / "graph.pb").as_graph_def() == given
