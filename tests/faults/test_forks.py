"""Forks of a client, and of a worker."""

import multiprocessing
import os
import sys
import threading

import numpy as np
import pytest

import zrt
from tests.faults.harness import MIB, check_relay, is_running, on, relay, replace, stalled, within
from tests.graph_defs import eventually
from zrt import errors


def fork_a_client():
    with zrt.Graph().as_default() as graph, zrt.LocalCluster() as cluster:
        x, y = relay()
        session, private = zrt.Session(cluster.target, graph), zrt.Session(graph=graph)
        call = session.make_callable(y, [x])
        result, buffer = check_relay(session, x, y), zrt.shared_empty(MIB, np.float32)
        buffer[:] = 1
        pending = session.submit(stalled(y), {x: [1]})
        if (child := os.fork()) == 0:
            # As if another thread had been in the middle of extending the graph.
            holder = threading.Thread(target=session._remote._extending.acquire)
            holder.start()
            holder.join()
            for use in (
                lambda: session.run(y, {x: [1]}),
                lambda: session.submit(y, {x: buffer}),
                lambda: call([1]),
                lambda: session.run(y + 1, {x: [1]}),
                lambda: private.run(y, {x: [1]}),
                session.list_devices,
                pending.result,
            ):
                with within(1), pytest.raises(errors.FailedPreconditionError, match="fork"):
                    use()
            assert result[-1] == 2 * MIB - 1
            result[:] = buffer[:] = -1
            for target in (cluster.target, ""):
                with zrt.Session(target, graph) as own:
                    check_relay(own, x, y)
                    assert own.submit(y, {x: buffer}).result()[0] == -1
            session.close()
            sys.exit()  # through the cluster's __exit__, and every exit handler
        assert os.waitpid(child, 0)[1] == 0
        assert np.array_equal(result, check_relay(session, x, y))
        assert (call(buffer) == 3).all()
        check_relay(private, x, y)


@pytest.mark.slow
def test_a_forked_client_needs_its_own_session_and_cannot_harm_its_parents(launch):
    launch(fork_a_client, environment={"PYTHONWARNINGS": "ignore:This process"}).finish()


@pytest.mark.slow
def test_a_function_may_use_multiprocessing(session):
    def total(method, values):
        scratch = values * 1  # born in the worker's arena
        with multiprocessing.get_context(method.item().decode()).Pool(2) as pool:
            return sum(pool.map(np.sum, np.split(scratch, 2)))

    x, y = relay()
    method = zrt.placeholder(bytes)
    with on(0):
        summed = zrt.py_func(total, [method, y], np.float32)
    for name in multiprocessing.get_all_start_methods():
        assert session.run(summed, {method: name, x: np.ones(MIB)}) == 3 * MIB
    check_relay(session, x, y)


def test_a_functions_child_writes_only_its_own_arrays_and_ends_with_the_function(session):
    def fork(leaves_by):
        values = np.ones(MIB)
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), values
        values[:] = np.full(MIB, -1)
        return sys.exit(4) if leaves_by else (0, values)

    leaves_by = zrt.placeholder(np.int64)
    outcome = zrt.py_func(fork, [leaves_by], [np.int64, np.float64])
    for way, expected in enumerate([0, 4]):
        code, values = session.run(outcome, {leaves_by: way})
        assert code == expected
        assert (values == 1).all()


def test_a_functions_child_neither_hides_its_workers_death_nor_survives_it(victim, session):
    def leave_a_child():
        return os.fork() or threading.Event().wait()

    with on(1):
        child = int(session.run(zrt.py_func(leave_a_child, [], np.int64)))
    replace(victim, 1)
    eventually(lambda: not is_running(child), 5)
    check_relay(session, *relay())
