"""Each If, Case and While gets functions of its own, which compute only the outputs in use.

Once TensorFlow has taken a gradient, a cond or loop also gives every intermediate value, which a
run that wants no gradient must not pay for.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from zrt.analysis.control_flow.calls import function_attrs
from zrt.analysis.facts.bodies import Library, pruned
from zrt.framework.graph import Body, FunctionRef, Node, Output


def specialized(body: Body, functions: Mapping[str, Body], library: Library) -> Body:
    """`body`, with copies of `functions` that are added to `library`. All must be pruned."""
    callers = [node for node in body.nodes.values() if function_attrs(node)]
    if not callers:
        return body
    used = {source for node in body.nodes.values() for source in node.inputs}.union(body.results)
    nodes = dict(body.nodes)
    moved: dict[Output, Output] = {}

    def own(ref: FunctionRef, results: Iterable[Output]) -> FunctionRef:
        function = functions[ref.name]
        if (results := tuple(results)) != function.results:
            function = pruned(replace(function, results=results))
        return library.add(ref.name, specialized(function, functions, library))

    def branch(ref: FunctionRef, ports: list[int]) -> FunctionRef:
        return own(ref, (functions[ref.name].results[port] for port in ports))

    for node in callers:
        op, attrs, types = node.op.removeprefix("Stateless"), dict(node.attrs), node.types
        ports = [port for port in range(len(types)) if Output(node.name, port) in used]
        if op == "While":
            cond, loop_body = functions[attrs["cond"].name], functions[attrs["body"].name]
            attrs["cond"] = own(attrs["cond"], cond.results)
            attrs["body"] = own(attrs["body"], _needed_updates(cond, loop_body, ports))
        else:
            if op == "Case":
                attrs["branches"] = tuple(branch(ref, ports) for ref in attrs["branches"])
            else:
                attrs |= {key: branch(attrs[key], ports) for key in function_attrs(node)}
            if len(ports) < len(types):
                attrs["Tout"] = types = tuple(types[port] for port in ports)
                attrs.pop("output_shapes", None)
                moved |= {Output(node.name, p): Output(node.name, i) for i, p in enumerate(ports)}
        nodes[node.name] = node._replace(op=op, attrs=attrs, types=types)
    if moved:
        nodes = {name: _rewired(node, moved) for name, node in nodes.items()}
    return replace(body, nodes=nodes, results=tuple(moved.get(r, r) for r in body.results))


def _rewired(node: Node, moved: Mapping[Output, Output]) -> Node:
    return node._replace(inputs=tuple(moved.get(source, source) for source in node.inputs))


def _needed_updates(cond: Body, loop_body: Body, used_ports: list[int]) -> list[Output]:
    """The results of a loop's body. A variable that nothing needs keeps its first value."""
    tested = {name for node in cond.nodes.values() for name in node.predecessors()}
    tested.update(result.node for result in cond.results)
    updates = dict(zip(loop_body.args, loop_body.results, strict=True))
    wanted = [*loop_body.targets, *(loop_body.args[port] for port in used_ports)]
    wanted += [
        arg for arg, cond_arg in zip(loop_body.args, cond.args, strict=True) if cond_arg in tested
    ]
    needed: set[str] = set()
    for name in wanted:
        if name not in needed:
            needed.add(name)
            wanted += (
                [updates[name].node] if name in updates else loop_body.nodes[name].predecessors()
            )
    return [update if arg in needed else Output(arg) for arg, update in updates.items()]
