"""Where a dense hash table keeps each key, since TensorFlow exports and imports its buckets."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.text.fingerprints import MASK, murmur64

_MIN_BUCKETS = 4
_MIXER = 0x9E3779B97F4A7800


def _hash(key: Any) -> int:
    if not isinstance(key, tuple):
        return murmur64(key) if isinstance(key, bytes) else int(key) & MASK
    if len(key) == 1:
        return _hash(key[0])
    result = 0
    for part in key:
        result ^= _hash(part) + _MIXER + (result << 10) + (result >> 4) & MASK
    return result


def _is_bucket_count(count: int) -> bool:
    return count >= _MIN_BUCKETS and not count & count - 1


class Buckets:
    """Open addressing with quadratic probing. The values are kept elsewhere."""

    def __init__(self, count: int, max_load: float) -> None:
        if not _is_bucket_count(count):
            raise InvalidArgumentError(
                f"Attr 'initial_num_buckets' must be a power of 2 and at least {_MIN_BUCKETS}, "
                f"not {count}."
            )
        if not 0 < max_load < 1:
            raise InvalidArgumentError(
                f"Attr 'max_load_factor' must be between 0 and 1, not {max_load}."
            )
        self.count = count
        self.max_load = max_load
        self.keys: dict[int, Any] = {}  # by bucket
        self.removed: dict[int, Any] = {}  # the value that a deleted bucket last had

    def _probes(self, key: Any) -> Iterator[int]:
        mask = self.count - 1
        for offset in itertools.accumulate(range(1, self.count), initial=_hash(key) & mask):
            yield offset & mask

    def reserve(self, extra: int) -> None:
        """Make room for `extra` keys, as if all were new."""
        count = self.count
        while len(self.keys) + extra > count * self.max_load:
            count *= 2
        if count > self.count:
            kept = [self.keys[bucket] for bucket in sorted(self.keys)]
            self.count, self.keys, self.removed = count, {}, {}
            for key in kept:
                self.add(key)

    def add(self, key: Any) -> None:
        """`key` must be new, and have room."""
        bucket = next(bucket for bucket in self._probes(key) if bucket not in self.keys)
        self.keys[bucket] = key
        self.removed.pop(bucket, None)

    def find(self, key: Any) -> int | None:
        for bucket in self._probes(key):
            if self.keys.get(bucket) == key:
                return bucket
            if bucket not in self.keys and bucket not in self.removed:
                break
        return None

    def remove(self, key: Any, value: Any) -> None:
        bucket = self.find(key)
        assert bucket is not None
        del self.keys[bucket]
        self.removed[bucket] = value

    def imported(self, keys: Sequence[Any], values: Sequence[Any], marks: Sequence[Any]) -> Buckets:
        """The buckets of an export. Any other list of keys is inserted afresh."""
        live = {bucket: key for bucket, key in enumerate(keys) if key not in marks}
        if _is_bucket_count(len(keys)):
            result = Buckets(len(keys), self.max_load)
            result.keys = live
            result.removed = {i: values[i] for i, key in enumerate(keys) if key in marks[1:]}
            if all(result.find(key) == bucket for bucket, key in live.items()):
                return result
        result = Buckets(self.count, self.max_load)
        result.reserve(len(live))
        for key in dict.fromkeys(live.values()):
            result.add(key)
        return result
