"""A place that nodes are added to: the top level of a graph, a branch, or a loop's body."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Attrs, Body, Namer, Node
from zrt.graph.state import cited, current, origin
from zrt.graph.static import Dims
from zrt.graph.tensor import Operation, Tensor
from zrt.kernels import OPS

if TYPE_CHECKING:
    from zrt.graph.graph import Graph

# As a `shared_name`: the node's own name, which is not known until the node is added.
OWN_NAME = object()


class BuildScope:
    def __init__(self, graph: Graph, parent: BuildScope | None = None) -> None:
        self.graph = graph
        self.parent = parent
        self.lock = threading.RLock()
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
        inputs = [tensor if tensor.op._frame is self else self.reach(tensor) for tensor in inputs]
        given = [tensor.dtype for tensor in inputs]
        attrs = definition.complete(attrs, given)
        definition.check_inputs(attrs, given)
        types = definition.output_types(attrs)
        after = [control._node.name for control in controls if self._holds(control)]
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

    def reach(self, tensor: Tensor) -> Tensor:
        """What stands here for a tensor of this frame or of one that encloses it."""
        if tensor.op._frame is self:
            return tensor
        if self.parent is None:
            raise self._out_of_reach(tensor.op)
        outer = self.parent.reach(tensor)
        if outer not in self.captures:
            self.captures[outer] = self.argument(outer.dtype, outer._dims, outer._weak)
        return self.captures[outer]

    def depend_on(self, operation: Operation) -> None:
        """Make `operation` run whenever this frame does."""
        if self._holds(operation):
            self.effects.append(operation._node.name)

    def finish(self, args: Iterable[Tensor], results: Iterable[Tensor]) -> Body:
        return Body(
            {node.name: node for node in self.nodes},
            tuple(arg._output.node for arg in args),
            tuple(result._output for result in results),
            tuple(dict.fromkeys(self.effects)),
        )

    def _holds(self, control: Operation) -> bool:
        """Whether `control` is here. If it is further out, the whole frame waits for it."""
        if control._frame is self:
            return True
        if self.parent is None:
            raise self._out_of_reach(control)
        self.waits_for.append(control)
        return False

    def _out_of_reach(self, operation: Operation) -> InvalidArgumentError:
        if operation.graph is self.graph:
            why = "was made inside a cond or while_loop. Return it from there to use it outside."
        else:
            why = "belongs to another graph. Build both within one `with graph.as_default():`."
        return InvalidArgumentError(cited(f"{operation._node.describe()} {why}"))
