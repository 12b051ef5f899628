"""The DataLoader's iterator that has workers.

As in PyTorch, each worker has its own dataset and takes batches in turn. So each process of the
runtime is a place of its own, and a task names its place.
"""

from __future__ import annotations

import collections
import dataclasses
import threading
from functools import partial
from typing import Any

from zrt.calls.api import calling
from zrt.calls.api.future import unpack
from zrt.calls.futures import results
from zrt.calls.owner.runtime import Runtime
from zrt.calls.scheduling.failures import TaskLostError
from zrt.calls.scheduling.tasks import Result, Settings, Task
from zrt.framework import interrupts
from zrt.streams import ending
from zrt.torch import worker
from zrt.torch.launcher import new_runtime
from zrt.torch.passes import END, Pass, Tracker, too_short
from zrt.torch.state import Progress


@dataclasses.dataclass(eq=False, slots=True)
class _Job:
    number: int
    indices: Any
    worker: int
    task: Task
    unpacked: tuple[Any, BaseException | None] | None = None
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def unpack(self, runtime: Runtime, pin: Any) -> tuple[Any, BaseException | None]:
        with self.lock:
            if self.unpacked is None:
                assert self.task.outcome is not None
                made, error = unpack(runtime, self.task.outcome, None)
                self.task.outcome = Result(None)
                try:
                    self.unpacked = [pin(made[0])] if pin and made else made, error
                except Exception as failure:
                    self.unpacked = None, failure
            return self.unpacked


