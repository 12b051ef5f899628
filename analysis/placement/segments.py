"""Cutting a worker's part of a body into segments, each of which becomes one piece of code.

Nodes share a segment only if they have the same blocking ancestors. Otherwise one node could delay
another that it is waiting for. A segment also reads all its variables on entry, so a read never
shares one with a write that it follows.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping

from msgspec import Struct

from zrt.analysis.facts.resource_safety import Access, access_of
from zrt.framework.graph import Body, Node, topological_order, used_names
from zrt.kernels import OPS
from zrt.kernels.state.resources import lasting_key

# It has many divisors, so the segments of a graph that repeats itself are often alike.
MAX_SEGMENT_NODES = 720
_ANCESTORS_REMEMBERED = 64


class BlockingKind(enum.IntEnum):
    """How long a node can take."""

    PROMPT = 0  # it only computes
    BLOCKING = 1  # it may wait or loop, on a thread of its own
    WAITING = 2  # it waits on no thread: a receive, or control flow round one or round a wait


class Segment(Struct):
    nodes: list[Node]
    kind: BlockingKind


class _Summary(Struct, frozen=True):
    """Of a node, with the functions that it runs."""

    kind: BlockingKind
    access: Access | None


_PLAIN = _Summary(BlockingKind.PROMPT, None)


def is_static(node: Node) -> bool:
    """Whether the node's value is fixed before any step: a constant, or a named handle."""
    if node.inputs or node.controls:
        return False
    if node.op == "Const":
        return True
    return lasting_key(node) is not None and "context" not in OPS[node.op].keywords


class _Blockers(Struct, frozen=True, eq=False):
    """A set of blocking ancestors. `subsets` has some of the sets that it includes."""

    subsets: frozenset[_Blockers] = frozenset()

    @classmethod
    def including(cls, sets: frozenset[_Blockers]) -> _Blockers:
        known = sets.union(*(blockers.subsets for blockers in sets))
        return cls(known if len(known) <= _ANCESTORS_REMEMBERED else sets)


class Segmenter:
    """Cuts the bodies of one graph. `safe=False` leaves out the cuts for resource safety."""

    def __init__(self, functions: Mapping[str, Body], *, safe: bool = True) -> None:
        self._functions = functions
        self._safe = safe
        self._summaries: dict[str, _Summary] = {}

    def kind_of(self, node: Node) -> BlockingKind:
        return self._summary(node).kind

    def _summary(self, node: Node) -> _Summary:
        if node.op not in ("If", "Case", "While"):
            return _op_summary(node.op)
        summary = _Summary(BlockingKind.BLOCKING, None) if node.op == "While" else _PLAIN
        for name in node.function_names():
            inner = self._summaries.get(name) or self._summary_within(name)
            if inner is not _PLAIN:
                summary = _Summary(max(summary.kind, inner.kind), summary.access or inner.access)
        return summary

    def _summary_within(self, function: str) -> _Summary:
        summary = _PLAIN
        for node in self._functions[function].nodes.values():
            if (inner := self._summary(node)) is not _PLAIN:
                kind = BlockingKind.WAITING if OPS[node.op].blocking else inner.kind
                access = Access.MODIFY if inner.access else summary.access
                summary = _Summary(max(summary.kind, kind), access)
        self._summaries[function] = summary
        return summary

    def cut(self, body: Body) -> list[Segment]:
        """The segments of a body, each after those it needs. Args and static nodes are in none."""
        # Sends come first, so that other workers can start.
        sends = [node.name for node in body.nodes.values() if node.op == "_Send"]
        order, summaries = [], []
        for node in topological_order(body.nodes, [*sends, *body.nodes] if sends else None):
            if node.inputs or not (node.op == "_Arg" or is_static(node)):
                order.append(node)
                summaries.append(self._summary(node))
        if summaries.count(_PLAIN) == len(order):
            return _pieces(order, BlockingKind.PROMPT)

        unblocked = _Blockers()
        joined: dict[frozenset[_Blockers], _Blockers] = {}
        sets: dict[str, _Blockers] = {}
        # A node's level, and the least level of a read or update that follows it.
        levels: dict[str, tuple[int, int]] = {}
        members: dict[tuple[_Blockers | str, int], list[Node]] = {}
        for node, summary in zip(order, summaries, strict=True):
            kind, access = summary.kind, summary.access
            before = [name for name in node.predecessors() if name in sets]
            blockers = _join({sets[name] for name in before}, unblocked, joined)
            level = max((levels[name][0] for name in before), default=0)
            next_read = max((levels[name][1] for name in before), default=0)
            if self._safe and access in (Access.READ, Access.MODIFY):
                level = max(level, next_read)
            if access in (Access.WRITE, Access.MODIFY):
                next_read = level + 1
            levels[node.name] = level, next_read
            if kind is BlockingKind.PROMPT:
                sets[node.name] = blockers
                members.setdefault((blockers, level), []).append(node)
            else:
                sets[node.name] = _Blockers.including(frozenset([blockers]))
                members[node.name, level] = [node]
        segments = [
            segment
            for nodes in members.values()
            for segment in _pieces(nodes, self.kind_of(nodes[0]))
        ]
        return _in_order(segments)


@functools.cache
def _op_summary(op: str) -> _Summary:
    if op in ("_Recv", "PyFunc"):
        return _Summary(BlockingKind.WAITING, None)
    kind = BlockingKind.BLOCKING if OPS[op].blocking else BlockingKind.PROMPT
    summary = _Summary(kind, access_of(Node("", op)))
    return _PLAIN if summary == _PLAIN else summary


def _pieces(nodes: list[Node], kind: BlockingKind) -> list[Segment]:
    """Segments of a size that compiles quickly. A node with more inputs than that is alone."""
    pieces: list[Segment] = []
    piece: list[Node] = []
    for node in nodes:
        is_wide = len(node.inputs) > MAX_SEGMENT_NODES
        if piece and (is_wide or len(piece) == MAX_SEGMENT_NODES):
            pieces.append(Segment(piece, kind))
            piece = []
        if is_wide:
            pieces.append(Segment([node], kind))
        else:
            piece.append(node)
    return [*pieces, Segment(piece, kind)] if piece else pieces


def _join(
    sets: set[_Blockers], unblocked: _Blockers, joined: dict[frozenset[_Blockers], _Blockers]
) -> _Blockers:
    sets.discard(unblocked)
    if 1 < len(sets) <= _ANCESTORS_REMEMBERED:
        sets = {
            blockers for blockers in sets if not any(blockers in other.subsets for other in sets)
        }
    if len(sets) <= 1:
        return sets.pop() if sets else unblocked
    key = frozenset(sets)
    if key not in joined:
        joined[key] = _Blockers.including(key)
    return joined[key]


def prerequisites(segments: list[Segment]) -> list[set[int]]:
    """For each segment, the positions of those that it waits for."""
    owner = {node.name: i for i, segment in enumerate(segments) for node in segment.nodes}
    return [
        {owner.get(name, i) for name in used_names(segment.nodes)} - {i}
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
