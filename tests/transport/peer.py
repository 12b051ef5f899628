"""A second process with an endpoint of its own, which runs the functions that a test hands it."""

import os
import pickle
import subprocess
import sys
import time
import traceback
from pathlib import Path

import cloudpickle
import msgspec

from zrt.transport.endpoint import Endpoint
from zrt.transport.shm import memory

MIB = 1 << 20
PATIENCE = 30
SHARED, COPIED, INLINE = ("shared memory", 0), ("shared memory", 1), ("inline", 1)


class Note(msgspec.Struct, tag=True):
    number: int = 0


class Side:
    """One party: an endpoint, an inbox, and room for what it keeps."""

    def __init__(self, folder, name):
        self.endpoint = Endpoint(Path(folder))
        self.inbox = self.endpoint.inbox(name, Note)
        self.address = self.inbox.address
        self.kept = []

    def send(self, to, *tensors, **options):
        """Send, and say how each tensor went."""
        stats = self.endpoint.send(to, Note(), tensors, **options)
        return [(stats.route, stats.copies) for stats in stats]

    def receive(self):
        return self.inbox.receive(PATIENCE)

    def open(self, private=False):
        return self.receive().open(private=private)

    def keep(self, private=False):
        self.kept += self.open(private)


class Peer:
    def __init__(self, folder, name):
        self.address = f"local/{name}"
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"import {__name__} as peer; peer.serve()", folder, name],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.do(lambda side: None)

    def do(self, function):
        cloudpickle.dump(function, self.process.stdin)
        self.process.stdin.flush()
        failure, result = pickle.load(self.process.stdout)
        assert not failure, result
        return result

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.kill()
        self.process.stdin.close()
        self.process.stdout.close()


def serve():
    side = Side(*sys.argv[1:])
    memory.adopt_process()
    while sys.stdin.buffer.peek():
        try:
            answer = False, pickle.load(sys.stdin.buffer)(side)
        except BaseException:
            answer = True, traceback.format_exc()
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()


def arena_files():
    """The bytes of memory under each arena file that this process has open, by inode."""
    files = {}
    for link in Path("/proc/self/fd").iterdir():
        try:
            if "zrt-arena" in os.readlink(link):
                files[link.stat().st_ino] = link.stat().st_blocks * 512
        except FileNotFoundError:
            continue
    return files


def arena_bytes():
    return sum(arena_files().values())


def eventually(condition):
    """Wait for something that a timer or the kernel brings about, and that sends no signal."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
