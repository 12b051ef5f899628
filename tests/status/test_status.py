"""`zrt status` and `zrt stack`, against real jobs."""

import os
import signal
import subprocess
import threading

import numpy as np
import pytest

import zrt
from tests.status.commands import busy, cli, counts, jobs_of
from tests.status.support import wait_for_file, wait_until
from tools.screenshot.browser import running
from zrt.calls.status.reader import status_paths

STUCK = """
import ctypes, sys, zrt

def holds_gil(secret):
    print("begun", flush=True)
    ctypes.PyDLL(None).sleep(100)

def fails(secret):
    raise ValueError(secret)

def marked():
    pass

marked.__qualname__ = "red\\x1b[31m\\n"
executor = zrt.Executor(1)
list(executor.map(abs, range(500)))
executor.submit(marked).result()
executor.submit(fails, sys.argv[1]).exception()
futures = [executor.submit(holds_gil, sys.argv[1]) for _ in range(4)]
sys.stdin.readline()
futures += [executor.submit(abs, 0) for _ in range(7)]
ctypes.PyDLL(None).write(1, b"holding\\n", 8)
ctypes.PyDLL(None).sleep(100)
"""


@pytest.mark.slow
def test_it_answers_while_the_client_and_a_task_hold_the_gil(tmp_path):
    (script := tmp_path / "stuck.py").write_text(STUCK)
    with running(script, "s3cret", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == "begun\n"
        print(file=client.stdin, flush=True)
        assert client.stdout.readline() == "holding\n"
        [job] = jobs_of(client.pid)
        text, stacks = cli("status"), cli("stack")
        process = busy(job)["holds_gil"]
        modes = {os.stat(path).st_mode & 0o777 for path in status_paths(process["pid"]).values()}
    assert (job["kind"], job["name"], job["started_as"]) == ("executor", "stuck.py", "fork")
    assert counts(job) == {
        "abs": (7, 0, 500, 0),
        "red\x1b[31m\n": (0, 0, 1, 0),
        "fails": (0, 0, 0, 1),
        "holds_gil": (3, 1, 0, 0),
    }
    assert process["item"] == 0 and process["age_seconds"] > 0
    assert process["resident_bytes"] > 1 << 20 and process["cpu_percent"] is not None
    assert f"executor stuck.py, pid {client.pid}" in text and "red\\x1b[31m\\n" in text
    own = stacks.partition(f"pid {process['pid']}: holds_gil, item 0")[2].partition("\n\n")[0]
    assert own.splitlines()[1:] == [
        f'  File "{script}", line 6, in holds_gil',
        "    ctypes.PyDLL(None).sleep(100)",
        "  (in C code that holds the GIL)",
    ]
    assert f"client, pid {client.pid}\n  No stack. It does not answer" in stacks
    assert "s3cret" not in f"{job}{text}{stacks}"
    assert modes == {0o600}
    assert jobs_of(client.pid) == []


def test_stack_shows_a_client_unless_it_waits_for_zrt(tmp_path):
    (script := tmp_path / "reads.py").write_text(
        "import sys, time, zrt\n"
        "executor = zrt.Executor(1)\n"
        "print(executor.submit(abs, 0).result(), flush=True); sys.stdin.readline()\n"
        "executor.submit(time.sleep, 100).result()\n"
    )
    with running(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        assert f'client, pid {client.pid}\n  File "{script}", line 3' in cli("stack")
        print(file=client.stdin, flush=True)
        wait_until(lambda: f"client, pid {client.pid}" not in cli("stack"))


def own_job(function, target=None):
    """The one of this process's that is running this function."""

    def find():
        found = jobs_of(None if target else os.getpid(), target)
        return next((job for job in found if function in busy(job)), None)

    return wait_until(find)


def stuck_at(number, stuck, path):
    if number == stuck:
        wait_for_file(path)
    return number


@pytest.mark.slow
def test_it_names_a_maps_item_and_follows_the_memory(tmp_path):
    with zrt.Executor(1, memory_limit=32 << 20, spill_dir=tmp_path) as executor:
        try:
            values = [executor.put(np.full(1 << 20, n)) for n in range(6)]
            results = executor.map(stuck_at, range(300), [217] * 300, [tmp_path / "go"] * 300)
            wait_until(lambda: busy(own_job("stuck_at"))["stuck_at"]["item"] == 217)
            memory = own_job("stuck_at")["memory"]
            assert memory["limit_bytes"] == 32 << 20 and memory["shared_bytes"] > 0
            assert memory["spilled_bytes"] > 0 and 0 < memory["held_bytes"] <= 32 << 20
            del values  # which is no event for the executor
            wait_until(lambda: own_job("stuck_at")["memory"]["held_bytes"] == 0)
        finally:
            (tmp_path / "go").touch()
        assert list(results) == list(range(300))


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 8])
def test_it_shows_a_streams_stages_and_its_stuck_item(tmp_path, size):
    def load(number):
        if number == 3:
            raise ValueError
        return stuck_at(number, 21, tmp_path / "go")

    def note(error):
        pass

    stream = zrt.stream(range(40)).map(load, workers=1, on_error=None if size else note)
    if size:
        stream = zrt.stream(range(4, 44)).map(load, workers=1).batch(size)
    reader = threading.Thread(target=list, args=[stream])
    reader.start()
    try:

        def stuck():
            for job in jobs_of(os.getpid()):
                items = [process["item"] for process in busy(job).values()]
                if items == [17 if size else 21] and job["streams"][0]["stages"][1]["items"]:
                    return job
            return None

        job = wait_until(stuck)
    finally:
        (tmp_path / "go").touch()
        reader.join()
    stages = job["streams"][0]["stages"]
    assert "load" in stages[1]["name"] and sum(stage["is_slowest"] for stage in stages) == 1
    assert sum(one["failed"] for one in job["functions"]) == (0 if size else 1)


