"""The status of a cluster's processes, and a table of it."""

from __future__ import annotations

import contextlib
import html
from typing import NamedTuple

from zrt.calls.deadline import Deadline
from zrt.connection.connection import connect
from zrt.framework.errors import DeadlineExceededError, OpError, UnavailableError
from zrt.protocol import messages
from zrt.transport.endpoint import Address

_MASTER_SECONDS = 15.0
_WORKER_SECONDS = 3.0
_WHO = ["task", "host", "pid", "restarts"]
_LOAD = ["steps", "plans", "resources", "calls", "resident", "shared"]


class StatusReport(NamedTuple):
    status: messages.ClusterStatus
    loads: dict[Address, messages.Load]  # of the workers that answered


def status_report(target: str) -> StatusReport:
    with connect(target) as connection:
        status = connection.status(Deadline.after(_MASTER_SECONDS))
        workers = [worker.address for worker in status.workers if worker.ready]
        deadline = Deadline.after(_WORKER_SECONDS)
        with connection.call() as call:
            connection.endpoint.send(workers, messages.Describe(call.id, connection.address))
            for worker in workers:
                with contextlib.suppress(DeadlineExceededError, UnavailableError):
                    call.wait({worker: worker}, deadline)
        connection.check()
    return StatusReport(
        status, {worker: envelope.message.body for worker, envelope in call.envelopes.items()}
    )


def status_table(report: StatusReport) -> tuple[list[str], list[list[str]]]:
    """Lines about the master; and a header, then a row for each worker and each interpreter."""
    status, loads = report
    rows = [[*_WHO, *_LOAD, "state"]]
    for worker in status.workers:
        load = loads.get(worker.address)
        rows.append(_worker_row(worker, load))
        by_address = {one.address: one for one in load.interpreters} if load else {}
        for info in status.interpreters:
            if one := by_address.get(info.address):
                who = [f"  {info.name.rpartition('/')[2]}", worker.host, str(info.pid), "-"]
                figures = ["-", "-", "-", str(one.calls), _mebibytes(one.resident_bytes), "-"]
                rows.append([*who, *figures, "busy" if one.busy else "idle"])
    master = f"master: pid {status.master_pid}, resident {_mebibytes(status.resident_bytes)}"
    return [master, f"sessions: {status.sessions}"], rows


def status_html(target: str) -> str:
    """For a notebook."""
    try:
        lines, (header, *rows) = status_table(status_report(target))
    except OpError as error:
        return f"<p>{html.escape(error.message)}</p>"

    def row(cells: list[str], tag: str) -> str:
        style = 'style="text-align: left; white-space: pre"'
        return "".join(f"<{tag} {style}>{html.escape(cell)}</{tag}>" for cell in cells)

    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in rows)
    return (
        f"<p>{html.escape('; '.join(lines))}</p><table><tr>{row(header, 'th')}</tr>{body}</table>"
    )


def _worker_row(worker: messages.WorkerInfo, load: messages.Load | None) -> list[str]:
    who = [worker.task, worker.host, str(worker.pid or "-"), str(worker.restarts)]
    if load is not None:
        counts = map(str, (load.steps, load.plans, load.resources, "-"))
        return [*who, *counts, *map(_mebibytes, (load.resident_bytes, load.shared_bytes)), "ready"]
    absence = "given up" if worker.pid is None else "starting"
    return [*who, *["-"] * len(_LOAD), "does not answer" if worker.ready else absence]


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.0f} MiB"
