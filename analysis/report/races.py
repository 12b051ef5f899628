"""Uses of one variable that nothing orders, so that a step's result depends on timing."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from zrt.analysis.control_flow.cond_states import StateMap, both_live
from zrt.analysis.control_flow.functionalize_cond import functionalize_conds
from zrt.analysis.control_flow.functionalize_while import functionalize_loops
from zrt.analysis.control_flow.inline import inline_calls
from zrt.analysis.control_flow.lower_refs import lower_refs
from zrt.analysis.facts.resource_safety import Access, access_of
from zrt.framework import dtypes
from zrt.framework.graph import Body, Graph, Node, Output, topological_order
from zrt.kernels.context import ResourceKey
from zrt.kernels.state.resources import lasting_key

MAX_RACES = 100
_VARIABLE_OPS = frozenset({"VarHandleOp", "Variable", "VariableV2"})
_SOURCES_A_WALK = 4096


class Race(NamedTuple):
    """Node `writer` changes the variable. Node `other` reads it, or changes it too."""

    variable: str
    writer: str
    other: str
    other_writes: bool

    def __str__(self) -> str:
        verb = "writes" if self.other_writes else "reads"
        return (
            f"'{self.writer}' writes variable '{self.variable}' and '{self.other}' {verb} it, "
            "in no fixed order."
        )


class _Use(NamedTuple):
    position: int  # in its body's order; for a use inside an If or While, of that node
    node: str
    writes: bool


def find_races(graph: Graph) -> list[Race]:
    """At most `MAX_RACES` races of a graph that is pruned to one run.

    Each use is compared with the writes next to it in one possible order. So not every pair is
    listed, which could be quadratic, but the list is empty only once none is left.
    """
    lowered = inline_calls(functionalize_conds(functionalize_loops(lower_refs(graph))))
    finder = _Finder(lowered.functions)
    finder.visit(lowered.main, {})

    def as_written(name: str) -> str:
        consumer = re.sub(r"/read(_\d+)?$", "", name)
        return consumer if name not in graph.main.nodes and consumer in graph.main.nodes else name

    return [race._replace(other=as_written(race.other)) for race in finder.races]


class _Finder:
    def __init__(self, functions: Mapping[str, Body]) -> None:
        self._functions = functions
        self.races: list[Race] = []

    def visit(self, body: Body, given: dict[Output, ResourceKey]) -> dict[ResourceKey, _Use]:
        """Note the body's races, and give one use of each variable: a write, if there is one."""
        order = topological_order(body.nodes)
        variables = dict(given)
        uses: dict[ResourceKey, list[_Use]] = {}
        for position, node in enumerate(order):
            for variable, use in self._uses_by(node, variables).items():
                uses.setdefault(variable, []).append(use._replace(position=position))
        pairs = [(key, *pair) for key, some in uses.items() for pair in _neighbours(some)]
        for variable, *pair in itertools.islice(
            _unordered(order, pairs), MAX_RACES - len(self.races)
        ):
            writer, other = sorted(pair, key=lambda use: not use.writes)
            self.races.append(Race(variable.name, writer.node, other.node, other.writes))
        return {key: max(some, key=lambda use: use.writes) for key, some in uses.items()}

    def _uses_by(self, node: Node, variables: dict[Output, ResourceKey]) -> dict[ResourceKey, _Use]:
        """Also notes in `variables` which of them the node's outputs name."""
        if node.op in _VARIABLE_OPS and (key := lasting_key(node)):
            variables[Output(node.name)] = key
        taken = {i: variables[s] for i, s in enumerate(node.inputs) if s in variables}
        for port, dtype in enumerate(node.types if taken else ()):
            index = port if node.op in ("IdentityN", "While") else 0
            if dtype == dtypes.RESOURCE and index in taken:
                variables[Output(node.name, port)] = taken[index]
        uses: dict[ResourceKey, _Use] = {}
        functions = [self._functions[name] for name in node.function_names()]
        for function in functions:
            skipped = len(node.inputs) - len(function.args)
            given = {Output(function.args[i - skipped]): key for i, key in taken.items()}
            inner = self.visit(function, given)
            uses |= {key: use for key, use in inner.items() if use.writes or key not in uses}
        if not functions and (access := access_of(node)):
            uses = dict.fromkeys(taken.values(), _Use(0, node.name, access != Access.READ))
        return uses


def _neighbours(uses: Sequence[_Use]) -> Iterator[tuple[_Use, _Use]]:
    """Each use after the write before it, and each write after the reads since the last one."""
    last_write: list[_Use] = []
    reads: list[_Use] = []
    for use in uses:
        yield from ((earlier, use) for earlier in last_write)
        if use.writes:
            yield from ((read, use) for read in reads)
            last_write, reads = [use], []
        else:
            reads.append(use)


_Pair = tuple[ResourceKey, _Use, _Use]


def _unordered(order: Sequence[Node], pairs: Sequence[_Pair]) -> Iterator[_Pair]:
    """The pairs whose uses can both run, with no path from the first to the second."""
    states = StateMap(order if pairs else ()).of_node
    batches: dict[int, list[_Pair]] = {}
    for pair in pairs:
        batches.setdefault(pair[1].position // _SOURCES_A_WALK, []).append(pair)
    for number, batch in sorted(batches.items()):
        start, end = number * _SOURCES_A_WALK, max(second.position for _, _, second in batch)
        ancestors: dict[str, int] = {}  # a bit for each of the first nodes from `start` on
        for offset, node in enumerate(order[start : end + 1]):
            mask = 1 << offset if offset < _SOURCES_A_WALK else 0
            for name in node.predecessors():
                mask |= ancestors.get(name, 0)
            ancestors[node.name] = mask
        for variable, first, second in batch:
            earlier, later = order[first.position].name, order[second.position].name
            is_ordered = ancestors[later] >> (first.position - start) & 1
            if not is_ordered and both_live(states[earlier], states[later]):
                yield variable, first, second
