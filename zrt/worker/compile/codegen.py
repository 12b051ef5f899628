"""From nodes to Python: one statement for each node, with values in locals freed at last use."""

from __future__ import annotations

import functools
import time
import traceback
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from zrt.analysis.placement.segments import MAX_SEGMENT_NODES, Segment, Segmenter
from zrt.framework import dtypes
from zrt.framework.graph import Body, Node, Output, Subgraph, by_name
from zrt.framework.ops import group
from zrt.kernels import OPS
from zrt.kernels.context import Context
from zrt.kernels.invoke import as_tensor, bound_keywords, invoke, node_error
from zrt.kernels.math.fused import FUSED_OP
from zrt.kernels.state.variables import snapshot
from zrt.kernels.structure import identity
from zrt.worker.compile import markers, scalar_loops
from zrt.worker.compile.facts import LIVENESS_PORT, BodyFacts, static_value
from zrt.worker.compile.loops import LoopWriter
from zrt.worker.compile.markers import is_true
from zrt.worker.compile.source import Function, Module, spell

_MAX_INLINED_DEPTH = 16  # Python limits indentation, so deeper branches become functions

_MARKER_KERNELS: dict[str, Callable[..., Any]] = {
    "Switch": markers.switch,
    "_SwitchN": markers.switch_n,
    "Merge": markers.merge,
}
_BUILTINS = {
    "DEAD": markers.DEAD,
    "FALSE": np.False_,
    "TRUE": np.True_,
    "alive": markers.alive,
    "as_tensor": as_tensor,
    "choose": markers.choose,
    "give": markers.give,
    "now": time.time_ns,
    "snapshot": snapshot,
    "scalar_truth": markers.scalar_truth,
    "take": markers.take,
    "truth": markers.truth,
}


