"""The 64-bit hashes that trained models depend on, bit for bit.

They are written out because no FarmHash binding has wheels for every Python that zrt supports.
Python's integers do not wrap, so values are masked before anything shifts their high bits down.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TypeVar

from zrt.framework.dtypes import Array

Bits = TypeVar("Bits", int, Array)

MASK = (1 << 64) - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_FARM_SEED = 81
_MURMUR = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE

_two_words = struct.Struct("<2Q").unpack_from
_eight_words = struct.Struct("<8Q").unpack_from


def _rotate(word: int, bits: int) -> int:
    word &= MASK
    return (word >> bits | word << (64 - bits)) & MASK


def _mix(word: Bits) -> Bits:
    word = word & MASK
    return word ^ (word >> 47)


def _fold(first: int, second: int, factor: int) -> int:
    return _mix((second ^ _mix((first ^ second) * factor)) * factor) * factor & MASK


def _farm_to_16(data: bytes, factor: int) -> int:
    size = len(data)
    if size >= 8:
        head = int.from_bytes(data[:8], "little") + _K2
        tail = int.from_bytes(data[-8:], "little")
        return _fold(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    if size >= 4:
        head = int.from_bytes(data[:4], "little")
        return _fold(size + (head << 3), int.from_bytes(data[-4:], "little"), factor)
    if size:
        low, high = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _mix(low * _K2 ^ high * _K0) * _K2 & MASK
    return _K2


def _farm_to_64(data: bytes, factor: int) -> int:
    short = len(data) <= 32
    a, b = _two_words(data)
    d, c = _two_words(data, len(data) - 16)
    a, c, d = a * (_K1 if short else _K2), c * factor, d * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _fold(y, a + _rotate(b + _K2, 18) + c, factor)
    if short:
        return z
    e, f = _two_words(data, 16)
    g, h = _two_words(data, len(data) - 32)
    e, g, h = e * factor, (y + g) * factor, (z + h) * factor
    return _fold(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


def _absorb(words: Sequence[int], a: int, b: int) -> tuple[int, int]:
    start = a + words[0]
    total = start + words[1] + words[2]
    turned = _rotate(b + start + words[3], 21) + _rotate(total, 44)
    return (total + words[3]) & MASK, (turned + start) & MASK


def _farm_long(data: bytes) -> int:
    y = _FARM_SEED * _K1 + 113
    z = _mix(y * _K2 + 113) * _K2
    x = _FARM_SEED * _K2 + _two_words(data)[0]
    v0 = v1 = w0 = w1 = 0
    factor, weight = _K1, 1
    whole_blocks = (len(data) - 1) // 64
    for block in range(whole_blocks + 1):
        if block == whole_blocks:  # the last 64 bytes, which may overlap the block before
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            w0 += (len(data) - 1) % 64
            v0 += w0
            w0 += v0
        words = _eight_words(data, min(64 * block, len(data) - 64))
        x = _rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight
        y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb(words[:4], v1 * factor, x + w0)
        w0, w1 = _absorb(words[4:], z + w1, y + words[2])
        x, z = z, x
    return _fold(_fold(v0, w0, factor) + _mix(y) * _K0 + z, _fold(v1, w1, factor) + x, factor)


def fingerprint64(data: bytes) -> int:
    """FarmHash's Fingerprint64."""
    if len(data) > 64:
        return _farm_long(data)
    factor = _K2 + 2 * len(data)
    return _farm_to_16(data, factor) if len(data) <= 16 else _farm_to_64(data, factor)


def chain_fingerprints(first: Array, second: Array) -> Array:
    """The fingerprints of pairs, from the uint64 fingerprints of their halves."""
    merged: Array = (first ^ _MURMUR ^ _mix(second * _MURMUR) * _MURMUR) * _MURMUR
    return _mix(_mix(merged) * _MURMUR)


def murmur64(data: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    whole = len(data) // 8 * 8
    state = _MURMUR_SEED ^ len(data) * _MURMUR
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        state = (state ^ _mix(word * _MURMUR) * _MURMUR) * _MURMUR & MASK
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MURMUR
    return _mix(_mix(state) * _MURMUR)
