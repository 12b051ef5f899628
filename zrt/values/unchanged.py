"""Telling whether an unpacked value is as good as new: not changed, and no part of it kept.

Containers and instances are compared by the identity of what they hold, all of them at once in C.
An object with state in C is compared by its pickle. When in doubt, the answer is no.
"""

from __future__ import annotations

import collections
import ctypes
import gc
import itertools
import operator
import sys
import types
import weakref
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.transport.shm import memory, syscalls
from zrt.values import buffers
from zrt.values.pickler import Pickler
from zrt.values.program.functions import is_importable
from zrt.values.program.internals import same_items

_ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes, range, types.EllipsisType])
# Bases of values that never change, or that belong to the process and not to the value.
_FIXED = frozenset(
    [
        *("builtins.type", "builtins.module", "enum.Enum", "logging.Logger", "re.Pattern"),
        *("datetime.date", "datetime.time", "datetime.timedelta", "datetime.tzinfo"),
        *("decimal.Decimal", "fractions.Fraction", "uuid.UUID"),
        *("pathlib.PurePath", "pathlib._local.PurePath"),
        *("numpy.dtype", "numpy.number", "numpy.bool", "numpy.character", "numpy.datetime64"),
        *("numpy.ufunc", "torch.dtype", "torch.device", "torch.layout"),
    ]
)
_TRANSPARENT = frozenset(
    [
        *(object, tuple, frozenset, list, set, dict, str, int, float, types.SimpleNamespace),
        *(collections.OrderedDict, collections.defaultdict, collections.deque, types.MethodType),
    ]
)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_LONG_LIST = 1000
_POINTER = ctypes.sizeof(ctypes.c_void_p)


class Watch:
    """Raises if the value cannot be watched. The caller must keep no reference of its own."""

    def __init__(self, holder: list[Any]) -> None:
        self.holder = holder  # its one item is the value
        self._shared: list[Any] = []  # all that a task could keep, and write to later
        self._lists: list[list[Any]] = []  # long ones
        self._holders: list[Any] = []
        self._sized: list[Any] = []
        self._dicts: list[Any] = []
        self._arrays: list[Array] = []
        self._opaque: list[Any] = []
        self._seen: set[int] = set()
        self._walk(list(holder))
        self._state = _State(self._opaque, None)
        count = len(self._opaque)
        self._walk(self._state.elements)
        if len(self._opaque) > count:
            self._state = _State(self._opaque, None)
        self._seen.clear()
        self._copies = [list(items) for items in self._lists]
        # While these live, no other object can have the address of one of them.
        self._elements = [array.copy() for array in self._arrays if array.dtype.hasobject]
        self._held, self._lengths = self._contents(), list(map(len, self._sized))
        self._layouts = list(map(_layout_of, self._arrays))
        self._bytes = [_Bytes(array) for array in self._arrays]
        self._references = list(map(sys.getrefcount, self._shared))

    def is_as_new(self) -> bool:
        return (
            list(map(sys.getrefcount, self._shared)) == self._references
            and all(map(same_items, self._lists, self._copies))
            and list(map(len, self._sized)) == self._lengths
            and same_items(self._contents(), self._held)
            and list(map(_layout_of, self._arrays)) == self._layouts
            and all(map(_Bytes.matches, self._bytes, self._arrays))
            and self._has_same_state()
        )

    def weak_references(self) -> int:
        return sum(map(weakref.getweakrefcount, self._shared))

    def has_finalizers(self) -> bool:
        """Whether dropping the value would run code of its own."""
        return any(hasattr(kind, "__del__") for kind in set(map(type, self._shared)))

    def _walk(self, level: list[Any]) -> None:
        while level:
            following: list[Any] = []
            for kind in set(map(type, level)) - _ATOMS:
                if not _is_fixed(kind):
                    is_one = map(operator.is_, map(type, level), itertools.repeat(kind))
                    following += self._add(kind, list(itertools.compress(level, is_one)))
            level = following

    def _add(self, kind: type, found: list[Any]) -> list[Any]:
        """Watch these objects of one class. Returns what they hold."""
        if issubclass(kind, tuple | frozenset) and not kind.__dictoffset__:
            held = list(itertools.chain.from_iterable(found))
            if all(map(_is_fixed, set(map(type, held)))):
                return []
        new = {id(item): item for item in found if id(item) not in self._seen}
        self._seen.update(new)
        found = list(new.values())
        if kind in (types.FunctionType, types.BuiltinFunctionType):
            self._opaque += [item for item in found if not is_importable(item)]
            return []
        self._shared += found
        if kind is np.ndarray:
            return self._add_arrays(found)
        if not _is_transparent(kind):
            self._opaque += found
            return []
        held = [vars(item) for item in found] if kind.__dictoffset__ else []
        held += gc.get_referents(*found)
        if kind is list:
            self._lists += [items for items in found if len(items) >= _LONG_LIST]
            found = [items for items in found if len(items) < _LONG_LIST]
        self._holders += found
        if kind in (list, set, dict, collections.deque):
            self._sized += found
        if issubclass(kind, dict):
            self._dicts += found
        return held

    def _add_arrays(self, found: list[Array]) -> list[Any]:
        self._arrays += found
        self._shared += [array.base for array in found if array.base is not None]  # as views keep
        return [item for array in found if array.dtype.hasobject for item in array.ravel().tolist()]

    def _contents(self) -> list[Any]:
        # The collector passes over keys that are strings.
        return [*gc.get_referents(*self._holders), *itertools.chain.from_iterable(self._dicts)]

    def _has_same_state(self) -> bool:
        try:
            return not self._opaque or _State(self._opaque, self._state).is_same
        except Exception:  # It was changed into something that cannot be pickled.
            return False


