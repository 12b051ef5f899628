"""The one queue of calls: which task goes to which process, and what its outcome means.

    add -> waits for its inputs -> waits for a free process -> in a batch -> ended
                                            ^                      |
                                            +-- taken back, retried, or a generator that goes on

If a batch takes long, the tasks that have not started are taken back. If its process dies, the
driver tells how far it got. A task that is aborted takes its process with it, since an interrupt
can leave anything half done.

Events come in as method calls, work goes out through the `Driver`, and time is an argument. The
caller holds a lock, and calls `dispatch` after its events.
"""

from __future__ import annotations

import collections
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from zrt.calls.limits import MAX_INTERPRETERS
from zrt.calls.protocol import Stop
from zrt.calls.scheduling.batching import Batcher
from zrt.calls.scheduling.failures import (
    TaskAbortedError,
    TaskLostError,
    TaskTimeoutError,
    broken_pool_error,
)
from zrt.calls.scheduling.processes import Driver, Processes, nearest
from zrt.calls.scheduling.tasks import PAUSED, Action, Batch, Process, Result, Task
from zrt.calls.scheduling.unfinished import Unfinished
from zrt.framework import errors

_RECALL_SECONDS = 0.02
_DUE_SECONDS = 0.005
_CLOSE_SECONDS = 1.0  # for a generator to reach its next item, once its reader has left
_STACK_SECONDS = 1.0  # for the stack of a task that has timed out
_MAX_FAILED_STARTS = 3
_INPUT_CANCELLED = "The task needs the value of a future that was cancelled."


