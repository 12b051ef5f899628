"""Simplification: drop identities, fold constants, merge duplicates and fuse what is left."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable

import numpy as np

from zrt.analysis.facts.bodies import ops_of, pruned, uses_gpu
from zrt.analysis.facts.liveness import maybe_dead
from zrt.analysis.optimize.fuse_elementwise import fuse_elementwise
from zrt.framework import dtypes
from zrt.framework.attrs import key_of
from zrt.framework.dtypes import DType
from zrt.framework.errors import OpError
from zrt.framework.graph import (
    Attrs,
    Body,
    Graph,
    Namer,
    Node,
    Output,
    topological_order,
    used_names,
)
from zrt.kernels import OPS
from zrt.kernels.invoke import invoke
from zrt.kernels.structure import identity

MAX_FOLDED_BYTES = 16 << 20
_MAX_MADE_BYTES = 64 << 10
_MAX_COMPARED_BYTES = 1 << 10
_TOO_LARGE = object()  # the key of attrs that are too costly to compare
_CONST_ATTRS = {"dtype", "value"}

_AttrKeys = dict[int, Hashable]  # by the id of the attrs

# Folding runs in the master, so it keeps to ops whose output is no larger than their inputs...
_SAME_SIZE_OPS = frozenset({
    "Abs", "Cast", "Concat", "ConcatV2", "Exp", "ExpandDims", "Floor", "Identity",
    "InvertPermutation", "Log", "LogicalNot", "Max", "Mean", "Min", "Neg", "Pack", "Prod", "Rank",
    "Reciprocal", "Reshape", "ReverseV2", "Rsqrt", "Shape", "Size", "Slice", "Sqrt", "Square",
    "Squeeze", "StridedSlice", "Sum", "Transpose",
})  # fmt: skip
# ...and to those whose size can be told beforehand.
_BROADCASTING_OPS = frozenset({
    "Add", "AddV2", "Div", "Equal", "FloorDiv", "FloorMod", "Greater", "GreaterEqual", "Less",
    "LessEqual", "LogicalAnd", "LogicalOr", "Maximum", "Minimum", "Mul", "NotEqual", "Pow",
    "RealDiv", "SelectV2", "Sub",
})  # fmt: skip


def simplify(graph: Graph) -> Graph:
    keys: _AttrKeys = {}
    graph = _each_body(graph, lambda body: _Rewriter(body, keys).run())
    bodies = graph.main, *graph.functions.values()
    if any(OPS[op].heavy and not OPS[op].blocking for op in ops_of(*bodies)) or uses_gpu(*bodies):
        from zrt.analysis.optimize.regions import choose_regions  # slow to import

        graph = choose_regions(graph)
    return _each_body(graph, fuse_elementwise)


def only_gpu_regions(graph: Graph) -> Graph:
    """In place of `simplify`. A GPU runs nothing but regions, so it still needs them."""
    if not uses_gpu(graph.main, *graph.functions.values()):
        return graph
    from zrt.analysis.optimize.regions import choose_regions

    return choose_regions(graph, min_weights=None)


def _each_body(graph: Graph, rewrite: Callable[[Body], Body]) -> Graph:
    functions = {
        name: body if _is_one_op(body) else rewrite(body) for name, body in graph.functions.items()
    }
    return dataclasses.replace(graph, main=rewrite(graph.main), functions=functions)


def _is_one_op(body: Body) -> bool:
    """Many branches are one op on their arguments, which leaves nothing to merge or fuse."""
    if len(body.nodes) != len(body.args) + 1:
        return False
    *_, last = body.nodes.values()
    return bool(last.inputs) and not last.controls and OPS[last.op].kernel is not identity


class _Rewriter:
    """One walk in topological order. A node is kept, or replaced by other tensors."""

    def __init__(self, body: Body, attr_keys: _AttrKeys) -> None:
        self._body = body
        self._attr_keys = attr_keys
        self._dead = maybe_dead(body)
        self._namer = Namer(body.nodes)
        self._kept: dict[str, Node] = {}
        self._replaced: dict[str, tuple[Output, ...]] = {}
        self._first_of_kind: dict[Hashable, str] = {}

    def run(self) -> Body:
        body, kept, replaced = self._body, self._kept, self._replaced
        for node in topological_order(body.nodes):
            for source in node.inputs:
                if source.node in replaced:
                    node = node._replace(inputs=tuple(map(self._resolve, node.inputs)))
                    break
            if node.controls:
                node = node._replace(controls=self._waits_for(node.controls))
            replacements = self._replacements(node)
            if replacements is None:
                kept[node.name] = node
            else:
                replaced[node.name] = replacements
        results = tuple(map(self._resolve, body.results))
        return pruned(Body(kept, body.args, results, self._waits_for(body.targets + _unused(body))))

    def _resolve(self, source: Output) -> Output:
        replacements = self._replaced.get(source.node)
        return source if replacements is None else replacements[source.port]

    def _waits_for(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The kept nodes behind `names`, without those that are ready from the start."""
        if not names:
            return names
        found: dict[str, None] = {}
        for name in names:
            for source in self._replaced.get(name, (Output(name),)):
                node = self._kept[source.node]
                if node.controls or node.op not in ("Const", "_Arg", "NoOp"):
                    found[node.name] = None
        return tuple(found)

    def _replacements(self, node: Node) -> tuple[Output, ...] | None:
        if node.controls or node.name in self._dead or not _is_pure(node.op, node.types):
            return None
        if node.inputs:
            source = self._kept[node.inputs[0].node]
            # Across devices, an identity is a transfer that the user asked for.
            if OPS[node.op].kernel is identity and source.device == node.device:
                return node.inputs
            if source.op == "Const" and (folded := self._fold(node)) is not None:
                return folded
            if (node.op, source.op) == ("Log", "Softmax") and source.device == node.device:
                return self._log_softmax(node, source)
        key = self._attr_keys.get(id(node.attrs))
        if key is None:
            key = self._attr_keys[id(node.attrs)] = _attrs_key(node.attrs)
        if key is _TOO_LARGE:
            return None
        first = self._first_of_kind.setdefault((node.op, node.inputs, node.device, key), node.name)
        return (
            None if first == node.name else tuple(Output(first, p) for p in range(len(node.types)))
        )

    def _log_softmax(self, log: Node, softmax: Node) -> tuple[Output, ...]:
        """As in TensorFlow, a probability that underflows still has a finite logarithm."""
        self._kept[log.name] = softmax._replace(name=log.name, op="LogSoftmax")
        return (Output(log.name),)

    def _fold(self, node: Node) -> tuple[Output, ...] | None:
        sources = [self._kept[source.node] for source in node.inputs]
        if any(source.op != "Const" or source.controls for source in sources):
            return None
        values = [source.attrs["value"] for source in sources]
        try:
            if not _is_cheap(node.op, values):
                return None
            (value,) = invoke(node, values)
        except (OpError, ValueError):
            return None  # it fails when it runs, on its device, if it runs at all
        value = np.array(value, order="C")
        value.flags.writeable = False
        attrs = {"dtype": value.dtype, "value": value}
        name = self._namer.fresh(f"{node.name}/folded")
        self._kept[name] = node._replace(name=name, op="Const", inputs=(), attrs=attrs)
        return (Output(name),)


