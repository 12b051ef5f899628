"""From nodes to Python: one statement a node, values in locals, each freed at its last use."""

from __future__ import annotations

import functools
import time
import traceback
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zrt.analysis.facts.liveness import maybe_dead
from zrt.analysis.placement.segments import Segment, Segmenter, is_static
from zrt.framework import dtypes
from zrt.framework.graph import Body, Node, Output, Subgraph, by_name
from zrt.framework.ops import group
from zrt.kernels import OPS
from zrt.kernels.context import Context
from zrt.kernels.invoke import as_tensor, bound_keywords, invoke, node_error
from zrt.kernels.math.fused import FUSED_OP
from zrt.kernels.state.variables import snapshot
from zrt.kernels.structure import identity
from zrt.worker.compile import markers
from zrt.worker.compile.source import Function, Module

# A node that may be dead has one more output, for its control edges: None, or the dead marker.
LIVENESS_PORT = -1

_MARKER_KERNELS: dict[str, Callable[..., Any]] = {
    "Switch": markers.switch,
    "_SwitchN": markers.switch_n,
    "Merge": markers.merge,
}
_BUILTINS = {
    "DEAD": markers.DEAD,
    "TRUE": np.True_,
    "alive": markers.alive,
    "as_tensor": as_tensor,
    "choose": markers.choose,
    "now": time.time_ns,
    "snapshot": snapshot,
    "scalar_truth": markers.scalar_truth,
    "truth": markers.truth,
}


