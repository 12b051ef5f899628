"""A region with one set of weights: its sessions, and how to call them for each input shape."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InternalError
from zrt.framework.graph import Body
from zrt.kernels.context import Context, Memory
from zrt.kernels.native.engines import gpus, onnx
from zrt.kernels.native.evaluation import ENGINE_FAILURES
from zrt.kernels.native.listing import Listing
from zrt.kernels.native.safeguards import secure
from zrt.kernels.native.scratch import largest_bytes, scratch_bytes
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
from zrt.kernels.native.tracing import Trace, concrete
from zrt.kernels.native.translation import Translator

MAX_SHAPES = 256
MAX_ENGINES = 4
_MAX_PROGRAMS = 16
_MAX_PARAMETER_BYTES = 64 << 20
_CHECKED_BYTES = 64 << 20
_ALIGNMENT = 16


class Engine(Protocol):
    """It runs one listing, for inputs of any size."""

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[Array], context: Context) -> bool:
        """Fill `outputs`. False if the run met an infinity or a NaN."""


def make_engine(listing: Listing, gpu: int | None, memory: Memory) -> Engine:
    if gpu is None:
        return onnx.Engine(listing, memory)
    try:
        from zrt.kernels.native.engines import pytorch
    except (ImportError, OSError) as error:
        raise InternalError(f"A GPU needs PyTorch, which cannot be imported: {error}") from None
    return pytorch.Engine(listing, gpus.torch_device(gpu))


class _Program(NamedTuple):
    """What the inputs have in common whose translations take one path."""

    engine: Engine
    inputs: list[tuple[str, int, DType]]  # with positions among the region's inputs
    parameter_names: list[str]
    replay: Callable[[Sequence[Any]], Any]  # the fields of a call, for other inputs


class _Call(NamedTuple):
    """What a run needs, for inputs of one shape."""

    program: _Program
    parameters: list[Array]
    outputs: list[tuple[Dims, DType]]
    known: list[tuple[int, Array]]  # the results that follow from shapes, with their positions
    largest_bytes: int
    scratch_bytes: int

    def kept_bytes(self) -> int:
        return sum(x.nbytes for x in (*self.parameters, *dict(self.known).values()))


class Compiled:
    """`body` takes the weights, then `shape_count` outputs of Shape ops, then the data."""

    def __init__(
        self, body: Body, weights: Sequence[Any], shape_count: int, gpu: int | None
    ) -> None:
        self._gpu = gpu
        self._body = body
        self._weights = weights
        self._shape_count = shape_count
        self._translator = Translator(body)
        self._lock = threading.Lock()
        # Where a str stands, it says why numpy has to do the work.
        self._calls: dict[Hashable, _Call | str] = {}
        self._engines: dict[Hashable, Engine | str] = {}
        self._programs: deque[_Program] = deque(maxlen=_MAX_PROGRAMS)
        self._kept_bytes = 0

    def run(self, inputs: Sequence[Any], context: Context) -> list[Any]:
        """`inputs` are those after the weights."""
        key: tuple[Any, ...] = tuple([x.shape for x in inputs])
        if self._shape_count:
            key += tuple([x.tobytes() for x in inputs[: self._shape_count]])
        call = self._calls.get(key) or self._prepare(key, inputs, context.scope.memory)
        if isinstance(call, str):
            raise UnsupportedError(call)
        program = call.program
        given = {name: _aligned(inputs[i], dtype) for name, i, dtype in program.inputs}
        given.update(zip(program.parameter_names, call.parameters, strict=True))
        results = [np.empty(shape, dtype) for shape, dtype in call.outputs]
        release = context.scope.memory.charge(call.scratch_bytes) if call.scratch_bytes else None
        try:
            is_finite = program.engine.run(given, results, context)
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
                call = self._replay(inputs) or self._translate(inputs, memory)
                if call.largest_bytes > _CHECKED_BYTES:
                    np.empty(call.largest_bytes, np.uint8)  # fails if the machine lacks that much
            except ENGINE_FAILURES:
                raise  # it may work another time
            except Exception as error:
                call = str(error) or repr(error)
            if len(self._calls) >= MAX_SHAPES or self._kept_bytes > _MAX_PARAMETER_BYTES:
                self._calls, self._kept_bytes = {}, 0
            self._calls[key] = call
            self._kept_bytes += call.kept_bytes() if isinstance(call, _Call) else 0
            return call

    def _replay(self, inputs: Sequence[Any]) -> _Call | None:
        for program in self._programs:
            if (fields := program.replay(inputs)) is not None:
                return _Call(program, *fields)
        return None

    def _translate(self, inputs: Sequence[Any], memory: Memory) -> _Call:
        trace = Trace()
        terms = [leaf(CONSTANT, weight) for weight in self._weights]
        for position, x in enumerate(inputs):
            if position < self._shape_count:
                terms.append(leaf(PARAMETER, trace.value(f"inputs[{position}].copy()", x.copy)))
            else:
                shape = trace.value(f"inputs[{position}].shape", partial(np.shape, x))
                terms.append(Term(INPUT, (), shape, computed_as(x.dtype), value=position))
        results = self._translator.results(list(map(Tensor.of, terms)))
        made = [result.arranged() for result in results if not result.is_known]
        stride_early(made)
        secure(list(in_order(made)))
        listing = Listing(made)
        on_host = self._gpu is None
        fields = (
            list(listing.parameters.values()),
            [(term.shape, term.dtype) for term in made],
            [(index, result.traced) for index, result in enumerate(results) if result.is_known],
            largest_bytes(listing) if on_host else 0,
            scratch_bytes(listing) if on_host and memory.is_limited() else 0,
        )
        program = _Program(
            self._engine(listing, memory),
            [(name, position, listing.types[name][0]) for name, position in listing.inputs.items()],
            list(listing.parameters),
            trace.function(fields),
        )
        self._programs.appendleft(program)
        return _Call(program, *concrete(fields))

    def _engine(self, listing: Listing, memory: Memory) -> Engine:
        structure = listing.structure()
        if structure not in self._engines:
            if len(self._engines) >= MAX_ENGINES:
                self._engines, self._calls = {}, {}
                self._programs.clear()
            try:
                self._engines[structure] = make_engine(listing, self._gpu, memory)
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
