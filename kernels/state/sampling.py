"""Random ops. Each distribution serves a stateful op and its stateless forms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from zrt.framework.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.context import Context
from zrt.kernels.indexing import check_rank, length_in, scalar, shape_of, sizes, vector
from zrt.kernels.math.precision import FLOATS, UINT64, require
from zrt.kernels.registry import kernel
from zrt.kernels.state import distributions, streams
from zrt.kernels.state.distributions import BLOCKS_PER_SAMPLE, Sampler
from zrt.kernels.state.philox import WORDS_PER_BLOCK, Philox

Generator: TypeAlias = "np.random.Generator"  # quoted: numpy imports `random` on first use

_SEED = "seed: Tseed"
_KEY = ["key: uint64", "counter: uint64", "alg: int32"]
_BOUNDS = ["minvals: dtype", "maxvals: dtype"]
_OUTPUT = ["output: dtype"]
_PHILOX, _THREEFRY, _ANY_ALGORITHM = 1, 2, 3


def check_algorithm(algorithm: Array) -> None:
    number = scalar(algorithm, "The algorithm")
    if number == _THREEFRY:
        raise UnimplementedError("The ThreeFry algorithm needs XLA. Use Philox.")
    if number not in (_PHILOX, _ANY_ALGORITHM):
        raise InvalidArgumentError(f"{number} is not the number of a random algorithm.")


def _from_seed(seed: Array) -> Philox:
    require(seed.dtype, {INT32, INT64})
    if seed.shape != (2,):
        raise InvalidArgumentError(f"seed must have shape [2], not {list(seed.shape)}.")
    return Philox.scrambled(*seed.tolist())


def _from_key(key: Array, counter: Array, algorithm: Array) -> Philox:
    check_algorithm(algorithm)
    if key.shape != (1,) or len(vector(counter, "counter")) < 2:
        raise InvalidArgumentError(
            f"key must hold one number and counter two, but they have {shape_of(key)} "
            f"and {shape_of(counter)}."
        )
    return Philox.of(key.item(), *counter[:2].tolist())


def _declare_stateless(name: str, sampler: Sampler, default_dtype: DType = FLOAT32) -> None:
    @kernel(name, inputs=["shape: T", _SEED], outputs=_OUTPUT)
    def from_seed(shape: Array, seed: Array, *, dtype: DType = default_dtype) -> Array:
        return sampler(_from_seed(seed), sizes(shape, "shape"), dtype)

    @kernel(f"{name}V2", inputs=["shape: Tshape", *_KEY], outputs=_OUTPUT)
    def from_key(shape: Array, *key: Array, dtype: DType = default_dtype) -> Array:
        return sampler(_from_key(*key), sizes(shape, "shape"), dtype)


def _declare_stateful(name: str, sampler: Sampler) -> None:
    @kernel(name, inputs=["shape: T"], outputs=_OUTPUT, stateful=True)
    def draw(
        shape: Array, *, dtype: DType, seed: int = 0, seed2: int = 0, node: str, context: Context
    ) -> Array:
        dims = sizes(shape, "shape")
        source = streams.reserve(math.prod(dims) * BLOCKS_PER_SAMPLE, seed, seed2, node, context)
        return sampler(source, dims, dtype)


_declare_stateful("RandomUniform", distributions.uniform)
_declare_stateful("RandomStandardNormal", distributions.normal)
_declare_stateful("TruncatedNormal", distributions.truncated_normal)
_declare_stateless("StatelessRandomUniform", distributions.uniform)
_declare_stateless("StatelessRandomNormal", distributions.normal)
_declare_stateless("StatelessTruncatedNormal", distributions.truncated_normal)
_declare_stateless("StatelessRandomUniformFullInt", distributions.full_range, UINT64)


@kernel(
    "RandomUniformInt",
    inputs=["shape: T", "minval: Tout", "maxval: Tout"],
    outputs=["output: Tout"],
    stateful=True,
)
def integers(
    shape: Array, *bounds: Array, seed: int = 0, seed2: int = 0, node: str, context: Context
) -> Array:
    dims = sizes(shape, "shape")
    source = streams.reserve(math.prod(dims) * BLOCKS_PER_SAMPLE, seed, seed2, node, context)
    return distributions.integers(source, dims, *bounds)


@kernel(
    "StatelessRandomUniformInt",
    inputs=["shape: T", _SEED, "minval: dtype", "maxval: dtype"],
    outputs=_OUTPUT,
)
def integers_from_seed(shape: Array, seed: Array, minval: Array, maxval: Array) -> Array:
    return distributions.integers(_from_seed(seed), sizes(shape, "shape"), minval, maxval)


@kernel(
    "StatelessRandomUniformIntV2",
    inputs=["shape: Tshape", *_KEY, "minval: dtype", "maxval: dtype"],
    outputs=_OUTPUT,
)
def integers_from_key(
    shape: Array, key: Array, counter: Array, algorithm: Array, minval: Array, maxval: Array
) -> Array:
    source = _from_key(key, counter, algorithm)
    return distributions.integers(source, sizes(shape, "shape"), minval, maxval)


@kernel("RandomShuffle", inputs=["value: T"], outputs=["output: T"], stateful=True)
def shuffle(value: Array, *, seed: int = 0, seed2: int = 0, node: str, context: Context) -> Array:
    if value.size <= 1:
        return value
    source = streams.reserve(-((1 - len(value)) // WORDS_PER_BLOCK), seed, seed2, node, context)
    return value[distributions.permutation(source, len(value))]


@kernel("StatelessShuffle", inputs=["value: T", *_KEY], outputs=["output: T"])
def shuffle_from_key(value: Array, *key: Array) -> Array:
    source = _from_key(*key)
    return value if value.size <= 1 else value[distributions.permutation(source, len(value))]


def _sample_count(logits: Array, num_samples: Array) -> int:
    require(logits.dtype, FLOATS)
    check_rank(logits, 2, "logits")
    if not logits.shape[1]:
        raise InvalidArgumentError("logits must have at least one class.")
    return length_in(num_samples, "num_samples")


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
    count = _sample_count(logits, num_samples)
    padded = (count + -count % WORDS_PER_BLOCK) * 2  # words for a row
    source = streams.reserve(len(logits) * padded * BLOCKS_PER_SAMPLE, seed, seed2, node, context)
    return distributions.classes(source, logits, count).astype(output_dtype)


@kernel(
    "StatelessMultinomial",
    inputs=["logits: T", "num_samples: int32", _SEED],
    outputs=["output: output_dtype"],
)
def multinomial_from_seed(
    logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType = INT64
) -> Array:
    count = _sample_count(logits, num_samples)
    return distributions.classes(_from_seed(seed), logits, count).astype(output_dtype)


def _numpy_generator(seed: int, seed2: int, node: str, context: Context) -> Generator:
    """For the distributions whose numbers repeat under a seed, but are not TensorFlow's."""
    source = streams.reserve(1, seed, seed2, node, context)
    return np.random.default_rng(source.blocks(np.zeros(1, UINT64))[0])