class BodyFacts:
    """What the code of one body needs to know of it."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.dead = maybe_dead(body)
        self.static: dict[Output, Any] = {
            Output(name): _static_value(node)
            for name, node in body.nodes.items()
            if is_static(node)
        }

    def needs(self, node: Node) -> list[Output]:
        """The values that a node reads: its inputs, and the liveness of its control inputs."""
        if not self.dead or node.op in ("Merge", "ControlTrigger"):
            return list(node.inputs)
        return [*node.inputs, *(Output(c, LIVENESS_PORT) for c in node.controls if c in self.dead)]


def _static_value(node: Node) -> Any:
    if node.op != "Const":
        return invoke(node, [])[0]
    value = node.attrs["value"]
    value.flags.writeable = False
    return value[()] if value.ndim == 0 and value.dtype != dtypes.STRING else value


class Generator:
    """Writes the functions of one worker's share of a plan."""

    def __init__(
        self, functions: Mapping[str, Body], segmenter: Segmenter, *, traced: bool
    ) -> None:
        self.module = Module(_BUILTINS)
        self._functions = functions
        self._segmenter = segmenter
        self._traced = traced

    def segment(
        self,
        segment: Segment,
        facts: BodyFacts,
        taken: Mapping[Output, int],
        given: Mapping[Output, Sequence[int]],
    ) -> Callable[..., None]:
        """A function that takes its inputs out of slots, and leaves its outputs in others."""
        function = self.module.begin("segment", ["frame", "context", "slots"])
        for source, slot in taken.items():
            function.write(f"{function.allocate(source)} = slots[{slot}]; slots[{slot}] = None")
        self._write(function, [segment], facts, given.keys())
        for output, slots in given.items():
            function.write("".join(f"slots[{s}] = " for s in slots) + function.locals[output])
        function.write("return None")
        return self.module.finish(function)

    def whole(self, body: Body) -> Callable[..., list[Any]]:
        """A function of `frame`, `context` and the body's args that runs all of it."""
        args = [f"a{i}" for i in range(len(body.args))]
        function = self.module.begin("branch", ["frame", "context", *args])
        function.write(f"return [{', '.join(self._inline(function, body, args))}]")
        return self.module.finish(function)

    def _branch(self, name: str) -> str:
        return self.whole(self._functions[name]).__name__

    def _loop(self, node: Node) -> str:
        cond, body = (self._functions[node.attrs[key].name] for key in ("cond", "body"))
        args = [f"a{i}" for i in range(len(body.args))]
        function = self.module.begin("loop", ["frame", "context", *args])
        function.write("while not context.aborted:")
        function.depth += 1
        (verdict,) = self._inline(function, cond, args)
        function.write(f"if not ({_is_true(node, verdict)}): return [{', '.join(args)}]", node)
        results = self._inline(function, body, args)
        if changed := [(arg, new) for arg, new in zip(args, results, strict=True) if arg != new]:
            targets, values = (", ".join(side) for side in zip(*changed, strict=True))
            function.write(f"{targets} = {values}", node)
        function.depth -= 1
        function.write("context.check()")
        self.module.finish(function)
        return function.name

    def _inline(self, function: Function, body: Body, args: list[str]) -> list[str]:
        """Write a body that never waits, one segment after another. Gives its results."""
        facts = BodyFacts(body)
        arguments = [Output(arg) for arg in body.args]
        function.locals.update(zip(arguments, args, strict=True))
        self._write(function, self._segmenter.cut(body), facts, {*arguments, *body.results})
        results = [self._name(function, facts, result) for result in body.results]
        for key in arguments:
            del function.locals[key]
        for local in list(function.locals):
            function.release(local)
        return [
            f"alive({name}, {self.module.bind(str(result))})" if result.node in facts.dead else name
            for name, result in zip(results, body.results, strict=True)
        ]

    def _write(
        self,
        function: Function,
        segments: list[Segment],
        facts: BodyFacts,
        kept: Container[Hashable],
    ) -> None:
        last_use: dict[Hashable, str] = {
            value: node.name for s in segments for node in s.nodes for value in facts.needs(node)
        }
        for segment in segments:
            self._snapshot(function, segment, facts, last_use)
            for node in segment.nodes:
                self._statement(function, node, facts, last_use, kept)

    def _snapshot(
        self, function: Function, segment: Segment, facts: BodyFacts, last_use: dict[Hashable, str]
    ) -> None:
        """Read the segment's variables, where their handles are at hand on entry."""
        for node in segment.nodes:
            if node.op != "ReadVariableOp" or (handle := node.inputs[0]).node in facts.dead:
                continue
            if handle in facts.static or handle in function.locals:
                key = handle, "snapshot"
                if key not in function.locals:
                    read = f"snapshot({self._name(function, facts, handle)}, context)"
                    function.write(f"{function.allocate(key)} = {read}", node)
                last_use[key] = node.name

    def _statement(
        self,
        function: Function,
        node: Node,
        facts: BodyFacts,
        last_use: Mapping[Hashable, str],
        kept: Container[Hashable],
    ) -> None:
        needs = facts.needs(node)
        names = [self._name(function, facts, value) for value in needs]
        expression = self._expression(node, names)
        used: list[Hashable] = list(needs)
        if node.op == "ReadVariableOp" and (key := (needs[0], "snapshot")) in function.locals:
            # An unreadable variable fails here, after the effects that came before the read.
            expression = (
                f"{expression} if {function.locals[key]} is None else {function.locals[key]}"
            )
            used.append(key)
        freed = [
            function.release(value)
            for value in used
            if value in function.locals and last_use[value] == node.name and value not in kept
        ]
        outputs = [Output(node.name, port) for port in range(len(node.types))]
        if (liveness := Output(node.name, LIVENESS_PORT)) in last_use or liveness in kept:
            outputs.append(liveness)
        targets = [function.allocate(output) for output in outputs]

        lines = self._assignment(node, expression, targets)
        if node.name in facts.dead and node.op != "_Send":
            tests = [
                f"{n} is DEAD" for n, v in zip(names, needs, strict=True) if v.node in facts.dead
            ]
            function.write(
                f"if {(' and ' if node.op == 'Merge' else ' or ').join(tests) or False}:"
            )
            function.write("".join(f"{target} = " for target in targets) + "DEAD", deeper=1)
            function.write("else:")
            for line in lines or ["pass"]:
                function.write(line, node, deeper=1)
        else:
            for line in lines:
                function.write(line, node)

        unused = [output for output in outputs if output not in last_use and output not in kept]
        stale = [name for name in freed if name not in targets] + list(
            map(function.release, unused)
        )
        if stale:
            function.write(f"del {', '.join(stale)}")

    def _assignment(self, node: Node, expression: str | None, targets: list[str]) -> list[str]:
        op = OPS[node.op]
        data = targets[: len(node.types)]
        lines = [f"{liveness} = None" for liveness in targets[len(data) :]]
        if expression is None:
            return lines
        shaped = [_spell(item) for item in group(op.outputs, node.attrs, data)]
        call = [f"{', '.join(shaped)} = {expression}" if shaped else expression]
        if self._traced and node.op != "_Send":
            call = ["began = now()", *call, f"frame.record({self.module.bind(node)}, began)"]
        strings = [name for name, t in zip(data, node.types, strict=True) if t == dtypes.STRING]
        checks = ["context.check()"] * op.heavy
        return [*call, *(f"{name} = as_tensor({name})" for name in strings), *lines, *checks]

    def _expression(self, node: Node, names: list[str]) -> str | None:
        op, bind = OPS[node.op], self.module.bind
        inputs = names[: len(node.inputs)]
        if node.op in ("NoOp", "ControlTrigger"):
            return None
        if op.kernel is identity:
            return inputs[0]
        if node.op == "Const":
            return bind(_static_value(node))
        if node.op == FUSED_OP:
            return _call(bind(node.attrs["program"].run, "fused"), inputs)
        if node.op == "_Send":
            return f"frame.send({bind(node)}, {names[0] if names else None})"
        if node.op == "While":
            return _call(self._loop(node), ["frame", "context", *inputs])
        if node.op == "If":
            then, otherwise = (
                self._branch(node.attrs[f"{k}_branch"].name) for k in ("then", "else")
            )
            chosen = f"({then} if {_is_true(node, inputs[0])} else {otherwise})"
            return _call(chosen, ["frame", "context", *inputs[1:]])
        if node.op == "Case":
            branches = [self._branch(branch.name) for branch in node.attrs["branches"]]
            chosen = f"{_spell(branches)}[choose({inputs[0]}, {len(branches)})]"
            return _call(chosen, ["frame", "context", *inputs[1:]])
        kernel = op.kernel or _MARKER_KERNELS[node.op]
        keywords = {"num_outs": len(node.types)} if node.op == "_SwitchN" else bound_keywords(node)
        arguments = [_spell(item) for item in group(op.inputs, node.attrs, inputs)]
        for key, value in keywords.items():
            bound = _CompiledSubgraph(value, node.device) if isinstance(value, Subgraph) else value
            arguments.append(f"{key}={bind(bound)}")
        arguments += ["context=context"] * ("context" in op.keywords)
        return _call(bind(kernel, op.name.strip("_")), arguments)

    def _name(self, function: Function, facts: BodyFacts, value: Output) -> str:
        return function.locals.get(value) or self.module.bind(facts.static[value])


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
        weakref.finalize(self, generator.module.close)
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


def _is_true(node: Node, predicate: str) -> str:
    """A comparison of scalars gives numpy's one True, which needs no call."""
    return f"{predicate} is TRUE or {markers.truth_rule(node).__name__}({predicate})"


def _spell(item: str | list[str]) -> str:
    return item if isinstance(item, str) else f"[{', '.join(item)}]"


def _call(function: str, arguments: Iterable[str]) -> str:
    return f"{function}({', '.join(arguments)})"
