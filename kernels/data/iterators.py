"""Iterators, and the other ops that consume a dataset."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from zrt.framework import dtypes, errors
from zrt.framework.devices import task_of
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError, OpError
from zrt.framework.shapes import Shape
from zrt.kernels.context import Context, ResourceKey
from zrt.kernels.data.dataset import (
    CAPTURED,
    INPUT,
    Dataset,
    Element,
    Local,
    Run,
    Stream,
    as_dataset,
)
from zrt.kernels.data.ops import Function, pipeline_kernel
from zrt.kernels.data.reader import Reader, ReaderClosedError, reading
from zrt.kernels.indexing import scalar
from zrt.kernels.state import resources, tables
from zrt.kernels.state.resources import Handle, Lifetime
from zrt.kernels.state.variants import Optional

_HANDLE = ["handle: resource"]
_ITERATOR = ["iterator: resource"]
_COMPONENTS = ["components: list(output_types)"]


class Iterator(Local):
    """A store holds a named one. Any other is its own handle, and ends with its last use."""

    dtype: ClassVar[DType] = dtypes.RESOURCE

    def __init__(self, reader: Reader | None = None) -> None:
        self.reader = reader
        self._cleanup = contextlib.ExitStack()

    def restart(self, reader: Reader, owner: Context | None) -> None:
        """If the `owner` step is aborted, the reader's work stops even while none waits for it."""
        old, self.reader = self.reader, reader
        if old is not None:
            old.close()
        self._cleanup.close()
        if owner is not None:
            self._cleanup.enter_context(owner.on_abort(reader.close))

    def close(self) -> None:
        if self.reader is not None:
            self.reader.close()
        self._cleanup.close()

    __del__ = close


@pipeline_kernel("Iterator", "IteratorV2", outputs=_HANDLE, stateful=True)
def named_iterator(*, container: str = "", shared_name: str = "", node: str, device: str) -> Handle:
    return Handle(*resources.locate(node, device, container, shared_name, False))


@pipeline_kernel("AnonymousIterator", "AnonymousIteratorV3", outputs=_HANDLE, stateful=True)
def anonymous_iterator() -> Iterator:
    return Iterator()


@pipeline_kernel("AnonymousIteratorV2", outputs=[*_HANDLE, "deleter: variant"], stateful=True)
def anonymous_iterator_v2() -> tuple[Iterator, Optional]:
    return Iterator(), Optional()


@pipeline_kernel("DeleteIterator", inputs=[*_HANDLE, "deleter: variant"], outputs=[], stateful=True)
def delete_iterator(handle: Handle | Iterator, _deleter: Any, *, context: Context) -> None:
    if isinstance(handle, Iterator):
        handle.close()
    else:
        resources.destroy_resource(handle, context=context)


@pipeline_kernel("OneShotIterator", outputs=_HANDLE, stateful=True)
def one_shot_iterator(
    *,
    dataset_factory: Function,
    container: str = "",
    shared_name: str = "",
    node: str,
    device: str,
    context: Context,
) -> Handle:
    def stream(run: Run) -> Stream:
        made = yield from run.call(dataset_factory, ())
        if isinstance(made, OpError):
            raise made
        yield from as_dataset(made[0]).stream(run)

    handle = named_iterator(container=container, shared_name=shared_name, node=node, device=device)
    remedy = "A one-shot iterator starts again only in a new session, or after Session.reset."
    resources.refuse_if_lost(handle, context, "Iterator", remedy)
    context.check()
    resources.find_or_create(
        handle, context, Iterator, lambda: Iterator(Reader(Dataset(stream), context.scope))
    )
    return handle


@pipeline_kernel("MakeIterator", inputs=["dataset: variant", *_ITERATOR], outputs=[], stateful=True)
def make_iterator(dataset: Dataset, handle: Handle | Iterator, *, context: Context) -> None:
    reader = Reader(as_dataset(dataset), context.scope)
    context.check()
    if isinstance(handle, Iterator):
        handle.restart(reader, context)
    else:
        iterator = resources.find_or_create(resources.checked(handle), context, Iterator, Iterator)
        iterator.restart(reader, None)
        handle.store(context).lost.pop(handle.key, None)


def _read(handle: Handle | Iterator, context: Context) -> Element | None:
    if isinstance(handle, Iterator):
        iterator = handle
    elif resources.checked(handle).store(context).get(handle.key) is None:
        resources.refuse_if_lost(handle, context, "Iterator", "Run its initializer again.")
        iterator = Iterator()
    else:
        iterator = resources.find(handle, context, Iterator)
    while (reader := iterator.reader) is not None:
        try:
            return reader.read(context)
        except ReaderClosedError:
            if iterator.reader is reader:  # and not initialized again meanwhile
                raise
    raise errors.FailedPreconditionError(
        "The iterator has not been initialized. Run its initializer first."
    )


