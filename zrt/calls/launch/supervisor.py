"""Looking after interpreters: starting them, ending calls that run on, and stopping them.

All of it goes by their journals and by signals, so it works while user code holds their GIL. A
worker has a supervisor, and so has the client of a local executor.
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
from typing import Any

from zrt.calls import journal, protocol
from zrt.calls.journal import Journal
from zrt.calls.launch import programs
from zrt.calls.launch.template import Template
from zrt.calls.limits import grace_seconds
from zrt.framework import errors, interrupts
from zrt.transport.endpoint import Address

TASK_INTERPRETER = "zrt.calls.interpreter.main"

_CHECK_SECONDS = 0.02
_SLOW_CHECK_SECONDS = 0.1
_STUCK_SECONDS = 0.05  # a call that outlasts its interrupt by this much will not end soon
_STACK_SECONDS = 3.0
_KILL_SECONDS = 1.0  # from the interrupt of a call whose time is up, to the kill


_SIGNALS = {"terminate": signal.SIGTERM, "kill": signal.SIGKILL}


@dataclasses.dataclass(eq=False)
class _Interpreter:
    address: Address
    journal: Journal
    runs_tasks: bool
    pid: int = 0
    forbidden: int = 0  # how many `Forbid`s it has been sent
    stop: protocol.Stop | None = None
    programs: list[programs.Program] = dataclasses.field(default_factory=list)  # to end with it
    why_killed: str = ""

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]


class Supervisor:
    """`send` takes an address and a message. `after` calls a function that many seconds later."""

    def __init__(
        self,
        template: Template,
        send: Callable[[Address, Any], object],
        after: Callable[[float, Callable[[], None]], None],
    ) -> None:
        self._template = template
        self._send = send
        self._after = after
        self._grace = grace_seconds()
        self._changed = threading.Condition()
        self._all: dict[Address, _Interpreter] = {}

    def launch(self, message: protocol.Launch, main: str, settings: bytes = b"") -> None:
        """`main` names the module that the interpreter runs, which gets `settings`."""
        address, tell = message.address, partial(self._send, message.master)

        def ready(pid: int) -> None:
            interpreter.pid = pid
            tell(protocol.Launched(address, pid))
            if interpreter.stop:
                self._send(address, protocol.StopInterpreter(address))
            elif not message.runs_tasks:
                self._send(address, protocol.Wake())  # connect now, and not at its close

        def ended(cause: str) -> None:
            with self._changed:
                del self._all[address]
                batch = interpreter.journal.fields[journal.BATCH]
                last = interpreter.journal.progress(address, batch, running=False)
                interpreter.journal.close()
                self._changed.notify_all()
            programs.kill(interpreter.programs)
            tell(protocol.Gone(address, interpreter.why_killed + cause, last))

        try:
            with self._changed:
                interpreter = _Interpreter(address, Journal(), message.runs_tasks)
                descriptor = interpreter.journal.file.fileno()
                self._template.start(interpreter.name, main, settings, descriptor, ready, ended)
                self._all[address] = interpreter
        except OSError as error:
            tell(protocol.Gone(address, f"could not be started: {error}."))

    def recall(self, message: protocol.Recall) -> None:
        with self._changed:
            if (interpreter := self._all.get(message.address)) is None:
                return
            interpreter.journal.publish(journal.STOP, message.batch)
            progress = interpreter.journal.progress(message.address, message.batch, running=True)
        self._send(message.reply_to, progress)

    def give_stack(self, message: protocol.AskStack) -> None:
        def give(pid: int) -> None:
            from zrt.calls.status.stacks import stack_or_reason

            stack = protocol.Stack(message.number, stack_or_reason(pid, _STACK_SECONDS))
            with contextlib.suppress(errors.OpError):
                self._send(message.reply_to, stack)

        interpreter = self._all.get(message.address)
        interrupts.start_thread("zrt-stack", give, interpreter.pid if interpreter else 0)

    def interrupt(self, message: protocol.Interrupt) -> None:
        with self._changed:
            if (interpreter := self._all.get(message.address)) is None:
                return
            if not interpreter.runs_tasks:
                interpreter.forbidden += 1
                forbid = protocol.Forbid(message.call, interpreter.forbidden)
                self._send(interpreter.address, forbid)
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
            start = self._grace if fields[journal.HAS_STATE] else 0
            if is_running and age >= start and not interpreter.runs_tasks:
                self._signal_call(interpreter, message.call)
            if not is_running:
                is_running = _is_stopped(interpreter.pid)
            # An actor is not interrupted, since later calls would find its state half changed.
            limit = start if interpreter.runs_tasks else max(start + _KILL_SECONDS, self._grace)
            if is_running and age >= limit:
                self._kill(interpreter, f"ignored an abort for {age:.0f} s")
        if (
            is_running != told
            and not interpreter.runs_tasks
            and (not is_running or age >= _STUCK_SECONDS)
        ):
            told = is_running
            state = protocol.CallState(message.owner, message.address, message.call, told)
            self._send(message.reply_to, state)
        # The call may be about to begin, before its interpreter has read of the abort.
        if is_running or may_begin or age < _STUCK_SECONDS:
            if may_begin and not is_running:
                since = time.monotonic()
            pause = _CHECK_SECONDS if age < _KILL_SECONDS else _SLOW_CHECK_SECONDS
            self._after(pause, partial(self._check_call, message, number, since, told))

    def stop(self, message: protocol.StopInterpreter) -> None:
        with self._changed:
            interpreter = self._all.get(message.address)
            if interpreter is None or (interpreter.stop and message.how == "close"):
                return
            interpreter.stop = message.how
            if interpreter.pid and message.how != "close":
                interpreter.programs += programs.started_by(interpreter.pid)
            if message.how in _SIGNALS:
                self._template.signal(interpreter.name, _SIGNALS[message.how])
            elif interpreter.pid:
                self._send(interpreter.address, message)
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
                self._template.signal(interpreter.name, signal.SIGCONT)
            is_aborted = interpreter.stop != "close"
            has_nothing_to_save = is_aborted or (call and not fields[journal.HAS_STATE])
            if age >= (min(_KILL_SECONDS, self._grace) if has_nothing_to_save else self._grace):
                self._kill(interpreter, f"did not end within {age:.0f} s of its owner's close")
        self._after(_SLOW_CHECK_SECONDS, partial(self._check_stop, interpreter, since))

    def stop_all(self, timeout: float) -> None:
        for address in list(self._all):
            self.stop(protocol.StopInterpreter(address))
        with self._changed:
            self._changed.wait_for(lambda: not self._all, timeout)
        self._template.stop()

    def pids(self) -> list[int]:
        return [interpreter.pid for interpreter in list(self._all.values()) if interpreter.pid]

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
        self._template.signal(interpreter.name, journal.INTERRUPT_SIGNAL)

    def _kill(self, interpreter: _Interpreter, why: str) -> None:
        interpreter.why_killed = interpreter.why_killed or f"{why}, so it "
        interpreter.programs += programs.started_by(interpreter.pid) if interpreter.pid else []
        self._template.signal(interpreter.name, signal.SIGKILL)


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False


def _resident_bytes(pid: int) -> int:
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0
