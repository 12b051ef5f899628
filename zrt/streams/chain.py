"""Fused stages, as a process runs them on a chunk of items."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from zrt.calls import journal
from zrt.calls.status import process
from zrt.calls.status.file import ITEM
from zrt.framework.errors import OpError
from zrt.streams import items
from zrt.streams.randomness import derive, global_generators
from zrt.streams.stages import Key, Kind, Rounds
from zrt.values import exceptions, payloads
from zrt.values.program.exporter import Exporter

MAX_CHUNK = 1 << 10
_BITS = 12  # for an operation's number, and for an input's
_PIECE_SECONDS = 0.05
_DROPPED = object()


class Operation(NamedTuple):
    stage: int
    kind: Kind
    function: Any
    is_seeded: bool
    repeats: int = 0  # the `repeat` stages after it that its items have been through already


class Step(NamedTuple):
    """One call of a user's function. `part` counts within a batch, or a flat_map's outputs."""

    operation: int
    input: int
    part: int

    @classmethod
    def decode(cls, code: int) -> Step:
        part, rest = divmod(code - 1, 1 << 2 * _BITS)
        input, operation = divmod(rest, 1 << _BITS)
        return cls(operation, input, part)


class Chunk(NamedTuple):
    values: list[Any]
    keys: list[Key] | None  # only a seed needs them
    rounds: Rounds
    skip: int  # of a flat_map's outputs for the first value
    stop: int | None
    # For the status: where each value is in the source, or each of its members before a batch.
    places: Sequence[Any] = ()


class Piece:
    """What has become of some of a chunk's inputs."""

    def __init__(self, operations: int) -> None:
        self.values: list[Any] = []
        self.inputs: list[int] = []  # for each value, the input that it is from
        self.done = 0  # the inputs that are finished
        self.fault: tuple[Step, list[Any] | None, OpError] | None = None
        self.seconds = [0.0] * operations
        self.counts = [0] * operations


class Chain:
    """The operations before a "batch" run on each of a list's items, and the others on the batch.

    A "flat_map" is the last. With `is_prompt`, each of its outputs is sent at once.
    """

    def __init__(self, operations: list[Operation], seed: tuple[int, int], is_prompt: bool) -> None:
        self.operations = operations
        self.seed = seed
        self.is_prompt = is_prompt
        self.batch_at = next((n for n, o in enumerate(operations) if o.kind == "batch"), -1)

    def __call__(self, chunk: Chunk) -> Any:
        run = _Run(self, chunk)
        return run.pieces() if self.operations[-1].kind == "flat_map" else run.first_piece()


class Replica:
    """An actor that runs a chain. What `map_with` makes is made here, once."""

    def __init__(self, chain: Chain) -> None:
        operations = list(chain.operations)
        for number, operation in enumerate(operations):
            if operation.kind == "map_with":
                if operation.is_seeded:  # so that all processes make the same
                    global_generators.seed(derive(chain.seed[0], operation.stage))
                if not callable(function := operation.function()):
                    raise TypeError(
                        f"map_with() takes a function that makes the function to map with, but "
                        f"it gave {type(function).__name__}. To map with it, use map()."
                    )
                operations[number] = operation._replace(function=function)
        self._chain = Chain(operations, chain.seed, chain.is_prompt)

    def __call__(self, chunk: Chunk) -> Any:
        return self._chain(chunk)


