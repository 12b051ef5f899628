"""Freeing a graph's unnamed variables on a shared cluster, once the graph is gone.

They outlive its sessions, since a later session of the same graph must find them. So they are
dropped when the graph is garbage collected, or when this process ends.
"""

from __future__ import annotations

import contextlib
import gc
import os
import threading
import weakref

from zrt.calls import internals
from zrt.calls.deadline import Deadline
from zrt.calls.launch.child_watcher import pid_space
from zrt.connection.connection import connect
from zrt.framework.errors import OpError
from zrt.graph.graph import Graph
from zrt.graph.increments import own_container, own_variable_bytes
from zrt.protocol import messages

_DROP_SECONDS = 2.0
_BYTES_PER_COLLECTION = 256 << 20

_tracked: set[tuple[str, str]] = set()  # each a target and a container
_uncollected_bytes = 0


def free_with_graph(graph: Graph, target: str) -> None:
    """Have the cluster at `target` drop the graph's unnamed variables when the graph goes."""
    global _uncollected_bytes
    container = own_container(graph)
    if container is None or (target, container) in _tracked:
        return
    _tracked.add((target, container))
    with contextlib.suppress(OpError), connect(target) as connection:
        owner = messages.OwnContainer(container, os.getpid(), pid_space())
        connection.endpoint.send(connection.master, owner)
    weakref.finalize(graph, _drop_later, target, container).atexit = False
    # A graph has reference cycles, and the collector cannot see the workers' memory that it holds.
    _uncollected_bytes += own_variable_bytes(graph)
    if _uncollected_bytes >= _BYTES_PER_COLLECTION:
        _uncollected_bytes = 0
        gc.collect()


def _drop_later(target: str, container: str) -> None:
    """The collector may run on any thread, holding any lock, so a new thread does the work."""
    if (target, container) in _tracked:
        threading.Thread(target=_drop, args=(target, [container]), name="zrt-close").start()


def _drop(target: str, containers: list[str]) -> None:
    _tracked.difference_update((target, container) for container in containers)
    deadline = Deadline.after(_DROP_SECONDS)
    with contextlib.suppress(OpError), connect(target) as connection:  # its cluster may be gone
        for container in containers:
            with connection.call() as call:
                request = messages.DropContainer(call.id, connection.address, container)
                call.ask_master(request, deadline)


def _drop_all() -> None:
    left = list(_tracked)
    for target in {target for target, _ in left}:
        _drop(target, [container for other, container in left if other == target])


internals.at_exit(_drop_all)
os.register_at_fork(after_in_child=_tracked.clear)  # they stay the parent's
