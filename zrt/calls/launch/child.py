"""A child process that cannot outlive its parent, and whose end comes with a cause.

The parent holds the write end of a pipe. The child asks the kernel to send SIGKILL to its whole
process group when that end closes, which works even while user code holds the GIL.
"""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import gc
import importlib
import os
import re
import resource
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn, Protocol

from zrt.calls.launch import descriptors
from zrt.calls.launch.child_watcher import ChildWatcher, shared_watcher
from zrt.framework import interrupts
from zrt.framework.collector import collector_paused

_READY = b"\0zrt is ready\0"
_NOTE = re.compile(rb"\0zrt notes ([^\0]*)\0")
_NOTE_BYTES = 4000  # a pipe keeps a write of this size in one piece
_TAIL_BYTES = 8192  # room for a crash's stack and the lines before it
_KEPT_BYTES = 4 * _TAIL_BYTES
# In a crash's stack, these frames are those of the process that forked it.
_INHERITED_FRAMES = re.compile(rb'  File ".*/launch/child.py", line \d+ in _run_forked\n(  .*\n)*')
_DESCRIPTORS_WANTED = 65_536  # a worker has about eight for each client
_READS_AFTER_EXIT = 4
_POLL_SECONDS = 0.05
_STDERR = 2

# The package's folder comes first only for the import of zrt, so the child runs this very copy.
_BOOTSTRAP = """\
import sys
sys.path.insert(0, sys.argv[1])
import zrt
del sys.path[0]
from zrt.calls.launch.child import run
run(sys.argv[2], int(sys.argv[3]))
"""

# A fork by user code keeps this end, so it dies with its process group. A forked Child drops it.
_parent_pipes: list[int] = []
# Whether this process comes from a fork of the user's program, whose random streams are kept.
_is_program = False


class ProgramFork(Protocol):
    def fork(self) -> int: ...

    def enter_template(self) -> None: ...


class Child:
    """Runs `main(arguments)` of a module in a process session of its own, out of Ctrl-C's reach.

    With `fork`, it is a copy of this process, which must have no other threads yet unless a
    `ProgramFork` has found them harmless.
    """

    def __init__(
        self,
        module: str,
        arguments: bytes,
        *,
        environment: Mapping[str, str] | None = None,
        fork: bool | ProgramFork = False,
        pass_fds: Sequence[int] = (),
    ) -> None:
        descriptors.fill_standard()
        pipe_end, self._pipe = os.pipe()
        self._stderr, stderr = os.pipe()
        descriptors.keep_from_forks(self._pipe, self._stderr)
        self._tail = b""
        self._is_ready = False
        self._watcher = shared_watcher()
        self._ended = threading.Event()
        self._reaping = interrupts.RLock()  # a finalizer may signal from any thread
        self._process: subprocess.Popen[bytes] | None = None
        try:
            # The arguments go down the pipe, so that keys never show in a command line.
            os.write(self._pipe, arguments + b"\n")
            if fork is True:
                self.pid = os.fork() or _run_forked(module, pipe_end, stderr)
            elif fork:
                self.pid = fork.fork() or _run_forked(module, pipe_end, stderr, fork)
            else:
                root = str(Path(__file__).parents[3])
                self._process = subprocess.Popen(
                    [*python_command(), "-c", _BOOTSTRAP, root, module, str(pipe_end)],
                    stdin=subprocess.DEVNULL,
                    stderr=stderr,
                    pass_fds=[pipe_end, *pass_fds],
                    env=environment,
                    start_new_session=True,
                )
                self.pid = self._process.pid
        except BaseException:
            descriptors.close(self._pipe, self._stderr)
            raise
        finally:
            os.close(pipe_end)
            os.close(stderr)

    def follow(
        self,
        on_ready: Callable[[], None],
        on_exit: Callable[[str], None],
        watcher: ChildWatcher | None = None,
    ) -> None:
        """Pass the child's stderr on, and report on the watcher's thread. Call it exactly once."""
        self._watcher = watcher or self._watcher
        os.set_blocking(self._stderr, False)

        def relay() -> None:
            self._relay(on_ready)

        def reap() -> None:
            on_exit(self._reap(on_ready))

        with self._reaping:
            self._watcher.watch_exit(self.pid, reap)
            self._watcher.add_reader(self._stderr, relay)

    def signal(self, number: int) -> None:
        with self._reaping, contextlib.suppress(ProcessLookupError):
            if not self._ended.is_set():
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)

    def has_ended(self) -> bool:
        """For one that is not followed yet."""
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None

    def wait(self, timeout: float) -> bool:
        if threading.current_thread() is not self._watcher.thread:
            return self._ended.wait(timeout)
        end = time.monotonic() + timeout  # a finalizer, run by the collector on that very thread
        while not self._ended.is_set() and time.monotonic() < end:
            self._watcher.poll(_POLL_SECONDS)
        return self._ended.is_set()

    def _relay(self, on_ready: Callable[[], None]) -> None:
        try:
            chunk = os.read(self._stderr, 1 << 16)
        except BlockingIOError:
            return
        if not chunk:
            self._watcher.remove_reader(self._stderr)
        if not self._is_ready and _READY in chunk:
            self._is_ready, chunk = True, self._tail + chunk.replace(_READY, b"")
            self._tail = b""
            on_ready()
        self._tail = (self._tail + _NOTE.sub(rb"\1", chunk))[-_KEPT_BYTES:]
        if self._is_ready:  # what a failed start wrote is in its error
            self._watcher.write_stderr(_NOTE.sub(b"", chunk))

    def _reap(self, on_ready: Callable[[], None]) -> str:
        code: int | None = None
        with self._reaping:
            # While it is a zombie, its id is no one else's. This ends what it started.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
                code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            if self._process is not None:
                self._process.returncode = code or 0
            for _ in range(_READS_AFTER_EXIT):
                self._relay(on_ready)
            self._watcher.remove_reader(self._stderr)
            descriptors.close(self._pipe, self._stderr)
            self._ended.set()
        return self._cause(code)

    def _cause(self, code: int | None) -> str:
        if code is None or code >= 0:
            how = "ended" if code is None else f"exited with code {code}"
        else:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-code, 'a signal')} (signal {-code})"
        own = _INHERITED_FRAMES.sub(b"", self._tail)[-_TAIL_BYTES:]
        tail = own.decode(errors="replace").strip()
        return f"(pid {self.pid}) {how}." + (tail and f"\nIts last stderr:\n{tail}")


