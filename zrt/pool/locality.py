"""Choosing, among the free interpreters, the one that is nearest to a task's inputs."""

from __future__ import annotations

import collections

from zrt.pool.process import Process
from zrt.pool.tasks import Kept, Task
from zrt.transport.endpoint import host_of


def nearest(task: Task, free: list[Process]) -> Process:
    """One on the host that has most of the task's large inputs."""
    if not task.inputs or len(free) == 1:
        return free[-1]  # the one that was used last is still polling
    outcomes = filter(None, (future.outcome for future in task.inputs))
    hosts = collections.Counter(
        o.host
        for o in outcomes
        if o.value and (isinstance(o.value, Kept) or type(o.value[0]) is not bytes)
    )
    return max(reversed(free), key=lambda p: hosts[host_of(p.info.address)] if p.info else 0)
