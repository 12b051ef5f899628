"""Philox 4x32-10 (Salmon and others, 2011), with keys and counters set as TensorFlow sets them.

It maps a key and a counter to a block of four 32-bit words, so any part of a stream can be
computed without the rest.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array

WORDS_PER_BLOCK = 4

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_MASK_32, _MASK_64, _MASK_128 = ((1 << bits) - 1 for bits in (32, 64, 128))
_MIN_VECTOR_BLOCKS = 16  # for fewer, Python's integers are quicker than numpy's calls
_BUFFERED_BLOCKS = 256


class Philox(NamedTuple):
    """A place in a stream."""

    key: int  # 64 bits
    counter: int  # 128 bits

    @classmethod
    def of(cls, key: int, low: int, high: int) -> Philox:
        """From three 64-bit integers, signed or not."""
        return cls(key & _MASK_64, low & _MASK_64 | (high & _MASK_64) << 64)

    @classmethod
    def seeded(cls, seed: int, seed2: int) -> Philox:
        """The stream of a stateful op. Two zeros ask for one that does not repeat."""
        if not (seed or seed2):
            seed, seed2 = (int.from_bytes(os.urandom(8)) for _ in range(2))
        return cls.of(seed, 0, seed2)

    @classmethod
    def scrambled(cls, seed: int, seed2: int) -> Philox:
        """The stream of a stateless op."""
        words = cls.of(_SCRAMBLING_KEY, seed, seed2).block(0)
        return cls.of(words[0] | words[1] << 32, 0, words[2] | words[3] << 32)

    @property
    def counter_halves(self) -> tuple[int, int]:
        return self.counter & _MASK_64, self.counter >> 64

    def skipped(self, blocks: int) -> Philox:
        return Philox(self.key, self.counter + blocks & _MASK_128)

    def block(self, offset: int) -> tuple[int, int, int, int]:
        counter, key, key2 = self.counter + offset, self.key & _MASK_32, self.key >> 32
        a, b, c, d = (counter >> shift & _MASK_32 for shift in (0, 32, 64, 96))
        for _ in range(_ROUNDS):
            first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
            a, b = second >> 32 ^ b ^ key, second & _MASK_32
            c, d = first >> 32 ^ d ^ key2, first & _MASK_32
            key, key2 = key + _KEY_STEPS[0] & _MASK_32, key2 + _KEY_STEPS[1] & _MASK_32
        return a, b, c, d

    def blocks(self, offsets: Array) -> Array:
        """A row of four words for each entry of a vector of uint64."""
        if len(offsets) < _MIN_VECTOR_BLOCKS:
            rows = list(map(self.block, offsets.tolist()))
            return np.array(rows, np.uint32).reshape(-1, WORDS_PER_BLOCK)
        low, high = map(np.uint64, self.counter_halves)
        # A row holds two words of each block: one in the high half, to be multiplied next, and one
        # in the low half. A product then has both new words in their places.
        state, product = np.empty((2, 2, len(offsets)), np.uint64)
        np.add(offsets, low, out=product[0])
        np.add(product[0] < low, high, out=product[1])
        np.bitwise_or(product << 32, product >> 32, out=state)
        multipliers = np.array(_MULTIPLIERS[::-1], np.uint64)[:, None]
        steps = np.arange(_ROUNDS, dtype=np.uint64)[:, None] * np.array(_KEY_STEPS, np.uint64)
        keys = steps + np.array([self.key & _MASK_32, self.key >> 32], np.uint64) << 32
        for key in keys[:, :, None]:
            np.right_shift(state[::-1], 32, out=product)
            product *= multipliers
            state <<= 32
            state ^= product
            state ^= key
        pairs = np.empty((len(offsets), 2), np.uint64)
        np.right_shift(state, 32, out=product)
        state <<= 32
        for half in range(2):
            np.bitwise_or(state[half], product[half], out=pairs[:, half])
        return pairs.view(np.uint32)

    def words(self) -> Iterator[int]:
        """The stream's words one at a time, without end."""
        yield from self.block(0)
        for start in itertools.count(1, _BUFFERED_BLOCKS):
            offsets = np.arange(start, start + _BUFFERED_BLOCKS, dtype=np.uint64)
            yield from self.blocks(offsets).ravel().tolist()
