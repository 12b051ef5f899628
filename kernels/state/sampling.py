"""Random ops. Each distribution is written once, for its stateful op and its stateless ones.

A stateful op keeps its stream in the session, so a seed gives each new session the same runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from zrt.framework.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.context import Context, ResourceKey
from zrt.kernels.indexing import check_rank, length_in, scalar, sizes, vector
from zrt.kernels.math.precision import FLOATS, INTEGERS, UINT64, require
from zrt.kernels.registry import kernel
from zrt.kernels.state.seeds import generator_of, seeded_generator

Generator: TypeAlias = "np.random.Generator"  # quoted: numpy imports `random` on first use
Sampler: TypeAlias = Callable[[Generator, tuple[int, ...], DType], Array]

_SEED = "seed: Tseed"
_KEY = ["key: uint64", "counter: uint64", "alg: int32"]
_BOUNDS = ["minvals: dtype", "maxvals: dtype"]
_OUTPUT = ["output: dtype"]
_PHILOX = np.int32(1)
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


def draw_uniform(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    values: Array = generator.random(shape, _drawn_as(dtype))
    if steps := _STEPS_OF_HALVES.get(dtype):  # rounding to nearest could give 1
        values = np.floor(values * steps) / steps
    return values.astype(dtype, copy=False)


def draw_normal(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    values: Array = generator.standard_normal(shape, _drawn_as(dtype))
    return values.astype(dtype, copy=False)


def draw_truncated_normal(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    values = draw_normal(generator, shape, dtype)
    flat = values.reshape(-1)
    redraw = np.flatnonzero(abs(flat) >= _TRUNCATION)
    while len(redraw):
        flat[redraw] = draw_normal(generator, redraw.shape, dtype)
        redraw = redraw[abs(flat[redraw]) >= _TRUNCATION]
    return values


def draw_full_range(generator: Generator, shape: tuple[int, ...], dtype: DType) -> Array:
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


_declare_stateful("RandomUniform", draw_uniform)
_declare_stateful("RandomStandardNormal", draw_normal)
_declare_stateful("TruncatedNormal", draw_truncated_normal)
_declare_stateless("StatelessRandomUniform", draw_uniform)
_declare_stateless("StatelessRandomNormal", draw_normal)
_declare_stateless("StatelessTruncatedNormal", draw_truncated_normal)
_declare_stateless("StatelessRandomUniformFullInt", draw_full_range, UINT64)


def draw_integers(generator: Generator, shape: Array, minval: Array, maxval: Array) -> Array:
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
    return draw_integers(_stream(seed, seed2, node, context), shape, minval, maxval)


@kernel(
    "StatelessRandomUniformInt",
    inputs=["shape: T", _SEED, "minval: dtype", "maxval: dtype"],
    outputs=_OUTPUT,
)
def integers_from_seed(shape: Array, seed: Array, minval: Array, maxval: Array) -> Array:
    return draw_integers(_from_seed(seed), shape, minval, maxval)


@kernel(
    "StatelessRandomUniformIntV2",
    inputs=["shape: Tshape", *_KEY, "minval: dtype", "maxval: dtype"],
    outputs=_OUTPUT,
)
def integers_from_key(
    shape: Array, key: Array, counter: Array, algorithm: Array, minval: Array, maxval: Array
) -> Array:
    return draw_integers(_from_key(key, counter), shape, minval, maxval)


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


def _bounded_normal(
    generator: Generator, dims: tuple[int, ...], parameters: Sequence[Array]
) -> Array:
    """The parameters broadcast to `dims`: means, standard deviations, least and greatest values."""
    from scipy.stats import truncnorm

    dtype = parameters[0].dtype
    require(dtype, FLOATS)
    mean, spread, low, high = (np.broadcast_to(x.astype(FLOAT64), dims) for x in parameters)
    if not ((spread > 0) & (low < high) & np.isfinite(mean + spread)).all():
        raise InvalidArgumentError(
            "Each mean must be finite, each deviation positive, and each minval below its maxval."
        )
    scores = truncnorm.ppf(generator.random(dims), (low - mean) / spread, (high - mean) / spread)
    return np.asarray(np.clip(mean + spread * scores, low, high), dtype)


@kernel(
    "ParameterizedTruncatedNormal",
    inputs=["shape: T", "means: dtype", "stdevs: dtype", *_BOUNDS],
    outputs=_OUTPUT,
    stateful=True,
)
def bounded_normal(
    shape: Array, *parameters: Array, seed: int = 0, seed2: int = 0, node: str, context: Context
) -> Array:
    """Each parameter is a scalar, or has a value for each row of the output."""
    dims = sizes(shape, "shape")
    if not dims or any(x.ndim > 1 for x in parameters):
        raise InvalidArgumentError("shape must not be empty, and parameters have rank 0 or 1.")
    columns = [x.reshape(-1, *[1] * (len(dims) - 1)) for x in parameters]
    return _bounded_normal(_stream(seed, seed2, node, context), dims, columns)


@kernel(
    "StatelessParameterizedTruncatedNormal",
    inputs=["shape: S", _SEED, "means: dtype", "stddevs: dtype", *_BOUNDS],
    outputs=_OUTPUT,
)
def bounded_normal_from_seed(shape: Array, seed: Array, *parameters: Array) -> Array:
    return _bounded_normal(_from_seed(seed), sizes(shape, "shape"), parameters)


@kernel("StatelessRandomGetAlg", outputs=["alg: int32"], stateful=True)
def default_algorithm() -> np.int32:
    return _PHILOX


@kernel("StatelessRandomGetKeyCounter", inputs=[_SEED], outputs=_KEY[:2])
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    words = np.array([*_seed_words(seed), 0], INT64).view(UINT64)
    return words[:1], words[1:]


@kernel("StatelessRandomGetKeyCounterAlg", inputs=[_SEED], outputs=_KEY)
def key_counter_and_algorithm(seed: Array) -> tuple[Array, Array, np.int32]:
    return *key_and_counter(seed), _PHILOX
