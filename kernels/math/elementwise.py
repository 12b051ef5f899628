"""Declaring elementwise ops. One formula for each dtype serves both the kernel and fusion."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from zrt.framework.dtypes import DType
from zrt.kernels import parallel
from zrt.kernels.math.precision import HALVES, Types, unsupported
from zrt.kernels.math.stages import LARGE, Formula, Stage, run_in_blocks
from zrt.kernels.registry import OPS, declare

# On scalars, these ufuncs are ten times slower than the operators that mean the same.
OPERATORS: dict[Formula, tuple[Callable[..., Any], str]] = {
    np.add: (operator.add, "{} + {}"),
    np.subtract: (operator.sub, "{} - {}"),
    np.multiply: (operator.mul, "{} * {}"),
    np.divide: (operator.truediv, "{} / {}"),
    np.negative: (operator.neg, "-{}"),
    np.absolute: (abs, "abs({})"),
    np.less: (operator.lt, "{} < {}"),
    np.less_equal: (operator.le, "{} <= {}"),
    np.greater: (operator.gt, "{} > {}"),
    np.greater_equal: (operator.ge, "{} >= {}"),
    np.equal: (operator.eq, "{} == {}"),
    np.not_equal: (operator.ne, "{} != {}"),
    np.bitwise_and: (operator.and_, "{} & {}"),
    np.bitwise_or: (operator.or_, "{} | {}"),
    np.bitwise_xor: (operator.xor, "{} ^ {}"),
    np.invert: (operator.invert, "~{}"),
}

_WORTH_THREADS = 1 << 20  # elements


class _Table(dict[str, "Elementwise"]):
    """An op is added when its module is imported, which looking it up in `OPS` brings about."""

    def __missing__(self, name: str) -> Elementwise:
        if name not in self:
            raise KeyError(name)
        return self[name]

    def __contains__(self, name: Any) -> bool:
        return dict.__contains__(self, name) or (name in OPS and dict.__contains__(self, name))


ELEMENTWISE = _Table()


class Elementwise(NamedTuple):
    formulas: Mapping[DType, Formula]  # by the dtype of the last input
    check: Callable[..., None] | None = None  # refuses input shapes that numpy would broadcast
    attrs: tuple[str, ...] = ()  # what the formulas take as keywords

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        formula = self.formulas.get(inputs[-1].dtype)
        if formula is None:
            raise unsupported(inputs[-1].dtype, self.formulas)
        if self.check is not None:
            self.check(*[x.shape for x in inputs])
        for x in inputs:
            if x.size >= LARGE:
                return _run_large(partial(formula, **attrs) if attrs else formula, inputs)
        return formula(*inputs, **attrs)


def _run_large(formula: Formula, inputs: Sequence[Any]) -> Any:
    whole = np.broadcast(*inputs)
    # A lone operator makes no temporaries, so blocks give it only threads, and costly ones.
    unthreaded = parallel.threads() == 1 or whole.size < _WORTH_THREADS
    if (formula in OPERATORS and unthreaded) or not whole.size or inputs[-1].dtype.hasobject:
        return formula(*inputs)
    dtype = formula(*[np.empty(0, x.dtype) for x in inputs]).dtype
    return run_in_blocks([Stage(formula, tuple(range(len(inputs))), dtype)], inputs, whole.shape)


def define(
    *names: str,
    formulas: Mapping[Types, Formula],
    check: Callable[..., None] | None = None,
    attrs: tuple[str, ...] = (),
) -> Elementwise:
    """Make the named ops fusable. The result is for their kernel to call."""
    by_dtype = {dtype: formula for types, formula in formulas.items() for dtype in types}
    op = Elementwise(by_dtype, check, attrs)
    ELEMENTWISE.update(dict.fromkeys(names, op))
    return op


def unary(
    names: str, formulas: Mapping[Types, Formula], x: str = "x: T", y: str = "y: T"
) -> Elementwise:
    """Declare ops of one input and no attrs. Spaces separate the names."""
    op = define(*names.split(), formulas=formulas)
    direct = _direct(op)

    def run(x: Any) -> Any:
        kind = type(x)
        if kind is ndarray:
            if x.size >= LARGE:
                return op(x)
            kind = x.dtype.type
        return direct.get(kind, op)(x)

    declare(*names.split(), inputs=[x], outputs=[y], function=run)
    return op


def binary(
    names: str,
    formulas: Mapping[Types, Formula],
    x: str = "x: T",
    y: str = "y: T",
    z: str = "z: T",
    check: Callable[..., None] | None = None,
) -> Elementwise:
    """Declare ops of two inputs and no attrs. Spaces separate the names."""
    op = define(*names.split(), formulas=formulas, check=check)
    direct = {} if check else _direct(op)

    def run(x: Any, y: Any) -> Any:
        kind = type(y)
        if kind is ndarray or type(x) is ndarray:
            if x.size >= LARGE or y.size >= LARGE:
                return op(x, y)
            kind = y.dtype.type
        return direct.get(kind, op)(x, y)

    declare(*names.split(), inputs=[x, y], outputs=[z], function=run)
    return op


def _direct(op: Elementwise) -> dict[type, Callable[..., Any]]:
    """The quickest thing to call on small operands, by their scalar type."""
    return {
        dtype.type: OPERATORS[formula][0] if formula in OPERATORS else formula
        for dtype, formula in op.formulas.items()
    }


def widened(types: Types, formula: Formula) -> dict[Types, Formula]:
    """`formula` for all of `types`, with 16-bit floats computed in float32 and rounded once."""

    def in_float32(*inputs: Any, out: Any = None, **attrs: Any) -> Any:
        return formula(*[x.astype(np.float32) for x in inputs], **attrs).astype(inputs[-1].dtype)

    return {types - HALVES: formula, types & HALVES: in_float32}


def same_shapes(first: tuple[int, ...], second: tuple[int, ...]) -> None:
    if first != second:
        raise ValueError(f"The inputs must have one shape, not {list(first)} and {list(second)}.")
