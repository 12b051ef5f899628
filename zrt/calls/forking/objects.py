"""The program's objects that a fork must look after, found in one pass over the collector's."""

from __future__ import annotations

import _thread
import contextlib
import gc
import io
import itertools
import operator
import random
import sys
from collections.abc import Iterator
from typing import Any

from zrt.calls import internals
from zrt.calls.forking.unsafe import UnsafeFork

_LOCKS = _thread.LockType, _thread.RLock
_BUFFERS = io.BufferedWriter, io.BufferedRandom
_OTHERS = [
    ("numpy.random", "BitGenerator"),
    ("numpy.random", "RandomState"),
    ("sqlite3", "Connection"),
]


class Objects:
    """Locks, random generators, databases, and all that has a finalizer, which includes files.

    A fork keeps this for good. So none of those finalizers ever runs there, where it would remove
    the client's temporary file or end its archive.
    """

    def __init__(self) -> None:
        found = _listed()
        kind_of_each = list(map(type, found))
        try:
            kinds = set(kind_of_each)
            bases = set(itertools.chain.from_iterable(kind.__mro__ for kind in kinds))
        except TypeError as error:  # a class that cannot be hashed
            raise UnsafeFork(f"the program's objects cannot be listed ({error})") from None
        wanted = {base for base in bases if "__del__" in vars(base)}
        wanted.update(_LOCKS, [random.Random], itertools.starmap(loaded_class, _OTHERS))
        kinds = {kind for kind in kinds if not wanted.isdisjoint(kind.__mro__)}
        self._by_kind: dict[type, list[Any]] = {kind: [] for kind in kinds}
        # By index, since touching each object again would cost as much as all of the above.
        for index in itertools.compress(itertools.count(), map(kinds.__contains__, kind_of_each)):
            self._by_kind[kind_of_each[index]].append(found[index])

    def of(self, base: type | tuple[type, ...] | None) -> Iterator[Any]:
        for kind, items in self._by_kind.items():
            if base is not None and issubclass(kind, base):
                yield from items

    def holders(self) -> list[list[Any]]:
        """The lists in which this keeps them."""
        return list(self._by_kind.values())

    def files(self) -> dict[int, list[Any]]:
        """By descriptor: each open raw file, and then the buffer and the text layer above it."""
        layers = {id(raw): [raw] for raw in self.of(io.FileIO) if not raw.closed}
        files = {found[0].fileno(): found for found in layers.values()}
        for kinds, below in (_BUFFERS, "raw"), (io.TextIOWrapper, "buffer"):
            for layer in self.of(kinds):
                with contextlib.suppress(ValueError, KeyError):  # it is detached, or not a file's
                    layers[id(layer)] = layers[id(getattr(layer, below))]
                    layers[id(layer)].append(layer)
        return files

    def renew_locks(self) -> None:
        """In a fork, where no thread is left that would release them."""
        for lock in self.of(_LOCKS):
            if repr(lock).startswith("<locked"):  # an RLock has no `locked` before 3.14
                internals.renew_lock(lock)


# In an interpreter: what it inherited, which is frozen and which a scan would copy.
_inherited: list[Any] | None = None


def inherit(objects: Objects | None) -> None:
    global _inherited
    _inherited = [] if objects is None else list(objects.of(object))


def _listed() -> list[Any]:
    found = gc.get_objects()
    if _inherited is not None:
        return found + _inherited
    if any(map(operator.is_, found, itertools.repeat(sys.modules))):
        return found
    del found  # the program has called `gc.freeze`, which hides objects
    gc.collect()
    gc.unfreeze()
    try:
        return gc.get_objects()
    finally:
        gc.freeze()


def loaded_class(module: str, name: str) -> Any:
    """None if the program has not imported the module, and so has no such object."""
    return getattr(sys.modules.get(module), name, None)