class Scheduler(Unfinished):
    def __init__(
        self,
        driver: Driver,
        size: int = sys.maxsize,
        initializer: Callable[[], Task] | None = None,
        max_tasks: int | None = None,
        *,
        choose: Callable[[Task, list[Process]], Process] = nearest,
    ) -> None:
        """`size` tasks run at once. `choose` picks one of the free processes for a task."""
        super().__init__(driver, Processes(driver, initializer, choose), size)
        self.batches = 0
        self.is_paused = False  # no batch is sent, while room is made in memory
        self.start_error: BaseException | None = None  # why some place has no process any more
        self.wake_at = math.inf  # when `on_tick` is due
        self.outcome_due_by = math.inf  # when a batch of tiny tasks that is out should have ended
        # Gives the tasks that nobody wants once this one is aborted.
        self.wanted_only_by: Callable[[Task], Iterable[Task]] = lambda _: ()
        # Has the function called later, with the task's stack.
        self.ask_stack: Callable[[Task, Callable[[str], None]], None] | None = None
        self._driver = driver
        self._has_waits = False
        self._instead_of_pausing: BaseException | None = None
        self._max_tasks = max_tasks or math.inf
        self._batcher = Batcher()

    def is_idle(self) -> bool:
        """Whether every task has ended, and every initializer."""
        busy = (p for p in list(self.processes.pool) if p.queue or p.batches)
        return not self.unfinished and (self.failure is not None or not any(busy))

    def needs_tasks(self) -> bool:
        """Whether a new task would start or fail now, rather than at some later event."""
        if self.dispatcher.free or self.failure is not None or self.start_error is not None:
            return True
        return self._has_waits

    def idle_process(self) -> Process | None:
        """The one that a task would get, if nothing else is going on or due."""
        is_busy = self.unfinished or self._has_waits or self.is_paused or self.failure
        if is_busy or self._max_tasks != math.inf:
            return None
        return next(reversed(self.dispatcher.free), None)

    # Tasks

    def add_running(self, process: Process, batch: Batch) -> None:
        """The driver has sent it to the idle process by itself."""
        self.dispatcher.remove(process)
        process.batches.append(batch)
        for task in batch.tasks:
            self.unfinished[task.id], task.process = task, process

    def act(self, task: Task, action: Action) -> bool:
        if task.outcome is not None:
            return action == "cancel" and task.is_cancelled
        if action == "is running" or (action == "cancel" and task.has_begun()):
            return action == "is running" and task.has_begun()
        task.is_cancelled = not task.has_begun()
        what = _INPUT_CANCELLED if task.is_cancelled else f"The task '{task.name}' was aborted."
        if action == "cancel":
            self.end(task, Result(None, TaskAbortedError(what)))
        else:
            self.abort(task, TaskAbortedError(what))
        return True

    def cancel_waiting(self, spares_first: bool = False) -> None:
        """The last first, so that each is cancelled rather than failed by its input.

        As in the standard pool, a task that waits only for its process to start may be spared.
        """
        tasks = list(self.unfinished.values())
        starting = sum(not process.is_ready for process in self.processes.pool) * spares_first
        able = (task for task in tasks if task.is_waiting() and not (task.missing or task.actor))
        spared = set(itertools.islice(able, starting))
        for task in reversed(tasks):
            if task not in spared and not task.ancestors():  # or a running task would fail
                self.act(task, "cancel")

    def abort(self, task: Task, error: BaseException) -> None:
        aborted = [task]
        for task in aborted:
            if task.outcome is None:
                aborted += self.wanted_only_by(task)
                if task.flow is not None and task.flow.home is not None:
                    self.close_generator(task)
                self.end(task, Result(None, error))
        for process in filter(None, {task.process for task in aborted}):
            self._stop_aborted(process)

    def _stop_aborted(self, process: Process) -> None:
        """If it is running a task that has been given its outcome."""
        for batch in process.batches if process in self.processes.all else ():
            if len(batch.tasks) > 1:
                self._recall(process, batch)
            elif batch.tasks[0].outcome is not None and not self._driver.interrupt(process, batch):
                cause = "Its process was ended, because a task that shared it was aborted."
                self.on_gone(process, cause, len(batch.tasks), "abort")
                return

    def fail_all(self, error: BaseException, how: Stop = "abort") -> None:
        self.failure = self.failure or error
        for task in list(self.unfinished.values()):
            self.end(task, Result(None, error))
        self.dispatcher.queues.clear()
        for process in list(self.processes.all):
            self.processes.remove(process, how if process.batches or how != "abort" else "close")

    # Generators. One that has begun stays with its process, and runs whenever it has credit.

    def resume(self, task: Task) -> None:
        flow = task.flow
        if flow and flow.home and flow.is_paused and (flow.is_closing or flow.credit()):
            flow.is_paused = False
            flow.home.queue.appendleft(task)
        elif flow and flow.is_paused and self._instead_of_pausing and not task.ancestors():
            self.abort(task, self._instead_of_pausing)

    def stop_pausing(self, error: BaseException) -> None:
        """From now on, a generator that would wait for the client ends with this error."""
        self._instead_of_pausing, self.gpus.is_ending = error, True
        for process in list(self.processes.all):
            for task in list(process.generators):
                self.resume(task)

    def close_generator(self, task: Task, now: float = math.inf) -> None:
        assert task.flow is not None
        task.flow.is_closing = True
        if (process := task.process) is not None:
            batch = process.batches[0]
            batch.deadline = min(batch.deadline, now + _CLOSE_SECONDS)
        elif task.flow.home is None:
            self.end(task, Result(None))
        self.resume(task)

    # Sending batches

    def dispatch(self, now: float) -> None:
        processes, dispatcher, waits = self.processes, self.dispatcher, self.waits
        if self.is_paused:
            waits.wake_at = math.inf
            self._set_times(now)
            return
        is_plain = len(processes.pool) <= waits.size and not waits.open
        for process in list(processes.all):
            if (process.queue or process.is_closing) and process.is_ready and not process.batches:
                self._serve_own_queue(process, now)
            is_plain = is_plain and not process.generators
        if waits.open:
            waits.drop_ended()
            for process, task in waits.to_run_in_place() if self._max_tasks == math.inf else ():
                self._send(process, task, None, 1, now)
        self._has_waits = not is_plain
        room = math.inf if is_plain else waits.room()
        if self.gpus.holders or self.gpus.queues:
            room = self._dispatch_to_gpus(now)
        while room > 0 and dispatcher.free and (taken := dispatcher.take()) is not None:
            process, task = taken
            if not task.is_waiting():
                dispatcher.release(process)
            elif not self._driver.fits(process, task):
                dispatcher.put_back([task], task.settings.allowed)
                self._replace(process)
            else:
                waiting = dispatcher.queues[task.settings.allowed]
                most = min(1 + len(waiting) // waits.size, self._max_tasks - process.tasks_run)
                self._send(process, task, waiting, most, now)
                room -= 1
        if not (is_plain and waits.wake_at == math.inf) and not waits.adjust(now):
            full = f"All tasks wait for others, on {MAX_INTERPRETERS} extra processes already."
            self._fail_queued(errors.ResourceExhaustedError(full), set())
        if self.start_error is not None:
            able = processes.pool - waits.waiting()
            self._fail_queued(self.start_error, {process.place for process in able})
        self._set_times(now)

    def _dispatch_to_gpus(self, now: float) -> int:
        """Gives the room that is left."""
        gpus, self._has_waits = self.gpus, True
        for process, task in gpus.dispatch(self.waits.room() - gpus.running(), self.start_error):
            self._send(process, task, None, 1, now)
        return self.waits.room() - gpus.running()

    def _serve_own_queue(self, process: Process, now: float) -> None:
        queue = process.queue
        while not process.batches and queue and not (queue[0].missing and not queue[0].outcome):
            task = queue.popleft()
            if task.outcome is None or task in process.generators:
                self._send(process, task, queue, math.inf if task.actor else 1, now)
        if process.is_closing and not queue and not process.batches:
            closed = errors.FailedPreconditionError("The actor is closed.")
            self._lose_actor(process, Result(None, closed))

    def _send(
        self,
        process: Process,
        first: Task,
        waiting: collections.deque[Task] | None,
        most: float,
        now: float,
    ) -> None:
        self.batches += 1
        batch = Batch(self.batches, collections.deque((first,)), now)
        first.process = process
        if waiting and most > 1:
            self._batcher.extend(batch.tasks, waiting, most)
        process.batches.append(batch)
        try:
            self._driver.send(process, batch)
        except errors.OpError as error:
            self.on_outcomes(process, [Result(None, error.with_traceback(None))])
            self.on_batch_end(process, now)
            return
        if self._batcher.is_tiny(first):
            batch.due_by = now + _DUE_SECONDS
        if len(batch.tasks) > 1:
            batch.recall_at = now + _RECALL_SECONDS
        elif first.settings.timeout is not None:
            batch.deadline = (
                now + first.settings.timeout - (first.flow.seconds if first.flow else 0)
            )
        if first.flow is not None:
            first.flow.home = process
            process.generators.add(first)

    # Time

    def _set_times(self, now: float) -> None:
        wake_at, due_by = self.waits.wake_at, math.inf
        for process in self.processes.all:
            for batch in process.batches:
                wake_at = min(wake_at, batch.recall_at, batch.deadline)
                if now < batch.due_by < due_by:
                    due_by = batch.due_by
        self.wake_at, self.outcome_due_by = wake_at, due_by

    def on_tick(self, now: float) -> None:
        for process in list(self.processes.all):
            for batch in list(process.batches):
                if batch.recall_at <= now:
                    self._recall(process, batch)
                if batch.deadline <= now and batch.tasks:
                    batch.deadline, task = math.inf, batch.tasks[0]
                    if self.ask_stack is None or batch.is_late:
                        self._time_out(task, "")
                    else:
                        batch.is_late, batch.deadline = True, now + _STACK_SECONDS
                        self.ask_stack(task, partial(self._time_out, task))

    def _time_out(self, task: Task, stack: str) -> None:
        if task.outcome is None:
            self.abort(task, timeout_error(task, stack))

    def _recall(self, process: Process, batch: Batch) -> None:
        batch.recall_at = math.inf
        self._driver.recall(process, batch)

    # Outcomes, which are those of the process's innermost batch

    def on_outcomes(self, process: Process, outcomes: Sequence[Result], seconds: float = 0) -> None:
        """The next tasks have ended, in `seconds` each."""
        batch = process.batches[-1]
        batch.reported += len(outcomes)
        process.tasks_run += len(outcomes)
        for outcome in outcomes:
            task = batch.tasks.popleft()
            task.process = None
            if task.flow is not None:
                task.flow.seconds += seconds
                if outcome is PAUSED:
                    process.tasks_run -= 1
                    task.flow.is_paused = True  # first, so that a reader sees this or is seen
                    self.resume(task)
                    continue
                process.generators.discard(task)
            if batch.is_late:
                outcome = Result(None, timeout_error(task, ""))
            if task.role == "initialize":
                self._on_initialized(process, outcome)
            elif task.outcome is not None:
                task.drop_call()
            elif type(outcome.error) is not TaskLostError or not self._retry(task):
                self.end(task, outcome)
        if seconds and outcomes:
            self._batcher.note(task, seconds)

    def _on_initialized(self, process: Process, outcome: Result) -> None:
        process.tasks_run = process.failed_starts = 0
        if outcome.error is not None:
            self.fail_all(broken_pool_error(f"The initializer failed. {outcome.error}"))

    def on_last_task(self, process: Process) -> None:
        """The task that is running is the last of its batch that will."""
        if tasks := (batch := process.batches[-1]).tasks:
            current = tasks.popleft()
            self._take_back(process, tasks)
            batch.tasks, batch.recall_at = collections.deque((current,)), math.inf
            self._batcher.note(current, _RECALL_SECONDS)
            self._stop_aborted(process)

    def on_batch_end(self, process: Process, now: float) -> None:
        batch = process.batches.pop()
        if batch.tasks:
            self._take_back(process, batch.tasks)
            batch.tasks.clear()
        if process.batches or process.is_actor or process.generators:
            return
        if process.tasks_run >= self._max_tasks:
            self._replace(process)
        elif process in self.processes.pool:
            self.dispatcher.release(process)

    # Processes

    def on_started(self, process: Process) -> None:
        process.is_ready = True
        if not process.is_actor and not process.queue:
            process.failed_starts = 0
            if not process.gpus:
                self.dispatcher.release(process)

    def on_start_failed(self, process: Process, error: errors.OpError) -> None:
        process.failed_starts += 1
        may_pass = isinstance(error, errors.UnavailableError)
        if may_pass and process.failed_starts < _MAX_FAILED_STARTS:
            self._driver.start(process)
        elif process.is_actor:
            self._lose_actor(process, Result(None, error))
        else:
            self.processes.remove(process, None)
            self.start_error = error

    def on_gone(
        self, process: Process, cause: str, begun: float, how: Stop | None = None, step: int = 0
    ) -> None:
        """`begun` is how many of the remaining tasks of its first batch may have started.

        `step` is how far the first of them had got.
        """
        steps = {batch.tasks[0]: step for batch in process.batches[:1] if batch.tasks}
        self.processes.remove(process, how)
        lost = dict.fromkeys(process.generators)
        late = [task for batch in process.batches if batch.is_late for task in batch.tasks]
        for batch in process.batches:
            while batch.tasks and (begun > 0 or batch is not process.batches[0]):
                lost[batch.tasks.popleft()] = None
                begun -= 1
            self._take_back(process, (task for task in batch.tasks if task not in lost))
            batch.tasks.clear()
        process.batches.clear()
        process.generators.clear()
        for task in lost:
            task.process = None
            if task.role == "initialize":
                process.failed_starts += 1
            elif task.outcome is not None:
                task.drop_call()
            elif task in late:
                self.end(task, Result(None, timeout_error(task, "")))
            elif not self._retry(task):
                error = TaskLostError(f"The task '{task.name}' was lost. {cause}")
                error.step = steps.get(task, 0)
                self.end(task, Result(None, error))
        if process.is_actor:
            state = errors.FailedPreconditionError(f"The actor's state was lost. {cause}")
            self._lose_actor(process, Result(None, state))
        elif process.failed_starts >= _MAX_FAILED_STARTS:
            reason = f"The initializer failed {_MAX_FAILED_STARTS} times. {cause}"
            self.fail_all(broken_pool_error(reason))
        elif not process.is_replaced:
            self.start_error = errors.UnavailableError(cause)
        elif self.failure is None:
            self.processes.start_after(process)

    def _replace(self, process: Process) -> None:
        self.processes.remove(process)
        if self.failure is None:
            self.processes.start_after(process)


def timeout_error(task: Task, stack: str) -> TaskTimeoutError:
    limit = task.settings.timeout or _CLOSE_SECONDS
    where = stack and f" It was at (most recent call last):\n{stack}"
    return TaskTimeoutError(f"The task '{task.name}' did not finish within {limit:g} s.{where}")
