"""Making a batch of items, and items of a batch."""

from __future__ import annotations

import dataclasses
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zrt.streams.items import LARGE, is_dense_tensor
from zrt.values import buffers

_NUMBERS = numbers.Number, np.bool_, np.datetime64


def collate(items: Sequence[Any], where: str = "") -> Any:
    """Arrays, tensors and numbers are stacked, inside dicts and tuples. Others make a list."""
    first, torch = items[0], sys.modules.get("torch")
    if isinstance(first, np.ndarray):
        _check_shapes([np.shape(item) for item in items], where)
        is_masked = any(type(item).__name__ == "MaskedArray" for item in items)
        return np.ma.stack(items) if is_masked else _stack_arrays(items)
    if torch is not None and isinstance(first, torch.Tensor):
        try:
            return stack_tensors(items)
        except RuntimeError:
            _check_shapes([tuple(item.shape) for item in items], where)
            raise
    if isinstance(first, _NUMBERS):
        return _stack_numbers(items)
    if isinstance(first, Mapping):
        if any(not isinstance(item, Mapping) or item.keys() != first.keys() for item in items):
            raise _unequal("keys", where)
        return {key: collate([item[key] for item in items], f"{where}[{key!r}]") for key in first}
    if isinstance(first, tuple):
        if any(not isinstance(item, tuple) or len(item) != len(first) for item in items):
            raise _unequal("lengths", where)
        columns = enumerate(zip(*items, strict=True))
        return _like(first, [collate(column, f"{where}[{index}]") for index, column in columns])
    return list(items)


def _stack_numbers(items: Sequence[Any]) -> Any:
    """A list, if no dtype holds them: there may be a None, or a whole number of many digits."""
    kinds = set(map(type, items))
    if not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return list(items)
    stacked = np.array(items)
    is_rounded = stacked.dtype.kind == "f" and any(issubclass(k, numbers.Integral) for k in kinds)
    if stacked.dtype.hasobject or (is_rounded and np.any(np.abs(stacked) >= 2**53)):
        return list(items)
    return stacked


def _stack_arrays(arrays: Sequence[Any]) -> Any:
    first = arrays[0]
    size = first.nbytes * len(arrays)
    if first.dtype.hasobject or any(getattr(a, "dtype", None) != first.dtype for a in arrays):
        return np.stack(arrays)
    if size < LARGE:
        return np.array(arrays, first.dtype)
    out = buffers.empty(size).view(first.dtype).reshape(len(arrays), *first.shape)
    return np.stack(arrays, out=out)


def stack_tensors(tensors: Sequence[Any]) -> Any:
    """`torch.stack`. A large result is made in shared memory."""
    torch, first = sys.modules["torch"], tensors[0]
    if not is_dense_tensor(first) or (size := first.nbytes * len(tensors)) < LARGE:
        return torch.stack(tensors)
    layout = first.dtype, first.shape, True, False
    if not all(
        is_dense_tensor(one) and (one.dtype, one.shape, one.is_cpu, one.requires_grad) == layout
        for one in tensors
    ):
        return torch.stack(tensors)
    out = torch.from_numpy(buffers.empty(size)).view(first.dtype).view(len(tensors), *first.shape)
    return torch.stack(tensors, out=out)


def _check_shapes(shapes: list[tuple[int, ...]], where: str) -> None:
    for shape in shapes:
        if shape != shapes[0]:
            raise _unequal(f"shapes, {shapes[0]} and {shape},", where) from None


def _unequal(what: str, where: str) -> ValueError:
    return ValueError(
        f"The items of a batch have different {what} in item{where}. Make them alike, or give "
        "batch() a collate function, such as list."
    )


def _like(model: tuple[Any, ...], members: Sequence[Any]) -> tuple[Any, ...]:
    return type(model)(*members) if hasattr(model, "_fields") else tuple(members)


def uncollate(batch: Any) -> list[Any]:
    """The rows of an array, a tensor or a list, inside dicts and tuples."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in _rows(list(batch.values()))]
    if isinstance(batch, tuple):
        return [_like(batch, row) for row in _rows(batch)]
    is_table = hasattr(batch, "columns") or dataclasses.is_dataclass(batch)
    if isinstance(batch, str | bytes) or is_table or not hasattr(batch, "__len__"):
        raise TypeError(
            f"unbatch() takes arrays, tensors and lists, and dicts and tuples of them, not "
            f"{type(batch).__name__}. For other types, use flat_map()."
        )
    return list(batch)


def _rows(columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    split = list(map(uncollate, columns))
    if len(lengths := set(map(len, split))) > 1:
        raise ValueError(f"The parts of a batch have different lengths: {sorted(lengths)}.")
    return list(zip(*split, strict=True))
