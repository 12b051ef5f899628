"""Running elementwise formulas over large arrays, a cache-sized block at a time."""

from __future__ import annotations

import itertools
import mmap
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zrt.framework.dtypes import COMPLEX128, Array, DType
from zrt.kernels import parallel
from zrt.kernels.blocks import block_indices

# `formula(*operands, out=None)` returns its result, which it is free to put in `out`. As `out`
# may be an operand, it may be written only by the last operation that reads the operands.
Formula: TypeAlias = Callable[..., Any]

# Elements. Smaller blocks would suit the cache, but their threads would queue for the GIL.
BLOCK = 1 << 17
LARGE = BLOCK  # fewer elements than this are computed whole


class Stage(NamedTuple):
    formula: Formula
    operands: tuple[int, ...]  # positions among the inputs, which the stages' results follow
    dtype: DType


class _Scratch(threading.local):
    """A thread's buffers. They are mapped, so they are aligned and take no shared memory."""

    def __init__(self) -> None:
        self._maps: dict[int, mmap.mmap] = {}

    def buffer(self, number: int, dtype: DType) -> Array:
        if number not in self._maps:
            self._maps[number] = mmap.mmap(-1, BLOCK * COMPLEX128.itemsize, mmap.MAP_PRIVATE)
        return np.frombuffer(self._maps[number], dtype, BLOCK)


_SCRATCH = _Scratch()


def run_in_blocks(stages: Sequence[Stage], inputs: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """The last stage's result. Every stage has the given shape, to which the inputs broadcast."""
    result = np.empty(shape, stages[-1].dtype)
    target, sources = _conformed(result, inputs)
    homes = assign_buffers(stages, len(inputs))
    scratch_types = {home: stage.dtype for home, stage in zip(homes, stages, strict=True) if home}
    indices = block_indices(target.shape, BLOCK)
    sliced = [position for position, source in enumerate(sources) if source.ndim]

    def run(share: slice) -> None:
        scratch = {home: _SCRATCH.buffer(home, dtype) for home, dtype in scratch_types.items()}
        for index in indices[share]:
            block = target[index]
            outs = {home: flat[: block.size].reshape(block.shape) for home, flat in scratch.items()}
            outs[0] = block
            values = list(sources)
            for position in sliced:
                values[position] = values[position][index]
            for (formula, operands, _), home in zip(stages, homes, strict=True):
                out = outs[home]
                value = formula(*[values[operand] for operand in operands], out=out)
                if value is not out:
                    out[...] = value
                values.append(out)

    parallel.for_each(run, parallel.shares(len(indices)))
    return result


def _conformed(result: Array, inputs: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Views of the result and the inputs, scalars aside, with one shape: flat if possible."""
    if all(not x.ndim or (x.size == result.size and x.flags.c_contiguous) for x in inputs):
        return result.reshape(-1), [x.reshape(-1) if x.ndim else np.asarray(x) for x in inputs]
    return result, [
        np.broadcast_to(x, result.shape) if x.ndim and x.shape != result.shape else np.asarray(x)
        for x in inputs
    ]


def assign_buffers(stages: Sequence[Stage], first: int) -> list[int]:
    """The buffer that each stage writes, reusing dead ones. Buffer 0 is the result's block."""
    homes = {first + len(stages) - 1: 0}
    free: dict[DType, list[int]] = {}
    unused = itertools.count(1)
    for position, stage in reversed(list(enumerate(stages, first))):
        free.setdefault(stage.dtype, []).append(homes[position])
        for operand in stage.operands:
            if operand >= first and operand not in homes:
                spare = free.get(stages[operand - first].dtype)
                homes[operand] = spare.pop() if spare else next(unused)
    return [homes[position] for position in range(first, first + len(stages))]
