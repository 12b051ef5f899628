"""torch's tensors, as numpy arrays over the same memory."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import torch
from torch.multiprocessing import reductions

from zrt.framework.dtypes import Array
from zrt.values import descriptors, shared_state
from zrt.values.libraries import pickles_as_in
from zrt.values.serialization import PROTOCOL, Writer

# By item size. numpy lacks many of torch's dtypes, so only the bits go through it.
_BITS = {1: "i1", 2: "i2", 4: "i4", 8: "i8", 16: "c16"}
_SMALL_BYTES = 32 << 10


class _Memory:
    """A tensor's elements, for numpy. `Tensor.numpy` would forbid resizing it ever after."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, size = tensor, tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": np.dtype(_BITS[size]).str,
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor.stride()),
        }


def reduce_value(value: Any, writer: Writer) -> Any:
    if not pickles_as_in("torch", type(value)):
        return NotImplemented
    if isinstance(value, torch.Tensor):
        return _reduce_tensor(value, writer)
    if isinstance(value, torch.cuda.Event):
        return reductions.reduce_event(value)
    if isinstance(value, torch.TypedStorage):
        is_plain = type(value) is torch.TypedStorage
        return reductions.reduce_typed_storage(value) if is_plain else NotImplemented
    return _reduce_storage(value, writer)


def _reduce_tensor(tensor: Any, writer: Writer) -> Any:
    kind = type(tensor)
    if kind.__reduce_ex__ is not torch.Tensor.__reduce_ex__:
        return NotImplemented  # A Parameter pickles its data as a plain tensor.
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return NotImplemented  # It has no elements of its own.
    if kind is torch.Tensor and not vars(tensor):
        return _reduce_elements(tensor, writer)
    rebuild, (_, _, _, state) = tensor.__reduce_ex__(PROTOCOL)
    with torch._C.DisableTorchFunctionSubclass():
        reduced = _reduce_elements(tensor, writer)
    if reduced is NotImplemented:
        return reduced
    return rebuild, (reduced[0], kind, reduced[1], state)


def _reduce_elements(tensor: Any, writer: Writer) -> Any:
    if tensor.is_nested or tensor.is_quantized or tensor.is_mkldnn:
        return NotImplemented  # Its parts come back here, as tensors or storages.
    if tensor.layout is not torch.strided:
        return _reduce_sparse(tensor)
    if tensor.is_cuda:
        plain = tensor.detach().requires_grad_(tensor.requires_grad)
        writer.kept.append(plain)  # torch counts on one reader, and a pickle may have many
        return shared_state.reduce_with(reductions.reduce_tensor, plain, writer)
    if not tensor.is_cpu:
        return NotImplemented
    requires_grad, shape = tensor.requires_grad, tuple(tensor.shape)
    if not tensor.numel():
        return _make_empty, (shape, tensor.stride(), tensor.dtype, requires_grad)
    tensor = tensor.detach().resolve_conj().resolve_neg()
    strides = tensor.stride()
    if _is_shared(storage := tensor.untyped_storage()):
        layout = tensor.storage_offset(), shape, strides
        return _view_of_storage, (storage, tensor.dtype, layout, requires_grad)
    if writer.is_result and tensor.nbytes <= _SMALL_BYTES and tensor.is_contiguous():
        data = bytearray(ctypes.string_at(tensor.data_ptr(), tensor.nbytes))
        return _rebuild_small, (data, str(tensor.dtype), shape, strides, requires_grad)
    # An expanded dimension goes once, and the others in the order in which they lie.
    axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    lengths = [shape[axis] if strides[axis] else 1 for axis in axes]
    ordered = tensor.as_strided(lengths, [strides[axis] for axis in axes])
    array = np.asarray(_Memory(ordered))
    dense_strides = strides if ordered.is_contiguous() else None
    return _rebuild, (array, tensor.dtype, shape, axes, dense_strides, requires_grad)


def _rebuild(
    array: Array,
    dtype: Any,
    shape: tuple[int, ...],
    axes: list[int],
    strides: tuple[int, ...] | None,
    requires_grad: bool,
) -> Any:
    tensor = torch.from_numpy(np.require(array, requirements="C")).view(dtype)
    if strides is None:
        tensor = tensor.permute(np.argsort(axes).tolist()).expand(shape)
    else:
        tensor = tensor.as_strided(shape, strides)
    return tensor.detach().requires_grad_(requires_grad)


def _rebuild_small(
    data: bytearray, dtype: str, shape: Any, strides: Any, requires_grad: bool
) -> Any:
    """Its arguments need no reducer, each of which costs more than a copy of the data."""
    flat = torch.frombuffer(data, dtype=getattr(torch, dtype.removeprefix("torch.")))
    return flat.as_strided(shape, strides).detach().requires_grad_(requires_grad)


def _make_empty(shape: Any, strides: Any, dtype: Any, requires_grad: bool) -> Any:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    return tensor.requires_grad_(requires_grad)


def _view_of_storage(storage: Any, dtype: Any, layout: Any, requires_grad: bool) -> Any:
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, *layout)
    return tensor.requires_grad_(requires_grad)


def _reduce_sparse(tensor: Any) -> Any:
    """torch's own way keeps each result in a list until the next `torch.load`."""
    plain = tensor.detach().as_subclass(torch.Tensor) if vars(tensor) else tensor.detach()
    _, (layout, parts) = plain.__reduce_ex__(PROTOCOL)
    return _rebuild_sparse, (layout, parts, tensor.requires_grad)


def _rebuild_sparse(layout: Any, parts: tuple[Any, ...], requires_grad: bool) -> Any:
    if layout is torch.sparse_coo:
        made = torch.sparse_coo_tensor(*parts[:3], is_coalesced=parts[3], check_invariants=False)
    else:
        made = torch.sparse_compressed_tensor(*parts, layout=layout, check_invariants=False)
    return made.requires_grad_(requires_grad)


def _is_shared(storage: Any) -> bool:
    """Whether `share_memory_` was called. A storage that `from_file` made says so too."""
    return bool(storage.is_shared() and storage.filename is None and storage.nbytes())


def _reduce_storage(storage: Any, writer: Writer) -> Any:
    if storage.device.type != "cpu" or not storage.nbytes():
        return NotImplemented
    whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    if not _is_shared(storage):
        return _storage_of, (np.asarray(_Memory(whole)),)
    try:
        descriptor = storage._get_shared_fd()
    except RuntimeError:  # It was shared by name, under the strategy "file_system".
        writer.kept.append(storage)
        opener: Any = torch.UntypedStorage._new_shared_filename_cpu, storage._share_filename_cpu_()
    else:
        offered = descriptors.offer(descriptor, writer)
        opener = reductions.rebuild_storage_fd, (torch.UntypedStorage, offered, storage.nbytes())
    if writer.is_result:
        return _open_or_copy, (*opener, np.asarray(_Memory(whole)))
    return opener


def _storage_of(array: Array) -> Any:
    return torch.from_numpy(array).untyped_storage()


def _open_or_copy(opener: Any, arguments: tuple[Any, ...], values: Array) -> Any:
    """A result's memory may have ended with its process, and then its values stand for it."""
    try:
        return opener(*arguments)
    except (descriptors.UnreachableError, RuntimeError):
        return _storage_of(values)
