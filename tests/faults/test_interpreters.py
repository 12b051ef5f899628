"""An interpreter dies, or a call in it does not return."""

import contextlib
import ctypes
import os
import signal
import threading
import time

import numpy as np
import psutil
import pytest

import zrt
from tests.faults.harness import MIB, is_running, task
from tests.graph_defs import eventually
from zrt import errors
from zrt.calls.limits import GRACE_VARIABLE


@pytest.fixture(scope="module")
def victim():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(GRACE_VARIABLE, "1")
        cluster = zrt.LocalCluster(workers=2, memory_limit=64 * MIB)
    with cluster:
        yield cluster


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(pid))


def until_heard(run):
    """A step that starts before the news of a death fails with that death."""
    try:
        return run()
    except errors.UnavailableError:
        return run()


def test_a_crash_costs_no_variable_and_no_other_session(victim, graph, session):
    with zrt.device("/task:0"):
        variable = zrt.Variable(np.int64(5))
        pid, crash = zrt.py_func(os.getpid, []), zrt.py_func(lambda: ctypes.string_at(0), [])
    with zrt.Session(victim.target, graph) as other:
        session.run(variable.initializer)
        before = other.run(pid)
        assert before in victim.pids.values()
        with pytest.raises(errors.UnavailableError, match=rf"interpreter .*{task(0)}.*SIGSEGV"):
            session.run(crash)
        assert other.run(pid) == before != session.run(pid) and session.run(variable) == 5


def test_lost_state_is_an_error_until_a_reset(victim, session):
    calls = []
    with zrt.device("/task:0"):
        count = zrt.py_func(lambda: calls.append(0) or len(calls), [])
        cached = zrt.py_func(lambda known={}: known.setdefault(0, 7), [], stateful=False)
        unused = zrt.py_func(lambda other=[]: len(other), [])
        pid = zrt.py_func(os.getpid, [])
    assert [session.run([count, cached]) for _ in range(2)] == [[1, 7], [2, 7]]
    kill(session.run(pid))
    with pytest.raises(errors.FailedPreconditionError, match=r"was lost.*SIGKILL"):
        until_heard(lambda: session.run(count))
    assert session.run([cached, unused]) == [7, 0]
    zrt.Session.reset(victim.target)
    assert session.run(count) == 1


def test_closures_of_one_function_do_not_lose_each_others_state(session):
    def counter():
        calls = []
        return zrt.py_func(lambda: calls.append(0) or len(calls), [])

    with zrt.device("/task:0"):
        first, second, pid = counter(), counter(), zrt.py_func(os.getpid, [])
    assert session.run(first) == 1
    kill(session.run(pid))
    with pytest.raises(errors.FailedPreconditionError, match="was lost"):
        until_heard(lambda: session.run(first))
    assert session.run(second) == 1


def swallow_everything():
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(0.01)


def allocate_for_ever():
    while True:
        with contextlib.suppress(Exception):
            np.empty(MIB)


def hold_the_gil():
    ctypes.PyDLL(None).system(b"sleep 600")


@pytest.mark.slow
@pytest.mark.parametrize("stall", [swallow_everything, allocate_for_ever, hold_the_gil])
def test_a_call_with_no_state_that_timed_out_holds_up_no_later_one(session, stall):
    x = zrt.placeholder(bool)
    call = session.make_callable(zrt.py_func(lambda s: stall() if s else os.getpid(), [x]), [x])
    first = call(False)
    with pytest.raises(errors.DeadlineExceededError, match="interpreter"):
        call(True, timeout=0.1)
    second = call(False, timeout=0.9)
    assert (first == second) == (stall is allocate_for_ever)
    eventually(lambda: first == second or not is_running(first))


@pytest.mark.slow
def test_a_call_with_state_is_interrupted_after_the_grace_period(session, tmp_path):
    calls = []

    def retry_for_ever_at_first():
        calls.append(None)
        (tmp_path / "called").touch()
        while len(calls) == 1:
            with contextlib.suppress(Exception):
                time.sleep(600)
        return len(calls)

    future = session.submit(count := zrt.py_func(retry_for_ever_at_first, []))
    eventually((tmp_path / "called").exists)
    assert future.cancel() and session.run(count) == 2


