"""Ctrl-C, as a terminal sends it, and at every point where Python can deliver it."""

import _thread
import itertools
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import zrt
from tests.faults.harness import MIB, check_relay, on, relay, say, stalled, within
from tests.graph_defs import eventually, loads
from tests.transport.test_interrupts import interrupt_at
from zrt.connection.connection import connect
from zrt.transport.shm import memory

WAITS = ["kernel", "function", "dequeue", "future", "plan"]


def be_interrupted():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with zrt.Graph().as_default() as graph, zrt.LocalCluster() as cluster:
        x, y = relay()
        variable, queue = zrt.Variable(np.int64(3)), zrt.FIFOQueue(1, np.int64)
        sleep = zrt.py_func(lambda: time.sleep(600), [], [])
        feeds, pids = {x: np.ones(MIB)}, cluster.pids
        session = zrt.Session(cluster.target, graph)
        session.run(variable.initializer)

        def plan():
            os.kill(pids["master"], signal.SIGSTOP)
            try:
                session.run(y + 1, feeds)
            finally:
                os.kill(pids["master"], signal.SIGCONT)

        waits = [
            session.make_callable(stalled(zrt.constant(1.0))),
            session.make_callable(sleep),
            session.make_callable(queue.dequeue()),
            session.submit(stalled(y), feeds).result,
            plan,
        ]
        for wait in waits:
            with pytest.raises(KeyboardInterrupt):
                say("waiting")
                wait()
            say("interrupted")
            check_relay(session, x, y)
        session.run(queue.enqueue(5))
        assert session.run([variable, queue.dequeue()]) == [3, 5]
        assert pids.items() <= cluster.pids.items()


@pytest.mark.slow
def test_ctrl_c_to_the_process_group_ends_any_wait_and_harms_nothing(launch):
    program = launch(be_interrupted)
    process = psutil.Process(program.process.pid)
    for _ in WAITS:
        assert program.hear() == "waiting"
        eventually(lambda: process.status() == psutil.STATUS_SLEEPING)
        with within(1):
            os.killpg(process.pid, signal.SIGINT)
            assert program.hear() == "interrupted"
    program.finish()


def test_an_interrupt_that_wakes_no_system_call_still_ends_a_run(victim, session):
    def interrupt_once_it_waits():
        eventually(lambda: any(load.steps for load in loads(victim.target)))
        _thread.interrupt_main(signal.SIGUSR1)

    wait = session.make_callable(stalled(zrt.constant(1.0)))
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt_once_it_waits).start()
    with pytest.raises(KeyboardInterrupt):
        wait()
    signal.signal(signal.SIGUSR1, usual)


def interrupt_a_run_everywhere(kind):
    size = memory.SHARED_FROM_BYTES // 4
    sys.unraisablehook = lambda _: None  # an interrupt may land in the clean-up of a generator
    with zrt.Graph().as_default() as graph, zrt.LocalCluster() as cluster:
        x, y = relay()
        session = zrt.Session(cluster.target, graph)
        for point in itertools.count():
            with on(1):
                fetch = y + point if kind == "new nodes" else y
            feeds = {x: np.full(size, -1, np.float32)}
            if kind == "submit":
                interrupt = interrupt_at(point, lambda f=feeds: session.submit(y, f).result())
            else:
                interrupt = interrupt_at(point, lambda f=feeds, t=fetch: session.run(t, f))
            check_relay(session, x, y, size)
            if interrupt is None:
                break
        assert point > 100
        with connect(cluster.target) as connection:
            eventually(lambda: not connection.steps)
        eventually(lambda: not any(load.steps for load in loads(cluster.target)))
        del interrupt
        eventually(lambda: memory.usage().in_use == 0)


@pytest.mark.parametrize("kind", ["run", "submit", "new nodes"])
@pytest.mark.slow
def test_an_interrupt_at_any_point_of_a_run_leaves_the_next_run_right(launch, kind):
    launch(interrupt_a_run_everywhere, kind).finish()


def be_interrupted_while_starting():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        zrt.LocalCluster()
    assert psutil.Process().children() == []
    assert list(Path(tempfile.gettempdir()).glob("*zrt-sockets-*")) == []


def test_ctrl_c_during_a_start_leaves_nothing(launch):
    site = "import sys, time\nif '-P' in sys.orig_argv: print(flush=True); time.sleep(600)"
    program = launch(be_interrupted_while_starting, site=site)
    program.hear()
    os.killpg(program.process.pid, signal.SIGINT)
    program.finish()
