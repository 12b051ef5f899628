"""The short cut for a step whose share is a straight line: receives, then one unit after another.

Nothing in it runs side by side, so it needs no frame to count what each unit waits for.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from zrt.framework.graph import Node
from zrt.worker.compile.program import Block, Unit
from zrt.worker.execution import Execution
from zrt.worker.frames import Iterations


class Line(NamedTuple):
    receives: dict[int, Unit]  # by edge
    units: list[Unit]  # segments that never wait, and calls of functions


def line_of(block: Block) -> Line | None:
    """None if some unit could start before a receive or an earlier unit is done, or could wait."""
    if block.has_dead or any(unit.blocking or unit.blocks for unit in block.units):
        return None
    receives = [unit for unit in block.first if unit.node.op == "_Recv"]
    rest = [index for index, unit in enumerate(block.units) if unit.node.op != "_Recv"]
    if (
        rest
        and len(receives) + len(rest) == len(block.units)
        and all(rest[0] in unit.successors for unit in receives)
        and all(b in block.units[a].successors for a, b in itertools.pairwise(rest))
    ):
        by_edge = {unit.node.attrs["edge"]: unit for unit in receives}
        return Line(by_edge, [block.units[index] for index in rest])
    return None


class LineExecution(Execution):
    """It is its own frame. Call `follow` before anything else."""

    def follow(self, line: Line) -> None:
        self._slots = self._program.main.slots.copy()
        self._left = line.units[::-1]
        self._missing = line.receives.copy()
        self._has_started = False

    def start(self, feeds: Sequence[Any]) -> None:
        if args := self._program.main.args:
            slots = self._slots
            for indexes, value in zip(args, feeds, strict=True):
                for index in indexes:
                    slots[index] = value
        with self.lock:
            self._has_started = True
            if self._missing:
                return
        self._go_on()

    def _arrive(self, key: tuple[int, Iterations], value: Any) -> None:
        with self.lock:
            for index in self._missing.pop(key[0]).outputs[0]:
                self._slots[index] = value
            if self._missing or not self._has_started:
                return
        self._go_on()

    def _awaited(self) -> Iterable[Node]:
        return [unit.node for unit in self._missing.values()] if self._has_started else ()

    def _go_on(self) -> None:
        left, slots = self._left, self._slots
        if not left:
            results = list(map(slots.__getitem__, self._program.main.results))
            slots.clear()
            self._succeed(results)
        elif left[-1].code is not None:
            self._host.scheduler.submit(partial(self.attempt, left[-1].node, self._compute))
        else:
            unit, inputs = left.pop(), []
            for index in unit.inputs:
                inputs.append(slots[index])
                slots[index] = None
            self._host.call(self, unit.node, inputs, partial(self._returned, unit))

    def _compute(self) -> None:
        self._left.pop().code(self, self.context, self._slots)  # type: ignore[misc]
        self._go_on()

    def _returned(self, unit: Unit, outputs: list[Any]) -> None:
        for port, value in enumerate(outputs):
            for index in unit.outputs[port]:
                self._slots[index] = value
        self._go_on()
