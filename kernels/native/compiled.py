"""A region with one set of weights: its sessions, and how to call them for each input shape."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import ResourceExhaustedError
from zrt.framework.graph import Body
from zrt.kernels.context import Context, Memory
from zrt.kernels.native.engines.onnx import Engine
from zrt.kernels.native.listing import Listing
from zrt.kernels.native.safeguards import secure
from zrt.kernels.native.scratch import scratch_bytes
from zrt.kernels.native.strides import stride_early
from zrt.kernels.native.terms import (
    CONSTANT,
    INPUT,
    PARAMETER,
    Dims,
    Tensor,
    Term,
    UnsupportedError,
    computed_as,
    in_order,
    leaf,
    require,
)
from zrt.kernels.native.translation import Translator

MAX_SHAPES = 256
MAX_ENGINES = 4
_MAX_PARAMETER_BYTES = 64 << 20
_CHECKED_BYTES = 64 << 20
_ALIGNMENT = 16


class _Call(NamedTuple):
    """What a run needs, for inputs of one shape."""

    engine: Engine
    inputs: list[tuple[str, int, DType]]  # with positions among the region's inputs
    parameters: dict[str, Array]
    outputs: list[tuple[Dims, DType]]
    known: list[tuple[int, Array]]  # the results that follow from shapes, with their positions
    scratch_bytes: int

    def kept_bytes(self) -> int:
        return sum(x.nbytes for x in (*self.parameters.values(), *dict(self.known).values()))


class Compiled:
    """`body` takes the weights, then `shape_count` outputs of Shape ops, then the data."""

    def __init__(self, body: Body, weights: Sequence[Any], shape_count: int) -> None:
        self._body = body
        self._weights = weights
        self._shape_count = shape_count
        self._translator = Translator(body)
        self._lock = threading.Lock()
        # Where a str stands, it says why numpy has to do the work.
        self._calls: dict[Hashable, _Call | str] = {}
        self._engines: dict[Hashable, Engine | str] = {}

    def run(self, inputs: Sequence[Any], context: Context) -> list[Any]:
        """`inputs` are those after the weights."""
        key: tuple[Any, ...] = tuple([x.shape for x in inputs])
        if self._shape_count:
            key += tuple([x.tobytes() for x in inputs[: self._shape_count]])
        call = self._calls.get(key) or self._prepare(key, inputs, context.scope.memory)
        if isinstance(call, str):
            raise UnsupportedError(call)
        given = {name: _aligned(inputs[i], dtype) for name, i, dtype in call.inputs}
        results = [np.empty(shape, dtype) for shape, dtype in call.outputs]
        release = context.scope.memory.charge(call.scratch_bytes) if call.scratch_bytes else None
        try:
            is_finite = call.engine.run(given | call.parameters, results, context)
        finally:
            if release:
                release()
        require(is_finite, "a value is infinite or NaN")
        for index, value in call.known:
            results.insert(index, value.copy())
        return results

    def _prepare(self, key: Hashable, inputs: Sequence[Any], memory: Memory) -> _Call | str:
        with self._lock, np.errstate(all="ignore"):
            if call := self._calls.get(key):
                return call
            try:
                call = self._translate(inputs, memory)
            except (MemoryError, ResourceExhaustedError):
                raise  # it may fit another time
            except Exception as error:
                call = str(error) or repr(error)
            kept = sum(c.kept_bytes() for c in self._calls.values() if isinstance(c, _Call))
            if len(self._calls) >= MAX_SHAPES or kept > _MAX_PARAMETER_BYTES:
                self._calls = {}
            self._calls[key] = call
            return call

    def _translate(self, inputs: Sequence[Any], memory: Memory) -> _Call:
        terms = [leaf(CONSTANT, weight) for weight in self._weights]
        terms += [leaf(PARAMETER, np.array(shape)) for shape in inputs[: self._shape_count]]
        for position, x in enumerate(inputs[self._shape_count :], self._shape_count):
            terms.append(Term(INPUT, (), x.shape, computed_as(x.dtype), value=position))
        results = self._translator.results(list(map(Tensor.of, terms)))
        computed = [result.arranged() for result in results if not result.is_known]
        stride_early(computed)
        secure(list(in_order(computed)))
        listing = Listing(computed)
        if (largest := max(term.nbytes for term in listing.terms.values())) > _CHECKED_BYTES:
            np.empty(largest, np.uint8)  # fails if the machine lacks that much
        return _Call(
            self._engine(listing, memory),
            [(name, position, listing.types[name][0]) for name, position in listing.inputs.items()],
            listing.parameters,
            [(term.shape, term.dtype) for term in computed],
            [(index, result.value) for index, result in enumerate(results) if result.is_known],
            scratch_bytes(listing) if memory.is_limited() else 0,
        )

    def _engine(self, listing: Listing, memory: Memory) -> Engine:
        structure = listing.structure()
        if structure not in self._engines:
            if len(self._engines) >= MAX_ENGINES:
                self._engines, self._calls = {}, {}
            try:
                self._engines[structure] = Engine(listing, memory)
            except UnsupportedError as error:
                self._engines[structure] = str(error)
        engine = self._engines[structure]
        if isinstance(engine, str):
            raise UnsupportedError(engine)
        return engine


def _aligned(x: Any, dtype: DType) -> Array:
    """The order in which a vectorized loop adds depends on its operand's address."""
    array = np.asarray(x, dtype, order="C")
    return array.copy() if array.ctypes.data % _ALIGNMENT else array
