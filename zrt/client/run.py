"""One step, seen from the client: the I/O round the step's state machine.

A step that succeeds only counts its reports. The machine is built at the first other event.
"""

from __future__ import annotations

import contextlib
import math
import queue
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from zrt.calls import futures, surroundings
from zrt.calls.deadline import Deadline
from zrt.calls.protocol import Surroundings
from zrt.client import step as machine
from zrt.client.feeds import Feed
from zrt.client.plan import Plan, Starts
from zrt.framework import errors, interrupts
from zrt.framework.devices import INTERPRETER
from zrt.framework.interrupts import SIGNAL_CHECK_SECONDS
from zrt.protocol import messages
from zrt.protocol.messages import Span
from zrt.transport.endpoint import Address, Envelope, TransferStats
from zrt.values import exceptions, payloads
from zrt.values import packing as pickled
from zrt.values.payloads import Packed

MAX_STEPS_IN_FLIGHT = 10_000
CLIENT = "client"


class Run:
    """Run it once, with `wait` or with `submit`.

    With `borrow`, large results are read-only views of the workers' own memory.
    """

    _step: machine.Step | None = None
    _over = _ordered = False
    _surroundings: Surroundings | None = None
    _error: errors.OpError | None = None
    _on_end: Callable[[bool], object] | None = None

    def __init__(
        self,
        plan: Plan,
        values: Iterable[Any],
        deadline: Deadline,
        *,
        traced: bool = False,
        borrow: bool = False,
    ) -> None:
        """`values` has one for each of the plan's feeds."""
        self.plan = plan
        self.session = plan.session
        self.wake_at = deadline.at or math.inf
        self._connection = connection = plan.connection
        self._values = list(map(Feed.convert, plan.feeds, values))
        self._deadline = deadline
        self._traced = traced
        self._borrow = borrow
        self._id = connection.new_id()
        self._lock = interrupts.RLock()
        self._results: dict[str, Envelope] = {}
        self._reply_to = connection.address
        self.spans: list[Span] = []

    def outcome(self) -> list[Any]:
        """The results of an ended run, or its error. Any copying is done here, by the caller."""
        if self._error is not None:
            try:
                raise exceptions.with_own_class(self._error)
            finally:
                self._error = None  # or its traceback would form a cycle with this run
        plan = self.plan
        results: list[Any] = [None] * len(plan.signature.fetches)
        while self._results:
            task, envelope = self._results.popitem()
            tensors = envelope.open(private=not self._borrow)
            if counts := envelope.message.counts:
                tensors = [self._unpack(value) for value in payloads.unflatten(tensors, counts)]
            if task == plan.sole_source:
                results = tensors
                continue
            for index, tensor in zip(plan.roles[task].fetches, tensors, strict=True):
                results[index] = tensor
        return results

    def _unpack(self, value: Any) -> Any:
        if type(value) is not Packed:
            return value
        try:
            return pickled.unpack(value.tensors, is_private=not self._borrow)
        except Exception as error:
            raise exceptions.describe("Unpickling a result raised", error) from error

    def submit(
        self, finish: Callable[[Run], Any], owner: object, *, in_map: bool = False
    ) -> Future[Any]:
        """Start the step. Its future stays pending until the end, so that `cancel()` can stop it.

        `owner` is only held, so that the session outlives the step.
        """
        future: futures.Future[Any] = futures.Future(partial(_cancel, weakref.ref(self)))

        if (functions := self.plan.functions) is not None:
            self._ordered = in_map or not functions.may_wait

        def produce(owner: object = owner) -> Any:
            return finish(self)

        def on_end(failed: bool) -> None:
            if failed or not self._is_quick_to_open():
                future.resolve_soon(produce, failed=failed)
            else:
                future.resolve_now(produce)

        try:
            self._start(on_end)
        except errors.UnavailableError as error:  # a death goes to the future, however early
            return futures.failed(error)
        return future

    def _is_quick_to_open(self) -> bool:
        """Whether there are results, and all are small and need no unpickling."""
        if self._traced or not self._results:
            return False
        return all(one.is_small() and not one.message.counts for one in self._results.values())

    def _start(self, on_end: Callable[[bool], object]) -> None:
        """Leave the step to the connection's thread. `on_end` is told whether it failed."""
        self._on_end = on_end
        try:
            self._send_feeds()
            if self.wake_at != math.inf:
                self._connection.wake_by(self.wake_at)
        except BaseException:
            self._give_up()
            raise

    def wait(self) -> list[Any]:
        """Start the step and see it through."""
        connection = self._connection
        if not connection.direct_inbox_lock.acquire(blocking=False):
            return self._wait_for_thread()
        try:
            direct_inbox = connection.direct_inbox
            self._reply_to = direct_inbox.address
            self._send_feeds()
            while not self._over:
                nap = SIGNAL_CHECK_SECONDS
                if is_timed := self.wake_at != math.inf:
                    nap = min(max(self.wake_at - time.monotonic(), 0), nap)
                if (envelope := direct_inbox.receive(nap, spin=True)) is not None:
                    connection.dispatch(envelope)
                if is_timed and time.monotonic() >= self.wake_at:
                    self.on_tick()
            with self._lock:  # another thread may have ended it, and still be at it
                pass
        except BaseException:
            self._give_up()
            raise
        finally:
            connection.direct_inbox_lock.release()
        return self.outcome()

    def _wait_for_thread(self) -> list[Any]:
        ended: queue.SimpleQueue[bool] = queue.SimpleQueue()
        try:
            self._start(ended.put)
            interrupts.take(ended)
        except BaseException:
            self._give_up()
            raise
        return self.outcome()

    def _send_feeds(self) -> None:
        connection, plan, values = self._connection, self.plan, self._values
        self._values = []
        if len(connection.steps) >= MAX_STEPS_IN_FLIGHT:
            raise errors.ResourceExhaustedError(
                f"{MAX_STEPS_IN_FLIGHT:,} steps are in flight already. Wait for some, or use map()."
            )
        # Listed before the check, so that a death is either seen here or reported to this run.
        connection.steps[self._id] = self
        if connection.failure is not None or connection.deaths:
            connection.check(plan.addresses)
        if not plan.roles:
            self._handle(machine.Succeeded(CLIENT))
        if plan.functions is None:
            self._send_starts(plan.starts, values)
            return
        interpreters = plan.interpreters
        if (current := surroundings.current(interpreters.is_near)) is not plan.surroundings:
            self._surroundings = current
        if not plan.is_used:
            interpreters.with_state.update(plan.functions.with_state)
            if plan.functions.with_state:
                connection.endpoint.send(
                    connection.master, messages.UsePlan(self.session, plan.number)
                )
            plan.is_used = True
        if self._ordered or (interpreters.ordered_steps and not plan.functions.may_wait):
            with interpreters.submitting:
                self._ordered = True
                interpreters.ordered_steps.add(self._id)
                self._send_starts(plan.ordered_starts, values)
        else:
            self._send_starts(plan.starts, values)

    def _send_starts(self, starts: Starts, values: list[Any]) -> None:
        plan, endpoint = self.plan, self._connection.endpoint
        header = messages.Header(
            self._id,
            plan.number,
            self._reply_to,
            self._deadline.at,
            self._traced,
            self._ordered,
            self._surroundings,
        )
        for addresses, feeds in starts:
            tensors = values if len(feeds) == len(values) else [values[index] for index in feeds]
            counts: tuple[int, ...] = ()
            if plan.feeds_objects:
                tensors, counts = payloads.flatten(tensors)
            start = messages.Start(header, feeds, counts)
            is_plain = len(addresses) == 1 and not self._traced
            if is_plain and endpoint.send_small(addresses[0], start, tensors):
                continue
            began = time.time_ns()
            stats = endpoint.send(addresses, start, tensors, tag=self._id, compress=plan.compress)
            if self._traced:
                self._record_feeds(addresses, start, began, payloads.merge_stats(stats, counts))

    def _record_feeds(
        self, to: list[Address], start: messages.Start, began: int, stats: Sequence[TransferStats]
    ) -> None:
        tasks = [task for task, role in self.plan.roles.items() if role.address in to]
        names = ", ".join(dict.fromkeys(task.removesuffix(INTERPRETER) for task in tasks))
        for at, (index, sent) in enumerate(zip(start.feeds, stats, strict=True)):
            was_packed = bool(start.counts and start.counts[at])  # which copied it
            how = names, sent.nbytes, sent.route, max(sent.copies, was_packed)
            name = self.plan.signature.feeds[index]
            self.spans.append(Span(name, "_Send", CLIENT, began, time.time_ns(), 0, *how))

    def _give_up(self) -> None:
        """Undo the step after an exception, which may have come at any point."""
        connection = self._connection
        with interrupts.deferred():
            self._over, self._on_end, self.wake_at = True, None, math.inf
            self._discard_results()
            self.plan.interpreters.ordered_steps.discard(self._id)
            if connection.steps.pop(self._id, None) and connection.failure is None:
                workers = tuple(self.plan.addresses)
                with contextlib.suppress(errors.OpError):
                    connection.endpoint.send(workers, messages.Abort(self._id, None))
                    connection.endpoint.send(connection.master, messages.Suspect(workers))
                    self.plan.interpreters.interrupt(workers, self._id)
                connection.endpoint.cancel_sends(self._id)

    def _discard_results(self) -> None:
        envelopes, self._results = self._results, {}
        for envelope in envelopes.values():
            envelope.discard()

    # What the connection calls

    def on_report(self, envelope: Envelope) -> None:
        report = envelope.message
        if type(report) is messages.Succeeded:
            with self._lock:
                if self._over:
                    envelope.discard()
                    return
                self._results[report.task] = envelope
                if self._traced:  # it is over only once its spans have come
                    return
                if self._step is not None:
                    self._handle(machine.Succeeded(report.task))
                elif len(self._results) == len(self.plan.reporters):
                    self._end(None)
        elif isinstance(report, messages.Failed):
            event = machine.Died if report.is_root else machine.Failed
            self._handle(event(report.task, report.failure.as_error()))
        elif isinstance(report, messages.Halted):
            self._handle(machine.Halted(report.task, report.pending))
        elif isinstance(report, messages.Traced):
            self.spans += report.spans
            self._handle(machine.Succeeded(report.task))

    def on_death(self, worker: Address, cause: str) -> None:
        for task, role in self.plan.roles.items():
            if role.address == worker:
                self._handle(machine.Died(task, errors.UnavailableError(cause)))

    def on_tick(self) -> None:
        self._handle(machine.Tick())

    def abandon(self, error: errors.OpError) -> None:
        self._handle(machine.Abandoned(error))

    def _handle(self, event: machine.Event) -> None:
        with self._lock:
            if self._over:
                return
            step = self._step = self._step or self._build_machine()
            instructions = step.handle(event, time.monotonic())
            self.wake_at = step.wake_at
            for instruction in instructions:
                if isinstance(instruction, machine.Reply):
                    self._end(instruction.error)
                elif self._connection.failure is None:
                    self._instruct(instruction)

    def _build_machine(self) -> machine.Step:
        plan, (deadline, timeout) = self.plan, self._deadline
        if self._traced:
            return machine.Step(plan.roles, plan.roles, deadline, timeout)
        done = self._results.keys()
        return machine.Step(plan.roles.keys() - done, plan.reporters - done, deadline, timeout)

    def _instruct(self, instruction: machine.Abort | machine.Suspect) -> None:
        connection = self._connection
        workers = tuple(self.plan.roles[task].address for task in instruction.workers)
        if isinstance(instruction, machine.Suspect):
            connection.endpoint.send(connection.master, messages.Suspect(workers))
            # If they wake up, they must not keep results for this step.
            connection.endpoint.send(workers, messages.Abort(self._id, None))
            return
        if instruction.wants_answer:
            connection.endpoint.send(workers, messages.Abort(self._id, self._reply_to))
            connection.wake_by(self.wake_at)
        else:
            connection.endpoint.send(workers, messages.Abort(self._id, None))
        self.plan.interpreters.interrupt(workers, self._id)

    def _end(self, error: errors.OpError | None) -> None:
        connection = self._connection
        self._over, self.wake_at = True, math.inf
        connection.steps.pop(self._id, None)
        on_end, self._on_end = self._on_end, None
        if self._ordered:
            self.plan.interpreters.ordered_steps.discard(self._id)
        if self._surroundings is not None and error is None:
            self.plan.surroundings = self._surroundings
        if error is not None:
            self._error = error
            self._discard_results()
            connection.endpoint.cancel_sends(self._id)
            if self._reply_to != connection.address:
                connection.endpoint.send(self._reply_to, messages.Wake())
        if on_end is not None:
            on_end(error is not None)


def _cancel(run: weakref.ref[Run]) -> None:
    if (live := run()) is not None:
        live.abandon(errors.CancelledError("The run was cancelled."))