def python_command() -> list[str]:
    """This Python, with those of its options that change what code does."""
    flags = sys.flags
    counts = {"O": flags.optimize, "B": flags.dont_write_bytecode, "b": flags.bytes_warning}
    counts |= {"I": flags.isolated, "E": flags.ignore_environment, "s": flags.no_user_site, "P": 1}
    command = [sys.executable, *(f"-{letter * count}" for letter, count in counts.items() if count)]
    for name, value in sys._xoptions.items():  # documented, for all its name
        if name != "importtime":
            command += "-X", name if value is True else f"{name}={value}"
    return command


def announce_ready() -> None:
    os.write(_STDERR, _READY)


def note_stderr(text: str) -> None:
    """Make text that reached the user some other way a part of this process's last stderr."""
    data = text.encode(errors="replace").replace(b"\0", b"")
    with contextlib.suppress(OSError):
        os.write(_STDERR, b"\0zrt notes %b\0" % data[-_NOTE_BYTES:])


def run(module: str, pipe_end: int) -> NoReturn:
    """The child's side."""
    code = 1
    try:
        with open(pipe_end, "rb", closefd=False) as pipe:
            arguments = pipe.readline()
        os.set_inheritable(pipe_end, False)
        _parent_pipes.append(pipe_end)
        fcntl.fcntl(pipe_end, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe_end, fcntl.F_SETFL, os.O_ASYNC)
        parent_is_gone = select.poll()
        parent_is_gone.register(pipe_end)
        if not parent_is_gone.poll(0):
            _reset_inherited_state()
            with collector_paused():
                main = importlib.import_module(module).main
                gc.freeze()  # or a collection would copy the pages that forks share
            main(arguments)
            code = 0
    except SystemExit as stop:
        code = int(bool(stop.code))
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stderr.flush()
        finally:
            os._exit(code)


def _reset_inherited_state() -> None:
    """Be the same process, whatever the parent had set up, and whether forked or not."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS_WANTED)), hard))
    descriptors.fill_standard()
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if not _is_program and (numpy_random := sys.modules.get("numpy.random")):
        numpy_random.seed()


def _run_forked(
    module: str, pipe_end: int, stderr: int, program: ProgramFork | None = None
) -> NoReturn:
    global _is_program
    try:
        os.setsid()
        while _parent_pipes:
            os.close(_parent_pipes.pop())
        os.dup2(stderr, _STDERR)
        os.close(stderr)
        if program is not None:
            _is_program = True
            program.enter_template()
        run(module, pipe_end)
    except BaseException:
        os.write(_STDERR, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(1)  # it must never return into its parent's code


def print_stack_on_crash() -> None:
    """Without the C stack, which would push the rest out of the stderr that an error quotes."""
    if sys.version_info >= (3, 14):
        faulthandler.enable(all_threads=False, c_stack=False)
    else:
        faulthandler.enable(all_threads=False)
