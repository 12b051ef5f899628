"""Terms, numbered and in order: the ONNX graph of a region, before it is written out."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import FLOAT32, INT64, Array, DType
from zrt.kernels.native.terms import ABSENT, CONSTANT, INPUT, PARAMETER, SIZES, Dims, Term, apply

CHECKSUM = "checksum"
_MAX_INLINE_ELEMENTS = 64

# These can make an infinity or a NaN of ordinary numbers, which a later operator may then hide.
_PARTIAL_OPS = frozenset({"Div", "Exp", "Log", "Pow", "Reciprocal", "Sqrt"})


class Operation(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: tuple[tuple[str, Any], ...]


class Listing:
    """The last output is a checksum, which is finite only if the run met no infinity or NaN."""

    def __init__(self, results: Sequence[Term]) -> None:
        self.operations: list[Operation] = []
        self.types: dict[str, tuple[DType, Dims]] = {}  # a size that may vary is 0
        self.constants: dict[str, Term] = {}
        self.inputs: dict[str, int] = {}  # positions among the region's inputs
        self.parameters: dict[str, Array] = {}
        self.largest_bytes = 0
        self._names: dict[Term, str] = {ABSENT: ""}
        self._twins: dict[Hashable, str] = {}
        self._sizes: dict[str, Array] = {}
        self._sums: list[str] = []
        self.outputs = [f"output{index}" for index in range(len(results))]
        for name, term in zip(self.outputs, results, strict=True):
            self._add("Identity", [self._visit(term)], name, term.dtype, len(term.shape))
            self._watch(term)
        terms = self._sums or [self._visit(Term(CONSTANT, (), (), FLOAT32, value=np.float32(0)))]
        self._add("Sum", terms, CHECKSUM, FLOAT32, 0)
        if self._sizes:  # They travel as one input, since each input costs microseconds to bind.
            lengths = np.array([len(sizes) for sizes in self._sizes.values()], INT64)
            self.parameters[SIZES] = np.concatenate(list(self._sizes.values()))
            self.types[SIZES] = INT64, self.parameters[SIZES].shape
            split = self._visit(Term(CONSTANT, (), lengths.shape, INT64, value=lengths))
            self.operations.insert(0, Operation("Split", (SIZES, split), (*self._sizes,), ()))

    def structure(self) -> Hashable:
        """Equal for two listings of one region and one set of weights that can share a session."""
        constants = tuple(map(_identity, self.constants.values()))
        return (*self.operations,), (*self.types.items(),), constants

    def _visit(self, root: Term) -> str:
        names, pending = self._names, [root]
        while pending:
            term = pending[-1]
            if term in names:
                pending.pop()
            elif missing := [source for source in term.inputs if source not in names]:
                pending += reversed(missing)
            else:
                names[term] = self._define(term)
                is_safe = term.op == "Div" and term.inputs[1].scalar()
                if term.op == INPUT or (term.op in _PARTIAL_OPS and not is_safe):
                    self._watch(term)
        return names[root]

    def _define(self, term: Term) -> str:
        name = f"t{len(self.types)}"
        inputs = [self._names[source] for source in term.inputs]
        if term.inputs or (term.op == CONSTANT and is_inline(term)):
            key = (term.op, *inputs, *term.attrs.items()) if inputs else _identity(term)
            if (twin := self._twins.setdefault(key, name)) != name:
                return twin
        self.types[name] = term.dtype, term.shape if term.op == SIZES else (0,) * len(term.shape)
        if term.op == CONSTANT:
            self.constants[name] = term
        elif term.op == INPUT:
            self.inputs[name] = term.value
        elif term.op == PARAMETER:
            self.parameters[name] = np.asarray(term.value, term.dtype, order="C")
        elif term.op == SIZES:
            self._sizes[name] = term.value
        else:
            self.operations.append(Operation(term.op, (*inputs,), (name,), (*term.attrs.items(),)))
            size = term.dtype.itemsize
            for length in term.shape:
                size *= length
            self.largest_bytes = max(self.largest_bytes, size)
        return name

    def _add(self, op: str, inputs: Sequence[str], name: str, dtype: DType, rank: int) -> None:
        self.operations.append(Operation(op, (*inputs,), (name,), ()))
        self.types[name] = dtype, (0,) * rank

    def _watch(self, term: Term) -> None:
        if term.dtype == FLOAT32:
            self._sums.append(self._visit(apply("ReduceSum", term, shape=(), keepdims=0)))


def is_inline(constant: Term) -> bool:
    """Whether it is written into the model, where ONNX looks for axes and sizes."""
    is_sizes = constant.dtype == INT64 and len(constant.shape) == 1
    return is_sizes or constant.value.size <= _MAX_INLINE_ELEMENTS


def array_of(constant: Term) -> Array:
    if constant.scale is None:
        return np.asarray(constant.value, constant.dtype, order="C")
    return np.asarray(np.multiply(constant.value, constant.scale, dtype=FLOAT32, order="C"))


def _identity(constant: Term) -> Hashable:
    """A large constant is told by its place alone: it is made from weights and nothing else."""
    content = array_of(constant).tobytes() if is_inline(constant) else None
    return constant.dtype, constant.shape, content
