"""A worker does not answer, or user code does not return."""

import contextlib
import ctypes
import os
import queue
import signal

import numpy as np
import pytest

import zrt
from tests.faults.harness import (
    MIB,
    check_relay,
    is_running,
    load_of,
    on,
    relay,
    stop,
    task,
    within,
)
from tests.graph_defs import eventually
from tools.soak.gauges import shared_bytes
from zrt import errors
from zrt.calls.limits import GRACE_VARIABLE


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setenv(GRACE_VARIABLE, "2")


@contextlib.contextmanager
def late(timeout, number):
    with within(timeout + 1), pytest.raises(errors.DeadlineExceededError, match=task(number)):
        yield


@pytest.mark.slow
def test_the_deadline_names_a_stopped_worker_which_may_then_go_on(victim, session):
    x, y = relay()
    check_relay(session, x, y)
    other, pid = y + 1, victim.pids[task(1)]
    stop(pid)
    with late(0.2, 1):
        session.run(y, {x: np.zeros(MIB)}, timeout=0.2)
    with late(0.2, 1):
        session.submit(y, {x: [0]}, timeout=0.2).result()
    with late(0.5, 1):
        session.run(other, {x: [0]}, timeout=0.5)  # a plan that it has yet to register
    os.kill(pid, signal.SIGCONT)
    check_relay(session, x, y)
    assert victim.pids[task(1)] == pid


@pytest.mark.parametrize("how", ["stopped", "stopped before the plan"])
@pytest.mark.slow
def test_a_worker_that_ignores_an_abort_is_replaced(short_grace, victim, session, how):
    x, y = relay()
    with on(1):
        variable = zrt.Variable(np.int64(1))
        stuck = variable + 1
    session.run(variable.initializer)
    pid = victim.pids[task(1)]
    if how != "stopped before the plan":
        session.make_callable(stuck)
    stop(pid)
    with late(0.5, 1):
        session.run(stuck, timeout=0.5)
    eventually(lambda: victim.pids[task(1)] != pid)
    assert not is_running(pid)
    check_relay(session, x, y)
    with pytest.raises(errors.FailedPreconditionError, match="ignored an abort for 2 s"):
        session.run(variable)


def test_a_step_that_timed_out_unread_never_runs(victim, session):
    x = zrt.placeholder(np.float32)
    with on(1):
        variable = zrt.Variable(np.zeros(MIB, np.float32))
        add = session.make_callable(variable.assign_add(x), [x])
    session.run(variable.initializer)
    pid = victim.pids[task(1)]
    stop(pid)
    with late(0.05, 1):
        add(np.full(MIB, 100), timeout=0.05)
    future = add.submit(np.ones(MIB))  # it takes the first feed's block
    os.kill(pid, signal.SIGCONT)
    assert (future.result() == 1).all()
    assert (session.run(variable) == 1).all()


@pytest.mark.slow
def test_a_step_that_timed_out_holding_the_gil_writes_and_keeps_nothing(victim, session, tmp_path):
    gate = tmp_path / "gate"

    def wait_with_the_gil(armed):
        libc = ctypes.PyDLL(None)
        if armed:
            # Python's own threads get the GIL between bytecodes, so the wait is one call.
            libc.system(f"until [ -e {gate} ]; do sleep 0.01; done".encode())
        return np.full(MIB, armed, np.float32)

    armed = zrt.placeholder(np.int64)
    with on(1):
        variable = zrt.Variable(np.float32(0))
        value = zrt.py_func(wait_with_the_gil, [armed], np.float32)
        write = session.make_callable([variable.assign(value.max()), value], [armed])
    session.run(variable.initializer)
    write(0)
    with late(0.5, 1):
        write(1, timeout=0.5)
    gate.touch()
    eventually(lambda: not load_of(victim, 1).steps)
    assert session.run(variable) == 0
    eventually(lambda: not shared_bytes(victim.pids.values()))


def test_a_callback_may_wait_for_another_future(session):
    x, y = relay()
    gate, answers = zrt.FIFOQueue(1, np.int64), queue.SimpleQueue()
    first = session.submit(gate.dequeue())
    first.add_done_callback(lambda _: answers.put(session.submit(y, {x: [1]}).result()))
    session.run(gate.enqueue(0))
    assert answers.get() == 3


def test_a_bad_grace_period_is_refused(monkeypatch):
    monkeypatch.setenv(GRACE_VARIABLE, "soon")
    with pytest.raises(errors.InvalidArgumentError, match=GRACE_VARIABLE):
        zrt.LocalCluster()
