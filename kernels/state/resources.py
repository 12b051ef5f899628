"""Handles: the values of `resource` and `Ref` ports, which name an entry of one of the stores."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from zrt.framework import dtypes, errors
from zrt.framework.dtypes import Array, DType
from zrt.framework.graph import Node
from zrt.kernels.boxing import map_items
from zrt.kernels.context import Context, Memory, ResourceKey, Store
from zrt.kernels.registry import Kernel, kernel

Resource = TypeVar("Resource")

# The shared_name by which TensorFlow asks for a new resource each time that the op runs.
ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

_ACCUMULATOR_OPS = [f"{form}ConditionalAccumulator" for form in ("", "Resource", "Sparse")]
_NAMING_OPS = frozenset({"VarHandleOp", "OneShotIterator", *_ACCUMULATOR_OPS}) | {
    op + version
    for op in (
        "Variable",
        "Iterator",
        "FIFOQueue",
        "PaddingFIFOQueue",
        "PriorityQueue",
        "RandomShuffleQueue",
        "HashTable",
        "MutableHashTable",
        "MutableHashTableOfTensors",
        "MutableDenseHashTable",
    )
    for version in ("", "V2")
}
# These have state to lose even without a seed.
_LEARNING_OPS = frozenset({"LearnedUnigramCandidateSampler", "ThreadUnsafeUnigramCandidateSampler"})
_serial_numbers = itertools.count()


class Lifetime(enum.Enum):
    CLUSTER = enum.auto()
    SESSION = enum.auto()
    STEP = enum.auto()


_CLUSTER, _SESSION = Lifetime.CLUSTER, Lifetime.SESSION  # an enum's attributes are slow to read


class Opaque:
    """A `resource` or `variant` value. To ops that only ask for a shape, it is a scalar."""

    __slots__ = ()
    dtype: ClassVar[DType]
    shape: ClassVar[tuple[int, ...]] = ()
    ndim: ClassVar[int] = 0
    size: ClassVar[int] = 1


@dataclass(frozen=True, slots=True)
class Handle(Opaque):
    key: ResourceKey
    lifetime: Lifetime
    dtype: ClassVar[DType] = dtypes.RESOURCE

    def store(self, context: Context) -> Store:
        if self.lifetime is _CLUSTER:
            return context.scope.cluster
        return context.scope.session if self.lifetime is _SESSION else context.step

    def __str__(self) -> str:
        return f"'{self.key.name}'"


def handle_kernel(
    op: str,
    handle: str,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    blocking: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Like `kernel`, for an op whose first input is a ref, and its V2, where it is a resource."""

    def register(function: Kernel) -> Kernel:
        for name, kind in ((op, "Ref(string)"), (f"{op}V2", "resource")):
            args = [f"{handle}: {kind}", *inputs]
            kernel(name, inputs=args, outputs=outputs, stateful=True, blocking=blocking)(function)
        return function

    return register


def step_key(node: str) -> ResourceKey:
    """A key that differs from every other, even in the next turn of a loop."""
    return ResourceKey("", str(next(_serial_numbers)), node)


def locate(
    node: str, device: str, container: str, shared_name: str, shares_node_name: bool
) -> tuple[ResourceKey, Lifetime]:
    """Where the resource that a node names is kept."""
    if shared_name == ANONYMOUS_NAME:
        return step_key(node), Lifetime.STEP
    lifetime = Lifetime.CLUSTER if shared_name or shares_node_name else Lifetime.SESSION
    return ResourceKey(device, container, shared_name or node), lifetime


def stream_key(node: str, seed: int, seed2: int) -> ResourceKey:
    """Where a session keeps the stream of a random op."""
    return ResourceKey("", f"seeds {seed} {seed2}", node)


def lasting_key(node: Node) -> ResourceKey | None:
    """The key of the resource or seeded stream that a placed node names, if it outlives a step."""
    shared_name = node.attrs.get("shared_name", "")
    if node.op not in _NAMING_OPS:
        seeds = node.attrs.get("seed", 0), node.attrs.get("seed2", 0)
        return stream_key(node.name, *seeds) if any(seeds) or node.op in _LEARNING_OPS else None
    if shared_name == ANONYMOUS_NAME:
        return None
    return locate(node.name, node.device, node.attrs.get("container", ""), shared_name, False)[0]


def checked(handle: Any) -> Handle:
    if not isinstance(handle, Handle):
        raise errors.InvalidArgumentError("Its input must be a variable or another resource.")
    return handle


def refuse_if_lost(handle: Handle, context: Context, noun: str, remedy: str) -> None:
    reason = handle.store(context).lost.get(handle.key)
    # The session's own store lists all that the session had used when the worker died.
    is_new_to_it = context.scope.recovers and handle.key not in context.scope.session.lost
    if reason is not None and not is_new_to_it:
        raise errors.FailedPreconditionError(
            f"{noun} {handle} was lost with its worker: {reason.rstrip('.')}. {remedy}"
        )


def _of_kind(resource: Any, handle: Handle, kind: type[Resource]) -> Resource:
    if not isinstance(resource, kind):
        raise errors.InvalidArgumentError(
            f"Resource {handle} is a {type(resource).__name__}, but a {kind.__name__} is needed."
        )
    return resource


def find(handle: Handle, context: Context, kind: type[Resource]) -> Resource:
    resource = checked(handle).store(context).get(handle.key)
    if resource is None:
        raise errors.NotFoundError(f"{kind.__name__} {handle} was closed, destroyed or reset.")
    return _of_kind(resource, handle, kind)


def find_or_create(
    handle: Handle, context: Context, kind: type[Resource], create: Callable[[], Resource]
) -> Resource:
    return _of_kind(handle.store(context).get_or_create(handle.key, create), handle, kind)


def create_for_step(resource: object, node: str, context: Context) -> Handle:
    handle = Handle(step_key(node), Lifetime.STEP)
    context.step.get_or_create(handle.key, lambda: resource)
    return handle


def retained(value: Any, memory: Memory) -> Any:
    """`value` in a form that may be kept after the step: copied, if it must be.

    A borrowed buffer is its owner's to rewrite, and a small view would keep a large base alive.
    """
    if isinstance(value, np.ndarray):
        if value.dtype.names and value.dtype.hasobject:
            return map_items(lambda item: retained(item, memory), value)
        if value.ndim == 0 and value.dtype != dtypes.STRING:
            return value[()]
        return value.copy() if _is_small_view(value) or memory.is_borrowed(value) else value
    detach = getattr(value, "retained", None)  # a variant holds arrays of its own
    return value if detach is None else detach(memory)


def _is_small_view(array: Array) -> bool:
    base = array.base
    if isinstance(base, np.ndarray):
        return 2 * array.nbytes < base.nbytes or _is_small_view(base)
    return base is not None  # a message or a mapping, of a size that cannot be told


@kernel("DestroyResourceOp", inputs=["resource: resource"], stateful=True)
def destroy_resource(handle: Handle, *, ignore_lookup_error: bool = True, context: Context) -> None:
    store = checked(handle).store(context)
    context.check()
    was_lost = store.lost.pop(handle.key, None) is not None
    if store.get(handle.key) is None and not (ignore_lookup_error or was_lost):
        raise errors.NotFoundError(f"Resource {handle} does not exist.")
    store.drop(handle.key)
