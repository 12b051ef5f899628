"""The size of an item, and a copy of it. Both are for items that travel several at a time.

A generator or a function may give the same buffer again and again. In one process, the next stage
is done with an item before that happens. Here the item waits for others, so it is copied.
"""

from __future__ import annotations

import copy
import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import sys
import uuid
from typing import Any

import numpy as np

from zrt.transport.shm.memory import SHARED_FROM_BYTES

LARGE = SHARED_FROM_BYTES  # an item of this size travels at once

_SMALL = 32
_MAX_DEPTH = 8
_MAX_LENGTH = 4096
_NUMBERS = frozenset({int, float, bool, complex, type(None)})
_ATOMS = _NUMBERS | {str, bytes}
_IMMUTABLE = (
    np.number, np.bool_, np.datetime64, pathlib.PurePath, enum.Enum, range, uuid.UUID,
    datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, fractions.Fraction,
)  # fmt: skip
_PICKLING_HOOKS = "__reduce_ex__", "__reduce__", "__getstate__"


def size_of(item: Any, depth: int = 0) -> int:
    """Its bytes, roughly. What cannot be told quickly counts as `LARGE`."""
    kind = type(item)
    if kind in _NUMBERS:
        return _SMALL
    if isinstance(item, str | bytes | bytearray):
        return _SMALL + len(item)
    if isinstance(item, np.ndarray):
        return LARGE if item.dtype.hasobject else _SMALL + item.nbytes
    if isinstance(item, tuple | list | set | frozenset):
        members: Any = item
    elif isinstance(item, dict):
        members = item.values()
    elif isinstance(item, _IMMUTABLE):
        return _SMALL
    elif is_dense_tensor(item):
        return int(_SMALL + item.nbytes)
    elif _is_plain_class(kind):  # type: ignore[arg-type]
        members = vars(item).values()
    else:
        return LARGE
    if _NUMBERS.issuperset(map(type, members)):
        return _SMALL * (1 + len(members))
    if depth == _MAX_DEPTH or len(members) > _MAX_LENGTH:
        return LARGE
    total = _SMALL
    for member in members:
        total += (size := size_of(member, depth + 1))
        if size == LARGE and depth:  # so that a tangle of objects costs no more than a tree
            break
    return total


def snapshot(item: Any) -> Any:
    """The item as it is now. What cannot be copied is left for the pickler to refuse."""
    if type(item) in _ATOMS:
        return item
    try:
        return _copy(item, {})
    except Exception:
        return item


def _copy(item: Any, copies: dict[int, Any]) -> Any:
    """`copy.deepcopy`, but quicker, and a view of a tensor does not take its whole storage."""
    kind = type(item)
    if kind in _ATOMS or isinstance(item, _IMMUTABLE):
        return item
    if id(item) in copies:
        return copies[id(item)]
    made: Any
    if kind is tuple:
        made = tuple([_copy(member, copies) for member in item])
    elif kind is list:
        copies[id(item)] = made = []
        is_flat = _ATOMS.issuperset(map(type, item))
        made += item if is_flat else [_copy(member, copies) for member in item]
    elif kind is dict:
        copies[id(item)] = made = {}
        made.update({name: _copy(member, copies) for name, member in item.items()})
    elif kind is np.ndarray and not item.dtype.hasobject:
        made = item.copy("K")
    elif is_dense_tensor(item) and not vars(item):
        made = item.detach().clone().requires_grad_(item.requires_grad)
    else:
        made = copy.deepcopy(item, copies)
    copies[id(item)] = made
    return made


def is_dense_tensor(item: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(item) is not torch.Tensor:
        return False
    return bool(item.layout is torch.strided and not (item.is_nested or item.is_quantized))


@functools.lru_cache(maxsize=256)
def _is_plain_class(kind: type) -> bool:
    """Whether all that its objects hold is in their `__dict__`."""
    if any(getattr(kind, name) is not getattr(object, name) for name in _PICKLING_HOOKS):
        return False
    return bool(kind.__dictoffset__) and kind.__basicsize__ <= _Plain.__basicsize__


class _Plain:
    pass
