"""Static shapes, of which the rank or any size may be unknown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

UNKNOWN_SIZE = -1


@dataclass(frozen=True, slots=True)
class Shape:
    dims: tuple[int, ...] | None = None

    @classmethod
    def of(cls, sizes: Iterable[int | None] | None) -> Shape:
        if sizes is None:
            return cls()
        return cls(tuple(UNKNOWN_SIZE if size is None else int(size) for size in sizes))

    @property
    def is_known(self) -> bool:
        return self.dims is not None and UNKNOWN_SIZE not in self.dims

    def admits(self, actual: Sequence[int]) -> bool:
        dims = self.dims
        if dims is None or dims == actual:
            return True
        return len(dims) == len(actual) and all(
            want in (UNKNOWN_SIZE, have) for want, have in zip(dims, actual, strict=True)
        )

    def __str__(self) -> str:
        if self.dims is None:
            return "unknown"
        return "[" + ", ".join("?" if d == UNKNOWN_SIZE else str(d) for d in self.dims) + "]"


ANY_SHAPE = Shape()
