"""Each hazard of a fork, met by a script and by a notebook."""

import pytest

from tests.calls.forking.conftest import programs

HAZARDS = programs("hazards.txt")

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


def test_a_seeded_program_has_the_same_streams_in_every_run(run):
    assert run(HAZARDS["random numbers"]) == run(HAZARDS["random numbers"])


def test_what_is_buffered_is_printed_once(run):
    source = f"print('before', end=' ')\n{HAZARDS['beside another executor']}"
    assert run(source) == "before hello\n"


@pytest.mark.slow
def test_a_session_allows_a_fork(run):
    run(HAZARDS["input"] + SESSION)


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
@pytest.mark.parametrize("name", HAZARDS)
def test_in_a_notebook(kernel, tmp_path, name):
    cell = f"%reset -f\n%cd -q {tmp_path}\n{HAZARDS[name]}"
    reply = kernel.execute_interactive(cell, timeout=60)["content"]
    assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"
