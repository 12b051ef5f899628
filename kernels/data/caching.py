"""Keeping a dataset's elements from its first whole pass, in memory or on disk."""

from __future__ import annotations

import array
import os
import pickle
import weakref
from collections.abc import Iterator

from zrt.framework.dtypes import Array
from zrt.framework.errors import OpError
from zrt.kernels.context import Context
from zrt.kernels.data.dataset import INPUT, Dataset, Element, Run, Stream, as_dataset
from zrt.kernels.data.ops import pipeline_kernel
from zrt.kernels.images.files import local_path
from zrt.kernels.indexing import scalar
from zrt.kernels.state.resources import Handle


class _FileList:
    """Elements in a file that has no name: nobody else can open it, and it ends with the list."""

    def __init__(self, filename: bytes) -> None:
        import tempfile

        from zrt.formats.files import as_path, typed_errors

        self._folder = as_path(filename).parent
        with typed_errors("write in", self._folder):
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes = array.array("Q")

    def append(self, element: Element) -> None:
        from zrt.formats.files import typed_errors

        with typed_errors("write in", self._folder):
            self._sizes.append(self._file.write(pickle.dumps(element)))
            self._file.flush()

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[Element]:
        start = 0
        for size in self._sizes:
            data = b""
            while len(data) < size:  # one read gives under 2 GiB
                data += os.pread(self._file.fileno(), size - len(data), start + len(data))
            yield pickle.loads(data)
            start += size


@pipeline_kernel("CacheDatasetV2", inputs=[INPUT, "filename: string", "cache: resource"])
@pipeline_kernel("CacheDataset", inputs=[INPUT, "filename: string"])
def cache(
    dataset: Dataset, filename: Array, _cache: Handle | None = None, *, context: Context
) -> Dataset:
    """It takes `context` so that two caches of one dataset are not merged."""
    source, path = as_dataset(dataset), local_path(scalar(filename, "filename"))
    whole: list[Element] | _FileList | None = None

    def stream(run: Run) -> Stream:
        nonlocal whole
        if whole is not None:
            yield from run.source(whole)
            return
        seen: list[Element] | _FileList = _FileList(path) if path else []
        for item in source.stream(run):
            if not isinstance(item, OpError):
                seen.append(item)
                if len(seen) == source.cardinality:  # `take` may never ask for the end
                    whole = seen
            yield item
        whole = seen

    return Dataset(stream, source.cardinality)
