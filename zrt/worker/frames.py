"""Running a block: each unit starts once those that it waits for are done.

Nothing here blocks. Control flow that waits is a chain of frames, each started by the last.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from zrt.framework.graph import Node
from zrt.kernels.context import Context
from zrt.worker.compile.markers import DEAD, alive, choose, truth_rule
from zrt.worker.compile.program import Block, Unit

Iterations = tuple[int, ...]


class Step(Protocol):
    """What a frame needs of its step."""

    context: Context
    lock: threading.Lock

    def schedule(self, node: Node | None, work: Callable[[], None]) -> None: ...
    def may_block(self) -> None: ...
    def check_deadline(self) -> None: ...
    def call(self, node: Node, inputs: list[Any], then: Callable[[list[Any]], None]) -> None: ...
    def send(self, node: Node, value: Any, iterations: Iterations) -> None: ...
    def expect(self, node: Node, iterations: Iterations, then: Callable[[Any], None]) -> None: ...
    def record(self, node: Node, start: int, end: int) -> None: ...


class Frame:
    """One run of a block. `iterations` holds the iteration number of each loop round it."""

    __slots__ = ("_block", "_execution", "_left", "_slots", "_then", "_waits", "iterations")

    def __init__(
        self,
        execution: Step,
        block: Block,
        iterations: Iterations,
        then: Callable[[list[Any]], None],
    ) -> None:
        self._execution = execution
        self._block = block
        self.iterations = iterations
        self._then = then
        self._slots = block.slots.copy()
        self._waits = block.waits.copy()
        self._left = len(block.units)

    def start(self, args: Sequence[Any]) -> None:
        self._fill(self._block.args, args)
        for unit in self._block.first:
            self._launch(unit)
        if not self._block.units:
            self._execution.schedule(None, self._end)

    def send(self, node: Node, value: Any) -> None:
        self._execution.send(node, value, self.iterations)

    def record(self, node: Node, began: int) -> None:
        self._execution.record(node, began, time.time_ns())

    def _fill(self, readers: Sequence[Sequence[int]], values: Sequence[Any]) -> None:
        slots = self._slots
        for indexes, value in zip(readers, values, strict=True):
            for index in indexes:
                slots[index] = value

    def _launch(self, unit: Unit) -> None:
        if unit.code is not None:
            self._execution.schedule(unit.node, partial(self._compute, unit))
        elif unit.node.op == "PyFunc":
            if (values := self._take_inputs(unit)) is not None:
                self._execution.call(unit.node, values, partial(self._yield, unit))
        elif unit.blocks:
            self._execution.schedule(unit.node, partial(self._branch_or_loop, unit))
        else:
            self._execution.expect(unit.node, self.iterations, partial(self._received, unit))

    def _compute(self, unit: Unit) -> None:
        execution = self._execution
        if unit.blocking:
            execution.may_block()
        unit.code(self, execution.context, self._slots)  # type: ignore[misc]
        if unit.blocking:
            execution.check_deadline()
        self._done(unit)

    def _received(self, unit: Unit, value: Any) -> None:
        if value is DEAD:
            self._die(unit)
        else:
            self._yield(unit, [value] if unit.node.types else [])

    def _take_inputs(self, unit: Unit) -> list[Any] | None:
        """None if one of them is dead, and so the unit is."""
        values = [self._slots[index] for index in unit.inputs]
        for index in unit.inputs:
            self._slots[index] = None
        for value in values:
            if value is DEAD:
                self._execution.schedule(unit.node, partial(self._die, unit))
                return None
        return values[: len(unit.node.inputs)]

    def _branch_or_loop(self, unit: Unit) -> None:
        if (values := self._take_inputs(unit)) is None:
            return
        if unit.node.op == "While":
            self._test(unit, 0, values)
            return
        selector = values.pop(0)
        is_if = unit.node.op == "If"
        truth = truth_rule(unit.node)
        chosen = int(not truth(selector)) if is_if else choose(selector, len(unit.blocks))
        then = partial(self._yield, unit)
        Frame(self._execution, unit.blocks[chosen], self.iterations, then).start(values)

    def _test(self, unit: Unit, iteration: int, values: list[Any]) -> None:
        then = partial(self._iterate, unit, iteration, values)
        Frame(self._execution, unit.blocks[0], (*self.iterations, iteration), then).start(values)

    def _iterate(self, unit: Unit, iteration: int, values: list[Any], verdict: list[Any]) -> None:
        if truth_rule(unit.node)(verdict[0]):
            then = partial(self._test, unit, iteration + 1)
            Frame(self._execution, unit.blocks[1], (*self.iterations, iteration), then).start(
                values
            )
        else:
            self._yield(unit, values)

    def _die(self, unit: Unit) -> None:
        self._fill(unit.outputs, [DEAD] * len(unit.outputs))
        self._done(unit)

    def _yield(self, unit: Unit, values: list[Any]) -> None:
        self._fill(unit.outputs, [*values, None])
        self._done(unit)

    def _done(self, unit: Unit) -> None:
        waits, ready = self._waits, []
        with self._execution.lock:
            for index in unit.successors:
                waits[index] -= 1
                if not waits[index]:
                    ready.append(index)
            self._left -= 1
            is_last = not self._left
        for index in ready:
            self._launch(self._block.units[index])
        if is_last:
            self._end()

    def _end(self) -> None:
        results = [self._slots[index] for index in self._block.results]
        self._slots.clear()
        for index, name in self._block.doubtful:
            alive(results[index], name)
        self._then(results)
