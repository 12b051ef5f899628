"""Where samples come from: this user's processes on this host, or a cluster's workers."""

from __future__ import annotations

import contextlib
import os
from typing import Protocol

import msgspec

from zrt.calls.deadline import Deadline
from zrt.calls.status.file import OWNER
from zrt.calls.status.reader import Files, Reader, open_files, status_paths
from zrt.calls.status.sample import Cursor, Sample, key_of, take_sample
from zrt.calls.status.stacks import stack_or_reason
from zrt.connection.connection import connect
from zrt.framework import errors
from zrt.protocol import messages
from zrt.transport.endpoint import Address

_STACK_SECONDS = 3.0
_MASTER_SECONDS = 15.0
_WORKER_SECONDS = 3.0
_FOLDER_LINKS = 2  # /proc/PID/task has these, and one for each thread
_decode = msgspec.msgpack.Decoder(list[Sample]).decode


class Source(Protocol):
    def samples(self) -> list[Sample]:
        """With the spans and failures since the last call, if it was made with `history`."""

    def stack(self, sample: Sample, *, if_busy: bool = False) -> str: ...
    def close(self) -> None: ...


def open_source(target: str | None, *, history: bool = False) -> Source:
    return ClusterSource(target, history=history) if target else HostSource(history=history)


class HostSource:
    """It keeps the files open, and so gives one last sample of each that has ended."""

    def __init__(self, *, history: bool) -> None:
        self._history = history
        self._readers: dict[int, Reader] = {}  # by inode
        self._cursors: dict[str, Cursor] = {}

    def samples(self) -> list[Sample]:
        found, files = [], self._discover()
        for inode, reader in list(self._readers.items()):
            cursor = self._cursors.pop(key_of(reader), Cursor())
            sample = take_sample(reader, cursor if self._history else None, files.get(reader.pid))
            found.append(sample)
            if sample.has_ended:
                self._readers.pop(inode).close()
            else:
                self._cursors[sample.key] = sample.cursor
        return found

    def _discover(self) -> dict[int, Files]:
        files = {}
        for pid in filter(_may_be_zrt, map(int, filter(str.isdigit, os.listdir("/proc")))):
            files[pid] = open_files(pid)
            for inode, path in status_paths(pid, files[pid]).items():
                if inode not in self._readers:
                    with contextlib.suppress(OSError):
                        self._readers[inode] = Reader(pid, path)
        return files

    def stack(self, sample: Sample, *, if_busy: bool = False) -> str:
        return stack_or_reason(sample.pid, _STACK_SECONDS, if_busy=if_busy)

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()


def _may_be_zrt(pid: int) -> bool:
    """Every process with a status file has threads."""
    with contextlib.suppress(OSError):
        status = os.stat(f"/proc/{pid}/task")
        return status.st_uid == os.geteuid() and status.st_nlink != _FOLDER_LINKS + 1
    return False


class ClusterSource:
    """Its workers and their interpreters, and the executors on this host that use them."""

    def __init__(self, target: str, *, history: bool) -> None:
        self._target = target
        self._connection = connect(target)
        self._here = HostSource(history=history)
        self._cursors: dict[str, Cursor] | None = {} if history else None
        self._workers: dict[str, Address] = {}  # by a sample's key
        self._last: dict[str, Sample] = {}
        self._executors: set[str] = set()

    def samples(self) -> list[Sample]:
        status = self._connection.status(Deadline.after(_MASTER_SECONDS))
        workers = [worker.address for worker in status.workers if worker.ready]
        cursors = None
        if self._cursors is not None:
            cursors = {key: (c.spans, c.failures) for key, c in self._cursors.items()}
        answers = self._ask(workers, _WORKER_SECONDS, cursors=cursors)
        # A worker that does not answer is still there, and so are its interpreters.
        silent = set(workers) - answers.keys()
        now = {
            key: msgspec.structs.replace(last, is_stopped=True, spans=[], failures=[])
            for key, last in self._last.items()
            if self._workers[key] in silent
        }
        homes = {key: self._workers[key] for key in now}
        for worker, answer in answers.items():
            for sample in _decode(answer.samples):
                sample.folder, sample.master_pid = self._target, status.master_pid
                now[sample.key], homes[sample.key] = sample, worker
        self._last, self._workers = now, homes
        if self._cursors is not None:
            self._cursors = {key: sample.cursor for key, sample in now.items()}
        owners = {sample.fields[OWNER] for sample in now.values()}
        clients = [
            sample
            for sample in self._here.samples()
            if sample.kind == "executor"
            and (sample.fields[OWNER] in owners or sample.key in self._executors)
        ]
        self._executors = {sample.key for sample in clients}
        return [*now.values(), *clients]

    def stack(self, sample: Sample, *, if_busy: bool = False) -> str:
        if sample.kind == "executor":
            return self._here.stack(sample, if_busy=if_busy)
        workers = [worker] if (worker := self._workers.get(sample.key)) else []
        for answer in self._ask(workers, _STACK_SECONDS + 1, stack_of=sample.pid).values():
            return answer.stack
        return "  No stack. The process's worker did not answer."

    def _ask(
        self,
        workers: list[Address],
        seconds: float,
        *,
        cursors: dict[str, tuple[int, int]] | None = None,
        stack_of: int = 0,
    ) -> dict[Address, messages.Observed]:
        connection, deadline = self._connection, Deadline.after(seconds)
        with connection.call() as call:
            request = messages.Observe(call.id, connection.address, cursors, stack_of)
            connection.endpoint.send(workers, request)
            for worker in workers:
                with contextlib.suppress(errors.DeadlineExceededError, errors.UnavailableError):
                    call.wait({worker: worker}, deadline)
        return {worker: envelope.message.body for worker, envelope in call.envelopes.items()}

    def close(self) -> None:
        self._here.close()
        self._connection.release()
