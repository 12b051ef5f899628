"""One selector for all the children of a process: their stderr, and their ends."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import sys
import threading
from collections.abc import Callable

from zrt.calls.launch import descriptors
from zrt.framework import interrupts

_SYS_PIDFD_OPEN = 434  # on every architecture; some builds of Python lack `os.pidfd_open`
_RETRY_SECONDS = 0.05
_MAX_UNWRITTEN_BYTES = 16 << 20
_STDERR = 2
_libc = ctypes.CDLL(None)


class ChildWatcher:
    """Callbacks run inside `poll`, and must not block.

    With `threaded`, a thread polls for as long as there is something to watch.
    """

    def __init__(self, *, threaded: bool) -> None:
        self._threaded = threaded
        self._lock = interrupts.RLock()
        self._epoll: select.epoll | None = None
        self._readers: dict[int, Callable[[], None]] = {}
        self._polled: dict[int, Callable[[], None]] = {}  # by pid, where there is no pidfd
        self._unwritten = bytearray()
        self.thread: threading.Thread | None = None

    def add_reader(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        with self._lock:
            self._epoll = self._epoll or select.epoll()
            if self._threaded and self.thread is None:  # or the last attempt was refused
                self.thread = interrupts.start_thread("zrt-children", self._run)
            self._readers[descriptor] = on_readable
            self._epoll.register(descriptor, select.EPOLLIN)

    def remove_reader(self, descriptor: int) -> None:
        with self._lock:
            if self._readers.pop(descriptor, None) and self._epoll is not None:
                self._epoll.unregister(descriptor)

    def watch_exit(self, pid: int, on_exit: Callable[[], None]) -> None:
        """Call back once the child has ended. It is not reaped. Add its readers afterwards."""
        if not self.watch_process(pid, on_exit):
            self._polled[pid] = on_exit

    def watch_process(self, pid: int, on_exit: Callable[[], object]) -> bool:
        """The same for any process. False if it has ended, or the kernel cannot do this."""
        pidfd = _libc.syscall(_SYS_PIDFD_OPEN, pid, 0)
        if pidfd < 0:
            return False
        descriptors.keep_from_forks(pidfd)

        def ended() -> None:
            self.remove_reader(pidfd)
            descriptors.close(pidfd)
            on_exit()

        self.add_reader(pidfd, ended)
        return True

    def write_stderr(self, data: bytes) -> None:
        """Never blocks, so that a full pipe cannot hold up the news of a death."""
        if sys.__stderr__ is None:  # descriptor 2 may then be any file
            return
        self._unwritten += data
        del self._unwritten[:-_MAX_UNWRITTEN_BYTES]
        try:
            while self._unwritten and select.select([], [_STDERR], [], 0)[1]:
                del self._unwritten[: os.write(_STDERR, self._unwritten[: select.PIPE_BUF])]
        except OSError:
            self._unwritten.clear()

    def poll(self, timeout: float | None = None) -> None:
        assert self._epoll is not None
        if self._polled or self._unwritten:
            timeout = _RETRY_SECONDS
        for descriptor, _ in self._epoll.poll(timeout, 1):  # a callback may close others
            if callback := self._readers.get(descriptor):
                callback()
        for pid in list(self._polled):
            if _has_ended(pid):
                self._polled.pop(pid)()
        self.write_stderr(b"")

    def close_in_child(self) -> None:
        if self._epoll is not None:
            self._epoll.close()

    def _run(self) -> None:
        while True:
            try:
                self.poll()
            except Exception:
                import logging  # not before the master is spawned

                logging.getLogger(__name__).exception("A child process could not be watched")
            with self._lock:
                if self._epoll and not (self._readers or self._polled or self._unwritten):
                    self._epoll.close()
                    self._epoll = self.thread = None
                    return


def pid_space() -> str:
    """Equal in two processes if a pid means the same to both. Empty if that cannot be told."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return boot.read() + os.readlink("/proc/self/ns/pid")
    return ""


def _has_ended(pid: int) -> bool:
    with contextlib.suppress(ChildProcessError):  # if the program ignores SIGCHLD
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None
    return True


_shared = ChildWatcher(threaded=True)


def shared_watcher() -> ChildWatcher:
    return _shared


def _renew_in_child() -> None:
    global _shared
    _shared.close_in_child()
    _shared = ChildWatcher(threaded=True)


os.register_at_fork(after_in_child=_renew_in_child)
