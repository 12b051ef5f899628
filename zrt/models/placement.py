"""Choosing the workers that a model runs on."""

from __future__ import annotations

import collections
import threading
import weakref

from zrt.calls.deadline import NEVER
from zrt.connection.connection import Connection
from zrt.connection.status import status_report
from zrt.framework.devices import GPU_NEEDS, filter_devices, gpus_named
from zrt.framework.errors import InvalidArgumentError


class Placement:
    """The device of one replica. Its worker counts as busier until `release`."""

    def __init__(self, target: str, task: str, device: str) -> None:
        self.target = target
        self.task = task
        self.device = device

    def release(self) -> None:
        with _lock:
            _placements.discard(self)


_placements: weakref.WeakSet[Placement] = weakref.WeakSet()
_lock = threading.RLock()


def place_replicas(connection: Connection, wanted: str, count: int) -> list[Placement]:
    """Take the workers with the fewest of this process's models, then with the least of others'.

    Replicas of one model share a worker only once every matching worker has one.
    """
    target, workers = connection.target, connection.status(NEVER).workers
    matching = {w.task: found[0] for w in workers if (found := filter_devices(w.devices, [wanted]))}
    if not matching:
        raise InvalidArgumentError(
            f"Cannot load the model: no device matches '{wanted}'. The cluster has "
            f"{', '.join(worker.task for worker in workers)}."
            + f" {GPU_NEEDS}"
            * bool(gpus_named([wanted]))
        )
    loads = status_report(target).loads if len(matching) > count else {}
    held = {w.task: load.plans + load.resources for w in workers if (load := loads.get(w.address))}
    tasks = [w.task for w in workers if w.task in matching and w.pid is not None] or list(matching)
    with _lock:
        ours = collections.Counter(each.task for each in _placements if each.target == target)
        tasks.sort(key=lambda task: (task not in held, ours[task], held.get(task, 0)))
        chosen = [tasks[index % len(tasks)] for index in range(count)]
        placements = [Placement(target, task, matching[task]) for task in chosen]
        _placements.update(placements)
    return placements
