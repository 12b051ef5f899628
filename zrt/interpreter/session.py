"""An interpreter that runs its part of one session's steps."""

from __future__ import annotations

import collections
import contextlib
import queue
import textwrap
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NoReturn

from zrt.calls import internals, journal
from zrt.calls.interpreter.process import UserProcess
from zrt.calls.journal import Journal
from zrt.calls.protocol import Forbid, StopInterpreter
from zrt.calls.status import stacks
from zrt.calls.status.file import CANCELLED, DONE, FAILED, SUBMITTED
from zrt.calls.status.process import walk
from zrt.framework import errors
from zrt.framework.graph import Node
from zrt.framework.interrupts import Interrupted
from zrt.interpreter.functions import Functions
from zrt.interpreter.order import Call, CallOrder
from zrt.kernels.context import Scope, Store
from zrt.protocol import messages
from zrt.protocol.assignment import Function
from zrt.transport.endpoint import Endpoint, Envelope
from zrt.transport.shm import memory
from zrt.worker.execution import Execution
from zrt.worker.steps import StepService

_FORBIDDEN_STEPS_REMEMBERED = 16_384


class SessionInterpreter(StepService):
    def __init__(
        self, endpoint: Endpoint, name: str, task: str, process: UserProcess, record: Journal
    ) -> None:
        super().__init__(endpoint, name, task, messages.ToInterpreter)
        self._process = process
        self._journal = record.fields
        self._functions = Functions(process)
        self._order = CallOrder(self.scheduler.submit_to_main)
        self._calling: dict[int, Execution] = {}  # by thread
        self._pools: dict[str, _Threads] = {}
        self._latest: object = None  # the surroundings that the process has taken on
        self._scope = Scope(Store(), Store(), memory)
        self._forbidden: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._handlers[Forbid] = self._forbid
        self._handlers[StopInterpreter] = self._stop
        self._handlers[messages.Wake] = lambda *_: None

    def serve(self) -> NoReturn:
        self.scheduler.run_on_main(partial(self.endpoint.send, self.address, messages.Wake()))

    def scope_of(self, message: messages.Register) -> Scope:
        return self._scope

    def announce(self, execution: Execution) -> None:
        self._order.announce(execution.header.step, execution.assignment.calls)

    def pending(self, execution: Execution) -> tuple[str, ...]:
        """With the stacks of its calls. The worker's interrupt may have come first."""
        frames = internals.frames_of_other_threads()
        calling = [thread for thread, one in list(self._calling.items()) if one is execution]
        step, walked = self._process.interrupted_at
        found = [walked] if step == execution.header.step else []
        found = found or [walk(frames[thread]) for thread in calling if thread in frames]
        texts = filter(None, map(stacks.text_of, found[:1]))
        return *execution.pending(), *(f"at:\n{textwrap.indent(text, '  ')}" for text in texts)

    def retire(self, step: int, *, failed: bool) -> None:
        super().retire(step, failed=failed)
        self._order.retire(step)

    def call(
        self, execution: Execution, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]
    ) -> None:
        token, assignment = node.attrs["token"], execution.assignment
        function = assignment.functions[token]
        if function.concurrency == 1:
            work = partial(self._call_on_main, execution, function, node, inputs, then)
            key: Hashable = assignment.order.get(token)
            self._order.add(execution.header.step, key, partial(execution.attempt, node, work))
            return
        if token not in self._pools:
            self._pools.setdefault(token, _Threads(function.concurrency))
        work = partial(self._call_on_thread, execution, function, node, inputs, then)
        start = partial(self._pools[token].submit, partial(execution.attempt, node, work))
        if self._process.output is None or execution.surroundings is not self._latest:
            self.scheduler.submit_to_main(
                partial(execution.attempt, node, partial(self._prepare, execution, start))
            )
        else:
            start()

    def _prepare(self, execution: Execution, then: Callable[[], None] | None = None) -> None:
        if (setup := execution.assignment.setup) is not None:
            self._process.adopt(setup)
        if execution.surroundings is not self._latest:
            self._functions.follow(execution.surroundings)
        self._process.update(None)  # which raises if the process can make no more calls
        self._latest = execution.surroundings
        if then is not None:
            then()

    def _call_on_main(
        self,
        execution: Execution,
        function: Function,
        node: Node,
        inputs: list[Any],
        then: Callable[[list[Any]], None],
    ) -> None:
        fields, step = self._journal, execution.header.step
        fields[journal.HAS_STATE] = node.attrs["token"] in execution.assignment.stateful
        fields[journal.CALL] = step
        try:
            if step not in self._forbidden:  # its abort is on the way
                self._prepare(execution)
                self._call(execution, function, node, inputs, then, step)
        finally:
            fields[journal.CALL] = 0

    def _call_on_thread(
        self,
        execution: Execution,
        function: Function,
        node: Node,
        inputs: list[Any],
        then: Callable[[list[Any]], None],
    ) -> None:
        threads = {threading.get_ident()}
        has_state = node.attrs["token"] in execution.assignment.stateful
        interrupt = partial(self.abort_enforcer.watch, threads, None if has_state else 0)
        try:
            with execution.context.on_abort(interrupt):
                self._call(execution, function, node, inputs, then, 0)
        finally:
            threads.clear()

    def _call(
        self,
        execution: Execution,
        function: Function,
        node: Node,
        inputs: list[Any],
        then: Callable[[list[Any]], None],
        step: int,
    ) -> None:
        self._journal[journal.CALLS] += 1
        execution.check_deadline()
        execution.begin_call(node)
        status, name, thread = self._process.status, function.name, threading.get_ident()
        counts, ending = status.counts[name], CANCELLED
        counts[SUBMITTED] += 1
        try:
            self._calling[thread] = execution
            status.begin(thread, name, item := counts[SUBMITTED] - 1)
            outputs, ending = self._functions.call(function, node, inputs, step), DONE
        except errors.OpError as error:
            ending = FAILED
            status.add_failure(name, item, error.message)
            raise
        finally:
            counts[ending] += 1
            status.end(thread, 1, ending == FAILED)
            self._calling.pop(thread, None)
        execution.end_call(node)
        execution.check_deadline()
        then(outputs)

    def _forbid(self, message: Forbid, _: Envelope) -> None:
        self._forbidden[message.step] = None
        if len(self._forbidden) > _FORBIDDEN_STEPS_REMEMBERED:
            self._forbidden.popitem(last=False)
        self._journal[journal.FORBIDDEN] = message.number

    def _stop(self, message: StopInterpreter, _: Envelope) -> None:
        for execution in list(self._steps.values()):
            execution.fail(errors.UnavailableError("The step's interpreter was stopped."))
        self._plans.clear()
        end = partial(self._process.end, self._functions.clear, self._inbox.close)
        self.scheduler.submit_to_main(end)


class _Threads:
    """Up to `limit` calls at once. They are daemons, since a stuck one must not hold up the end."""

    def __init__(self, limit: int) -> None:
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._unstarted = threading.Semaphore(limit)
        self._idle = threading.Semaphore(0)

    def submit(self, call: Call) -> None:
        self._calls.put(call)
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._run, name="zrt-call", daemon=True).start()

    def _run(self) -> None:
        while True:
            with contextlib.suppress(Interrupted):  # it came just as its step was leaving
                self._calls.get()()
            self._idle.release()