class Generator:
    """Writes the functions of one worker's partition of a plan."""

    def __init__(
        self, functions: Mapping[str, Body], segmenter: Segmenter, *, traced: bool
    ) -> None:
        self.module = Module(_BUILTINS)
        self.functions = functions
        self.segmenter = segmenter
        self.traced = traced
        self._written: dict[str, Callable[..., Any]] = {}  # by the name of the branch or loop body

    def segment(
        self,
        segment: Segment,
        body: Body,
        facts: BodyFacts,
        taken: Mapping[Output, int],
        given: Mapping[Output, Sequence[int]],
        *,
        spell_slots: bool,
    ) -> Callable[..., None]:
        """A function that takes its inputs out of slots, and leaves its outputs in others.

        With the slots' numbers in its source it runs quicker, but cannot share that source.
        """
        function = self.module.begin("segment", ["frame", "context", "slots"])
        writer = _BodyWriter(self, function, body, facts, kept=given)
        inputs = [function.allocate() for _ in taken]
        writer.names.update(zip(taken, inputs, strict=True))
        if taken and not spell_slots:
            function.write(f"{spell(inputs)} = take(slots, {function.bind([*taken.values()])})")
        else:
            for name, slot in zip(inputs, taken.values(), strict=True):
                function.write(f"{name} = slots[{slot}]; slots[{slot}] = None")
        writer.write([segment])
        outputs = [writer.names[output] for output in given]
        if given and not spell_slots:
            function.write(f"give(slots, {function.bind([*given.values()])}, {spell(outputs)})")
        else:
            for name, slots in zip(outputs, given.values(), strict=True):
                function.write("".join(f"slots[{slot}] = " for slot in slots) + name)
        function.write("return None")
        return self.module.finish(function)

    def is_wide(self, segment: Segment, facts: BodyFacts) -> bool:
        """Whether it is one kernel with so many inputs that naming each would be slow."""
        node = segment.nodes[0]
        if len(node.inputs) <= MAX_SEGMENT_NODES or self.traced or node.name in facts.dead:
            return False
        has_function = any(isinstance(value, Subgraph) for value in node.attrs.values())
        return OPS[node.op].kernel is not None and not has_function

    def wide_segment(
        self, node: Node, taken: Sequence[int], given: Mapping[Output, Sequence[int]]
    ) -> Callable[..., None]:
        """`taken` has a slot for each of the node's inputs."""
        function = self.module.begin("segment", ["frame", "context", "slots"])
        bind = function.bind
        readers = [given.get(Output(node.name, port), ()) for port in range(len(node.types))]
        outputs = f"{bind(invoke, 'invoke')}({bind(node)}, take(slots, {bind(taken)}), context)"
        function.write(f"give(slots, {bind(readers)}, {outputs})", node)
        return self.module.finish(function)

    def whole(self, body: Body) -> Callable[..., list[Any]]:
        """A function of `frame`, `context` and the body's args that runs all of it."""
        args = [f"a{i}" for i in range(len(body.args))]
        function = self.module.begin("branch", ["frame", "context", *args])
        function.write(f"return {spell(self.inline(function, body, args)[0])}")
        return self.module.finish(function)

    def branch(self, name: str) -> Callable[..., list[Any]]:
        if name not in self._written:
            self._written[name] = self.whole(self.functions[name])
        return self._written[name]

    def inline(
        self, function: Function, body: Body, args: list[str], scalars: set[str] | None = None
    ) -> tuple[list[str], list[str]]:
        """Write a body that never waits. Gives its results, and the locals that still hold them.

        In a loop over scalars, `scalars` names those of `args` that are expected to be scalars,
        and gains the results that are.
        """
        facts = BodyFacts(body)
        arguments = list(map(Output, body.args))
        writer = _BodyWriter(self, function, body, facts, kept={*arguments, *body.results})
        writer.names.update(zip(arguments, args, strict=True))
        if scalars is not None:
            writer.scalars = {a for a, name in zip(arguments, args, strict=True) if name in scalars}
        writer.write(self.segmenter.cut(body))
        results = list(map(writer.name, body.results))
        if scalars is not None:
            scalars.update(compress(results, map(writer.is_scalar, body.results)))
        for index, result in enumerate(body.results if facts.dead else ()):
            if result.node in facts.dead:
                results[index] = f"alive({results[index]}, {function.bind(str(result))})"
        for argument in arguments:
            del writer.names[argument]
        held = list(writer.names.values())
        function.free += held
        return results, held

    def loop(self, node: Node) -> Callable[..., list[Any]]:
        name = node.attrs["body"].name
        if name not in self._written:
            cond, body = self.functions[node.attrs["cond"].name], self.functions[name]
            args = [f"a{i}" for i in range(len(body.args))]
            function = self.module.begin("loop", ["frame", "context", *args])
            writer = LoopWriter(function, self.inline, node, cond, body, args)
            if not self.traced:
                writer.write_for_scalars()
            writer.write_while()
            self._written[name] = self.module.finish(function)
        return self._written[name]


