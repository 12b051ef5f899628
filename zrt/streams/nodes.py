"""The stages that run in the client. They move items and count them, and call no user code."""

from __future__ import annotations

import collections
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from zrt.streams import faults, items, randomness
from zrt.streams.collate import collate, uncollate
from zrt.streams.stages import (
    BATCH,
    PART,
    ROUND,
    Elements,
    Key,
    Node,
    Places,
    Rounds,
    Stage,
    mark_of,
)
from zrt.streams.stats import StageStats


class ClientNode:
    def __init__(self, upstream: Node, stage: Stage, stats: StageStats) -> None:
        self._upstream, self._stage, self._stats = upstream, stage, stats

    def run(self, rounds: Rounds, places: Places) -> Elements:
        raise NotImplementedError

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Elements:
        return self._upstream.remake(rounds, keys)

    def _call(self, function: Callable[[Any], Any], value: Any, key: Key) -> Any:
        start = time.perf_counter()
        try:
            return function(value)
        except Exception as error:
            faults.name_item(error, self._stage, key)
            raise
        finally:
            self._stats.busy += time.perf_counter() - start


class Take(ClientNode):
    """Its place is how many items it has given."""

    def run(self, rounds: Rounds, places: Places) -> Elements:
        number, most = self._stage.number, self._stage.count or 0
        given = places.get(number, 0)
        for element in self._upstream.run(rounds, places) if given < most else ():
            if element is not None:
                given += 1
                self._stats.made += 1
                element = element[0], element[1], (number, given, element[2])
            yield element
            if given >= most:
                return


class Shard(ClientNode):
    """Its place is how many items it has seen."""

    def run(self, rounds: Rounds, places: Places) -> Elements:
        number, count, index = self._stage.number, self._stage.count, self._stage.index
        seen = places.get(number, 0)
        for element in self._upstream.run(rounds, places):
            if element is None:
                yield None
                continue
            seen += 1
            if (seen - 1) % count == index:
                self._stats.made += 1
                yield element[0], element[1], (number, seen, element[2])


class Repeat(ClientNode):
    """Its place is the round that it is in."""

    def run(self, rounds: Rounds, places: Places) -> Elements:
        number, times, stats = self._stage.number, self._stage.count, self._stats
        first = places.get(number, 0)
        for round in itertools.count(first) if times is None else range(first, times):
            before = stats.made
            for element in self._upstream.run((*rounds, round), places):
                if element is not None:
                    stats.made += 1
                    element = element[0], (ROUND, element[1], round), (number, round, element[2])
                yield element
            if times is None and stats.made == before and not places:
                return  # or it would look for an item for ever
            places = {}

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Elements:
        for round, inner in sorted(_gather((key[2], key[1]) for key in keys).items()):
            for element in self._upstream.remake((*rounds, round), inner):
                yield element and (element[0], (ROUND, element[1], round), None)


class Group(ClientNode):
    """The items of each batch, as a list. It has no place of its own."""

    def run(self, rounds: Rounds, places: Places) -> Elements:
        size, values, keys, mark = self._stage.count, list[Any](), [BATCH], None
        for element in self._upstream.run(rounds, places):
            if element is None:
                yield None
                continue
            values.append(element[0])
            keys.append(element[1])
            mark = element[2]
            if len(values) == size:
                yield values, tuple(keys), mark
                values, keys = [], [BATCH]
        if values and not self._stage.drop_last:
            yield values, tuple(keys), mark

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Elements:
        found = {}
        for element in self._upstream.remake(rounds, [one for key in keys for one in key[1:]]):
            if element is None:
                yield None
            else:
                found[element[1]] = element[0]
        for key in keys:
            if members := [member for member in key[1:] if member in found]:
                yield [found.pop(member) for member in members], (BATCH, *members), None


