"""Hosts that run out of descriptors, or remove a cluster's socket files."""

import contextlib
import os
import resource
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import zrt
from tests.cli.test_serve import serving
from tests.faults.harness import PATIENCE, check_relay, on, relay, task
from zrt.errors import ResourceExhaustedError, UnavailableError


@contextlib.contextmanager
def descriptors_left(count, pid=0):
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    taken = set(map(int, os.listdir(f"/proc/{pid or 'self'}/fd")))
    free = [number for number in range(len(taken) + count + 1) if number not in taken]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[count], usual[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)


def run_short_of_descriptors(target, counts):
    with zrt.Graph().as_default() as graph:
        x, y = relay()
    with zrt.Session(target, graph) as session:
        check_relay(session, x, y)  # imports all that a run needs
    refused = 0
    for count in counts:
        try:
            with descriptors_left(count), zrt.Session(target, graph) as session:
                check_relay(session, x, y)
        except ResourceExhaustedError as error:
            assert f"Process {os.getpid()} is out of file descriptors" in error.message
            refused += 1
    assert 0 < refused < len(counts)

    with zrt.Session(target, graph) as session:
        step = session.make_callable(y, [x])
        if target.startswith("ipc"):
            with descriptors_left(0), pytest.raises(ResourceExhaustedError, match="descriptors"):
                step([1])
        assert step([1]) == 3
        with graph.as_default():
            called = zrt.py_func(abs, [x], np.float32)
        assert session.run(called, {x: [-1]}) == 1
        with (
            descriptors_left(0),
            open(os.devnull),  # takes the one that was used for counting
            pytest.raises(ResourceExhaustedError, match="descriptors"),
        ):
            session.run([called, y], {x: [1]})


@pytest.mark.slow
def test_a_client_with_any_number_of_descriptors_gets_a_result_or_the_cause(launch, cluster):
    launch(run_short_of_descriptors, cluster.target, list(range(0, 60, 5))).finish()


@pytest.mark.slow
def test_a_tcp_client_with_any_number_of_descriptors_gets_a_result_or_the_cause(launch, tmp_path):
    with serving(tmp_path / "zrt.json") as server:
        launch(run_short_of_descriptors, server.target, list(range(0, 100, 3))).finish()


@pytest.mark.slow
def test_a_worker_out_of_descriptors_fails_the_steps_that_need_one(graph, monkeypatch):
    def check_refusal(number, step):
        pid = pids[task(number)]
        with descriptors_left(0, pid):
            with pytest.raises(ResourceExhaustedError, match=f"Process {pid} is out of file"):
                step([1], timeout=PATIENCE)
            time.sleep(0.3)  # past the grace period: the master must not take it for stuck

    monkeypatch.setenv("ZRT_ABORT_GRACE_SECONDS", "0.2")
    with zrt.LocalCluster(2) as cluster, zrt.Session(cluster.target, graph) as session:
        (x, y), pids = relay(), cluster.pids
        with on(0):
            first = session.make_callable(x + 2, [x])
        both = session.make_callable(y, [x])
        check_refusal(0, first)  # It cannot accept the client.
        assert first([1]) == 3
        check_refusal(0, both)  # It cannot reach its peer.
        assert both.submit([1]).result() == 3
        check_refusal(1, both)  # It cannot answer to the inbox of a caller that waits.
        assert both([1]) == 3
        assert cluster.pids == pids
        with (
            on(0),
            descriptors_left(0, pids[task(0)]),
            pytest.raises(zrt.errors.OpError, match=r"out of file desc|Too many open files"),
        ):
            session.run(zrt.py_func(abs, [x], np.float32), {x: [1]}, timeout=PATIENCE)


@pytest.mark.slow
def test_a_master_out_of_descriptors_refuses_a_client_and_goes_on(victim, graph):
    pid, one = victim.pids["master"], zrt.constant(1)
    with descriptors_left(0, pid), pytest.raises(ResourceExhaustedError, match=f"Process {pid} "):
        zrt.Session(victim.target, graph)
    with zrt.Session(victim.target, graph) as session:
        assert session.run(one) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "removed",
    ["the folder", *(pytest.param(p, marks=pytest.mark.slow) for p in ("worker*", "client*"))],
)
def test_removed_socket_files_fail_new_connections_with_the_cause(victim, session, removed):
    x, y = relay()
    with on(0):
        warm = session.make_callable(x + 1, [x])
    assert warm([1]) == 2
    folder = Path(victim.target.removeprefix("ipc://"))
    for path in folder.glob(removed):
        path.unlink()
    if removed == "the folder":
        shutil.rmtree(folder)
    with pytest.raises(UnavailableError, match=f"socket files in {folder} were removed"):
        session.run(y, {x: np.ones(3)}, timeout=PATIENCE)
    assert warm([2]) == 3
    if removed == "the folder":
        for number in (0, 1):
            with on(number), pytest.raises(UnavailableError, match="were removed"):
                session.run(zrt.py_func(abs, [x], np.float32), {x: [1]}, timeout=PATIENCE)
        session.close()
        with pytest.raises(UnavailableError, match="were removed"):
            zrt.Session.reset(victim.target)


def start_and_fail(expected):
    with pytest.raises(zrt.errors.OpError, match=expected):
        zrt.LocalCluster()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("import os; del os.eventfd_read", "(?s)exited with code 1.*AttributeError.*eventfd_read"),
        ("import zmq; zmq.Socket.connect = None", "(?s)exited with code 1.*is not callable"),
        (
            "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))",
            "out of file descriptors",
        ),
    ],
)
def test_a_start_that_fails_late_is_reported_at_once(launch, fault, expected):
    site = f"import sys\nif '-P' in sys.orig_argv: {fault}"
    launch(start_and_fail, expected, site=site).finish()
