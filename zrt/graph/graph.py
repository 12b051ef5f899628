"""A graph under construction, with its operations, tensors and scopes.

These classes all refer to each other, so they share a module.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from zrt.analysis.graphdef.exporting import export_functions, export_nodes
from zrt.analysis.graphdef.importing import GRAPH_DEF_VERSION
from zrt.analysis.graphdef.validate import is_supported
from zrt.formats.saver_hints import SaverHints
from zrt.framework import dtypes, interrupts
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, NotFoundError, suggest
from zrt.framework.graph import (
    Attrs,
    Body,
    FunctionRef,
    Namer,
    Node,
    Output,
    by_name,
    reachable_functions,
)
from zrt.graph import static
from zrt.graph.array_methods import ArrayMethods
from zrt.graph.constants import restore_constants
from zrt.graph.origins import cited, citing, in_user_call, origin
from zrt.graph.pickling import Pickles
from zrt.graph.static import Dims
from zrt.kernels import OPS
from zrt.proto.graph_pb2 import GraphDef

Result = TypeVar("Result")

# As a `shared_name`: the node's own name, which is not known until the node is added.
OWN_NAME = object()


class _ThreadState(threading.local):
    """What a thread's `with` blocks have set."""

    graph: Graph | None = None
    scope: BuildScope | None = None  # the branch or loop body being built
    device: str = ""
    controls: tuple[Operation, ...] = ()


current = _ThreadState()


@contextlib.contextmanager
def setting(**values: Any) -> Iterator[None]:
    before = {key: getattr(current, key) for key in values}
    vars(current).update(values)
    try:
        yield
    finally:
        vars(current).update(before)


def user_call(what: str, graph: Graph | None, build: Callable[[], Result]) -> Result:
    """Run `build` for the user's call of `what`: in `graph`, with errors that cite the call."""
    if in_user_call():
        return build()
    before = current.graph
    current.graph = graph or before
    try:
        return citing(what, build)
    finally:
        current.graph = before


class Operation:
    """A node of a graph."""

    __slots__ = ("_node", "_scope", "outputs")

    def __init__(self, scope: BuildScope, node: Node) -> None:
        self._scope = scope
        self._node = node
        self.outputs = [Tensor(self, port, dtype) for port, dtype in enumerate(node.types)]

    @property
    def graph(self) -> Graph:
        return self._scope.graph

    @property
    def name(self) -> str:
        """Inside a cond or while_loop it has a prefix, so that it matches no top-level node."""
        return self._node.name if self._scope.parent is None else f"<inner>/{self._node.name}"

    @property
    def type(self) -> str:
        return self._node.op

    @property
    def device(self) -> str:
        return self._node.device

    def __repr__(self) -> str:
        return f"<zrt operation '{self.name}' type={self.type}>"


class Symbolic(ArrayMethods["Tensor"]):
    """A tensor or a variable."""

    __slots__ = ()

    @property
    def graph(self) -> Graph:
        raise NotImplementedError

    def _as_tensor(self) -> Tensor:
        raise NotImplementedError

    def _build(self, what: str, build: Callable[[], Any]) -> Any:
        return user_call(what, self.graph, build)


class Tensor(Symbolic):
    """One output of an operation. It has a value only while a session runs the graph."""

    __slots__ = ("_output", "op")

    def __init__(self, op: Operation, port: int, dtype: DType) -> None:
        self.op = op
        self.dtype = dtype
        self._output = Output(op._node.name, port)
        self._dims = () if dtype is dtypes.OBJECT else None
        self._weak = False

    @property
    def graph(self) -> Graph:
        return self.op._scope.graph

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self._output.port}"

    @property
    def device(self) -> str:
        return self.op.device

    def set_shape(self, shape: Any) -> None:
        """Declare a shape, for the functions that need to know it. Only a feed is checked by it."""
        self._dims = user_call(
            "set_shape", None, lambda: static.merge(self._dims, static.parse(shape))
        )

    def _as_tensor(self) -> Tensor:
        return self


