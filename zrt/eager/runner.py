"""Running each eager op as a step of a graph that has a node for each recent kind of call."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from zrt.analysis.graphdef.exporting import export_nodes
from zrt.client.callable import SessionCallable, call_read_only
from zrt.client.session import Session
from zrt.eager.calls import Call, makes_resource
from zrt.framework import interrupts
from zrt.framework.attrs import key_of
from zrt.framework.dtypes import DType
from zrt.framework.errors import CancelledError, InvalidArgumentError, OpError
from zrt.framework.graph import Namer, Node, Output
from zrt.proto.config_pb2 import ConfigProto, OptimizerOptions
from zrt.proto.graph_pb2 import GraphDef

MAX_KINDS_OF_CALL = 128
_DESTROY_SECONDS = 5.0


class Runner:
    """Nodes cannot be removed, so a full graph and its session are replaced by new ones."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._config = ConfigProto()
        self._config.graph_options.optimizer_options.opt_level = OptimizerOptions.L0
        self._lock = interrupts.RLock()
        self._closed = False
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()  # old ones, while in use
        self._begin_graph()

    def _begin_graph(self) -> None:
        self._session = Session(self._target, config=self._config)
        self._sessions.add(self._session)
        self._namer = Namer()
        self._kinds_added = 0
        self._callables: dict[Hashable, SessionCallable] = {}

    def run(self, call: Call, device: str) -> list[Any]:
        values = [handle._resolve() for handle in call.inputs]
        wanted = call.op.input_types(call.attrs)
        try:
            call.op.check_inputs(call.attrs, [handle.dtype for handle in call.inputs])
        except InvalidArgumentError as error:
            shapes = self._shape_error(call, device, values, wanted)
            raise InvalidArgumentError(f"{shapes}{call.op.name}: {error.message}") from None
        return self._step(call, device, values, wanted)

    def _shape_error(
        self, call: Call, device: str, values: Sequence[Any], wanted: tuple[DType, ...]
    ) -> str:
        """Any shape error of a call with wrong dtypes, found by running it with ones for those."""
        if call.op.stateful or any(t.hasobject for t in (*wanted, *(h.dtype for h in call.inputs))):
            return ""
        stand_ins = [
            value if value.dtype == dtype else np.ones(value.shape, dtype)
            for value, dtype in zip(values, wanted, strict=True)
        ]
        try:
            self._step(call, device, stand_ins, wanted)
        except InvalidArgumentError as error:
            return f"{error.message}\nBesides, "
        return ""

    def _step(
        self, call: Call, device: str, values: Sequence[Any], types: tuple[DType, ...]
    ) -> list[Any]:
        resources = [handle._resource.node for handle in call.inputs if handle._resource]
        named = tuple([(node.op, node.device, key_of(node.attrs)) for node in resources])
        key = call.op.name, device, types, key_of(call.attrs), named
        function = self._callables.get(key) or self._add(key, call, device, types)
        fed = [value for value in values if value is not None] if resources else values
        return call_read_only(function, fed)

    def _add(
        self, key: Hashable, call: Call, device: str, types: Sequence[DType]
    ) -> SessionCallable:
        with self._lock:
            self._check_open()
            if self._kinds_added >= MAX_KINDS_OF_CALL:
                self._begin_graph()
            self._kinds_added += 1
            name = self._namer.fresh(call.op.name)
            sources = [
                (
                    handle._resource.node
                    if handle._resource
                    else Node("", "Placeholder", attrs={"dtype": dtype}, device=device)
                )._replace(name=f"{name}/input_{index}")
                for index, (handle, dtype) in enumerate(zip(call.inputs, types, strict=True))
            ]
            inputs = tuple(Output(source.name) for source in sources)
            node = Node(name, call.op.name, inputs, attrs=call.attrs, device=device)
            self._session.extend(_graph_of([*sources, node]))
            ports = range(0 if makes_resource(call) else len(call.types))
            function = self._callables[key] = self._session.make_callable(
                [f"{name}:{port}" for port in ports] or [name],
                [f"{source.name}:0" for source in sources if source.op == "Placeholder"],
            )
            self._check_open()
            return function

    def _check_open(self) -> None:
        if self._closed:
            self._session.close()  # `extend` may have opened it again
            raise CancelledError("The context was closed.")

    def destroy(self, resources: Sequence[Node]) -> None:
        """Free these resources. Errors are ignored: a worker that is gone has freed its own."""
        nodes = []
        for index, resource in enumerate(resources):
            nodes.append(resource._replace(name=f"resource_{index}"))
            nodes.append(Node(f"destroy_{index}", "DestroyResourceOp", (Output(nodes[-1].name),)))
        config = ConfigProto(operation_timeout_in_ms=int(_DESTROY_SECONDS * 1000))
        with contextlib.suppress(OpError), Session(self._target, _graph_of(nodes), config) as once:
            once.run([node.name for node in nodes[1::2]])

    def close(self) -> None:
        """Cancel the steps in flight. It takes no lock, since one of them could hold it."""
        self._closed = True
        self._callables = {}
        for session in list(self._sessions):
            session.close()


def _graph_of(nodes: Iterable[Node]) -> GraphDef:
    graph_def = GraphDef()
    export_nodes(nodes, graph_def)
    return graph_def
