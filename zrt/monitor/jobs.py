"""From samples to jobs. These structs are what `zrt status --json` prints."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable
from typing import Literal

import msgspec

from zrt.calls.status import file as layout
from zrt.calls.status.sample import Sample

_ORDER = {"executor": 0, "master": 1, "worker": 2, "interpreter": 3}


class Process(msgspec.Struct):
    id: str
    name: str
    role: Literal["client", "master", "worker", "interpreter", "actor"]
    host: str
    pid: int
    state: Literal["busy", "idle", "stopped", "ended", "unknown"]
    function: str | None = None
    nodes: list[str] = []
    item: int | None = None
    age_seconds: float | None = None
    cpu_percent: float | None = None
    resident_bytes: int | None = None


class Function(msgspec.Struct):
    name: str
    waiting: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0


class Memory(msgspec.Struct):
    shared_bytes: int = 0
    held_bytes: int | None = None
    spilled_bytes: int | None = None
    limit_bytes: int | None = None


class Stage(msgspec.Struct):
    name: str
    items: int
    workers: int  # or 0, if it runs in the client
    busy_seconds: float
    waiting_seconds: float
    held_bytes: int
    is_slowest: bool = False


class Stream(msgspec.Struct):
    id: int
    has_ended: bool
    limit_bytes: int | None
    stages: list[Stage]


class Job(msgspec.Struct):
    id: str
    kind: Literal["executor", "cluster"]
    name: str  # an executor's program, or a cluster's target
    pid: int
    age_seconds: float
    state: Literal["running", "ended", "lost"] = "running"
    started_as: str | None = None
    reason: str | None = None
    memory: Memory = msgspec.field(default_factory=Memory)
    functions: list[Function] = []
    streams: list[Stream] = []
    processes: list[Process] = []


def group(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """By job. An interpreter is its executor's, and failing that its cluster's."""
    ordered = sorted(samples, key=lambda s: (_ORDER[s.kind], _place(s)))
    jobs: dict[str, list[Sample]] = collections.defaultdict(list)
    by_owner, by_folder = {}, {}
    for sample in ordered:
        owner = sample.fields[layout.OWNER]
        if sample.kind == "executor":
            job = by_owner[owner] = by_folder[sample.folder] = sample.key
        elif sample.kind != "interpreter":
            job = by_folder[sample.folder] = sample.folder
        elif not (job := by_owner.get(owner) or by_folder.get(sample.folder, "")):
            continue  # its client has just ended
        jobs[job].append(sample)
    return jobs


def _place(sample: Sample) -> object:
    if sample.kind in ("executor", "master"):
        return sample.fields[layout.STARTED]
    return len(sample.name), sample.name  # so that 10 comes after 9


def describe(id: str, samples: list[Sample], before: dict[str, Sample]) -> Job:
    """`before` has earlier samples by their keys, for the use of CPU since."""
    head = samples[0]
    age = ((head.fields[layout.ENDED] or head.time) - head.fields[layout.STARTED]) / 1e9
    is_executor = head.kind == "executor"
    name = head.name if is_executor else head.folder if "://" in head.folder else f"ipc://{id}"
    pid = head.master_pid or head.pid
    job = Job(id, "executor" if is_executor else "cluster", name, pid, round(age, 3))
    job.processes = [_process(sample, before.get(sample.key)) for sample in samples]
    arenas = {(s.host, inode): size for s in samples for inode, size in s.arenas.items()}
    job.memory.shared_bytes = sum(arenas.values())
    if is_executor:
        _add_details(job, samples)
    elif limits := [s.details["limit_bytes"] for s in samples if s.kind == "worker" and s.details]:
        job.memory.limit_bytes = sum(limits) if all(limits) else None
    if all(sample.has_ended for sample in (samples[:1] if is_executor else samples)):
        job.state = "lost" if is_executor and not head.fields[layout.ENDED] else "ended"
    job.functions = _functions(samples[:1] if is_executor else samples, job)
    return job


def _process(sample: Sample, before: Sample | None) -> Process:
    role = "client" if sample.kind == "executor" else sample.kind
    name = role if role in ("client", "master") else _short_name(sample.name)
    process = Process(sample.key, name, role, sample.host, sample.pid, "ended")  # type: ignore[arg-type]
    if sample.has_ended:
        return process
    since, row, item = sample.fields[layout.SINCE : layout.ITEM + 1]
    process.state = "idle" if role in ("worker", "interpreter") else "unknown"
    if since and row < len(sample.rows):
        process.state, process.function = "busy", sample.rows[row].name
        process.item, process.nodes = None if item < 0 else item, sample.nodes
        process.age_seconds = round(max(sample.time - since, 0) / 1e9, 3)
    if sample.is_stopped:
        process.state = "stopped"
    if before is not None and sample.time > before.time:
        used = sample.cpu_seconds - before.cpu_seconds
        process.cpu_percent = round(100 * used / ((sample.time - before.time) / 1e9), 1)
    process.resident_bytes = sample.resident_bytes
    return process


def _short_name(name: str) -> str:
    """Of a worker's task, or of an interpreter's address."""
    if name.startswith("/job:"):
        return name.removeprefix("/job:").replace("/replica:0", "").removeprefix("localhost/")
    return f"interpreter:{name.rpartition('python')[2]}"


def _add_details(job: Job, samples: list[Sample]) -> None:
    head, seen = samples[0], {s.name: p for s, p in zip(samples, job.processes, strict=True)}
    details = head.details or {}
    job.started_as, job.reason = details.get("started_as", (None, None))
    job.memory = Memory(job.memory.shared_bytes, *details.get("memory", ()))
    with contextlib.suppress(msgspec.ValidationError):  # another release's must not hide the rest
        job.streams = msgspec.convert(details.get("streams", []), list[Stream])
    for address, pid, is_local, is_actor, call in details.get("processes", ()):
        process = seen.get(address)
        if process is None and not (is_local or head.has_ended):  # only its client can tell
            who = f"{head.key}/{address}", _short_name(address), "interpreter"
            process = Process(*who, address.partition("/")[0], pid, "idle")  # type: ignore[arg-type]
            for name, item, since in call:
                process.state, process.function = "busy", name
                process.item = None if item < 0 else item
                process.age_seconds = round(max(head.time - since, 0) / 1e9, 3)
            job.processes.append(process)
        if process is not None and is_actor:
            process.role, process.name = "actor", process.name.replace("interpreter", "actor")


def _functions(counting: list[Sample], job: Job) -> list[Function]:
    found: dict[str, Function] = {}
    for sample, row in ((one, row) for one in counting for row in one.rows if row.submitted):
        function = found.setdefault(row.name, Function(row.name))
        unfinished = max(row.submitted - row.done - row.failed - row.cancelled, 0)
        is_lost = sample.has_ended and job.kind == "cluster"
        function.waiting += 0 if is_lost else unfinished
        function.done += row.done
        function.failed += row.failed + (unfinished if is_lost else 0)
        function.cancelled += row.cancelled
    busy = collections.Counter(process.function for process in job.processes)
    for function in found.values():
        # A cluster counts a step or a call only once it has begun.
        running = busy[function.name] if job.kind == "executor" else function.waiting
        function.running = min(running, function.waiting)
        function.waiting -= function.running
    return list(found.values())