@functools.lru_cache(maxsize=4096)
def _is_pure(name: str, types: tuple[DType, ...]) -> bool:
    """Whether such a node has outputs, and they depend only on its inputs and attrs."""
    op = OPS[name]
    if op.kernel is None or op.stateful or "context" in op.keywords:
        return False
    return bool(types) and dtypes.RESOURCE not in types


def _unused(body: Body) -> tuple[str, ...]:
    """Every node of a body runs, whether or not anything reads it."""
    used = used_names(body.nodes.values())
    for result in body.results:
        used.add(result.node)
    return tuple(itertools.filterfalse(used.__contains__, body.nodes))


def _is_cheap(op: str, values: list[dtypes.Array]) -> bool:
    given = sum(value.nbytes for value in values)
    if given > MAX_FOLDED_BYTES:
        return False
    if op in _SAME_SIZE_OPS:
        return True
    if op in _BROADCASTING_OPS:
        size = math.prod(np.broadcast_shapes(*(value.shape for value in values)))
        return size * values[-1].itemsize <= max(given, _MAX_MADE_BYTES)
    if op == "Fill":
        return bool(values[0].prod(dtype=float) * values[1].itemsize <= _MAX_MADE_BYTES)
    return False


def _attrs_key(attrs: Attrs) -> Hashable:
    """Equal for attrs with which an op computes the same."""
    value = attrs.get("value")
    if type(value) is np.ndarray and not value.dtype.hasobject and attrs.keys() == _CONST_ATTRS:
        is_small = value.nbytes <= _MAX_COMPARED_BYTES
        return (attrs["dtype"], value.shape, value.tobytes()) if is_small else _TOO_LARGE
    for value in attrs.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, np.ndarray) and item.nbytes > _MAX_COMPARED_BYTES:
                return _TOO_LARGE
    return key_of({key: value for key, value in attrs.items() if key != "_class"})
