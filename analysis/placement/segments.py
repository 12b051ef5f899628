"""Cutting a worker's share of a body into segments, each of which becomes one piece of code.

Nodes share a segment only if they wait for the same blocking ancestors: otherwise one could hold up
the very node that would release it. And since a segment reads all its variables on entry, no two
resource ops that would make such a read stale share one.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from zrt.analysis.facts.resource_safety import Access, access_of
from zrt.framework.graph import Body, Node, topological_order
from zrt.kernels import OPS
from zrt.kernels.state.resources import lasting_key

_MAX_SEGMENT_NODES = 2000
_ANCESTORS_REMEMBERED = 64


class BlockingKind(enum.IntEnum):
    """How long a node can take."""

    PROMPT = 0  # it only computes
    BLOCKING = 1  # it may wait or loop, on a thread of its own
    WAITING = 2  # it waits on no thread: a receive, or control flow round one or round a wait


class Segment(NamedTuple):
    nodes: tuple[Node, ...]
    kind: BlockingKind


def is_static(node: Node) -> bool:
    """Whether the node's value is fixed before any step: a constant, or a named handle."""
    if node.inputs or node.controls:
        return False
    if node.op == "Const":
        return True
    return lasting_key(node) is not None and "context" not in OPS[node.op].keywords


@dataclass(frozen=True, eq=False)
class _Gate:
    """Stands for a set of blocking ancestors. It knows some of the gates that it implies."""

    implies: frozenset[_Gate] = frozenset()

    @classmethod
    def behind(cls, gates: frozenset[_Gate]) -> _Gate:
        known = gates.union(*(gate.implies for gate in gates))
        return cls(known if len(known) <= _ANCESTORS_REMEMBERED else gates)


class Segmenter:
    """Cuts the bodies of one graph. `safe=False` leaves out the cuts for resource safety."""

    def __init__(self, functions: Mapping[str, Body], *, safe: bool = True) -> None:
        self._functions = functions
        self._safe = safe
        self._kinds: dict[str, BlockingKind] = {}

    def kind_of(self, node: Node) -> BlockingKind:
        if node.op == "_Recv":
            return BlockingKind.WAITING
        if node.op not in ("If", "Case", "While"):
            return BlockingKind.BLOCKING if OPS[node.op].blocking else BlockingKind.PROMPT
        inner = max(map(self._kind_within, node.function_names()))
        return max(inner, BlockingKind.BLOCKING if node.op == "While" else BlockingKind.PROMPT)

    def _kind_within(self, function: str) -> BlockingKind:
        if function not in self._kinds:
            kinds = [
                BlockingKind.WAITING if OPS[node.op].blocking else self.kind_of(node)
                for node in self._functions[function].nodes.values()
            ]
            self._kinds[function] = max(kinds, default=BlockingKind.PROMPT)
        return self._kinds[function]

    def cut(self, body: Body) -> list[Segment]:
        """The segments of a body, each after those it needs. Args and static nodes are in none."""
        open_gate = _Gate()
        joined: dict[frozenset[_Gate], _Gate] = {}
        gates: dict[str, _Gate] = {}
        # A node's level, and the least level of a read or update that follows it.
        levels: dict[str, tuple[int, int]] = {}
        members: dict[tuple[_Gate | str, int], list[Node]] = {}
        # Sends come first, so that other workers can start.
        sends = [name for name, node in body.nodes.items() if node.op == "_Send"]
        for node in topological_order(body.nodes, [*sends, *body.nodes]):
            if node.op == "_Arg" or is_static(node):
                continue
            before = [name for name in node.predecessors() if name in gates]
            gate = _join({gates[name] for name in before}, open_gate, joined)
            level = max((levels[name][0] for name in before), default=0)
            next_read = max((levels[name][1] for name in before), default=0)
            access = access_of(node) if self._safe else None
            if access in (Access.READ, Access.MODIFY):
                level = max(level, next_read)
            if access in (Access.WRITE, Access.MODIFY):
                next_read = level + 1
            levels[node.name] = level, next_read
            if self.kind_of(node) is BlockingKind.PROMPT:
                gates[node.name] = gate
                members.setdefault((gate, level), []).append(node)
            else:
                gates[node.name] = _Gate.behind(frozenset([gate]))
                members[node.name, level] = [node]
        segments = [
            Segment(tuple(nodes[start : start + _MAX_SEGMENT_NODES]), self.kind_of(nodes[0]))
            for nodes in members.values()
            for start in range(0, len(nodes), _MAX_SEGMENT_NODES)
        ]
        return _in_order(segments)


def _join(gates: set[_Gate], open_gate: _Gate, joined: dict[frozenset[_Gate], _Gate]) -> _Gate:
    gates.discard(open_gate)
    if 1 < len(gates) <= _ANCESTORS_REMEMBERED:
        gates = {gate for gate in gates if not any(gate in other.implies for other in gates)}
    if len(gates) <= 1:
        return gates.pop() if gates else open_gate
    key = frozenset(gates)
    if key not in joined:
        joined[key] = _Gate.behind(key)
    return joined[key]


def prerequisites(segments: list[Segment]) -> list[set[int]]:
    """For each segment, the positions of those that it waits for."""
    owner = {node.name: i for i, segment in enumerate(segments) for node in segment.nodes}
    return [
        {owner.get(name, i) for node in segment.nodes for name in node.predecessors()} - {i}
        for i, segment in enumerate(segments)
    ]


def _in_order(segments: list[Segment]) -> list[Segment]:
    if len(segments) < 2:
        return segments
    outline = {
        str(i): Node(str(i), "NoOp", controls=tuple(map(str, sorted(needs))))
        for i, needs in enumerate(prerequisites(segments))
    }
    return [segments[int(node.name)] for node in topological_order(outline)]
