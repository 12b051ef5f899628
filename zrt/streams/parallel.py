"""The node that sends items through a chain of stages in other processes.

It keeps a window of jobs, which it fills whenever the reader pulls. A job's task may end before
its last input: it has made enough, an item has failed, or its process has died. What is left then
becomes new jobs in the same place of the window.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from functools import partial

from zrt.calls.api.future import unpack
from zrt.calls.scheduling.failures import TaskLostError, TaskTimeoutError
from zrt.calls.scheduling.tasks import Result
from zrt.streams import faults, items
from zrt.streams.chain import MAX_CHUNK, Chunk, Piece, Step
from zrt.streams.jobs import Job, LimitedFlow, packed_size
from zrt.streams.nodes import parts_by_input
from zrt.streams.stages import (
    PART,
    Element,
    Elements,
    Key,
    Mark,
    Node,
    Places,
    Rounds,
    Stage,
    mark_of,
    origins,
)
from zrt.streams.stats import StageStats
from zrt.streams.workers import Processes, Workers

_JOBS_FOR_EACH_WORKER = 4
_CHUNK_SECONDS = 0.01
_MAX_PLACES = 64  # that are worked out for a chunk. With more, the items are quick
_MAX_RERUNS = 2  # of an item whose process was lost while it ran no user code


class Parallel:
    """Its place lists the inputs that it has begun, each with how many outputs it has given."""

    def __init__(
        self,
        upstream: Node,
        stages: list[Stage],
        workers: Workers,
        processes: Processes,
        stats: list[StageStats],
    ) -> None:
        self.upstream, self.stages, self.workers = upstream, stages, workers
        self.processes = processes
        self.stats = [stats[stage.number] for stage in stages]
        self.chunk = 1
        self.output_size = self.input_size = 0  # of recent jobs

    def run(self, rounds: Rounds, places: Places) -> Elements:
        number = self.stages[-1].number
        begun = dict(places.get(number, ()) if has_place(self.stages[-1]) else ())
        remade = self.upstream.remake(rounds, list(begun)) if begun else ()
        inputs = itertools.chain(remade, self.upstream.run(rounds, places))
        return _Window(self, rounds, inputs, mark_of(places, number - 1), begun, None).elements()

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Elements:
        wanted = parts_by_input(keys) if self.stages[-1].kind == "flat_map" else None
        inputs = self.upstream.remake(rounds, keys if wanted is None else list(wanted))
        asked = set(keys)
        for element in _Window(self, rounds, inputs, None, {}, wanted).elements():
            if element is None or wanted is None or element[1] in asked:
                yield element and (element[0], element[1], None)


def has_place(stage: Stage) -> bool:
    return stage.kind == "flat_map" or not stage.ordered


class _Window:
    def __init__(
        self,
        node: Parallel,
        rounds: Rounds,
        inputs: Elements,
        start: Mark,
        begun: dict[Key, int],
        wanted: dict[Key, list[int]] | None,
    ) -> None:
        self._node, self._rounds, self._workers = node, rounds, node.workers
        self._inputs: Elements | None = inputs
        self._late: Exception | None = None  # the inputs' error, due after their earlier items
        self._start = self._frontier = start
        self._begun, self._wanted = begun, wanted
        self._jobs: list[Job] = []
        self._last = node.stages[-1]
        self._expands = self._last.kind == "flat_map"
        self._is_seeded = any(operation.is_seeded for operation in node.workers.chain.operations)
        self._input_seconds = self._job_seconds = 0.0  # how long the latest took

    def elements(self) -> Elements:
        jobs, stats = self._jobs, self._node.stats[-1]
        try:
            while True:
                self._fill()
                if (job := self._ready()) is not None:
                    yield from self._read(job)
                elif jobs or self._inputs is not None:
                    if jobs:
                        self._node.processes.awaited.append((self._ready, self._workers))
                    start, is_own = time.perf_counter(), bool(jobs)
                    yield None
                    stats.waiting += is_own * (time.perf_counter() - start)
                elif self._late is not None:
                    raise self._late
                else:
                    return
        finally:
            stats.bytes_held, self._inputs, self._late = 0, None, None
            self._workers.abandon([job.task for job in jobs if job.task])
            jobs.clear()

    def _ready(self) -> Job | None:
        for job in self._jobs[: 1 if self._last.ordered else None]:
            if job.is_ready():
                return job
        return None

    # Starting jobs

    def _fill(self) -> None:
        """The first job always starts. Others do while they fit the share of the memory limit."""
        node, jobs, workers = self._node, self._jobs, self._workers.count
        share, began = node.processes.share(), time.perf_counter()
        flow_limit = share // (2 * workers) if self._expands else 0
        expected = node.output_size + flow_limit
        held = sum([job.size(expected) for job in jobs])
        started = sum([job.task is not None for job in jobs])
        # A generator that waits for the reader keeps its process.
        idle = workers - sum(map(Job.is_running, jobs)) if self._expands else math.inf
        most = workers * (_JOBS_FOR_EACH_WORKER if node.output_size else 1)
        for index in itertools.count():
            if index < len(jobs) and not jobs[index].needs_task():
                continue
            is_full = started >= most or idle < 1 or held + expected + node.input_size > share
            if index and is_full:
                break
            if index == len(jobs) and not ((not jobs or self._may_read(began)) and self._take()):
                break
            if len(jobs[index].keys) > node.chunk:
                jobs[index : index + 1] = (
                    jobs[index].slice(0, node.chunk),
                    jobs[index].slice(node.chunk),
                )
            self._send(jobs[index], flow_limit)
            held, started, idle = held + jobs[index].size(expected), started + 1, idle - 1
        node.stats[-1].bytes_held = sum([job.size(0) for job in jobs])

    def _may_read(self, began: float) -> bool:
        """The source runs on the reader's thread, so a slow one must not hold results back."""
        if self._job_seconds and self._input_seconds > max(_CHUNK_SECONDS, 4 * self._job_seconds):
            return False
        return time.perf_counter() - began < _CHUNK_SECONDS or self._ready() is None

    def _take(self) -> bool:
        """Add a job of the inputs that are ready, if there are any."""
        job, size, began = Job([], [], []), 0, time.perf_counter()
        try:
            for element in self._inputs or ():
                if element is None:
                    break
                value, key, mark = element
                self._frontier = self._start if mark is None else mark
                job.values.append(value)
                job.keys.append(key)
                job.marks.append(self._frontier)
                if self._wanted is not None:
                    parts = self._wanted.get(key, [0])
                    job.skip, job.stop = min(parts), max(parts) + 1
                    break
                if self._begun:
                    job.skip = self._begun.pop(key, 0)
                    break
                if len(job.keys) >= self._node.chunk:
                    break
                size += items.size_of(value)
                if size >= items.LARGE or time.perf_counter() - began > _CHUNK_SECONDS:
                    break
            else:
                self._inputs = None
        except Exception as error:
            self._inputs, self._late = None, error
        if job.keys:
            self._input_seconds = time.perf_counter() - began
            self._jobs.append(job)
        return bool(job.keys)

    def _send(self, job: Job, flow_limit: int) -> None:
        keys = job.keys if self._is_seeded else None
        has_members = self._workers.chain.batch_at > 0
        places = [_places(key[1:]) for key in job.keys] if has_members else _places(job.keys)
        chunk = Chunk(job.values, keys, self._rounds, job.skip, job.stop, places)
        flow = LimitedFlow(flow_limit) if self._expands else None
        job.task, job.input_size = self._workers.start(chunk, flow, next(origins(job.keys[0])))
        self._node.input_size = max(job.input_size, self._node.input_size // 2)

    # Reading them

    def _read(self, job: Job) -> Iterator[Element]:
        if (task := job.task) is None:
            self._jobs.remove(job)
            if job.fault is not None:
                self._report(job, *job.fault)
            return
        owner, flow, outcome = self._workers.owner, task.flow, task.outcome
        if flow is not None and flow.items:
            outcome = flow.items.popleft()
            flow.taken += 1
            flow.taken_bytes += outcome.shared_bytes()
            owner.took(task)
            piece, error = unpack(owner, outcome, None)
            if error is not None:
                self._workers.abandon([task])
        else:
            assert outcome is not None
            if not self._workers.finish(task):
                return self._replace(job, [job.slice(job.done)])
            piece, error = unpack(owner, outcome, None)
            task.outcome = Result(None)  # the reader alone decides how long its values live
        if error is not None:
            return self._recover(job, error)
        if piece is not None:
            self._note(job, piece, packed_size(outcome.value))
            del outcome
            yield from self._give(job, piece)
            if piece.fault is not None:
                step, packed, report = piece.fault
                error = unpack(owner, Result(packed, report), None)[1] or report
                self._workers.abandon([task])
                self._replace(job, [job.slice(step.input + 1)])
                return self._report(job, step, error)
        if flow is None or piece is None:
            self._replace(job, [job.slice(job.done)])
            if job.fault is not None:
                self._report(job, *job.fault)

    def _replace(self, job: Job, others: list[Job]) -> None:
        index = self._jobs.index(job)
        self._jobs[index : index + 1] = [other for other in others if other.keys]

    def _note(self, job: Job, piece: Piece, size: int) -> None:
        node = self._node
        for stats, seconds, count in zip(node.stats, piece.seconds, piece.counts, strict=True):
            stats.busy += seconds
            stats.made += count
        failure = None
        if piece.fault is not None:
            step, _, report = piece.fault
            key = job.keys[step.input]
            key = key[step.part + 1] if step.operation < self._workers.chain.batch_at else key
            failure = next(origins(key)), report.message
        node.processes.count(self._workers.name, max(piece.done - job.done, 0), failure)
        node.output_size = max(size, node.output_size * 7 // 8, 1)
        self._job_seconds = seconds = max(sum(piece.seconds), 1e-6)
        if self._last.timeout is None and piece.fault is None:
            done = piece.done - job.done
            fitting = done * min(_CHUNK_SECONDS / seconds, items.LARGE / max(size, 1), 4)
            node.chunk = max(min(int(fitting), MAX_CHUNK), 1)

    def _give(self, job: Job, piece: Piece) -> Iterator[Element]:
        """It holds no value after giving it."""
        keys, marks, values, number = job.keys, job.marks, piece.values, self._last.number
        values.reverse()
        if not has_place(self._last):
            for input in piece.inputs:
                yield values.pop(), keys[input], marks[input]
        else:
            others = [(j.keys, j.done, j.skip) for j in self._jobs if j is not job]
            others += [([key], 0, skip) for key, skip in self._begun.items()]
            for input in piece.inputs:
                part = job.skip if input == job.done else 0
                job.done, job.skip = input, part + 1
                is_last = not self._expands or (
                    input < piece.done
                    and (len(values) == 1 or piece.inputs[-len(values) + 1] != input)
                )
                own = (keys, input + 1, 0) if is_last else (keys, input, part + 1)
                if self._last.ordered:
                    mark = number, () if is_last else ((keys[input], part + 1),), marks[input]
                else:
                    mark = number, partial(_unfinished, own, others), self._frontier  # type: ignore[assignment]
                key = (PART, keys[input], part) if self._expands else keys[input]
                yield values.pop(), key, mark
        if piece.done > job.done:
            job.done, job.skip = piece.done, 0

    # Faults

    def _recover(self, job: Job, error: BaseException) -> None:
        """The task has failed as a whole. Only the item at fault may be lost by that."""
        stages, left = self._node.stages, range(job.done, len(job.keys))
        is_lost = type(error) is TaskLostError
        if type(error) is TaskLostError and error.step:
            step = Step.decode(error.step)
            own = job.slice(step.input, step.input + 1)
            own.crashes += 1
            if own.crashes > stages[step.operation].retries and own.fault is None:
                is_expanding = stages[step.operation].kind == "flat_map"
                own.stop, own.fault = step.part * is_expanding, (step._replace(input=0), error)
            elif own.fault is not None:
                own.stop = 0
            others = [job.slice(job.done, step.input), own, job.slice(step.input + 1)]
        else:
            others = [job.slice(input, input + 1) for input in left]
            if len(others) == 1 and is_lost and others[0].reruns < _MAX_RERUNS:
                others[0].reruns += 1
            elif len(others) == 1:  # it has timed out, or it or its result cannot be pickled
                is_first = type(error) is TaskTimeoutError or not job.input_size
                others[0].stop = 0
                self._node.stats[0].busy += (stages[0].timeout or 0) * is_first
                others[0].fault = Step(0 if is_first else len(stages) - 1, 0, 0), error
        self._replace(job, others)

    def _report(self, job: Job, step: Step, error: BaseException) -> None:
        stage, key = self._node.stages[step.operation], job.keys[step.input]
        value = job.values[step.input]
        if step.operation < self._workers.chain.batch_at:
            key, value = key[step.part + 1], value[step.part]
        if stage.on_error is None:
            error = faults.as_raised(error)
        faults.name_item(error, stage, key, value)
        if stage.on_error is None:
            raise error
        stage.on_error(error)


def _places(keys: Sequence[Key]) -> Sequence[int]:
    if type(keys[0]) is int:
        return keys
    return [next(origins(key)) for key in keys] if len(keys) <= _MAX_PLACES else ()


def _unfinished(
    own: tuple[list[Key], int, int], others: list[tuple[list[Key], int, int]]
) -> list[tuple[Key, int]]:
    return [
        (key, 0 if index else skip)
        for keys, done, skip in (own, *others)
        for index, key in enumerate(keys[done:])
    ]
