"""Matrix and tensor products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import INT32, INT64
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import static
from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.checks import checked, same_sizes, with_axis
from zrt.graph.arrays.promotion import promoted
from zrt.graph.arrays.shaping import (
    at_least,
    broadcast_to,
    expand_dims,
    ravel,
    reshape,
    squeeze,
    transpose,
)
from zrt.graph.arrays.sizes import known_dims, vector
from zrt.graph.arrays.ufuncs import rule
from zrt.graph.graph import Tensor
from zrt.graph.nodes import as_tensor, build, cast
from zrt.graph.origins import unsupported
from zrt.graph.static import Dims


def _product(op: str, *tensors: Tensor, dims: Dims, **attrs: Any) -> Tensor:
    """TensorFlow has no products of small integers, so they are computed in int64 and cast back."""
    dtype = tensors[0].dtype
    wide = INT64 if dtype.kind in "biu" and dtype != INT32 else dtype
    return cast(build(op, *(cast(t, wide) for t in tensors), dims=dims, **attrs), dtype)


def _matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """For operands with at least two axes each."""
    if a._dims is None or b._dims is None:
        return _product("BatchMatMulV2", a, b, dims=None)
    if None not in (a._dims[-1], b._dims[-2]) and a._dims[-1] != b._dims[-2]:
        raise InvalidArgumentError(f"The inner sizes differ: {a._dims[-1]} and {b._dims[-2]}.")
    batch = static.broadcast(a._dims[:-2], b._dims[:-2]) or ()
    op = "BatchMatMulV2" if batch else "MatMul"
    return _product(op, a, b, dims=(*batch, a._dims[-2], b._dims[-1]))


@rule(np.matmul)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if () in (a._dims, b._dims):
        raise InvalidArgumentError("A scalar has no matrix product. Use `*`.")
    if b._dims is not None and len(b._dims) == 1:
        return squeeze(_matmul(a, expand_dims(b, 1)), -1)
    if a._dims is not None and len(a._dims) > 1 and b._dims is not None:
        return _matrix_product(a, b)
    if b._dims is not None and (a._dims is not None or len(b._dims) == 2):
        # The new axis is the one row of a vector, or a batch of one.
        return squeeze(_matrix_product(expand_dims(a, 0), b), 0 if a._dims is None else -2)
    left, right = sizes.sizes_of(a), sizes.sizes_of(b)
    columns = build("Reshape", b, vector(right[:-2], vector(right[-2:], 1)[:2]))
    product = _matrix_product(at_least(a, 2), columns)
    # The last two slices are empty for a vector.
    return reshape(product, vector(sizes.sizes_of(product)[:-2], left[-2:-1], right[1:][-1:]))


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    x, y = promoted(as_tensor(a), as_tensor(b))
    if () in (x._dims, y._dims):
        return x * y
    if y._dims is not None:
        return x @ y if len(y._dims) <= 2 else tensordot(x, y, ([-1], [-2]))
    # Each row of x is a batch that broadcasts against all of y's.
    left, right = sizes.sizes_of(x), sizes.sizes_of(y)
    product = reshape(x, vector(left[:-1], right[:-2] * 0 + 1, 1, left[-1:])) @ y
    return reshape(product, vector(left[:-1], right[:-2], right[1:][-1:]))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y = promoted(as_tensor(a), as_tensor(b))
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = (
        static.axes_in(known_dims(tensor), np.ravel(summed).tolist())
        for tensor, summed in zip((x, y), pair, strict=True)
    )
    fits = same_sizes([sizes.length(x, i) for i in left], [sizes.length(y, i) for i in right])
    x = checked(x, fits, "The sizes of the summed axes do not match.", x, y)
    (rows, row_sizes), (columns, column_sizes) = _as_matrix(x, left), _as_matrix(y, right)
    return reshape(rows @ columns.T, [*row_sizes, *column_sizes])


def _as_matrix(x: Tensor, summed: Sequence[int]) -> tuple[Tensor, list[Any]]:
    """`x` with the summed axes as its columns, and the sizes that make up its rows."""
    shape = sizes.shape(x)
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    counts = [math.prod(shape[axis] for axis in axes) for axes in (kept, summed)]
    return reshape(transpose(x, [*kept, *summed]), counts), [shape[axis] for axis in kept]


@implements(np.inner)
def inner(a: Any, b: Any) -> Tensor:
    x, y = as_tensor(a), as_tensor(b)
    return x * y if () in (x._dims, y._dims) else tensordot(x, y, (-1, -1))


implements(np.outer)(lambda a, b: ravel(a)[:, None] * ravel(b))
implements(np.vdot)(lambda a, b: dot(ravel(a).conj(), ravel(b)))


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise unsupported("The form with lists of axes")
    # With "." for "...", every label is one character.
    given, arrow, wanted = subscripts.replace(" ", "").replace("...", ".").partition("->")
    terms, tensors = given.split(","), promoted(*map(as_tensor, operands))
    if len(terms) != len(tensors):
        raise InvalidArgumentError(f"'{subscripts}' takes {len(terms)} operands.")
    if not arrow:
        once = sorted(label for label in given if label.isalpha() and given.count(label) == 1)
        wanted = "." * ("." in given) + "".join(once)
    if len(set(wanted)) < len(wanted):
        raise InvalidArgumentError(f"The output of '{subscripts}' repeats a subscript.")
    while len(terms) > 2:  # the op takes two operands at most
        needed = "".join([*terms[2:], wanted])
        kept = "".join(dict.fromkeys(label for label in terms[0] + terms[1] if label in needed))
        terms[:2], tensors[:2] = [kept], [_einsum(terms[:2], tensors[:2], kept)]
    return _einsum(terms, tensors, wanted)


def _length_of(label: str, term: str, x: Tensor) -> Any:
    place = term.index(label)
    return sizes.length(x, place - len(term) if "." in term[:place] else place)


def _stretched(term: str, x: Tensor, other_term: str, other: Tensor) -> Tensor:
    """numpy broadcasts an axis of size 1 against its label's in the other operand."""
    shape, may_change = [], False
    for place, label in enumerate(term):
        if label == ".":
            shape.append(sizes.shape(x)[place : place + 1 - len(term) or None])
            continue
        size = _length_of(label, term, x)
        if label in other_term and term.count(label) == 1 and (size == 1) is not False:
            wanted = _length_of(label, other_term, other)
            if (wanted == 1) is not True:
                may_change = True
                size = wanted if isinstance(size, int) else np.where(size == 1, wanted, size)
        shape.append((size,))
    if not may_change:
        return x
    if x._dims is None:
        return broadcast_to(with_axis(x, len(term.replace(".", "")) - 1), vector(shape))
    return broadcast_to(x, [size for part in shape for size in part])


