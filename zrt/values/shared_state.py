"""The shared arrays, locks and queues of `multiprocessing`, which pickle only for its own children.

They go by reference, so writes reach the other side. Its descriptors are opened through /proc.
"""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any

from zrt.transport.shm import syscalls

_MODULES = frozenset(
    f"multiprocessing.{name}"
    for name in ("connection", "heap", "queues", "sharedctypes", "synchronize")
)


class _Descriptor:
    def __init__(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        self.where = os.getpid(), descriptor, (status.st_dev, status.st_ino)

    def detach(self) -> int:
        with syscalls.open_ref(syscalls.FileRef(*self.where)) as file:
            return os.dup(file.fileno())


class _Child:
    """What `multiprocessing` asks of a process that it is starting."""

    DupFd = _Descriptor

    def duplicate_for_child(self, descriptor: int) -> int:
        return descriptor


def is_shared_ctype(value: Any) -> bool:
    return type(getattr(value, "__dict__", {}).get("_wrapper")).__module__ in _MODULES


def reduce_shared(value: Any) -> Any:
    """NotImplemented for any other object."""
    kind, reduction = type(value), sys.modules.get("multiprocessing.reduction")
    if reduction is None or not (kind.__module__ in _MODULES or is_shared_ctype(value)):
        return NotImplemented
    if getattr(getattr(value, "_semlock", None), "name", "") is None:
        raise pickle.PicklingError(
            f"a multiprocessing {kind.__name__}, alone or in a Value or a Queue, can reach only "
            "forks of this process if the fork context made it. Make it with "
            "multiprocessing.get_context('spawn'), or with a Manager."
        )
    context = sys.modules["multiprocessing.context"]
    before = context.get_spawning_popen()
    context.set_spawning_popen(_Child())
    try:
        reducer = reduction.ForkingPickler._extra_reducers.get(kind)
        return reducer(value) if reducer else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    finally:
        context.set_spawning_popen(before)
