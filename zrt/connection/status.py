"""Collecting the status of a cluster's master and workers."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from zrt.connection.connection import connect
from zrt.connection.deadline import Deadline
from zrt.framework.errors import DeadlineExceededError, UnavailableError
from zrt.protocol import messages
from zrt.transport.endpoint import Address

_MASTER_SECONDS = 15.0
_WORKER_SECONDS = 3.0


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