class _BodyWriter:
    """Writes nodes of one body into a function. The values in `kept` outlive their last use."""

    def __init__(
        self,
        generator: Generator,
        function: Function,
        body: Body,
        facts: BodyFacts,
        kept: Container[Hashable],
    ) -> None:
        self.names: dict[Hashable, str] = {}  # the local of each value that is still needed
        self.scalars: set[Output] | None = None  # in a loop over scalars, those expected to be
        self._generator = generator
        self._function = function
        self._body = body
        self._facts = facts
        self._kept = kept
        self._last_use: dict[Hashable, Node] = {}

    def name(self, value: Output) -> str:
        return self.names.get(value) or self._function.bind(self._facts.static[value.node])

    def write(self, segments: list[Segment]) -> None:
        needs, last_use = self._facts.needs, self._last_use
        for segment in segments:
            for node in segment.nodes:
                for value in needs(node):
                    last_use[value] = node
        for segment in segments:
            for node in segment.nodes:
                if node.op == "ReadVariableOp":
                    self._snapshot(node)
            for node in segment.nodes:
                self._node(node)

    def _snapshot(self, node: Node) -> None:
        """Read a variable on entry to the segment, if its handle is known by then."""
        handle, facts = node.inputs[0], self._facts
        if handle.node not in facts.dead and (handle.node in facts.static or handle in self.names):
            key = handle, "snapshot"
            if key not in self.names:
                name = self.names[key] = self._function.allocate()
                self._function.write(f"{name} = snapshot({self.name(handle)}, context)", node)
            self._last_use[key] = node

    def _node(self, node: Node) -> None:
        function, names, last_use, kept = self._function, self.names, self._last_use, self._kept
        dead = self._facts.dead
        needs = self._facts.needs(node)
        inputs = list(map(self.name, needs))
        used: Sequence[Hashable] = needs
        snapshot = None
        if node.op == "ReadVariableOp" and (snapshot := names.get((needs[0], "snapshot"))):
            used = [*needs, (needs[0], "snapshot")]
        stale = []
        for value in used:
            if last_use[value] is node and value in names and value not in kept:
                stale.append(names.pop(value))
        # An output takes the local of an input, unless branches have yet to read that.
        spare = [] if node.op == "If" else stale
        ports = [*range(len(node.types)), LIVENESS_PORT] if dead else range(len(node.types))
        targets, unused = [], []
        for port in ports:
            output = Output(node.name, port)
            is_used = output in last_use or output in kept
            if is_used or port != LIVENESS_PORT:
                targets.append(spare.pop() if spare else function.allocate())
                if is_used:
                    names[output] = targets[-1]
                else:
                    unused.append(targets[-1])

        if node.name in dead and node.op != "_Send":
            tests = [f"{n} is DEAD" for n, v in zip(inputs, needs, strict=True) if v.node in dead]
            joined = (" and " if node.op == "Merge" else " or ").join(tests)
            function.write(f"if {joined or False}: {' = '.join([*targets, 'DEAD'])}")
            function.write("else:")
            function.depth += 1
            written = len(function.lines)
            self._run(node, inputs, targets, snapshot)
            if len(function.lines) == written:
                function.write("pass")
            function.depth -= 1
        else:
            self._run(node, inputs, targets, snapshot)

        if stale or unused:
            function.write(f"del {', '.join(stale + unused)}")
            function.free += stale + unused

    def _run(self, node: Node, inputs: list[str], targets: list[str], snapshot: str | None) -> None:
        """The statements that give `targets` the node's outputs, and then its liveness."""
        function, op = self._function, OPS[node.op]
        data = targets[: len(node.types)]
        traced = self._generator.traced and node.op != "_Send"
        if node.op in ("NoOp", "ControlTrigger"):
            pass
        elif node.op == "If" and not traced and function.depth < _MAX_INLINED_DEPTH:
            self._branches(node, inputs[: len(node.inputs)], data)
        elif self.scalars is None or not self._on_scalars(node, inputs, data):
            expression = self._expression(node, inputs)
            if snapshot:  # an unreadable variable fails here, after the effects before the read
                expression = f"{expression} if {snapshot} is None else {snapshot}"
            shaped = map(spell, group(op.outputs, node.attrs, data)) if op.has_lists else data
            if traced:
                function.write("began = now()", node)
            function.write(
                f"{', '.join(shaped)} = {expression}" if op.outputs else expression, node
            )
            if traced:
                function.write(f"frame.record({function.bind(node)}, began)", node)
            for name, dtype in zip(data, node.types, strict=True):
                if dtype.hasobject and dtype == dtypes.STRING:
                    function.write(f"{name} = as_tensor({name})", node)
            if op.heavy:
                function.write("context.check()", node)
        if len(targets) > len(data):
            function.write(f"{targets[-1]} = None", node)

    def is_scalar(self, value: Output) -> bool:
        constant = self._facts.static.get(value.node)
        return isinstance(constant, np.generic) or value in (self.scalars or ())

    def _on_scalars(self, node: Node, inputs: list[str], targets: list[str]) -> bool:
        """Write an elementwise node as operators, if its inputs are expected to be scalars."""
        assert self.scalars is not None
        if not all(map(self.is_scalar, node.inputs)):
            return False
        program = scalar_loops.program_of(node, self._body)
        if program is None:
            return False
        function = self._function
        operands = inputs[: len(node.inputs)]
        lines = program.statements(operands, targets[0], function.bind, function.globals)
        for step, line in zip(program.steps, lines, strict=True):
            function.write(line, step.node)
        self.scalars.add(Output(node.name))
        return True

    def _branches(self, node: Node, inputs: list[str], targets: list[str]) -> None:
        function, generator = self._function, self._generator
        scalar_ports = set(range(len(targets)))
        test = f"if {is_true(node, inputs[0])}:"
        for head, attr in ((test, "then_branch"), ("else:", "else_branch")):
            function.write(head, node)
            function.depth += 1
            body = generator.functions[node.attrs[attr].name]
            if self.scalars is None:
                results, held = generator.inline(function, body, inputs[1:])
            else:
                scalars = set(compress(inputs, map(self.is_scalar, node.inputs)))
                results, held = generator.inline(function, body, inputs[1:], scalars)
                scalar_ports -= {port for port, name in enumerate(results) if name not in scalars}
            line = f"{', '.join(targets)} = {', '.join(results)}" if targets else "pass"
            function.write(f"{line}; del {', '.join(held)}" if held else line, node)
            function.depth -= 1
        if self.scalars is not None:
            self.scalars.update(Output(node.name, port) for port in scalar_ports)

    def _expression(self, node: Node, names: list[str]) -> str:
        op, bind = OPS[node.op], self._function.bind
        inputs = names[: len(node.inputs)]
        if op.kernel is identity:
            return inputs[0]
        if node.op == "Const":
            return bind(static_value(node))
        if node.op == FUSED_OP:
            return _call(bind(node.attrs["program"].run, "fused"), inputs)
        if node.op == "_Send":
            return f"frame.send({bind(node)}, {names[0] if names else None})"
        if node.op in scalar_loops.CONTROL_FLOW_OPS:
            return self._control_flow(node, inputs)
        arguments = inputs
        if op.has_lists:
            arguments = list(map(spell, group(op.inputs, node.attrs, inputs)))
        if node.op == "_SwitchN":
            arguments.append(f"num_outs={len(node.types)}")
        elif op.keywords:
            for key, value in bound_keywords(node).items():
                is_function = isinstance(value, Subgraph)
                bound = _CompiledSubgraph(value, node.device) if is_function else value
                arguments.append(f"{key}={bind(bound)}")
            arguments += ["context=context"] * ("context" in op.keywords)
        return _call(bind(op.kernel or _MARKER_KERNELS[node.op], op.name.strip("_")), arguments)

    def _control_flow(self, node: Node, inputs: list[str]) -> str:
        generator, bind = self._generator, self._function.bind_function
        if node.op == "While":
            return _call(bind(generator.loop(node)), ["frame", "context", *inputs])
        if node.op == "If":
            refs = node.attrs["then_branch"], node.attrs["else_branch"]
            then, otherwise = (bind(generator.branch(ref.name)) for ref in refs)
            chosen = f"({then} if {is_true(node, inputs[0])} else {otherwise})"
        else:
            branches = [bind(generator.branch(ref.name)) for ref in node.attrs["branches"]]
            chosen = f"{spell(branches)}[choose({inputs[0]}, {len(branches)})]"
        return _call(chosen, ["frame", "context", *inputs[1:]])


class _CompiledSubgraph:
    """A dataset's function, as its kernel sees it. It has its own module: it outlives the plan."""

    def __init__(self, subgraph: Subgraph, device: str) -> None:
        self._subgraph = subgraph
        self._device = device

    @functools.cached_property
    def _compiled(self) -> tuple[Module, Callable[..., list[Any]]]:
        graph = self._subgraph.graph
        functions = {name: self._placed(body) for name, body in graph.functions.items()}
        generator = Generator(functions, Segmenter(functions), traced=False)
        return generator.module, generator.whole(self._placed(graph.main))

    def _placed(self, body: Body) -> Body:
        nodes = (node._replace(device=self._device) for node in body.nodes.values())
        return replace(body, nodes=by_name(nodes))

    def __call__(self, context: Context, args: Sequence[Any]) -> list[Any]:
        module, run = self._compiled
        try:
            return run(None, context, *args)
        except Exception as error:
            node = module.node_at(reversed(list(traceback.walk_tb(error.__traceback__))))
            call = Node(self._subgraph.name, "function", device=self._device)
            raise node_error(node or call, error) from None


def _call(function: str, arguments: Iterable[str]) -> str:
    return f"{function}({', '.join(arguments)})"
