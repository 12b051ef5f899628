"""The least that a row's work can cost on this machine, written by hand for that work alone."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import msgspec
import numpy as np
import zmq

from tools.benchmark import stages
from tools.benchmark.engines import Engine, Step
from tools.benchmark.stages import Array


class Floor(Engine):
    def relay(self, workers: int) -> Step:
        """A blocking ZeroMQ hop to each worker and one back, a codec and the arithmetic."""
        folder = self.row_scope.enter_context(tempfile.TemporaryDirectory())
        inboxes = [f"ipc://{folder}/{index}" for index in range(workers + 1)]
        for worker in range(workers):
            process = subprocess.Popen([sys.executable, "-m", __name__, *inboxes[worker:][:2]])
            self.row_scope.callback(process.wait)
            self.row_scope.callback(process.kill)
        link = _Link(inboxes[-1], inboxes[0])
        self.row_scope.callback(link.close)

        def step(x: np.float32) -> Any:
            link.send(x)
            return link.receive()

        return step

    def fill_reduce(self) -> Step:
        """numpy on a thread for each core, in a buffer that is reused."""
        cores = len(os.sched_getaffinity(0))
        threads = self.row_scope.enter_context(ThreadPoolExecutor(cores))

        @cache
        def parts(count: int) -> list[Array]:
            return np.array_split(np.empty(count, np.float32), cores)

        def step(count: int, value: np.float32) -> Any:
            list(threads.map(lambda part: part.fill(value), parts(count)))
            return max(threads.map(stages.reduce, parts(count)))

        return step

    def scalar_loop(self) -> Step:
        return stages.multiply_add


class _Scalar(msgspec.Struct, array_like=True):
    dtype: str
    data: bytes


class _Link:
    """Receives scalars at `inbox`, and sends them to `outbox`."""

    def __init__(self, inbox: str, outbox: str) -> None:
        self._context = zmq.Context()
        self._pull, self._push = self._context.socket(zmq.PULL), self._context.socket(zmq.PUSH)
        self._pull.bind(inbox)
        self._push.connect(outbox)
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(_Scalar).decode

    def send(self, x: Any) -> None:
        self._push.send(self._encode(_Scalar(x.dtype.str, x.tobytes())))

    def receive(self) -> Any:
        scalar = self._decode(self._pull.recv())
        return np.frombuffer(scalar.data, scalar.dtype)[0]

    def close(self) -> None:
        self._context.destroy(linger=0)


def _serve(link: _Link) -> None:
    while True:
        link.send(stages.hop(link.receive()))


if __name__ == "__main__":
    _serve(_Link(*sys.argv[1:]))
