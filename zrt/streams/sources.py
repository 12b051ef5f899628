"""The first node of a pass: a sequence, which is read by index, or any other iterable."""

from __future__ import annotations

import array
import collections.abc
import itertools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.streams import items, randomness
from zrt.streams.stages import Element, Key, Places, Rounds, Stage
from zrt.streams.stats import StageStats

_BLOCK = 4096  # positions whose indices are worked out at once


def can_index(source: Any) -> bool:
    kind = type(source)
    has_methods = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    is_labelled = hasattr(kind, "keys") or hasattr(kind, "columns")
    return has_methods and not is_labelled and not _is_torch(source, "IterableDataset")


def is_sequence(source: Any) -> bool:
    """Whether iterating it is known to give `source[0]`, `source[1]` and so on."""
    if isinstance(source, collections.deque) or not can_index(source):  # a deque's index is slow
        return False
    is_known = is_in_memory(source) or isinstance(source, collections.abc.Sequence)
    return is_known or _is_torch(source, "Dataset") or not hasattr(source, "__iter__")


def is_in_memory(source: Any) -> bool:
    """Whether reading an item costs less than sending its index."""
    is_builtin = type(source) in (list, tuple, range, str, bytes, array.array, collections.deque)
    return is_builtin or isinstance(source, np.ndarray) or items.is_dense_tensor(source)


def _is_torch(source: Any, name: str) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(source, getattr(data, name))


class Indexed:
    """It applies the `stages` that work by index. With no `read`, its items are the indices."""

    def __init__(
        self,
        length: int,
        read: Callable[[int], Any] | None,
        stages: list[Stage],
        seed: tuple[int, int],
        stats: list[StageStats],
    ) -> None:
        self._length, self._read, self._stages, self._seed = length, read, stages, seed
        self._counted = [stats[stage.number] for stage in stages] + stats[: read is not None]

    def run(self, rounds: Rounds, places: Places) -> Iterator[Element]:
        length, steps = self._order(rounds)
        for start in range(places.get(0, 0), length, _BLOCK):
            end = min(start + _BLOCK, length)
            positions = np.arange(start, end)
            for step in reversed(steps):
                positions = step(positions)
            indices, marks = positions.tolist(), iter(range(start + 1, end + 1))
            for stats in self._counted:
                stats.count_from(marks, end - start)
            yield from zip(self._values(indices), indices, marks, strict=True)

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Iterator[Element]:
        return zip(self._values(keys), keys, itertools.repeat(None))

    def __len__(self) -> int:
        return self._order(())[0]

    def _values(self, indices: Sequence[int]) -> Any:
        return indices if self._read is None else map(self._read, indices)

    def _order(self, rounds: Rounds) -> tuple[int, list[Callable[[Array], Array]]]:
        """The length, and for each stage what turns its positions into the earlier one's."""
        length, steps = self._length, list[Callable[[Array], Array]]()
        for stage in self._stages:
            if stage.count is None:
                seed = randomness.derive(self._seed, rounds, stage.number)
                steps.append(partial(randomness.permute, seed, length))
            elif stage.kind == "take":
                length = min(length, stage.count)
            else:
                steps.append(partial(_spread, stage.count, stage.index))
                length = len(range(stage.index, length, stage.count))
        return length, steps


def _spread(count: int, index: int, positions: Array) -> Array:
    spread: Array = positions * count + index
    return spread


class Iterated:
    """To resume, it reads up to its place again, and keeps the items at the `wanted` positions."""

    def __init__(self, source: Any, wanted: set[int], stats: StageStats, *, copies: bool) -> None:
        self._source, self._wanted, self._stats, self._copies = source, wanted, stats, copies
        self._readers: dict[Rounds, _Reader] = {}

    def run(self, rounds: Rounds, places: Places) -> Iterator[Element]:
        position, stats, clock = places.get(0, 0), self._stats, time.perf_counter
        reader = self._readers.get(rounds) or _Reader(self._source, self._wanted)
        self._readers.clear()
        try:
            reader.skip_to(position)
            start = clock()
            for value in reader.iterator:
                stats.busy += clock() - start
                stats.made += 1
                position += 1
                yield items.snapshot(value) if self._copies else value, position - 1, position
                start = clock()
        finally:
            del reader  # which closes a generator, unless the user has it too

    def remake(self, rounds: Rounds, keys: Sequence[Key]) -> Iterator[Element]:
        if keys:
            if (reader := self._readers.get(rounds)) is None:
                reader = self._readers[rounds] = _Reader(self._source, self._wanted)
            reader.skip_to(max(keys) + 1)
            yield from ((items.snapshot(reader.kept[key]), key, None) for key in keys)


class _Reader:
    def __init__(self, source: Any, wanted: set[int]) -> None:
        self.iterator = iter(source)
        self.kept: dict[int, Any] = {}
        self._wanted = wanted
        self._position = 0

    def skip_to(self, end: int) -> None:
        for value in itertools.islice(self.iterator, max(end - self._position, 0)):
            if self._position in self._wanted:
                self.kept[self._position] = items.snapshot(value)
            self._position += 1
        if self._position < end:
            raise InvalidArgumentError(
                f"The state does not fit this stream: it had read {end} items, but the source "
                f"has only {self._position}."
            )
