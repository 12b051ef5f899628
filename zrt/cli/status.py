"""`zrt status`."""

from __future__ import annotations

import click

from zrt.cli.terminal import print_lines
from zrt.connection.status import status_report
from zrt.protocol.messages import Load, WorkerInfo

_WHO = ["task", "host", "pid", "restarts"]
_LOAD = ["steps", "plans", "resources", "resident", "shared"]


@click.command()
@click.argument("target")
def status(target: str) -> None:
    """Show the workers, sessions, steps and memory of the cluster at TARGET."""
    status, loads = status_report(target)
    rows = [[*_WHO, *_LOAD, "state"]]
    rows += [_row(worker, loads.get(worker.address)) for worker in status.workers]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_lines(
        [
            f"master: pid {status.master_pid}, resident {_mebibytes(status.resident_bytes)}",
            f"sessions: {status.sessions}",
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        ]
    )


def _row(worker: WorkerInfo, load: Load | None) -> list[str]:
    who = [worker.task, worker.host, str(worker.pid or "-"), str(worker.restarts)]
    if load is not None:
        counts = map(str, (load.steps, load.plans, load.resources))
        return [*who, *counts, *map(_mebibytes, (load.resident_bytes, load.shared_bytes)), "ready"]
    absence = "given up" if worker.pid is None else "starting"
    return [*who, *["-"] * len(_LOAD), "does not answer" if worker.ready else absence]


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.0f} MiB"
