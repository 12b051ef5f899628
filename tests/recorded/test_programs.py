"""Whole programs give TensorFlow's results, wherever their nodes are placed."""

import base64
import random
import zlib

import pytest

import zrt
from tests.recorded.replaying import check
from tools.tensorflow_cases.encoding import RECORDED, read

PROGRAMS = [
    pytest.param(case, id=f"{path.stem}.{case['name']}")
    for path in sorted(RECORDED.glob("programs/*.jsonl"))
    for case in read(path)
]


def place_at_random(graph, workers):
    for node in graph.node:
        # Nodes with one shared_name name one resource only while they are on one worker.
        shared_name = node.attr["shared_name"].s.decode() if "shared_name" in node.attr else ""
        node.device = f"/task:{random.Random(shared_name or node.name).randrange(workers)}"
        node.attr.pop("_class", None)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("program", PROGRAMS)
def test_program_agrees_with_tensorflow(cluster, program, workers):
    graph = zrt.GraphDef.FromString(zlib.decompress(base64.b64decode(program["graph"])))
    place_at_random(graph, workers)
    with zrt.Session(cluster.target, graph) as session:
        for run in program["runs"]:
            wanted, feeds = [run["fetches"], run["targets"]], run["feeds"]
            check(run, lambda w=wanted, f=feeds: session.run(w, f, timeout=60)[0])
