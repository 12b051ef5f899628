"""The batches of `shuffle=True`, without a list of all the indices, which takes 40 bytes for each.

It draws just what PyTorch's samplers draw, and `tests/torch/test_loader.py` compares the two.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, RandomSampler

_MAX_NARROW = 1 << 27


def leaner(batches: Any) -> Any:
    """Any other sampler is left as it is."""
    is_usual = type(batches) is BatchSampler and type(batches.sampler) is RandomSampler
    return _Shuffled(batches) if is_usual else batches


class _Shuffled:
    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        sampler, size = self._batches.sampler, self._batches.batch_size
        is_usual = type(sampler) is RandomSampler and not sampler.replacement
        if not is_usual or not 0 < (length := len(sampler)) == len(sampler.data_source):
            yield from self._batches
            return
        if (generator := sampler.generator) is None:
            seed = torch.empty((), dtype=torch.int64).random_().item()
            generator = torch.Generator().manual_seed(seed)
        dtype = torch.int32 if length <= _MAX_NARROW else torch.int64  # the order is the same
        order = torch.randperm(length, generator=generator, dtype=dtype)
        whole = length - length % size
        for start in range(0, whole, size):
            yield order[start : start + size].tolist()
        if sampler.generator is not None:  # PyTorch draws a second order, and takes none of it
            torch.randperm(length, generator=generator, dtype=dtype)
        if whole < length and not self._batches.drop_last:
            yield order[whole:].tolist()
