"""Keeping an engine as right as the numpy kernels: long sums, infinities and NaNs.

A run is trusted only if its checksum is finite. That adds up the inputs, the outputs, and whatever
an operator would otherwise hide or treat in its own way.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from zrt.framework.dtypes import FLOAT32, FLOAT64, DType
from zrt.kernels.math.precision import SHORT_SUM
from zrt.kernels.native.terms import (
    CONSTANT,
    ELEMENT_TYPES,
    INPUT,
    PARAMETER,
    PORT,
    Term,
    apply,
    apply_many,
    broadcast,
    constant,
    integers,
    leaf,
)
from zrt.kernels.native.tracing import computed

LONG_ROW = 1 << 14  # float32 sums of more terms than this drift, even in vector lanes

# These can make an infinity or a NaN of ordinary numbers.
_PARTIAL_OPS = frozenset({"Div", "Exp", "Log", "Pow", "Reciprocal", "Sqrt"})


def total(term: Term) -> Term:
    return apply("ReduceSum", term, shape=(), keepdims=0)


def checks_of(term: Term) -> list[Term]:
    """Scalars that are finite if `term` is as numpy would have it."""
    if term.op == "LayerNormalization":  # an infinite variance would give zeros
        inverse = Term(PORT, (term,), _statistic(term).shape, FLOAT32, value=2)
        return [total(apply("Reciprocal", inverse))]
    if term.dtype != FLOAT32:
        return []
    if term.op == INPUT or _may_diverge(term):
        return [total(term)]
    if term.op in ("ReduceMax", "ReduceMin"):  # they skip a NaN, but take an infinite mask well
        return [total(apply("Clip", term.inputs[0], constant(-1), constant(1)))]
    if term.op == "MaxPool" or (term.op == "Resize" and term.attrs["mode"] == "linear"):
        images = term.inputs[0]
        while images.op == "Pad":
            images = images.inputs[0]
        shape = (*images.shape[:2], *[1] * (len(images.shape) - 2))
        return [total(apply("GlobalAveragePool", images, shape=shape))]  # in the blocked layout
    return []


def _may_diverge(term: Term) -> bool:
    if term.op not in _PARTIAL_OPS or term.bounded:
        return False
    return not (term.op == "Div" and term.inputs[1].scalar())


def secure(terms: Iterable[Term]) -> None:
    """Changes the terms that add too many numbers in float32, or cannot be checked, in place."""
    for term in terms:
        better = _secured(term) if term.dtype == FLOAT32 else None
        if better is not None:
            term.op, term.inputs, term.attrs = better.op, better.inputs, better.attrs
            term.value, term.bounded = better.value, better.bounded


def _secured(term: Term) -> Term | None:
    if term.op in ("ReduceSum", "ReduceMean", "GlobalAveragePool") and "keepdims" not in term.attrs:
        x = term.inputs[0]
        axes = term.inputs[1].value.tolist() if term.inputs[1:] else range(2, len(x.shape))
        if _count(x, axes) > SHORT_SUM:
            return _long_sum(x, axes) if term.op == "ReduceSum" else _long_mean(x, axes)
    elif term.op in ("Softmax", "LogSoftmax") and term.shape[-1] > LONG_ROW and not term.bounded:
        # The error of the engine's own sum is the same factor in a whole row.
        rough, last = replace(term, bounded=True), [len(term.shape) - 1]
        if term.op == "Softmax":
            return replace(apply("Div", rough, _long_sum(rough, last)), bounded=True)
        powers = replace(apply("Exp", rough), bounded=True)
        return apply("Sub", rough, apply("Log", _long_sum(powers, last)))
    elif term.op == "MatMul":
        # An engine adds in blocks, except where one side is a vector and no weights are packed.
        left, right = term.inputs
        is_packed = right.op == CONSTANT and len(right.shape) == 2
        if not is_packed and left.shape[-1] > SHORT_SUM and 1 in term.shape[-2:]:
            operands = (_cast(x, FLOAT64) for x in term.inputs)
            return _cast(apply("MatMul", *operands, shape=term.shape), FLOAT32)
    elif term.op == "LayerNormalization":
        axes = range(len(term.shape))[term.attrs["axis"] :]
        if _count(term, axes) > LONG_ROW:
            return _long_norm(term, axes)
        like = [term, *[_statistic(term)] * 2]
        return apply_many(term.op, term.inputs, like, **term.attrs)[0]
    return None


def _statistic(norm: Term) -> Term:
    """A term with the shape of a layer norm's mean."""
    x, axis = norm.inputs[0], norm.attrs["axis"]
    return replace(x, shape=(*x.shape[:axis], *[1] * -axis))


def _count(x: Term, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _sum(x: Term, axes: Sequence[int]) -> Term:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return apply("ReduceSum", x, integers(axes), shape=shape, keepdims=1)


def _cast(x: Term, dtype: DType) -> Term:
    return apply("Cast", x, dtype=dtype, to=ELEMENT_TYPES[dtype])


def _long_sum(x: Term, axes: Sequence[int]) -> Term:
    """Short rows first, which leaves little to add in float64."""
    if axes[-1] == len(x.shape) - 1 and x.shape[-1] <= SHORT_SUM:
        x, axes = _sum(x, axes[-1:]), axes[:-1]
    return _cast(_sum(_cast(x, FLOAT64), axes), FLOAT32)


def _long_mean(x: Term, axes: Sequence[int]) -> Term:
    count = leaf(PARAMETER, computed(np.float32, _count(x, axes)))
    return replace(apply("Div", _long_sum(x, axes), count), bounded=True)


def _long_norm(norm: Term, axes: Sequence[int]) -> Term:
    x, scale, *shift = norm.inputs
    centered = broadcast("Sub", x, _long_mean(x, axes))
    variance = _long_mean(apply("Mul", centered, centered), axes)
    deviation = apply("Sqrt", apply("Add", variance, constant(norm.attrs["epsilon"])))
    scaled = apply("Mul", apply("Mul", centered, apply("Reciprocal", deviation)), scale)
    return apply("Add", scaled, *shift) if shift else scaled
