"""The functions that dataset ops call become graphs of their own, held in the ops' attrs.

An iterator calls them long after the step that made it, so they are no part of that step's plan.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from zrt.analysis.facts.bodies import MAX_NESTING, ops_of, pruned_function
from zrt.framework.errors import NotFoundError, UnimplementedError
from zrt.framework.graph import (
    Body,
    FunctionRef,
    Graph,
    Node,
    Output,
    Subgraph,
    argument,
    by_name,
    reachable_functions,
)
from zrt.kernels.data.ops import PIPELINE_OPS

_PYTHON_OPS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})


def embed_functions(graph: Graph, lower: Callable[[Graph], Graph]) -> Graph:
    """`graph` must have no frames. `lower` inlines a function's calls and simplifies it."""
    if PIPELINE_OPS.isdisjoint(ops_of(graph.main, *graph.functions.values())):
        return graph
    embedder = _Embedder(graph, lower)
    functions = {name: embedder.body(body, ()) for name, body in graph.functions.items()}
    return replace(graph, main=embedder.body(graph.main, ()), functions=functions)


class _Embedder:
    def __init__(self, graph: Graph, lower: Callable[[Graph], Graph]) -> None:
        self._graph = graph
        self._lower = lower
        self._subgraphs: dict[str, Subgraph] = {}

    def body(self, body: Body, callers: tuple[str, ...]) -> Body:
        changed = {
            node.name: node._replace(attrs={**node.attrs, **self._embedded(node, callers)})
            for node in body.nodes.values()
            if node.op in PIPELINE_OPS
        }
        return replace(body, nodes={**body.nodes, **changed}) if changed else body

    def _embedded(self, node: Node, callers: tuple[str, ...]) -> Mapping[str, Subgraph]:
        return {
            key: self._subgraph(node, value.name, callers)
            for key, value in node.attrs.items()
            if isinstance(value, FunctionRef)
        }

    def _subgraph(self, node: Node, name: str, callers: tuple[str, ...]) -> Subgraph:
        if name in self._subgraphs:
            return self._subgraphs[name]
        if name not in self._graph.functions:
            raise NotFoundError(
                f"Node {node.describe()} uses function '{name}', which is not defined.", node.name
            )
        if name in callers or len(callers) >= MAX_NESTING:
            raise UnimplementedError(
                f"Node {node.describe()} nests datasets' functions more than {MAX_NESTING} deep.",
                node.name,
            )
        main = _call_of(name, self._graph.functions[name])
        functions = {
            key: self.body(_unplaced(pruned_function(body)), (*callers, name))
            for key, body in reachable_functions(main, self._graph.functions).items()
        }
        lowered = self._lower(replace(self._graph, main=main, functions=functions))
        self._subgraphs[name] = Subgraph(name, lowered)
        return self._subgraphs[name]


def _call_of(name: str, function: Body) -> Body:
    """Inlining this call puts the function's name before those of its nodes."""
    takes = tuple(function.type_of(Output(arg)) for arg in function.args)
    gives = tuple(map(function.type_of, function.results))
    args = [argument(f"{name}>{index}", dtype) for index, dtype in enumerate(takes)]
    attrs = {"f": FunctionRef(name), "Tin": takes, "Tout": gives}
    inputs = tuple(Output(arg.name) for arg in args)
    call = Node(name, "StatefulPartitionedCall", inputs, attrs=attrs, types=gives)
    results = tuple(Output(name, port) for port in range(len(gives)))
    return Body(by_name([*args, call]), tuple(arg.name for arg in args), results, (name,))


def _unplaced(body: Body) -> Body:
    """All of it runs where the iterator is."""
    for node in body.nodes.values():
        if node.op in _PYTHON_OPS:
            raise UnimplementedError(
                f"Node {node.describe()} calls Python from a dataset's function. "
                "Apply it to the iterator's output instead.",
                node.name,
            )
    return replace(body, nodes=by_name(node._replace(device="") for node in body.nodes.values()))
