"""A variable with no name belongs to its graph."""

import gc
import subprocess
import sys
import time

import numpy as np
import pytest

import zrt
from zrt.client import graph_variables
from zrt.connection.status import status_report


def model(value, name=None):
    with zrt.Graph().as_default() as graph:
        return graph, zrt.Variable(np.float64(value), name=name)


def run(cluster, graph, fetch):
    with zrt.Session(cluster.target, graph) as session:
        return session.run(fetch)


def wait_for_resources(cluster, count):
    limit = time.monotonic() + 10
    while sum(load.resources for load in status_report(cluster.target).loads.values()) != count:
        assert time.monotonic() < limit
        time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda graph: graph, zrt.Graph.as_graph_def])
def test_each_graph_has_its_own_from_session_to_session(cluster, form):
    models = [model([1, 1]), model([9, 9]), model([5, 5, 5])]
    for graph, variable in models:
        run(cluster, form(graph), variable.initializer.name)
    gc.collect()
    values = [run(cluster, form(graph), "Variable/Read:0").tolist() for graph, _ in models]
    assert values == [[1, 1], [9, 9], [5, 5, 5]]


def test_a_named_variable_is_shared_and_outlives_its_graph(cluster):
    graph, variable = model(3, name="Variable")
    run(cluster, graph, variable.initializer)
    graph, variable = model(4)
    run(cluster, graph, variable.initializer)
    wait_for_resources(cluster, 2)
    del graph, variable
    gc.collect()
    wait_for_resources(cluster, 1)
    assert run(cluster, *model(0, name="Variable")) == 3


def test_one_added_after_the_session_began_is_freed_too(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        session.run(zrt.Variable(1).initializer)
    wait_for_resources(cluster, 1)
    del graph
    gc.collect()
    wait_for_resources(cluster, 0)


@pytest.mark.slow
def test_large_ones_do_not_wait_for_the_collector(cluster, monkeypatch):
    monkeypatch.setattr(graph_variables, "_BYTES_PER_COLLECTION", 800)
    gc.disable()
    try:
        for _ in range(2):
            graph, variable = model(np.ones(100))
            run(cluster, graph, variable.initializer)
        wait_for_resources(cluster, 1)
    finally:
        gc.enable()


def test_a_checkpoint_carries_them_to_another_graph(cluster, tmp_path):
    (first, saved), (second, restored) = model([1, 2]), model([0, 0])
    with zrt.Session(cluster.target, first) as session:
        session.run(saved.initializer)
        session.save(tmp_path / "model")
    with zrt.Session(cluster.target, second) as session:
        session.restore(tmp_path / "model")
        assert session.run(restored).tolist() == [1, 2]


@pytest.mark.slow
def test_they_go_when_the_program_ends(cluster):
    program = """if True:
        import sys, zrt
        own, shared = zrt.Variable(1), zrt.Variable(2, name="kept")
        session = zrt.Session(sys.argv[1], own.graph)
        session.run(zrt.global_variables_initializer())
    """
    done = subprocess.run([sys.executable, "-c", program, cluster.target], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    wait_for_resources(cluster, 1)
