"""Variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NoReturn, cast

from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.graph import nodes
from zrt.graph.graph import (
    OWN_NAME,
    Graph,
    Operation,
    Symbolic,
    Tensor,
    current,
    default_graph,
    setting,
    user_call,
)
from zrt.graph.origins import UnsupportedError, cited
from zrt.graph.sources import constant, group


class Variable(Symbolic):
    """A value that lasts from run to run. Each expression that uses it reads it again.

    A cluster keeps one with a `name` by that name. One with none belongs to its graph.
    """

    __slots__ = ("_fetched", "handle", "initial_value", "initializer")

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        """`trainable` is accepted for compatibility with TensorFlow, and has no effect."""
        wanted = None if dtype is None else dtypes.as_dtype(dtype)
        # Made inside a cond or a loop, it still belongs to the whole graph.
        with setting(scope=None, controls=()):
            value = initial_value() if callable(initial_value) else initial_value
            user_call("zrt.Variable", nodes.graph_of(value), lambda: self._add(value, wanted, name))

    def _add(self, value: Any, dtype: DType | None, name: str | None) -> None:
        first = (
            nodes.strict_tensor(value, dtype) if nodes.graph_of(value) else constant(value, dtype)
        )
        if first.dtype == dtypes.OBJECT:
            raise InvalidArgumentError(
                "A variable cannot hold a zrt.Object. Keep it in a py_func's callable or a queue."
            )
        self.initial_value = first
        self.dtype, self._dims, self._weak = first.dtype, first._dims, False
        attrs = {"dtype": self.dtype, "shape": Shape.of(self._dims), "shared_name": OWN_NAME}
        if not name:
            containers = default_graph()._containers
            attrs["container"] = containers.setdefault(os.getpid(), f"zrt-{os.urandom(8).hex()}")
        [self.handle] = nodes.add_node("VarHandleOp", (), attrs, name or "Variable").outputs
        self.initializer = self._write("AssignVariableOp", self.initial_value, "Assign")
        self._fetched = self._as_tensor()
        self.graph._variables[self.handle.op.name] = self

    @property
    def graph(self) -> Graph:
        return self.handle.graph

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def device(self) -> str:
        return self.handle.device

    def read_value(self) -> Tensor:
        """The value, read once the control dependencies now in force have run."""
        return self._as_tensor()

    def assign(self, value: Any, *, name: str | None = None, read_value: bool = True) -> Any:
        """Set the variable. Gives its new value, or the operation if `read_value` is false."""
        return self._update("AssignVariableOp", value, name, read_value)

    def assign_add(self, delta: Any, *, name: str | None = None, read_value: bool = True) -> Any:
        return self._update("AssignAddVariableOp", delta, name, read_value)

    def assign_sub(self, delta: Any, *, name: str | None = None, read_value: bool = True) -> Any:
        return self._update("AssignSubVariableOp", delta, name, read_value)

    def _update(self, op: str, value: Any, name: str | None, read_value: bool) -> Any:
        def build() -> Any:
            # Expressions that were built on the variable rely on its shape.
            tensor = nodes.with_shape(nodes.fitted_tensor(value, self.dtype), self._dims)
            if not read_value:
                return self._write(op, tensor, op, name)
            with setting(controls=(self._write(op, tensor, op),)):
                return self._read(name)

        return user_call(f"Updating variable '{self.handle.op.name}'", self.graph, build)

    def _write(self, op: str, value: Tensor, role: str, name: str | None = None) -> Operation:
        with setting(device=self.device):
            return nodes.add_node(op, [self.handle, value], {}, name or self._inner_name(role))

    def _read(self, name: str | None = None) -> Tensor:
        with setting(graph=self.graph, device=self.device):
            [tensor] = nodes.add_node(
                "ReadVariableOp",
                [self.handle],
                {"dtype": self.dtype},
                name or self._inner_name("Read"),
            ).outputs
        tensor._dims = self._dims
        return tensor

    def _inner_name(self, role: str) -> str:
        return f"{self.handle.op.name}/{role}"

    def _as_tensor(self) -> Tensor:
        return self._read()

    def _refuse_in_place(self, other: Any) -> NoReturn:
        raise UnsupportedError(
            cited("`+=` and its like would not change a variable. Use assign or assign_add.")
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = _refuse_in_place
    __imod__ = __ipow__ = __imatmul__ = __iand__ = __ior__ = __ixor__ = _refuse_in_place
    __ilshift__ = __irshift__ = _refuse_in_place


def fetched_tensor(variable: Variable) -> Tensor:
    """What a session reads when it is asked for the variable."""
    return variable._fetched


def global_variables_initializer() -> Operation:
    """An operation that initialises every variable that the default graph has so far.

    A variable that starts from others gets their initial values, not what they held before.
    """
    variables = cast(dict[str, Variable], dict(default_graph()._variables))
    copies: dict[Operation, Operation] = {}
    starts: dict[str, Tensor] = {}
    writes = []
    with setting(scope=None):
        for name, variable in variables.items():
            starts[name] = _with_reads_replaced(variable.initial_value, starts, copies)
            if starts[name] is variable.initial_value:
                writes.append(variable.initializer)
            else:
                writes.append(variable.assign(starts[name], read_value=False))
    return group(writes, name="init")


def _with_reads_replaced(
    tensor: Tensor, values: Mapping[str, Tensor], copies: dict[Operation, Operation]
) -> Tensor:
    """Rebuild `tensor` with `values` in place of its reads of variables. `copies` is the memo."""
    operations = tensor.graph._top.operations
    pending = [tensor.op]
    while pending:
        operation = pending[-1]
        node = operation._node
        sources = [operations[source.node] for source in node.inputs]
        checks = [operations[name] for name in node.controls if operations[name].type == "Assert"]
        if operation in copies:
            pending.pop()
        elif node.op == "ReadVariableOp" and not node.controls and sources[0].name in values:
            with setting(device=node.device):
                copies[operation] = nodes.each("Identity", values[sources[0].name]).op
        elif node.op.endswith("Merge"):  # part of a loaded v1 loop, which is a cycle
            copies[operation] = operation
        elif unseen := [source for source in sources + checks if source not in copies]:
            pending += unseen
        elif all(copies[source] is source for source in sources + checks):
            copies[operation] = operation
        else:
            inputs = [copies[operations[edge.node]].outputs[edge.port] for edge in node.inputs]
            with setting(
                device=node.device, controls=(*current.controls, *map(copies.get, checks))
            ):
                copies[operation] = nodes.add_node(node.op, inputs, node.attrs)
    copy = copies[tensor.op]
    return tensor if copy is tensor.op else copy.outputs[tensor._output.port]
