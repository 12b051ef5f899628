"""The graph IR. It is never changed in place: a pass builds a new graph."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError

# Values: int, float, bool, str, DType, Shape, a read-only array, FunctionRef, or a tuple of one
# of these. Bytes that are not UTF-8 survive in a str as surrogate escapes.
Attrs: TypeAlias = Mapping[str, Any]

BACK_EDGE_OPS = frozenset({"NextIteration", "RefNextIteration"})
_CYCLE_NODES_SHOWN = 8


class Output(NamedTuple):
    """One tensor: a port of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass(frozen=True, slots=True)
class FunctionRef:
    """An attr that names an entry of `Graph.functions`."""

    name: str


class Node(NamedTuple):
    name: str
    op: str
    inputs: tuple[Output, ...] = ()
    controls: tuple[str, ...] = ()
    attrs: Attrs = {}
    types: tuple[DType, ...] = ()  # one an output
    device: str = ""
    origin: str = ""  # the line of the user's source that made the node

    def predecessors(self) -> list[str]:
        return [source.node for source in self.inputs] + list(self.controls)

    def function_names(self) -> Iterator[str]:
        for value in self.attrs.values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, FunctionRef):
                    yield item.name

    def describe(self) -> str:
        """How an error names this node."""
        made = f", made at {self.origin}" if self.origin else ""
        return f"'{self.name}' ({self.op}{made})"


@dataclass(frozen=True)
class Body:
    """Nodes by name: a whole graph, a pruned one, or a function.

    `args` names its `_Arg` nodes, in order: a function's arguments or a plan's feeds. `results`
    are its return values or fetches. `targets` must run even if no result needs them.
    """

    nodes: Mapping[str, Node] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    results: tuple[Output, ...] = ()
    targets: tuple[str, ...] = ()

    def type_of(self, output: Output) -> DType:
        return self.nodes[output.node].types[output.port]

    def roots(self) -> list[str]:
        return [*self.args, *(result.node for result in self.results), *self.targets]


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
    return Node(name, "_Arg", attrs={"T": dtype}, types=(dtype,), device=device)


def topological_order(nodes: Mapping[str, Node], roots: Iterable[str] | None = None) -> list[Node]:
    """Nodes after their inputs, depth first; only the ancestors of `roots`, if given.

    A loop's back edge orders nothing, but its source still counts as an ancestor.
    """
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
                if source.op in BACK_EDGE_OPS and node.op.endswith("Merge"):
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


def _cycle_error(path: list[str], repeated: str) -> InvalidArgumentError:
    cycle = [*path[path.index(repeated) :], repeated][::-1]
    shown = " -> ".join(cycle[:_CYCLE_NODES_SHOWN]) + " ..." * (len(cycle) > _CYCLE_NODES_SHOWN)
    return InvalidArgumentError(f"The graph has a cycle: {shown}", repeated)


def reachable_functions(body: Body, functions: Mapping[str, Body]) -> dict[str, Body]:
    """The functions that `body` refers to, directly or not. Undefined ones are left out."""
    found: dict[str, Body] = {}
    bodies = [body]
    for current in bodies:
        for node in current.nodes.values():
            for name in node.function_names():
                if name not in found and name in functions:
                    found[name] = functions[name]
                    bodies.append(functions[name])
    return found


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
