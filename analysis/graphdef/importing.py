"""From GraphDef to the IR."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import structs

from zrt.analysis.graphdef import validate
from zrt.analysis.graphdef.as_calls import CALL_OP, call_attrs
from zrt.analysis.graphdef.invalid_nodes import (
    UNSUPPORTED_ATTR,
    invalid_attrs,
    invalid_function,
    invalidated,
    refuse_if_invalid,
)
from zrt.formats.confinement import ALLOW_OP, CONFINE_OP, REFUSE_OP
from zrt.framework import attrs as attr_values
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import (
    InvalidArgumentError,
    OpError,
    ResourceExhaustedError,
    UnimplementedError,
)
from zrt.framework.graph import Body, FunctionRef, Graph, Node, Output, argument
from zrt.framework.node_table import updated
from zrt.framework.ops import ArgDef
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.kernels import OPS
from zrt.proto import graph_pb2
from zrt.proto.raw_graph_pb2 import AttrEntry, RawGraphDef, RawNodeDef

GRAPH_DEF_VERSION = 2474
MAX_NODES = 2_000_000
ORIGIN_ATTR = "_origin"

_LAST_PRODUCER_WITHOUT_SCALAR_SHAPES = 21
_MAX_SHARED_ATTR_BYTES = 1 << 10
_KEPT_PRIVATE_ATTRS = frozenset({"_class", ORIGIN_ATTR})
# These come in a GraphDef, from loading a model. They only decide which reads are refused.
_CONFINING_OPS = frozenset({ALLOW_OP, CONFINE_OP, REFUSE_OP})

AnyGraphDef = graph_pb2.GraphDef | RawGraphDef
Bindings = Mapping[str, graph_pb2.AttrValue]
Library = Mapping[str, graph_pb2.FunctionDef]


def import_graph(
    graph_def: AnyGraphDef,
    base: Graph | None = None,
    library: Library | None = None,
    constants: Mapping[str, Array] | None = None,
) -> Graph:
    """Validate a GraphDef and give its IR, or `base` extended by it.

    `library` holds the functions of earlier GraphDefs. `constants` holds, by node name, the values
    of top-level Const nodes that came apart from the proto. Only functions that a node refers to
    are imported, once for each set of attrs, and a call by name becomes a partitioned call.
    """
    _check_versions(graph_def, base)
    base = base or Graph()
    if len(base.main.nodes) + len(graph_def.node) > MAX_NODES:
        raise ResourceExhaustedError(f"A graph may have at most {MAX_NODES:,} nodes.")
    producer = graph_def.versions.producer if not base.main.nodes else base.producer
    importer = _Importer(merge_library(library or {}, graph_def), base.functions, producer)
    old, added = base.main.nodes, {}
    edges = validate.EdgeParser()
    for node_def in graph_def.node:
        name = node_def.name
        inputs, controls = edges.parse(name, node_def.input[:])
        if old and name in old:
            raise InvalidArgumentError(
                f"The graph already has node '{name}', which was created by a previous call to "
                "create or extend in this session.",
                name,
            )
        if name in added:
            raise InvalidArgumentError(f"Node name '{name}' is used twice.", name)
        like = importer.template(node_def)
        attrs = like.attrs
        if constants and name in constants:
            attrs = {**attrs, "value": constants[name]}
        device = sys.intern(node_def.device)
        added[name] = Node(name, like.op, inputs, controls, attrs, (), device, like.origin)
    for name, reason in edges.misordered.items():
        added[name] = invalidated(added[name], reason)
    nodes = updated(old, validate.with_types(added, old))
    return Graph(Body(nodes), importer.finish(), producer)


def merge_library(library: Library, graph_def: AnyGraphDef) -> Library:
    merged = dict(library)
    for function in graph_def.library.function:
        name = function.signature.name
        if merged.setdefault(name, function) != function:
            raise InvalidArgumentError(f"Function '{name}' is defined twice, in different ways.")
    return merged


def _check_versions(graph_def: AnyGraphDef, base: Graph | None) -> None:
    versions = graph_def.versions
    if versions.min_consumer > GRAPH_DEF_VERSION or GRAPH_DEF_VERSION in versions.bad_consumers:
        raise InvalidArgumentError(
            f"The graph does not accept consumer version {GRAPH_DEF_VERSION}, which zrt reads."
        )
    extends = base is not None and base.main.nodes and graph_def.HasField("versions")
    if base and extends and versions.producer != base.producer:
        raise InvalidArgumentError(
            f"Cannot extend a graph of producer version {base.producer} "
            f"with one of version {versions.producer}."
        )


class _Importer:
    def __init__(self, library: Library, imported: Mapping[str, Body], producer: int) -> None:
        self._library = library
        self._functions = dict(imported)
        self._producer = producer
        self._wanted: dict[str, tuple[graph_pb2.FunctionDef, Bindings]] = {}
        self._function_nodes = 0
        self._templates: dict[tuple[object, ...], Node] = {}
        self._entries: dict[bytes, dict[str, Any]] = {}

    def finish(self) -> dict[str, Body]:
        while self._wanted:
            name, (function, bindings) = self._wanted.popitem()
            self._function_nodes += len(function.node_def) + 1
            if self._function_nodes > MAX_NODES:
                raise ResourceExhaustedError(f"Functions may have at most {MAX_NODES:,} nodes.")
            self._functions[name] = Body()  # so that a recursive call does not ask for it again
            try:
                self._functions[name] = self._body(function, bindings)
            except InvalidArgumentError as error:
                self._functions[name] = invalid_function(name, error.message)
            except OpError as error:
                raise type(error)(f"In function '{name}': {error.message}", error.node) from None
        return self._functions

    def template(self, node_def: graph_pb2.NodeDef | RawNodeDef) -> Node:
        """A node with the op, the attrs and the origin of this top-level one."""
        if not isinstance(node_def, RawNodeDef):
            return self.node(node_def, {})
        op, entries = node_def.op, node_def.attr[:]
        if sum(map(len, entries)) > _MAX_SHARED_ATTR_BYTES:
            return self._raw_node(node_def.name, op, entries, {})
        key = (op, *entries)
        found = self._templates.get(key)
        if found is None:
            found = self._templates[key] = self._raw_node(node_def.name, op, entries, self._entries)
        return found

    def _raw_node(
        self, name: str, op: str, entries: list[bytes], known: dict[bytes, dict[str, Any]]
    ) -> Node:
        attrs: dict[str, Any] = {}
        for data in entries:
            if data not in known:
                entry = _parse_entry(name, data)
                known[data] = self._attr(name, entry.key, entry.value)
            attrs.update(known[data])
        if op in self._library and op not in OPS:
            protos = {entry.key: entry.value for entry in map(AttrEntry.FromString, entries)}
            return self._call(name, op, attrs, protos)
        return self._op(name, op, attrs)

    def node(self, node_def: graph_pb2.NodeDef, bindings: Bindings) -> Node:
        """The node without its edges."""
        name, op = node_def.name, node_def.op
        protos = {
            key: _substitute(value, bindings) if bindings else value
            for key, value in node_def.attr.items()
        }
        attrs: dict[str, Any] = {}
        for key, proto in protos.items():
            attrs.update(self._attr(name, key, proto))
        is_call = op in self._library and op not in OPS
        node = self._call(name, op, attrs, protos) if is_call else self._op(name, op, attrs)
        return structs.replace(node, device=node_def.device)

    def _attr(self, node: str, key: str, proto: graph_pb2.AttrValue) -> dict[str, Any]:
        """What one attr of the proto adds to the node's attrs."""
        if key[:1] == "_" and key not in _KEPT_PRIVATE_ATTRS:
            return {}
        try:
            return {sys.intern(key): attr_values.from_proto(proto, self._refer)}
        except UnimplementedError as error:
            return {UNSUPPORTED_ATTR: f"attr '{key}': {error.message}"}
        except InvalidArgumentError as error:
            return invalid_attrs(f"Attr '{key}': {error.message}")
        except OpError as error:
            message = f"Attr '{key}' of node '{node}' is not valid: {error.message}"
            raise type(error)(message, node) from None

    def _op(self, name: str, op: str, attrs: dict[str, Any]) -> Node:
        origin = str(attrs.pop(ORIGIN_ATTR, ""))
        if op[:1] == "_" and op in OPS and OPS[op].kernel and op not in _CONFINING_OPS:
            attrs[UNSUPPORTED_ATTR] = "only zrt's own passes may make it"
        elif op == "Placeholder" and self._means_any_shape(attrs.get("shape", ANY_SHAPE)):
            attrs["shape"] = ANY_SHAPE
        elif call := call_attrs(op, attrs, self._functions):
            return Node(name, CALL_OP, attrs=call, origin=origin)
        return Node(name, sys.intern(op), attrs=attrs, origin=origin)

    def _call(self, name: str, function: str, attrs: dict[str, Any], protos: Bindings) -> Node:
        public = {key: proto for key, proto in protos.items() if key[:1] != "_"}
        call = self._call_attrs(graph_pb2.NameAttrList(name=function, attr=public))
        kept = {key: value for key, value in attrs.items() if key in _KEPT_PRIVATE_ATTRS}
        return self._op(name, CALL_OP, call | kept)

    def _means_any_shape(self, shape: object) -> bool:
        is_scalar = isinstance(shape, Shape) and shape.dims == ()
        return is_scalar and self._producer <= _LAST_PRODUCER_WITHOUT_SCALAR_SHAPES

    def _bindings(self, call: graph_pb2.NameAttrList) -> Bindings:
        return {
            attr.name: call.attr.get(attr.name, attr.default_value)
            for attr in self._library[call.name].signature.attr
            if attr.name in call.attr or attr.HasField("default_value")
        }

    def _refer(self, call: graph_pb2.NameAttrList) -> FunctionRef:
        name = call.name
        if name not in self._library:
            return FunctionRef(name)
        bindings = self._bindings(call)
        if bindings:
            key = graph_pb2.NameAttrList(attr=bindings).SerializeToString(deterministic=True)
            name += f"_{hashlib.sha256(key).hexdigest()[:12]}"
        if name not in self._functions:
            self._wanted[name] = self._library[call.name], bindings
        return FunctionRef(name)

    def _call_attrs(self, call: graph_pb2.NameAttrList) -> dict[str, Any]:
        signature, bindings = self._library[call.name].signature, self._bindings(call)
        return {
            "f": self._refer(call),
            "Tin": tuple(t for arg in signature.input_arg for t in self._types(arg, bindings)),
            "Tout": tuple(t for arg in signature.output_arg for t in self._types(arg, bindings)),
        }

    def _types(self, arg: graph_pb2.OpDef.ArgDef, bindings: Bindings) -> tuple[DType, ...]:
        attr = arg.type_list_attr or arg.type_attr
        fixed = None if attr else dtypes.from_enum(arg.type)
        spec = ArgDef(
            arg.name, fixed, attr, arg.number_attr or None, bool(arg.type_list_attr), False
        )
        used = bindings.keys() & {attr, arg.number_attr}
        return spec.types({key: attr_values.from_proto(bindings[key], self._refer) for key in used})

    def _body(self, function: graph_pb2.FunctionDef, bindings: Bindings) -> Body:
        nodes: dict[str, Node] = {}
        args: dict[str, list[Output]] = {}
        for arg in function.signature.input_arg:
            types = self._types(arg, bindings)
            names = [f"{arg.name}>{i}" for i in range(len(types))] if types[1:] else [arg.name]
            nodes.update((n, argument(n, dtype)) for n, dtype in zip(names, types, strict=False))
            args[arg.name] = [Output(name) for name in names[: len(types)]]
        ports: dict[str, dict[str, int]] = {}
        for node_def in function.node_def:
            if node_def.name in nodes:
                raise InvalidArgumentError(f"Node name '{node_def.name}' is used twice.")
            node = nodes[node_def.name] = self.node(node_def, bindings)
            ports[node.name] = self._output_counts(node_def, node, bindings)
        for node_def in function.node_def:
            data = [text for text in node_def.input if text[:1] != "^"]
            nodes[node_def.name] = nodes[node_def.name]._replace(
                inputs=tuple(out for text in data for out in _find(text, args, ports)),
                controls=tuple(text[1:] for text in node_def.input if text[:1] == "^"),
            )
        returned = [function.ret.get(arg.name, "") for arg in function.signature.output_arg]
        results = tuple(output for text in returned for output in _find(text, args, ports))
        targets = tuple(sorted(set(function.control_ret.values())))
        # With a temporary consumer, the results and targets are checked like any other edge.
        returns = Node("_returns", "IdentityN", results, targets)
        nodes = validate.with_types({**nodes, returns.name: returns}, {})
        refuse_if_invalid(nodes.pop(returns.name))
        arg_names = tuple(output.node for outputs in args.values() for output in outputs)
        return Body(nodes, arg_names, results, targets)

    def _output_counts(
        self, node_def: graph_pb2.NodeDef, node: Node, bindings: Bindings
    ) -> dict[str, int]:
        """How many ports each named output of a node has. Empty for an unknown op."""
        if node_def.op in OPS:
            op = OPS[node_def.op]
            attrs = {**op.defaults, **node.attrs}
            supported = validate.is_supported(node)
            return {arg.name: arg.count(attrs) for arg in op.outputs} if supported else {}
        if node_def.op not in self._library:
            return {}
        given = {key: _substitute(value, bindings) for key, value in node_def.attr.items()}
        inner = self._bindings(graph_pb2.NameAttrList(name=node_def.op, attr=given))
        outputs = self._library[node_def.op].signature.output_arg
        return {arg.name: len(self._types(arg, inner)) for arg in outputs}


