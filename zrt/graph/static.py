"""What is known of shapes while a graph is built. None is an unknown size, or an unknown rank."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

from zrt.framework import dtypes
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Node
from zrt.framework.shapes import UNKNOWN_SIZE, Shape

Sizes: TypeAlias = tuple[int | None, ...]
Dims: TypeAlias = Sizes | None


def parse(shape: Any) -> Dims:
    """Convert a user's shape to dims. Both None and -1 mean an unknown size."""
    if shape is None:
        return None
    sizes = shape if isinstance(shape, Iterable) else [shape]
    dims = tuple(None if size in (None, UNKNOWN_SIZE) else operator.index(size) for size in sizes)
    if any(size < 0 for size in dims if size):
        raise InvalidArgumentError(f"Shape {dims} has a negative size.")
    return dims


def for_dtype(dtype: dtypes.DType, dims: Dims) -> Dims:
    """`dims`, checked for a tensor of `dtype`. An object is always a scalar."""
    if dtype != dtypes.OBJECT:
        return dims
    if dims:
        raise InvalidArgumentError(
            f"A zrt.Object tensor holds one Python value, so it cannot have shape {dims}. "
            "That value may be a list."
        )
    return ()


def declared(node: Node) -> Dims:
    """The shape of a constant or a placeholder."""
    if node.op == "Const" and "value" in node.attrs:
        return tuple(node.attrs["value"].shape)
    shape = node.attrs.get("shape")
    if node.op.startswith("Placeholder") and isinstance(shape, Shape) and shape.dims != ():
        return parse(shape.dims)
    return None


def size(dims: Dims) -> int | None:
    if dims is None or None in dims:
        return None
    return math.prod(size or 0 for size in dims)


def broadcast(*shapes: Dims) -> Dims:
    known = [dims for dims in shapes if dims is not None]
    if len(known) < len(shapes):
        return None
    if len(distinct := {dims for dims in known if dims}) < 2:
        return distinct.pop() if distinct else ()
    result: list[int | None] = []
    for column in itertools.zip_longest(*map(reversed, known), fillvalue=1):
        sizes = set(column) - {1, None}
        if len(sizes) > 1:
            listed = " and ".join(map(str, shapes))
            raise InvalidArgumentError(f"Shapes {listed} cannot be broadcast together.")
        result.append(sizes.pop() if sizes else None if None in column else 1)
    return tuple(reversed(result))


def merge(a: Dims, b: Dims) -> Dims:
    """Combine two descriptions of one tensor's shape. Raises if they conflict."""
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b) or any(None not in (m, n) and m != n for m, n in zip(a, b, strict=True)):
        raise InvalidArgumentError(f"Shapes {a} and {b} do not match.")
    return tuple(n if m is None else m for m, n in zip(a, b, strict=True))


def either(a: Dims, b: Dims) -> Dims:
    """The most specific shape that covers both `a` and `b`."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def axis_in(dims: Dims, axis: Any, added: int = 0) -> int:
    """`axis`, checked and made non-negative if the rank is known. `added` counts new axes."""
    index = operator.index(axis)
    if dims is None:
        return index
    rank = len(dims) + added
    if not -rank <= index < rank:
        raise InvalidArgumentError(f"Axis {index} is out of bounds for {rank} dimensions.")
    return index % rank


def axes_in(dims: Dims, axis: Any, added: int = 0) -> list[int]:
    listed = axis if isinstance(axis, tuple | list) else [axis]
    axes = [axis_in(dims, item, added) for item in listed]
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"An axis is repeated in {axis}.")
    return axes


def splice(dims: Dims, axis: int, *sizes: int | None) -> Dims:
    """`dims`, with `sizes` in place of one axis."""
    if dims is None:
        return None
    axis = axis_in(dims, axis)
    return (*dims[:axis], *sizes, *dims[axis + 1 :])
