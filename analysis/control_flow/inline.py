"""Calls are replaced by their functions' nodes, and the bodies that remain form a tree."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from zrt.analysis.control_flow.calls import CALL_OPS, CALLER_OPS, checked_functions
from zrt.analysis.control_flow.specialize import specialized
from zrt.analysis.facts.bodies import (
    SCALAR_PREDICATE_ATTR,
    Library,
    control_source,
    identity,
    is_stateful,
    pruned,
    pruned_function,
    unique,
)
from zrt.analysis.facts.liveness import SWITCH_OPS
from zrt.framework.graph import (
    Body,
    Graph,
    Namer,
    Node,
    Output,
    reachable_functions,
    topological_order,
)

# These are live, or may be, although something that they wait for is dead.
_DEAD_TOLERANT_OPS = frozenset({"ControlTrigger", "Merge"})


def inline_calls(graph: Graph) -> Graph:
    """`graph` must have no frames. Afterwards exactly one node refers to each function."""
    bodies = graph.main, *graph.functions.values()
    callers = [node for body in bodies for node in body.nodes.values() if node.op in CALLER_OPS]
    if all(node.op == "If" and SCALAR_PREDICATE_ATTR in node.attrs for node in callers):
        # Ifs made from Switches have their own functions already, which are pruned and well typed.
        return replace(graph, functions=reachable_functions(graph.main, graph.functions))
    flat: dict[str, Body] = {}
    for name in checked_functions(graph.main, graph.functions):
        flat[name] = pruned_function(_flattened(graph.functions[name], flat))
    if not flat:
        return replace(graph, functions={})
    library = Library({})
    main = specialized(pruned(_flattened(graph.main, flat)), flat, library)
    return replace(graph, main=main, functions=library.functions)


def _flattened(body: Body, flat: Mapping[str, Body]) -> Body:
    if not any(node.op in CALL_OPS for node in body.nodes.values()):
        return body
    inliner = _Inliner(body)
    for node in topological_order(body.nodes):
        node = node._replace(inputs=inliner.resolve(node.inputs))
        if node.op in CALL_OPS:
            inliner.inline(node, flat[node.attrs["f"].name])
        else:
            inliner.nodes[node.name] = node
    return replace(body, nodes=inliner.nodes, results=inliner.resolve(body.results))


def _has_switches(body: Body) -> bool:
    return any(node.op in SWITCH_OPS for node in body.nodes.values())


class _Inliner:
    """Builds a body without calls, from nodes that come in topological order.

    A call starts after all its inputs, is wholly dead if one of them is, and gives its outputs
    after its side effects. Control edges keep that so, wherever the difference could be seen.
    """

    def __init__(self, body: Body) -> None:
        self.nodes: dict[str, Node] = {}
        self._namer = Namer(body.nodes)
        self._outputs: dict[Output, Output] = {}
        self._may_be_dead = _has_switches(body)

    def resolve(self, outputs: Iterable[Output]) -> tuple[Output, ...]:
        return tuple(self._outputs.get(output, output) for output in outputs)

    def inline(self, call: Node, function: Body) -> None:
        """`function` is pruned, and so in topological order."""
        start = self._start(call, function)
        passed = dict(zip(function.args, call.inputs, strict=True))
        names = {name: source.node for name, source in passed.items()}
        started: set[str] = set()  # nodes that follow `start`, and die with it

        def outer(source: Output) -> Output:
            return passed.get(source.node) or Output(names[source.node], source.port)

        for node in function.nodes.values():
            if node.name in passed:
                continue
            name = names[node.name] = self._namer.fresh(f"{call.name}/{node.name}")
            controls = tuple(names[control] for control in node.controls)
            if start and node.op not in _DEAD_TOLERANT_OPS:
                if not started.isdisjoint(node.predecessors()):
                    started.add(node.name)
                elif node.op != "Const":
                    started.add(node.name)
                    controls += start
            self.nodes[name] = node._replace(
                name=name,
                inputs=tuple(map(outer, node.inputs)),
                controls=controls,
                device=node.device or call.device,
                origin=node.origin or call.origin,
            )

        # A side effect in an untaken branch is dead, which must not spread to the outputs.
        op = "ControlTrigger" if _has_switches(function) else "NoOp"
        effects = self._gate(op, call, "effects", [names[name] for name in function.targets])
        outputs = []
        for port, result in enumerate(function.results):
            source = outer(result)
            if controls := effects + (() if result.node in started else start):
                name = self._namer.fresh(f"{call.name}/output_{port}")
                device = self.nodes[source.node].device or call.device
                held = identity(name, source, call.types[port], device)
                self.nodes[name] = held._replace(controls=controls)
                source = Output(name)
            self._outputs[Output(call.name, port)] = source
            outputs.append(source.node)
        done = unique([*outputs, *effects, *start])
        self.nodes[call.name] = Node(call.name, "NoOp", controls=done, device=call.device)

    def _start(self, call: Node, function: Body) -> tuple[str, ...]:
        """What the function's nodes must wait for, beside their own inputs."""
        is_pure = not function.targets and not any(map(is_stateful, function.nodes.values()))
        awaited = list(call.controls)
        if self._may_be_dead or not is_pure:
            for source in call.inputs:
                producer = self.nodes[source.node]
                if producer.op not in ("Const", "VarHandleOp", "_Arg") or producer.controls:
                    awaited.append(control_source(source, producer, self._namer, self.nodes))
        return self._gate("NoOp", call, "start", awaited)

    def _gate(self, op: str, call: Node, role: str, awaited: list[str]) -> tuple[str, ...]:
        controls = unique(awaited)
        if len(controls) <= (op == "NoOp"):
            return controls
        name = self._namer.fresh(f"{call.name}/{role}")
        self.nodes[name] = Node(name, op, controls=controls, device=call.device)
        return (name,)
