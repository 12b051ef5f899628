"""Any Python value as a list of tensors, and back.

The tensors are the pickle, its large buffers, and then its manifest if it has functions or classes
that cannot be imported. The pickle starts with the number of its buffers.
"""

from __future__ import annotations

import contextlib
import contextvars
import pickle
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from zrt.framework.dtypes import Array
from zrt.transport.shm import memory
from zrt.values import buffers, payloads, serialization
from zrt.values.pickler import Pickler, is_definition
from zrt.values.program import importer, mutability
from zrt.values.program.exporter import Batch, Exporter
from zrt.values.program.importer import Importer
from zrt.values.program.parts import Key, Manifest, Part

_COUNT_BYTES = 4
_NO_BUFFERS = bytes(_COUNT_BYTES)
_MAX_PLAIN_ITEMS = 16
_SMALL_ATOMS = mutability.ATOMS - {str, bytes}
_inputs: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("inputs")


class _ValuePickler(Pickler):
    def __init__(self, exporter: Exporter) -> None:
        super().__init__()
        self.batch: Batch | None = None
        self._exporter = exporter

    def reduce_function(self, function: FunctionType) -> Any:
        self.batch = self.batch or Batch(self._exporter)
        if is_definition(function):
            return importer.resolve, (self.batch.add(function),)
        return super().reduce_function(function)

    def reduce_class(self, kind: type) -> Any:
        if not is_definition(kind):
            return super().reduce_class(kind)
        self.batch = self.batch or Batch(self._exporter)
        return importer.resolve, (self.batch.add(kind),)


class Draft:
    """A pickled value whose large buffers are still the value's own memory.

    `with_modules` is for a task's function, which takes the variables of the user's modules along.
    `is_result` is for what user code returned, whose process may go on working, or end.
    """

    def __init__(
        self, value: Any, exporter: Exporter, *, with_modules: bool = False, is_result: bool = False
    ) -> None:
        pickler = _ValuePickler(exporter)
        writer = pickler.writer
        pickler.captures, writer.is_result = with_modules, is_result
        pickler.dump(value)
        writer.finish()
        writer.chunks.insert(0, len(writer.buffers).to_bytes(_COUNT_BYTES))
        self._stream, self._buffers = writer.stream(), writer.buffers
        self.spent = writer.spent
        self.manifest: Manifest | None = None
        self.needs: dict[Key, Mapping[str, Any]] = dict(pickler.needs)
        batch = pickler.batch or (Batch(exporter) if with_modules else None)
        self.snapshots = batch.snapshots if batch else []
        if batch is not None:
            batch.add_globals(pickler.needs)
            if with_modules:
                self.needs |= batch.add_modules(pickler.code, recheck=False).variables
            if pickler.batch or batch.manifest.parts:
                self.manifest = batch.manifest

    def copied(self, *, with_parts: bool = True) -> list[Array]:
        """The tensors of a value that its owner goes on using."""
        return self._tensors(list(map(buffers.snapshot, self._buffers)), with_parts)

    def taken(self) -> list[Array]:
        """The tensors of a value that the caller has dropped. What lives on elsewhere is copied."""
        if self._buffers:
            buffers.detach(self._buffers, self.spent)
        return self._tensors(self._buffers, with_parts=True)

    def _tensors(self, own: list[Array], with_parts: bool) -> list[Array]:
        if (manifest := self.manifest) is None:
            return [self._stream, *own]
        manifest = manifest if with_parts else manifest._replace(parts={})
        return [self._stream, *own, *serialization.pack(tuple(manifest))]


def unpack(
    tensors: Sequence[Array],
    into: Importer | None = None,
    stored: Mapping[str, Part] | None = None,
    *,
    is_private: bool = False,
) -> Any:
    """A new object, whose arrays are writable and private, as the tensors may be already.

    `stored` has the parts that were left out.
    """
    stream = tensors[0].data
    end = 1 + int.from_bytes(stream[:_COUNT_BYTES])
    own = tensors[1:end] if is_private else map(memory.private_view, tensors[1:end])
    if len(tensors) == end:
        return pickle.loads(stream[_COUNT_BYTES:], buffers=own)
    with (into or Importer()).loading(Manifest(*serialization.unpack(tensors[end:])), stored):
        return pickle.loads(stream[_COUNT_BYTES:], buffers=own)


def load_code(value: list[Any], into: Importer, stored: Mapping[str, Part]) -> None:
    """Bring a compact value's functions and classes up to date, as unpacking it would."""
    tensors = payloads.as_tensors(value)
    end = 1 + int.from_bytes(tensors[0].data[:_COUNT_BYTES])
    if len(tensors) > end:
        with into.loading(Manifest(*serialization.unpack(tensors[end:])), stored):
            pass


def plain(value: Any) -> list[bytes] | None:
    """The compact form of a number or a short string, at a fraction of a `Draft`'s cost."""
    if is_plain(value):
        return [_NO_BUFFERS + pickle.dumps(value, serialization.PROTOCOL)]
    return None


def plain_arguments(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[bytes] | None:
    if len(arguments) + len(keywords) > _MAX_PLAIN_ITEMS:
        return None
    if all(map(is_plain, arguments)) and (not keywords or all(map(is_plain, keywords.values()))):
        return [_NO_BUFFERS + pickle.dumps((arguments, keywords), serialization.PROTOCOL)]
    return None


def plain_unchecked(value: Any) -> list[bytes]:
    """For a value that is made of plain ones."""
    return [_NO_BUFFERS + pickle.dumps(value, serialization.PROTOCOL)]


def is_plain(value: Any) -> bool:
    kind = type(value)
    return kind in _SMALL_ATOMS or (kind in (str, bytes) and len(value) < 1000)


def unpack_compact(
    value: list[Any], into: Importer | None = None, stored: Mapping[str, Part] | None = None
) -> Any:
    if len(value) == 1 and type(value[0]) is bytes:
        return pickle.loads(value[0][_COUNT_BYTES:])
    return unpack(payloads.as_tensors(value), into, stored)


def is_reusable(value: Any) -> bool:
    """Whether unpacking it again would give the very same object."""
    return is_definition(value) or mutability.is_constant(value)


@contextlib.contextmanager
def inputs_being(inputs: list[Any]) -> Iterator[None]:
    """Within the block, the futures in a task's pickles are unpacked as these values."""
    token = _inputs.set(inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


def input_at(index: int) -> Any:
    return _inputs.get()[index]
