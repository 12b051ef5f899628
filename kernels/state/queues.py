"""Queue ops: FIFO, padding FIFO, priority and random-shuffle, in their resource and ref forms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.framework.shapes import Shape
from zrt.kernels.context import Context
from zrt.kernels.indexing import blank, length_in
from zrt.kernels.registry import kernel
from zrt.kernels.state import elements, resources
from zrt.kernels.state.blocking_queue import Element, Queue, QueueSpec
from zrt.kernels.state.resources import Handle, handle_kernel

_COMPONENTS_IN = "components: list(Tcomponents)"
_COMPONENTS_OUT = "components: list(component_types)"


def _check_spec(spec: QueueSpec) -> None:
    if not spec.types:
        raise InvalidArgumentError("Attr 'component_types' is empty.")
    if (spec.shapes or spec.pads) and len(spec.shapes) != len(spec.types):
        raise InvalidArgumentError(
            f"The queue has {len(spec.types)} components but {len(spec.shapes)} shapes."
        )
    for shape in spec.shapes:
        if shape.dims is None or not (spec.pads or shape.is_known):
            raise InvalidArgumentError(f"Too little is known of component shape {shape}.")
    reserve = spec.min_after_dequeue
    if spec.seeds is not None and (reserve < 0 or 0 <= spec.capacity <= reserve):
        raise InvalidArgumentError(
            f"Attr 'min_after_dequeue' is {reserve}; it must be from 0 to less than the capacity."
        )


def _open(
    spec: QueueSpec, container: str, shared_name: str, node: str, device: str, context: Context
) -> Handle:
    def create() -> Queue:
        _check_spec(spec)
        return Queue(str(handle), spec)

    handle = Handle(*resources.locate(node, device, container, shared_name, False))
    held = resources.find_or_create(handle, context, Queue, create).spec
    if spec.seeds == (0, 0) and held.seeds is not None:  # it asks for no stream in particular
        held = held._replace(seeds=spec.seeds)
    if held != spec:
        raise InvalidArgumentError(
            f"Queue {handle} exists already, with another kind, capacity, types, shapes or seeds."
        )
    return handle


def _declare_queue(op: str, pads: bool = False, by_priority: bool = False) -> None:
    @kernel(op, outputs=["handle: Ref(string)"], stateful=True)
    @kernel(f"{op}V2", outputs=["handle: resource"], stateful=True)
    def queue(
        *,
        component_types: Sequence[DType] = (),
        shapes: Sequence[Shape] = (),
        capacity: int = -1,
        container: str = "",
        shared_name: str = "",
        node: str,
        device: str,
        context: Context,
    ) -> Handle:
        if by_priority:  # the attrs leave out the first component, which is the priority
            component_types = (dtypes.INT64, *component_types)
            shapes = (Shape(()), *shapes) if shapes else ()
        spec = QueueSpec(
            tuple(component_types), tuple(shapes), capacity, pads, by_priority=by_priority
        )
        return _open(spec, container, shared_name, node, device, context)


_declare_queue("FIFOQueue")
_declare_queue("PaddingFIFOQueue", pads=True)
_declare_queue("PriorityQueue", by_priority=True)


@kernel("RandomShuffleQueue", outputs=["handle: Ref(string)"], stateful=True)
@kernel("RandomShuffleQueueV2", outputs=["handle: resource"], stateful=True)
def shuffle_queue(
    *,
    component_types: Sequence[DType],
    shapes: Sequence[Shape] = (),
    capacity: int = -1,
    min_after_dequeue: int = 0,
    seed: int = 0,
    seed2: int = 0,
    container: str = "",
    shared_name: str = "",
    node: str,
    device: str,
    context: Context,
) -> Handle:
    spec = QueueSpec(
        tuple(component_types), tuple(shapes), capacity, False, (seed, seed2), min_after_dequeue
    )
    return _open(spec, container, shared_name, node, device, context)


def _find(handle: Handle, context: Context) -> Queue:
    remedy = (
        "To start with an empty one, call Session.reset, "
        "or open a new session if this one's state is isolated."
    )
    resources.refuse_if_lost(resources.checked(handle), context, "Queue", remedy)
    return resources.find(handle, context, Queue)


def _find_typed(handle: Handle, types: Sequence[DType], timeout_ms: int, context: Context) -> Queue:
    if timeout_ms != -1:
        raise UnimplementedError("Attr 'timeout_ms' must be -1. Give the run a timeout instead.")
    queue = _find(handle, context)
    if queue.spec.types != tuple(types):
        held, used = (", ".join(map(dtypes.name_of, each)) for each in (queue.spec.types, types))
        raise InvalidArgumentError(f"Queue {handle} holds ({held}), not ({used}).")
    return queue


@handle_kernel("QueueEnqueue", "handle", [_COMPONENTS_IN], blocking=True)
def enqueue(handle: Handle, components: Element, *, timeout_ms: int = -1, context: Context) -> None:
    queue = _find_typed(handle, [part.dtype for part in components], timeout_ms, context)
    for shape, part in zip(queue.spec.shapes, components, strict=False):
        elements.check_element_shape(shape, part.shape)
    queue.put([[resources.retained(part, context.scope.memory) for part in components]], context)


@handle_kernel("QueueEnqueueMany", "handle", [_COMPONENTS_IN], blocking=True)
def enqueue_many(
    handle: Handle, components: Element, *, timeout_ms: int = -1, context: Context
) -> None:
    queue = _find_typed(handle, [part.dtype for part in components], timeout_ms, context)
    for shape, part in zip(queue.spec.shapes, components, strict=False):
        elements.check_element_shape(shape, part.shape[1:])
    count = len(components[0]) if components[0].ndim else None
    columns = [
        [resources.retained(row, context.scope.memory) for row in elements.rows(part, count)]
        for part in components
    ]
    if count:
        queue.put(list(zip(*columns, strict=True)), context)


@handle_kernel("QueueDequeue", "handle", outputs=[_COMPONENTS_OUT], blocking=True)
def dequeue(
    handle: Handle, *, component_types: Sequence[DType], timeout_ms: int = -1, context: Context
) -> Element:
    queue = _find_typed(handle, component_types, timeout_ms, context)
    return queue.take(1, 1, lambda taken: taken[0], context)


def _column(items: Sequence[Any], shape: Shape, dtype: DType) -> Array:
    """The items as one batch, each padded with zeros to the largest."""
    least = [max(size, 0) for size in shape.dims or ()]
    dims = tuple(map(max, zip(least, *(item.shape for item in items), strict=True)))
    if shape.is_known:
        return elements.stacked(len(items), list(enumerate(items)), dims, dtype)
    batch = blank((len(items), *dims), dtype)
    for index, item in enumerate(items):
        batch[index, ...][tuple(slice(size) for size in item.shape)] = item
    return batch


def _batch(spec: QueueSpec, taken: Sequence[Element]) -> list[Array]:
    return [
        _column([element[index] for element in taken], shape, dtype)
        for index, (shape, dtype) in enumerate(zip(spec.shapes, spec.types, strict=True))
    ]


def _dequeue_batch(queue: Queue, n: Array, may_be_short: bool, context: Context) -> list[Array]:
    count = length_in(n, "The number of elements")
    if not queue.spec.shapes:
        raise InvalidArgumentError(f"Queue {queue.name} needs shapes to give batches.")
    if count == 0:
        return _batch(queue.spec, ())
    build = functools.partial(_batch, queue.spec)
    return queue.take(count, 1 if may_be_short else count, build, context)


@handle_kernel("QueueDequeueMany", "handle", ["n: int32"], [_COMPONENTS_OUT], blocking=True)
def dequeue_many(
    handle: Handle,
    n: Array,
    *,
    component_types: Sequence[DType],
    timeout_ms: int = -1,
    context: Context,
) -> list[Array]:
    queue = _find_typed(handle, component_types, timeout_ms, context)
    return _dequeue_batch(queue, n, False, context)


@handle_kernel("QueueDequeueUpTo", "handle", ["n: int32"], [_COMPONENTS_OUT], blocking=True)
def dequeue_up_to(
    handle: Handle,
    n: Array,
    *,
    component_types: Sequence[DType],
    timeout_ms: int = -1,
    context: Context,
) -> list[Array]:
    queue = _find_typed(handle, component_types, timeout_ms, context)
    return _dequeue_batch(queue, n, True, context)


@handle_kernel("QueueClose", "handle")
def close(handle: Handle, *, cancel_pending_enqueues: bool = False, context: Context) -> None:
    context.check()
    _find(handle, context).stop_enqueues(cancel_pending_enqueues)


@handle_kernel("QueueSize", "handle", outputs=["size: int32"])
def size_of(handle: Handle, *, context: Context) -> np.int32:
    return np.int32(len(_find(handle, context)))


@handle_kernel("QueueIsClosed", "handle", outputs=["is_closed: bool"])
def is_closed(handle: Handle, *, context: Context) -> np.bool_:
    return np.bool_(_find(handle, context).is_closed)
