"""Arrow's tables, record batches and arrays.

Their own pickles have each buffer whole, even of a slice, and a table may have thousands. So the
columns are written to one block in Arrow's stream format, which a reader uses in place.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from zrt.framework.dtypes import Array
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values import buffers
from zrt.values.libraries import pickles_as_in
from zrt.values.serialization import Writer

_MAX_BUFFERS_APART = 32
_VIEW_BYTES, _INLINE_BYTES = 16, 12  # of a string view, and of a string that it holds itself


def reduce_value(value: Any, writer: Writer) -> Any:
    if not isinstance(value, pa.Table | pa.RecordBatch | pa.ChunkedArray | pa.Array):
        return NotImplemented
    if not pickles_as_in("pyarrow", type(value)) or not value.is_cpu:
        return NotImplemented
    if value.get_total_buffer_size() < SHARED_FROM_BYTES:
        return NotImplemented
    has_schema = isinstance(value, pa.Table | pa.RecordBatch)
    columns = value.columns if has_schema else [value]
    chunks = [getattr(column, "chunks", [column]) for column in columns]
    if _is_in_place(list(itertools.chain.from_iterable(chunks))):
        return NotImplemented
    types = [column.type for column in columns]
    block = _write([list(map(_trimmed, own)) for own in chunks], types)
    writer.spent.append(value)
    kind = next(
        k for k in (pa.Table, pa.RecordBatch, pa.ChunkedArray, pa.Array) if isinstance(value, k)
    )
    data = writer.apart(buffers.seal(block, value)) if len(block) >= SHARED_FROM_BYTES else block
    return _rebuild, (data, kind, value.schema if has_schema else None, types)


def _is_in_place(chunks: list[Any]) -> bool:
    """Whether these are a few whole buffers in shared memory, which can go with no copy."""
    found = [buffer for chunk in chunks for buffer in chunk.buffers() if buffer is not None]
    large = [buffer for buffer in found if buffer.size >= SHARED_FROM_BYTES]
    if not 0 < len(large) <= _MAX_BUFFERS_APART:
        return False
    if not all(buffers.is_shared(buffer.address) for buffer in large):
        return False
    total = sum(chunk.get_total_buffer_size() for chunk in chunks)
    used = min(sum(buffer.size for buffer in large), sum(chunk.nbytes for chunk in chunks))
    return bool(total - used < SHARED_FROM_BYTES and not any(map(_is_sparse_view, chunks)))


def _is_sparse_view(array: Any) -> bool:
    """Whether it is of string views, and uses under half of the text that it refers to."""
    if array.type not in (pa.string_view(), pa.binary_view()) or not len(array):
        return False
    _, views, *texts = array.buffers()
    fields = np.frombuffer(views, np.int32, 4 * len(array), _VIEW_BYTES * array.offset)
    lengths = fields[::4]
    size = sum(text.size for text in texts)
    return bool(size and 2 * lengths.sum(where=lengths > _INLINE_BYTES, dtype=np.int64) < size)


def _trimmed(array: Any) -> Any:
    """The stream format cuts a slice's buffers to size, but not the text behind string views."""
    if not _is_sparse_view(array):
        return array
    return array.cast(pa.large_binary()).cast(pa.binary_view()).view(array.type)


def _write(columns: list[list[Any]], types: list[Any]) -> Array:
    """A stream for each column, so that each keeps its own chunks."""
    schemas = [pa.schema([("", kind)]) for kind in types]
    streams = [
        (schema, [pa.RecordBatch.from_arrays([chunk], schema=schema) for chunk in chunks])
        for schema, chunks in zip(schemas, columns, strict=True)
    ]

    def write_to(sink: Any) -> None:
        for schema, batches in streams:
            with pa.ipc.new_stream(sink, schema, options=options) as stream:
                for batch in batches:
                    stream.write_batch(batch)

    options = pa.ipc.IpcWriteOptions(allow_64bit=True, use_threads=False)
    write_to(counter := pa.MockOutputStream())
    block = buffers.empty(counter.size())
    write_to(pa.FixedSizeBufferWriter(pa.py_buffer(block)))
    return block


def _rebuild(block: Array, kind: Any, schema: Any, types: list[Any]) -> Any:
    source = pa.BufferReader(pa.py_buffer(block))
    options = pa.ipc.IpcReadOptions(use_threads=False)
    columns = []
    for wanted in types:
        chunks = [batch.column(0) for batch in pa.ipc.open_stream(source, options=options)]
        # An extension type that is not registered is read as its storage.
        chunks = [chunk if chunk.type == wanted else chunk.view(wanted) for chunk in chunks]
        is_chunked = kind in (pa.Table, pa.ChunkedArray)
        columns.append(pa.chunked_array(chunks, wanted) if is_chunked else chunks[0])
    return columns[0] if schema is None else kind.from_arrays(columns, schema=schema)
