"""Stateless random ops, in every dtype."""

import numpy as np

from tools.tensorflow_cases.encoding import Call
from zrt.framework.dtypes import BFLOAT16

FLOATS = (np.float16, BFLOAT16, np.float32, np.float64)
PHILOX = 1
# The counter's low half overflows within the sample.
KEY = np.uint64([0xDEADBEEF_12345678]), np.uint64([2**64 - 3, 2**32 - 1])


def cases():
    for name in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
        for dtype in FLOATS:
            yield Call(f"Stateless{name}", [3, 3], [1, -2], dtype=dtype)
            yield Call(f"Stateless{name}V2", [67], *KEY, PHILOX, dtype=dtype)
        yield Call(f"Stateless{name}", np.int32([]), np.int64([2**40, -(2**50)]))
        yield Call(f"Stateless{name}", [2, 0], [0, 0])
    for dtype in (np.int32, np.int64, np.uint32, np.uint64):
        yield Call("StatelessRandomUniformFullInt", [5], [3, 4], dtype=dtype)
        yield Call("StatelessRandomUniformFullIntV2", [5], *KEY, 3, dtype=dtype)
    for dtype in (np.int32, np.int64):
        limits = np.iinfo(dtype)
        for low, high in [(-3, 7), (limits.min, limits.max), (5, 6), (2, 2)]:
            yield Call("StatelessRandomUniformInt", [7], [5, 6], dtype(low), dtype(high))
            yield Call("StatelessRandomUniformIntV2", [7], *KEY, PHILOX, dtype(low), dtype(high))
    for seed in ([0, 0], [-1, 7], np.int64([2**62, -5]), [1], [[1, 2]]):
        yield Call("StatelessRandomGetKeyCounter", seed)
        yield Call("StatelessRandomGetKeyCounterAlg", seed)
    for value in (np.arange(23), np.arange(12.0).reshape(6, 2), [b"a", b"b", b"c"], 1, [[1, 2]]):
        yield Call("StatelessShuffle", value, *KEY, PHILOX)
    logits = [[0.5, -np.inf, 1.0, np.nan], [3.0, 3.0, 2.0, 4.0], [-np.inf] * 4]
    for dtype in (np.float16, np.float32, np.float64):
        yield Call("StatelessMultinomial", np.array(logits, dtype), 7, [8, 9])
    yield Call("StatelessMultinomial", logits, -1, [8, 9])
    yield Call("StatelessRandomUniformV2", [2], *KEY, 9)
    yield Call("StatelessRandomUniformV2", [2], np.uint64([1, 2]), KEY[1], PHILOX)
    yield Call("StatelessRandomUniformV2", [2], KEY[0], np.uint64([1]), PHILOX)
    yield Call("StatelessRandomUniform", [-2], [1, 2])
