"""What the page shows: the latest samples, and a bounded past. Samples come in; no I/O here."""

from __future__ import annotations

import collections
import itertools
import secrets
from typing import Any

import msgspec

from zrt.calls.status import file as layout
from zrt.calls.status.sample import Sample
from zrt.dashboard.timeline import Bar, Timeline
from zrt.monitor import jobs
from zrt.monitor.jobs import Job

_MAX_ENDED_JOBS = 20
_MAX_ENDED_PROCESSES = 16  # of one job
_MAX_FAILURES = 20
_MAX_POINTS = 120
_RATE_SECONDS = 3.0


class Failure(msgspec.Struct):
    id: str
    time: float
    function: str
    item: int
    text: str


class _Point(msgspec.Struct):
    time: float
    ended: dict[str, int]  # tasks, by function


class _Record:
    job: Job

    def __init__(self, number: int) -> None:
        self.number = number  # in the order in which jobs were found
        self.id = secrets.token_hex(4)
        self.samples: dict[str, Sample] = {}  # the last of each process, ended ones too
        self.timelines: dict[str, Timeline] = collections.defaultdict(Timeline)
        self.failures = collections.deque[Failure](maxlen=_MAX_FAILURES)
        self.points = collections.deque[_Point](maxlen=_MAX_POINTS)
        self.until = 0.0  # now, or when it ended


class History:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._numbers = itertools.count()

    def add(self, samples: list[Sample], now: float) -> None:
        running = {id for id, record in self._records.items() if record.job.state == "running"}
        known = (sample for id in running for sample in self._records[id].samples.values())
        latest = {sample.key: _ended(sample) for sample in known}
        latest |= {sample.key: sample for sample in samples}
        for id, own in jobs.group(latest.values()).items():
            if id in running or id not in self._records or not own[0].has_ended:
                record = self._records.get(id) or _Record(next(self._numbers))
                self._update(record, id, own, now)
                self._records[id] = record
        ended = [id for id, record in self._records.items() if record.job.state != "running"]
        for id in sorted(ended, key=lambda id: self._records[id].until)[:-_MAX_ENDED_JOBS]:
            del self._records[id]

    def _update(self, record: _Record, id: str, samples: list[Sample], now: float) -> None:
        head, *rest = samples
        if head.kind == "executor" and head.has_ended:  # its processes are about to
            samples = list(map(_ended, samples))
        dead = [sample for sample in rest if sample.has_ended]
        dropped = {sample.key for sample in dead[:-_MAX_ENDED_PROCESSES]}
        samples = [sample for sample in samples if sample.key not in dropped]
        job = jobs.describe(id, samples, record.samples)
        if job.state != "running" and record.points:
            job.memory = record.job.memory
        for sample in samples:
            self._take_events(record, sample, now)
        record.job, record.samples = job, {sample.key: sample for sample in samples}
        for key in record.timelines.keys() - record.samples.keys():
            del record.timelines[key]
        record.until = head.fields[layout.ENDED] / 1e9 or now
        counts = {function.name: function.done + function.failed for function in job.functions}
        record.points.append(_Point(now, counts))

    def _take_events(self, record: _Record, sample: Sample, now: float) -> None:
        shift = now - sample.time / 1e9 if "://" in sample.folder else 0  # another host's clock
        names, timeline = [row.name for row in sample.rows], record.timelines[sample.key]
        for span in sample.spans:
            if span.row < len(names):
                times = span.start / 1e9 + shift, span.end / 1e9 + shift, span.busy / 1e9
                counts = span.item, span.calls, span.failed
                timeline.add(span.number, Bar(*times, names[span.row], *counts))
        for failure in sample.failures:
            when, name = failure.time / 1e9 + shift, names[failure.row]
            id = f"{sample.key}/{failure.number}"
            record.failures.append(Failure(id, when, name, failure.item, failure.text))
        last = record.samples.get(sample.key)
        since, row, item = sample.fields[layout.SINCE : layout.ITEM + 1]
        if sample.has_ended and since and row < len(names) and not (last and last.has_ended):
            start = since / 1e9 + shift  # it died in this call, at some time since the last look
            end = max(start, record.until)
            timeline.add(-1, Bar(start, end, end - start, names[row], item, 1, 1))
        sample.spans, sample.failures = [], []

    def sample(self, key: str) -> Sample | None:
        return next((r.samples[key] for r in self._records.values() if key in r.samples), None)

    def view(self, chosen: str, window: int) -> dict[str, Any]:
        """All jobs in short, and one in full: the chosen one, or else the newest at work."""
        records = sorted(
            self._records.values(), key=lambda r: (r.job.state != "running", -r.number)
        )
        if not records:
            return {"jobs": []}
        record = min(records, key=lambda r: (r.id != chosen, not r.job.functions))
        listed = [
            {name: getattr(one.job, name) for name in ("kind", "name", "pid", "state")}
            | {"id": one.id, "number": one.number, "has_work": bool(one.job.functions)}
            for one in records
        ]
        points = list(record.points)
        return {
            "jobs": listed,
            "chosen": record.id,
            "number": record.number,
            "job": record.job,
            "until": record.until,
            "bars": {key: one.bars(window, record.until) for key, one in record.timelines.items()},
            "rates": {one.name: _rates(points, one.name) for one in record.job.functions},
            "failures": sorted(record.failures, key=lambda failure: -failure.time),
        }


def _ended(sample: Sample) -> Sample:
    return msgspec.structs.replace(sample, has_ended=True)


def _rates(points: list[_Point], name: str) -> list[float]:
    """Tasks a second at each point, over the few seconds before it."""
    if points[0].ended.get(name, 0) == points[-1].ended.get(name, 0):
        return [0.0, 0.0]
    rates, first = [], 0
    for point in points[1:]:
        while points[first + 1].time <= point.time - _RATE_SECONDS:
            first += 1
        count = point.ended.get(name, 0) - points[first].ended.get(name, 0)
        rates.append(round(max(count, 0) / max(point.time - points[first].time, 1e-3), 2))
    return rates
