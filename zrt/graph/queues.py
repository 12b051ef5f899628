"""Queues."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from zrt.framework.dtypes import INT32, OBJECT, as_dtype
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.graph import nodes, static
from zrt.graph.graph import Operation, Symbolic, Tensor, setting, user_call
from zrt.graph.origins import cited
from zrt.graph.static import Dims


class FIFOQueue:
    """A queue of tuples of tensors. With one dtype, an element is a tensor rather than a tuple."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        *,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        def build() -> Tensor:
            listed = dtypes if isinstance(dtypes, list | tuple) else [dtypes]
            self.dtypes = [as_dtype(dtype) for dtype in listed]
            self._dims = list(
                map(static.for_dtype, self.dtypes, _component_dims(shapes, len(listed)))
            )
            attrs = {
                "component_types": tuple(self.dtypes),
                "shapes": () if shapes is None else tuple(map(Shape.of, self._dims)),
                "capacity": operator.index(capacity),
                "shared_name": shared_name or "",
            }
            with setting(scope=None, controls=()):
                return nodes.add_node("FIFOQueueV2", (), attrs, name).outputs[0]

        self.queue_ref = user_call("zrt.FIFOQueue", None, build)

    def enqueue(self, vals: Any, name: str | None = None) -> Operation:
        """An operation that adds one element, and waits while the queue is full."""
        return self._enqueue("QueueEnqueueV2", vals, name, self._dims)

    def enqueue_many(self, vals: Any, name: str | None = None) -> Operation:
        """An operation that adds the elements along the first axis."""
        return self._enqueue("QueueEnqueueManyV2", vals, name, self._batched(None))

    def dequeue(self, name: str | None = None) -> Any:
        """The oldest element, once there is one. A closed, empty queue gives OutOfRangeError."""
        return self._dequeue("QueueDequeueV2", [], name, self._dims)

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """`n` elements, stacked. The queue must have `shapes`."""
        count = None if isinstance(n, Symbolic) else operator.index(n)
        return self._dequeue("QueueDequeueManyV2", [n], name, self._batched(count))

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """As `dequeue_many`, but a closed queue gives what it has left."""
        return self._dequeue("QueueDequeueUpToV2", [n], name, self._batched(None))

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Operation:
        return self._add("QueueCloseV2", [], name, cancel_pending_enqueues=cancel_pending_enqueues)

    def size(self, name: str | None = None) -> Tensor:
        [size] = self._add("QueueSizeV2", [], name).outputs
        size._dims = ()
        return size

    def _batched(self, count: int | None) -> list[Dims]:
        if OBJECT in self.dtypes:
            raise InvalidArgumentError(
                cited("Objects cannot be stacked into a batch. Use enqueue and dequeue.")
            )
        return [None if dims is None else (count, *dims) for dims in self._dims]

    def _add(self, op: str, inputs: Sequence[Tensor], name: str | None, **attrs: Any) -> Operation:
        with setting(graph=self.queue_ref.graph, device=self.queue_ref.device):
            return nodes.add_node(op, [self.queue_ref, *inputs], attrs, name)

    def _enqueue(self, op: str, vals: Any, name: str | None, shapes: Sequence[Dims]) -> Operation:
        def build() -> Operation:
            values = vals if isinstance(vals, list | tuple) else [vals]
            if len(values) != len(self.dtypes):
                raise InvalidArgumentError(
                    f"Give a list with one value for each of the queue's {len(self.dtypes)} "
                    f"dtypes, not {len(values)} values."
                )
            tensors = list(map(nodes.fitted_tensor, values, self.dtypes))
            for tensor, dims in zip(tensors, shapes, strict=True):
                static.merge(dims, tensor._dims)
            return self._add(op, tensors, name)

        return user_call("Enqueueing", self.queue_ref.graph, build)

    def _dequeue(self, op: str, count: list[Any], name: str | None, shapes: Sequence[Dims]) -> Any:
        def build() -> Any:
            inputs = [nodes.fitted_tensor(n, INT32) for n in count]
            tensors = self._add(op, inputs, name, component_types=tuple(self.dtypes)).outputs
            for tensor, dims in zip(tensors, shapes, strict=True):
                tensor._dims = dims
            return tensors[0] if len(tensors) == 1 else list(tensors)

        return user_call("Dequeueing", self.queue_ref.graph, build)


def _component_dims(shapes: Any, count: int) -> list[Dims]:
    if shapes is None:
        return [None] * count
    is_one_shape = all(isinstance(size, int) for size in shapes)
    dims = [static.parse(shape) for shape in ([shapes] if is_one_shape else shapes)]
    if len(dims) != count or any(static.size(shape) is None for shape in dims):
        raise InvalidArgumentError(f"`shapes` must hold {count} fully known shapes, not {shapes}.")
    return dims
