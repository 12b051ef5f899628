"""What the control-flow passes share: pruning bodies, and cutting functions out of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse

from msgspec import Struct, structs

from zrt.analysis.facts.liveness import SWITCH_OPS
from zrt.analysis.facts.resource_safety import Access, access_of
from zrt.framework import dtypes
from zrt.framework.devices import gpu_of
from zrt.framework.graph import (
    Body,
    FunctionRef,
    Graph,
    Namer,
    Node,
    Output,
    by_name,
    topological_order,
    type_attrs,
    used_names,
)
from zrt.kernels import OPS

MAX_NESTING = 50
# On an If or While made from Switches, which refuse any predicate but a scalar.
SCALAR_PREDICATE_ATTR = "_scalar_predicate"

_NOT_IN_NAMES = re.compile(r"\W")
_STATEFUL_CALLERS = frozenset({"Case", "If", "StatefulPartitionedCall", "While"})


class Library:
    """A graph's functions, while a pass adds to them."""

    def __init__(self, functions: Mapping[str, Body]) -> None:
        self.functions = dict(functions)
        self._namer = Namer(functions)

    def add(self, stem: str, body: Body) -> FunctionRef:
        name = self._namer.fresh(stem if stem.isidentifier() else _NOT_IN_NAMES.sub("_", stem))
        self.functions[name] = body
        return FunctionRef(name)


def rewrite_bodies(
    graph: Graph, ops: Container[str], rewrite: Callable[[Body, Library], Body]
) -> Graph:
    """Rewrite each body that has one of `ops`. Every node that `rewrite` is given must run."""

    def applies(body: Body) -> bool:
        return not present.isdisjoint(ops_of(body))

    present = {op for op in ops_of(graph.main, *graph.functions.values()) if op in ops}
    if not present:
        return graph
    library = Library(graph.functions)
    for name, function in graph.functions.items():
        if applies(function):
            library.functions[name] = rewrite(pruned_function(function), library)
    main = rewrite(graph.main, library) if applies(graph.main) else graph.main
    return replace(graph, main=main, functions=library.functions)


def ops_of(*bodies: Body) -> set[str]:
    return {node.op for body in bodies for node in body.nodes.values()}


def is_stateful(node: Node) -> bool:
    return node.op in _STATEFUL_CALLERS or (node.op in OPS and OPS[node.op].stateful)


def _has_effect(node: Node) -> bool:
    only_names_a_resource = not node.inputs and node.types == (dtypes.RESOURCE,)
    return is_stateful(node) and not only_names_a_resource and access_of(node) != Access.READ


def pruned(body: Body) -> Body:
    nodes = by_name(topological_order(body.nodes, body.roots()))
    return Body(nodes, body.args, body.results, body.targets)


def pruned_function(function: Body) -> Body:
    """Only what a call runs. As in TensorFlow, that is every side effect, listed or not."""
    effects = (node.name for node in function.nodes.values() if _has_effect(node))
    return pruned(replace(function, targets=unique([*function.targets, *effects])))


def unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def identity(name: str, source: Output, dtype: dtypes.DType, device: str) -> Node:
    return Node(name, "Identity", (source,), (), type_attrs(dtype), (dtype,), device)


def as_identity(node: Node, source: Output) -> Node:
    """An Identity that takes the place, the name and the control inputs of `node`."""
    dtype = node.types[0]
    attrs = type_attrs(dtype)
    return structs.replace(node, op="Identity", inputs=(source,), attrs=attrs, types=(dtype,))


def control_source(source: Output, producer: Node, namer: Namer, nodes: dict[str, Node]) -> str:
    """A node that ends after `source` is made and is dead if it is; added to `nodes` if new."""
    if producer.op not in SWITCH_OPS:
        return producer.name
    name = namer.fresh(f"{producer.name}/taken")
    nodes[name] = identity(name, source, producer.types[source.port], producer.device)
    return name


class Extract(Struct):
    """The part of a function that follows its arguments."""

    nodes: dict[str, Node]
    results: tuple[Output, ...]
    targets: tuple[str, ...]
    used: set[str]  # the nodes and arguments that it reads, returns or waits for


def extract_nodes(
    args: Container[str],
    nodes: Iterable[Node],
    results: Sequence[Output],
    renamed: Mapping[Output, Output],
) -> Extract:
    """All of `nodes`, which come in topological order, for use in a function.

    `renamed` says which argument, or which of `nodes`, stands for each tensor from outside.
    Control inputs from outside are left out, for the caller to wait for. So are plain copies of
    arguments, which served only to tie constants to their branch or loop.
    """
    renamed = dict(renamed)
    inner: dict[str, Node] = {}
    for node in nodes:
        inputs = tuple(map(renamed.get, node.inputs, node.inputs))
        controls = node.controls and tuple(filter(inner.__contains__, node.controls))
        if node.op == "Identity" and not controls and inputs[0].node in args:
            renamed[Output(node.name)] = inputs[0]
        else:
            inner[node.name] = structs.replace(node, inputs=inputs, controls=controls)
    returned = tuple(map(renamed.get, results, results))
    used = used_names(inner.values())
    for result in returned:
        used.add(result.node)
    return Extract(inner, returned, tuple(filterfalse(used.__contains__, inner)), used)


def extract_function(
    args: Sequence[Node],
    nodes: Iterable[Node],
    results: Iterable[Output],
    renamed: Mapping[Output, Output],
) -> Body:
    """A function that runs all of `nodes`, as `extract_nodes` gives them."""
    arguments = by_name(args)
    part = extract_nodes(arguments, nodes, tuple(results), renamed)
    return Body(arguments | part.nodes, tuple(arguments), part.results, part.targets)


def uses_gpu(*bodies: Body) -> bool:
    """For placed bodies."""
    devices = {node.device for body in bodies for node in body.nodes.values()}
    return any(gpu_of(device) is not None for device in devices)