class _Run:
    """It writes each step to the journal before it takes it, so that a crash names the item."""

    def __init__(self, chain: Chain, chunk: Chunk) -> None:
        self._chain, self._chunk = chain, chunk
        self._fields = journal.own.fields
        self._shown, self._places = process.own.fields, chunk.places
        self._operations = list(enumerate(chain.operations))
        self._begin_piece()

    def _begin_piece(self) -> None:
        self._piece, self._piece_bytes = Piece(len(self._operations)), 0
        self._due = time.perf_counter() + _PIECE_SECONDS

    def _end_piece(self) -> Piece:
        """Nothing here refers to its values afterwards, so they are sent with no copy."""
        self._fields[journal.STEP] = 0
        piece = self._piece
        self._begin_piece()
        return piece

    def first_piece(self) -> Piece:
        """It leaves the rest of the chunk once it has made enough."""
        last = len(self._chunk.values) - 1
        try:
            for input in range(last + 1):
                value = self._make(input, len(self._operations))
                self._piece.done = input + 1
                if self._add(value, input, is_last=input == last):
                    break
        except (Exception, SystemExit) as error:
            self._note(error)
        return self._end_piece()

    def pieces(self) -> Iterator[Piece]:
        chunk, last = self._chunk, len(self._operations) - 1
        try:
            for input in range(len(chunk.values)):
                if (value := self._make(input, last)) is not _DROPPED:
                    yield from self._expand(value, input, 0 if input else chunk.skip)
                self._piece.done = input + 1
        except (Exception, SystemExit) as error:
            self._note(error)
        yield self._end_piece()

    def _expand(self, value: Any, input: int, skip: int) -> Iterator[Piece]:
        number, operation = self._operations[-1]
        fields, clock, step = self._fields, time.perf_counter, 1 + number + (input << _BITS)
        if operation.is_seeded:
            self._seed(operation, self._key(input))
        fields[journal.STEP], start = step, clock()
        outputs = itertools.islice(operation.function(value), self._chunk.stop)
        for part in itertools.count():
            fields[journal.STEP] = step + (part << 2 * _BITS)
            output = next(outputs, _DROPPED)
            self._piece.seconds[number] += clock() - start
            if output is _DROPPED:
                return
            if part >= skip:
                self._piece.counts[number] += 1
                if self._add(output, input, is_last=self._chain.is_prompt):
                    del output
                    # Other tasks may run in this process meanwhile.
                    saved = global_generators.save() if operation.is_seeded else None
                    yield self._end_piece()
                    self._begin_piece()
                    self._piece.done = input
                    if saved is not None:
                        global_generators.restore(saved)
            start = clock()

    def _add(self, value: Any, input: int, *, is_last: bool) -> bool:
        """Whether the piece is complete."""
        if value is not _DROPPED and not is_last:
            self._piece_bytes += items.size_of(value)
        is_last = is_last or self._piece_bytes >= items.LARGE or time.perf_counter() > self._due
        if value is not _DROPPED:
            self._piece.values.append(value if is_last else items.snapshot(value))
            self._piece.inputs.append(input)
        return is_last

    def _key(self, input: int) -> Key:
        return self._chunk.keys and self._chunk.keys[input]

    def _make(self, input: int, end: int) -> Any:
        """An input, through the operations before `end`."""
        values, key, at = self._chunk.values, self._key(input), max(self._chain.batch_at, 0)
        value, values[input] = values[input], None
        shown = self._shown
        place: Any = self._places[input] if self._places else ()
        step = 1 + (input << _BITS)
        if inner := self._operations[:at]:
            for part, member in enumerate(value):
                shown[ITEM] = place[part] if place else -1
                inner_step = step + (part << 2 * _BITS)
                value[part] = self._apply(inner, member, key and key[part + 1], inner_step)
        shown[ITEM] = -1 if place == () else place[0] if at else place
        return self._apply(self._operations[at:end], value, key, step)

    def _apply(
        self, operations: list[tuple[int, Operation]], value: Any, key: Key, step: int
    ) -> Any:
        fields, piece, clock = self._fields, self._piece, time.perf_counter
        for number, operation in operations:
            fields[journal.STEP], start = step + number, clock()
            if operation.is_seeded:
                self._seed(operation, key)
            if operation.kind != "filter":
                value = operation.function(value)
            elif not operation.function(value):
                value = _DROPPED
            piece.seconds[number] += clock() - start
            if value is _DROPPED:
                break
            piece.counts[number] += 1
        return value

    def _seed(self, operation: Operation, key: Key) -> None:
        rounds = self._chunk.rounds
        for _ in range(operation.repeats):
            _, key, number = key
            rounds += (number,)
        global_generators.seed(derive(self._chain.seed, rounds, operation.stage, key))

    def _note(self, error: BaseException) -> None:
        if not self._fields[journal.STEP]:
            raise error
        process.own.failed += 1
        tensors = exceptions.pack(error, Exporter())
        report = exceptions.describe("The function raised", error)
        step = Step.decode(self._fields[journal.STEP])
        self._piece.fault = step, tensors and payloads.compact(tensors), report
        self._piece.done = step.input
