"""A stream's saved state. It is a stored format, which docs/streams.md describes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zrt.framework.errors import InvalidArgumentError
from zrt.streams import plan
from zrt.streams.parallel import has_place
from zrt.streams.stages import BATCH, PART, ROUND, Key, Places, Stage, origins

FORMAT = "zrt.stream"
VERSION = 1


class Position(NamedTuple):
    seed: int
    number: int  # of the pass
    places: Places


class Layout:
    """What a state must agree with: all that decides which items come, and in what order."""

    def __init__(self, source: Any, stages: Sequence[Stage], seed: int | None) -> None:
        self._stages, self._seed = stages, seed
        by_index = plan.stages_by_index(source, stages)
        self._length = None if by_index is None else len(source)
        self._by_index = {stage.number for stage in by_index or ()}
        self._names = list(map(self._name, stages))

    def _name(self, stage: Stage) -> str:
        if stage.kind == "source":
            return "iterable" if self._length is None else f"sequence of {self._length}"
        numbers = [stage.count] * (stage.count is not None) + [stage.index] * (
            stage.kind == "shard"
        )
        words = [stage.kind.removesuffix("_with"), *map(str, numbers)]
        words += ["drop_last"] * stage.drop_last + ["unordered"] * (not stage.ordered)
        return " ".join(words + ["by index"] * (stage.number in self._by_index))

    def save(self, position: Position) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "stages": list(self._names),
            "seeded": self._seed is not None,
            "seed": str(position.seed),  # some readers of JSON round long numbers
            "pass": position.number,
            "places": [_as(list, position.places.get(stage.number)) for stage in self._stages],
        }

    def load(self, state: Any) -> tuple[Position, set[int]]:
        """Also gives the positions in the source whose items must be made again."""
        check_format(state, FORMAT, VERSION)
        try:
            self._check_fit(state)
            listed = zip(self._stages, state["places"], strict=True)
            places = {s.number: _as(tuple, place) for s, place in listed if place is not None}
            keys = [key for n, place in places.items() for key in self._keys_in(n, place)]
            wanted = {origin for key in keys for origin in origins(key)}
            if self._length is not None and max(wanted, default=-1) >= self._length:
                raise ValueError("an item is past the source's end")
            return Position(int(state["seed"]), _count(state["pass"]), places), wanted
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"The state is damaged: {error!r}.") from error

    def _check_fit(self, state: Mapping[str, Any]) -> None:
        seed = int(state["seed"]) if state["seeded"] else None
        if (names := list(state["stages"])) != self._names:
            why = f"its stages are {names}, and the stream's are {self._names}"
        elif seed != self._seed:
            why = f"its seed is {seed}, and the stream's is {self._seed}"
        else:
            return
        raise InvalidArgumentError(f"The state does not fit this stream: {why}.")

    def _keys_in(self, number: int, place: Any) -> Iterator[Key]:
        stage = self._stages[number]
        if stage.kind == "shuffle":
            given, keys = place
            counts = [given]
        elif stage.kind == "unbatch" or has_place(stage):
            keys, counts = [key for key, _ in place], [count for _, count in place]
        else:
            keys, counts = [], [place]
        for count in counts:
            _count(count)
        for key in keys:
            self._check_key(key, number - 1)
            yield key

    def _check_key(self, key: Key, number: int) -> None:
        """Whether that stage could have made it."""
        kind = self._stages[number].kind
        tag = {"batch": BATCH, "unbatch": PART, "flat_map": PART, "repeat": ROUND}.get(kind)
        if number == 0:
            _count(key)
        elif tag is None:
            self._check_key(key, number - 1)
        elif key[0] != tag:
            raise ValueError(f"{key} is not an item of stage {number}")
        else:
            for inner in key[1:] if tag == BATCH else key[1:2]:
                self._check_key(inner, number - 1)
            if tag != BATCH:
                _count(key[2])


def check_format(state: Any, format: str, version: int) -> None:
    if not isinstance(state, Mapping) or state.get("format") != format:
        raise InvalidArgumentError(f"This is not what state_dict() gives for a {format}.")
    if state.get("version") not in range(1, version + 1):
        raise InvalidArgumentError(
            f"The state has format version {state.get('version')!r}, and this release of zrt "
            f"reads up to {version}. Upgrade zrt."
        )


def _count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return value


def _as(kind: Any, value: Any) -> Any:
    """With lists for tuples, or the other way."""
    return kind([_as(kind, one) for one in value]) if isinstance(value, list | tuple) else value