def _einsum(terms: Sequence[str], tensors: Sequence[Tensor], wanted: str) -> Tensor:
    for term, tensor in zip(terms, tensors, strict=True):
        spare = 0 if tensor._dims is None else len(tensor._dims) - len(term.replace(".", ""))
        if spare < 0 or (spare and "." not in term):
            raise InvalidArgumentError(f"The subscripts '{term}' do not fit shape {tensor._dims}.")
    if len(terms) == 2:
        first, second = zip(terms, tensors, strict=True)
        tensors = [_stretched(*first, *second), _stretched(*second, *first)]
    found: dict[str, Dims] = {}
    for term, tensor in zip(terms, tensors, strict=True):
        dims, start = tensor._dims, 0
        spare = 0 if dims is None else len(dims) - len(term.replace(".", ""))
        for label in term:
            if label == ".":
                batch = None if dims is None else dims[start : start + spare]
                found[label] = static.broadcast(found.get(label, ()), batch)
            else:
                size = None if dims is None else dims[start]
                found[label] = static.merge(found.get(label), (size,))
            start += spare if label == "." else 1
    if missing := set(wanted) - found.keys() - {"."}:
        raise InvalidArgumentError(f"No operand has the subscript '{min(missing)}'.")
    parts = [found.get(label, ()) for label in wanted]
    result = None if None in parts else tuple(size for part in parts for size in part or ())
    equation = f"{','.join(terms)}->{wanted}".replace(".", "...")
    return _product("Einsum", *tensors, dims=result, equation=equation)
