"""Ops of `tf.random.Generator`, whose state is a variable: a counter of two words, and a key."""

from __future__ import annotations

import math

import numpy as np

from zrt.framework.dtypes import FLOAT32, INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.context import Context
from zrt.kernels.indexing import length_in, scalar, sizes, vector
from zrt.kernels.math.precision import UINT64
from zrt.kernels.registry import kernel
from zrt.kernels.state import distributions
from zrt.kernels.state.distributions import BLOCKS_PER_SAMPLE, Sampler
from zrt.kernels.state.philox import Philox
from zrt.kernels.state.sampling import check_algorithm
from zrt.kernels.state.variables import VariableHandle, check_dtype, find_variable

_STATE = ["resource: resource", "algorithm: int64"]
_SHAPE = "shape: shape_dtype"
_OUTPUT = ["output: dtype"]
_STATE_WORDS = 3


def _advance(handle: VariableHandle, algorithm: Array, samples: int, context: Context) -> Philox:
    """The state, whose counter then moves past that many samples."""
    check_algorithm(algorithm)
    variable = find_variable(handle, context)
    check_dtype(handle, handle.value_dtype, INT64)
    with variable.lock:
        context.check()
        words = vector(variable.value, "The generator's state")
        if len(words) < _STATE_WORDS:
            raise InvalidArgumentError(
                f"The generator's state must hold {_STATE_WORDS} numbers, not {len(words)}."
            )
        start = Philox.of(words[2], *words[:2])
        end = start.skipped(samples * BLOCKS_PER_SAMPLE % (1 << 64))
        advanced = variable.editable(context.scope.memory)
        advanced.view(UINT64)[:2] = np.array(end.counter_halves, UINT64)
        variable.commit(advanced)
    return start


@kernel(
    "RngReadAndSkip",
    inputs=["resource: resource", "alg: int32", "delta: uint64"],
    outputs=["value: int64"],
    stateful=True,
)
def read_and_skip(
    handle: VariableHandle, algorithm: Array, delta: Array, *, context: Context
) -> Array:
    start = _advance(handle, algorithm, scalar(delta, "delta"), context)
    return np.array([*start.counter_halves, start.key], UINT64).view(INT64)


@kernel("RngSkip", inputs=[*_STATE, "delta: int64"], stateful=True)
def skip(handle: VariableHandle, algorithm: Array, delta: Array, *, context: Context) -> None:
    _advance(handle, algorithm, length_in(delta, "delta"), context)


def _declare(name: str, sampler: Sampler, default_dtype: DType = FLOAT32) -> None:
    @kernel(name, inputs=[*_STATE, _SHAPE], outputs=_OUTPUT, stateful=True)
    def draw(
        handle: VariableHandle,
        algorithm: Array,
        shape: Array,
        *,
        dtype: DType = default_dtype,
        context: Context,
    ) -> Array:
        dims = sizes(shape, "shape")
        return sampler(_advance(handle, algorithm, math.prod(dims), context), dims, dtype)


_declare("StatefulUniform", distributions.uniform)
_declare("StatefulStandardNormalV2", distributions.normal)
_declare("StatefulTruncatedNormal", distributions.truncated_normal)
_declare("StatefulUniformFullInt", distributions.full_range, UINT64)


@kernel(
    "StatefulUniformInt",
    inputs=[*_STATE, _SHAPE, "minval: dtype", "maxval: dtype"],
    outputs=_OUTPUT,
    stateful=True,
)
def integers(
    handle: VariableHandle,
    algorithm: Array,
    shape: Array,
    minval: Array,
    maxval: Array,
    *,
    context: Context,
) -> Array:
    dims = sizes(shape, "shape")
    start = _advance(handle, algorithm, math.prod(dims), context)
    return distributions.integers(start, dims, minval, maxval)
