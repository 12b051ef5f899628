"""Each frame becomes one While.

A frame's *head* runs up to the predicate, once more often than its *body*, which follows the true
side of the loop's Switches. Usually the two share nothing but the loop's variables, and become the
While's two functions. Otherwise the whole frame becomes the While's body, Switches and all, and
passes its predicate in one more variable, so that every op still runs as often as it did.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Flag, auto

import numpy as np

from zrt.analysis.control_flow.frames import FRAME_OPS, LoopFrame, find_frames
from zrt.analysis.facts.bodies import (
    SCALAR_PREDICATE_ATTR,
    Library,
    as_identity,
    extract_function,
    rewrite_bodies,
    unique,
)
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import UnimplementedError
from zrt.framework.graph import Body, Graph, Namer, Node, Output, argument, topological_order


class _Part(Flag):
    HEAD = 0
    BODY = auto()  # downstream of a true side
    TAIL = auto()  # downstream of a false side


def functionalize_loops(graph: Graph) -> Graph:
    return rewrite_bodies(graph, FRAME_OPS, _functionalize)


def _functionalize(body: Body, library: Library) -> Body:
    root, *frames = find_frames(body)
    namer = Namer(body.nodes)
    targets = dict.fromkeys(body.targets)
    for frame in reversed(frames):
        assert frame.parent is not None
        loop = _Loop(frame, namer)
        frame.parent.nodes.update((node.name, node) for node in loop.replacement(library))
        if any(name in targets for name, node in frame.nodes.items() if node.op != "Exit"):
            targets[loop.name] = None
    nodes = {
        node.name: as_identity(node, node.inputs[0]) if node.op == "LoopCond" else node
        for node in topological_order(root.nodes)  # refuses a loop that waits for its own result
    }
    return replace(body, nodes=nodes, targets=tuple(name for name in targets if name in nodes))


def _refusal(node: Node, reason: str) -> UnimplementedError:
    return UnimplementedError(
        f"The loop cannot be run as a While: node {node.describe()} {reason}.", node.name
    )


class _Loop:
    """A frame whose inner frames are Whiles already."""

    def __init__(self, frame: LoopFrame, namer: Namer) -> None:
        self._nodes = nodes = frame.nodes
        self._namer = namer
        self._enters = [node for node in nodes.values() if node.op == "Enter"]
        self._exits = [node for node in nodes.values() if node.op == "Exit"]
        self._merges = [node for node in nodes.values() if self._is_loop_merge(node)]
        self._invariants = [node for node in self._enters if node.attrs.get("is_constant")]
        self._loop_cond = self._find_loop_cond()
        self._predicate = Output(self._loop_cond.name)
        self.name = namer.fresh(f"{self._loop_cond.name}_while")

        # A variable of the While takes the name of the Merge or the Enter that it stands for.
        variables = [*self._merges, *self._invariants]
        self._args = {v.name: argument(v.name, v.types[0], v.device) for v in variables}
        ends = [self._ends_of(merge) for merge in self._merges]
        self._initial = [enter.inputs[0] for enter in (*(e for e, _ in ends), *self._invariants)]
        self._next = [Output(node.name) for node in (*(n for _, n in ends), *self._invariants)]
        self._seeds: list[Node] = []

        stubs = {node.name: Node(node.name, "_Arg") for node in (*self._enters, *self._merges)}
        self._order = [
            node
            for node in topological_order(nodes | stubs)
            if node.name not in stubs and node.op != "Exit"
        ]
        self._origins: dict[Output, Output] = {}
        for node in (*self._order, *self._exits):
            self._check_inputs(node)
            if node.op == "Identity":
                self._origins[Output(node.name)] = self._origin(node.inputs[0])
        self._switches = {
            node.name: node
            for node in self._order
            if node.op == "Switch" and self._origin(node.inputs[1]) == self._predicate
        }
        self._parts = dict.fromkeys(stubs, _Part.HEAD)
        for node in (*self._order, *self._exits):
            self._parts[node.name] = self._part_of_node(node)

    def replacement(self, library: Library) -> list[Node]:
        """The While, and an Identity for each Exit."""
        exited = [self._exited_value(node) for node in self._exits]
        is_plain = all(value.node in self._args for value in exited) and self._splits_cleanly()
        ports = {Output(name): port for port, name in enumerate(self._args)}
        if is_plain:
            cond, body = self._split_functions()
        else:
            cond, body = self._whole_frame_functions(exited, ports)
        types = tuple(arg.types[0] for arg in self._args.values())
        loop = self._loop_cond._replace(
            name=self.name,
            op="While",
            inputs=tuple(self._initial),
            controls=unique(name for enter in self._enters for name in enter.controls),
            attrs={
                "T": types,
                "cond": library.add(f"{self.name}_cond", cond),
                "body": library.add(f"{self.name}_body", body),
                SCALAR_PREDICATE_ATTR: True,
            },
            types=types,
        )
        outputs = (
            as_identity(node._replace(controls=()), Output(self.name, ports[value]))
            for node, value in zip(self._exits, exited, strict=True)
        )
        return [*self._seeds, loop, *outputs]

    def _is_loop_merge(self, node: Node) -> bool:
        return node.op == "Merge" and any(
            self._nodes[source.node].op == "NextIteration" for source in node.inputs
        )

    def _find_loop_cond(self) -> Node:
        found = [node for node in self._nodes.values() if node.op == "LoopCond"]
        if not found:
            raise _refusal(self._enters[0], "enters a frame that has no LoopCond")
        if len(found) > 1:
            raise _refusal(found[1], f"shares its frame with another LoopCond, '{found[0].name}'")
        if not self._merges:
            raise _refusal(found[0], "is in a frame where no NextIteration leads to a Merge")
        return found[0]

    def _ends_of(self, merge: Node) -> tuple[Node, Node]:
        sources = sorted((self._nodes[source.node] for source in merge.inputs), key=lambda n: n.op)
        if [source.op for source in sources] != ["Enter", "NextIteration"]:
            raise _refusal(merge, "must have one Enter and one NextIteration as its inputs")
        if any(self._nodes[name].op != "Enter" for name in merge.controls):
            raise _refusal(merge, "has a control input")
        return sources[0], sources[1]

    def _check_inputs(self, node: Node) -> None:
        for name in node.predecessors():
            op = self._nodes[name].op
            if op == "NextIteration" or (op == "Enter" and name not in self._args):
                raise _refusal(node, f"uses the {op} '{name}', which only a loop's Merge may")
        for source in node.inputs:
            if source.port and source.node in self._args:
                raise _refusal(node, f"uses the value_index of the loop's Merge '{source.node}'")

    def _origin(self, source: Output) -> Output:
        return self._origins.get(source, source)

    def _part_of(self, source: Output) -> _Part:
        part = self._parts[source.node]
        if source.node in self._switches:
            part |= _Part.BODY if source.port else _Part.TAIL
        return part

    def _part_of_node(self, node: Node) -> _Part:
        part = _Part.BODY if node.op == "NextIteration" else _Part.HEAD
        for source in node.inputs:
            part |= self._part_of(source)
        for name in node.controls:
            part |= self._parts[name]
        return part

    def _exited_value(self, node: Node) -> Output:
        """The tensor of the head whose last value an Exit gives."""
        source = self._origin(node.inputs[0])
        if source.node not in self._switches or self._parts[node.name] != _Part.TAIL:
            raise _refusal(node, "must follow the false side of a Switch on the LoopCond")
        return self._switches[source.node].inputs[0]

    def _splits_cleanly(self) -> bool:
        """Whether the head is just the predicate's ancestors, and the body needs none of them."""
        deciding = {self._loop_cond.name}
        for node in reversed(self._order):
            if node.name in deciding:
                deciding.update(node.predecessors())
        for node in self._order:
            part = self._parts[node.name]
            if node.name in self._switches:
                fits = node.inputs[0].node in self._args and not node.controls
            elif part == _Part.HEAD:
                fits = node.name in deciding
            elif part == _Part.BODY:
                fits = node.name not in deciding and self._runs_only_with_body(node)
            else:
                fits = part == _Part.TAIL and node.op == "Identity"
            if not fits:
                return False
        return True

    def _runs_only_with_body(self, node: Node) -> bool:
        for name in node.predecessors():
            if self._parts[name] == _Part.HEAD:
                if name not in self._args and name not in self._switches:
                    return False
            elif self._nodes[name].op == "ControlTrigger" and node.op != "NextIteration":
                return False  # a trigger fires in the last iteration too
        return node.op != "Merge" or all(self._part_of(s) == _Part.BODY for s in node.inputs)

    def _inner_nodes(self) -> list[Node]:
        return [
            as_identity(node, node.inputs[0]) if node.op in FRAME_OPS else node
            for node in self._order
        ]

    def _split_functions(self) -> tuple[Body, Body]:
        args = list(self._args.values())
        nodes = [node for node in self._inner_nodes() if node.name not in self._switches]
        head = (node for node in nodes if self._parts[node.name] == _Part.HEAD)
        body = (node for node in nodes if self._parts[node.name] == _Part.BODY)
        passed = {Output(name, 1): switch.inputs[0] for name, switch in self._switches.items()}
        return (
            extract_function(args, head, [self._predicate], {}),
            extract_function(args, body, self._next, passed),
        )

    def _whole_frame_functions(
        self, exited: list[Output], ports: dict[Output, int]
    ) -> tuple[Body, Body]:
        """Adds a variable, and its entry in `ports`, for each exited value that is none yet."""
        nodes = self._inner_nodes()
        for port, merge in enumerate(self._merges):
            nodes += self._held_at_the_end(merge, self._next[port])
            self._next[port] = Output(nodes[-1].name)
        for node, value in zip(self._exits, exited, strict=True):
            if value not in ports:
                if dtypes.is_opaque(node.types[0]):
                    raise _refusal(node, "gives a handle or a variant that is no loop variable")
                ports[value] = len(self._args)
                self._add_variable(value, np.empty(0, node.types[0]))
        goes_on = self._add_variable(self._predicate, np.array(True))
        args = list(self._args.values())
        return (
            extract_function(args, [], [goes_on], {}),
            extract_function(args, nodes, self._next, {}),
        )

    def _held_at_the_end(self, variable: Node, updated: Output) -> list[Node]:
        """Nodes that give `updated`, or the variable as it is once the predicate is false."""
        dtype = variable.types[0]
        switch = variable._replace(
            name=self._namer.fresh(f"{variable.name}/last"),
            op="Switch",
            inputs=(Output(variable.name), self._predicate),
            attrs={"T": dtype},
            types=(dtype, dtype),
        )
        name = self._namer.fresh(f"{variable.name}/next")
        return [switch, variable._replace(name=name, inputs=(Output(switch.name), updated))]

    def _add_variable(self, updated: Output, initial: Array) -> Output:
        initial.flags.writeable = False
        dtype, device = initial.dtype, self._nodes[updated.node].device
        seed = self._namer.fresh(f"{updated.node}/initial")
        attrs = {"dtype": dtype, "value": initial}
        self._seeds.append(Node(seed, "Const", attrs=attrs, types=(dtype,), device=device))
        name = self._namer.fresh(f"{updated.node}/previous")
        self._args[name] = argument(name, dtype, device)
        self._initial.append(Output(seed))
        self._next.append(updated)
        return Output(name)
