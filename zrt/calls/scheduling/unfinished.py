"""The tasks that have not ended: what each waits for, and what its end means for the others."""

from __future__ import annotations

from collections.abc import Iterable

from zrt.calls.scheduling.gpus import Gpus
from zrt.calls.scheduling.processes import Driver, Processes
from zrt.calls.scheduling.tasks import Process, Result, Tally, Task
from zrt.calls.scheduling.waits import Waits
from zrt.calls.status.file import DONE


class Unfinished:
    def __init__(self, driver: Driver, processes: Processes, size: int) -> None:
        self.unfinished: dict[int, Task] = {}
        self.finished = 0
        self.failure: BaseException | None = None
        self.processes, self.dispatcher = processes, processes.dispatcher
        self.waits = Waits(processes, size)
        self.gpus = Gpus(driver, processes, self.waits, self._fail)
        self.tally: Tally | None = None

    def add(self, task: Task) -> None:
        self.unfinished[task.id] = task
        outcome = Result(None, self.failure) if self.failure else task.actor and task.actor.failure
        for other in task.inputs:
            if other.outcome is None:
                task.missing += 1
                other.dependents = other.dependents or []
                other.dependents.append(task)
            elif other.outcome.error is not None:
                outcome = outcome or other.outcome
        if outcome is not None:
            self.end(task, outcome)
        elif task.actor is not None:
            task.actor.queue.append(task)
            if task.role == "construct":
                self.gpus.add(task) if task.settings.gpus else self.processes.start(task.actor)
        elif task.settings.gpus and not task.missing:
            self.gpus.add(task)
        elif not task.missing:
            self.dispatcher.add(task, task.settings.allowed)

    def end(self, task: Task, outcome: Result) -> None:
        """Give it its outcome, and release or fail its dependents."""
        ending = [task]
        for task in ending:
            if task.outcome is not None:
                continue
            self.unfinished.pop(task.id, None)
            self.finished += 1
            if task.process is None:  # or its batch may still need them
                task.drop_call()
            if (tally := self.tally) is not None:  # first, so that a result is never ahead of it
                if outcome.error is None:
                    tally.counts[task.name][DONE] += 1
                else:
                    tally.on_error(task, outcome.error)
            task.finish(outcome)
            if task.role == "construct" and outcome.error is not None:
                self._lose_actor(task.actor, outcome)
            if task.dependents:
                ending += self._release(task, outcome)

    def _fail(self, task: Task, error: BaseException) -> None:
        self.end(task, Result(None, error))

    def _release(self, ended: Task, outcome: Result) -> list[Task]:
        """Gives the dependents that fail with it. The others go first, while their data is warm."""
        dependents, ended.dependents = ended.dependents or [], None
        if outcome.error is not None:
            return dependents
        for task in reversed(dependents):
            task.missing -= 1
            if not task.missing and task.actor is None and task.outcome is None:
                self._put_back(task)
        return []

    def _put_back(self, task: Task) -> None:
        if task.settings.gpus:
            self.gpus.add(task)
        else:
            self.dispatcher.put_back([task], task.settings.allowed)

    def _take_back(self, process: Process, tasks: Iterable[Task]) -> None:
        for task in reversed(list(tasks)):
            task.process = None
            if task.outcome is not None:
                task.drop_call()
            elif task.actor is not None:
                process.queue.appendleft(task)
            elif task.role != "initialize":
                self._put_back(task)

    def _retry(self, task: Task) -> bool:
        task.attempts += 1
        is_repeatable = task.actor is None and not (task.flow and task.flow.made)
        if may_retry := is_repeatable and task.attempts <= task.settings.retries:
            if task.flow is not None:
                task.flow.home, task.flow.is_paused = None, False
            self._put_back(task)
        return may_retry

    def _lose_actor(self, actor: Process, outcome: Result) -> None:
        if actor.failure is None:
            actor.failure = outcome
            self.processes.remove(actor)
            for task in (*actor.queue, *actor.generators):
                self.end(task, outcome)
            actor.queue.clear()

    def _fail_queued(self, error: BaseException, places: set[str]) -> None:
        """Those that can run in none of these places."""
        for allowed in list(self.dispatcher.queues):
            if not (places if allowed is None else places & allowed):
                for task in self.dispatcher.queues.pop(allowed):
                    if task.is_waiting():
                        self.end(task, Result(None, error))
