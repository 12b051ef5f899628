"""A child process that cannot outlive its parent, and whose end comes with a cause.

The parent holds the write end of a lifeline pipe. The child asks the kernel for SIGKILL, to its
whole process group, when that end closes: this works even while user code holds the GIL.
"""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import os
import select
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

_READY = b"\0zrt is ready\0"
_TAIL_BYTES = 4096
_DRAIN_SECONDS = 0.2
_STDERR = 2

# The package's folder comes first only for the import of zrt, so the child runs this very copy.
_BOOTSTRAP = """\
import sys
sys.path.insert(0, sys.argv[1])
import zrt
del sys.path[0]
from zrt.cluster.child import live
live(sys.argv[2], int(sys.argv[3]))
"""

_parent_ends: set[int] = set()


class Child:
    """Runs `main(arguments)` of a module in a process session of its own, out of Ctrl-C's reach.

    With `fork`, it is a copy of this process, which must have no other threads yet.
    """

    def __init__(
        self,
        module: str,
        arguments: bytes,
        *,
        environment: Mapping[str, str] | None = None,
        fork: bool = False,
    ) -> None:
        lifeline, self._lifeline = os.pipe()
        self._stderr, stderr = os.pipe()
        _parent_ends.update((self._lifeline, self._stderr))
        self._tail = b""
        self._ended = threading.Event()
        self._reaping = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        try:
            # The arguments go down the lifeline, so that keys never show in a command line.
            os.write(self._lifeline, arguments + b"\n")
            if fork:
                self.pid = os.fork() or _live_forked(module, lifeline, stderr)
            else:
                root = str(Path(__file__).parents[2])
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _BOOTSTRAP, root, module, str(lifeline)],
                    stdin=subprocess.DEVNULL,
                    stderr=stderr,
                    pass_fds=[lifeline],
                    env=environment,
                    start_new_session=True,
                )
                self.pid = self._process.pid
        except BaseException:
            _close(self._lifeline, self._stderr)
            raise
        finally:
            os.close(lifeline)
            os.close(stderr)

    def follow(self, on_ready: Callable[[], None], on_exit: Callable[[str], None]) -> None:
        """Pass the child's stderr on, and report from other threads. Call it exactly once."""
        relay = threading.Thread(target=self._relay, args=[on_ready], name="zrt-relay", daemon=True)
        relay.start()
        threading.Thread(
            target=self._reap, args=[relay, on_exit], name="zrt-reap", daemon=True
        ).start()

    def signal(self, number: int) -> None:
        with self._reaping, contextlib.suppress(ProcessLookupError):
            if not self._ended.is_set():
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)

    def wait(self, timeout: float) -> bool:
        return self._ended.wait(timeout)

    def _relay(self, on_ready: Callable[[], None]) -> None:
        is_ready = False
        while chunk := os.read(self._stderr, 1 << 16):
            if not is_ready and _READY in chunk:
                is_ready, chunk = True, self._tail + chunk.replace(_READY, b"")
                self._tail = b""
                on_ready()
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
            if is_ready:  # what a failed start wrote is in its error
                with contextlib.suppress(OSError):
                    os.write(_STDERR, chunk)
        _close(self._stderr)

    def _reap(self, relay: threading.Thread, on_exit: Callable[[str], None]) -> None:
        code: int | None = None
        with contextlib.suppress(ChildProcessError):  # if the program ignores SIGCHLD
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        with self._reaping:
            # While it is a zombie, its id is no one else's. This ends what it started.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
                code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            if self._process is not None:
                self._process.returncode = code or 0
            _close(self._lifeline)
            relay.join(_DRAIN_SECONDS)
            self._ended.set()
        on_exit(self._cause(code))

    def _cause(self, code: int | None) -> str:
        if code is None or code >= 0:
            how = "ended" if code is None else f"exited with code {code}"
        else:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-code, 'a signal')} (signal {-code})"
        tail = self._tail.decode(errors="replace").strip()
        return f"(pid {self.pid}) {how}." + (tail and f"\nIts last stderr:\n{tail}")


def announce_ready() -> None:
    os.write(_STDERR, _READY)


def live(module: str, lifeline: int) -> NoReturn:
    """The child's side."""
    code = 1
    try:
        with open(lifeline, "rb", closefd=False) as pipe:
            arguments = pipe.readline()
        os.set_inheritable(lifeline, False)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        parent_is_gone = select.poll()
        parent_is_gone.register(lifeline)
        if not parent_is_gone.poll(0):
            importlib.import_module(module).main(arguments)
            code = 0
    except SystemExit as stop:
        code = int(bool(stop.code))
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)


def _live_forked(module: str, lifeline: int, stderr: int) -> NoReturn:
    os.setsid()
    os.dup2(stderr, _STDERR)
    os.close(stderr)
    live(module, lifeline)


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        if descriptor in _parent_ends:
            _parent_ends.discard(descriptor)
            os.close(descriptor)


os.register_at_fork(after_in_child=lambda: _close(*_parent_ends))
