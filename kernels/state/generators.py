"""Ops of `tf.random.Generator`, whose state is a variable: a counter of two words, and a key."""

from __future__ import annotations

import math

import numpy as np

from zrt.framework.dtypes import FLOAT32, INT64, Array, DType
from zrt.kernels.context import Context
from zrt.kernels.indexing import length_in, scalar, sizes, vector
from zrt.kernels.math.precision import UINT64
from zrt.kernels.registry import kernel
from zrt.kernels.state import sampling
from zrt.kernels.state.sampling import Generator, Sampler
from zrt.kernels.state.seeds import generator_of
from zrt.kernels.state.variables import VariableHandle, check_dtype, find_variable

_STATE = ["resource: resource", "algorithm: int64"]
_SHAPE = "shape: shape_dtype"
_OUTPUT = ["output: dtype"]
_STATE_WORDS = 3
_COUNTS_PER_SAMPLE = 256


def _advance(handle: VariableHandle, samples: int, context: Context) -> list[int]:
    """The state, whose counter then moves past that many samples."""
    variable = find_variable(handle, context)
    check_dtype(handle, handle.value_dtype, INT64)
    skipped = np.array([samples], UINT64) * _COUNTS_PER_SAMPLE
    with variable.lock:
        context.check()
        words = vector(variable.value, "The generator's state")
        advanced = variable.editable(context.scope.memory)
        advanced[:1] += skipped.view(INT64)
        variable.commit(advanced)
    return (words + [0] * _STATE_WORDS)[:_STATE_WORDS]


@kernel(
    "RngReadAndSkip",
    inputs=["resource: resource", "alg: int32", "delta: uint64"],
    outputs=["value: int64"],
    stateful=True,
)
def read_and_skip(
    handle: VariableHandle, algorithm: Array, delta: Array, *, context: Context
) -> Array:
    return np.array(_advance(handle, scalar(delta, "delta"), context), INT64)


@kernel("RngSkip", inputs=[*_STATE, "delta: int64"], stateful=True)
def skip(handle: VariableHandle, algorithm: Array, delta: Array, *, context: Context) -> None:
    _advance(handle, length_in(delta, "delta"), context)


def _generator_for(handle: VariableHandle, shape: Array, context: Context) -> Generator:
    return generator_of(*_advance(handle, math.prod(sizes(shape, "shape")), context))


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
        return sampler(_generator_for(handle, shape, context), sizes(shape, "shape"), dtype)


_declare("StatefulUniform", sampling.draw_uniform)
_declare("StatefulStandardNormalV2", sampling.draw_normal)
_declare("StatefulTruncatedNormal", sampling.draw_truncated_normal)
_declare("StatefulUniformFullInt", sampling.draw_full_range, UINT64)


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
    return sampling.draw_integers(_generator_for(handle, shape, context), shape, minval, maxval)
