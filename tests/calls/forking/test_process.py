"""What a task finds around it, in a fork and in a new Python."""

import calendar
import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

import zrt
from tests.calls.forking.conftest import programs
from zrt.calls import surroundings

NEW_PYTHON = programs("new_python.txt")
IMPORTS = "import logging, math, multiprocessing, os, sys, threading, zrt\n"
NO_FORK = "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"

either_kind = pytest.mark.parametrize(
    "start",
    [pytest.param(IMPORTS, id="fork"), pytest.param(IMPORTS + NO_FORK, marks=pytest.mark.slow)],
)


def test_a_new_python_has_the_settings_of_the_standard_library_and_numpy(run):
    run(NEW_PYTHON["the standard library"])


def test_a_cluster_has_them_too(cluster, monkeypatch):
    def settings():
        return calendar.firstweekday(), np.geterr()["divide"]

    monkeypatch.setattr(calendar.c, "firstweekday", calendar.SUNDAY)
    with zrt.Graph().as_default() as graph:
        node = zrt.py_func(settings, [])
    with zrt.Executor(1, target=cluster.target) as executor:
        with zrt.Session(cluster.target, graph) as session, np.errstate(divide="raise"):
            assert executor.submit(settings).result() == session.run(node) == (6, "raise")
        assert executor.submit(settings).result() == (6, "warn")


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "torch"])
def test_a_new_python_has_a_librarys_settings(run, library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    run(NEW_PYTHON[library])


@pytest.mark.slow
def test_a_new_python_of_a_seeded_program_has_the_same_streams_in_every_run(run):
    assert run(NEW_PYTHON["random numbers"]) == run(NEW_PYTHON["random numbers"])


@pytest.mark.slow
def test_a_new_python_has_the_interpreters_options():
    source = """
flags = lambda: (sys.flags.optimize, sys.flags.utf8_mode, sys.flags.bytes_warning)
node = zrt.py_func(flags, [])
with zrt.Executor(1) as executor, zrt.Session("", node.graph) as session:
    print(executor.submit(flags).result(), session.run(node))
"""
    command = [sys.executable, "-O", "-b", "-B", "-X", "utf8", "-c", IMPORTS + NO_FORK + source]
    assert subprocess.check_output(command, text=True) == "(1, 1, 1) (1, 1, 1)\n"


@either_kind
def test_a_task_is_a_child_as_multiprocessing_knows_it(run, start):
    source = """
def who():
    own, parent = multiprocessing.current_process(), multiprocessing.parent_process()
    return own.name, (parent.name, parent.pid, parent.is_alive(), bytes(own.authkey))
with zrt.Executor(1) as first, zrt.Executor(1) as second:
    names, rest = zip(*[executor.submit(who).result() for executor in (first, second)])
assert names == ("ZrtProcess-1", "ZrtProcess-2"), names
assert set(rest) == {("MainProcess", os.getpid(), True, multiprocessing.current_process().authkey)}
"""
    run(start + source)


@either_kind
@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_an_inner_pool_does_not_run_a_script_with_no_guard(run, start, method):
    source = f"""
print("ran", flush=True)
def task():
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        return pool.map(math.sqrt, [4, 9])
with zrt.Executor(1) as executor:
    assert executor.submit(task).result(timeout=30) == [2, 3]
"""
    assert run(start + source) == "ran\n"


@pytest.mark.slow
@either_kind
def test_an_inner_pool_finds_the_functions_of_a_script_with_a_guard(run, start):
    source = """
def double(x):
    return 2 * x
def task():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(double, [4, 9])
if __name__ == "__main__":
    with zrt.Executor(1) as executor:
        assert executor.submit(task).result(timeout=30) == [8, 18]
"""
    run(start + source)


@pytest.mark.parametrize(
    ("guard", "runs"),
    [("__name__ == '__main__'", 2), pytest.param("True", 1, marks=pytest.mark.slow)],
)
def test_a_spawn_context_imports_a_script_with_a_guard(run, guard, runs):
    source = f"""
import dataclasses, enum, json
print("ran", flush=True)
json.patched = True
@dataclasses.dataclass
class Point:
    x: int
class Colour(enum.Enum):
    RED = 1
STEP = 1
def task(point, colour):
    is_own = type(point) is Point and colour is Colour.RED
    return hasattr(json, "patched"), Point(point.x + STEP), colour, is_own
if {guard}:
    STEP = 2
    with zrt.Executor(1, multiprocessing.get_context("spawn")) as executor:
        got = executor.submit(task, Point(1), Colour.RED).result()
    assert got == ({runs == 2}, Point(3), Colour.RED, True), got
"""
    assert run(IMPORTS + source) == "ran\n" * runs


@pytest.mark.slow
def test_under_a_spawn_context_each_process_has_the_connection_that_its_import_made(run):
    source = """
import sqlite3
database = sqlite3.connect("rows.db")
def task():
    return database.execute("select 7").fetchone()
if __name__ == "__main__":
    with zrt.Executor(1, multiprocessing.get_context("forkserver")) as executor:
        assert executor.submit(task).result() == (7,)
"""
    run(IMPORTS + source)


@either_kind
def test_the_users_thread_variables_win(run, start):
    source = """
import numpy, threadpoolctl
def threads():
    [blas] = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return os.environ["OMP_NUM_THREADS"], os.environ["LOKY_MAX_CPU_COUNT"], blas["num_threads"]
for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
    os.environ.pop(name, None)
os.environ["LOKY_MAX_CPU_COUNT"] = "7"
os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:2])
with zrt.Executor(2) as executor:
    assert executor.submit(threads).result() == ("1", "7", 1)
    os.environ["OMP_NUM_THREADS"] = "3"
    assert executor.submit(threads).result() == ("3", "7", 3)
os.environ["OMP_NUM_THREADS"] = "1"
with zrt.Executor(1) as executor:
    assert executor.submit(threads).result() == ("1", "7", 1)
"""
    run(start + source)


@either_kind
def test_basic_config_in_a_task_does_what_it_would_in_the_client(run, start):
    source = """
def task(text):
    logging.basicConfig(stream=sys.stdout, format="task %(message)s")
    logging.warning(text)
with zrt.Executor(1) as executor:
    executor.submit(task, "a").result()
logging.basicConfig(stream=sys.stdout, format="client %(message)s")
with zrt.Executor(1) as executor:
    executor.submit(task, "b").result()
    executor.submit(lambda: logging.basicConfig(stream=sys.stdout, force=True)).result()
    executor.submit(logging.warning, "c").result()
"""
    assert run(start + source) == "task a\nclient b\nWARNING:root:c\n"


def test_the_surroundings_change_only_with_the_levels_after_dict_config(run):
    source = """
import logging.config
from zrt.calls.surroundings import current
current()
logging.config.dictConfig({"version": 1, "root": {"level": "INFO"}})
first = current()
assert current() is first and first.log_levels[""] == logging.INFO
logging.getLogger("app").setLevel(5)
assert current().log_levels["app"] == 5
logging.disable(sys.maxsize)
assert current().log_disabled == sys.maxsize and current() is current()
"""
    run(IMPORTS + source)


def test_the_umask_needs_no_line_in_the_status(monkeypatch):
    monkeypatch.setattr(surroundings, "open", lambda *_, **__: open(os.devnull, "rb"), False)  # noqa: SIM115
    before = os.umask(0o027)
    try:
        assert surroundings.setup_for("owner", is_near=True).umask == 0o027
    finally:
        assert os.umask(before) == 0o027


def test_a_far_cluster_gets_no_authkey():
    assert surroundings.setup_for("owner", is_near=False).authkey is None
