"""Each hazard of a fork, met by a script and by a notebook."""

import importlib.util
import subprocess
import sys

import pytest

from tests.calls.forking.conftest import programs

HAZARDS = programs("hazards.txt")

PYTEST = """
import logging, zrt
log = logging.getLogger(__name__)
def test(capsys, caplog):
    with zrt.Executor(1) as executor:
        executor.submit(lambda: (print("printed"), log.warning("logged"))).result()
        assert "each is a fork" in repr(executor)
    assert capsys.readouterr().out == "printed\\n" and caplog.messages == ["logged"]
"""
SESSION = """
with zrt.Graph().as_default() as graph, zrt.Session("", graph) as session:
    ones = session.run(zrt.py_func(lambda: np.ones(1 << 20), []))
    with forked() as executor:
        assert ask(executor, lambda: ones.sum()) == 1 << 20
    assert session.run(zrt.constant(1)) == 1
"""


@pytest.mark.parametrize("name", HAZARDS)
def test_in_a_script(run, name):
    run(HAZARDS[name])


@pytest.mark.slow
def test_a_seeded_program_has_the_same_streams_in_every_run(run):
    assert run(HAZARDS["random numbers"]) == run(HAZARDS["random numbers"])


def test_what_is_buffered_is_printed_once(run):
    source = f"print('before', end=' ')\n{HAZARDS['beside another executor']}"
    assert run(source) == "before hello\n"


def test_a_crash_does_not_quote_the_stack_of_the_first_submit(run):
    source = """
def submit_from(depth):
    if depth:
        return submit_from(depth - 1)
    with forked() as executor:
        print(executor.submit(os.abort).exception())
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
submit_from(100)
"""
    error = run(HAZARDS["input"] + source)
    assert "Fatal Python error" in error and "submit_from" not in error


def test_the_death_of_the_template_is_an_error(run):
    source = """
with forked() as executor:
    lost = executor.submit(lambda: (os.kill(os.getppid(), signal.SIGKILL), time.sleep(60)))
    assert isinstance(lost.exception(timeout=30), zrt.errors.UnavailableError)
    print(executor.submit(abs, 1).exception(timeout=30))
"""
    assert "copy of the program, has died" in run(HAZARDS["input"] + source)


@pytest.mark.slow
def test_a_session_allows_a_fork(run):
    run(HAZARDS["input"] + SESSION)


@pytest.mark.slow
def test_pytest_allows_a_fork(tmp_path):
    (tmp_path / "test_user.py").write_text(PYTEST)
    options = ["-n1", "--timeout=60", "--timeout-method=thread", "-Werror"]
    command = [sys.executable, "-m", "pytest", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    managers = pytest.importorskip("jupyter_client.manager")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        patch.delenv("PYTEST_CURRENT_TEST", raising=False)  # with it, a kernel captures less
        manager, client = managers.start_new_kernel()
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*HAZARDS, "OpenMP"])
def test_in_a_notebook(kernel, tmp_path, name):
    if name == "OpenMP" and importlib.util.find_spec("sklearn") is None:
        pytest.skip("needs sklearn")
    source = HAZARDS.get(name) or programs("libraries.txt")["sklearn"]
    cell = f"%reset -f\n%cd -q {tmp_path}\n{source}"
    reply = kernel.execute_interactive(cell, timeout=60)["content"]
    assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"
