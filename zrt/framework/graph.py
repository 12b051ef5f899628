"""The graph IR. It is never changed in place: a pass builds a new graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from msgspec import Struct, structs

from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError

# Values: int, float, bool, str, DType, Shape, a read-only array, FunctionRef, or a tuple of one
# of these. Bytes that are not UTF-8 survive in a str as surrogate escapes.
Attrs: TypeAlias = Mapping[str, Any]

BACK_EDGE_OPS = frozenset({"NextIteration", "RefNextIteration"})
MERGE_OPS = frozenset({"Merge", "RefMerge"})
_CYCLE_NODES_SHOWN = 8
_MIN_NODES_IN_COLUMNS = 32


class _Record(Struct, frozen=True, gc=False):
    """Several times quicker to make and to read than a named tuple."""

    def _replace(self, **changes: Any) -> Self:
        """A changed copy, under the name that named tuples use."""
        return structs.replace(self, **changes)


class Output(_Record, frozen=True, order=True):
    """One tensor: a port of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


class FunctionRef(Struct, frozen=True, gc=False):
    """An attr that names an entry of `Graph.functions`."""

    name: str


class Node(_Record, frozen=True):
    name: str
    op: str
    inputs: tuple[Output, ...] = ()
    controls: tuple[str, ...] = ()
    attrs: Attrs = {}  # often shared with other nodes, which passes use to skip repeated work
    types: tuple[DType, ...] = ()  # one for each output
    device: str = ""
    origin: str = ""  # the line of the user's source that made the node

    def predecessors(self) -> list[str]:
        names = []
        for source in self.inputs:  # before Python 3.12, a comprehension costs a call
            names.append(source.node)
        names += self.controls
        return names

    def function_names(self) -> list[str]:
        names = []
        for value in self.attrs.values():
            if type(value) is FunctionRef:
                names.append(value.name)
            elif type(value) is tuple and value and type(value[0]) is FunctionRef:
                names += [item.name for item in value]
        return names

    def describe(self) -> str:
        """How an error names this node."""
        made = f", made at {self.origin}" if self.origin else ""
        return f"'{self.name}' ({self.op}{made})"


@dataclass(frozen=True, slots=True)
class Body:
    """Nodes by name: a whole graph, a pruned one, or a function.

    `args` names its `_Arg` nodes, in order: a function's arguments or a plan's feeds. `results`
    are its return values or fetches. `targets` must run even if no result needs them.
    """

    nodes: Mapping[str, Node] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    results: tuple[Output, ...] = ()
    targets: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Many nodes pickle quicker as a list for each field."""
        ends = self.args, self.results, self.targets
        if len(self.nodes) < _MIN_NODES_IN_COLUMNS:
            return Body, (self.nodes, *ends)
        fields = map(operator.attrgetter, Node.__struct_fields__)
        return _body_of_columns, ([list(map(get, self.nodes.values())) for get in fields], *ends)

    def type_of(self, output: Output) -> DType:
        return self.nodes[output.node].types[output.port]

    def roots(self) -> list[str]:
        return [*self.args, *(result.node for result in self.results), *self.targets]


def _body_of_columns(columns: list[list[Any]], *ends: Any) -> Body:
    return Body(dict(zip(columns[0], map(Node, *columns), strict=True)), *ends)


@dataclass(frozen=True)
class Graph:
    main: Body = field(default_factory=Body)
    functions: Mapping[str, Body] = field(default_factory=dict)
    producer: int = 0


@dataclass(frozen=True, eq=False)
class Subgraph:
    """An attr that holds a function ready to run: `graph.main`, whose nodes have no device."""

    name: str
    graph: Graph = field(repr=False)


def by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    return {node.name: node for node in nodes}


def argument(name: str, dtype: DType, device: str = "") -> Node:
    return Node(name, "_Arg", (), (), type_attrs(dtype), (dtype,), device)


@functools.cache
def type_attrs(dtype: DType) -> Attrs:
    """The attrs of a node that has only `T`."""
    return {"T": dtype}


def topological_order(nodes: Mapping[str, Node], roots: Iterable[str] | None = None) -> list[Node]:
    """Nodes after their inputs, depth first; only the ancestors of `roots`, if given.

    A loop's back edge orders nothing, but its source still counts as an ancestor.
    """
    if roots is None and is_sorted(nodes):
        return list(nodes.values())
    order: list[Node] = []
    finished: dict[str, bool] = {}
    starts = list(nodes if roots is None else roots)
    for start in starts:
        if start in finished:
            continue
        finished[start] = False
        path = [(nodes[start], iter(nodes[start].predecessors()))]
        while path:
            node, waiting = path[-1]
            for name in waiting:
                state = finished.get(name)
                if state:
                    continue
                source = nodes[name]
                if source.op in BACK_EDGE_OPS and node.op in MERGE_OPS:
                    starts.append(name)
                elif state is None:
                    finished[name] = False
                    path.append((source, iter(source.predecessors())))
                    break
                else:
                    raise _cycle_error([step.name for step, _ in path], name)
            else:
                finished[node.name] = True
                order.append(node)
                path.pop()
    return order


def is_sorted(nodes: Mapping[str, Node]) -> bool:
    """Whether each node comes after all that it reads or waits for."""
    seen: set[str] = set()
    for name, node in nodes.items():
        for source in node.inputs:
            if source.node not in seen:
                return False
        if node.controls and not seen.issuperset(node.controls):
            return False
        seen.add(name)
    return True


def _cycle_error(path: list[str], repeated: str) -> InvalidArgumentError:
    cycle = [*path[path.index(repeated) :], repeated][::-1]
    shown = " -> ".join(cycle[:_CYCLE_NODES_SHOWN]) + " ..." * (len(cycle) > _CYCLE_NODES_SHOWN)
    return InvalidArgumentError(f"The graph has a cycle: {shown}", repeated)


def reachable_functions(body: Body, functions: Mapping[str, Body]) -> dict[str, Body]:
    """The functions that `body` refers to, directly or not. Undefined ones are left out."""
    found: dict[str, Body] = {}
    bodies = [body] if functions else []
    plain: set[int] = set()  # attrs, by id, that name no function
    for current in bodies:
        for node in current.nodes.values():
            if id(node.attrs) in plain:
                continue
            if not (names := node.function_names()):
                plain.add(id(node.attrs))
            for name in names:
                if name not in found and name in functions:
                    found[name] = functions[name]
                    bodies.append(functions[name])
    return found


def used_names(nodes: Iterable[Node]) -> set[str]:
    """The nodes that any of these read or wait for."""
    names = set()
    for node in nodes:
        for source in node.inputs:
            names.add(source.node)
        if node.controls:
            names.update(node.controls)
    return names


class Namer:
    """Hands out names that differ from each other and from those in `taken`."""

    def __init__(self, taken: Container[str] = ()) -> None:
        self._taken = taken
        self._next_suffix: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._next_suffix or name in self._taken:
            suffix = self._next_suffix.get(stem, 1)
            self._next_suffix[stem] = suffix + 1
            name = f"{stem}_{suffix}"
        self._next_suffix[name] = 1
        return name
