"""Callables: a plan that is looked up once, and pipelines over it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from zrt.analysis.optimize.prune import Signature
from zrt.calls import futures
from zrt.calls.deadline import NEVER, Deadline
from zrt.client.fetches import Builder
from zrt.client.pipeline import run_pipeline
from zrt.client.plan import Plan
from zrt.client.remote_session import RemoteSession
from zrt.client.run import Run
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError, OpError


class SessionCallable:
    """What `Session.make_callable` gives. It takes one value for each feed, in order."""

    def __init__(
        self,
        session: object,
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

    def _start(self, run: Run, *, in_map: bool = False) -> Future[Any]:
        build = self._build
        return run.submit(lambda ended: build(ended.outcome()), self._session, in_map=in_map)

    def map(
        self,
        items: Iterable[Any],
        *,
        in_flight: int | None = None,
        progress: bool = False,
        timeout: float | None = None,
        return_exceptions: bool = False,
    ) -> Iterator[Any]:
        """Run a step for each item, several at once, and yield the results in order.

        An item is the value of the only feed, or a tuple with one for each. At most `in_flight`
        are taken ahead of the results: by default, two for each process, plus what `concurrency`
        adds. `timeout` is for each step. With `return_exceptions`, a failed step yields its error.
        """
        if in_flight is None:
            plan = self._current_plan(NEVER)
            in_flight = 2 * max(len(plan.processes), 1)
            in_flight += plan.functions.extra_calls if plan.functions else 0
        if not isinstance(in_flight, int) or in_flight < 1:
            raise InvalidArgumentError(f"in_flight must be 1 or more, not {in_flight!r}.")
        is_single = len(self._signature.feeds) == 1

        def start(item: Any) -> Future[Any]:
            if not is_single and not isinstance(item, Iterable):
                raise InvalidArgumentError(
                    f"An item must hold a value for each feed, not be one {type(item).__name__}."
                )
            values = [item] if is_single else list(item)
            return self._start(self._prepare(values, timeout), in_map=True)

        return run_pipeline(
            start, items, in_flight, progress=progress, return_exceptions=return_exceptions
        )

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
