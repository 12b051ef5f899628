import decimal
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import zrt
from tests.cli.test_serve import serving
from zrt.calls import surroundings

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


@pytest.mark.slow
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
    y = zrt.py_func(lambda: os.environ.get("ZRT_TEST_VALUE"), [])
    assert session.run(y) == "set after the cluster started"
    monkeypatch.setenv("ZRT_TEST_VALUE", "changed")
    assert session.run(y) == "changed"
    monkeypatch.delenv("ZRT_TEST_VALUE")
    assert session.run(y) is None
    assert surroundings.current(is_near=False).environment is None


@pytest.mark.slow
def test_a_variable_that_the_client_lacks_stays_only_on_a_server(monkeypatch, tmp_path):
    with zrt.Graph().as_default() as graph:
        y = zrt.py_func(lambda: os.environ.get("ZRT_TEST_VALUE"), [])
    monkeypatch.setenv("ZRT_TEST_VALUE", "from the start")
    with zrt.LocalCluster(1) as own, serving(tmp_path / "zrt.json") as server:
        monkeypatch.delenv("ZRT_TEST_VALUE")
        for target, expected in (own.target, None), (server.target, "from the start"):
            with zrt.Session(target, graph) as session:
                assert session.run(y) == expected


def test_the_settings_of_the_process_are_the_owners(session):
    def settings():
        return os.umask(0o027), sys.getrecursionlimit(), str(decimal.Decimal(1) / 3)

    umask, limit = os.umask(0o027), sys.getrecursionlimit()
    sys.setrecursionlimit(4321)
    try:
        with decimal.localcontext(prec=3):
            assert session.run(zrt.py_func(settings, [])) == (0o027, 4321, "0.333")
    finally:
        os.umask(umask)
        sys.setrecursionlimit(limit)


@pytest.mark.slow
def test_the_variables_of_the_users_modules_are_the_owners(cluster, tmp_path):
    for name in ("module_user.py", "module.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    run(cluster, tmp_path, "-B", "module_user.py")
