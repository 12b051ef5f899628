"""Comparing what structure does not show: arrays' bytes, generators' states, and objects in C."""

from __future__ import annotations

import array
import contextlib
import ctypes
import gc
import itertools
import mmap
import os
import pickle
import random
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.lib.array_utils import byte_bounds

from zrt.framework.dtypes import Array
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values import buffers, shared_state
from zrt.values.program import structure
from zrt.values.program.structure import Leaf
from zrt.values.serialization import PROTOCOL

_PICKLING = "__reduce_ex__", "__reduce__", "__getstate__"
_CHUNK_BYTES = 1 << 19  # it stays in the cache from being read to being compared
_PAGE_BITS = 1 << 63 | 1 << 61 | 1 << 56  # in `pagemap`: present, of a file, and exclusive
_SHARED, _EXCLUSIVE = 1 << 63, 1 << 63 | 1 << 56


class Template:
    """The process that has this one's memory as it was at a fork. Made after that fork."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        # This page is exclusive unless a later fork is alive. Until then, an anonymous page that
        # is not exclusive is the template's, and has not been written to.
        self._page = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
        self._page[0] = 1

    def old_and_new(self, memory: Array, *, skips_same: bool) -> Iterator[tuple[Array, Array]]:
        """The bytes that the array spans, in pieces. `process_vm_readv` would unshare its pages."""
        low, high = byte_bounds(memory)
        starts = np.arange(low, high, _CHUNK_BYTES)
        if skips_same and len(starts) > 1:
            starts = starts[self._may_differ(starts, high)]
        old = np.empty(min(high - low, _CHUNK_BYTES), np.uint8)
        if len(starts):
            with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as file:
                for start in starts.tolist():
                    size = min(_CHUNK_BYTES, high - start)
                    if os.preadv(file.fileno(), [old[:size].data], start) != size:
                        raise OSError
                    yield old[:size], _array_at(start, (size,), "|u1")

    def _may_differ(self, starts: Array, end: int) -> Array:
        pages, own = starts // mmap.PAGESIZE, self._page.ctypes.data // mmap.PAGESIZE
        with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as file:

            def read(first: int, count: int) -> Array:
                entries = os.pread(file.fileno(), 8 * count, 8 * first)
                return np.frombuffer(entries, np.uint64) & np.uint64(_PAGE_BITS)

            count = (end - 1) // mmap.PAGESIZE + 1 - int(pages[0])
            before, differs, after = read(own, 1), read(pages[0], count) != _SHARED, read(own, 1)
            if len(differs) == count and [*before, *after] == [_EXCLUSIVE] * 2:
                found: Array = np.logical_or.reduceat(differs, pages - pages[0])
                found[:-1] |= differs[pages[1:] - pages[0]]  # a piece ends in the next one's page
                return found
        return np.ones(len(starts), bool)


class Mark(NamedTuple):
    """A leaf as it was. If it has memory and there is no `copy`, the template has the old bytes."""

    summary: object  # None if nothing can be told, so that it is compared by identity
    copy: Array | None = None


def mark(leaf: Any, *, is_inherited: bool = False) -> Mark:
    summary, memory = _read(leaf)
    if memory is None or is_inherited:
        return Mark(summary)
    memory = _flat(memory)
    is_large = memory.nbytes >= SHARED_FROM_BYTES
    return Mark(summary, buffers.snapshot(memory) if is_large else memory.copy())


def is_unchanged(leaf: Any, before: Mark, template: Template | None) -> bool:
    if before.summary is None:
        return True
    summary, memory = _read(leaf)
    if summary != before.summary or memory is None:
        return bool(summary == before.summary)
    if before.copy is not None:
        return buffers.same_bytes(_flat(memory), before.copy)
    assert template is not None
    with contextlib.suppress(OSError):  # then it is sent, which is never wrong
        pieces = template.old_and_new(memory, skips_same=True)
        return all(itertools.starmap(buffers.same_bytes, pieces))
    return False


def checksum(leaf: Any, before: Mark | None = None, template: Template | None = None) -> int | None:
    """The same in any process, if there is one. With `before`, it is of the leaf as it was."""
    if structure.kind_of(type(leaf)).leaf is not Leaf.BYTES:
        return None
    summary, memory = _read(leaf)
    if memory is None:
        state = before.summary if before else summary
        return zlib.crc32(state) if type(state) is bytes else None
    if not (memory.flags.forc and (before is None or before.summary == summary)):
        return None
    if before is None or before.copy is not None:
        return zlib.crc32((_flat(memory) if before is None else before.copy).data)  # type: ignore[union-attr]
    assert template is not None
    with contextlib.suppress(OSError):
        total = 0
        for old, _ in template.old_and_new(memory, skips_same=False):
            total = zlib.crc32(old.data, total)
        return total
    return None


def is_large(value: Any) -> bool:
    return type(value) is np.ndarray and value.nbytes >= SHARED_FROM_BYTES


def _read(leaf: Any) -> tuple[object, Array | None]:
    """All of its state but the bytes that it has in memory, and an array over those."""
    kind = type(leaf)
    if structure.kind_of(kind).leaf is Leaf.WEAK:
        return _digest_of_target(structure.target_of(leaf)), None
    if structure.kind_of(kind).leaf in (Leaf.HIDDEN, None):
        if shared_state.is_shared_ctype(leaf):
            return None, None
        return repr(leaf) if kind is itertools.count else _digest_of_hidden(leaf), None
    extra: tuple[object, ...] = ()
    if issubclass(kind, np.ndarray):
        memory = np.asarray(leaf)
        if memory.dtype.hasobject and memory.dtype != object:  # strings, or records with objects
            return _digest(memory.tolist(), lambda _: None), None
    elif issubclass(kind, bytearray | array.array):
        memory = np.frombuffer(leaf, np.uint8)
    elif issubclass(kind, random.Random):
        return pickle.dumps(random.Random.getstate(leaf)), None
    elif not hasattr(kind, "untyped_storage"):
        return repr(_state_of_generator(leaf)).encode(), None
    elif leaf.is_cpu and str(leaf.layout) == "torch.strided" and not leaf.is_nested:
        extra = leaf.dtype, leaf.requires_grad, id(leaf.grad) if leaf.is_leaf else 0
        try:
            memory = _memory_of_tensor(leaf)
        except (RuntimeError, ValueError):  # a subclass with no storage, or a lazy parameter
            return None, None
    else:
        return _digest(leaf, lambda _: None), None
    at = memory.__array_interface__["data"][0]
    summary = memory.dtype, memory.shape, memory.strides, at, *extra
    is_compared = memory.size and not memory.dtype.hasobject and not _is_shared(leaf)
    return summary, memory if is_compared else None


def _state_of_generator(generator: Any) -> object:
    def plain(state: Any) -> object:
        if type(state) is dict:
            return list(map(plain, state.values()))
        return state.tobytes() if type(state) is np.ndarray else state

    if hasattr(generator, "manual_seed"):
        return plain(generator.get_state().numpy())
    if hasattr(generator, "get_state"):
        return plain(generator.get_state(legacy=False))
    return plain(getattr(generator, "bit_generator", generator).state)


def _memory_of_tensor(tensor: Any) -> Array:
    size = tensor.element_size()
    if not tensor.numel():
        return np.empty(tensor.shape, np.uint8)
    if not (address := tensor.data_ptr()):
        raise ValueError
    strides = tuple(stride * size for stride in tensor.stride())
    return _array_at(address, tuple(tensor.shape), f"|V{size}", strides)


def _array_at(address: int, shape: Any, dtype: str, strides: Any = None) -> Array:
    layout = {"data": (address, True), "shape": shape, "typestr": dtype, "strides": strides}
    return np.asarray(types.SimpleNamespace(__array_interface__={**layout, "version": 3}))


def _is_shared(leaf: Any) -> bool:
    """Whether it lies in a mapped file or a shared value, which every process reads in place."""
    while isinstance(leaf, np.ndarray | memoryview):
        if isinstance(leaf, np.memmap) and leaf.mode == "c":
            return False
        leaf = leaf.obj if isinstance(leaf, memoryview) else leaf.base
    if isinstance(leaf, mmap.mmap):
        with contextlib.suppress(OSError, ValueError):  # zrt's own mappings have no descriptor
            return leaf.size() > 0
    return shared_state.is_shared_ctype(leaf)


def _flat(memory: Array) -> Array:
    """Its bytes in the order in which they lie, as they are pickled. So one copy serves both."""
    ordered = memory.transpose(np.argsort([-abs(step) for step in memory.strides], kind="stable"))
    if ordered.flags.c_contiguous or memory.itemsize not in (1, 2, 4, 8):
        return ordered.ravel().view(np.uint8)
    return ordered.view(f"u{memory.itemsize}")


def hides_state(holder: Any) -> bool:
    """Whether only its own pickle shows what it has in C, as with an image or a booster."""
    return any(map(_has_no_pickle, set(map(type, getattr(holder, "__dict__", {}).values()))))


def _has_no_pickle(kind: type) -> bool:
    if structure.kind_of(kind).leaf is not Leaf.HIDDEN:
        return False
    is_default = all(getattr(kind, name) is getattr(object, name) for name in _PICKLING)
    return is_default or kind is ctypes.c_void_p


def inside(hidden: Any) -> list[Any]:
    """The arrays and the code that an object in C leads to. They are compared apart from it."""
    found, seen, level = [], {id(hidden)}, [hidden]
    while level:
        referents, level = gc.get_referents(*level), []
        kinds = {kind: structure.kind_of(kind) for kind in set(map(type, referents))}
        found += [kind for kind, about in kinds.items() if about.is_users]
        wanted = {kind for kind, about in kinds.items() if not about.is_constant}
        for item in itertools.compress(referents, map(wanted.__contains__, map(type, referents))):
            about = kinds[type(item)]
            if id(item) not in seen and about.leaf in (None, Leaf.BYTES, Leaf.HIDDEN):
                seen.add(id(item))
                (found if about.is_code or about.leaf is Leaf.BYTES else level).append(item)
    return found


def _digest_of_hidden(leaf: Any) -> bytes | None:
    apart = set(map(id, inside(leaf)))
    return _digest(leaf, lambda item: id(item) if id(item) in apart else None)


def _digest_of_target(target: Any) -> bytes | None:
    """Libraries keep weak references to their own objects, for their own books."""

    def stand_in(item: Any) -> int | None:
        about = structure.kind_of(type(item))
        is_closed = about.leaf not in (None, Leaf.BYTES, Leaf.HIDDEN)
        return id(item) if about.is_code or is_closed else None

    about = structure.kind_of(type(target))
    if target is None or not (about.is_private or about.leaf not in (None, Leaf.BYTES)):
        return _digest(target, stand_in) or b"alive"
    return None


def _digest(value: Any, stand_in: Callable[[Any], Any]) -> bytes | None:
    import hashlib

    digest = hashlib.sha1(usedforsecurity=False)
    return digest.digest() if can_pickle(value, stand_in, digest.update) else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stand_in: Callable[[Any], Any], write: Any) -> None:
        self._stand_in = stand_in
        super().__init__(types.SimpleNamespace(write=write), PROTOCOL)

    def persistent_id(self, value: Any) -> Any:
        return self._stand_in(value)


def can_pickle(value: Any, stand_in: Callable[[Any], Any], write: Any = id) -> bool:
    """What `stand_in` gives for an object, unless it is None, is pickled in its place."""
    with contextlib.suppress(Exception):
        _Pickler(stand_in, write).dump(value)
        return True
    return False


def are_same(a: Any, b: Any) -> bool:
    """Whether one could be a copy of the other."""
    return type(a) is type(b) and (_digest(a, _by_value) or 0) == _digest(b, _by_value)


def _by_value(value: Any) -> Any:
    """Equal strings pickle differently if they are one object, which tells nothing here."""
    kind = type(value)
    if kind is str:
        return int.from_bytes(b"s" + value.encode(errors="surrogatepass"))
    if kind is types.FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [hash(value.__code__), value.__defaults__, [c for c in cells if c is not value]]
    if kind.__module__ == "_thread" or issubclass(kind, np.dtype):
        return [kind.__name__, str(value) if issubclass(kind, np.dtype) else ""]
    return None


def is_unseeded_generator(value: Any) -> bool:
    """As far as one can tell. Copies of it would repeat numbers that are meant to differ."""
    if type(value) is random.Random:
        return True
    if not type(value).__module__.startswith("numpy.random."):
        return False
    sequence = getattr(getattr(value, "_bit_generator", value), "seed_seq", None)
    entropy = getattr(sequence, "entropy", 0)
    return type(entropy) is int and entropy.bit_length() > 64


def reseed(objects: Iterable[Any], replica: int) -> None:
    """Give each random generator a stream that follows from its state and from the replica."""
    numpy_random = sys.modules.get("numpy.random")
    wrappers = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    bare = (item._bit_generator if type(item) in wrappers else item for item in objects)
    for found in {id(item): item for item in bare}.values():
        if type(found) is random.Random:
            found.seed(pickle.dumps((found.getstate(), replica)))
        elif f"{type(found).__module__}.{type(found).__name__}" == "torch._C.Generator":
            found.manual_seed(zlib.crc32(repr((_state_of_generator(found), replica)).encode()))
        elif numpy_random and issubclass(type(found), numpy_random.BitGenerator):
            found.state = type(found)([*found.random_raw(4).tolist(), replica]).state
