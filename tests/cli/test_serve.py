import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import zrt
from tests.graph_defs import eventually, loads, traced, transfers
from zrt.connection.status import status_report
from zrt.transport.tcp.network import Keys

ROOT = Path(__file__).parents[2]
ZRT = [sys.executable, "-m", "zrt"]
MIB = 1 << 20
STREAM_LENGTH = int(os.environ.get("ZRT_TEST_STREAM_LENGTH", "30"))


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(
        list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def serving(file=None):
    listen = ["--listen", "tcp://127.0.0.1:0", "--connection-file", file] if file else []
    with running(*ZRT, "serve", "--workers", 2, *listen) as server:
        server.target = server.stdout.readline().rstrip("\n")
        assert server.target, server.stderr.read()
        server.file = file
        yield server


def client(function, *arguments):
    code = f"import sys, {__name__} as tests; tests.{function.__name__}(*sys.argv[1:])"
    return running(sys.executable, "-c", code, *arguments)


def command(*arguments):
    return subprocess.run([*ZRT, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def tcp(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("serve") / "zrt.json") as server:
        yield server


@pytest.fixture(scope="module")
def ipc():
    with serving() as server:
        yield server


@pytest.fixture(params=["ipc", "tcp"])
def server(request):
    server = request.getfixturevalue(request.param)
    zrt.Session.reset(server.target)
    return server


def one():
    with zrt.Graph().as_default() as graph:
        zrt.constant(1, name="one")
    return graph


@pytest.mark.slow
def test_variables_outlive_clients_until_a_reset(server):
    with zrt.Graph().as_default() as graph:
        count = zrt.Variable(np.int32(0), name="count")
        step = count.assign_add(1)
    with zrt.Session(server.target, graph) as session:
        session.run(count.initializer)
        session.run(step)
    with zrt.Session(server.target, graph) as session:
        assert session.run(count) == 1
        zrt.Session.reset(server.target)
        with pytest.raises(zrt.errors.FailedPreconditionError, match="uninitialized"):
            session.run(count)


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["", "deflate"])
def test_large_tensors_cross_tcp_and_results_outlive_the_session(tcp, compression):
    weights = np.arange(MIB, dtype=np.float32)
    with zrt.Graph().as_default() as graph:
        with zrt.device("/task:0"):
            x = zrt.placeholder(np.float32)
            y = x * zrt.constant(weights)
        with zrt.device("/task:1"):
            z = y + 1
    config = zrt.ConfigProto(rpc_options={"compression_algorithm": compression})
    with zrt.Session(tcp.target, graph, config) as session:
        result, stats = traced(session, z, {x: np.full((5, MIB), 2, np.float32)})
    assert sorted(sent.route for sent in transfers(stats)) == ["shared memory", "tcp", "tcp"]
    result -= 1
    assert np.array_equal(result, np.tile(2 * weights, (5, 1)))


@pytest.mark.slow
def test_a_feed_past_2_gib_crosses_tcp(tcp):
    feed = np.zeros((2 << 30) + 5, np.uint8)
    feed[-3:] = 7, 8, 9
    if psutil.virtual_memory().available < 3 * feed.nbytes:
        pytest.skip("needs 6 GiB of free memory")
    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.uint8, [None])
        end = x[-4:]
    with zrt.Session(tcp.target, graph) as session:
        assert session.run(end, {x: feed}).tolist() == [0, 7, 8, 9]


def wait_on_a_queue(target):
    with zrt.Graph().as_default() as graph:
        item = zrt.FIFOQueue(1, [np.int32]).dequeue()
    zrt.Session(target, graph).run(item)


def activity(target):
    status, loads = status_report(target)
    return status.sessions, *(
        sum(getattr(load, what) for load in loads.values()) for what in ("steps", "plans")
    )


@pytest.mark.slow
def test_a_killed_client_leaves_no_step_and_no_session(server):
    with client(wait_on_a_queue, server.target) as process:
        eventually(lambda: activity(server.target) == (1, 1, 1))
        process.kill()
    eventually(lambda: activity(server.target) == (0, 0, 0))


def stream(target, role):
    with zrt.Graph().as_default() as graph:
        queue = zrt.FIFOQueue(2, [np.int32], shared_name="stream")
        x = zrt.placeholder(np.int32)
        put, take = queue.enqueue([x]), queue.dequeue()
    with zrt.Session(target, graph) as session:
        for number in range(STREAM_LENGTH):
            if role == "produce":
                session.run(put, {x: np.full(4 * MIB, number, np.int32)})
            else:
                item = session.run(take)
                assert item.min() == item.max() == number
                print(number, flush=True)


def arena_bytes(processes):
    files = {}
    for process in processes:
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if os.readlink(link).startswith("/memfd:"):
                        files[link.stat().st_ino] = 512 * link.stat().st_blocks
    return sum(files.values())


@pytest.mark.parametrize("over_tcp", [False, True])
@pytest.mark.slow
def test_two_clients_stream_through_a_bounded_queue_in_flat_memory(tmp_path, over_tcp):
    with (
        serving(over_tcp and tmp_path / "zrt.json") as server,
        client(stream, server.target, "produce") as producer,
        client(stream, server.target, "consume") as consumer,
    ):
        everyone = [producer, consumer, *psutil.Process(server.pid).children(recursive=True)]
        sizes = [arena_bytes(everyone) for _ in consumer.stdout]
        assert (producer.wait(), consumer.wait(), len(sizes)) == (0, 0, STREAM_LENGTH)
    assert 16 * MIB <= max(sizes) <= 20 * 16 * MIB


@pytest.mark.slow
def test_status_shows_the_workers_and_one_that_does_not_answer(server):
    stopped = status_report(server.target).status.workers[1].pid
    with zrt.Session(server.target, one()):
        os.kill(stopped, signal.SIGSTOP)
        try:
            lines = command("status", server.target).stdout.splitlines()
        finally:
            os.kill(stopped, signal.SIGCONT)
    assert lines[1] == "sessions: 1"
    assert "task:0" in lines[3] and "MiB" in lines[3] and lines[3].endswith("ready")
    assert str(stopped) in lines[4] and lines[4].endswith("does not answer")


def test_the_keys_are_only_in_a_private_file(tcp):
    keys = json.loads(tcp.file.read_text())["keys"]
    assert keys.pop("server_secret") is None
    assert tcp.file.stat().st_mode & 0o777 == 0o600
    assert tcp.target == f"file://{tcp.file}"
    for process in psutil.Process(tcp.pid).children(recursive=True):
        shown = " ".join([*process.cmdline(), *process.environ().values()])
        assert not any(key in shown for key in keys.values())


def test_a_client_without_the_keys_is_refused(tcp, tmp_path):
    access, other = json.loads(tcp.file.read_text()), Keys.generate()
    with pytest.raises(zrt.errors.UnauthenticatedError, match="file://"):
        zrt.Session(access["endpoint"], one())
    access["keys"] |= {"client_public": other.client_public, "client_secret": other.client_secret}
    (forged := tmp_path / "forged.json").touch(0o600)
    forged.write_text(json.dumps(access))
    with pytest.raises(zrt.errors.UnauthenticatedError, match="keys"):
        zrt.Session.reset(f"file://{forged}")
    assert "UNAUTHENTICATED" in command("status", f"file://{forged}").stderr


@pytest.mark.parametrize(
    ("change", "mode", "error"),
    [
        (lambda text: text, 0o640, zrt.errors.PermissionDeniedError),
        (lambda text: text[:50], 0o600, zrt.errors.InvalidArgumentError),
        (
            lambda text: text.replace('_secret":"', '_secret":"x'),
            0o600,
            zrt.errors.InvalidArgumentError,
        ),
        (lambda text: text.replace("tcp://", "udp://"), 0o600, zrt.errors.InvalidArgumentError),
    ],
)
def test_an_open_or_damaged_connection_file_is_refused(tcp, tmp_path, change, mode, error):
    (copy := tmp_path / "copy.json").write_text(change(tcp.file.read_text()))
    copy.chmod(mode)
    with pytest.raises(error, match=r"copy\.json|udp://"):
        zrt.Session(f"file://{copy}", one())


@pytest.mark.parametrize("scheme", ["tcp", "grpc"])
def test_an_url_that_nobody_answers_fails_and_leaves_nothing(scheme):
    threads = set(threading.enumerate())
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        target = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(zrt.errors.UnavailableError, match="nothing accepts"):
            zrt.Session(target, one())
        silent.listen()
        with pytest.raises(zrt.errors.DeadlineExceededError, match="the master"):
            zrt.Session(target, one(), zrt.ConfigProto(operation_timeout_in_ms=100))
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_the_server_takes_everything_with_it_and_its_clients_hear(tmp_path, number):
    with zrt.Graph().as_default() as graph:
        item = zrt.FIFOQueue(1, [np.int32]).dequeue()
    with serving(tmp_path / "zrt.json") as server, zrt.Session(server.target, graph) as session:
        children = psutil.Process(server.pid).children(recursive=True)
        waiting = session.submit(item)
        server.send_signal(number)
        assert isinstance(waiting.exception(), zrt.errors.UnavailableError)
        if number != signal.SIGKILL:
            assert (server.wait(), server.stderr.read()) == (0, "")
            assert not server.file.exists()
    eventually(lambda: not any(map(is_alive, children)))


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
def test_the_server_ends_with_an_error_when_its_master_dies():
    with serving() as server:
        os.kill(status_report(server.target).status.master_pid, signal.SIGKILL)
        assert server.wait() == 1
        assert "The master (pid" in server.stderr.read()


@pytest.mark.slow
def test_bad_options_are_refused(tcp, tmp_path):
    taken, file = json.loads(tcp.file.read_text())["endpoint"], tmp_path / "zrt.json"
    for options, complaint in [
        (["--listen", "tcp://127.0.0.1:0"], "go together"),
        (["--listen", "127.0.0.1", "--connection-file", file], "tcp://HOST:PORT"),
        (["--listen", taken, "--connection-file", file], "Cannot listen"),
        (["--listen", "tcp://127.0.0.1:0", "--connection-file", file / "x"], "Cannot write"),
    ]:
        ended = command("serve", "--workers", 1, *options)
        assert (ended.returncode > 0, ended.stdout, file.exists()) == (True, "", False)
        assert complaint in ended.stderr


@pytest.mark.slow
def test_a_server_has_the_jobs_and_settings_that_it_is_given():
    settings = "--job ps=1 --job worker=2 --threads-per-worker 3 --memory-limit 50000000"
    with running(*ZRT, "serve", *settings.split()) as server:
        target = server.stdout.readline().strip()
        with zrt.Graph().as_default() as graph, zrt.device("/job:worker/task:1"):
            threads = zrt.py_func(lambda: int(os.environ["OMP_NUM_THREADS"]), [], np.int64)
        with zrt.Session(target, graph) as session:
            found = [(d.name.split("/")[1], d.memory_limit_bytes) for d in session.list_devices()]
            assert found == [(f"job:{job}", 50_000_000) for job in ("ps", "worker", "worker")]
            assert session.run(threads) == 3


def keep_unnamed_variable(target, is_closed):
    with zrt.Graph().as_default() as graph:
        unnamed, named = zrt.Variable(np.int32(7)), zrt.Variable(np.int32(8), name="named")
    with zrt.Session(target, graph) as session:
        session.run([unnamed.initializer, named.initializer])
    session = zrt.Session(target, graph)
    assert session.run(unnamed) == 7
    if is_closed == "True":
        session.close()
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_killed_clients_unnamed_variables_are_freed(server, is_closed):
    zrt.Session.reset(server.target)
    with client(keep_unnamed_variable, server.target, is_closed) as process:
        assert process.wait() == -signal.SIGKILL, process.stderr.read()
    eventually(lambda: sum(load.resources for load in loads(server.target)) == 1)
