"""Checks on nodes as they enter the IR: names, edges, attrs and types."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np
from msgspec import structs

from zrt.analysis.graphdef.invalid_nodes import UNSUPPORTED_ATTR, invalidated, nodes_on_cycles
from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError, suggest
from zrt.framework.graph import (
    BACK_EDGE_OPS,
    MERGE_OPS,
    Node,
    Output,
    is_sorted,
    topological_order,
    used_names,
)
from zrt.framework.ops import MAX_LIST_LENGTH, OpDef, per_port
from zrt.kernels import OPS
from zrt.kernels.data.ops import PIPELINE_OPS

_ATTR_KINDS: dict[str, type] = {"_class": tuple, "container": str, "shared_name": str}
_KINDS_BY_DEFAULT: dict[type, type] = {bool: int, int: int, float: Real, str: str, tuple: tuple}

_PART = r"[A-Za-z0-9.][A-Za-z0-9_./-]*"
_NAME = rf"{_PART}(?:>{_PART})*"
_NODE_NAME = re.compile(_NAME)
_INPUT = re.compile(rf"\^({_NAME})|({_NAME})(?::(0|[1-9][0-9]{{0,8}}))?")


def check_name(name: str) -> None:
    if not _NODE_NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"Illegal op name '{name}': start with a letter, digit or '.', and go on with those, "
            "'_', '-' or '/'.",
            name,
        )


class EdgeParser:
    """Checks the names and reads the inputs of top-level nodes. Each text is matched only once."""

    def __init__(self) -> None:
        self._outputs: dict[str, Output] = {}
        self.misordered: dict[str, str] = {}  # what is wrong, by node

    def parse(self, name: str, texts: list[str]) -> tuple[tuple[Output, ...], tuple[str, ...]]:
        """The data inputs and the control inputs."""
        check_name(name)
        self._outputs[name] = Output(name)
        try:
            return tuple(map(self._outputs.__getitem__, texts)), ()
        except KeyError:
            return self._match(name, texts)

    def _match(self, name: str, texts: list[str]) -> tuple[tuple[Output, ...], tuple[str, ...]]:
        inputs: list[Output] = []
        controls: list[str] = []
        for text in texts:
            match = _INPUT.fullmatch(text)
            if match is None:
                raise InvalidArgumentError(
                    f"Illegal op input name '{text}' in node '{name}': "
                    "write node, node:N or ^node.",
                    name,
                )
            if match[1]:
                controls.append(match[1])
            else:
                if controls:
                    self.misordered[name] = f"Data input '{text}' comes after a control input."
                inputs.append(Output(match[2], int(match[3] or 0)))
                self._outputs[text] = inputs[-1]
        return tuple(inputs), tuple(controls)


def is_supported(node: Node) -> bool:
    return node.op in OPS and UNSUPPORTED_ATTR not in node.attrs


def with_types(added: Mapping[str, Node], old: Mapping[str, Node]) -> dict[str, Node]:
    """The added nodes, checked and given their default attrs and output types.

    Before them come any old nodes of unsupported ops whose output types they have shown.
    A node that fails a check is invalidated.
    """
    in_order = is_sorted(added)
    outside = set() if in_order else used_names(added.values()).difference(added)
    missing = {name for name in outside if name not in old}
    outside -= missing
    nodes = {**{name: old[name] for name in outside}, **added}
    if missing:
        nodes.update(_with_missing_inputs(added.values(), missing, nodes))
    # An old node is checked already, so the walk need not go past it.
    stubs = {name: Node(name, "NoOp") for name in outside}
    try:
        order = list(added.values()) if in_order else topological_order(nodes | stubs)
    except InvalidArgumentError:
        nodes.update(nodes_on_cycles(nodes | stubs))
        order = topological_order(nodes | stubs)
    typed = set(stubs)
    checked: dict[tuple[object, ...], Node] = {}
    for node in order[len(stubs) :]:
        try:
            nodes[node.name] = _typed_like_others(node, nodes, typed, checked)
        except InvalidArgumentError as error:
            nodes[node.name] = invalidated(node, error.message, typed)
        typed.add(node.name)
    for merge in [nodes[node.name] for node in added.values() if node.op in MERGE_OPS]:
        if is_supported(merge) and _has_back_edge(merge, nodes):
            try:
                _typed(merge, nodes, typed)  # its back edge had no type the first time
            except InvalidArgumentError as error:
                nodes[merge.name] = invalidated(merge, error.message)
    for name in outside:
        if nodes[name] is old[name]:
            del nodes[name]
    return nodes


def _with_missing_inputs(
    added: Iterable[Node], missing: set[str], known: Mapping[str, Node]
) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for node in added:
        if absent := [name for name in node.predecessors() if name in missing]:
            hint = "" if found else suggest(absent[0], known)  # too slow to give for each
            reason = f"It has input '{absent[0]}', which is not in the graph.{hint}"
            found[node.name] = invalidated(node, reason, known)
    return found


def _has_back_edge(merge: Node, nodes: Mapping[str, Node]) -> bool:
    return any(nodes[source.node].op in BACK_EDGE_OPS for source in merge.inputs)


def _typed_like_others(
    node: Node, nodes: dict[str, Node], typed: set[str], checked: dict[tuple[object, ...], Node]
) -> Node:
    """Nodes with the same op, attrs and input types are checked once, and share the result."""
    attrs = node.attrs
    if node.op == "Const" and len(attrs) == 2 and not node.inputs:
        value = attrs.get("value")
        if type(value) is np.ndarray and value.dtype is attrs.get("dtype"):
            return structs.replace(node, types=_only(value.dtype))
    key: list[object] = [node.op, id(attrs)]
    for source in node.inputs:
        types = nodes[source.node].types
        key.append(types[source.port] if source.port < len(types) else dtypes.INVALID)
    like = checked.get(tuple(key))
    if like is not None:
        return structs.replace(node, attrs=like.attrs, types=like.types)
    if not is_supported(node):
        return nodes[node.name]
    like = _typed(node, nodes, typed)
    if dtypes.INVALID not in set(key) and not any(arg.is_ref for arg in OPS[node.op].inputs):
        checked[tuple(key)] = like
    return like


@functools.cache
def _only(dtype: DType) -> tuple[DType]:
    """One tuple for all nodes with this output, which saves memory and pickling."""
    return (dtype,)


def _typed(node: Node, nodes: dict[str, Node], typed: set[str]) -> Node:
    op = OPS[node.op]
    given = [_type_of(source, nodes[source.node], source.node in typed) for source in node.inputs]
    attrs = op.complete(node.attrs, given)
    op.check_inputs(attrs, given)
    _check_attr_kinds(node, op)
    if any(arg.is_ref for arg in op.inputs):
        _check_refs(node._replace(attrs=attrs), nodes)
    if dtypes.INVALID in given:
        for source, dtype in zip(node.inputs, op.input_types(attrs), strict=True):
            if not is_supported(nodes[source.node]):
                nodes[source.node] = _with_output(nodes[source.node], source.port, dtype)
    if node.op == "Const":
        value = attrs.get("value")
        if not isinstance(value, np.ndarray):
            raise InvalidArgumentError("Attr 'value' must hold a tensor.")
        dtype = attrs.setdefault("dtype", value.dtype)
        if not dtypes.is_dtype(dtype) or dtype != value.dtype:
            raise InvalidArgumentError("Attrs 'dtype' and 'value' disagree on the type.")
    return node._replace(attrs=attrs, types=op.output_types(attrs))


def _check_attr_kinds(node: Node, op: OpDef) -> None:
    """Of the attrs that the passes read, and of those whose default shows what they hold."""
    for key, value in node.attrs.items():
        kind = _ATTR_KINDS.get(key) or _KINDS_BY_DEFAULT.get(type(op.defaults.get(key)), object)
        if value is not None and not isinstance(value, kind):
            raise InvalidArgumentError(f"Attr '{key}' has the wrong type: {value!r}.")
    if op.kernel is not None and op.name not in PIPELINE_OPS and any(node.function_names()):
        raise InvalidArgumentError("It has a function attr, but calls no function.")


def _type_of(source: Output, producer: Node, is_typed: bool) -> DType:
    if source.port < len(producer.types):
        return producer.types[source.port]
    if source.port >= MAX_LIST_LENGTH or (is_typed and is_supported(producer)):
        raise InvalidArgumentError(
            f"It reads '{source}', but that node has {len(producer.types)} outputs.", source.node
        )
    return dtypes.INVALID


def _check_refs(node: Node, nodes: Mapping[str, Node]) -> None:
    for arg, source in zip(per_port(OPS[node.op].inputs, node.attrs), node.inputs, strict=True):
        producer = nodes[source.node]
        if not arg.is_ref or not is_supported(producer) or not producer.types:
            continue
        if not per_port(OPS[producer.op].outputs, producer.attrs)[source.port].is_ref:
            raise InvalidArgumentError(f"Input '{arg.name}' must be a ref, and '{source}' is not.")


def _with_output(node: Node, port: int, dtype: DType) -> Node:
    """An unsupported op's output can still be fed: its consumer tells of what type it is."""
    types = [*node.types, *[dtypes.INVALID] * (port + 1 - len(node.types))]
    if types[port] == dtypes.INVALID:
        types[port] = dtype
    return node._replace(types=tuple(types))
