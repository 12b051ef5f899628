"""The stacks of running tasks, and those in errors."""

import concurrent.futures
import ctypes
import json
import os
import signal
import threading
import time

import pytest

import zrt
from tests.status.support import hold_gil, wait_for_file, wait_until


@pytest.fixture(scope="module")
def local():
    with zrt.Executor(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def on_cluster(shared_cluster):
    with zrt.Executor(2, target=shared_cluster.target) as executor:
        yield executor


@pytest.fixture(params=["local", "on_cluster"])
def executor(request):
    return request.getfixturevalue(request.param)


def outer(work, *arguments):
    return work(*arguments)


def stack_with(future, text):
    return wait_until(lambda: text in (stack := future.stack()) and stack)


def test_a_stack_starts_at_the_task(executor, tmp_path):
    future = executor.submit(outer, wait_for_file, tmp_path / "go")
    try:
        lines = stack_with(future, "in wait_for_file").splitlines()
    finally:
        (tmp_path / "go").touch()
    assert lines[0].endswith("in outer")
    assert lines[1].strip() == "return work(*arguments)"
    future.result()
    assert future.stack() == ""


def test_a_built_in_function_has_no_frame_of_zrts(local):
    future = local.submit(time.sleep, 60)
    try:
        assert "File" not in stack_with(future, "built-in function")
    finally:
        future.abort()


def test_a_task_that_has_not_begun_has_no_stack(local, tmp_path):
    first = local.submit(wait_for_file, tmp_path / "go")
    second = local.submit(outer, str, first)
    stack = second.stack()
    (tmp_path / "go").touch()
    assert (stack, second.result()) == ("", "None")


@pytest.mark.parametrize("library", ["PyDLL", "CDLL"])
def test_c_code_gives_its_stack_and_is_not_interrupted(executor, tmp_path, library):
    os.mkfifo(pipe := tmp_path / "pipe")
    future = executor.submit(outer, hold_gil, pipe, library)
    with open(pipe, "wb", buffering=0) as end:
        try:
            stack = stack_with(future, ".poll(")
            assert ("holds the GIL" in future.stack()) == (library == "PyDLL")
        finally:
            end.write(b"x")
        assert future.result() == 1  # a signal would have made it -1
    assert stack.splitlines()[0].endswith("in outer")


def spin_in_threads(path):
    def recurse(depth):
        return depth and sum(map(recurse, [depth - 1]))

    def spin():
        while not path.exists():
            for _ in range(200):
                recurse(200)

    threads = [threading.Thread(target=spin, name=f"spinner {n}") for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return "unharmed"


def test_the_tasks_own_threads_are_shown_and_unharmed(local, tmp_path):
    future = local.submit(spin_in_threads, tmp_path / "go")
    try:
        stack = stack_with(future, "Thread 'spinner 3'")
        with concurrent.futures.ThreadPoolExecutor(3) as askers:
            assert all(askers.map(lambda _: future.stack(), range(6)))
    finally:
        (tmp_path / "go").touch()
    assert "zrt-" not in stack
    assert future.result() == "unharmed"


def sleep_in_c():
    ctypes.PyDLL(None).sleep(60)


def größe():
    time.sleep(60)


@pytest.mark.parametrize("work", [sleep_in_c, größe])
def test_a_timeout_says_where_the_task_was(executor, work):
    list(executor.map(outer, [int] * 8))
    with pytest.raises(TimeoutError, match=rf"(?s)within 0.4 s.*in outer.*in {work.__name__}"):
        executor.options(timeout=0.4).submit(outer, work).result()


def test_a_task_that_ends_while_its_stack_is_awaited_has_timed_out(local):
    def just_late():
        ctypes.PyDLL(None).usleep(130_000)

    late = local.options(timeout=0.1).submit(just_late)
    assert isinstance(late.exception(), TimeoutError)


def test_a_stopped_task_times_out_and_says_so(local):
    def stop():
        os.kill(os.getpid(), signal.SIGSTOP)

    with pytest.raises(TimeoutError, match="stopped"):
        local.options(timeout=0.4).submit(stop).result()


def read_null():
    ctypes.string_at(0)


@pytest.mark.parametrize("work", [read_null, os.abort])
def test_a_crash_says_where_the_task_was(executor, work):
    with pytest.raises(concurrent.futures.BrokenExecutor, match=r"test_stacks.py.* in outer"):
        executor.submit(outer, work).result()


def stack_of_child(path):
    child = zrt.current_executor().submit(wait_for_file, path)
    try:
        return stack_with(child, "in wait_for_file")
    finally:
        path.touch()
        child.result()


def test_a_task_can_ask_for_another_tasks_stack(local, tmp_path):
    assert "in wait_for_file" in local.submit(stack_of_child, tmp_path / "go").result()


def test_a_trace_has_the_tasks_that_did_not_finish(local, tmp_path):
    try:
        with local.trace(tmp_path / "trace.json"):
            local.submit(abs, 1).result()
            assert local.options(timeout=0.1).submit(größe).exception()
            assert local.submit(read_null).exception()
            stack_with(local.submit(wait_for_file, tmp_path / "go"), "in wait_for_file")
    finally:
        (tmp_path / "go").touch()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [(span["name"], span.get("args", {}).get("state")) for span in spans] == [
        ("abs", None),
        ("größe", "ended early"),
        ("read_null", "ended early"),
        ("wait_for_file", "unfinished"),
    ]
    assert spans[1]["dur"] >= 100_000


def debugged():
    breakpoint()
    return "went on"


def test_breakpoint_says_what_to_do_in_one_line(executor):
    with pytest.raises(RuntimeError, match="call the function directly") as caught:
        executor.submit(debugged).result()
    assert "\n" not in str(caught.value)


def test_breakpoint_can_be_turned_off(local, monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    assert local.submit(debugged).result() == "went on"
