"""An immutable sparse vector whose versions share their storage.

It is a tree of 32-way nodes, at most seven deep, in which None is an empty slot or subtree. A
change copies one path, so it takes nearly constant time, and no version ever needs a lock.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

_BITS = 5
_WIDTH = 1 << _BITS
_MASK = _WIDTH - 1


class Vector:
    __slots__ = ("_root", "_shift", "length")

    def __init__(self, length: int = 0, root: Any = None, shift: int = 0) -> None:
        while length > _WIDTH << shift:
            root = root and [root] + [None] * _MASK
            shift += _BITS
        self.length = length
        self._root = root
        self._shift = shift

    def get(self, index: int) -> Any | None:
        node, shift = self._root, self._shift
        while shift >= 0 and node is not None:
            node = node[index >> shift & _MASK]
            shift -= _BITS
        return node

    def set(self, index: int, item: Any) -> Vector:
        """A version with `item` at `index`, lengthened if that is past the end."""
        changed = Vector(max(self.length, index + 1), self._root, self._shift)
        node = changed._root = _copy(changed._root)
        for shift in range(changed._shift, 0, -_BITS):
            slot = index >> shift & _MASK
            node[slot] = node = _copy(node[slot])
        node[index & _MASK] = item
        return changed

    def update(self, items: Iterable[tuple[int, Any]]) -> Vector:
        changed = self
        for index, item in items:
            changed = changed.set(index, item)
        return changed

    def resized(self, length: int) -> Vector:
        root, shift = self._root, self._shift
        if length < self.length:
            root = _truncated(root, shift, length)
            while shift and length <= 1 << shift:  # equal lengths must have equal depths
                root = root and root[0]
                shift -= _BITS
        return Vector(length, root, shift)

    def items(self) -> Iterator[tuple[int, Any]]:
        """The index and item of each slot that is not empty, in order."""
        return _items(self._root, self._shift, 0)

    def map(self, function: Callable[[Any], Any]) -> Vector:
        return Vector(self.length).update((index, function(item)) for index, item in self.items())

    def merged(self, other: Vector, combine: Callable[[Any, Any], Any]) -> Vector:
        """The union with a vector of the same length. It skips what only one of them has."""
        return Vector(
            self.length, _merged(self._root, other._root, self._shift, combine), self._shift
        )


def _copy(node: list[Any] | None) -> list[Any]:
    return [None] * _WIDTH if node is None else node.copy()


def _truncated(node: Any, shift: int, length: int) -> Any:
    if node is None or length == 0:
        return None
    slot, rest = divmod(length, 1 << shift)
    return [*node[:slot], _truncated(node[slot], shift - _BITS, rest)] + [None] * (_MASK - slot)


def _items(node: Any, shift: int, start: int) -> Iterator[tuple[int, Any]]:
    for slot, child in enumerate(node or ()):
        if child is None:
            continue
        if shift:
            yield from _items(child, shift - _BITS, start + (slot << shift))
        else:
            yield start + slot, child


def _merged(left: Any, right: Any, shift: int, combine: Callable[[Any, Any], Any]) -> Any:
    if left is None or right is None:
        return right if left is None else left
    if shift < 0:
        return combine(left, right)
    return [_merged(a, b, shift - _BITS, combine) for a, b in zip(left, right, strict=True)]