class Collate(ClientNode):
    """For items that are in the client anyway."""

    def run(self, rounds: Rounds, places: Places) -> Elements:
        return self._collate(self._upstream.run(rounds, places))

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Elements:
        return self._collate(self._upstream.remake(rounds, keys))

    def _collate(self, groups: Elements) -> Elements:
        for group in groups:
            self._stats.made += group is not None
            yield group and (self._call(collate, group[0], group[1]), group[1], group[2])


class Unbatch(ClientNode):
    """Its place lists the batch that it is in, with how many of its items it has given."""

    def run(self, rounds: Rounds, places: Places) -> Elements:
        number = self._stage.number
        begun, start = dict(places.get(number, ())), mark_of(places, number - 1)
        remade = self._upstream.remake(rounds, list(begun))
        for element in itertools.chain(remade, self._upstream.run(rounds, places)):
            if element is None:
                yield None
                continue
            key, mark = element[1], start if element[2] is None else element[2]
            rows = self._call(uncollate, element[0], key)
            for part in range(begun.pop(key, 0), len(rows)):
                self._stats.made += 1
                place = ((key, part + 1),) if part + 1 < len(rows) else ()
                yield rows[part], (PART, key, part), (number, place, mark)

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Elements:
        wanted = parts_by_input(keys)
        for element in self._upstream.remake(rounds, list(wanted)):
            if element is None:
                yield None
                continue
            key, rows = element[1], self._call(uncollate, element[0], element[1])
            parts = [part for part in wanted.get(key, ()) if part < len(rows)]
            yield from ((rows[part], (PART, key, part), None) for part in parts)


class Shuffle(ClientNode):
    """Its place is how many items it has given, and the keys of those in its buffer."""

    def __init__(self, upstream: Node, stage: Stage, stats: StageStats, seed: object) -> None:
        super().__init__(upstream, stage, stats)
        self._seed = seed

    def run(self, rounds: Rounds, places: Places) -> Elements:
        number, size, stats = self._stage.number, self._stage.count or 1, self._stats
        seed, mark = randomness.derive(self._seed, rounds, number), mark_of(places, number - 1)
        given, held = places.get(number, (0, ()))
        found = {}
        for element in self._upstream.remake(rounds, held):
            if element is None:
                yield None
            else:
                found[element[1]] = element[0], items.size_of(element[0])
        keys = [key for key in held if key in found]
        values = [found.pop(key) for key in keys]
        stats.bytes_held = sum(size for _, size in values)
        # A mark is a copy of the keys, which many marks share, and the changes since that copy.
        copy, changes = tuple(keys), list[tuple[bool, Any]]()
        upstream = self._upstream.run(rounds, places)
        while True:
            for element in upstream if len(keys) < size else ():
                if element is None:
                    yield None
                    continue
                values.append((element[0], items.size_of(element[0])))
                stats.bytes_held += values[-1][1]
                keys.append(element[1])
                changes.append((True, element[1]))
                mark = element[2]
                if len(keys) == size:
                    break
            if not keys:
                return
            slot = randomness.mix(seed, given) % len(keys)
            given += 1
            stats.made += 1
            stats.bytes_held -= values[slot][1]
            if len(changes) > 2 * size:
                copy, changes = tuple(keys), []
            changes.append((False, slot))
            place = partial(_buffer_at, given, copy, changes, len(changes))
            yield _remove(values, slot)[0], _remove(keys, slot), (number, place, mark)


def _remove(buffer: list[Any], slot: int) -> Any:
    buffer[slot], buffer[-1] = buffer[-1], buffer[slot]
    return buffer.pop()


def _buffer_at(
    given: int, copy: tuple[Key, ...], changes: list[tuple[bool, Any]], count: int
) -> tuple[int, list[Key]]:
    keys = list(copy)
    for is_added, change in changes[:count]:
        keys.append(change) if is_added else _remove(keys, change)
    return given, keys


def parts_by_input(keys: Sequence[Key]) -> dict[Key, list[int]]:
    return _gather((key[1], key[2]) for key in keys)


def _gather(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    gathered = collections.defaultdict(list)
    for name, value in pairs:
        gathered[name].append(value)
    return dict(gathered)
