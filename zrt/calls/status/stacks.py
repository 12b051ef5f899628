"""Getting the Python stacks of another process. `process.py` is the other side."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import itertools
import linecache
import os
import platform
import re
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from zrt.calls.status import file as layout
from zrt.calls.status.process import ASK_SIGNAL, DUMP_SIGNAL, Walked
from zrt.calls.status.reader import Reader, status_paths
from zrt.framework.errors import UnavailableError

T = TypeVar("T")

_POLL_SECONDS = 0.001
_GIL_SECONDS = 0.05  # ten of Python's turns
_CLIENT_SECONDS = 1.0
_TURN_NANOSECONDS = 2_000_000
_SYS_TGKILL = {"x86_64": 234, "aarch64": 131, "riscv64": 131, "ppc64le": 250, "s390x": 241}
_PACKAGE = f"{Path(__file__).parents[2]}/"
# The frames of a call begin after one of these.
_CALLERS = (
    (f"{_PACKAGE}calls/interpreter/tasks.py", "_run_batch"),
    (f"{_PACKAGE}worker/execution.py", "attempt"),
)
_STANDARD_LIBRARY = threading.__file__, contextlib.__file__
_START = f"{_PACKAGE}calls/launch/child.py"  # outside it are the frames that a fork came with
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+|\?+) in (.*)')
_DUMPED_CHARACTER = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_decode = msgspec.json.Decoder(tuple[int, list[tuple[str, Walked]], list[str]]).decode
_libc = ctypes.CDLL(None)


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Thread(NamedTuple):
    name: str
    frames: list[Frame]  # from the outermost


class Stacks(NamedTuple):
    threads: list[Thread]
    doing: list[str]
    holds_gil: bool

    def is_main_in_zrt(self) -> bool:
        for name, frames in self.threads:
            if name == "MainThread":
                callers = [f for f in frames if not f.file.startswith(_STANDARD_LIBRARY)]
                return bool(callers) and callers[-1].file.startswith(_PACKAGE)
        return False

    def text(self) -> str:
        """As a traceback has them, but only for the threads that run a call or are the user's."""
        shown = [(name, own) for name, frames in self.threads if (own := _of_call(frames))]
        parts = [
            f"Thread{f' {name!r}' * bool(name)}:\n" * (len(shown) > 1) + _format(frames)
            for name, frames in shown
        ]
        return "\n".join(parts + ["  (in C code that holds the GIL)"] * self.holds_gil)


def stack_or_reason(pid: int, timeout: float, *, if_busy: bool = False) -> str:
    """Empty if it is in no call. With `if_busy`, also if it is a client that waits for zrt."""
    try:
        stacks = _stacks_of(pid, timeout)
        text = "" if if_busy and stacks.is_main_in_zrt() else stacks.text()
    except UnavailableError as error:
        return f"  No stack. {error.message}"
    return text.encode(errors="backslashreplace").decode()


def nodes_of(reader: Reader) -> list[str]:
    """What a worker is running, if it can say so at once."""
    with (
        contextlib.suppress(OSError, UnavailableError),
        contextlib.closing(Reader(reader.pid, reader.path)) as own,  # for a lock of its own
    ):
        return _Request(own, time.monotonic() + _GIL_SECONDS).stacks().doing
    return []


def _stacks_of(pid: int, timeout: float) -> Stacks:
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        paths = status_paths(pid).values()
        readers = [opened.enter_context(contextlib.closing(Reader(pid, p))) for p in paths]
        # An interpreter may be the client of an executor too.
        for reader in sorted(readers, key=lambda one: one.kind == "executor"):
            if reader.kind != "master":
                return _Request(reader, time.monotonic() + timeout).stacks()
    raise UnavailableError("The process has ended, or has no status file.")


