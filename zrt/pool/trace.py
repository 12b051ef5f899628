"""The tasks that an executor ran, as the events of a trace."""

from __future__ import annotations

import json
import os
from typing import Any

from zrt.calls.owner.links import Span
from zrt.formats.files import write_atomically


def write_spans(spans: list[Span], path: str | os.PathLike[str]) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps({"traceEvents": _events_of(spans)}).encode())


def _events_of(spans: list[Span]) -> list[dict[str, Any]]:
    origin = min((span.start for span in spans), default=0)
    rows = {info: number for number, info in enumerate(dict.fromkeys(s.process for s in spans))}
    events: list[dict[str, Any]] = [
        {"ph": "M", "pid": row, "name": "process_name", "args": {"name": info.name}}
        for info, row in rows.items()
    ]
    for name, info, start, end, state in spans:
        times = {"ts": (start - origin) / 1000, "dur": (end - start) / 1000}
        events.append({"ph": "X", "pid": rows[info], "tid": info.pid, "name": name, **times})
        if state:
            events[-1]["args"] = {"state": state}
    return events