class ParallelPass(Pass):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        if not loader.prefetch_factor or loader.prefetch_factor < 0:
            raise AssertionError("prefetch_factor must be greater than 0")  # PyTorch's type
        self.recipe.initializer = self.initializer(loader.worker_init_fn)
        self._count, self._prefetch = loader.num_workers, loader.prefetch_factor
        self._is_ordered, self._is_persistent = loader.in_order, loader.persistent_workers
        self._patience, self._context = loader.timeout or None, loader.multiprocessing_context
        self._pin = self.pinner() if self.pins_memory else None
        self._jobs = collections.deque[_Job]()
        self._runtime: Runtime | None = None

    def _start(self) -> Runtime:
        install = partial(worker.install, self.recipe, self._count, self.base_seed)
        with interrupts.deferred():
            runtime = new_runtime(self._count, self._context, install)
            self._end = ending.register(self, runtime.terminate)
        ending.end_all_at_exit()
        self._settings = [Settings(allowed=frozenset({place})) for place in runtime.places]
        self._surroundings = runtime.open()
        self._make_batch = runtime.packer.function(worker.make_batch, "DataLoader")
        return runtime

    def close(self) -> None:
        """End the workers. Persistent ones start again for the next pass."""
        self._jobs.clear()
        if self._runtime is not None:
            self._runtime = None
            self._end()

    def begin(self, tracker: Tracker, saved: Progress | None) -> None:
        super().begin(tracker, saved)
        runtime = self._runtime = self._runtime or self._start()
        runtime.act_on_all([job.task for job in reversed(self._jobs)], "cancel")
        self._jobs.clear()
        progress, ids = self._progress, range(self._count)
        self._active, self._turn = list(ids), -1
        if self.is_iterable:
            progress.given = progress.given or [0] * self._count
        self._to_skip = list(progress.given)
        # The generators of a persistent worker go on from its last pass.
        reports = self.is_iterable and self.number > 0
        generators = (saved and saved.worker_generators) or [None] * self._count
        self._beginnings = [
            self._submit(id, worker.begin_pass, self.pipe_seed, generators[id], reports)
            for id in ids
        ]
        for _ in range(self._prefetch * self._count):
            self._put()
        if reports:
            progress.worker_generators = self._finish_beginnings()

    def _finish_beginnings(self) -> list[Any]:
        runtime = self._runtime
        assert runtime is not None
        for task in self._beginnings:
            runtime.wait_for(task, self._patience)
        return [
            task.outcome and unpack(runtime, task.outcome, None)[0] for task in self._beginnings
        ]

    def _submit(self, id: int, function: Any, *arguments: Any) -> Task:
        runtime = self._runtime
        assert runtime is not None
        settings, given = self._settings[id], (id, *arguments)
        task = calling.new_task(runtime, self._surroundings, settings, function, given, {})
        calling.start(runtime, task)
        return task

    def _put(self) -> None:
        if (drawn := self.draw()) is END or not self._active:
            return
        number, indices = drawn
        if not self._is_ordered:
            load = collections.Counter(job.worker for job in self._jobs)
            id = min(self._active, key=lambda id: (load[id], id <= self._turn))
        elif self.is_iterable:
            id = next((id for id in self._active if id > self._turn), self._active[0])
        else:
            id = number % self._count
        self._turn = id
        task = self._submit(id, self._make_batch, indices, self.seed_of(number))
        self._jobs.append(job := _Job(number, indices, id, task))
        if self._pin is not None and self._runtime is not None:
            results.start()
            prepare = partial(job.unpack, self._runtime, self._pin)
            self._runtime.watch(task, lambda _: results.put(prepare))

    def take(self) -> Any:
        while self._jobs and (runtime := self._runtime) is not None:
            job = self._wait(runtime)
            made, error = job.unpack(runtime, self._pin)
            self._jobs.remove(job)
            if error is not None:
                self.taking(job.number)
                try:
                    raise self._failure(job, error)
                finally:
                    del job, error  # or the traceback would keep the workers until a collection
            if not made and job.worker in self._active:
                self._active.remove(job.worker)
                if self._to_skip[job.worker]:
                    raise too_short()
            self._put()
            if made and self._to_skip and self._to_skip[job.worker]:
                self._to_skip[job.worker] -= 1
            elif made:
                self.taking(job.number)
                self.taken(job.worker)
                return made[0]
        if self._runtime is not None:
            self._finish_beginnings()  # a worker that got no batch is initialized too
            self._tracker.is_finished = True
            if not self._is_persistent:
                self.close()
        return END

    def _ready(self) -> _Job | None:
        if self._is_ordered:
            return self._jobs[0] if self._jobs[0].task.outcome else None
        return next((job for job in self._jobs if job.task.outcome), None)

    def _wait(self, runtime: Runtime) -> _Job:
        if (job := self._ready()) is None:
            if self._is_ordered:
                runtime.wait_for(self._jobs[0].task, self._patience)
            else:
                runtime.wait_until(self._ready, self._patience)
        if (job := job or self._ready()) is None:
            job = self._jobs[0]
            tasks = self._beginnings[job.worker], job.task
            stack = "".join(map(runtime.stack, tasks))
            where = stack and f" It is at (most recent call last):\n{stack}"
            raise RuntimeError(
                f"DataLoader timed out after {self._patience} seconds, waiting for "
                f"{self._describe(job, 0)}.{where}"
            )
        return job

    def _describe(self, job: _Job, place: int) -> str:
        if self.is_iterable:
            return f"a batch of worker {job.worker}"
        what = worker.describe(job.indices, place, self.recipe.is_batched)
        return f"{what} in worker {job.worker}"

    def _failure(self, job: _Job, error: BaseException) -> BaseException:
        """After a crash, only an iterable dataset's pass cannot go on."""
        if not isinstance(error, TaskLostError):
            self._put()
            if isinstance(error, Exception):
                error.add_note(
                    f"Caught {type(error).__name__} in DataLoader worker process {job.worker}."
                )
                return error
        elif self.is_iterable:
            self.close()
        else:
            self._put()
        where = self._describe(job, getattr(error, "step", 0))
        failure = RuntimeError(f"DataLoader worker exited unexpectedly, at {where}. {error}")
        failure.__cause__ = error
        return failure
