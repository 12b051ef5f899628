"""The tasks that an executor ran, as the events of a trace."""

from __future__ import annotations

from typing import Any, NamedTuple

from zrt.calls.protocol import InterpreterInfo


class Span(NamedTuple):
    name: str
    process: InterpreterInfo
    start: int
    end: int


def events_of(spans: list[Span]) -> list[dict[str, Any]]:
    origin = min((span.start for span in spans), default=0)
    rows = {info: number for number, info in enumerate(dict.fromkeys(s.process for s in spans))}
    events: list[dict[str, Any]] = [
        {"ph": "M", "pid": row, "name": "process_name", "args": {"name": info.name}}
        for info, row in rows.items()
    ]
    for name, info, start, end in spans:
        times = {"ts": (start - origin) / 1000, "dur": (end - start) / 1000}
        events.append({"ph": "X", "pid": rows[info], "tid": info.pid, "name": name, **times})
    return events
