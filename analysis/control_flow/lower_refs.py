"""Ref-typed tensors become handles, read where a value is needed.

A ref is read when its consumer runs. So each consumer gets a read of its own, which waits for
everything else that the consumer waits for, and is dead whenever the consumer is.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from zrt.analysis.control_flow.guarded_refs import guarded_ref, reading_in_branches
from zrt.analysis.control_flow.ref_aliases import follow_aliases
from zrt.analysis.facts.bodies import Library, control_source, pruned, rewrite_bodies, unique
from zrt.analysis.facts.colocation import REF_OPS
from zrt.analysis.facts.resource_safety import REF_FORWARDING_OPS
from zrt.analysis.graphdef.validate import is_supported
from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Body, Graph, Namer, Node, Output, topological_order
from zrt.framework.ops import per_port
from zrt.kernels import OPS

_ALWAYS_READY_OPS = frozenset({"Const", "Variable", "VariableV2", "_Arg"})


def lower_refs(graph: Graph) -> Graph:
    return rewrite_bodies(graph, REF_OPS, _lower)


def _lower(body: Body, library: Library) -> Body:
    body, resizable = follow_aliases(body)
    lowering = _Lowering(body, resizable)
    order = topological_order(body.nodes)
    for node in order:
        lowering.retype(node)
    for node in order:
        lowering.read_inputs(node, library)
    reads = {result: lowering.read(result, result.node) for result in body.results}
    results = tuple(map(reads.__getitem__, body.results))
    return pruned(replace(body, nodes=lowering.nodes, results=results))


def _has_refs(node: Node) -> bool:
    return node.op in REF_OPS and is_supported(node)


def _ref_inputs(node: Node) -> list[bool]:
    if not _has_refs(node):
        return [False] * len(node.inputs)
    return [arg.is_ref for arg in per_port(OPS[node.op].inputs, node.attrs)]


class _Lowering:
    def __init__(self, body: Body, resizable: Mapping[Output, Output]) -> None:
        self._body = body
        self._resizable = resizable
        self._namer = Namer(body.nodes)
        self._ref_devices: dict[Output, str] = {}  # for each ref, the device of its variable
        self.nodes = dict(body.nodes)

    def retype(self, node: Node) -> None:
        if not _has_refs(node):
            return
        taken = (s for s, is_ref in zip(node.inputs, _ref_inputs(node), strict=True) if is_ref)
        device = next((self._ref_devices[s] for s in taken if s in self._ref_devices), node.device)
        types = list(node.types)
        for port, arg in enumerate(per_port(OPS[node.op].outputs, node.attrs)):
            if arg.is_ref:
                types[port] = dtypes.RESOURCE
                self._ref_devices[Output(node.name, port)] = device
        if node.op in REF_FORWARDING_OPS:
            attrs = {**node.attrs, "T": dtypes.RESOURCE}
            node = node._replace(op=node.op.removeprefix("Ref"), attrs=attrs)
        self.nodes[node.name] = node._replace(types=tuple(types))

    def read_inputs(self, node: Node, library: Library) -> None:
        if node.op not in REF_OPS and self._ref_devices.keys().isdisjoint(node.inputs):
            return
        ports = list(zip(node.inputs, _ref_inputs(node), strict=True))
        for source, is_ref in ports:
            if is_ref and source not in self._ref_devices:
                raise InvalidArgumentError(
                    f"Node {node.describe()} needs a variable, but its input '{source}' is a "
                    "plain value. A variable cannot be both fed and updated in one run.",
                    node.name,
                )
        if (ref := guarded_ref(node, self._body)) is not None and ref in self._ref_devices:
            self.nodes[node.name] = reading_in_branches(node, ref, library)
            ports = [(source, source == ref) for source in node.inputs]
        wanted = dict.fromkeys(s for s, is_ref in ports if not is_ref and s in self._ref_devices)
        if wanted:
            after = self._prerequisites(node, list(wanted))
            reads = {source: self.read(source, node.name, after) for source in wanted}
            inputs = tuple(s if is_ref else reads.get(s, s) for s, is_ref in ports)
            self.nodes[node.name] = self.nodes[node.name]._replace(inputs=inputs)

    def read(self, source: Output, consumer: str, after: tuple[str, ...] = ()) -> Output:
        """The value of `source`, which is itself unless it is a ref."""
        if source not in self._ref_devices:
            return source
        dtype = self._body.type_of(source)
        name = self._namer.fresh(f"{consumer}/read")
        origin = self.nodes[consumer].origin
        self.nodes[name] = Node(
            name,
            "ReadVariableOp",
            (source,),
            after,
            {"dtype": dtype},
            (dtype,),
            self._ref_devices[source],
            origin,
        )
        if source not in self._resizable:
            return Output(name)
        chosen = self.nodes[name]._replace(
            name=self._namer.fresh(f"{consumer}/aliased"),
            op="_AliasedValue",
            inputs=(self._resizable[source], Output(name)),
            controls=(),
            attrs={"T": dtype},
        )
        self.nodes[chosen.name] = chosen
        return Output(chosen.name)

    def _prerequisites(self, node: Node, refs: list[Output]) -> tuple[str, ...]:
        """The control inputs for the reads of `refs` by `node`."""
        if node.op == "Merge":  # it needs no other input, and outlives a dead control input
            return self._gate("ControlTrigger", node, node.controls)
        awaited = list(node.controls)
        for source in dict.fromkeys(node.inputs):
            producer = self.nodes[source.node]
            is_ready = producer.op in _ALWAYS_READY_OPS and not producer.controls
            if not is_ready and refs != [source]:
                awaited.append(control_source(source, producer, self._namer, self.nodes))
        after = unique(awaited)
        return self._gate("NoOp", node, after) if len(refs) > 1 and len(after) > 1 else after

    def _gate(self, op: str, consumer: Node, controls: tuple[str, ...]) -> tuple[str, ...]:
        if not controls:
            return ()
        name = self._namer.fresh(f"{consumer.name}/ready")
        self.nodes[name] = Node(name, op, controls=controls, device=consumer.device)
        return (name,)
