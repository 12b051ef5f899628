"""Each fails when a private API that `zrt.calls.internals` uses has changed."""

import ctypes
import os
import platform
import sys
import threading

import pytest

from zrt.calls import after_import, internals

IMPORTS = "import atexit, multiprocessing, os, sys, weakref\nfrom zrt.calls import internals\n"


def test_the_environment_is_live(monkeypatch):
    environment = internals.environment()
    monkeypatch.setenv("ZRT_TEST_VALUE", "1")
    assert environment == dict(os.environb)


@pytest.mark.slow
def test_the_options_of_pandas_are_live():
    pandas = pytest.importorskip("pandas")
    with pandas.option_context("display.max_rows", 3):
        assert internals.pandas_options(pandas)["display"]["max_rows"] == 3


def test_a_module_is_seen_during_and_after_its_import(tmp_path, monkeypatch):
    source = (
        f"import sys, {internals.__name__} as i\nwas = i.is_being_imported(sys.modules[__name__])"
    )
    (tmp_path / "late_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    after_import.call("late_module", lambda module: seen.append(module.was))
    module = __import__("late_module")
    assert seen == [True] and not internals.is_being_imported(sys.modules.pop("late_module"))
    assert type(module.__loader__).__name__ == "SourceFileLoader"


def test_a_lock_is_renewed():
    for lock in threading.Lock(), threading.RLock():
        lock.acquire()
        internals.renew_lock(lock)
        assert repr(lock).startswith("<unlocked")


def test_only_later_exit_handlers_run(run):
    source = """
import logging.handlers, multiprocessing.util, threading
def register(text):
    atexit.register(print, text, "atexit")
    weakref.finalize(sys, print, text, "finalize")
    multiprocessing.util.Finalize(None, print, (text, "Finalize"), exitpriority=0)
register("early")
handler = logging.handlers.MemoryHandler(9, target=logging.StreamHandler(sys.stdout))
handler.handle(logging.makeLogRecord({"msg": "early record", "levelno": 0}))
internals.forget_exit_handlers()
register("late")
threading.Timer(0.01, print, ["thread"]).start()
internals.run_exit_handlers()
logging.shutdown()
sys.stdout.flush()
os._exit(0)
"""
    lines = sorted(run(IMPORTS + source).splitlines())
    assert lines == ["late Finalize", "late atexit", "late finalize", "thread"]


def test_a_fork_has_no_event_loop(run):
    source = """
import asyncio, warnings
warnings.simplefilter("ignore")
asyncio.set_event_loop(loop := asyncio.new_event_loop())
if not os.fork():
    internals.forget_event_loop()
    try:
        os._exit(asyncio.get_event_loop() is loop)
    except RuntimeError:
        os._exit(0)
assert os.wait()[1] == 0
"""
    run(IMPORTS + source)


def test_the_state_of_multiprocessing_is_where_it_is_looked_for(run):
    source = """
import multiprocessing.forkserver, multiprocessing.resource_tracker as tracker
from multiprocessing import spawn, util
assert multiprocessing.Process().name == "Process-1" and internals.next_child_number() == 2
assert tracker.getfd() == internals.resource_tracker_descriptor()
with multiprocessing.get_context("fork").Manager() as manager:
    len(values := manager.list())
    assert len(internals.manager_connections()) == 1
assert "init_main_from_path" in spawn.get_preparation_data("child")
internals.keep_script_from_children(spawn, lambda: False)
assert not [key for key in spawn.get_preparation_data("child") if "main" in key]
util.register_after_fork(sys, lambda _: print("after the fork"))
internals.become_child("Child-5", 5, "Parent", 1)
print(multiprocessing.current_process().name, multiprocessing.parent_process().name)
print(multiprocessing.Process().name)
"""
    assert run(IMPORTS + source) == "after the fork\nChild-5 Parent\nProcess-5:1\n"


def test_a_threads_entry_is_found():
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    libc, handle = ctypes.CDLL(None), ctypes.c_ulong()
    semaphore = ctypes.create_string_buffer(64)
    libc.sem_init(semaphore, 0, 0)
    libc.pthread_create(ctypes.byref(handle), None, libc.sem_wait, semaphore)
    entry = ctypes.cast(libc.sem_wait, ctypes.c_void_p).value, ctypes.addressof(semaphore)
    try:
        # The thread tells the kernel where it is once it runs.
        while entry not in map(internals.thread_entry, map(int, os.listdir("/proc/self/task"))):
            os.sched_yield()
    finally:
        libc.sem_post(semaphore)
        libc.pthread_join(handle, None)
