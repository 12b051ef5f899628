"""The graph that users build, and what a session takes from it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from zrt.analysis.graphdef.exporting import export_functions, export_nodes
from zrt.analysis.graphdef.importing import GRAPH_DEF_VERSION, ORIGIN_ATTR, import_graph
from zrt.analysis.graphdef.validate import is_supported
from zrt.formats.files import PathLike
from zrt.formats.graph_file import read_graph
from zrt.framework import dtypes
from zrt.framework.devices import parse_device
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError, NotFoundError, suggest
from zrt.framework.graph import Body, FunctionRef, Namer, Node, by_name, reachable_functions
from zrt.graph import static
from zrt.graph.pickling import Pickles
from zrt.graph.scope import BuildScope
from zrt.graph.state import cited, current, on_behalf, setting
from zrt.graph.tensor import Operation, Symbolic, Tensor
from zrt.proto.graph_pb2 import GraphDef

if TYPE_CHECKING:
    from zrt.graph.variables import Variable

LARGE_CONSTANT_BYTES = 64 * 1024


class Increment(NamedTuple):
    """What a graph has gained since some version."""

    graph_def: GraphDef
    constants: dict[str, Array]  # the large ones, by node name; their protos have no `value`
    functions: dict[str, bytes]  # by token
    version: int


class Graph:
    """A dataflow graph under construction. Nodes can be added, but never changed or removed."""

    def __init__(self) -> None:
        self._top = BuildScope(self)
        self._loaded = GraphDef()  # the first nodes as their file has them, unknown attrs and all
        self._loaded.versions.producer = GRAPH_DEF_VERSION
        self._functions: dict[str, Body] = {}
        self._function_namer = Namer()
        self._pickles = Pickles()
        self._variables: dict[str, Variable] = {}  # by the name of the handle's node
        self._large_operands: dict[tuple[Any, ...], Tensor] = {}

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Within the block, this thread's new nodes go to this graph."""
        with setting(graph=self):
            yield self

    def as_graph_def(self) -> GraphDef:
        with self._top.lock:
            built = self._top.nodes[len(self._loaded.node) :]
        graph_def = GraphDef()
        graph_def.CopyFrom(self._loaded)
        export_nodes(built, graph_def)
        export_functions(self._functions_of(built), graph_def)
        return graph_def

    def get_operation_by_name(self, name: str) -> Operation:
        operations = self._top.operations
        if not isinstance(name, str) or ":" in name:
            raise InvalidArgumentError(f"{name!r} is not the name of an operation, such as 'x'.")
        if name not in operations:
            near = suggest(name, list(operations))
            raise NotFoundError(f"The graph has no node '{name}'.{near}")
        return operations[name]

    def get_tensor_by_name(self, name: str) -> Tensor:
        node, _, port = str(name).rpartition(":")
        if not node or not port.isdecimal():
            raise InvalidArgumentError(f"{name!r} is not the name of a tensor, such as 'x:0'.")
        operation = self.get_operation_by_name(node)
        if int(port) < len(operation.outputs):
            return operation.outputs[int(port)]
        if not is_supported(operation._node):
            return Tensor(operation, int(port), dtypes.INVALID)  # its outputs cannot be counted
        raise NotFoundError(f"There is no '{name}': '{node}' has {len(operation.outputs)} outputs.")

    @property
    def _version(self) -> int:
        return len(self._top.nodes)

    def _export(self, since: int) -> Increment:
        with self._top.lock:
            added = self._top.nodes[since:]
        loaded = self._loaded.node[since:]
        built = added[len(loaded) :]
        constants = {node.name: node.attrs["value"] for node in added if _is_large_constant(node)}

        graph_def = GraphDef(versions=self._loaded.versions)
        if loaded:
            graph_def.library.CopyFrom(self._loaded.library)
        for node_def in loaded:
            if node_def.name in constants:
                kept = {key: value for key, value in node_def.attr.items() if key != "value"}
                graph_def.node.add(
                    name=node_def.name,
                    op=node_def.op,
                    input=node_def.input,
                    device=node_def.device,
                    attr=kept,
                )
            else:
                graph_def.node.append(node_def)
        export_nodes(map(_for_session, built), graph_def)

        functions = self._functions_of(built)
        for name, body in functions.items():
            nodes = by_name(map(_for_session, body.nodes.values()))
            export_functions({name: Body(nodes, body.args, body.results, body.targets)}, graph_def)
        inner = [node for body in functions.values() for node in body.nodes.values()]
        tokens = [node.attrs["token"] for node in built + inner if node.op == "PyFunc"]
        return Increment(graph_def, constants, self._pickles.needed_by(tokens), since + len(added))

    def _define(self, stem: str, body: Body) -> FunctionRef:
        with self._top.lock:
            name = self._function_namer.fresh(stem)
            self._functions[name] = body
        return FunctionRef(name)

    def _functions_of(self, nodes: Iterable[Node]) -> Mapping[str, Body]:
        return reachable_functions(Body(by_name(nodes)), self._functions) if self._functions else {}


def _is_large_constant(node: Node) -> bool:
    if node.op != "Const" or "value" not in node.attrs:
        return False
    value: Array = node.attrs["value"]
    # A file's constant of one repeated value is a broadcast view, and smaller as a proto.
    return value.nbytes >= LARGE_CONSTANT_BYTES and value.flags.c_contiguous


def _for_session(node: Node) -> Node:
    attrs = {**node.attrs, ORIGIN_ATTR: node.origin}
    if _is_large_constant(node):
        del attrs["value"]
    return node._replace(attrs=attrs)


_GLOBAL_GRAPH = Graph()


def default_graph() -> Graph:
    return current.graph or _GLOBAL_GRAPH


def load_graph(path: PathLike) -> Graph:
    """The graph in a binary or text GraphDef or MetaGraphDef file."""
    graph = Graph()
    graph._loaded = read_graph(path)
    graph._function_namer = Namer({f.signature.name for f in graph._loaded.library.function})
    for node in import_graph(graph._loaded).main.nodes.values():
        for tensor in graph._top.adopt(node).outputs:
            tensor._dims = static.declared(node)
    return graph


def device(device_name: str | None) -> contextlib.AbstractContextManager[None]:
    """Place this thread's new nodes. An inner block overrides the fields that it names."""

    def merged() -> str:
        if not isinstance(device_name, str):
            raise InvalidArgumentError(f"{device_name!r} is not a device name, such as '/task:1'.")
        return str(parse_device(device_name).over(parse_device(current.device)))

    return setting(device="" if device_name is None else on_behalf("zrt.device", None, merged))


def control_dependencies(
    control_inputs: Iterable[Any] | None,
) -> contextlib.AbstractContextManager[None]:
    """Make this thread's new nodes run after these operations or tensors. None clears the list."""
    if control_inputs is None:
        return setting(controls=())
    if isinstance(control_inputs, Operation | Symbolic):
        raise InvalidArgumentError(cited("control_dependencies takes a list: write [op]."))
    return setting(controls=(*current.controls, *map(as_operation, control_inputs)))


def as_operation(element: Any) -> Operation:
    if isinstance(element, Operation):
        return element
    if isinstance(element, Symbolic):
        return element._as_tensor().op
    raise InvalidArgumentError(cited(f"{element!r} is not an operation or a tensor."))
