"""What a stream is made of, and what passes between the nodes that run it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from zrt.calls.api.submitter import Submitter

Kind: TypeAlias = Literal[
    "source", "map", "map_with", "flat_map", "filter",
    "shuffle", "batch", "unbatch", "repeat", "take", "shard",
]  # fmt: skip

# How to make an item again. It is a position in the source, or one of
#     (BATCH, key, key, ...)    (PART, key, number)    (ROUND, key, number)
Key: TypeAlias = Any
BATCH, PART, ROUND = "batch", "part", "round"

# Where a pass stands once an item has been given: the source's next position, or
# (stage, place, mark). A place that costs time to work out is a function that gives it.
Mark: TypeAlias = Any
Places: TypeAlias = dict[int, Any]  # a mark, as each stage's place
Rounds: TypeAlias = tuple[int, ...]  # of the `repeat` stages further on, the last one first

Element: TypeAlias = tuple[Any, Key, Mark]
Elements: TypeAlias = Iterator[Element | None]  # None: nothing is ready, so wait and ask again


@dataclasses.dataclass(frozen=True)
class Stage:
    number: int
    kind: Kind
    name: str
    function: Any = None
    workers: int | None = None
    gpus: int = 0
    ordered: bool = True
    timeout: float | None = None
    retries: int = 0
    on_error: Callable[[BaseException], object] | None = None
    count: int | None = None  # the size of a batch or a buffer, or how many times, items or shards
    index: int = 0  # of a shard
    drop_last: bool = False

    @property
    def is_one_to_one(self) -> bool:
        return self.kind in ("source", "map", "map_with") and self.on_error is None


class Description(NamedTuple):
    source: Any
    stages: tuple[Stage, ...]
    executor: Submitter | None
    seed: int | None
    memory_limit: int | None

    @property
    def is_read_once(self) -> bool:
        return isinstance(self.source, Iterator)


class Node(Protocol):
    def run(self, rounds: Rounds, places: Places) -> Elements:
        """Its items from these places on. With none, from the start."""

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Elements:
        """The items with these keys, in any order and without marks."""


def origins(key: Key) -> Iterator[int]:
    """The positions in the source that an item comes from."""
    if type(key) is int:
        yield key
    else:
        for inner in key[1:] if key[0] == BATCH else key[1:2]:
            yield from origins(inner)


def mark_of(places: Places, last: int) -> Mark:
    """The mark that the stages up to `last` start from."""
    mark = places.get(0, 0)
    for number in sorted(places):
        if 0 < number <= last:
            mark = number, places[number], mark
    return mark


def places_of(mark: Mark) -> Places:
    places = {}
    while type(mark) is not int:
        number, place, mark = mark
        places[number] = place() if callable(place) else place
    return {0: mark} | places