@pytest.mark.slow
def test_a_timeout_does_not_kill_a_healthy_call_that_holds_the_gil(session, tmp_path):
    command = f"touch {tmp_path}/begun; sleep 1.5".encode()
    with zrt.device("/task:0"):
        slow = zrt.py_func(lambda: ctypes.PyDLL(None).system(command), [])
        quick = session.make_callable(zrt.py_func(int, []))
    future = session.submit(slow)
    eventually((tmp_path / "begun").exists)
    with pytest.raises(errors.DeadlineExceededError, match="interpreter"):
        quick(timeout=0.05)
    assert future.result() == 0


def test_a_replicas_death_fails_only_its_call(session):
    x = zrt.placeholder(zrt.Object)
    y = zrt.py_func(lambda n: os._exit(9) if n == 3 else n, [x], replicas=2)
    results = list(session.make_callable(y, [x]).map(range(12), return_exceptions=True))
    assert "exited with code 9" in results.pop(3).message
    assert results == [n for n in range(12) if n != 3]


def test_a_replica_is_free_again_after_a_timeout(session):
    x = zrt.placeholder(zrt.Object)
    sleep = session.make_callable(zrt.py_func(time.sleep, [x], replicas=2), [x])
    for _ in range(3):
        with pytest.raises(errors.DeadlineExceededError, match="running 'PyFunc/sleep'"):
            sleep(600, timeout=0.1)
    assert sleep(0) is None


def test_the_memory_limit_covers_the_threads_of_all_interpreters(victim, graph, session):
    kept = []

    def allocate_on_a_thread():
        thread = threading.Thread(target=lambda: kept.append(np.ones(40 * MIB, np.uint8)))
        thread.start()
        thread.join()
        return len(kept)

    with zrt.device("/task:1"):
        first = zrt.py_func(allocate_on_a_thread, [])
        second = zrt.py_func(lambda: np.ones(40 * MIB, np.uint8).size, [])
    with zrt.Session(victim.target, graph) as other:
        assert other.run(first) == 1
        with pytest.raises(errors.ResourceExhaustedError, match="memory_limit"):
            session.run(second)


def test_interpreters_die_with_their_fork_server_which_is_replaced(session):
    pid = zrt.py_func(os.getpid, [])
    first = session.run(pid)
    kill(psutil.Process(first).ppid())
    eventually(lambda: not is_running(first))
    assert until_heard(lambda: session.run(pid)) != first


def test_interpreters_die_with_their_worker(victim, session):
    with zrt.device("/task:1"):
        pid = zrt.py_func(os.getpid, [])
    first = session.run(pid)
    kill(victim.pids[task(1)])
    eventually(lambda: not is_running(first))
    assert until_heard(lambda: session.run(pid)) != first


def test_a_spare_interpreter_serves_the_next_session_and_may_die_unused(victim, graph):
    with zrt.device("/task:0"):
        pid = zrt.py_func(os.getpid, [])

    def short_session():
        with zrt.Session(victim.target, graph) as session:
            return session.run(pid)

    def spare():
        eventually(lambda: not is_running(last) and len(server.children()) == 1)
        return server.children()[0].pid

    short_session()
    last = short_session()
    [server] = psutil.Process(victim.pids[task(0)]).children()
    waiting = spare()
    assert waiting not in victim.pids.values()
    last = short_session()
    assert last == waiting
    kill(waiting := spare())
    assert until_heard(short_session) != waiting


def test_a_call_that_begins_long_after_its_abort_is_interrupted(session, tmp_path):
    command = f"touch {tmp_path}/begun; sleep 0.4".encode()
    with zrt.device("/task:0"):
        slow = zrt.py_func(lambda: ctypes.PyDLL(None).system(command), [])
        endless = session.make_callable(zrt.py_func(lambda: time.sleep(600), []))
        quick = session.make_callable(zrt.py_func(int, []))
    future = session.submit(slow)
    eventually((tmp_path / "begun").exists)
    assert endless.submit().cancel() and future.result() == 0
    assert quick(timeout=5) == 0
