"""The context in which eager ops run."""

from __future__ import annotations

import collections
import functools
import secrets
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Self

from zrt.client.session import Session, target_of
from zrt.eager.calls import Call, as_handle, make_call, makes_resource
from zrt.eager.executor import Executor
from zrt.eager.handle import Resource, TensorHandle
from zrt.eager.runner import Runner
from zrt.framework.devices import filter_devices
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.framework.graph import Node
from zrt.kernels.state.resources import ANONYMOUS_NAME
from zrt.proto.graph_pb2 import GraphDef, NodeDef


class Context:
    """Runs ops on the cluster at `target`, or on a private one that starts the tasks they name.

    With `asynchronous`, `execute` queues the op and returns at once. Any thread may use it.
    """

    def __init__(self, target: str = "", asynchronous: bool = False) -> None:
        self._asynchronous = asynchronous
        self._closed = False
        self._per_thread = threading.local()
        self._devices: dict[str, str] = {}  # full names, by what was asked for
        self._unnamed: dict[str, Node] = {}  # resources that end with their handles, by name
        self._dropped: collections.deque[str] = collections.deque()
        self._cluster_session = Session(
            target, GraphDef()
        )  # it keeps a private cluster, and grows it
        self._target = target_of(self._cluster_session)
        self._runner = Runner(self._target)

    @property
    def executor(self) -> Executor:
        """The calling thread's executor."""
        if not hasattr(self._per_thread, "executor"):
            self._per_thread.executor = Executor(asynchronous=self._asynchronous)
        executor: Executor = self._per_thread.executor
        return executor

    def constant(self, array: Any, device: str | None = None) -> TensorHandle:
        """A handle on a copy of `array`. Python numbers become float32 or int32."""
        self._check_open()
        if isinstance(array, TensorHandle):
            return self.execute("Identity", [array], device)[0]
        full_name = self._full_name("" if device is None else device)
        try:
            return as_handle(array, None, full_name)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidArgumentError(f"The value cannot be a tensor: {error}") from None

    def execute(
        self, op: str, inputs: Sequence[Any] = (), device: str | None = None, **attrs: Any
    ) -> list[TensorHandle]:
        """Run an op, by default where its first handle is, and give a handle for each output."""
        self._check_open()
        if self._dropped:
            self._destroy_dropped()
        call = make_call(op, inputs, attrs)
        device = self._device_for(call, device)
        resource = self._new_resource(call, device) if makes_resource(call) else None
        outputs = [TensorHandle(dtype, device, resource) for dtype in call.types]
        self.executor._submit(functools.partial(self._runner.run, call, device), outputs)
        return outputs

    def close(self) -> None:
        """Cancel the pending ops. The handles that are ready keep their values."""
        if self._closed:
            return
        self._closed = True
        try:
            self._runner.close()
            self._dropped.extend(list(self._unnamed))
            self._destroy_dropped()
        finally:
            self._cluster_session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError("The context is closed.")

    def _device_for(self, call: Call, asked: str | None) -> str:
        """An op that uses a resource runs on the resource's device, even if another was asked."""
        wanted = None if asked is None else self._full_name(asked)
        resources = [handle._resource for handle in call.inputs if handle._resource]
        if any(resource.target != self._target for resource in resources):
            raise InvalidArgumentError(f"{call.op.name}: its resource is on another cluster.")
        if resources:
            return resources[0].node.device
        return wanted or self._full_name(next((h.device for h in call.inputs if h.device), ""))

    def _full_name(self, asked: str) -> str:
        if not isinstance(asked, str):
            raise InvalidArgumentError(f"{asked!r} is not a device name, such as '/task:1'.")
        if asked not in self._devices:
            # Placing a node there starts a private cluster's task, or says why it cannot be.
            probe = NodeDef(name=f"eager_{secrets.token_hex(4)}", op="NoOp", device=asked)
            self._cluster_session.extend(GraphDef(node=[probe]))
            names = (device.name for device in self._cluster_session.list_devices())
            self._devices[asked] = filter_devices(names, [asked])[0]
        return self._devices[asked]

    def _new_resource(self, call: Call, device: str) -> Resource:
        """A resource with no `shared_name` gets a unique one, so that later ops find it."""
        is_unnamed = call.attrs.get("shared_name", "") in ("", ANONYMOUS_NAME)
        if is_unnamed:
            call.attrs["shared_name"] = f"eager_{secrets.token_hex(8)}"
        resource = Resource(Node("", call.op.name, attrs=call.attrs, device=device), self._target)
        if is_unnamed:
            self._unnamed[call.attrs["shared_name"]] = resource.node
            weakref.finalize(resource, self._dropped.append, call.attrs["shared_name"])
        return resource

    def _destroy_dropped(self) -> None:
        """Free unused resources. A finalizer cannot, as it may run while any lock is held."""
        nodes = []
        try:
            while True:
                if node := self._unnamed.pop(self._dropped.popleft(), None):
                    nodes.append(node)
        except IndexError:
            if nodes:
                self._runner.destroy(nodes)
