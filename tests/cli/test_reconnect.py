"""A TCP client whose link ends while the server lives."""

import contextlib
import json
import signal
import socket
import sys
import threading

import numpy as np
import pytest

import zrt
from tests.cli.test_serve import running, serving
from tests.graph_defs import eventually
from zrt.connection.status import status_report
from zrt.errors import FailedPreconditionError, UnauthenticatedError, UnavailableError
from zrt.transport.tcp.network import split_url


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("serve") / "zrt.json") as server:
        yield server


class Tunnel:
    def __init__(self, file, listener, server_file):
        self.target, self.far = f"file://{file}", json.loads(server_file.read_text())
        self._ends = []
        file.touch(0o600)
        endpoint = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        file.write_text(json.dumps(self.far | {"endpoint": endpoint}))
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()

    def _serve(self, listener):
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(split_url(self.far["endpoint"]))
                self._ends += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def cut_under(self, session):
        queue = zrt.FIFOQueue(1, [np.int32], shared_name="empty")
        waiting = session.submit(queue.dequeue())
        self.close()
        with pytest.raises(UnavailableError, match="Cannot reach the master"):
            waiting.result()


@pytest.fixture
def tunnel(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, zrt.Graph().as_default():
        with contextlib.closing(Tunnel(tmp_path / "zrt.json", listener, server.file)) as tunnel:
            yield tunnel
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.slow
def test_the_next_call_connects_again_with_the_whole_graph(server, tunnel):
    count, large = zrt.Variable(np.int64(0)), zrt.constant(np.arange(1 << 16))
    with zrt.Session(tunnel.target, count.graph) as session:
        session.run(count.initializer)
        add = session.make_callable(count.assign_add(large[1]))
        assert add() == 1
        tunnel.cut_under(session)
        assert add() == 2
        tunnel.cut_under(session)
        assert session.run(count + large[5]) == 7
        eventually(lambda: status_report(server.target).status.sessions == 1)


@pytest.mark.parametrize("state", ["queue", "seed", "isolated"])
def test_a_session_that_had_state_of_its_own_says_that_it_is_lost(tunnel, state):
    fetch = {
        "queue": lambda: zrt.FIFOQueue(1, [np.int32]).enqueue(1),
        "seed": lambda: zrt.raw_ops.RandomUniform(shape=[1], dtype=np.float32, seed=1),
        "isolated": lambda: zrt.Variable(1).initializer,
    }[state]()
    config = zrt.ConfigProto(isolate_session_state=state == "isolated")
    with zrt.Session(tunnel.target, fetch.graph, config) as session:
        session.run(fetch)
        tunnel.cut_under(session)
        with pytest.raises(FailedPreconditionError, match="own state was lost"):
            session.run(fetch)


@pytest.mark.slow
def test_a_session_does_not_move_to_a_restarted_server(tunnel, tmp_path):
    one = zrt.constant(1)
    with zrt.Session(tunnel.target, one.graph) as session, serving(tmp_path / "new") as new:
        tunnel.cut_under(session)
        tunnel.far = json.loads(new.file.read_text())
        (tmp_path / "zrt.json").write_text(new.file.read_text())
        with pytest.raises(UnauthenticatedError, match="new keys"):
            session.run(one)


def suspend_between_calls(target):
    one = zrt.constant(1)
    with zrt.Session(target, one.graph) as session:
        step = session.make_callable(one)
        print(step(), flush=True)
        signal.raise_signal(signal.SIGSTOP)
        print(step(), flush=True)


@pytest.mark.slow
def test_the_first_call_after_a_suspension_works(server):
    code = f"import {__name__} as tests; tests.suspend_between_calls({server.target!r})"
    with running(sys.executable, "-c", code) as process:
        assert process.stdout.readline() == "1\n"
        eventually(lambda: status_report(server.target).status.sessions == 0, 30)
        process.send_signal(signal.SIGCONT)
        assert process.communicate() == ("1\n", "")
