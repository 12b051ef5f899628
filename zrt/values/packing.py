"""Any Python value as a list of tensors, and back.

The tensors are the pickle, its large buffers, and then the name of its manifest and that manifest
if it has any of the user's code. The pickle starts with the number of its buffers.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import itertools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from zrt.framework.dtypes import Array
from zrt.transport.shm import memory
from zrt.values import buffers, payloads, serialization
from zrt.values.pickler import Pickler
from zrt.values.program import functions, importer, modules, reach, structure
from zrt.values.program.capture import Capture
from zrt.values.program.exporter import Exporter
from zrt.values.program.importer import Importer
from zrt.values.program.parts import Part, new_id

_COUNT_BYTES = 4
_NO_BUFFERS = bytes(_COUNT_BYTES)
_MAX_PLAIN_ITEMS = 16
_MAX_PLAIN_NUMBERS = 1024  # in a list, such as a batch's indices
_SMALL_ATOMS = structure.ATOMS - {str, bytes}
# The fork context's locks, and so its values and queues, reach a process in no other way.
_ONLY_INHERITED = [f"multiprocessing.{name}" for name in ("synchronize", "sharedctypes", "queues")]
_inputs: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("inputs")


class Inherited:
    """Unpickles as its value, which is one object in each process and keeps its state there."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _ValuePickler(Pickler):
    """What is one object in each process is among its `roots`, and not in the pickle."""

    def __init__(self, exporter: Exporter) -> None:
        super().__init__(exporter.namespaces)
        self.roots: list[Any] = []
        self._exporter = exporter

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is Inherited or self._is_root(value, kind):
            self.roots.append(value.value if kind is Inherited else value)
            return importer.root_at, (len(self.roots) - 1,)
        if kind is ModuleType and id(value) not in self._captured:
            modules.add_needs(self.needs, self.namespaces.all_of(value))
        return super().reducer_override(value)

    def _is_root(self, value: Any, kind: type) -> bool:
        if kind is FunctionType or kind is structure.CACHED_FUNCTION or issubclass(kind, type):
            if functions.is_librarys(value):
                return False
            if self.namespaces.goes_by_name(value):
                return self.namespaces.is_owner
            return self.defines(value) or self._exporter.is_inherited(value)
        if not self._exporter.is_inherited(value):
            return False
        if id(value) in self._captured and structure.kind_of(kind).leaf in structure.BY_IDENTITY:
            return True
        if callable(value) and (functions.is_in_script(value) or functions.is_importable(value)):
            return True
        return kind.__module__ in _ONLY_INHERITED


class Draft:
    """A pickled value whose large buffers are still the value's own memory.

    `is_function` is for a task's function, whose writes to mapped files must reach them.
    `is_result` is for what user code returned, whose process may go on working, or end.
    """

    def __init__(
        self, value: Any, exporter: Exporter, *, is_function: bool = False, is_result: bool = False
    ) -> None:
        pickler = _ValuePickler(exporter)
        writer = pickler.writer
        pickler.captures, writer.is_result = is_function, is_result
        pickler.dump(value)
        writer.finish()
        writer.chunks.insert(0, len(writer.buffers).to_bytes(_COUNT_BYTES))
        self._stream, self._buffers = writer.stream(), writer.buffers
        self.spent, self.roots = writer.spent, pickler.roots
        self.capture: Capture | None = None
        if pickler.roots or pickler.needs or pickler.has_users_function:
            self.capture = exporter.capture(pickler.roots, pickler.needs)

    @property
    def classes(self) -> tuple[Any, ...]:
        return self.capture.classes if self.capture else ()

    def copied(self) -> list[Array]:
        """The tensors of a value that its owner goes on using."""
        return self._tensors(list(map(buffers.snapshot, self._buffers)), False, True)

    def for_call(self, *, with_parts: bool) -> list[Array]:
        """The same for a call's function or arguments, which decide the variables where it runs."""
        return self._tensors(list(map(buffers.snapshot, self._buffers)), True, with_parts)

    def taken(self) -> list[Array]:
        """The tensors of a value that the caller has dropped. What lives on elsewhere is copied."""
        if self._buffers:
            buffers.detach(self._buffers, self.spent)
        return self._tensors(self._buffers, False, True)

    def _tensors(self, own: list[Array], is_of_call: bool, with_parts: bool) -> list[Array]:
        if (capture := self.capture) is None:
            return [self._stream, *own]
        if (encoded := capture.encoded.get((is_of_call, with_parts))) is None:
            parts = capture.manifest.parts if with_parts else {}
            manifest = dataclasses.replace(capture.manifest, is_of_call=is_of_call, parts=parts)
            name = serialization.as_tensor(new_id().encode())
            encoded = [name, *serialization.pack(manifest)]
            capture.encoded[is_of_call, with_parts] = encoded
        return [self._stream, *own, *encoded]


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
    with _loading(tensors[end:], into or Importer(), stored):
        return pickle.loads(stream[_COUNT_BYTES:], buffers=own)


