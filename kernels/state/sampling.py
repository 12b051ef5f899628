"""Random ops. Each distribution is written once, for its stateful op and its stateless ones.

A stateful op keeps its stream in the session, so a seed gives each new session the same runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from zrt.framework.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.context import Context, ResourceKey
from zrt.kernels.indexing import check_rank, length_in, scalar, sizes, vector
from zrt.kernels.math.precision import FLOATS, INTEGERS, require
from zrt.kernels.registry import kernel
from zrt.kernels.state.seeds import generator_of, seeded_generator
from zrt.kernels.state.variables import VariableHandle, check_dtype, find_variable

Generator: TypeAlias = "np.random.Generator"  # quoted: numpy imports `random` on first use
Sampler: TypeAlias = Callable[[Generator, tuple[int, ...], DType], Array]

_UINT64: DType = np.dtype(np.uint64)
_SEED = "seed: Tseed"
_KEY = ["key: uint64", "counter: uint64", "alg: int32"]
_OUTPUT = ["output: dtype"]
_PHILOX = np.int32(1)
_STATE_WORDS = 3  # of a tf.random.Generator: a counter of two, and a key
_COUNTS_PER_SAMPLE = 256
_STEPS_OF_HALVES = {FLOAT16: 1 << 10, BFLOAT16: 1 << 7}
_TRUNCATION = 2  # standard deviations


def _stream(seed: int, seed2: int, node: str, context: Context) -> Generator:
    key = ResourceKey("", f"seeds {seed} {seed2}", node)
    return context.scope.session.get_or_create(key, lambda: seeded_generator(seed, seed2))


def _seed_words(seed: Array) -> list[int]:
    if seed.shape != (2,):
        raise InvalidArgumentError(f"seed must have shape [2], not {list(seed.shape)}.")
    return vector(seed, "seed")


def _from_seed(seed: Array) -> Generator:
    return generator_of(*_seed_words(seed))


def _from_key(key: Array, counter: Array) -> Generator:
    return generator_of(*vector(key, "key"), *vector(counter, "counter"))


def _drawn_as(dtype: DType) -> Any:
    require(dtype, FLOATS)
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def _uniform(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    values: Array = generator.random(shape, _drawn_as(dtype))
    if steps := _STEPS_OF_HALVES.get(dtype):  # rounding to nearest could give 1
        values = np.floor(values * steps) / steps
    return values.astype(dtype, copy=False)


def _normal(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    values: Array = generator.standard_normal(shape, _drawn_as(dtype))
    return values.astype(dtype, copy=False)


def _truncated_normal(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    values = _normal(generator, shape, dtype)
    flat = values.reshape(-1)
    redraw = np.flatnonzero(abs(flat) >= _TRUNCATION)
    while len(redraw):
        flat[redraw] = _normal(generator, redraw.shape, dtype)
        redraw = redraw[abs(flat[redraw]) >= _TRUNCATION]
    return values


def _full_range(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    require(dtype, INTEGERS)
    limits = np.iinfo(dtype)
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def _declare_stateless(name: str, sampler: Sampler, default_dtype: DType = FLOAT32) -> None:
    @kernel(name, inputs=["shape: T", _SEED], outputs=_OUTPUT)
    def from_seed(shape: Array, seed: Array, *, dtype: DType = default_dtype) -> Array:
        return sampler(_from_seed(seed), sizes(shape, "shape"), dtype)

    @kernel(f"{name}V2", inputs=["shape: Tshape", *_KEY], outputs=_OUTPUT)
    def from_key(
        shape: Array, key: Array, counter: Array, algorithm: Array, *, dtype: DType = default_dtype
    ) -> Array:
        return sampler(_from_key(key, counter), sizes(shape, "shape"), dtype)


def _declare_stateful(name: str, sampler: Sampler) -> None:
    @kernel(name, inputs=["shape: T"], outputs=_OUTPUT, stateful=True)
    def draw(
        shape: Array, *, dtype: DType, seed: int = 0, seed2: int = 0, node: str, context: Context
    ) -> Array:
        return sampler(_stream(seed, seed2, node, context), sizes(shape, "shape"), dtype)


_declare_stateful("RandomUniform", _uniform)
_declare_stateful("RandomStandardNormal", _normal)
_declare_stateful("TruncatedNormal", _truncated_normal)
_declare_stateless("StatelessRandomUniform", _uniform)
_declare_stateless("StatelessRandomNormal", _normal)
_declare_stateless("StatelessTruncatedNormal", _truncated_normal)
_declare_stateless("StatelessRandomUniformFullInt", _full_range, _UINT64)


def _integers(generator: Generator, shape: Array, minval: Array, maxval: Array) -> Array:
    dims, low, high = sizes(shape, "shape"), scalar(minval, "minval"), scalar(maxval, "maxval")
    if 0 in dims:
        return np.empty(dims, minval.dtype)
    if low >= high:
        raise InvalidArgumentError(f"minval must be less than maxval, but {low} >= {high}.")
    return generator.integers(low, high, dims, minval.dtype)


@kernel(
    "RandomUniformInt",
    inputs=["shape: T", "minval: Tout", "maxval: Tout"],
    outputs=["output: Tout"],
    stateful=True,
)
def integers(
    shape: Array,
    minval: Array,
    maxval: Array,
    *,
    seed: int = 0,
    seed2: int = 0,
    node: str,
    context: Context,
) -> Array:
    return _integers(_stream(seed, seed2, node, context), shape, minval, maxval)


@kernel(
    "StatelessRandomUniformInt",
    inputs=["shape: T", _SEED, "minval: dtype", "maxval: dtype"],
    outputs=_OUTPUT,
)
def integers_from_seed(shape: Array, seed: Array, minval: Array, maxval: Array) -> Array:
    return _integers(_from_seed(seed), shape, minval, maxval)


@kernel(
    "StatelessRandomUniformIntV2",
    inputs=["shape: Tshape", *_KEY, "minval: dtype", "maxval: dtype"],
    outputs=_OUTPUT,
)
def integers_from_key(
    shape: Array, key: Array, counter: Array, algorithm: Array, minval: Array, maxval: Array
) -> Array:
    return _integers(_from_key(key, counter), shape, minval, maxval)


def _shuffled(generator: Generator, value: Array) -> Array:
    return value[generator.permutation(len(value))] if value.ndim else value


@kernel("RandomShuffle", inputs=["value: T"], outputs=["output: T"], stateful=True)
def shuffle(value: Array, *, seed: int = 0, seed2: int = 0, node: str, context: Context) -> Array:
    return _shuffled(_stream(seed, seed2, node, context), value)


@kernel("StatelessShuffle", inputs=["value: T", *_KEY], outputs=["output: T"])
def shuffle_from_key(value: Array, key: Array, counter: Array, algorithm: Array) -> Array:
    return _shuffled(_from_key(key, counter), value)


def _classes(generator: Generator, logits: Array, num_samples: Array, dtype: DType) -> Array:
    check_rank(logits, 2, "logits")
    count = length_in(num_samples, "num_samples")
    batch, classes = logits.shape
    if not classes:
        raise InvalidArgumentError("logits must have at least one class.")
    scores = logits.astype(FLOAT64)
    scores[~np.isfinite(scores)] = np.finfo(FLOAT64).min
    totals = np.exp(scores - scores.max(axis=1, keepdims=True)).cumsum(axis=1)
    # Row r's distribution function is raised by r, so that one search serves all the rows.
    rows = np.arange(batch)[:, None]
    ladder = (totals / totals[:, -1:] + rows).ravel()
    found = ladder.searchsorted(generator.random((batch, count)) + rows, side="right")
    chosen: Array = np.minimum(found - rows * classes, classes - 1)
    return chosen.astype(dtype)


@kernel(
    "Multinomial",
    inputs=["logits: T", "num_samples: int32"],
    outputs=["output: output_dtype"],
    stateful=True,
)
def multinomial(
    logits: Array,
    num_samples: Array,
    *,
    seed: int = 0,
    seed2: int = 0,
    output_dtype: DType = INT64,
    node: str,
    context: Context,
) -> Array:
    return _classes(_stream(seed, seed2, node, context), logits, num_samples, output_dtype)


@kernel(
    "StatelessMultinomial",
    inputs=["logits: T", "num_samples: int32", _SEED],
    outputs=["output: output_dtype"],
)
def multinomial_from_seed(
    logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType = INT64
) -> Array:
    return _classes(_from_seed(seed), logits, num_samples, output_dtype)


@kernel("RandomGamma", inputs=["shape: S", "alpha: T"], outputs=["output: T"], stateful=True)
def gamma(
    shape: Array, alpha: Array, *, seed: int = 0, seed2: int = 0, node: str, context: Context
) -> Array:
    dims = sizes(shape, "shape") + alpha.shape
    generator = _stream(seed, seed2, node, context)
    return generator.standard_gamma(alpha.astype(FLOAT64), dims).astype(alpha.dtype)


@kernel("RandomPoissonV2", inputs=["shape: S", "rate: R"], outputs=_OUTPUT, stateful=True)
def poisson(
    shape: Array,
    rate: Array,
    *,
    dtype: DType = INT64,
    seed: int = 0,
    seed2: int = 0,
    node: str,
    context: Context,
) -> Array:
    dims = sizes(shape, "shape") + rate.shape
    return _stream(seed, seed2, node, context).poisson(rate.astype(FLOAT64), dims).astype(dtype)


@kernel("StatelessRandomGetAlg", outputs=["alg: int32"], stateful=True)
def default_algorithm() -> np.int32:
    return _PHILOX


@kernel("StatelessRandomGetKeyCounter", inputs=[_SEED], outputs=_KEY[:2])
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    words = np.array([*_seed_words(seed), 0], INT64).view(_UINT64)
    return words[:1], words[1:]


@kernel("StatelessRandomGetKeyCounterAlg", inputs=[_SEED], outputs=_KEY)
def key_counter_and_algorithm(seed: Array) -> tuple[Array, Array, np.int32]:
    return *key_and_counter(seed), _PHILOX


@kernel(
    "RngReadAndSkip",
    inputs=["resource: resource", "alg: int32", "delta: uint64"],
    outputs=["value: int64"],
    stateful=True,
)
def read_and_skip(
    handle: VariableHandle, algorithm: Array, delta: Array, *, context: Context
) -> Array:
    """The state of a `tf.random.Generator`, whose counter then moves past `delta` samples."""
    variable = find_variable(handle, context)
    check_dtype(handle, handle.value_dtype, INT64)
    skipped = np.array([scalar(delta, "delta")], _UINT64) * _COUNTS_PER_SAMPLE
    with variable.lock:
        context.check()
        words = vector(variable.value, "The generator's state")
        advanced = variable.editable(context.scope.memory)
        advanced[:1] += skipped.view(INT64)
        variable.commit(advanced)
    return np.array((words + [0] * _STATE_WORDS)[:_STATE_WORDS], INT64)