def _checked(element: Element, types: Sequence[DType], shapes: Sequence[Shape]) -> Element:
    if len(element) != len(types):
        raise InvalidArgumentError(f"The element has {len(element)} components, not {len(types)}.")
    for index, (value, dtype, shape) in enumerate(zip(element, types, shapes, strict=True)):
        if value.dtype != dtype or not shape.admits(value.shape):
            raise InvalidArgumentError(
                f"Component {index} of the element is {dtypes.name_of(value.dtype)}"
                f"{list(value.shape)}, but {dtypes.name_of(dtype)} of shape {shape} is declared."
            )
    return element


@pipeline_kernel(
    "IteratorGetNext", "IteratorGetNextSync", inputs=_ITERATOR, outputs=_COMPONENTS, blocking=True
)
def get_next(
    handle: Handle | Iterator,
    *,
    output_types: Sequence[DType],
    output_shapes: Sequence[Shape],
    context: Context,
) -> Element:
    element = _read(handle, context)
    if element is None:
        raise errors.OutOfRangeError("End of sequence.")
    return _checked(element, output_types, output_shapes)


@pipeline_kernel(
    "IteratorGetNextAsOptional", inputs=_ITERATOR, outputs=["optional: variant"], blocking=True
)
def get_next_as_optional(handle: Handle | Iterator, *, context: Context) -> Optional:
    return Optional(_read(handle, context))


@pipeline_kernel(
    "IteratorToStringHandle", inputs=_ITERATOR, outputs=["string_handle: string"], stateful=True
)
def to_string_handle(handle: Handle | Iterator) -> bytes:
    if isinstance(handle, Iterator):
        raise errors.UnimplementedError("An iterator that a function makes has no string handle.")
    return json.dumps([resources.checked(handle).lifetime.name, *handle.key]).encode()


@pipeline_kernel(
    "IteratorFromStringHandle",
    "IteratorFromStringHandleV2",
    inputs=["string_handle: string"],
    outputs=["resource_handle: resource"],
    stateful=True,
)
def from_string_handle(string_handle: Array, *, device: str) -> Handle:
    text = scalar(string_handle, "string_handle")
    try:
        lifetime, *key = map(str, json.loads(text))
        handle = Handle(ResourceKey(*key), Lifetime[lifetime])
    except (ValueError, TypeError, KeyError):
        raise InvalidArgumentError(f"{text!r:.80} is not an iterator's string handle.") from None
    if task_of(handle.key.device) != task_of(device):
        raise InvalidArgumentError(
            f"Iterator {handle} is on {handle.key.device}. Put this node on the same worker."
        )
    return handle


@pipeline_kernel("IteratorGetDevice", inputs=_ITERATOR, outputs=["device: string"], stateful=True)
def get_device(_handle: Handle | Iterator, *, device: str) -> bytes:
    return device.encode()


@pipeline_kernel(
    "ReduceDataset",
    inputs=[INPUT, "initial_state: list(Tstate)", CAPTURED],
    outputs=_COMPONENTS,
    blocking=True,
)
def reduce_dataset(
    dataset: Dataset,
    state: Sequence[Any],
    captured: Sequence[Any],
    *,
    f: Function,
    context: Context,
) -> Sequence[Any]:
    with reading(as_dataset(dataset), context) as elements:
        for element in elements:
            state = f(context, (*state, *element, *captured))
    return state


@pipeline_kernel("DatasetToSingleElement", inputs=[INPUT], outputs=_COMPONENTS, blocking=True)
def to_single_element(dataset: Dataset, *, context: Context) -> Element:
    with reading(as_dataset(dataset), context) as elements:
        found = list(itertools.islice(elements, 2))
    if len(found) != 1:
        raise InvalidArgumentError(f"The dataset has {'more than one' if found else 'no'} element.")
    return found[0]


@pipeline_kernel("DatasetCardinality", inputs=[INPUT], outputs=["cardinality: int64"])
def cardinality(dataset: Dataset) -> np.int64:
    return np.int64(as_dataset(dataset).cardinality)


@pipeline_kernel(
    "InitializeTableFromDataset",
    inputs=["table_handle: resource", "dataset: variant"],
    outputs=[],
    blocking=True,
)
def initialize_table(handle: Handle, dataset: Dataset, *, context: Context) -> None:
    spec = resources.find(handle, context, tables.Table).spec
    types, scalars = (spec.key_dtype, spec.value_dtype), [Shape(())] * 2
    with reading(as_dataset(dataset), context) as elements:
        pairs = [_checked(element, types, scalars) for element in elements]
    keys, values = (np.array([pair[i].item() for pair in pairs], types[i]) for i in range(2))
    tables.initialize(handle, keys, values, context=context)