class _Request:
    def __init__(self, reader: Reader, end: float) -> None:
        self._reader, self._end = reader, end
        self._descriptor = reader.file.fileno()
        self._number = int.from_bytes(os.urandom(7))

    def stacks(self) -> Stacks:
        self._wait(self._take_turn)  # until its descriptor is closed
        reader, is_client = self._reader, self._reader.kind == "executor"
        self._thread = self._wait(
            lambda: reader.fields()[layout.PID if is_client else layout.THREAD]
        )
        if self._state()["State"].startswith(("T", "t")):
            raise UnavailableError("The process is stopped.")
        os.ftruncate(self._descriptor, layout.SIZE)
        os.pwrite(self._descriptor, memoryview(ctypes.c_int64(self._number)), 8 * layout.ASKED)
        if is_client:
            reader.ask_for_details(reader.fields())
            self._end = min(self._end, time.monotonic() + _CLIENT_SECONDS)
            return self._wait(self._answer, "It does not answer. C code may be holding its GIL.")
        if not _has_signal(self._state()["SigPnd"], ASK_SIGNAL):  # or they would pile up
            self._signal(ASK_SIGNAL)
        while True:
            before, until = self._turns(), time.monotonic() + _GIL_SECONDS
            self._wait(lambda: self._answer() or time.monotonic() > until)  # noqa: B023
            is_held = not self._answer() and self._is_gil_held(before)
            if answer := self._answer():
                return answer
            if is_held:
                self._signal(DUMP_SIGNAL)
                return self._wait(lambda: self._answer() or self._dump())

    def _take_turn(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def _wait(
        self, condition: Callable[[], T | None], late: str = "It did not answer in time."
    ) -> T:
        while time.monotonic() < self._end and self._reader.is_open_there():
            if found := condition():
                return found
            time.sleep(_POLL_SECONDS)
        raise UnavailableError(late if self._reader.is_open_there() else "It has ended.")

    def _signal(self, number: int) -> None:
        pid = self._reader.pid
        if hasattr(_libc, "tgkill"):
            _libc.tgkill(pid, self._thread, number)
        else:  # glibc before 2.30, and musl
            _libc.syscall(_SYS_TGKILL[platform.machine()], pid, self._thread, number)

    def _state(self, thread: int | str = 0) -> dict[str, str]:
        path = Path(f"/proc/{self._reader.pid}/task/{thread or self._thread}/status")
        return dict(re.findall(r"^(\w+):\s*(.*)", path.read_text(errors="replace"), re.MULTILINE))

    def _turns(self) -> dict[str, tuple[int, int]]:
        """For each thread: how long it has run, and how often it has waited."""
        found, folder = {}, Path(f"/proc/{self._reader.pid}/task")
        for thread in os.listdir(folder):
            with contextlib.suppress(OSError):
                run = int((folder / thread / "schedstat").read_text().split()[0])
                found[thread] = run, int(self._state(thread)["voluntary_ctxt_switches"])
        return found

    def _is_gil_held(self, before: dict[str, tuple[int, int]]) -> bool:
        """By one thread throughout. faulthandler could crash on frames that are changing."""
        taking_turns = sum(
            run - before[thread][0] > _TURN_NANOSECONDS and waits > before[thread][1]
            for thread, (run, waits) in self._turns().items()
            if thread in before
        )
        state = self._state()
        can_dump = state["State"].startswith("S") and _has_signal(state["SigCgt"], DUMP_SIGNAL)
        return taking_turns < 2 and can_dump

    def _appended(self) -> bytes:
        size = os.fstat(self._descriptor).st_size - layout.SIZE
        return os.pread(self._descriptor, max(size, 0), layout.SIZE)

    def _answer(self) -> Stacks | None:
        if not (line := re.search(rb"\n(\[%d,.*)\n" % self._number, self._appended())):
            return None
        _, threads, doing = _decode(line[1])
        found = [Thread(name, _frames(walked)) for name, walked in reversed(threads)]
        return Stacks(found, doing, False)

    def _dump(self) -> Stacks | None:
        """Once faulthandler has written it. Its signal is blocked while it does."""
        has_begun, state = b"(most recent call first)" in self._appended(), self._state()
        if not has_begun or _has_signal(state["SigBlk"], DUMP_SIGNAL):
            return None
        threads = []
        for part in self._appended().decode(errors="replace").split("(most recent call first)"):
            matches = _DUMPED_FRAME.findall(_DUMPED_CHARACTER.sub(_character, part))
            frames = [Frame(f, int(line.strip("?") or 0), name) for f, line, name in matches]
            threads.append(Thread("", frames[::-1]))
        return Stacks(threads[::-1], [], True)


def _has_signal(mask: str, number: int) -> bool:
    return bool(int(mask, 16) >> (number - 1) & 1)


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[0][2:], 16))


def _of_call(frames: list[Frame]) -> list[Frame]:
    """Without zrt's frames before the call, and with only the first of each later run of them."""

    def is_own(frame: Frame) -> bool:
        return frame.file.startswith(_PACKAGE)

    start = max((at for at, frame in enumerate(frames) if frame.file == _START), default=0)
    frames = list(itertools.dropwhile(lambda f: f.file == threading.__file__, frames[start:]))
    if frames and is_own(frames[0]):
        frames = list(itertools.dropwhile(lambda f: (f.file, f.function) not in _CALLERS, frames))
        frames = list(itertools.dropwhile(is_own, frames)) or frames[-1:]
    kept = [
        frame
        for own, run in itertools.groupby(frames, is_own)
        for frame in (itertools.islice(run, 1) if own else run)
    ]
    return kept + frames[-1:] if kept and kept[-1] is not frames[-1] else kept


def text_of(walked: Walked) -> str:
    return _format(_of_call(_frames(walked))).encode(errors="backslashreplace").decode()


def _frames(walked: Walked) -> list[Frame]:
    return [Frame(os.fsdecode(file), line, name) for file, line, name in reversed(walked)]


def _format(frames: list[Frame]) -> str:
    if [(frame.file, frame.function) for frame in frames] == [(_CALLERS[0][0], "_call")]:
        return "  (in a built-in function, which has no Python frame)"
    for file in {frame.file for frame in frames}:
        linecache.checkcache(file)
    summaries = [traceback.FrameSummary(*frame) for frame in frames]
    return "".join(traceback.StackSummary.from_list(summaries).format()).rstrip()
