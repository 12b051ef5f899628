"""One pass over a stream."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Generic, NoReturn, Self, TypeVar

from zrt.framework.errors import FailedPreconditionError
from zrt.streams import ending, stats
from zrt.streams.plan import Planner
from zrt.streams.stages import Description, Elements, Mark, places_of
from zrt.streams.state import Layout, Position
from zrt.streams.workers import Processes

T = TypeVar("T")


class StreamIterator(Generic[T]):
    """Its work starts at the first item. Closing or dropping it ends that work."""

    def __init__(
        self, description: Description, position: Position, on_load: Callable[[Position], None]
    ) -> None:
        self._description, self._position, self._on_load = description, position, on_load
        self._layout = Layout(description.source, description.stages, description.seed)
        self._wanted = set[int]()
        self._stats = stats.PassStats([stage.name for stage in description.stages])
        self._mark: Mark = None  # of the latest item
        self._elements: Elements | None = None
        self._end: Callable[[], object] | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        with self._lock:
            try:
                elements = self._elements or self._start()
                while (element := next(elements)) is None:
                    self._processes.wait()
            except BaseException:
                elements = None
                self.close()
                raise
            self._mark = element[2]
            return element[0]  # type: ignore[no-any-return]

    def _start(self) -> Elements:
        if self._is_closed:
            raise StopIteration
        given, (seed, number, places) = self._description, self._position
        self._processes = processes = Processes(given.executor, self._stats)
        planner = Planner(
            processes,
            self._stats.stages,
            (seed, number),
            given.memory_limit,
            is_seeded=given.seed is not None,
        )
        node = planner.plan(given.source, given.stages, self._wanted)
        self._end = ending.register(self, processes.close)
        self._elements = node.run((), places)
        return self._elements

    def close(self) -> None:
        """End its processes and free what it holds. Its state and its figures stay."""
        self._is_closed = True
        try:
            if self._end is not None:
                self._end()
        finally:
            self._elements = self._end = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def state_dict(self) -> dict[str, Any]:
        """Where the pass stands after the items that it has given, as plain JSON values."""
        position, mark = self._position, self._mark
        return self._layout.save(
            position if mark is None else position._replace(places=places_of(mark))
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from that state. The stream's later passes follow the state's."""
        position, wanted = self._layout.load(state)
        with self._lock:
            if self._description.is_read_once and self._stats.stages[0].items():
                raise FailedPreconditionError(
                    "The stream's source is an iterator, and has been read from. Load the state "
                    "before the first item."
                )
            self.close()
            self._position, self._wanted = position, wanted
            self._mark, self._is_closed = None, False
            self._stats = stats.PassStats([stage.name for stage in self._description.stages])
            self._on_load(position)

    def stats(self) -> stats.Stats:
        """For each stage: items, busy and waiting time, and bytes held."""
        return self._stats.read()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A stream's iterator stays in its process. Save its state_dict() instead.")
