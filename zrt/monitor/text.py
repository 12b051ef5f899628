"""Jobs as lines of text."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from zrt.formats.escaping import escaped
from zrt.monitor.jobs import Job, Memory, Process, Stream

_MIN_CUT_COLUMN = 16


def job_lines(job: Job, width: int) -> list[str]:
    lines = [f"{job.kind} {job.name}, pid {job.pid}, up {duration(job.age_seconds)}"]
    if job.started_as:
        lines.append(
            f"  started as: {job.started_as}{f', because {job.reason}' * bool(job.reason)}"
        )
    lines.append(f"  memory: {_memory(job.memory)}")
    tables = [_stream(stream, width) for stream in job.streams if not stream.has_ended]
    if job.functions:
        header = ["function", "waiting", "running", "done", "failed"]
        rows = [
            [f.name, *(f"{count:,}" for count in (f.waiting, f.running, f.done, f.failed))]
            for f in job.functions
        ]
        tables.append(_table([header, *rows], range(1, 5), 0, width))
    tables.append(process_table(job.processes, width))
    for table in tables:
        lines += ["", *table]
    return lines


def process_table(processes: Sequence[Process], width: int) -> list[str]:
    has_hosts = len({process.host for process in processes}) > 1
    rows = [["process", "pid", "cpu", "resident", "age", "item", "running"]]
    for process in processes:
        cpu, resident, age = process.cpu_percent, process.resident_bytes, process.age_seconds
        rows.append(
            [
                process.name + f" on {process.host}" * has_hosts,
                str(process.pid),
                "-" if cpu is None else f"{cpu:.0f}%",
                "-" if resident is None else size(resident),
                "-" if age is None else duration(age),
                "-" if process.item is None else str(process.item),
                activity(process),
            ]
        )
    return _table(rows, range(1, 6), 6, width)


def activity(process: Process) -> str:
    doing = ", ".join(process.nodes) or process.function
    if doing is None:
        return "-" if process.state == "unknown" else f"({process.state})"
    return doing + " (stopped)" * (process.state == "stopped")


def _stream(stream: Stream, width: int) -> list[str]:
    rows = [[f"stream {stream.id}", "items", "workers", "busy", "waiting", "held", ""]]
    for stage in stream.stages:
        times = duration(stage.busy_seconds), duration(stage.waiting_seconds)
        mark = "<- slowest" * stage.is_slowest
        counts = f"{stage.items:,}", str(stage.workers or "client")
        rows.append([stage.name, *counts, *times, size(stage.held_bytes), mark])
    return _table(rows, range(1, 6), 0, width)


def _memory(memory: Memory) -> str:
    parts = {
        "held": memory.held_bytes,
        "shared": memory.shared_bytes,
        "spilled": memory.spilled_bytes,
    }
    text = ", ".join(f"{size(count)} {name}" for name, count in parts.items() if count is not None)
    return text + (f"; limit {size(memory.limit_bytes)}" if memory.limit_bytes else "")


def _table(rows: list[list[str]], numbers: Collection[int], cut: int, width: int) -> list[str]:
    """`numbers` are aligned to the right. The column `cut` gives way to fit the width."""
    rows = [list(map(escaped, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    excess = sum(widths) + 2 * len(widths) - width
    widths[cut] = min(widths[cut], max(widths[cut] - excess, _MIN_CUT_COLUMN))

    def cell(column: int, text: str) -> str:
        room = widths[column]
        text = text if len(text) <= room else f"{text[: room - 3]}..."
        return text.rjust(room) if column in numbers else text.ljust(room)

    return [f"  {'  '.join(map(cell, range(len(row)), row))}".rstrip() for row in rows]


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
