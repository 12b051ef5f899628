import subprocess
import sys
from pathlib import Path

import pytest

import zrt
from zrt.connection import surroundings

NUMBA = """
import sys, numba, zrt
OFFSET = 5
@numba.njit
def inner(x): return x + OFFSET
@numba.njit("int64(int64)")
def outer(x): return inner(x) * 2
y = zrt.py_func(lambda: outer(1), [])
assert zrt.Session(sys.argv[1], y.graph).run(y) == 12
"""


def run(cluster, folder, *arguments):
    command = [sys.executable, *arguments, cluster.target]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_what_a_script_holds_works(cluster, tmp_path):
    run(cluster, tmp_path, Path(__file__).with_name("script.py"))
    assert (tmp_path / "unclosed.txt").read_text() == "all of it"


@pytest.mark.slow
def test_numba_functions_work(cluster, tmp_path):
    pytest.importorskip("numba")
    run(cluster, tmp_path, "-c", NUMBA)


def test_another_python_is_refused(session, monkeypatch):
    monkeypatch.setattr(surroundings, "python_version", lambda: "3.99")
    with pytest.raises(zrt.errors.FailedPreconditionError, match=r"Python 3\.99 and the cluster"):
        session.run(zrt.py_func(print, []))


def test_the_environment_is_the_owners(session, monkeypatch):
    monkeypatch.setenv("ZRT_TEST_VALUE", "set after the cluster started")
    y = zrt.py_func(lambda: __import__("os").environ["ZRT_TEST_VALUE"], [])
    assert session.run(y) == "set after the cluster started"
