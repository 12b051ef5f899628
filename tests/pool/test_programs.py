"""Whole programs that were written for the standard pool."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.faults.harness import is_running
from tests.graph_defs import eventually

GLOBALS = """
import importlib, multiprocessing, pathlib, sys
from zrt import Executor as ProcessPoolExecutor

model = None
settings = {"scale": 1}

def load(value, log):
    global model, queue
    model, queue = value, log

def predict(x):
    queue.put(x)
    return model * x * settings["scale"]

log = multiprocessing.get_context("fork").Manager().Queue()
pool = ProcessPoolExecutor(2, initializer=load, initargs=(10, log), target=sys.argv[1])
assert list(pool.map(predict, range(4))) == [0, 10, 20, 30] and log.qsize() == 4
settings["scale"] = 2
assert pool.submit(predict, 1).result() == 20

sys.dont_write_bytecode = True
pathlib.Path("beside.py").write_text("def value(): return 1")
import beside
assert {pool.submit(beside.value).result() for _ in range(4)} == {1}
pathlib.Path("beside.py").write_text("def value(): return 1000")
importlib.reload(beside)
assert {pool.submit(beside.value).result() for _ in range(4)} == {1000}

pool.submit(lambda: __import__("time").sleep(0.2) or print("finished at exit"))
"""
INTERRUPTED = """
import ctypes, time, zrt
def stall(n):
    print("running", flush=True)
    time.sleep(600) if n else ctypes.PyDLL(None).system(b"sleep 600")
{start}
    futures = [executor.submit(stall, n) for n in range(1000)]
    futures[-1].result()
"""


@pytest.mark.slow
def test_globals_initializers_edited_modules_and_work_at_exit(cluster, tmp_path):
    (tmp_path / "script.py").write_text(GLOBALS)
    command = [sys.executable, "script.py", cluster.target]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("finished at exit\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", ["with zrt.Executor(2) as executor:", "if executor := zrt.Executor(2):"]
)
def test_ctrl_c_stops_the_waiting_and_leaves_nothing(start):
    command = [sys.executable, "-c", INTERRUPTED.format(start=start)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        assert program.stdout.readline().startswith(b"running")
        family = psutil.Process(program.pid).children(recursive=True)
        os.kill(program.pid, signal.SIGINT)
        assert program.communicate(timeout=20)[1].endswith(b"KeyboardInterrupt\n")
    eventually(lambda: not any(is_running(process.pid) for process in family))


IMPORTED_FUNCTIONS = """
import sys, zrt
from statistics import median
from typing import NamedTuple

class Pair(NamedTuple):
    left: int

BY_NAME = {"median": median}
with zrt.Executor(1, target=sys.argv[1]) as executor:
    print(executor.submit(lambda pair: BY_NAME["median"]([pair.left, 5]), Pair(1)).result())
"""


def test_a_script_may_hold_functions_that_it_only_imported(shared_cluster):
    command = [sys.executable, "-c", IMPORTED_FUNCTIONS, shared_cluster.target]
    assert subprocess.check_output(command, text=True) == "3.0\n"
