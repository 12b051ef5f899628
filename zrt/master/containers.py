"""Which process each container of unnamed variables belongs to.

A client drops its containers itself, unless it is killed. The end of its connection does not tell:
it may have closed its sessions, or lost its link, and come back for its variables.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from zrt.calls.launch.child_watcher import pid_space, shared_watcher
from zrt.protocol import messages


class ContainerOwners:
    def __init__(self, tell_master: Callable[[messages.OwnerEnded], object]) -> None:
        self._tell_master = tell_master
        self._by_pid: dict[int, set[str]] = {}

    def add(self, message: messages.OwnContainer) -> None:
        if not message.pid_space or message.pid_space != pid_space():
            return
        if message.pid not in self._by_pid:
            on_exit = partial(self._tell_master, messages.OwnerEnded(message.pid))
            if not shared_watcher().watch_process(message.pid, on_exit):
                return
        self._by_pid.setdefault(message.pid, set()).add(message.container)

    def discard(self, container: str) -> None:
        for containers in self._by_pid.values():
            containers.discard(container)

    def pop(self, pid: int) -> set[str]:
        return self._by_pid.pop(pid, set())
