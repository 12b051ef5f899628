"""Random numbers as functions of a seed and a position, so that a saved state is a few numbers.

Saved states rely on these orders, so they use no library's generator, and must never change.
"""

from __future__ import annotations

import hashlib
import pickle
import random
import sys
from typing import Any

import numpy as np
import numpy.random

from zrt.calls import after_import
from zrt.framework.dtypes import Array

_MASK = (1 << 64) - 1
_MAX_SORTED = 1 << 12  # the halves of a shorter index are too narrow to mix well
_FEISTEL_ROUNDS = 8


def derive(*parts: object) -> int:
    """64 bits from whole numbers, strings and tuples of them."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def mix(seed: int, position: Any) -> Any:
    """SplitMix64's output at a position, or at each of an array of uint64."""
    bits = (seed + position * 0x9E3779B97F4A7C15) & _MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _MASK
    return bits ^ (bits >> 31)


def permute(seed: int, length: int, positions: Array) -> Array:
    """What a random order of `range(length)` has at these positions."""
    if length <= _MAX_SORTED:
        return np.argsort(mix(seed, np.arange(length, dtype=np.uint64)))[positions]
    indices, outside = positions.astype(np.uint64), np.arange(len(positions))
    half = ((length - 1).bit_length() + 1) // 2
    while len(outside):  # the network's range is a power of four, so some must go round again
        left, right = indices[outside] >> half, indices[outside] & ((1 << half) - 1)
        for number in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (mix(mix(seed, number), right) >> (64 - half))
        indices[outside] = (left << half) | right
        outside = outside[indices[outside] >= length]
    return indices.astype(np.int64)


class GlobalGenerators:
    """Those of `random`, numpy and torch."""

    def __init__(self) -> None:
        self._seed: int | None = None
        self._awaits_torch = False

    def seed(self, seed: int, *, with_gpus: bool = True) -> None:
        # Each gets other bits: two of them are the same algorithm.
        self._seed = seed
        random.seed(seed)
        np.random.seed(seed >> 32)
        if (torch := sys.modules.get("torch")) is not None:
            self._seed_torch(torch)
            if with_gpus and torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(seed)
        elif not self._awaits_torch:  # the function that is about to run may import it
            self._awaits_torch = True
            after_import.call("torch", self._seed_torch)

    def _seed_torch(self, torch: Any) -> None:
        if self._seed is not None:
            torch.default_generator.manual_seed(self._seed)

    def save(self) -> list[Any]:
        """The state of each, in a form that `==` compares."""
        torch = sys.modules.get("torch")
        of_torch = torch and torch.get_rng_state().numpy().tobytes()
        return [random.getstate(), pickle.dumps(np.random.get_state(legacy=False)), of_torch]

    def restore(self, saved: list[Any]) -> None:
        random.setstate(saved[0])
        np.random.set_state(pickle.loads(saved[1]))
        if saved[2]:
            torch = sys.modules["torch"]
            torch.set_rng_state(torch.frombuffer(bytearray(saved[2]), dtype=torch.uint8))


global_generators = GlobalGenerators()
