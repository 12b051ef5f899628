"""A large constant is held once, in shared memory, from the graph to the worker."""

import numpy as np

import zrt
from tests.graph_defs import const, graph_def, node, placeholder

VALUE = np.arange(1 << 20, dtype=np.float32)
NODES = [const("c", VALUE), placeholder("x"), node("y", "AddV2", "c", "x")]


def loaded(folder):
    (folder / "graph.pb").write_bytes(graph_def(*NODES).SerializeToString())
    return zrt.load_graph(folder / "graph.pb")


def test_a_loaded_graph_gives_back_its_file(tmp_path):
    assert loaded(tmp_path).as_graph_def() == graph_def(*NODES)
