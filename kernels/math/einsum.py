"""Einsum, as a matrix product that is planned once for each equation and shapes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import NUMBERS, narrow, require, sum_dtype, widen
from zrt.kernels.math.products import matmul
from zrt.kernels.registry import kernel

# A letter, or for a dimension under the ellipsis, its negative index there.
Label = str | int
Dims = tuple[int, ...]

_ELLIPSIS = "..."
_TERM = r"([^.,>-]*)(\.\.\.)?([^.,>-]*)"


class _Operand(NamedTuple):
    """How to bring an input to the axes batch..., rows, columns."""

    given: list[int]
    wanted: list[int]  # with `given`, subscripts for np.einsum
    shape: Dims


class _Plan(NamedTuple):
    operands: list[_Operand]
    product_shape: Dims
    order: Dims  # takes the product's axes to the output's distinct labels
    output: list[int]  # the axis, after that, of each output label


def _labels(term: str, rank: int | None, ellipsis_rank: int = 0) -> list[Label]:
    match = re.fullmatch(_TERM, term)
    if match is None:
        raise InvalidArgumentError(f"'{term}' is not a valid term of an equation.")
    before, ellipsis, after = match.groups()
    if rank is not None:
        ellipsis_rank = rank - len(before + after)
    if ellipsis_rank < 0 or (ellipsis_rank and not ellipsis):
        needed = f"rank {rank}" if rank is not None else f"inputs that have a '{_ELLIPSIS}'"
        raise InvalidArgumentError(f"The term '{term}' does not fit {needed}.")
    return [*before, *range(-ellipsis_rank, 0), *after]


def _sizes(terms: Sequence[list[Label]], shapes: Sequence[Dims]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            known = sizes.setdefault(label, size)
            if isinstance(label, int) and 1 in (known, size):
                sizes[label] = known * size
            elif known != size:
                name = _ELLIPSIS if isinstance(label, int) else label
                raise InvalidArgumentError(f"'{name}' has two sizes, {known} and {size}.")
    return sizes


def _operand(term: list[Label], shape: Dims, groups: Sequence[list[Label]]) -> _Operand:
    """Each group of labels becomes one axis. Labels in no group are summed over."""
    number = {label: index for index, label in enumerate(term)}
    return _Operand(
        [number[label] for label in term],
        [number[label] for group in groups for label in group],
        tuple(math.prod(shape[number[label]] for label in group) for group in groups),
    )


@lru_cache(maxsize=1024)
def _plan(equation: str, shapes: tuple[Dims, ...]) -> _Plan:
    left_side, arrow, right_side = equation.partition("->")
    texts = left_side.split(",")
    if not arrow or len(texts) != len(shapes) or len(shapes) > 2:
        raise InvalidArgumentError(
            f"Equation '{equation}' must have a '->' and a term for each of one or two inputs."
        )
    terms = [_labels(text, len(shape)) for text, shape in zip(texts, shapes, strict=True)]
    sizes = _sizes(terms, shapes)
    output = _labels(right_side, None, sum(isinstance(label, int) for label in sizes))
    if not set(output) <= set(sizes):
        raise InvalidArgumentError(f"The output of '{equation}' has a label that no input has.")
    distinct = list(dict.fromkeys(output))
    if len(terms) == 1:
        product = distinct
        operands = [_operand(terms[0], shapes[0], [[label] for label in distinct])]
    else:
        # Labels keep the order that they have in the inputs, so that reshaping seldom copies.
        left, right = map(dict.fromkeys, terms)
        batch = [label for label in distinct if label in left and label in right]
        inner = [label for label in left if label in right and label not in distinct]
        rows = [label for label in left if label in distinct and label not in right]
        columns = [label for label in right if label in distinct and label not in left]
        product = batch + rows + columns
        stacks = [[label] for label in batch]
        operands = [
            _operand(terms[0], shapes[0], [*stacks, rows, inner]),
            _operand(terms[1], shapes[1], [*stacks, inner, columns]),
        ]
    return _Plan(
        operands,
        tuple(sizes[label] for label in product),
        tuple(map(product.index, distinct)),
        list(map(distinct.index, output)),
    )


def _arranged(x: Array, operand: _Operand) -> Any:
    given, wanted, shape = operand
    dtype = sum_dtype(x.dtype, x.size // max(math.prod(shape), 1))
    return narrow(np.einsum(x, given, wanted, dtype=dtype), x.dtype).reshape(shape)


def _on_diagonals(values: Array, axes: list[int]) -> Array:
    """A label that the output repeats puts the values on a diagonal, among zeros."""
    result = np.zeros([values.shape[axis] for axis in axes], values.dtype)
    np.einsum(result, axes, list(range(values.ndim)))[...] = values
    return result


@kernel("Einsum", inputs=["inputs: N * T"], outputs=["output: T"], heavy=True)
def einsum(inputs: Sequence[Array], *, equation: str) -> Any:
    plan = _plan(equation, tuple([x.shape for x in inputs]))
    require(inputs[0].dtype, NUMBERS)
    arranged = list(map(_arranged, map(widen, inputs), plan.operands))
    product = matmul(*arranged) if len(arranged) == 2 else arranged[0]
    result = product.reshape(plan.product_shape).transpose(plan.order)
    if len(plan.output) > result.ndim:
        result = _on_diagonals(result, plan.output)
    return narrow(result, inputs[0].dtype)
