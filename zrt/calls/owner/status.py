"""An executor's status file. Its counts are always exact; its details follow a moment later."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any

from zrt.calls.launch import descriptors
from zrt.calls.launch.launcher import Launcher
from zrt.calls.memory.store import Store
from zrt.calls.owner.links import Links, running_spans
from zrt.calls.protocol import Locator
from zrt.calls.scheduling.tasks import Task
from zrt.calls.status.file import ASKED, CANCELLED, FAILED, OWNER, PIPE, PIPE_INODE, StatusFile
from zrt.transport.endpoint import host_of

REFRESH_SECONDS = 0.25
_SAME_ERROR_SECONDS = 0.001


class ExecutorStatus(StatusFile):
    def __init__(self, launcher: Launcher, links: Links, memory: Store, locator: Locator) -> None:
        super().__init__("executor", locator.folder, _program_name())
        self.fields[OWNER] = launcher.id
        self.is_due = False  # whether a refresh is on its way
        self.streams: dict[int, Callable[[], Any]] = {}  # each gives a `monitor.jobs.Stream`
        self._launcher, self._links, self._memory = launcher, links, memory
        # An observer writes to this pipe, since values are freed with no event.
        self.requests, self._requesting = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        descriptors.keep_from_forks(self.requests, self._requesting)
        self.fields[PIPE] = self._requesting
        self.fields[PIPE_INODE] = os.fstat(self.requests).st_ino
        self._host = host_of(locator.address)
        self._last_error = 0, 0.0
        self._ended_stream = self._answered = 0

    def close(self) -> None:
        super().close()
        self.streams.clear()
        descriptors.close(self.requests, self._requesting)

    def give_stacks(self) -> None:
        """If they have been asked for. A client takes no signal, so it needs its GIL for this."""
        if self.fields[ASKED] != self._answered:
            from zrt.calls.status.process import append_stacks

            self._answered = self.fields[ASKED]
            append_stacks(self)

    def end_stream(self, id: int) -> None:
        """Only the last that has ended stays."""
        self.streams.pop(self._ended_stream, None)
        self._ended_stream = id

    def on_error(self, task: Task, error: BaseException) -> None:
        self.counts[task.name][CANCELLED if task.is_cancelled else FAILED] += 1
        # One error may fail a million tasks at once.
        last, at = self._last_error
        if not task.is_cancelled and (
            id(error) != last or time.monotonic() > at + _SAME_ERROR_SECONDS
        ):
            self.add_failure(task.name, task.item, _text_of(error))
        self._last_error = id(error), time.monotonic()

    def refresh(self) -> None:
        processes = []
        for address, process in self._links.by_address.items():
            items = [batch.tasks[0].item for batch in process.batches if batch.tasks]
            running = zip(running_spans(process, ""), items, strict=True)
            call = [(span.name, item, span.start) for span, item in running][-1:]
            is_local = process.host == self._host
            processes.append((address, process.link.info.pid, is_local, process.is_actor, call))
        usage = self._memory.usage()
        self.set_details(
            {
                "started_as": (self._launcher.kind, self._launcher.reason),
                "processes": processes,
                "memory": (usage.held, usage.spilled, usage.limit),
                "streams": [read() for read in list(self.streams.values())],
            }
        )


def _text_of(error: BaseException) -> str:
    if type(error).__module__.startswith("zrt."):
        return str(error)
    import traceback

    return "".join(traceback.format_exception_only(error)).rstrip()


def _program_name() -> str:
    """Never its arguments."""
    main = sys.modules.get("__main__")
    if spec := getattr(main, "__spec__", None):
        return str(spec.name).removesuffix(".__main__")
    if "ipykernel" in sys.modules:
        return os.path.basename(os.environ.get("JPY_SESSION_NAME", "")) or "notebook"
    return os.path.basename(str(getattr(main, "__file__", ""))) or "python"
