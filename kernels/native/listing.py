"""Terms, numbered and in order: the ONNX graph of a region, before it is written out."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import FLOAT32, INT64, Array, DType
from zrt.kernels.native.safeguards import checks_of, total
from zrt.kernels.native.terms import (
    ABSENT,
    CONSTANT,
    INPUT,
    PARAMETER,
    PORT,
    SIZES,
    Cell,
    Dims,
    Term,
    constant,
    in_order,
    integers,
    require,
)
from zrt.kernels.native.tracing import computed, fixed

CHECKSUM = "checksum"
_MAX_INLINE_ELEMENTS = 64
_TRANSPOSED_ROWS = 64
# An infinite constant is a mask or a bound to these, and behaves as it does in numpy.
_MASKING_OPS = frozenset({"Add", "Max", "Min", "Pad", "Where"})


class Operation(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: tuple[tuple[str, Any], ...]


class Subgraph(NamedTuple):
    inputs: tuple[str, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[str, ...]


class Listing:
    """The last output is a checksum, which is finite only if the run met no infinity or NaN."""

    def __init__(self, results: Sequence[Term]) -> None:
        self.operations: list[Operation] = []
        self.types: dict[str, tuple[DType, Dims]] = {}  # a size that may vary is 0
        self.constants: dict[str, Term] = {}
        self.inputs: dict[str, int] = {}  # positions among the region's inputs
        self.parameters: dict[str, Any] = {}  # traced arrays
        self.terms: dict[str, Term] = {}
        self._names: dict[Term, str] = {ABSENT: ""}
        self._twins: dict[Hashable, str] = {}
        self._sizes: dict[str, list[int]] = {}
        self._sums: list[str] = []
        self.outputs = [self._output(term) for term in results]
        self._sums += [self._visit(total(term)) for term in results if term.dtype == FLOAT32]
        terms = self._sums or [self._visit(constant(0))]
        self.operations.append(Operation("Sum", (*terms,), (CHECKSUM,), ()))
        self.types[CHECKSUM] = FLOAT32, ()
        if self._sizes:  # They travel as one input, since each input costs microseconds to bind.
            sizes = [size for vector in self._sizes.values() for size in vector]
            self.parameters[SIZES] = computed(np.array, sizes, INT64)
            self.types[SIZES] = INT64, (len(sizes),)
            split = self._visit(integers(map(len, self._sizes.values())))
            self.operations.insert(0, Operation("Split", (SIZES, split), (*self._sizes,), ()))

    def structure(self) -> Hashable:
        """Equal for two listings of one region and one set of weights that can share a session."""
        constants = tuple(map(_identity, self.constants.values()))
        return (*self.operations,), (*self.types.items(),), constants

    def constant_bytes(self) -> int:
        return sum(term.nbytes for term in self.constants.values())

    def checked_constants(self) -> dict[str, Array]:
        constants = {name: array_of(term) for name, term in self.constants.items()}
        unusual = {name for name, array in constants.items() if not np.isfinite(array).all()}
        operations = list(self.operations) if unusual else []
        for operation in operations:
            if body := dict(operation.attrs).get("body"):
                operations += body.operations
            for name in unusual.intersection(operation.inputs):
                is_mask = operation.op in _MASKING_OPS and not np.isnan(constants[name]).any()
                require(is_mask, "a weight is infinite or NaN")
        return constants

    def _output(self, term: Term) -> str:
        """A name of its own, which no input and no other output has."""
        source, name = self._visit(term), f"t{len(self.types)}"
        self.operations.append(Operation("Identity", (source,), (name,), ()))
        self.types[name] = term.dtype, (0,) * len(term.shape)
        return name

    def _visit(self, root: Term) -> str:
        for term in in_order([root], self._names):
            self._define(term)
            for check in checks_of(term):
                for step in in_order([check], self._names):
                    self._define(step)
                self._sums.append(self._names[check])
        return self._names[root]

    def _define(self, term: Term) -> str:
        inputs = [self._names[source] for source in term.inputs]
        name = f"t{len(self.types)}"
        if term.op == PORT:
            name = f"{inputs[0]}_{term.value}"
        elif inputs or (term.op == CONSTANT and is_inline(term)):
            key = (term.op, *inputs, *term.attrs.items()) if inputs else _identity(term)
            name = self._twins.setdefault(key, name)
        self._names[term] = name
        self.terms.setdefault(name, term)
        if name in self.types:
            return name
        self.types[name] = term.dtype, term.shape if term.op == SIZES else (0,) * len(term.shape)
        if term.op == CONSTANT:
            self.constants[name] = term
        elif term.op == INPUT:
            self.inputs[name] = term.value
        elif term.op == PARAMETER:
            self.parameters[name] = computed(np.asarray, term.value, term.dtype, "C")
        elif term.op == SIZES:
            self._sizes[name] = term.value
        elif inputs:
            self._operation(term, name, inputs)
        return name

    def _operation(self, term: Term, name: str, inputs: list[str]) -> None:
        ports = {f"{name}_{port}": kind for port, kind in enumerate(term.value or ())}
        self.types |= {port: (dtype, (0,) * rank) for port, (dtype, rank) in ports.items()}
        attrs = {key: fixed(value) for key, value in term.attrs.items()}
        if cell := attrs.get("body"):
            attrs, inputs = {**attrs, "body": self._subgraph(cell)}, inputs[: len(cell.args)]
            self._sums += [f"{name}_0"] * cell.has_checksum
        outputs = tuple(ports or [name])
        self.operations.append(Operation(term.op, (*inputs,), outputs, (*attrs.items(),)))

    def _subgraph(self, cell: Cell) -> Subgraph:
        outer, self.operations = self.operations, []
        inputs = tuple(map(self._define, cell.args))
        for term in cell.steps:
            self._define(term)
        outputs = tuple(map(self._output, cell.results))
        inner, self.operations = self.operations, outer
        return Subgraph(inputs, tuple(inner), outputs)


def is_inline(term: Term) -> bool:
    """Whether it is written into the model, where ONNX looks for axes and sizes."""
    is_sizes = term.dtype == INT64 and len(term.shape) == 1
    return is_sizes or term.value.size <= _MAX_INLINE_ELEMENTS


def array_of(term: Term) -> Array:
    value = term.value
    if term.scale is None and value.flags.c_contiguous:
        return np.asarray(value, term.dtype)
    array = np.empty(term.shape, term.dtype)
    for start in range(0, len(value), _TRANSPOSED_ROWS):  # a few at a time stay in the cache
        rows = slice(start, start + _TRANSPOSED_ROWS)
        array[rows] = value[rows].copy(order="K")
    if term.scale is not None:
        array *= term.scale
    return array


def _identity(term: Term) -> Hashable:
    """A large constant is told by its place alone: it is made from weights and nothing else."""
    content = array_of(term).tobytes() if is_inline(term) else None
    return term.dtype, term.shape, content
