"""The template: the process of which interpreters are forks, and its parent's handle on it.

It never has threads. It is the parent of the interpreters, so they die with it, as it does with its
own parent: a worker, or the client of a local executor.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import socket
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import msgspec

from zrt.calls.launch.child import Child, ProgramFork, announce_ready
from zrt.calls.launch.child_watcher import ChildWatcher, shared_watcher
from zrt.transport.shm import memory

_MAX_MESSAGE_BYTES = 1 << 16
_STOP_SECONDS = 1.0


class TemplateArguments(msgspec.Struct, frozen=True):
    folder: str
    host: str
    memory_limit: int | None = None
    socket: int = -1
    is_forked: bool = True


class InterpreterArguments(msgspec.Struct, frozen=True):
    """What the `main` of an interpreter's module gets, as JSON."""

    folder: str
    host: str
    name: str
    journal: int
    settings: bytes


class _Request(msgspec.Struct, frozen=True):
    """Start the interpreter, whose journal comes with the message; or send it a signal."""

    name: str
    main: str = ""
    settings: bytes = b""
    signal: int = 0


class _Event(msgspec.Struct, frozen=True):
    """The interpreter is ready; or it has ended, with a cause."""

    name: str
    pid: int
    cause: str | None = None


class _Callbacks(NamedTuple):
    on_ready: Callable[[int], None]
    on_exit: Callable[[str], None]


class Template:
    """A fork of this process, or a new Python. If it dies, a new Python takes its place.

    Nothing can take the place of a fork of the user's program, since the program has moved on.
    """

    def __init__(
        self,
        arguments: TemplateArguments,
        *,
        fork: bool | ProgramFork,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._arguments = arguments
        self._environment = environment
        self._is_program = not isinstance(fork, bool)
        self._lock = threading.RLock()
        self._interpreters: dict[str, _Callbacks] = {}
        self._is_followed = False
        self._socket, child = self._spawn(fork=fork)
        self._child: Child | None = child
        self.pid = child.pid

    def _spawn(self, *, fork: bool | ProgramFork) -> tuple[socket.socket, Child]:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            given = msgspec.structs.replace(
                self._arguments, socket=theirs.fileno(), is_forked=bool(fork)
            )
            encoded = msgspec.json.encode(given)
            return ours, Child(
                __name__,
                encoded,
                environment=self._environment,
                fork=fork,
                pass_fds=[theirs.fileno()],
            )

    def start(
        self,
        name: str,
        main: str,
        settings: bytes,
        journal: int,
        on_ready: Callable[[int], None],
        on_exit: Callable[[str], None],
    ) -> None:
        """Report, from another thread, its id once it is ready, and the cause of its end."""
        with self._lock:
            if self._child is not None and not self._is_followed and self._child.has_ended():
                self._follow()
                self._child = None
            if self._child is None and self._is_program:
                raise OSError("the template, this executor's copy of the program, has died")
            if self._child is None:
                self._socket, self._child = self._spawn(fork=False)
                self._is_followed = False
            self._follow()
            request = msgspec.json.encode(_Request(name, main, settings))
            socket.send_fds(self._socket, [request], [journal])
            self._interpreters[name] = _Callbacks(on_ready, on_exit)

    def signal(self, name: str, number: int) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._socket.send(msgspec.json.encode(_Request(name, signal=number)))

    def stop(self) -> None:
        with self._lock:
            if (child := self._child) is None:
                return
            child.kill()
            self._follow()
        child.wait(_STOP_SECONDS)

    def _follow(self) -> None:
        """Only once it is used, so that other workers need no thread for it."""
        if self._child is not None and not self._is_followed:
            shared_watcher().add_reader(self._socket.fileno(), partial(self._read, self._socket))
            self._is_followed = True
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
            callbacks.on_exit(f"was lost with its template, which {cause}")


class _Server:
    def __init__(self, arguments: TemplateArguments) -> None:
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
        importlib.import_module(request.main).prepare()
        gc.freeze()
        try:
            if not journals:
                raise OSError("out of file descriptors")
            where = self._arguments.folder, self._arguments.host, name
            given = InterpreterArguments(*where, journals[0], request.settings)
            child = self._children[name] = Child(
                request.main, msgspec.json.encode(given), fork=True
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
    arguments = msgspec.json.decode(encoded, type=TemplateArguments)
    if not arguments.is_forked:
        memory.configure(limit=arguments.memory_limit)
    announce_ready()
    _Server(arguments).serve()
