"""The process from which a worker's interpreters are forked, and the worker's handle on it.

It is forked from the worker before that has threads, and never has any itself. It is the parent of
the interpreters, so they die with it, as it does with the worker.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from zrt.calls.launch.child import Child, announce_ready
from zrt.calls.launch.child_watcher import ChildWatcher, shared_watcher
from zrt.transport.shm import memory

_INTERPRETER = "zrt.cluster.interpreter_main"
_MAX_MESSAGE_BYTES = 1 << 16
_STOP_SECONDS = 1.0


class ServerArguments(msgspec.Struct, frozen=True):
    folder: str
    host: str
    worker: str  # its inbox
    task: str
    threads: int
    memory_limit: int | None
    socket: int = -1
    is_forked: bool = True


class _Request(msgspec.Struct, frozen=True):
    """Start the interpreter, whose journal comes with the message; or send it a signal."""

    name: str
    runs_tasks: bool = False
    signal: int = 0


class _Event(msgspec.Struct, frozen=True):
    """The interpreter is ready; or it has ended, with a cause."""

    name: str
    pid: int
    cause: str | None = None


class _Callbacks(NamedTuple):
    on_ready: Callable[[int], None]
    on_exit: Callable[[str], None]


class ForkServer:
    """Make it while this process has no threads. If it dies, a fresh Python takes its place."""

    def __init__(self, arguments: ServerArguments) -> None:
        self._arguments = arguments
        self._lock = threading.RLock()
        self._interpreters: dict[str, _Callbacks] = {}
        self._is_followed = False
        self._socket, child = self._spawn(fork=True)
        self._child: Child | None = child

    def _spawn(self, *, fork: bool) -> tuple[socket.socket, Child]:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            given = msgspec.structs.replace(self._arguments, socket=theirs.fileno(), is_forked=fork)
            encoded = msgspec.json.encode(given)
            return ours, Child(__name__, encoded, fork=fork, pass_fds=[theirs.fileno()])

    def start(
        self,
        name: str,
        runs_tasks: bool,
        journal: int,
        on_ready: Callable[[int], None],
        on_exit: Callable[[str], None],
    ) -> None:
        with self._lock:
            if self._child is not None and not self._is_followed and self._child.has_ended():
                self._follow()
                self._child = None
            if self._child is None:
                self._socket, self._child = self._spawn(fork=False)
                self._is_followed = False
            self._follow()
            request = msgspec.json.encode(_Request(name, runs_tasks))
            socket.send_fds(self._socket, [request], [journal])
            self._interpreters[name] = _Callbacks(on_ready, on_exit)

    def signal(self, name: str, number: int) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._socket.send(msgspec.json.encode(_Request(name, signal=number)))

    def stop(self) -> None:
        with self._lock:
            if (child := self._child) is None:
                return
            self._follow()
        child.kill()
        child.wait(_STOP_SECONDS)

    def _follow(self) -> None:
        """Only once it is used, so that other workers need no thread for it."""
        if self._child is not None and not self._is_followed:
            self._is_followed = True
            shared_watcher().add_reader(self._socket.fileno(), partial(self._read, self._socket))
            self._child.follow(lambda: None, partial(self._lost, self._child, self._socket))

    def _read(self, connection: socket.socket) -> None:
        try:
            data = connection.recv(_MAX_MESSAGE_BYTES)
        except OSError:
            data = b""
        if not data:
            shared_watcher().remove_reader(connection.fileno())
            return
        event = msgspec.json.decode(data, type=_Event)
        with self._lock:
            callbacks = self._interpreters[event.name]
            if event.cause is not None:
                del self._interpreters[event.name]
        if event.cause is None:
            callbacks.on_ready(event.pid)
        else:
            callbacks.on_exit(event.cause)

    def _lost(self, child: Child, connection: socket.socket, cause: str) -> None:
        lost: dict[str, _Callbacks] = {}
        with self._lock:
            shared_watcher().remove_reader(connection.fileno())
            connection.close()
            if child is self._child:
                self._child, lost, self._interpreters = None, self._interpreters, {}
        for callbacks in lost.values():
            callbacks.on_exit(f"was lost with its fork server, which {cause}")


class _Server:
    def __init__(self, arguments: ServerArguments) -> None:
        self._arguments = arguments
        self._socket = socket.socket(fileno=arguments.socket)
        self._children: dict[str, Child] = {}
        self._watcher = ChildWatcher(threaded=False)
        self._watcher.add_reader(self._socket.fileno(), self._read)
        os.register_at_fork(after_in_child=self._close_in_child)

    def serve(self) -> None:
        while True:
            self._watcher.poll()

    def _close_in_child(self) -> None:
        self._socket.close()
        self._watcher.close_in_child()

    def _read(self) -> None:
        data, journals, _, _ = socket.recv_fds(self._socket, _MAX_MESSAGE_BYTES, 1)
        if not data:
            raise SystemExit
        request = msgspec.json.decode(data, type=_Request)
        if not request.signal:
            self._fork(request, journals)
        elif child := self._children.get(request.name):
            child.signal(request.signal)

    def _fork(self, request: _Request, journals: list[int]) -> None:
        name = request.name
        importlib.import_module(_INTERPRETER).prepare()
        gc.freeze()
        try:
            if not journals:
                raise OSError("out of file descriptors")
            given = self._arguments, name, request.runs_tasks, journals[0]
            child = self._children[name] = Child(
                _INTERPRETER, msgspec.json.encode(given), fork=True
            )
        except OSError as error:
            self._tell(_Event(name, 0, f"could not be started: {error}."))
            return
        finally:
            for journal in journals:
                os.close(journal)

        def ended(cause: str) -> None:
            del self._children[name]
            self._tell(_Event(name, child.pid, cause))

        child.follow(partial(self._tell, _Event(name, child.pid)), ended, self._watcher)

    def _tell(self, event: _Event) -> None:
        self._socket.send(msgspec.json.encode(event))


def main(encoded: bytes) -> None:
    arguments = msgspec.json.decode(encoded, type=ServerArguments)
    if not arguments.is_forked:
        memory.configure(limit=arguments.memory_limit)
    announce_ready()
    _Server(arguments).serve()
