"""One step on one worker: its transfers, its end, and what it tells the client."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from zrt.calls import recent_warnings
from zrt.calls.protocol import Surroundings
from zrt.framework import dtypes, errors
from zrt.framework.devices import INTERPRETER
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.framework.graph import Node
from zrt.framework.interrupts import Interrupted
from zrt.kernels.context import Context, Scope, StepAbortedError
from zrt.kernels.invoke import node_error
from zrt.kernels.native.region import native_note
from zrt.protocol import messages
from zrt.protocol.assignment import Assignment
from zrt.protocol.messages import Header, PayloadKind, Span
from zrt.transport.endpoint import Endpoint, TransferStats
from zrt.transport.shm import memory
from zrt.values import payloads, serialization
from zrt.values.payloads import Packed
from zrt.worker.abort_enforcer import AbortEnforcer
from zrt.worker.compile.markers import DEAD
from zrt.worker.compile.program import Program
from zrt.worker.frames import Frame, Iterations
from zrt.worker.scheduler import Scheduler

MAX_SPANS = 1_000_000
_PENDING_NODES_NAMED = 8
_ABSENT = object()
_TENSOR = PayloadKind.TENSOR  # an enum's members are slow to look up


class Host(Protocol):
    """What a step needs of its process."""

    endpoint: Endpoint
    scheduler: Scheduler
    abort_enforcer: AbortEnforcer

    def retire(self, step: int, *, failed: bool) -> None: ...

    def call(
        self, execution: Execution, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]
    ) -> None: ...


class Execution:
    error: errors.OpError | None = None  # if it failed here

    def __init__(
        self, host: Host, header: Header, assignment: Assignment, program: Program, scope: Scope
    ) -> None:
        self.header = header
        self.context = Context(scope)
        self.lock = threading.Lock()
        self._host = host
        self.role = assignment.role
        self.surroundings: Surroundings | None = None
        self.assignment = assignment
        self._program = program
        self._over = False
        self._arrived: dict[tuple[int, Iterations], Any] = {}
        self._expected: dict[tuple[int, Iterations], tuple[Node, Callable[[Any], None]]] = {}
        self._threads: set[int] = set()
        self._spans: list[Span] = []
        self._calls: dict[str, tuple[Node, int]] = {}  # the functions running, and since when

    def start(self, feeds: Sequence[Any]) -> None:
        Frame(self, self._program.main, (), self._succeed).start(feeds)

    def schedule(self, node: Node | None, work: Callable[[], None]) -> None:
        self._host.scheduler.submit(partial(self.attempt, node, work))

    def may_block(self) -> None:
        self._host.scheduler.enter_blocking()

    def call(self, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]) -> None:
        self._host.call(self, node, inputs, then)

    def begin_call(self, node: Node) -> None:
        self._calls[node.name] = node, time.time_ns()

    def end_call(self, node: Node) -> None:
        _, began = self._calls.pop(node.name)
        if self.header.traced:
            self.record(node, began, time.time_ns())

    def check_deadline(self) -> None:
        """Code that held the GIL, or a stopped worker, goes on before the abort can be read."""
        deadline = self.header.deadline
        is_late = deadline and deadline + messages.LINGER_SECONDS < time.monotonic()
        if is_late and self._host.endpoint.is_local(self.header.reply_to):
            self.context.abort()
        self.context.check()

    def attempt(self, node: Node | None, work: Callable[[], None]) -> None:
        if self._over:
            return
        thread = threading.get_ident()
        self._threads.add(thread)
        try:
            work()
        except StepAbortedError:
            pass
        except Interrupted:  # its abort is on the way, if it has not come yet
            self.context.abort()
        except BaseException as error:
            self.fail(self._explain(error, node))
        finally:
            self._threads.discard(thread)
            if self.context.aborted:
                self._host.abort_enforcer.settle()

    def _explain(self, error: BaseException, node: Node | None) -> errors.OpError:
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        node = self._program.module.node_at(frames) or node
        if isinstance(error, MemoryError) and (refusal := memory.last_refusal()):
            error = errors.ResourceExhaustedError(refusal)
        elif isinstance(error.__context__, MemoryError) and (refusal := memory.last_refusal()):
            error = errors.ResourceExhaustedError(f"{refusal}\n{error}")
        explained = node_error(node or Node("results", "fetch", device=self.role.task), error)
        explained.raised = getattr(error, "raised", None)
        return explained

    # Transfers

    def send(self, node: Node, value: Any, iterations: Iterations = ()) -> None:
        if self.context.aborted:
            raise StepAbortedError
        tensors: Sequence[Array] = ()
        if value is DEAD or not node.inputs:
            kind = PayloadKind.DEAD if value is DEAD else PayloadKind.SIGNAL
        elif type(value) is Packed:
            kind, tensors = PayloadKind.PACKED, value.tensors
        elif getattr(value, "dtype", dtypes.VARIANT).names:
            kind, tensors = PayloadKind.VARIANT, serialization.pack(value)
        else:
            kind, tensors = _TENSOR, (value,)
        attrs, header, assignment = node.attrs, self.header, self.assignment
        endpoint, peers, to = self._host.endpoint, assignment.peers, attrs["to"]
        message = messages.Deliver(header, attrs["edge"], iterations, kind)
        if not header.traced:
            if len(to) > 1 or not endpoint.send_small(peers[to[0]], message, tensors):
                addresses = [peers[task] for task in to]
                endpoint.send(
                    addresses, message, tensors, tag=header.step, compress=assignment.compress
                )
            return
        for is_local in (True, False):  # The two routes are recorded apart.
            if tasks := [task for task in to if endpoint.is_local(peers[task]) is is_local]:
                began, addresses = time.time_ns(), [peers[task] for task in tasks]
                stats = endpoint.send(
                    addresses, message, tensors, tag=header.step, compress=assignment.compress
                )
                if tensors:
                    merged = payloads.merge_stats(stats, [len(tensors)])
                    self._record_transfers([attrs["source"]], ", ".join(tasks), began, merged)

    def deliver(self, message: messages.Deliver, tensors: list[Array]) -> None:
        kind, key = message.kind, (message.edge, message.iterations)
        if kind is _TENSOR:
            self._arrive(key, tensors[0])
        elif kind is PayloadKind.PACKED:
            self._arrive(key, Packed(tensors))
        elif kind is PayloadKind.VARIANT:  # it may be slow to unpickle, and the inbox must not wait
            self.schedule(None, lambda: self._arrive(key, serialization.unpack(tensors)))
        else:
            self._arrive(key, DEAD if kind is PayloadKind.DEAD else None)

    def _arrive(self, key: tuple[int, Iterations], value: Any) -> None:
        with self.lock:
            waiter = self._expected.pop(key, None)
            if waiter is None:
                self._arrived[key] = value
                return
        self.attempt(waiter[0], partial(waiter[1], value))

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
        header = self.header
        with self.lock:  # so that an abort is answered after the results, or instead of them
            if self._over:
                return
            if self.role.reports or header.traced:
                self._report(results)
            self._over = True
        self._host.retire(header.step, failed=False)

    def _report(self, results: list[Any]) -> None:
        header, endpoint, task = self.header, self._host.endpoint, self.role.task
        counts: tuple[int, ...] = ()
        if Packed in map(type, results):
            results, counts = payloads.flatten(results)
        report = messages.Succeeded(header.step, task, counts)
        if not header.traced and endpoint.send_small(header.reply_to, report, results):
            return
        began, compress = time.time_ns(), self.assignment.compress
        stats = endpoint.send(
            header.reply_to, report, results, tag=header.step, settle=True, compress=compress
        )
        if header.traced:
            names = list(map(str, self.assignment.graph.main.results))
            self._record_transfers(names, "client", began, payloads.merge_stats(stats, counts))
            endpoint.send(header.reply_to, messages.Traced(header.step, task, self._spans))

    def fail(self, error: errors.OpError, *, is_root: bool = False) -> None:
        """With `is_root`, not even an UnavailableError waits for the news of a death."""
        if self.halt():
            self.error = error.reworded(error.message)  # without its frames
            failure = Failure.of(error.reworded(error.message + recent_warnings.paragraph()))
            report = messages.Failed(self.header.step, self.role.task, failure, is_root)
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
        names = [f"running {node.describe()}" for node in self.running()] + self.awaited()
        return tuple(names[:_PENDING_NODES_NAMED])

    def awaited(self) -> list[str]:
        with self.lock:
            awaited = [node.attrs for node in self._awaited()]
        return [f"waiting for '{attrs['source']}' from {attrs['from']}" for attrs in awaited]

    def running(self) -> list[Node]:
        stacks = sys._current_frames()
        del stacks[threading.get_ident()]  # a cycle, which would keep every thread's tensors
        running = [
            self._program.module.node_at(traceback.walk_stack(stacks[thread]))
            for thread in list(self._threads)
            if thread in stacks
        ]
        return [*filter(None, running), *(node for node, _ in list(self._calls.values()))]

    def _awaited(self) -> Iterable[Node]:
        return [node for node, _ in self._expected.values()]

    # What the user sees

    def record(self, node: Node, start: int, end: int) -> None:
        if len(self._spans) < MAX_SPANS:
            thread, device = threading.get_native_id(), node.device.removesuffix(INTERPRETER)
            note = native_note(node)
            self._spans.append(Span(node.name, node.op, device, start, end, thread, note=note))

    def _record_transfers(
        self, names: list[str], to: str, start: int, stats: Sequence[TransferStats]
    ) -> None:
        end, thread = time.time_ns(), threading.get_native_id()
        task, to = self.role.task.removesuffix(INTERPRETER), to.replace(INTERPRETER, "")
        for name, sent in zip(names, stats, strict=True):
            if len(self._spans) < MAX_SPANS:
                how = to, sent.nbytes, sent.route, sent.copies
                self._spans.append(Span(name, "_Send", task, start, end, thread, *how))
