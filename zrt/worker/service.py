"""A worker's message handlers, and the sessions, plans and steps that they keep."""

from __future__ import annotations

import collections
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from zrt.framework import errors
from zrt.framework.collector import collector_paused
from zrt.framework.cpus import usable_cpus
from zrt.framework.failure import Failure
from zrt.framework.graph import Node
from zrt.kernels.context import ResourceKey, Scope, Store
from zrt.kernels.invoke import node_error
from zrt.protocol import messages, serialization
from zrt.protocol.assignment import Assignment
from zrt.transport.endpoint import Endpoint, Envelope
from zrt.transport.shm import memory
from zrt.transport.shm.meminfo import resident_memory
from zrt.worker import output
from zrt.worker.abort_enforcer import AbortEnforcer
from zrt.worker.compile.program import Program
from zrt.worker.execution import Execution
from zrt.worker.pipeline import Pipeline
from zrt.worker.scheduler import Scheduler

# Peers go on sending until they too hear of an abort. Their tensors must not restart the step.
_FAILED_STEPS_REMEMBERED = 16_384
_MIN_RUNNING_TASKS = 8


@dataclass
class _Session:
    scope: Scope
    functions: dict[str, bytes]


@dataclass
class _Plan:
    session: _Session
    assignment: Assignment | None = None
    programs: dict[bool, Program] = field(default_factory=dict)  # by whether they trace
    pipelines: dict[int, Pipeline] = field(default_factory=dict)


