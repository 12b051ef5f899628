"""An executor's connection to its cluster: the I/O, the lock and the life round its scheduler."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import math
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from zrt.calls import futures, protocol, surroundings
from zrt.calls.deadline import NEVER, Deadline
from zrt.calls.packer import Packer
from zrt.calls.protocol import InterpreterInfo
from zrt.cluster.local import LocalCluster
from zrt.connection.connection import Connection
from zrt.framework import errors, interrupts
from zrt.framework.dtypes import Array
from zrt.pool.direct import DirectReplies
from zrt.pool.process import Process
from zrt.pool.scheduler import Scheduler
from zrt.pool.tasks import Kept, Result, Task, TaskAbortedError, TaskFuture
from zrt.protocol import messages
from zrt.transport.endpoint import Address, Envelope
from zrt.transport.remote import Undelivered

_in_callback = threading.local()


class Pool:
    """It takes over the connection, and the cluster if that is the executor's own."""

    def __init__(
        self,
        connection: Connection,
        cluster: LocalCluster | None,
        packer: Packer,
        threads: int | None,
        initializer: Callable[[], Task] | None,
        max_tasks: int | None,
    ) -> None:
        self.connection = connection
        self.owner = connection.new_id()
        self.address = connection.address
        self.setup = surroundings.setup_for(
            self.address, is_near=connection.is_near(NEVER), threads=threads
        )
        self.scheduler = Scheduler(self, initializer, max_tasks)
        self.is_shut_down = False
        self.wake_at = math.inf
        self._cluster = cluster
        self._packer = packer
        self._direct = DirectReplies(connection)
        self._pid = os.getpid()
        self._lock = interrupts.RLock()
        self._closing = interrupts.RLock()
        self._is_closed = False
        self._is_gathering = False  # an outcome or a tick is about to bring new tasks in
        self._incoming: collections.deque[Task] = collections.deque()
        self._stopping: set[Address] = set()
        self._kept: weakref.WeakValueDictionary[int, Kept] = weakref.WeakValueDictionary()
        self._fetch_errors: dict[int, errors.OpError] = {}
        self._callbacks: set[object] = set()  # those that are yet to run
        self._waiters: set[queue.SimpleQueue[None]] = set()
        connection.owners[self.owner] = self
        _open.add(self)
        _finish_at_exit()

    @contextlib.contextmanager
    def changing(self) -> Iterator[Scheduler]:
        """Every change to the scheduler is made inside this, which then sends what can be sent."""
        with interrupts.deferred(), self._lock:
            scheduler, incoming = self.scheduler, self._incoming
            for _ in range(len(incoming)):
                scheduler.add(incoming.popleft())
            yield scheduler
            scheduler.dispatch(time.monotonic())
            self._is_gathering = False
            # Looked at again after a process was freed, so that `submit` sees that or is seen.
            while incoming and (scheduler.dispatcher.free or not scheduler.is_sound()):
                for _ in range(len(incoming)):
                    scheduler.add(incoming.popleft())
                scheduler.dispatch(time.monotonic())
            due_by = scheduler.outcome_due_by(time.monotonic())
            self._is_gathering = due_by < math.inf
            self.wake_at = min(scheduler.wake_at(), self._direct.check_at, due_by)
            if self.wake_at < math.inf:
                self.connection.wake_by(self.wake_at)
            self._wake_waiters()

    # For the executor

    def check(self) -> None:
        if self.is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if (failure := self.scheduler.failure or self.connection.failure) is not None:
            raise type(failure)(*failure.args) from failure.__cause__

    def submit(self, task: Task) -> None:
        """While all interpreters are busy or tiny tasks are out, this only queues it."""
        self._incoming.append(task)
        scheduler = self.scheduler
        may_start = scheduler.dispatcher.free and not self._is_gathering
        if may_start or task.actor or task.inputs or not scheduler.is_sound():
            with self.changing():
                pass

    def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        deadline, wake = Deadline.after(timeout), queue.SimpleQueue[None]()
        try:
            self._waiters.add(wake)
            while not condition():
                interrupts.take(wake, deadline.remaining())
        except queue.Empty:
            return False
        finally:
            self._waiters.discard(wake)
        return True

    def _wake_waiters(self) -> None:
        for wake in list(self._waiters):
            wake.put(None)

    def close_actor(self, actor: Process, *, wait: bool) -> None:
        if os.getpid() == self._pid:
            with self.changing():
                actor.is_closing = True
            if wait:
                self.wait_until(lambda: actor not in self.scheduler.processes or self._is_closed)
                self.connection.wait_for_ends([actor.info.address] if actor.info else [])

    def shutdown(self, *, wait: bool, cancel: bool) -> None:
        if os.getpid() != self._pid:
            return
        self.is_shut_down = True
        if cancel:
            self._cancel_waiting()
        if wait and threading.current_thread() is not self.connection.thread:
            self.close()
        elif not self._is_closed:
            interrupts.start_thread("zrt-shutdown", self.close)

    def terminate(self) -> None:
        """End every task, and close."""
        if os.getpid() == self._pid:
            self.is_shut_down = True
            try:
                self._cancel_waiting()
            finally:
                with self.changing() as scheduler:
                    scheduler.fail_all(TaskAbortedError("The executor was stopped."))
                self._disconnect()

    def finish_work(self) -> None:
        with self.changing():
            pass
        is_callback = getattr(_in_callback, "depth", 0)
        self.wait_until(
            lambda: (
                self.scheduler.is_idle()
                and not self._incoming
                and (is_callback or not self._callbacks)
            )
        )

        # A future that `concurrent.futures.wait` is watching is resolved on another thread.
        last: futures.Future[None] = futures.Future()
        last.resolve_soon(lambda: None)
        last.result()

    def close(self) -> None:
        """Finish the work, and fetch the values that futures still stand for."""
        try:
            self.finish_work()
            for kept in list(self._kept.values()):
                with contextlib.suppress(errors.OpError):
                    self.fetch(kept, None)
        except BaseException:
            self.terminate()
            raise
        self._disconnect()

    def _cancel_waiting(self) -> None:
        with self.changing() as scheduler:
            waiting = [
                t.future for t in scheduler.unfinished.values() if t.future and not t.process
            ]
            # The last first, so that each is cancelled rather than failed by its input.
            withdrawn = [future for future in reversed(waiting) if self._withdraw(future)]
        for future in withdrawn:
            future.cancel()

    def _disconnect(self) -> None:
        connection = self.connection
        with self._closing, contextlib.ExitStack() as last:
            with interrupts.deferred(), self._lock:
                if self._is_closed:
                    return
                self._is_closed = True
                last.callback(self._release)
                self.scheduler.fail_all(RuntimeError("cannot schedule new futures after shutdown"))
                self._notify(connection.master, messages.CloseSession(self.owner))
            connection.wait_for_ends([*self.scheduler.by_address, *self._stopping])

    def _release(self) -> None:
        with interrupts.deferred():
            _open.discard(self)
            self.connection.owners.pop(self.owner, None)
            self._packer.clear()
            self._wake_waiters()
            try:
                self.connection.release()
            finally:
                if self._cluster is not None:
                    self._cluster.close()

    # For futures

    def withdraw(self, future: TaskFuture[Any]) -> bool:
        if future.task is None:
            return future.is_withdrawn
        if os.getpid() != self._pid:
            return False
        with self.changing():
            return self._withdraw(future)

    def _withdraw(self, future: TaskFuture[Any]) -> bool:
        task = future.task
        if task is None or task.process is not None:
            return False
        future.is_withdrawn = True
        cancelled = TaskAbortedError("The task needs the value of a future that was cancelled.")
        self.scheduler.end(task, Result(None, cancelled))
        return True

    def abort(self, future: TaskFuture[Any]) -> bool:
        with self.changing() as scheduler:
            if (task := future.task) is not None:
                name = task.function.name
                scheduler.abort(task, TaskAbortedError(f"The task '{name}' was aborted."))
            return task is not None

    def await_directly(self) -> None:
        if len(self.scheduler.unfinished) == 1 and not self._incoming:
            self._direct.wait()

    def fetch(self, kept: Kept, timeout: float | None) -> list[Any]:
        def failure() -> errors.OpError | None:
            death = self.death_of(kept.worker)
            lost = death and errors.UnavailableError(f"The value of a future was lost. {death}")
            closed = self._is_closed and errors.CancelledError("The executor was stopped.")
            return (
                self._fetch_errors.get(kept.id) or lost or self.connection.failure or closed or None
            )

        if kept.fetched is None:
            self._notify(kept.worker, protocol.Push(self.owner, kept.id, self.address))
            if not self.wait_until(lambda: kept.fetched or failure(), timeout):
                raise TimeoutError
        if kept.fetched is None:
            error = failure()
            self._fetch_errors.pop(kept.id, None)
            raise error or errors.UnavailableError("The value of a future could not be fetched.")
        return kept.fetched

    def track(self, callback: Callable[[Any], object]) -> Callable[[Any], object]:
        """So that `shutdown` returns only after the callbacks have run, as the standard's does."""

        def run(future: Any) -> None:
            _in_callback.depth = getattr(_in_callback, "depth", 0) + 1
            try:
                callback(future)
            finally:
                _in_callback.depth -= 1
                self._callbacks.discard(run)
                self._wake_waiters()

        self._callbacks.add(run)
        return run

    # For the scheduler

    def send(self, to: Address, message: Any, tensors: list[Array]) -> None:
        if tensors or type(message) is protocol.RunTasks:
            self.connection.endpoint.send(to, message, tensors)
        else:
            self._notify(to, message)

    def _notify(self, to: Address, message: Any) -> None:
        if self.connection.failure is None:
            with contextlib.suppress(errors.OpError):
                self.connection.endpoint.send(to, message)

    def start(self, process: Process) -> None:
        def on_answer(answer: messages.Answer) -> None:
            with self.changing() as scheduler:
                if answer.failure is not None:
                    scheduler.on_start_failed(process, answer.failure.as_error())
                    return
                assert isinstance(answer.body, messages.Started)
                scheduler.on_started(process, info := answer.body.interpreters[0])
                if (death := self.connection.deaths.pop(info.address, None)) is not None:
                    scheduler.on_gone(info.address, death, None)

        call = self.connection.new_id()
        self.connection.on_answer[call] = on_answer
        request = messages.StartInterpreters(
            call, self.address, self.owner, (process.task,), self.setup
        )
        self._notify(self.connection.master, request)

    def stop(self, info: InterpreterInfo) -> None:
        self._stopping.add(info.address)
        self._notify(self.connection.master, protocol.StopInterpreter(info.address))

    def keep(self, worker: Address, value: int) -> Kept:
        kept = self._kept[value] = Kept(worker, value)
        drop = protocol.DropValues(self.owner, [value])
        weakref.finalize(kept, self._notify, worker, drop).atexit = False
        return kept

    def quick_reply_to(self, task: Task) -> Address | None:
        return self._direct.expect() if task.id and len(self.scheduler.unfinished) == 1 else None

    def death_of(self, worker: Address) -> str | None:
        return self.connection.deaths.get(worker)

    # For the connection

    def on_message(self, envelope: Envelope) -> None:
        message = envelope.message
        if type(message) is protocol.CallState:
            return
        tensors: list[Array] | errors.OpError
        try:
            tensors = envelope.open()
        except errors.OpError as error:
            tensors = error
        with self.changing() as scheduler:
            if type(message) is protocol.Finished:
                scheduler.on_finished(message, tensors)
                if not scheduler.unfinished and not any(p.batch for p in scheduler.processes):
                    self._direct.expect_none()
            elif kept := self._kept.get(message.value):
                if message.failure is not None:
                    self._fetch_errors[kept.id] = message.failure.as_error()
                elif isinstance(tensors, errors.OpError):
                    self._fetch_errors[kept.id] = tensors
                else:
                    kept.fetched = tensors

    def on_gone(self, message: messages.Gone) -> None:
        address = message.address
        with self.changing() as scheduler:
            if address in scheduler.by_address or address in self._stopping:
                self.connection.deaths.pop(address, None)  # nobody else knows of it
                self._stopping.discard(address)
            scheduler.on_gone(address, message.cause, message.progress)

    def on_undelivered(self, notice: Undelivered) -> None:
        with self.changing() as scheduler:
            error = notice.failure.as_error()
            if notice.to == self.address and notice.sender not in scheduler.by_address:
                scheduler.fail_all(error)  # the master or a worker cannot reach this process
            for address in (notice.to, notice.sender):
                scheduler.on_unreachable(address, error.message)

    def on_tick(self) -> None:
        with self._lock:  # a batch that is being sent has no number yet
            self._direct.check(any(process.batch for process in self.scheduler.processes))
        with self.changing() as scheduler:
            scheduler.on_tick(time.monotonic())

    def on_failure(self, error: errors.OpError) -> None:
        with self.changing() as scheduler:
            scheduler.fail_all(error)


_open: set[Pool] = set()
os.register_at_fork(after_in_child=_open.clear)


@functools.cache
def _finish_at_exit() -> None:
    """Pending work is finished while threads can still be started; closing comes after that."""

    def finish_all() -> None:
        was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        for pool in list(_open):
            try:
                pool.terminate() if was_interrupted else pool.finish_work()
            except KeyboardInterrupt:
                was_interrupted = True
                pool.terminate()

    def close_all() -> None:
        for pool in list(_open):
            pool.shutdown(wait=True, cancel=False)

    with contextlib.suppress(RuntimeError):  # the program is exiting already
        threading._register_atexit(finish_all)  # type: ignore[attr-defined]
    atexit.register(close_all)
