"""The pipes, proxies, shared arrays, locks and queues of `multiprocessing`.

They go by reference, so writes reach the other side. Most pickle only for a process that is being
started, so this poses as one. It is the only module that uses `multiprocessing`'s private names.
"""

from __future__ import annotations

import operator
import pickle
import socket
import sys
from collections.abc import Callable
from typing import Any

from zrt.values.serialization import PROTOCOL, Writer

_MODULES = frozenset(
    f"multiprocessing.{name}"
    for name in ("connection", "heap", "queues", "sharedctypes", "synchronize")
)


class _Child:
    """What `multiprocessing` asks of a process that it is starting."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def duplicate_for_child(self, descriptor: int) -> int:
        return descriptor

    def DupFd(self, descriptor: int) -> Any:
        from zrt.values import descriptors

        return descriptors.offer(descriptor, self._writer)


def reducers_of(reduction: Any) -> dict[type, Callable[[Any], Any]]:
    """What `ForkingPickler.register` was given. It is empty while its module is being imported."""
    return getattr(getattr(reduction, "ForkingPickler", None), "_extra_reducers", {})


def is_shared_ctype(value: Any) -> bool:
    return type(getattr(value, "__dict__", {}).get("_wrapper")).__module__ in _MODULES


def reduce_with(reducer: Callable[[Any], Any], value: Any, writer: Writer) -> Any:
    """Call a reducer that may use `multiprocessing.reduction.DupFd`."""
    if (context := sys.modules.get("multiprocessing.context")) is None:
        return reducer(value)
    before = context.get_spawning_popen()
    context.set_spawning_popen(_Child(writer))
    try:
        return reducer(value)
    finally:
        context.set_spawning_popen(before)


def reduce_shared(value: Any, writer: Writer) -> Any:
    """NotImplemented for any other object."""
    kind, reduction = type(value), sys.modules.get("multiprocessing.reduction")
    if reduction is None:
        return NotImplemented
    managers = sys.modules.get("multiprocessing.managers")
    if managers and isinstance(value, managers.BaseProxy):
        writer.kept.append(value)  # or the manager might drop its object
        rebuild, (*first, keywords) = value.__reduce__()
        return rebuild, (*first, {**keywords, "authkey": bytes(value._authkey)})
    if kind is socket.socket:
        return reduce_with(reducers_of(reduction)[kind], value, writer)
    if not (kind.__module__ in _MODULES or is_shared_ctype(value)):
        return NotImplemented
    if getattr(getattr(value, "_semlock", None), "name", "") is None:
        raise pickle.PicklingError(
            f"a multiprocessing {kind.__name__}, alone or in a Value or a Queue, can reach only "
            "forks of this process if the fork context made it. Make it with "
            "multiprocessing.get_context('spawn'), or with a Manager."
        )
    writer.kept.append(value)  # or its semaphore or its memory might be freed
    reducer = reducers_of(reduction).get(kind, operator.methodcaller("__reduce_ex__", PROTOCOL))
    return reduce_with(reducer, value, writer)