class BuildScope:
    """Where nodes are added: the top level of a graph, a branch, or a loop's body."""

    def __init__(self, graph: Graph, parent: BuildScope | None = None) -> None:
        self.graph = graph
        self.parent = parent
        self.lock = interrupts.RLock()
        self.operations: dict[str, Operation] = {}
        self.nodes: list[Node] = []
        self.captures: dict[Tensor, Tensor] = {}  # the parent's tensor -> the argument for it
        self.waits_for: list[Operation] = []  # outer operations that a node here must follow
        self.effects: list[str] = []
        self._last_use: dict[Tensor, str] = {}  # by resource handle
        self._namer = Namer(self.operations)

    def add(
        self,
        op: str,
        inputs: Sequence[Tensor],
        attrs: Attrs,
        name: str | None = None,
        controls: Iterable[Operation] = (),
        has_effect: bool = False,
    ) -> Operation:
        definition = OPS[op]
        inputs = [tensor if tensor.op._scope is self else self.capture(tensor) for tensor in inputs]
        given = [tensor.dtype for tensor in inputs]
        attrs = definition.complete(attrs, given)
        definition.check_inputs(attrs, given)
        types = definition.output_types(attrs)
        after = [control._node.name for control in controls if self._is_local(control)]
        handles = [t for t in inputs if t.dtype == dtypes.RESOURCE] if self.parent else ()
        # In a branch or a body, the uses of one variable or queue keep the program's order.
        after += [self._last_use[handle] for handle in handles if handle in self._last_use]
        sources = tuple([tensor._output for tensor in inputs])
        with self.lock:
            name = self._namer.fresh(name or op)
            if attrs.get("shared_name") is OWN_NAME:
                attrs["shared_name"] = name
            waits = tuple(dict.fromkeys(after))
            operation = self.adopt(
                Node(name, op, sources, waits, attrs, types, current.device, origin())
            )
        for handle in handles:
            self._last_use[handle] = name
        if self.parent and (has_effect or (definition.stateful and op != "ReadVariableOp")):
            self.effects.append(name)
        return operation

    def adopt(self, node: Node) -> Operation:
        operation = self.operations[node.name] = Operation(self, node)
        self.nodes.append(node)
        return operation

    def argument(self, dtype: DType, dims: Dims, weak: bool) -> Tensor:
        node = Node(self._namer.fresh("arg"), "_Arg", attrs={"T": dtype}, types=(dtype,))
        [tensor] = self.adopt(node).outputs
        tensor._dims, tensor._weak = dims, weak
        return tensor

    def capture(self, tensor: Tensor) -> Tensor:
        """A tensor of this scope as it is, or the argument that passes in an outer one."""
        if tensor.op._scope is self:
            return tensor
        if self.parent is None:
            raise self._out_of_scope(tensor.op)
        outer = self.parent.capture(tensor)
        if outer not in self.captures:
            self.captures[outer] = self.argument(outer.dtype, outer._dims, outer._weak)
        return self.captures[outer]

    def depend_on(self, operation: Operation) -> None:
        """Make `operation` run whenever this scope does."""
        if self._is_local(operation):
            self.effects.append(operation._node.name)

    def finish(self, args: Iterable[Tensor], results: Iterable[Tensor]) -> Body:
        return Body(
            {node.name: node for node in self.nodes},
            tuple(arg._output.node for arg in args),
            tuple(result._output for result in results),
            tuple(dict.fromkeys(self.effects)),
        )

    def _is_local(self, control: Operation) -> bool:
        """Whether `control` is in this scope. If not, the whole scope is made to wait for it."""
        if control._scope is self:
            return True
        if self.parent is None:
            raise self._out_of_scope(control)
        self.waits_for.append(control)
        return False

    def _out_of_scope(self, operation: Operation) -> InvalidArgumentError:
        if operation.graph is self.graph:
            why = "was made inside a cond or while_loop. Return it from there to use it outside."
        else:
            why = "belongs to another graph. Build both within one `with graph.as_default():`."
        return InvalidArgumentError(cited(f"{operation._node.describe()} {why}"))


class Graph:
    """A dataflow graph under construction. Nodes can be added, but never changed or removed."""

    def __init__(self) -> None:
        self._top = BuildScope(self)
        self._loaded = GraphDef()  # the nodes from a file, unchanged, with any unknown attrs
        self._loaded.versions.producer = GRAPH_DEF_VERSION
        self._loaded_constants: dict[str, Array] = {}  # the large values, which it lacks
        self.saver_hints = SaverHints()
        self._functions: dict[str, Body] = {}
        self._function_namer = Namer()
        self._pickles = Pickles()
        self._variables: dict[str, Symbolic] = {}  # by the name of the handle's node
        # For the variables with no name, by the id of the process that made them, so that forked
        # processes that each add one to an inherited graph do not share it.
        self._containers: dict[int, str] = {}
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
        restore_constants(graph_def, self._loaded_constants)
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
            return Tensor(
                operation, int(port), dtypes.INVALID
            )  # an unknown op's outputs are unknown
        raise NotFoundError(f"There is no '{name}': '{node}' has {len(operation.outputs)} outputs.")

    def _define(self, stem: str, body: Body) -> FunctionRef:
        with self._top.lock:
            name = self._function_namer.fresh(stem)
            self._functions[name] = body
        return FunctionRef(name)

    def _functions_of(self, nodes: Iterable[Node]) -> Mapping[str, Body]:
        return reachable_functions(Body(by_name(nodes)), self._functions) if self._functions else {}


_GLOBAL_GRAPH = Graph()


def default_graph() -> Graph:
    return current.graph or _GLOBAL_GRAPH