def load_code(value: list[Any], into: Importer, stored: Mapping[str, Part]) -> None:
    """Bring a compact value's functions and classes up to date, as unpacking it would."""
    tensors = payloads.as_tensors(value)
    end = 1 + int.from_bytes(tensors[0].data[:_COUNT_BYTES])
    if len(tensors) > end:
        with _loading(tensors[end:], into, stored):
            pass


def _loading(
    tensors: Sequence[Array], into: Importer, stored: Mapping[str, Part] | None
) -> contextlib.AbstractContextManager[object]:
    name = tensors[0].tobytes().decode()
    return into.loading(name, lambda: serialization.unpack(tensors[1:]), stored)


def plain(value: Any) -> list[bytes] | None:
    """The compact form of a number or a short string, at a fraction of a `Draft`'s cost."""
    if type(value) in _SMALL_ATOMS or is_plain(value):
        return [_NO_BUFFERS + pickle.dumps(value, serialization.PROTOCOL)]
    return None


def plain_arguments(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[bytes] | None:
    if len(arguments) + len(keywords) > _MAX_PLAIN_ITEMS:
        return None
    values = (*arguments, *keywords.values()) if keywords else arguments
    if _SMALL_ATOMS.issuperset(map(type, values)) or all(map(_is_plain_argument, values)):
        return [_NO_BUFFERS + pickle.dumps((arguments, keywords), serialization.PROTOCOL)]
    return None


def _is_plain_argument(value: Any) -> bool:
    if type(value) not in (list, tuple):
        return is_plain(value)
    return len(value) <= _MAX_PLAIN_NUMBERS and _SMALL_ATOMS.issuperset(map(type, value))


def plain_calls(calls: list[tuple[Any, ...]]) -> list[list[bytes]] | None:
    """`plain_arguments` for many calls of the same length, with no keywords."""
    items, keywords = list(itertools.chain.from_iterable(calls)), dict[str, Any]()
    if not (_SMALL_ATOMS.issuperset(map(type, items)) or all(map(is_plain, items))):
        return None
    dumps, protocol = pickle.dumps, serialization.PROTOCOL
    return [[_NO_BUFFERS + dumps((arguments, keywords), protocol)] for arguments in calls]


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
    tensors = payloads.as_tensors(value[:])  # it may be spilled meanwhile
    try:
        return unpack(tensors, into, stored)
    finally:
        memory.done_reading(tensors[0])


def is_reusable(value: Any) -> bool:
    """Whether unpacking it again would give the very same object."""
    if type(value) is tuple:
        return all(map(is_reusable, value))
    if not structure.kind_of(type(value)).is_code:
        return reach.is_constant(value)
    is_named = functions.is_in_script(value) or functions.is_importable(value)
    return is_named or isinstance(value, type)


@contextlib.contextmanager
def inputs_being(inputs: list[Any]) -> Iterator[None]:
    """Within the block, the futures in a task's pickles are unpacked as these values."""
    token = _inputs.set(inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


def input_at(index: int, _: object) -> Any:
    """The code that the value may have comes too, so that its variables are as at this submit."""
    return _inputs.get()[index]
