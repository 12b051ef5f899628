"""A worker's partition, ready to run: blocks of units that pass values through slots.

Each reader of a value has its own slot and empties it, so the value lives no longer than it must.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from zrt.analysis.placement.segments import BlockingKind, Segment, Segmenter, prerequisites
from zrt.framework.graph import Body, Graph, Node, Output
from zrt.worker.compile.codegen import Generator
from zrt.worker.compile.facts import LIVENESS_PORT, BodyFacts

_SMALL_BODY_NODES = 256

Slots = Sequence[int]


@dataclass(slots=True)
class Unit:
    """A segment's code; or a receive or control-flow node, which the executor carries out."""

    node: Node
    blocking: bool
    successors: list[int]
    code: Callable[..., None] | None = None
    inputs: Slots = ()  # data first, then the liveness of control inputs
    outputs: Sequence[Slots] = ()  # by port, with liveness last
    blocks: Sequence[Block] = ()  # the branches, or the cond and the body


@dataclass(slots=True)
class Block:
    """A body that can wait."""

    units: list[Unit]
    waits: list[int]  # for how many others each unit waits
    first: list[Unit]  # those that wait for none
    slots: list[Any]  # as they are at the start
    args: Sequence[Slots]
    results: Slots
    doubtful: list[tuple[int, str]]  # the results that may be dead, with their names
    has_dead: bool  # whether any value may be


class Program:
    def __init__(self, graph: Graph, *, traced: bool = False, safe: bool = True) -> None:
        self._functions = graph.functions
        self._segmenter = Segmenter(graph.functions, safe=safe)
        self._generator = Generator(graph.functions, self._segmenter, traced=traced)
        self.module = self._generator.module
        self.main = self._block(graph.main)

    def _block(self, body: Body) -> Block:
        facts = BodyFacts(body)
        segments = self._segmenter.cut(body)
        slots: list[Any] = []
        readers: dict[Output, list[int]] = {}  # the slots of each value

        def reserve(value: Output) -> int:
            readers.setdefault(value, []).append(len(slots))
            slots.append(facts.static.get(value.node))
            return len(slots) - 1

        wanted = [self._outside_values(segment, facts) for segment in segments]
        taken = [list(map(reserve, values)) for values in wanted]
        results = list(map(reserve, body.results))
        position = {node.name: i for i, segment in enumerate(segments) for node in segment.nodes}
        given: list[dict[Output, list[int]]] = [{} for _ in segments]
        for value, its_slots in readers.items():
            if value.node in position:
                given[position[value.node]][value] = its_slots
        is_small = len(body.nodes) <= _SMALL_BODY_NODES
        units: list[Unit] = []
        for segment, values, inputs, outputs in zip(segments, wanted, taken, given, strict=True):
            node = segment.nodes[0]
            unit = Unit(node, segment.kind is BlockingKind.BLOCKING, [])
            if segment.kind is BlockingKind.WAITING:
                ports = *range(len(node.types)), LIVENESS_PORT
                unit.inputs = inputs
                unit.outputs = [outputs.get(Output(node.name, port), ()) for port in ports]
                unit.blocks = [self._block(self._functions[f]) for f in _functions_of(node)]
            elif self._generator.is_wide(segment, facts):
                unit.code = self._generator.wide_segment(node, inputs, outputs)
            else:
                sources = dict(zip(values, inputs, strict=True))
                unit.code = self._generator.segment(
                    segment,
                    body,
                    facts,
                    sources,
                    outputs,
                    spell_slots=is_small,
                )
            units.append(unit)
        needs = prerequisites(segments)
        for index, before in enumerate(needs):
            for earlier in before:
                units[earlier].successors.append(index)
        return Block(
            units,
            waits=[len(before) for before in needs],
            first=[unit for unit, before in zip(units, needs, strict=True) if not before],
            slots=slots,
            args=[readers.get(Output(arg), ()) for arg in body.args],
            results=results,
            doubtful=[(i, str(r)) for i, r in enumerate(body.results) if r.node in facts.dead],
            has_dead=bool(facts.dead),
        )

    def _outside_values(self, segment: Segment, facts: BodyFacts) -> Sequence[Output]:
        if segment.kind is BlockingKind.WAITING or self._generator.is_wide(segment, facts):
            return facts.needs(segment.nodes[0])
        inside, static = {node.name for node in segment.nodes}, facts.static
        needs = [value for node in segment.nodes for value in facts.needs(node)]
        return list(
            dict.fromkeys([v for v in needs if v.node not in inside and v.node not in static])
        )


def _functions_of(node: Node) -> list[str]:
    keys = {"If": ("then_branch", "else_branch"), "While": ("cond", "body")}.get(node.op)
    return [node.attrs[key].name for key in keys] if keys else node.function_names()