@pytest.mark.slow
def test_it_shows_a_clusters_nodes_functions_and_executors(shared_cluster, tmp_path):
    target, path = shared_cluster.target, tmp_path / "go"
    with zrt.Graph().as_default() as graph:
        call = zrt.py_func(lambda: wait_for_file(path), [], name="waits")
    with zrt.Session(target, graph) as session, zrt.Executor(1, target=target) as executor:
        try:
            step, task = session.submit(call), executor.submit(wait_for_file, path)
            assert counts(own_job("wait_for_file", target))["wait_for_file"] == (0, 1, 0, 0)

            def calling(target):
                clusters = (j for j in jobs_of(None, target) if j["name"] == shared_cluster.target)
                return [p for job in clusters for p in busy(job).values() if p["role"] != "worker"]

            [process] = wait_until(lambda: calling(target))
            assert [one["pid"] for one in calling(None)] == [process["pid"]]
            assert cli("stack", target).count("in wait_for_file") == 2
            assert "sessions:" in (text := cli("status", target)) and "wait_for_file" in text
        finally:
            path.touch()
        step.result(), task.result()


@pytest.mark.slow
def test_it_names_the_node_that_a_worker_is_in(cluster):
    with zrt.Graph().as_default() as graph:
        taken = zrt.FIFOQueue(1, [np.float32], name="jobs").dequeue()
    with zrt.Session(cluster.target, graph) as session:
        step = session.submit(taken)

        def nodes():
            processes = (p for job in jobs_of(None, cluster.target) for p in job["processes"])
            return [node for process in processes for node in process["nodes"]]

        assert "Dequeue" in wait_until(nodes)[0]
        step.cancel()


@pytest.mark.slow
def test_a_stopped_process_says_so(tmp_path):
    with zrt.Executor(1) as executor:
        future = executor.submit(wait_for_file, tmp_path / "go")
        pid = busy(own_job("wait_for_file"))["wait_for_file"]["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            wait_until(
                lambda: busy(own_job("wait_for_file"))["wait_for_file"]["state"] == "stopped"
            )
            assert "stopped" in future.stack()
        finally:
            os.kill(pid, signal.SIGCONT)
            (tmp_path / "go").touch()


def test_a_runs_timeout_says_where_its_function_was(cluster, tmp_path):
    with zrt.Graph().as_default() as graph:
        path = zrt.placeholder(str)
        call = zrt.py_func(lambda path: wait_for_file(np.asarray(path).item()), [path])

    def has_stack():  # a busy host may keep the interpreter from answering in time
        with pytest.raises(zrt.errors.DeadlineExceededError) as caught:
            session.run(call, {path: f"{tmp_path}/never"}, timeout=0.3)
        return "in wait_for_file" in str(caught.value)

    with zrt.Session(cluster.target, graph) as session:
        session.run(call, {path: str(tmp_path)})
        wait_until(has_stack)


def test_an_executor_leaves_no_descriptor():
    before = status_paths(os.getpid())
    with zrt.Executor(1) as executor:
        inherited = executor.submit(lambda: len(status_paths(os.getpid()))).result()
        assert len(status_paths(os.getpid()).keys() - before.keys()) == 1
    assert inherited == 1
    assert status_paths(os.getpid()).keys() <= before.keys()


@pytest.mark.slow
def test_watch_prints_again_until_ctrl_c():
    with running("-m", "zrt", "status", "--json", "--watch", stdout=subprocess.PIPE) as process:
        assert all(process.stdout.readline().startswith('{"jobs":') for _ in range(2))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 0
