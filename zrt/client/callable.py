"""Callables: a plan that is looked up once, and pipelines over it."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from zrt.analysis.optimize.prune import Signature
from zrt.client import futures
from zrt.client.fetches import Builder
from zrt.client.plan import Plan
from zrt.client.remote_session import RemoteSession
from zrt.client.run import Run
from zrt.connection.deadline import NEVER, Deadline
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError, OpError
from zrt.protocol import messages

if TYPE_CHECKING:
    from zrt.client.session import Session


class SessionCallable:
    """What `Session.make_callable` gives. It takes one value for each feed, in order."""

    def __init__(
        self,
        session: Session,
        remote: RemoteSession,
        signature: Signature,
        build: Builder,
        timeout: float | None,
    ) -> None:
        self._session = session
        self._remote = remote
        self._signature = signature
        self._build = build
        self._timeout = timeout
        self._plan: Plan | None = remote.plan(signature, Deadline.after(timeout))

    def __call__(self, *values: Any, timeout: float | None = None) -> Any:
        return self._build(self._prepare(values, timeout).wait())

    def submit(self, *values: Any, timeout: float | None = None) -> Future[Any]:
        """Start a step and give its future, whose `cancel()` stops it."""
        try:
            run = self._prepare(values, timeout)
        except OpError as error:
            return futures.failed(error)
        return self._start(run)

    def _start(self, run: Run) -> Future[Any]:
        build = self._build
        return run.submit(lambda ended: build(ended.outcome()), self._session)

    def map(
        self,
        items: Iterable[Any],
        *,
        in_flight: int | None = None,
        progress: bool = False,
        timeout: float | None = None,
    ) -> Iterator[Any]:
        """Run a step for each item, several at once, and yield the results in order.

        An item is the value of the only feed, or a tuple with one for each. At most `in_flight`
        are taken ahead of the results: by default, two for each worker. `timeout` is for each step.
        """
        if in_flight is None:
            in_flight = 2 * max(len(self._current_plan(NEVER).roles), 1)
        if not isinstance(in_flight, int) or in_flight < 1:
            raise InvalidArgumentError(f"in_flight must be 1 or more, not {in_flight!r}.")
        is_single = len(self._signature.feeds) == 1
        numbering = _Numbering()

        def start(item: Any) -> Future[Any]:
            if not is_single and not isinstance(item, Iterable):
                raise InvalidArgumentError(
                    f"An item must hold a value for each feed, not be one {type(item).__name__}."
                )
            values = [item] if is_single else list(item)
            return self._start(numbering.assign(self._prepare(values, timeout)))

        results = run_pipeline(start, iter(items), in_flight, numbering.end)
        if not progress:
            return results
        from tqdm.auto import tqdm

        return iter(tqdm(results, total=len(items) if isinstance(items, Sized) else None))

    def release(self) -> None:
        """Free the plan now, rather than with the session. Steps in flight go on."""
        self._plan = None
        self._remote.forget(self._signature)

    def _current_plan(self, deadline: Deadline) -> Plan:
        plan = self._plan
        if plan is None or self._remote.closed:
            state = "has been released" if plan is None else "belongs to a closed session"
            raise FailedPreconditionError(f"This callable {state}.")
        if plan.is_stale():
            plan = self._plan = self._remote.plan(self._signature, deadline)
        return plan

    def _prepare(
        self, values: Sequence[Any], timeout: float | None, *, borrow: bool = False
    ) -> Run:
        feeds = self._signature.feeds
        if len(values) != len(feeds):
            raise InvalidArgumentError(
                f"This callable takes {len(feeds)} values ({', '.join(feeds)}), not {len(values)}."
            )
        deadline = Deadline.after(self._timeout if timeout is None else timeout)
        return Run(self._current_plan(deadline), values, deadline, borrow=borrow)


def call_read_only(function: SessionCallable, values: Sequence[Any]) -> list[Any]:
    """One step's flat results. Large ones are read-only views of their workers' memory."""
    return function._prepare(values, None, borrow=True).wait()


class _Numbering:
    """Tells the workers the order of a `map`'s steps. A new plan starts a new count."""

    def __init__(self) -> None:
        self._plan: Plan | None = None
        self._number = self._count = 0

    def assign(self, run: Run) -> Run:
        if run.plan is not self._plan:
            self.end()
            self._plan, self._number, self._count = run.plan, run.plan.connection.new_id(), 0
        run.pipeline = self._number, self._count
        self._count += 1
        return run

    def end(self) -> None:
        plan = self._plan
        if plan is not None and plan.connection.failure is None:
            with contextlib.suppress(OpError):
                message = messages.EndPipeline(plan.number, self._number)
                plan.connection.endpoint.send(plan.addresses, message)


def run_pipeline(
    start: Callable[[Any], Future[Any]],
    items: Iterator[Any],
    in_flight: int,
    end: Callable[[], None],
) -> Iterator[Any]:
    started: collections.deque[Future[Any]] = collections.deque()

    def take_first() -> Any:
        result = started[0].result()
        started.popleft()
        return result

    try:
        while True:
            try:
                started.append(start(next(items)))
            except StopIteration:
                break
            except Exception as error:  # it belongs after the results of the earlier items
                started.append(futures.failed(error))
                break
            while started and (len(started) >= in_flight or started[0].done()):
                yield take_first()
        while started:
            yield take_first()
    finally:
        for future in started:
            future.cancel()
        end()
