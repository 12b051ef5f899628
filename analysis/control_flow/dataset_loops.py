"""A reduction over a dataset that uses variables becomes a While round an iterator.

`for x in dataset` in a tf.function is such a reduction: of a scan that holds the loop's body, with
a `take_while` between them if the loop can break. As a While, that body is planned like any other,
so its variables may be on several workers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from zrt.analysis.facts.bodies import Library, pruned, rewrite_bodies
from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Body, FunctionRef, Graph, Namer, Node, Output, argument
from zrt.framework.shapes import ANY_SHAPE
from zrt.kernels import OPS
from zrt.kernels.data.ops import is_loop_body


def lower_dataset_loops(graph: Graph) -> Graph:
    return rewrite_bodies(graph, frozenset({"ReduceDataset"}), _lowered)


class _Builder:
    """Adds nodes to a body, on behalf of the reduction."""

    def __init__(self, reduce: Node, body: Body) -> None:
        self._reduce = reduce
        self._namer = Namer(body.nodes)
        self.nodes = dict(body.nodes)
        self.args: list[Output] = []

    def types(self, tensors: Sequence[Output]) -> tuple[DType, ...]:
        return tuple(self.nodes[tensor.node].types[tensor.port] for tensor in tensors)

    def take(self, types: Sequence[DType]) -> list[Output]:
        """New arguments."""
        names = [self._namer.fresh("arg") for _ in types]
        self.nodes.update(zip(names, map(argument, names, types), strict=True))
        self.args += map(Output, names)
        return list(map(Output, names))

    def add(
        self, op: str, inputs: Sequence[Output], after: Sequence[str] = (), **attrs: Any
    ) -> Node:
        attrs = OPS[op].complete(attrs, self.types(inputs))
        name, types = self._namer.fresh(f"{self._reduce.name}/{op}"), OPS[op].output_types(attrs)
        device, origin = self._reduce.device, self._reduce.origin
        node = Node(name, op, tuple(inputs), tuple(after), attrs, types, device, origin)
        self.nodes[name] = node
        return node

    def call(self, f: FunctionRef, inputs: Sequence[Output], gives: Sequence[DType]) -> Node:
        return self.add("StatefulPartitionedCall", inputs, f=f, Tout=tuple(gives))

    def function(self, results: Sequence[Output], library: Library) -> FunctionRef:
        args = tuple(arg.node for arg in self.args)
        return library.add(self._reduce.name, Body(self.nodes, args, tuple(results)))


def _outputs(node: Node) -> list[Output]:
    return [Output(node.name, port) for port in range(len(node.types))]


class _Stage(NamedTuple):
    """A scan, a `take_while` or the reduction."""

    function: FunctionRef
    state: tuple[Output, ...]
    captured: tuple[Output, ...]

    @classmethod
    def of(cls, node: Node, library: Library) -> _Stage:
        function = node.attrs.get("f", node.attrs.get("predicate"))
        if not isinstance(function, FunctionRef) or function.name not in library.functions:
            raise InvalidArgumentError(f"Node {node.describe()} names no function.", node.name)
        split = 1 + len(node.attrs.get("Tstate", ()))
        return cls(function, node.inputs[1:split], node.inputs[split:])


def _lowered(body: Body, library: Library) -> Body:
    for name in [node.name for node in body.nodes.values() if node.op == "ReduceDataset"]:
        chain = _chain(body.nodes[name], body)
        if any(body.type_of(source) == dtypes.RESOURCE for n in chain for source in n.inputs):
            body = replace(body, nodes=_Loop(chain, body, library).nodes())
            for node in chain[-2::-1]:
                body = _without_unread(node, body)
    return pruned(body)


def _without_unread(dataset: Node, body: Body) -> Body:
    """Control edges would keep it, and it would tie its variables to one worker."""
    read = {source for node in body.nodes.values() for source in node.inputs}.union(body.results)
    if Output(dataset.name) in read:
        return body
    blank = Node(dataset.name, "NoOp", controls=dataset.controls, device=dataset.device)
    return replace(body, nodes={**body.nodes, dataset.name: blank})


def _chain(reduce: Node, body: Body) -> list[Node]:
    """The reduction, after the scan and the `take_while` that belong to the same loop."""
    before = body.nodes[reduce.inputs[0].node]
    if before.op == "TakeWhileDataset" and is_loop_body(scan := body.nodes[before.inputs[0].node]):
        return [scan, before, reduce]
    return [before, reduce] if is_loop_body(before) else [reduce]


class _Loop:
    """Its variables are the next element, if any; the iterator; the states; what is captured."""

    def __init__(self, chain: list[Node], body: Body, library: Library) -> None:
        self._chain, self._body, self._library = chain, body, library
        self._stages = [_Stage.of(node, library) for node in chain]
        given = [*(s.state for s in self._stages), *(s.captured for s in self._stages)]
        self._given = [tensor for tensors in given for tensor in tensors]
        self._groups = [tuple(map(body.type_of, tensors)) for tensors in given]

    def nodes(self) -> dict[str, Node]:
        reduce = self._chain[-1]
        outer = _Builder(reduce, self._body)
        iterator = _outputs(outer.add("AnonymousIteratorV3", []))
        controls = [name for node in self._chain for name in node.controls]
        made = outer.add("MakeIterator", [self._chain[0].inputs[0], *iterator], controls)
        first = _outputs(outer.add("IteratorGetNextAsOptional", iterator, [made.name]))
        inputs = [*first, *iterator, *self._given]
        loop = outer.add("While", inputs, cond=self._test(), body=self._turn())
        start = 2 + sum(len(stage.state) for stage in self._stages[:-1])
        results = tuple(_outputs(loop)[start : start + len(self._stages[-1].state)])
        types = outer.types(results)
        if types != reduce.types:
            raise InvalidArgumentError(
                f"Node {reduce.describe()} must give the types of its state.", reduce.name
            )
        end = reduce._replace(op="IdentityN", inputs=results, attrs={"T": types})
        return {**outer.nodes, reduce.name: end._replace(controls=(loop.name,))}

    def _begin(self) -> tuple[_Builder, list[list[Output]], list[list[Output]]]:
        """A function of the loop's variables; each stage's state; and what each captured."""
        builder = _Builder(self._chain[-1], Body())
        builder.take([dtypes.VARIANT, dtypes.RESOURCE])
        groups = list(map(builder.take, self._groups))
        return builder, groups[: len(self._stages)], groups[len(self._stages) :]

    def _test(self) -> FunctionRef:
        builder, _, _ = self._begin()
        verdict = builder.add("OptionalHasValue", builder.args[:1])
        return builder.function(_outputs(verdict), self._library)

    def _turn(self) -> FunctionRef:
        builder, states, captured = self._begin()
        optional, iterator = builder.args[:2]
        first = self._library.functions[self._stages[0].function.name]
        takes = [first.type_of(Output(arg)) for arg in first.args]
        types = tuple(takes[len(states[0]) : len(takes) - len(captured[0])])
        shapes = (ANY_SHAPE,) * len(types)
        element = _outputs(
            builder.add("OptionalGetValue", [optional], output_types=types, output_shapes=shapes)
        )
        scanned: list[Output] = []
        if len(self._stages) > 1:
            gives = list(map(first.type_of, first.results))
            scan = builder.call(self._stages[0].function, states[0] + element + captured[0], gives)
            scanned, element = _outputs(scan)[: len(states[0])], _outputs(scan)[len(states[0]) :]
        inputs = [iterator, *states[-1], *element, *captured[-1]]
        takes_step = builder.types(inputs)
        gives_step = (dtypes.VARIANT, *builder.types(states[-1]))
        if len(self._stages) < 3:
            step = builder.call(self._step(takes_step), inputs, gives_step)
        else:
            goes_on = builder.call(self._stages[1].function, element + captured[1], [dtypes.BOOL])
            branches = {
                "then_branch": self._step(takes_step),
                "else_branch": self._stop(takes_step),
            }
            step = builder.add("If", _outputs(goes_on) + inputs, (), Tout=gives_step, **branches)
        following, *reduced = _outputs(step)
        unchanged = [tensor for tensors in captured for tensor in tensors]
        results = [following, iterator, *scanned, *reduced, *unchanged]
        return builder.function(results, self._library)

    def _step(self, takes: Sequence[DType]) -> FunctionRef:
        """Reduce one element, and only then ask for the next."""
        builder = _Builder(self._chain[-1], Body())
        iterator, *rest = builder.take(takes)
        reduced = builder.call(self._stages[-1].function, rest, self._chain[-1].types)
        following = builder.add("IteratorGetNextAsOptional", [iterator], [reduced.name])
        return builder.function(_outputs(following) + _outputs(reduced), self._library)

    def _stop(self, takes: Sequence[DType]) -> FunctionRef:
        builder = _Builder(self._chain[-1], Body())
        state = builder.take(takes)[1 : 1 + len(self._stages[-1].state)]
        return builder.function(_outputs(builder.add("OptionalNone", [])) + state, self._library)