class Worker:
    def __init__(self, endpoint: Endpoint, name: str, task: str) -> None:
        self.endpoint = endpoint
        self._task = task
        self._inbox = endpoint.inbox(name, messages.ToWorker)
        max_running = max(_MIN_RUNNING_TASKS, 2 * usable_cpus())
        self.scheduler = Scheduler(self._receive, _prepare_thread, max_running)
        self.abort_enforcer = AbortEnforcer()
        self._shared = Store()
        self._sessions: dict[int, _Session] = {}
        self._lost_by_session: dict[int, dict[ResourceKey, str]] = {}
        self._plans: dict[int, _Plan] = {}
        self._steps: dict[int, Execution] = {}
        self._failed: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._handlers: dict[type, Callable[[Any, Envelope], None]] = {
            messages.Start: self._start,
            messages.Deliver: self._deliver,
            messages.Abort: self._abort,
            messages.Register: self._register,
            messages.Describe: self._describe,
            messages.Reset: self._reset,
            messages.DropContainer: self._drop_container,
            messages.ReleasePlan: self._release_plan,
            messages.EndPipeline: self._end_pipeline,
            messages.CloseSession: self._close_session,
            messages.MarkLost: self._mark_lost,
            messages.Stop: self._stop,
        }

    def serve(self, note_stderr: Callable[[str], None]) -> NoReturn:
        output.capture(note_stderr)
        os.register_at_fork(after_in_child=lambda: output.redirect(None))
        self.scheduler.run()

    def _receive(self, timeout: float | None, spin: bool) -> None:
        envelope = self._inbox.receive(timeout, spin=spin)
        if envelope is not None:
            try:
                self._handlers[type(envelope.message)](envelope.message, envelope)
            except Exception as error:
                self._report(envelope.message, error)
            finally:
                envelope.discard()

    def _report(self, message: messages.Message, error: Exception) -> None:
        """A message could not be handled. Whoever waits for its outcome must hear of it."""
        failure = node_error(Node("message", type(message).__name__, device=self._task), error)
        if isinstance(message, messages.Request):
            self._answer(message, failure=Failure.of(failure))
        elif not isinstance(message, messages.Start | messages.Deliver):
            raise error
        elif (execution := self._steps.get(message.header.step)) is not None:
            execution.fail(failure)
        else:
            self._refuse(message.header, failure)

    # Steps

    def _start(self, message: messages.Start, envelope: Envelope) -> None:
        execution = self._execution(message.header)
        if execution is not None and (values := self._open(envelope, execution)) is not None:
            wanted = execution.role.feeds
            if wanted != message.feeds:
                values = [values[message.feeds.index(index)] for index in wanted]
            execution.start(values)

    def _deliver(self, message: messages.Deliver, envelope: Envelope) -> None:
        execution = self._execution(message.header)
        if execution is not None and (values := self._open(envelope, execution)) is not None:
            execution.deliver(message, values)

    def _open(self, envelope: Envelope, execution: Execution) -> list[Any] | None:
        try:
            return envelope.open()
        except errors.OpError as error:
            execution.fail(error)
            return None

    def _execution(self, header: messages.Header) -> Execution | None:
        """The step that a message belongs to, begun if this is its first. None if it is over."""
        execution = self._steps.get(header.step)
        if execution is not None or header.step in self._failed:
            return execution
        plan = self._plans.get(header.plan)
        if plan is None or plan.assignment is None:
            self._refuse(header, errors.CancelledError("The step's session was closed."))
            return None
        # A worker that was held up must not begin a step that its client has reported as late.
        deadline = header.deadline
        if deadline and deadline < time.monotonic() and self.endpoint.is_local(header.reply_to):
            self.retire(header.step, failed=True)
            return None
        if header.traced not in plan.programs:
            plan.programs[header.traced] = Program(plan.assignment.graph, traced=header.traced)
        program, scope = plan.programs[header.traced], plan.session.scope
        execution = Execution(self, header, plan.assignment, program, scope)
        if header.pipeline and plan.assignment.functions:
            number, index = header.pipeline
            execution.place = plan.pipelines.setdefault(number, Pipeline()), index
        self._steps[header.step] = execution
        if not execution.role.waits_for_start:
            execution.start(())
        return execution

    def _refuse(self, header: messages.Header, error: errors.OpError) -> None:
        self.retire(header.step, failed=True)
        report = messages.Failed(header.step, self._task, Failure.of(error))
        self.endpoint.send(header.reply_to, report)

    def retire(self, step: int, *, failed: bool) -> None:
        if failed:
            self._failed[step] = None
            if len(self._failed) > _FAILED_STEPS_REMEMBERED:
                self._failed.popitem(last=False)
        execution = self._steps.pop(step, None)
        if execution is not None and execution.place:
            pipeline, index = execution.place
            pipeline.mark_ended(index)

    def _abort(self, message: messages.Abort, _: Envelope) -> None:
        execution = self._steps.get(message.step)
        pending: tuple[str, ...] = ()
        if execution is not None:
            pending = execution.pending()
            execution.halt()
        self.retire(message.step, failed=True)
        if message.reply_to is None:
            self.endpoint.cancel_sends(message.step)
        else:
            self.endpoint.send(message.reply_to, messages.Halted(message.step, self._task, pending))

    # Plans and sessions

    def _register(self, message: messages.Register, envelope: Envelope) -> None:
        plan = self._plans[message.call] = _Plan(self._session(message.session, message.isolated))
        try:
            tensors = envelope.open()
        except errors.OpError as error:
            self._answer(message, failure=Failure.of(error))
            return

        @collector_paused()
        def install() -> None:
            self.scheduler.enter_blocking()
            try:
                assignment: Assignment = serialization.unpack(tensors)[self._inbox.address]
                plan.session.functions.update(assignment.functions)
                plan.programs[False] = Program(assignment.graph)
                plan.assignment = assignment
            except Exception as error:
                where = Node("plan", "code generation", device=self._task)
                self._answer(message, failure=Failure.of(node_error(where, error)))
            else:
                self._answer(message)

        self.scheduler.submit(install)

    def _session(self, number: int, isolated: bool) -> _Session:
        if number not in self._sessions:
            functions: dict[str, bytes] = {}
            scope = Scope(Store() if isolated else self._shared, Store(), memory, functions)
            lost = self._lost_by_session.pop(number, {})
            for store in (scope.session, scope.cluster) if isolated else (scope.session,):
                store.lost.update(lost)
            self._sessions[number] = _Session(scope, functions)
        return self._sessions[number]

    def _release_plan(self, message: messages.ReleasePlan, _: Envelope) -> None:
        self._plans.pop(message.plan, None)

    def _end_pipeline(self, message: messages.EndPipeline, _: Envelope) -> None:
        if plan := self._plans.get(message.plan):
            plan.pipelines.pop(message.pipeline, None)

    def _close_session(self, message: messages.CloseSession, _: Envelope | None = None) -> None:
        self._lost_by_session.pop(message.session, None)
        session = self._sessions.pop(message.session, None)
        if session is None:
            return
        self._plans = {
            key: plan for key, plan in self._plans.items() if plan.session is not session
        }
        for execution in list(self._steps.values()):
            if execution.context.scope is session.scope:
                execution.fail(errors.CancelledError("The step's session was closed."))
        session.scope.session.clear()
        if session.scope.cluster is not self._shared:
            session.scope.cluster.clear()

    # The worker as a whole

    def _answer(
        self,
        request: messages.Request,
        body: messages.Load | None = None,
        failure: Failure | None = None,
    ) -> None:
        self.endpoint.send(
            request.reply_to, messages.Answer(request.call, self._inbox.address, body, failure)
        )

    def _describe(self, message: messages.Describe, _: Envelope) -> None:
        scopes = [session.scope for session in self._sessions.values()]
        stores = {self._shared, *(s.cluster for s in scopes), *(s.session for s in scopes)}
        counts = len(self._steps), len(self._plans), sum(map(len, stores))
        self._answer(message, messages.Load(*counts, sum(memory.usage()), resident_memory()))

    def _reset(self, message: messages.Reset, _: Envelope) -> None:
        self._shared.clear()
        self._lost_by_session.clear()
        for session in self._sessions.values():
            if session.scope.cluster is self._shared:
                session.scope.session.clear()
        memory.trim()
        self._answer(message)

    def _drop_container(self, message: messages.DropContainer, _: Envelope) -> None:
        self._shared.drop_container(message.container)

    def _mark_lost(self, message: messages.MarkLost, _: Envelope) -> None:
        def marks(keys: tuple[messages.Key, ...]) -> dict[ResourceKey, str]:
            return {ResourceKey(*key): message.cause for key in keys}

        self._shared.lost.update(marks(message.shared))
        self._lost_by_session = {number: marks(keys) for number, keys in message.private.items()}

    def _stop(self, message: messages.Stop, _: Envelope) -> None:
        """Give back all memory that no client holds, since one held block pins its whole file."""
        try:
            for execution in list(self._steps.values()):
                execution.fail(errors.UnavailableError("The cluster was stopped."))
            for number in list(self._sessions):
                self._close_session(messages.CloseSession(number))
            self._shared.clear()
            self.endpoint.close()
            sys.stdout.flush()
        finally:
            os._exit(0)


def _prepare_thread() -> None:
    memory.adopt_process()
    np.seterr(all="ignore")
