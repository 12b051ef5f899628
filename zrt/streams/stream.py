"""A stream: the description of a pipeline. Each `iter()` is one pass over it."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeAlias, TypeVar

from zrt.calls.api.submitter import Submitter
from zrt.calls.limits import MAX_INTERPRETERS
from zrt.calls.packer import name_of
from zrt.framework.errors import InvalidArgumentError
from zrt.streams import plan, sources
from zrt.streams.iterator import StreamIterator
from zrt.streams.stages import Description, Kind, Stage
from zrt.streams.state import Position

T = TypeVar("T")
U = TypeVar("U")
OnError: TypeAlias = Callable[[Any], object] | None

_MAX_STAGES = 200  # each may take a frame or two of the reader's stack


def stream(
    source: Iterable[T] | Any,
    *,
    executor: Submitter | None = None,
    seed: int | None = None,
    memory_limit: int | None = None,
) -> Stream[T]:
    """A pipeline over any iterable, whose functions run in other processes.

    With no `executor`, each pass starts processes of its own. With a `seed`, the order and the
    global random generators that each function sees are the same in every run. What the stages
    have made ahead of the reader keeps to `memory_limit` bytes.
    """
    if not (isinstance(source, Iterable) or hasattr(type(source), "__getitem__")):
        hint = " Call it, and pass what it gives." * callable(source)
        raise TypeError(f"A stream's source must be iterable, not {type(source).__name__}.{hint}")
    if executor is not None and not isinstance(executor, Submitter):
        raise TypeError(f"executor must be a zrt.Executor, not {type(executor).__name__}.")
    if executor is not None and (executor.settings.timeout or executor.settings.retries):
        raise InvalidArgumentError(
            "Give timeout and retries to a stream's stages, not its executor."
        )
    if isinstance(memory_limit, float) and memory_limit.is_integer():
        memory_limit = int(memory_limit)
    limit = None if memory_limit is None else _whole("memory_limit", memory_limit, 1)
    seed = None if seed is None else _whole("seed", seed, None)
    read = getattr(source, "__getitem__", None) if sources.can_index(source) else None
    first = Stage(0, "source", f"source({type(source).__name__})", read)
    return Stream(Description(source, (first,), executor, seed, limit))


class Stream(Generic[T]):
    """Each method gives a new stream, and leaves this one as it is."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._seed = int.from_bytes(os.urandom(8)) if description.seed is None else description.seed
        self._passes = 0

    def __iter__(self) -> StreamIterator[T]:
        self._passes += 1
        position = Position(self._seed, self._passes - 1, {})
        return StreamIterator(self._description, position, self._follow)

    def _follow(self, position: Position) -> None:
        self._seed, self._passes = position.seed, position.number + 1

    def __repr__(self) -> str:
        return f"<zrt stream {'.'.join(stage.name for stage in self._description.stages)}>"

    def map(
        self,
        fn: Callable[[T], U],
        *,
        workers: int | None = None,
        ordered: bool = True,
        timeout: float | None = None,
        retries: int = 0,
        on_error: OnError = None,
    ) -> Stream[U]:
        """`fn(item)` for each item.

        `timeout` is for one item, and `retries` for one whose process dies. With `on_error`, an
        item that fails is left out, and its error is passed to that function, in this process.
        """
        return self._call("map", fn, workers, ordered, timeout, retries, on_error)

    def map_with(
        self,
        make: Callable[[], Callable[[T], U]],
        *,
        workers: int = 1,
        gpus: int = 0,
        ordered: bool = True,
        timeout: float | None = None,
        retries: int = 0,
        on_error: OnError = None,
    ) -> Stream[U]:
        """`map` in processes of its own. In each, `make()` runs once and gives the function."""
        workers, gpus = _whole("workers", workers, 1), _whole("gpus", gpus, 0)
        return self._call("map_with", make, workers, ordered, timeout, retries, on_error, gpus)

    def flat_map(
        self,
        fn: Callable[[T], Iterable[U]],
        *,
        workers: int | None = None,
        ordered: bool = True,
        timeout: float | None = None,
        retries: int = 0,
        on_error: OnError = None,
    ) -> Stream[U]:
        """The items of `fn(item)` for each item. A generator's are taken only as they fit."""
        return self._call("flat_map", fn, workers, ordered, timeout, retries, on_error)

    def filter(
        self,
        fn: Callable[[T], object],
        *,
        workers: int | None = None,
        ordered: bool = True,
        timeout: float | None = None,
        retries: int = 0,
        on_error: OnError = None,
    ) -> Stream[T]:
        """The items for which `fn(item)` is true."""
        return self._call("filter", fn, workers, ordered, timeout, retries, on_error)

    def shuffle(self, buffer: int | None = None) -> Stream[T]:
        """A new order in each pass: of a whole sequence, or by way of a buffer of so many items."""
        if buffer is not None:
            return self._then("shuffle", buffer, count=_whole("buffer", buffer, 1))
        shuffled = self._then("shuffle", "")
        source, stages = shuffled._description[:2]
        if not any(stage is stages[-1] for stage in plan.stages_by_index(source, stages) or ()):
            why = (
                "it must come before the stages that change the items' positions"
                if sources.can_index(source)
                else f"it needs a sequence, such as a list, not a {type(source).__name__}"
            )
            raise InvalidArgumentError(
                f"shuffle() works by index, so {why}. Or give it a buffer: shuffle(1000)."
            )
        return shuffled

    def batch(
        self, size: int, *, drop_last: bool = False, collate: Callable[[list[T]], Any] | None = None
    ) -> Stream[Any]:
        """`collate(items)` for each `size` items.

        By default arrays, tensors and numbers are stacked, inside dicts and tuples.
        """
        if collate is not None:
            _check_callable("collate", collate)
        count = _whole("A batch's size", size, 1)
        return self._then("batch", size, function=collate, count=count, drop_last=bool(drop_last))

    def unbatch(self) -> Stream[Any]:
        """The rows of each array, tensor or list, inside dicts and tuples."""
        return self._then("unbatch", "")

    def repeat(self, times: int | None = None) -> Stream[T]:
        """The stages so far, so many times or for ever, with a new shuffle each time."""
        count = None if times is None else _whole("times", times, 0)
        if self._description.is_read_once and count not in (0, 1):
            raise InvalidArgumentError(
                "The stream's source is an iterator, which cannot be read again. Pass a list, or "
                "an object whose __iter__ starts anew."
            )
        return self._then("repeat", "" if times is None else times, count=count)

    def take(self, count: int) -> Stream[T]:
        """The first `count` items."""
        return self._then("take", count, count=_whole("count", count, 0))

    def shard(self, count: int, index: int) -> Stream[T]:
        """One of `count` streams that share the items: every `count`-th, from `index` on."""
        count, index = _whole("count", count, 1), _whole("index", index, 0)
        if index >= count:
            raise InvalidArgumentError(f"A shard's index must be below {count}, not {index}.")
        shard = self._then("shard", f"{count}, {index}", count=count, index=index)
        source, stages, _, seed, _ = shard._description
        is_by_index = any(s is stages[-1] for s in plan.stages_by_index(source, stages) or ())
        for stage in stages if count > 1 else ():
            if stage.kind == "shuffle" and seed is None:
                way_out = "Give the stream a seed, or shard before the shuffle."
            elif not stage.ordered and not is_by_index:
                way_out = "Shard before it."
            else:
                continue
            raise InvalidArgumentError(
                f"After {stage.name}, each shard would see another order, so items would be lost "
                f"and repeated. {way_out}"
            )
        return shard

    def _call(
        self,
        kind: Kind,
        function: Any,
        workers: int | None,
        ordered: bool,
        timeout: float | None,
        retries: int,
        on_error: OnError,
        gpus: int = 0,
    ) -> Stream[Any]:
        _check_callable(f"{kind}()'s first argument", function)
        if on_error is not None:
            _check_callable("on_error", on_error)
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise InvalidArgumentError(f"timeout must be a positive number, not {timeout!r}.")
        if workers is not None and (workers := _whole("workers", workers, 1)) > MAX_INTERPRETERS:
            raise InvalidArgumentError(f"workers can be {MAX_INTERPRETERS} at most, not {workers}.")
        return self._then(
            kind,
            name_of(function).rpartition("<locals>.")[2],
            function=function,
            workers=workers,
            gpus=gpus,
            ordered=bool(ordered),
            timeout=timeout and float(timeout),
            retries=_whole("retries", retries, 0),
            on_error=on_error,
        )

    def _then(self, kind: Kind, shown: object, **settings: Any) -> Stream[Any]:
        stages = self._description.stages
        if len(stages) > _MAX_STAGES:
            raise InvalidArgumentError(f"A stream can have {_MAX_STAGES} stages at most.")
        stage = Stage(len(stages), kind, f"{kind}({shown})", **settings)
        return Stream(self._description._replace(stages=(*stages, stage)))


def _whole(name: str, value: Any, least: int | None) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or (least is not None and int(value) < least):
        bound = "" if least is None else f" of at least {least}"
        raise InvalidArgumentError(f"{name} must be a whole number{bound}, not {value!r}.")
    return int(value)


def _check_callable(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}.")
