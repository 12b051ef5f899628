"""What a stateful kernel may know of the step that runs it."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from zrt.framework.dtypes import Array
from zrt.framework.errors import CancelledError

Resource = TypeVar("Resource")

LOGGER = "zrt.graph"
LOG_LEVELS = {
    "log(info)": logging.INFO,
    "log(warning)": logging.WARNING,
    "log(error)": logging.ERROR,
}


class StepAbortedError(CancelledError):
    """The step was aborted because of an error elsewhere. It never reaches the user."""

    def __init__(self) -> None:
        super().__init__("The step was aborted.", node="")


class ResourceKey(NamedTuple):
    device: str
    container: str
    name: str


class Store:
    """Named resources. One that has a `close()` is closed when it is dropped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._resources: dict[ResourceKey, Any] = {}
        # Resources that died with the worker that this one replaces, and how it died.
        self.lost: dict[ResourceKey, str] = {}

    def get(self, key: ResourceKey) -> Any | None:
        return self._resources.get(key)

    def get_or_create(self, key: ResourceKey, create: Callable[[], Resource]) -> Resource:
        resource: Resource | None = self._resources.get(key)
        if resource is None:
            with self._lock:
                resource = self._resources.get(key)
                if resource is None:
                    resource = self._resources[key] = create()
        return resource

    def drop(self, key: ResourceKey) -> None:
        close = getattr(self._resources.pop(key, None), "close", None)
        if close is not None:
            close()

    def drop_container(self, container: str) -> None:
        for key in [*self._resources, *self.lost]:
            if key.container == container:
                self.lost.pop(key, None)
                self.drop(key)

    def clear(self) -> None:
        self.lost.clear()
        for key in list(self._resources):
            self.drop(key)

    def __len__(self) -> int:
        return len(self._resources)


class Memory(Protocol):
    """Who else can see an array's buffer, and how much memory the process may take."""

    def is_borrowed(self, array: Array) -> bool:
        """Another process owns it, and may rewrite it once the step is over."""

    def is_lent(self, array: Array) -> bool:
        """Another process may be reading it."""

    def is_limited(self) -> bool:
        """There is a `memory_limit`."""

    def charge(self, size: int) -> Callable[[], object]:
        """Count memory that is no array's towards that limit, until the result is called."""


class PrivateMemory:
    """The `Memory` of a process that shares nothing."""

    def is_borrowed(self, array: Array) -> bool:
        return False

    def is_lent(self, array: Array) -> bool:
        return False

    def is_limited(self) -> bool:
        return False

    def charge(self, size: int) -> Callable[[], object]:
        return lambda: None


def _write_here(stream: str, text: str, context: Context) -> None:
    if stream in LOG_LEVELS:
        logging.getLogger(LOGGER).log(LOG_LEVELS[stream], "%s", text)
    else:
        print(text, end="", file=getattr(sys, stream), flush=True)


class Scope(NamedTuple):
    """What the steps of one session share on one worker."""

    cluster: Store  # outlives the session, unless the session's state is isolated
    session: Store
    memory: Memory = PrivateMemory()
    streams: Store | None = None  # seeded random streams, if they are an iterator's own
    # Prints to "stdout", "stderr" or one of `LOG_LEVELS`, wherever the user will see it.
    write: Callable[[str, str, Context], None] = _write_here
    recovers: bool = False  # to the session, what was lost before it used it never existed


class Context:
    """One step on one worker."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.aborted = False
        self._wakers: list[Callable[[], None]] = []

    @property
    def step(self) -> Store:
        """Resources that end with the step. Few steps have any, so it is made on first use."""
        # `setdefault` is atomic, which `functools.cached_property` is not.
        store: Store | None = vars(self).get("_step")
        return vars(self).setdefault("_step", Store()) if store is None else store

    def check(self) -> None:
        if self.aborted:
            raise StepAbortedError

    def abort(self) -> None:
        self.aborted = True
        for wake in list(self._wakers):
            wake()

    @contextlib.contextmanager
    def on_abort(self, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake`, from another thread, on an abort. Test `aborted` before each wait."""
        self._wakers.append(wake)
        try:
            yield
        finally:
            self._wakers.remove(wake)
