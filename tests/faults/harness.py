"""Programs to harm, functions that misbehave, and ways to see what is left."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import zrt
from tests.graph_defs import LONG_MICROS, eventually
from zrt.calls.deadline import Deadline
from zrt.connection.connection import connect
from zrt.protocol import messages

ROOT = Path(__file__).parents[2]
MIB = 1 << 20
PATIENCE = 30


def task(number):
    return f"/job:localhost/replica:0/task:{number}"


def on(number):
    return zrt.device(f"/task:{number}")


def stalled(tensor):
    """A tensor that comes only after every test has timed out. An abort ends the wait."""
    return zrt.raw_ops.Delay(**{"in": tensor}, micros=LONG_MICROS)


def relay():
    """A vector to feed, and its double plus one, by way of workers 0 and 1."""
    x = zrt.placeholder(np.float32, shape=(None,))
    with on(0):
        doubled = x * 2
    with on(1):
        return x, doubled + 1


def check_relay(session, x, y, size=MIB):
    fed = np.arange(size, dtype=np.float32)
    result = session.run(y, {x: fed})
    assert np.array_equal(result, fed * 2 + 1)
    return result


@contextlib.contextmanager
def within(seconds):
    """Only for the times that docs/faults.md promises."""
    began = time.monotonic()
    yield
    assert time.monotonic() - began < seconds


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    threads = [psutil.Process(thread.id) for thread in psutil.Process(pid).threads()]
    eventually(lambda: all(thread.status() == psutil.STATUS_STOPPED for thread in threads))


def replace(cluster, number):
    """Kill a worker, and return once sessions in this process know of it."""
    old = cluster.pids[task(number)]
    os.kill(old, signal.SIGKILL)
    eventually(lambda: cluster.pids.get(task(number)) != old)


def load_of(cluster, number):
    """What one worker holds. The others need not answer."""
    deadline = Deadline.after(PATIENCE)
    with connect(cluster.target) as connection, connection.call() as call:
        address = connection.status(deadline).workers[number].address
        connection.endpoint.send(address, messages.Describe(call.id, connection.address))
        return call.wait({address: task(number)}, deadline)[0].message.body


def say(*words):
    """From a program to its test."""
    print(*words, flush=True)


class Program:
    """Runs a module's function as a user's program, with a temporary folder of its own.

    `site` is code for its every Python process to start with.
    """

    def __init__(self, function, *arguments, site="", prefix=(), environment=()):
        self._home = tempfile.TemporaryDirectory(dir="/tmp")  # short enough for sockets
        self.folder = Path(self._home.name)
        (self.folder / "sitecustomize.py").write_text(site)
        self._stderr = self.folder / "stderr"
        call = f"import {function.__module__} as m; kept = m.{function.__name__}(*{arguments!r})"
        paths = {"TMPDIR": str(self.folder), "PYTHONPATH": f"{self.folder}:{ROOT}"}
        with self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-c", call],
                env={**os.environ, **paths, **dict(environment)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                start_new_session=True,
            )

    @property
    def stderr(self):
        return self._stderr.read_text()

    def hear(self):
        line = self.process.stdout.readline()
        assert line, f"the program has ended:\n{self.stderr}"
        return line.strip()

    def tell(self, line=""):
        print(line, file=self.process.stdin, flush=True)

    def processes(self):
        """Itself and its living descendants, known by their environment even once orphaned."""
        found = psutil.process_iter(["environ"])
        return [p for p in found if (p.info["environ"] or {}).get("TMPDIR") == str(self.folder)]

    def socket_folders(self):
        return list(self.folder.glob("*zrt-sockets-*"))

    def finish(self):
        """It must end well, in silence, and leave nothing."""
        assert (self.process.wait(3 * PATIENCE), self.stderr) == (0, ""), self.stderr
        assert self.socket_folders() == []
        eventually(lambda: not self.processes(), 5)

    def clean_up(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.kill()
        self.process.communicate()
        self._home.cleanup()
