"""The plans and steps of one process. Workers and interpreters both build on this."""

from __future__ import annotations

import abc
import collections
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zrt.calls.protocol import Surroundings
from zrt.calls.timers import Timers
from zrt.framework import errors
from zrt.framework.collector import collector_paused
from zrt.framework.cpus import usable_cpus
from zrt.framework.failure import Failure
from zrt.framework.graph import Body, Node
from zrt.kernels.context import Scope
from zrt.kernels.invoke import node_error
from zrt.protocol import messages
from zrt.protocol.assignment import Assignment
from zrt.transport.endpoint import Endpoint, Envelope
from zrt.values import payloads, serialization
from zrt.worker.abort_enforcer import AbortEnforcer
from zrt.worker.compile.program import Program
from zrt.worker.execution import Execution
from zrt.worker.line import Line, LineExecution, line_of
from zrt.worker.scheduler import Scheduler

# Peers go on sending until they too hear of an abort. Their tensors must not restart the step.
_FAILED_STEPS_REMEMBERED = 16_384
_MIN_RUNNING_TASKS = 8
_NAMES_IN_A_STEP = 3


@dataclass
class Plan:
    scope: Scope
    assignment: Assignment | None = None
    programs: dict[bool, Program] = field(default_factory=dict)  # by whether they trace
    line: Line | None = None  # of the program that does not trace
    name: str = ""  # of its steps here
    may_spin: bool = False
    surroundings: Surroundings | None = None  # the client's, when it last sent them


class StepService(abc.ABC):
    def __init__(self, endpoint: Endpoint, name: str, task: str, message_type: Any) -> None:
        self.endpoint = endpoint
        self._task = task
        self._inbox = endpoint.inbox(name, message_type)
        self.address = self._inbox.address
        self._cpus = usable_cpus()
        self._may_spin = False  # as the latest step's plan says
        max_running = max(_MIN_RUNNING_TASKS, 2 * self._cpus)
        self.scheduler = Scheduler(self._receive, _prepare_thread, max_running)
        self.timers = Timers()
        self.abort_enforcer = AbortEnforcer(self.timers)
        self._plans: dict[int, Plan] = {}
        self._steps: dict[int, Execution] = {}
        self._failed: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._handlers: dict[type, Callable[[Any, Envelope], None]] = {
            messages.Start: self._start,
            messages.Deliver: self._deliver,
            messages.Abort: self._abort,
            messages.Register: self._register,
            messages.ReleasePlan: self._release_plan,
        }

    @abc.abstractmethod
    def scope_of(self, message: messages.Register) -> Scope:
        """What the plan's steps share."""

    @abc.abstractmethod
    def call(
        self, execution: Execution, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]
    ) -> None:
        """Have a PyFunc node's function called, without waiting for it."""

    def announce(self, execution: Execution) -> None:  # noqa: B027
        """A step is about to start whose calls must keep their place among those of others."""

    def on_begin(self, step: int, plan: Plan) -> None:  # noqa: B027
        pass

    def pending(self, execution: Execution) -> tuple[str, ...]:
        return execution.pending()

    def _receive(self, timeout: float | None, spin: bool) -> None:
        inbox, spin = self._inbox, spin and self._may_spin
        envelope = (
            inbox.take() if timeout is None and not spin else inbox.receive(timeout, spin=spin)
        )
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

    def _answer(
        self,
        request: messages.Request,
        body: messages.Load | messages.Observed | None = None,
        failure: Failure | None = None,
    ) -> None:
        answer = messages.Answer(request.call, self.address, body, failure)
        self.endpoint.send(request.reply_to, answer)

    # Steps

    def _start(self, message: messages.Start, envelope: Envelope) -> None:
        execution = self._execution(message.header)
        if execution is not None and (values := self._open(envelope, execution)) is not None:
            if message.counts:
                values = payloads.unflatten(values, message.counts)
            wanted = execution.role.feeds
            if wanted != message.feeds:
                values = [values[message.feeds.index(index)] for index in wanted]
            if message.header.ordered:
                self.announce(execution)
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
        if plan is None or (assignment := plan.assignment) is None:
            self._refuse(header, errors.CancelledError("The step's session was closed."))
            return None
        # A worker that was held up must not begin a step that its client has reported as late.
        deadline = header.deadline
        if deadline and deadline < time.monotonic() and self.endpoint.is_local(header.reply_to):
            self.retire(header.step, failed=True)
            return None
        if plan.line is not None and not header.traced:
            execution = LineExecution(self, header, assignment, plan.programs[False], plan.scope)
            execution.follow(plan.line)
        else:
            if header.traced not in plan.programs:
                plan.programs[header.traced] = Program(assignment.graph, traced=header.traced)
            program = plan.programs[header.traced]
            execution = Execution(self, header, assignment, program, plan.scope)
        if (new := header.surroundings) is not None and (
            plan.surroundings is None or new.version > plan.surroundings.version
        ):
            plan.surroundings = new
        execution.surroundings = new or plan.surroundings
        self._steps[header.step] = execution
        self._may_spin = plan.may_spin
        self.on_begin(header.step, plan)
        if not (execution.role.waits_for_start or (header.ordered and assignment.setup)):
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
        self._steps.pop(step, None)

    def _abort(self, message: messages.Abort, _: Envelope) -> None:
        execution = self._steps.get(message.step)
        pending: tuple[str, ...] = ()
        if execution is not None:
            pending = self.pending(execution)
            execution.halt()
        self.retire(message.step, failed=True)
        if message.reply_to is None:
            self.endpoint.cancel_sends(message.step)
        else:
            self.endpoint.send(message.reply_to, messages.Halted(message.step, self._task, pending))

    # Plans

    def _register(self, message: messages.Register, envelope: Envelope) -> None:
        plan = self._plans[message.call] = Plan(self.scope_of(message))
        try:
            tensors = envelope.open()
        except errors.OpError as error:
            self._answer(message, failure=Failure.of(error))
            return

        @collector_paused()
        def install() -> None:
            try:
                assignment: Assignment = serialization.unpack(tensors)[self.address]
                plan.programs[False] = Program(assignment.graph)
                plan.line = line_of(plan.programs[False].main)
                # Unless each process and the client has a core, polling takes one from real work.
                near = filter(self.endpoint.is_local, {self.address, *assignment.peers.values()})
                plan.may_spin = len(list(near)) < self._cpus
                plan.name, plan.assignment = _name_of(assignment.graph.main), assignment
            except Exception as error:
                where = Node("plan", "code generation", device=self._task)
                self._answer(message, failure=Failure.of(node_error(where, error)))
            else:
                self._answer(message)

        self.scheduler.submit(install)

    def _release_plan(self, message: messages.ReleasePlan, _: Envelope) -> None:
        self._plans.pop(message.plan, None)


def _name_of(body: Body) -> str:
    """By what it gives."""
    names = [str(result) for result in body.results]
    names += [node.attrs["source"] for node in body.nodes.values() if node.op == "_Send"]
    names = [name.removesuffix(":0") for name in names] or list(body.nodes)[-1:]
    return (
        f"step for {', '.join(names[:_NAMES_IN_A_STEP])}{', ...' * (len(names) > _NAMES_IN_A_STEP)}"
    )


def _prepare_thread() -> None:
    np.seterr(all="ignore")
