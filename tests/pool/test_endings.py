"""No lost errors and no leftovers, however a task or an executor ends."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures.process import BrokenProcessPool

import psutil
import pytest

import zrt
from tests.faults.harness import is_running
from tests.graph_defs import eventually
from zrt import errors


def test_a_local_executor_has_a_template_and_its_processes_and_no_graph_code():
    program = """
import psutil, sys, zrt
def graph_code():
    names = "zrt.graph", "zrt.kernels", "zrt.master", "zrt.proto", "google.protobuf"
    return [name for name in sys.modules if name.startswith(names)]
with zrt.Executor(2) as executor:
    assert not psutil.Process().children()
    assert executor.submit(graph_code).result() == graph_code() == []
    [template] = psutil.Process().children()
    assert executor.submit(lambda: psutil.Process().ppid()).result() == template.pid
assert not psutil.Process().children()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_crash_is_also_a_broken_pool_but_breaks_nothing(anywhere):
    with pytest.raises(BrokenProcessPool, match="exited with code 7"):
        anywhere.submit(os._exit, 7).result()
    assert anywhere.submit(abs, -1).result() == 1


@pytest.mark.slow
def test_a_failed_initializer_is_logged(caplog):
    with zrt.Executor(1, initializer=int, initargs=["seven"]) as executor:
        executor.submit(int)
    assert "Exception in initializer" in caplog.text and "seven" in caplog.text


def test_an_abort_ends_the_programs_that_its_task_started(anywhere, tmp_path):
    def work():
        kinds = {}, {"start_new_session": True}
        pids = [subprocess.Popen(["sleep", "600"], **options).pid for options in kinds]
        (tmp_path / "new").write_text(" ".join(map(str, pids)))
        (tmp_path / "new").rename(tmp_path / "pids")
        try:
            time.sleep(600)
        finally:
            (tmp_path / "cleaned").touch()

    future = anywhere.submit(work)
    eventually((tmp_path / "pids").exists)
    future.abort()
    eventually(lambda: not any(map(is_running, map(int, (tmp_path / "pids").read_text().split()))))
    assert (tmp_path / "cleaned").exists()


@pytest.mark.slow
def test_no_later_task_gets_the_process_of_one_that_timed_out():
    def half_done():
        os.environ["ZRT_HALF"] = "done"
        time.sleep(600)

    with zrt.Executor(1) as single:
        assert isinstance(single.options(timeout=0.2).submit(half_done).exception(), TimeoutError)
        assert single.submit(os.getenv, "ZRT_HALF").result() is None


class Unloadable:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


def test_what_cannot_be_unpickled_is_a_broken_pool_but_breaks_nothing(executor):
    for call, kind in [((int, "x"), ValueError), ((sys.exit, 1), Exception)]:
        for future in executor.submit(id, Unloadable(*call)), executor.submit(Unloadable, *call):
            error = future.exception()
            assert isinstance(error, BrokenProcessPool) and isinstance(error, kind)
            assert str(error).startswith("Unpickling the")
    assert executor.submit(abs, -1).result() == 1


def test_a_submitted_method_does_not_keep_its_object(executor):
    kept = weakref.ref(pair := Pair())
    assert executor.submit(pair.read).result() == (0, 0)
    del pair
    assert kept() is None


@pytest.mark.slow
def test_a_refused_thread_fails_only_its_executor():
    program = """
import itertools, os, threading, unittest.mock, zrt
start, client = threading.Thread.start, os.getpid()
def limited(thread):
    if os.getpid() == client and next(started) >= allowed:
        raise RuntimeError("refused")
    start(thread)
for allowed in range(3):
    started = itertools.count()
    with unittest.mock.patch("threading.Thread.start", limited):
        try:
            with zrt.Executor(1) as executor:
                executor.submit(int).result()
        except RuntimeError as error:
            assert str(error) == "refused"
with zrt.Executor(1) as executor:
    assert executor.submit(abs, -1).result() == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=50)


class Pair:
    left = right = 0

    def move(self, wait):
        self.left -= 1
        wait()
        self.right += 1

    def read(self):
        return self.left, self.right


def test_an_actors_call_that_is_aborted_may_finish(executor, gate):
    with executor.actor(Pair) as pair:
        moving = pair.move(gate.task())
        eventually(gate.entered.exists)
        assert moving.abort()
        later = pair.read()
        time.sleep(0.1)
        gate.open()
        assert later.result() == (-1, 1)
        with pytest.raises(AttributeError, match="through an actor's handle"):
            pair.left = 5


def test_an_actors_call_that_outlasts_the_grace_period_costs_its_state(gate, monkeypatch):
    monkeypatch.setenv("ZRT_ABORT_GRACE_SECONDS", "0.1")
    with zrt.Executor(1) as executor, executor.actor(Pair) as pair:
        moving = pair.move(gate.task())
        eventually(gate.entered.exists)
        moving.abort()
        with pytest.raises(errors.FailedPreconditionError, match=r"state was lost.*ignored an"):
            pair.read().result()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["terminate_workers", "kill_workers"])
def test_workers_can_be_ended_at_once(method, gate):
    executor = zrt.Executor(1)
    pid = executor.submit(os.getpid).result()
    running, waiting = executor.submit(gate.task()), executor.submit(int)
    eventually(gate.entered.exists)
    getattr(executor, method)()
    assert isinstance(running.exception(), BrokenProcessPool) and waiting.cancelled()
    assert not is_running(pid)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)


@pytest.mark.parametrize("is_warm", [False, True])
def test_shutdown_returns_after_the_socket_folder_is_removed(is_warm):
    with zrt.Executor(2) as executor:
        first = executor.submit(int)
        if is_warm:
            first.result()
        shutil.rmtree(executor.owner.locator.folder, ignore_errors=True)
        futures = [executor.submit(os._exit, 1), executor.submit(int)]
    assert all(future.done() for future in futures)


@pytest.mark.slow
def test_a_dead_template_is_replaced_if_it_is_no_fork():
    with zrt.Executor(1, multiprocessing.get_context("spawn")) as executor:
        pid = executor.submit(os.getpid).result()
        os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
        assert executor.options(retries=2).submit(time.sleep, 0.2).result() is None
        assert executor.submit(os.getpid).result() != pid
