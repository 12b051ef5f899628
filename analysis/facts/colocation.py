"""Which nodes must share a device because of the resources that they use."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from zrt.analysis.graphdef.validate import is_supported
from zrt.framework import dtypes
from zrt.framework.devices import parse_device
from zrt.framework.dtypes import DType
from zrt.framework.graph import Body, Node, Output
from zrt.framework.ops import per_port
from zrt.kernels import OPS
from zrt.kernels.data.ops import PIPELINE_OPS, is_loop_body

_SELECTING_OPS = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
_LOOP_OPS = frozenset({"While", "StatelessWhile"})
# Their variants hold on to resources: a dataset to those that its functions use, a lock to a mutex.
_HOLDING_OPS = frozenset({*PIPELINE_OPS, "MutexLock", "ConsumeMutexLock"})


class _RefOps:
    """The ops that take or give a ref. Listing them would import every kernel."""

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def __contains__(name: str) -> bool:
        return name in OPS and any(arg.is_ref for arg in (*OPS[name].inputs, *OPS[name].outputs))


REF_OPS = _RefOps()


class Groups:
    """Disjoint sets of node names and of tensors that hold handles."""

    def __init__(self) -> None:
        self._parent: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        parent = self._parent
        while (above := parent.get(item, item)) != item:
            parent[item] = item = parent.get(above, above)
        return item

    def join(self, first: Hashable, second: Hashable) -> None:
        root = self.find(first)
        self._parent[root] = self._parent[self.find(second)] = root

    def __contains__(self, item: Hashable) -> bool:
        return item in self._parent

    def __len__(self) -> int:
        return len(self._parent)


class _Summary(NamedTuple):
    """What a function does to its handles, by position."""

    args: dict[int, Hashable]
    results: dict[int, Hashable]


@functools.lru_cache(maxsize=1024)
def has_resource(types: tuple[DType, ...]) -> bool:
    """Hashing dtypes is quicker than comparing them."""
    return dtypes.RESOURCE in types


def handle_inputs(node: Node, body: Body) -> list[Output]:
    """The inputs that the node uses as resources, rather than for their values."""
    if node.op in REF_OPS and is_supported(node):
        takes_ref = [arg.is_ref for arg in per_port(OPS[node.op].inputs, node.attrs)]
        return [
            s for s, ref in zip(node.inputs, takes_ref, strict=True) if ref or _is_resource(s, body)
        ]
    if node.op in _HOLDING_OPS:
        nodes = body.nodes
        return [s for s in node.inputs if _is_resource(s, body) or _holds_resources(nodes[s.node])]
    return [source for source in node.inputs if _is_resource(source, body)]


def handle_outputs(node: Node) -> list[Output]:
    if node.op in REF_OPS and is_supported(node):
        gives_ref = [arg.is_ref for arg in per_port(OPS[node.op].outputs, node.attrs)]
    elif has_resource(node.types):
        gives_ref = [False] * len(node.types)
    elif _holds_resources(node):
        return [Output(node.name)]
    else:
        return []
    return [
        Output(node.name, port)
        for port, dtype in enumerate(node.types)
        if gives_ref[port] or dtype == dtypes.RESOURCE
    ]


def _holds_resources(node: Node) -> bool:
    return node.op in _HOLDING_OPS and node.types == (dtypes.VARIANT,)


def _is_resource(source: Output, body: Body) -> bool:
    types = body.nodes[source.node].types
    return source.port < len(types) and types[source.port] == dtypes.RESOURCE


def shared_name_of(node: Node) -> tuple[str, str] | None:
    """The container and name by which two nodes may mean one resource."""
    name = node.attrs.get("shared_name") if is_supported(node) else None
    return (node.attrs.get("container", ""), name) if name else None


def group_by_resource(nodes: Collection[Node], body: Body, functions: Mapping[str, Body]) -> Groups:
    """Join each resource with those `nodes` that use it, through calls and control flow too."""
    summaries: dict[str, _Summary] = {}
    for name in _callees_first(nodes, functions):
        function = functions[name]
        groups = _group(function.nodes.values(), function, summaries)
        args = [Output(arg) for arg in function.args]
        summaries[name] = _Summary(
            {i: groups.find(arg) for i, arg in enumerate(args) if _is_resource(arg, function)},
            {
                i: groups.find(r)
                for i, r in enumerate(function.results)
                if _is_resource(r, function)
            },
        )
    return _group(nodes, body, summaries)


def _callees_first(nodes: Iterable[Node], functions: Mapping[str, Body]) -> list[str]:
    def callees(of: Iterable[Node]) -> list[str]:
        return [name for n in of for name in n.function_names() if name in functions]

    order: list[str] = []
    seen: set[str] = set()
    stack = [(name, False) for name in callees(nodes)] if functions else []
    while stack:
        name, expanded = stack.pop()
        if expanded:
            order.append(name)
        elif name not in seen:
            seen.add(name)
            stack.append((name, True))
            stack.extend((callee, False) for callee in callees(functions[name].nodes.values()))
    return order


def _may_have_handles(nodes: Collection[Node]) -> list[Node]:
    """`nodes` must include the makers of the handles that they use."""
    makers = {
        node.name
        for node in nodes
        if has_resource(node.types) or node.op in REF_OPS or node.op in _HOLDING_OPS
    }
    if not makers:
        return []
    return [n for n in nodes if n.name in makers or not makers.isdisjoint(n.predecessors())]


def _group(nodes: Collection[Node], body: Body, summaries: Mapping[str, _Summary]) -> Groups:
    groups = Groups()
    by_shared_name: dict[tuple[str, str], dict[str, str]] = {}
    for node in _may_have_handles(nodes):
        used, made = handle_inputs(node, body), handle_outputs(node)
        if node.op == "ReduceDataset" or is_loop_body(node):
            continue  # it becomes a loop, whose body may span workers
        if not used and not made:
            continue
        called = [name for name in node.function_names() if name in summaries]
        if called and node.op not in PIPELINE_OPS:
            _join_through_call(groups, node, [(name, summaries[name]) for name in called])
        elif node.op == "IdentityN":
            for output in made:
                groups.join(node.inputs[output.port], output)
        else:
            for handle in (*used, *made):
                groups.join(handle, node.name)
        if not used and (shared_name := shared_name_of(node)):
            # Two handles to one resource must move together, if either has to.
            same_name = by_shared_name.setdefault(shared_name, {})
            same_name.setdefault(node.device, node.name)
            request = parse_device(node.device)
            other = next(
                n for d, n in same_name.items() if not parse_device(d).conflicts_with(request)
            )
            groups.join(other, node.name)
    return groups


def _join_through_call(groups: Groups, node: Node, called: list[tuple[str, _Summary]]) -> None:
    inputs = node.inputs[1:] if node.op in _SELECTING_OPS else node.inputs
    for name, summary in called:
        for index, group in summary.args.items():
            if index < len(inputs):
                groups.join(inputs[index], (node.name, name, group))
                if node.op in _LOOP_OPS:
                    groups.join(inputs[index], Output(node.name, index))
        for index, group in summary.results.items():
            groups.join(Output(node.name, index), (node.name, name, group))
            if group not in summary.args.values():  # the function makes it, where the call runs
                groups.join(Output(node.name, index), node.name)