@kernel("RandomGamma", inputs=["shape: S", "alpha: T"], outputs=["output: T"], stateful=True)
def gamma(
    shape: Array, alpha: Array, *, seed: int = 0, seed2: int = 0, node: str, context: Context
) -> Array:
    dims = sizes(shape, "shape") + alpha.shape
    generator = _numpy_generator(seed, seed2, node, context)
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
    return (
        _numpy_generator(seed, seed2, node, context)
        .poisson(rate.astype(FLOAT64), dims)
        .astype(dtype)
    )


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
    return _bounded_normal(_numpy_generator(seed, seed2, node, context), dims, columns)


@kernel("StatelessRandomGetAlg", outputs=["alg: int32"], stateful=True)
def default_algorithm() -> np.int32:
    return np.int32(_PHILOX)


@kernel("StatelessRandomGetKeyCounter", inputs=[_SEED], outputs=_KEY[:2])
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    start = _from_seed(seed)
    return np.array([start.key], UINT64), np.array(start.counter_halves, UINT64)


@kernel("StatelessRandomGetKeyCounterAlg", inputs=[_SEED], outputs=_KEY)
def key_counter_and_algorithm(seed: Array) -> tuple[Array, Array, np.int32]:
    return *key_and_counter(seed), default_algorithm()
