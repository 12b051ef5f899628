"""A worker's interpreters: starting them, ending calls that run on, and stopping them.

All of it goes by their journals and by signals, so it works while user code holds their GIL.
"""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from zrt.calls import journal, protocol
from zrt.calls.journal import Journal
from zrt.calls.limits import grace_seconds
from zrt.calls.timers import Timers
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Endpoint

_CHECK_SECONDS = 0.02
_SLOW_CHECK_SECONDS = 0.1
_STUCK_SECONDS = 0.05  # a call that outlasts its interrupt by this much will not end soon
_KILL_SECONDS = 1.0  # from the interrupt of a call whose time is up, to the kill


class Launcher(Protocol):
    def start(
        self,
        name: str,
        runs_tasks: bool,
        journal: int,
        on_ready: Callable[[int], None],
        on_exit: Callable[[str], None],
    ) -> None:
        """Report, from another thread, its id once it is ready, and the cause of its end."""

    def signal(self, name: str, number: int) -> None: ...

    def stop(self) -> None: ...


@dataclasses.dataclass(eq=False)
class _Interpreter:
    address: Address
    journal: Journal
    runs_tasks: bool
    pid: int = 0
    forbidden: int = 0  # how many `Forbid`s it has been sent
    is_stopping: bool = False
    why_killed: str = ""

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]


class Interpreters:
    def __init__(self, endpoint: Endpoint, launcher: Launcher, timers: Timers) -> None:
        self._endpoint = endpoint
        self._launcher = launcher
        self._timers = timers
        self._grace = grace_seconds()
        self._changed = threading.Condition()
        self._all: dict[Address, _Interpreter] = {}

    def launch(self, message: protocol.Launch) -> None:
        address, tell = message.address, partial(self._endpoint.send, message.master)

        def ready(pid: int) -> None:
            interpreter.pid = pid
            tell(protocol.Launched(address, pid))
            if interpreter.is_stopping:
                self._endpoint.send(address, protocol.StopInterpreter(address))
            elif not message.runs_tasks:
                self._endpoint.send(address, messages.Wake())  # connect now, and not at its close

        def ended(cause: str) -> None:
            with self._changed:
                del self._all[address]
                batch = interpreter.journal.fields[journal.BATCH]
                last = protocol.Finished(0, address, batch, interpreter.journal.outcomes(batch))
                interpreter.journal.close()
                self._changed.notify_all()
            tell(messages.Gone(address, interpreter.why_killed + cause, last))

        try:
            with self._changed:
                interpreter = _Interpreter(address, Journal(), message.runs_tasks)
                descriptor = interpreter.journal.file.fileno()
                self._launcher.start(interpreter.name, message.runs_tasks, descriptor, ready, ended)
                self._all[address] = interpreter
        except OSError as error:
            tell(messages.Gone(address, f"could not be started: {error}."))

    def recall(self, message: protocol.Recall) -> None:
        with self._changed:
            if (interpreter := self._all.get(message.address)) is None:
                return
            interpreter.journal.publish(journal.STOP, message.batch)
            outcomes = interpreter.journal.outcomes(message.batch)
        progress = message.owner, message.address, message.batch, outcomes
        self._endpoint.send(message.reply_to, protocol.Finished(*progress, running=True))

    def interrupt(self, message: protocol.Interrupt) -> None:
        with self._changed:
            if (interpreter := self._all.get(message.address)) is None:
                return
            if not interpreter.runs_tasks:
                interpreter.forbidden += 1
                forbid = protocol.Forbid(message.call, interpreter.forbidden)
                self._endpoint.send(interpreter.address, forbid)
            number = interpreter.forbidden
        self._check_call(message, number, time.monotonic(), None)

    def _check_call(
        self, message: protocol.Interrupt, number: int, since: float, told: bool | None
    ) -> None:
        """Follow one aborted call to its end. `told` is whether its owner thinks it stuck."""
        with self._changed:
            if (interpreter := self._all.get(message.address)) is None:
                return
            fields, age = interpreter.journal.fields, time.monotonic() - since
            may_begin = fields[journal.FORBIDDEN] < number  # read first, or a call could slip by
            is_running = fields[journal.CALL] == message.call
            # A call with state may finish, which leaves that state whole.
            start = self._grace if fields[journal.HAS_STATE] and not message.urgent else 0
            if is_running and age >= start:
                self._signal_call(interpreter, message.call)
            if not is_running:
                is_running = _is_stopped(interpreter.pid)
            limit = max(start + _KILL_SECONDS, 0 if message.urgent else self._grace)
            if is_running and age >= limit:
                self._kill(interpreter, f"ignored an abort for {age:.0f} s")
        if is_running != told and (not is_running or age >= _STUCK_SECONDS):
            told = is_running
            state = protocol.CallState(message.owner, message.address, message.call, told)
            self._endpoint.send(message.reply_to, state)
        # The call may be about to begin, before its interpreter has read of the abort.
        if is_running or may_begin or age < _STUCK_SECONDS:
            if may_begin and not is_running:
                since = time.monotonic()
            pause = _CHECK_SECONDS if age < _KILL_SECONDS else _SLOW_CHECK_SECONDS
            self._timers.after(pause, partial(self._check_call, message, number, since, told))

    def stop(self, message: protocol.StopInterpreter) -> None:
        with self._changed:
            interpreter = self._all.get(message.address)
            if interpreter is None or interpreter.is_stopping:
                return
            interpreter.is_stopping = True
            if interpreter.pid:
                self._endpoint.send(interpreter.address, message)
        self._check_stop(interpreter, time.monotonic())

    def _check_stop(self, interpreter: _Interpreter, since: float) -> None:
        with self._changed:
            if interpreter.address not in self._all:
                return
            fields, age = interpreter.journal.fields, time.monotonic() - since
            if call := fields[journal.CALL]:
                interpreter.journal.publish(journal.STOP, call)
                self._signal_call(interpreter, call)
            if age > _STUCK_SECONDS and _is_stopped(interpreter.pid):
                self._launcher.signal(interpreter.name, signal.SIGCONT)
            has_nothing_to_save = call and not fields[journal.HAS_STATE]
            if age >= (min(_KILL_SECONDS, self._grace) if has_nothing_to_save else self._grace):
                self._kill(interpreter, f"did not end within {age:.0f} s of its owner's close")
        self._timers.after(_SLOW_CHECK_SECONDS, partial(self._check_stop, interpreter, since))

    def stop_all(self, timeout: float) -> None:
        for address in list(self._all):
            self.stop(protocol.StopInterpreter(address))
        with self._changed:
            self._changed.wait_for(lambda: not self._all, timeout)
        self._launcher.stop()

    def describe(self) -> tuple[protocol.InterpreterLoad, ...]:
        with self._changed:
            return tuple(
                protocol.InterpreterLoad(
                    interpreter.address,
                    bool(interpreter.journal.fields[journal.CALL]),
                    interpreter.journal.fields[journal.CALLS],
                    _resident_bytes(interpreter.pid),
                )
                for interpreter in self._all.values()
                if interpreter.pid
            )

    def _signal_call(self, interpreter: _Interpreter, call: int) -> None:
        interpreter.journal.publish(journal.INTERRUPT, call)
        self._launcher.signal(interpreter.name, journal.INTERRUPT_SIGNAL)

    def _kill(self, interpreter: _Interpreter, why: str) -> None:
        interpreter.why_killed = interpreter.why_killed or f"{why}, so it "
        self._launcher.signal(interpreter.name, signal.SIGKILL)


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False


def _resident_bytes(pid: int) -> int:
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0