def _parse_entry(node: str, data: bytes) -> AttrEntry:
    try:
        return AttrEntry.FromString(data)
    except DecodeError as error:
        message = f"An attr of node '{node}' cannot be read: {error}"
        raise InvalidArgumentError(message, node) from None


def _find(
    text: str, args: Mapping[str, list[Output]], ports: Mapping[str, Mapping[str, int]]
) -> list[Output]:
    """The tensors meant, in a function, by `arg`, `arg:i`, `node:output` or `node:output:i`."""
    name, *rest = text.split(":")
    index = int(rest.pop()) if rest and rest[-1].isdecimal() and len(rest[-1]) < 10 else None
    found: list[Output] = []
    if name in args and not rest:
        found = args[name]
    elif name in ports and not ports[name]:
        return [Output(name, index or 0)]  # an unknown op never runs, so any port will do
    elif name in ports and len(rest) == 1:
        start = 0
        for output, count in ports[name].items():
            if output == rest[0] or len(ports[name]) == 1:
                chosen = range(start, start + count)
                if index is None or index < count:
                    return [Output(name, p) for p in (chosen if index is None else [start + index])]
            start += count
    if name not in args or rest or (index or 0) >= max(len(found), index is None):
        raise InvalidArgumentError(f"'{text}' names no argument and no output of a node.")
    return found if index is None else [found[index]]


def _substitute(value: graph_pb2.AttrValue, bindings: Bindings) -> graph_pb2.AttrValue:
    """`value`, with the caller's attrs in place of placeholders."""
    kind = value.WhichOneof("value")
    if kind == "placeholder":
        return bindings.get(value.placeholder, value)
    if kind != "func" and not value.list.func:
        return value
    copy = graph_pb2.AttrValue()
    copy.CopyFrom(value)
    for call in [copy.func] if kind == "func" else copy.list.func:
        for key in list(call.attr):
            bound = _substitute(call.attr[key], bindings).SerializeToString()
            call.attr[key].ParseFromString(bound)
    return copy