def _is_fixed(kind: type) -> bool:
    return kind in _ATOMS or any(f"{b.__module__}.{b.__name__}" in _FIXED for b in kind.__mro__)


def _is_transparent(kind: type) -> bool:
    """Whether the collector sees all of an instance's state, and reading it changes none."""
    if kind.__module__.startswith("pandas"):  # Its objects fill caches as they are read.
        return False
    return all(base in _TRANSPARENT or _is_written_in_python(base) for base in kind.__mro__)


def _is_written_in_python(kind: type) -> bool:
    if not kind.__flags__ & _HEAP_TYPE or kind.__flags__ & _IMMUTABLE_TYPE:
        return False
    slots = sum(type(member) is types.MemberDescriptorType for member in vars(kind).values())
    assert kind.__base__ is not None
    # There may be a pointer for the dict and one for weak references.
    fits = kind.__basicsize__ <= kind.__base__.__basicsize__ + (slots + 2) * _POINTER
    return fits and type(vars(kind).get("__new__")) is not types.BuiltinFunctionType


def _layout_of(array: Array) -> tuple[Any, ...]:
    return array.dtype.str, array.dtype.names, array.shape, array.strides, array.flags.writeable


class _Bytes:
    """An array's contents. Those of a private mapping need no copy: the kernel knows of writes."""

    def __init__(self, array: Array) -> None:
        self._address = syscalls.address_of(array)
        is_large = array.nbytes >= memory.SHARED_FROM_BYTES
        mappings = memory.current().mappings
        is_mapped = is_large and bool(mappings.find(array) or mappings.find_at(self._address))
        self._copy = None if is_mapped and not syscalls.may_be_written(array) else array.tobytes()

    def matches(self, array: Array) -> bool:
        if self._copy is None:
            is_there = syscalls.address_of(array) == self._address
            return is_there and not syscalls.may_be_written(array)
        if array.nbytes < memory.SHARED_FROM_BYTES or not array.flags.c_contiguous:
            return array.tobytes() == self._copy
        return buffers.has_bytes(array, self._copy)


class _StatePickler(Pickler):
    """It leaves out the elements of object arrays, and adds what torch's pickles leave out."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: list[Array] = []
        self.extra: list[object] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == object:
            self.arrays.append(value)
            return tuple, (value.shape,)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            hooks = value._backward_hooks, value._post_accumulate_grad_hooks
            self.extra.append((value.is_leaf and value.grad is None, *map(bool, hooks)))
        return super().reducer_override(value)


class _State:
    """The pickle of some objects, or how it compares with an earlier one."""

    def __init__(self, objects: list[Any], earlier: _State | None) -> None:
        pickler = _StatePickler()
        pickler.dump(objects)
        if pickler.writer.kept:
            raise TypeError("A pipe or a proxy is opened anew for each task.")
        arrays = [*pickler.writer.buffers, *pickler.arrays]
        self.summary = pickler.writer.stream().tobytes(), pickler.extra, [a.shape for a in arrays]
        if earlier is None:
            self.bytes = list(map(_Bytes, arrays))
            self.elements = [item for array in pickler.arrays for item in array.ravel().tolist()]
        else:
            is_same = self.summary == earlier.summary
            self.is_same = is_same and all(map(_Bytes.matches, earlier.bytes, arrays))
