"""A worker: the state that its steps share, and its interpreters."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from zrt.calls import protocol
from zrt.calls.launch.supervisor import TASK_INTERPRETER, Supervisor
from zrt.calls.launch.template import Template
from zrt.calls.launch.visible_gpus import visible_gpus
from zrt.calls.limits import INTERPRETERS_STOP_SECONDS, STARTER_VARIABLE
from zrt.calls.status.file import CANCELLED, DONE, FAILED, SUBMITTED
from zrt.calls.status.process import ProcessStatus
from zrt.framework import errors, interrupts
from zrt.framework.graph import Node
from zrt.kernels.context import ResourceKey, Scope, Store
from zrt.protocol import messages
from zrt.transport.endpoint import Endpoint, Envelope
from zrt.transport.shm import memory
from zrt.transport.shm.meminfo import resident_memory
from zrt.worker import output
from zrt.worker.execution import Execution
from zrt.worker.kept_values import KeptValues
from zrt.worker.printing import Printer
from zrt.worker.replicas import ReplicaCalls
from zrt.worker.steps import Plan, StepService

_NODES_NAMED = 4
_SESSION_INTERPRETER = "zrt.interpreter.main"


class _Session(NamedTuple):
    scope: Scope
    replicas: ReplicaCalls
    printer: Printer


class Worker(StepService):
    def __init__(
        self, endpoint: Endpoint, name: str, task: str, template: Template, settings: bytes
    ) -> None:
        """`settings` are for the sessions' interpreters."""
        super().__init__(endpoint, name, task, messages.ToWorker)
        self._name = name
        self.status = ProcessStatus("worker", str(endpoint.folder), task)
        self.status.describe = self._running_nodes
        self._step_names: dict[int, str] = {}
        self._shared = Store()
        self._sessions: dict[int, _Session] = {}
        self._lost_by_session: dict[int, dict[ResourceKey, str]] = {}
        self._interpreters = own = Supervisor(template, endpoint.send, self.timers.after)
        self._session_settings = settings
        self._kept = KeptValues(endpoint)
        self._handlers |= {
            messages.Describe: self._describe,
            messages.Observe: self._start_observing,
            messages.Reset: self._reset,
            messages.DropContainer: self._drop_container,
            messages.CloseSession: self._close_session,
            messages.MarkLost: self._mark_lost,
            messages.Stop: self._stop,
            messages.Succeeded: self._replica_report,
            messages.Failed: self._replica_report,
            messages.Gone: self._replica_gone,
            protocol.CallState: self._replica_state,
            protocol.Launch: self._launch,
            protocol.StopInterpreter: lambda message, _: own.stop(message),
            protocol.Interrupt: lambda message, _: own.interrupt(message),
            protocol.Recall: lambda message, _: own.recall(message),
            protocol.AskStack: lambda message, _: own.give_stack(message),
            protocol.Keep: self._kept.keep,
            protocol.Push: self._kept.push,
            protocol.DropValues: self._kept.drop,
        }

    def serve(self) -> NoReturn:
        output.remember_warnings()
        self.scheduler.run()

    def _launch(self, message: protocol.Launch, _: Envelope) -> None:
        if message.runs_tasks:
            self._interpreters.launch(message, TASK_INTERPRETER, self.address.encode())
        else:
            self._interpreters.launch(message, _SESSION_INTERPRETER, self._session_settings)

    # Functions with replicas

    def call(
        self, execution: Execution, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]
    ) -> None:
        if (session := self._sessions.get(execution.assignment.session)) is None:
            raise errors.CancelledError("The step's session was closed.")
        session.replicas.add(execution, node, inputs, then)

    def retire(self, step: int, *, failed: bool) -> None:
        execution = self._steps.get(step) if failed else None
        super().retire(step, failed=failed)
        if (name := self._step_names.pop(step, None)) is not None:
            error = execution.error if execution else None
            self.status.counts[name][FAILED if error else CANCELLED if failed else DONE] += 1
            self.status.end(step, 1, error is not None)
            if error is not None:
                self.status.add_failure(name, -1, error.message)
        if execution and (session := self._sessions.get(execution.assignment.session)):
            session.replicas.abort(execution)

    def _replica_report(self, message: messages.Succeeded, envelope: Envelope) -> None:
        for session in list(self._sessions.values()):
            session.replicas.on_report(message.step, envelope)

    def _replica_state(self, message: protocol.CallState, _: Envelope) -> None:
        if not message.stuck and (session := self._sessions.get(message.owner)):
            session.replicas.finish(message.call)

    def _replica_gone(self, message: messages.Gone, _: Envelope) -> None:
        if session := self._sessions.get(message.owner):
            session.replicas.on_death(message.address, message.cause)

    # Sessions

    def scope_of(self, message: messages.Register) -> Scope:
        number, isolated = message.session, message.isolated
        if number not in self._sessions:
            printer = Printer(self.endpoint, self._name, message.reply_to)
            shared = Store() if isolated else self._shared
            scope = Scope(shared, Store(), memory, None, printer.write, message.recovers)
            lost = self._lost_by_session.pop(number, {})
            for store in (scope.session, scope.cluster) if isolated else (scope.session,):
                store.lost.update(lost)
            replicas = ReplicaCalls(self.endpoint, self.address, number)
            self._sessions[number] = _Session(scope, replicas, printer)
        return self._sessions[number].scope

    def _close_session(self, message: messages.CloseSession, _: Envelope | None = None) -> None:
        self._lost_by_session.pop(message.session, None)
        self._kept.drop_owner(message.session)
        session = self._sessions.pop(message.session, None)
        if session is None:
            return
        self._plans = {
            key: plan for key, plan in self._plans.items() if plan.scope is not session.scope
        }
        for execution in list(self._steps.values()):
            if execution.context.scope is session.scope:
                execution.fail(errors.CancelledError("The step's session was closed."))
        session.printer.close()
        session.scope.session.clear()
        if session.scope.cluster is not self._shared:
            session.scope.cluster.clear()

    # The worker as a whole

    def _describe(self, message: messages.Describe, _: Envelope) -> None:
        scopes = [session.scope for session in self._sessions.values()]
        stores = {self._shared, *(s.cluster for s in scopes), *(s.session for s in scopes)}
        counts = len(self._steps), len(self._plans), sum(map(len, stores)) + len(self._kept)
        sizes = sum(memory.usage()), resident_memory()
        follows = socket.gethostname() if os.environ.get(STARTER_VARIABLE) else ""
        loads, values = self._interpreters.describe(), self._kept.usage()
        load = messages.Load(*counts, *sizes, loads, visible_gpus(), follows, values)
        self._answer(message, load)

    def on_begin(self, step: int, plan: Plan) -> None:
        counts = self.status.counts[plan.name]
        counts[SUBMITTED] += 1
        self._step_names[step] = plan.name
        self.status.begin(step, plan.name, counts[SUBMITTED] - 1)

    def _running_nodes(self) -> list[str]:
        steps = list(self._steps.values())[:_NODES_NAMED]
        nodes = [node for step in steps for node in step.running()]
        names = [node.name + f" ({node.op})" * (node.op not in node.name) for node in nodes]
        names = names or [text for step in steps for text in step.awaited()]
        return list(dict.fromkeys(names))[:_NODES_NAMED]

    def _start_observing(self, message: messages.Observe, _: Envelope) -> None:
        interrupts.start_thread("zrt-observe", self._observe, message)

    def _observe(self, message: messages.Observe) -> None:
        from zrt.worker.observing import observe

        with contextlib.suppress(errors.OpError):
            self._answer(message, observe(message, [os.getpid(), *self._interpreters.pids()]))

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
            self._interpreters.stop_all(INTERPRETERS_STOP_SECONDS)
            self.endpoint.close()
            sys.stdout.flush()
        finally:
            os._exit(0)
