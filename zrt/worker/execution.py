"""One step on one worker: its transfers, its end, and what it tells the client."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from zrt.framework import dtypes, errors
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.framework.graph import Node
from zrt.kernels.context import Context, Scope, StepAbortedError
from zrt.kernels.invoke import node_error
from zrt.kernels.python import keeps_state
from zrt.protocol import messages, serialization
from zrt.protocol.assignment import Assignment
from zrt.protocol.messages import Header, PayloadKind, Span
from zrt.transport.endpoint import Endpoint, TransferStats
from zrt.transport.shm import memory
from zrt.worker import output
from zrt.worker.abort_enforcer import AbortEnforcer
from zrt.worker.compile.markers import DEAD
from zrt.worker.compile.program import Program
from zrt.worker.frames import Frame, Iterations
from zrt.worker.pipeline import Pipeline
from zrt.worker.scheduler import Scheduler

MAX_SPANS = 1_000_000
_PENDING_NODES_NAMED = 8
_ABSENT = object()


class Host(Protocol):
    """What a step needs of its worker."""

    endpoint: Endpoint
    scheduler: Scheduler
    abort_enforcer: AbortEnforcer

    def retire(self, step: int, *, failed: bool) -> None: ...


class Execution:
    def __init__(
        self, host: Host, header: Header, assignment: Assignment, program: Program, scope: Scope
    ) -> None:
        self.header = header
        self.context = Context(scope)
        self.lock = threading.Lock()
        self._host = host
        self.role = assignment.role
        self.place: tuple[Pipeline, int] | None = None  # among the steps of a `map`
        self._assignment = assignment
        self._program = program
        self._over = False
        self._arrived: dict[tuple[int, Iterations], Any] = {}
        self._expected: dict[tuple[int, Iterations], tuple[Node, Callable[[Any], None]]] = {}
        self._threads: set[int] = set()
        self._spans: list[Span] = []

    def start(self, feeds: Sequence[Any]) -> None:
        Frame(self, self._program.main, (), self._succeed).start(feeds)

    def schedule(self, node: Node | None, work: Callable[[], None]) -> None:
        self._host.scheduler.submit(partial(self._attempt, node, work))

    def may_block(self) -> None:
        output.redirect(self._print)
        self._host.scheduler.enter_blocking()

    def wait_for_turn(self, node: Node) -> None:
        scope = self.context.scope
        if self.place and node.op == "PyFunc" and keeps_state(node.attrs["token"], scope):
            pipeline, index = self.place
            pipeline.wait_for_turn(index, id(node), self.context)

    def pass_turn(self, node: Node) -> None:
        if self.place:
            pipeline, index = self.place
            pipeline.mark_passed(index, id(node))

    def has_waited(self) -> None:
        """Code that held the GIL, or a stopped worker, goes on before the abort can be read."""
        deadline, is_local = self.header.deadline, self._host.endpoint.is_local
        if deadline and deadline + messages.LINGER_SECONDS < time.monotonic():
            if is_local(self.header.reply_to):
                self.context.abort()
            self.context.check()

    def _attempt(self, node: Node | None, work: Callable[[], None]) -> None:
        if self._over:
            return
        thread = threading.get_ident()
        self._threads.add(thread)
        try:
            work()
        except StepAbortedError:
            pass
        except BaseException as error:
            self.fail(self._explain(error, node))
        finally:
            self._threads.discard(thread)
            output.restore()

    def _explain(self, error: BaseException, node: Node | None) -> errors.OpError:
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        node = self._program.module.node_at(frames) or node
        if isinstance(error, MemoryError) and (refusal := memory.last_refusal()):
            error = errors.ResourceExhaustedError(refusal)
        elif isinstance(error.__context__, MemoryError) and (refusal := memory.last_refusal()):
            error = errors.ResourceExhaustedError(f"{refusal}\n{error}")
        return node_error(node or Node("results", "fetch", device=self.role.task), error)

    # Transfers

    def send(self, node: Node, iterations: Iterations, value: Any) -> None:
        self.context.check()
        tensors: Sequence[Array] = ()
        if value is DEAD or not node.inputs:
            kind = PayloadKind.DEAD if value is DEAD else PayloadKind.SIGNAL
        elif getattr(value, "dtype", dtypes.VARIANT).names:
            kind, tensors = PayloadKind.OBJECT, serialization.pack(value)
        else:
            kind, tensors = PayloadKind.TENSOR, (value,)
        attrs, header, assignment = node.attrs, self.header, self._assignment
        endpoint, peers = self._host.endpoint, assignment.peers
        message = messages.Deliver(header, attrs["edge"], iterations, kind)
        if not header.traced:
            addresses = [peers[task] for task in attrs["to"]]
            endpoint.send(
                addresses, message, tensors, tag=header.step, compress=assignment.compress
            )
            return
        for is_local in (True, False):  # The two routes are recorded apart.
            if tasks := [
                task for task in attrs["to"] if endpoint.is_local(peers[task]) is is_local
            ]:
                began, addresses = time.time_ns(), [peers[task] for task in tasks]
                stats = endpoint.send(
                    addresses, message, tensors, tag=header.step, compress=assignment.compress
                )
                names = [attrs["source"]] * len(tensors)
                self._record_transfers(names, ", ".join(tasks), began, stats)

    def deliver(self, message: messages.Deliver, tensors: list[Array]) -> None:
        kind = message.kind
        if kind is PayloadKind.TENSOR:
            value: Any = tensors[0]
        elif kind is PayloadKind.OBJECT:
            value = serialization.unpack(tensors)
        else:
            value = DEAD if kind is PayloadKind.DEAD else None
        key = message.edge, message.iterations
        with self.lock:
            waiter = self._expected.pop(key, None)
            if waiter is None:
                self._arrived[key] = value
                return
        self._attempt(waiter[0], partial(waiter[1], value))

    def expect(self, node: Node, iterations: Iterations, then: Callable[[Any], None]) -> None:
        key = node.attrs["edge"], iterations
        with self.lock:
            value = self._arrived.pop(key, _ABSENT)
            if value is _ABSENT:
                if not self._over:
                    self._expected[key] = node, then
                return
        # Through the queue, or a loop whose inputs have all arrived would recurse.
        self.schedule(node, partial(then, value))

    # The end

    def _succeed(self, results: list[Any]) -> None:
        header, assignment, endpoint = self.header, self._assignment, self._host.endpoint
        role = self.role
        output.restore()
        with self.lock:  # so that an abort is answered after the results, or instead of them
            if self._over:
                return
            if role.reports or header.traced:
                began = time.time_ns()
                report = messages.Succeeded(header.step, role.task)
                stats = endpoint.send(
                    header.reply_to,
                    report,
                    results,
                    tag=header.step,
                    settle=True,
                    compress=assignment.compress,
                )
            self._over = True
        if header.traced:
            names = list(map(str, assignment.graph.main.results))
            self._record_transfers(names, "client", began, stats)
            endpoint.send(header.reply_to, messages.Traced(header.step, role.task, self._spans))
        self._host.retire(header.step, failed=False)

    def fail(self, error: errors.OpError) -> None:
        output.restore()
        if self.halt():
            error = errors.from_code(
                error.code, error.message + output.recent_warnings(), error.node
            )
            failure = Failure.of(error)
            report = messages.Failed(self.header.step, self.role.task, failure)
            self._host.endpoint.send(self.header.reply_to, report)
            self._host.retire(self.header.step, failed=True)

    def halt(self) -> bool:
        """Stop the step. False if it had ended already."""
        with self.lock:
            was_running, self._over = not self._over, True
            self._arrived.clear()
            self._expected.clear()
        self.context.abort()
        if was_running and self._threads:
            self._host.abort_enforcer.watch(self._threads)
        return was_running

    def pending(self) -> tuple[str, ...]:
        """The nodes that are running now, and the tensors that the step waits for."""
        stacks = sys._current_frames()
        del stacks[threading.get_ident()]  # a cycle, which would keep every thread's tensors
        running = [
            self._program.module.node_at(traceback.walk_stack(stacks[thread]))
            for thread in list(self._threads)
            if thread in stacks
        ]
        with self.lock:
            awaited = [node.attrs for node, _ in self._expected.values()]
        names = [f"running {node.describe()}" for node in running if node]
        names += [f"waiting for '{attrs['source']}' from {attrs['from']}" for attrs in awaited]
        return tuple(names[:_PENDING_NODES_NAMED])

    # What the user sees

    def _print(self, to_stderr: bool, text: str) -> None:
        message = messages.Printed(self.header.step, to_stderr, text.encode(errors="replace"))
        self._host.endpoint.send(self.header.reply_to, message)

    def record(self, node: Node, start: int, end: int) -> None:
        if len(self._spans) < MAX_SPANS:
            thread = threading.get_native_id()
            self._spans.append(Span(node.name, node.op, node.device, start, end, thread))

    def _record_transfers(
        self, names: list[str], to: str, start: int, stats: Sequence[TransferStats]
    ) -> None:
        end, task, thread = time.time_ns(), self.role.task, threading.get_native_id()
        for name, sent in zip(names, stats, strict=True):
            if len(self._spans) < MAX_SPANS:
                how = to, sent.nbytes, sent.route, sent.copies
                self._spans.append(Span(name, "_Send", task, start, end, thread, *how))
