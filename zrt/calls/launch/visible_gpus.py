"""The GPUs that this process may use, by the names that `CUDA_VISIBLE_DEVICES` takes.

CUDA is never initialised here: a process that has done so holds memory on a card, and cannot fork.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import os

VARIABLE = "CUDA_VISIBLE_DEVICES"
_UUID_PREFIXES = ("GPU-", "MIG-")


def visible_gpus() -> tuple[str, ...]:
    """As for CUDA, the list ends before an entry that can name no card, such as -1."""
    if (text := os.environ.get(VARIABLE)) is None:
        return tuple(map(str, range(_count_cards())))
    entries = (entry.strip() for entry in text.split(","))
    return tuple(dict.fromkeys(itertools.takewhile(_may_name_card, entries)))


def _may_name_card(entry: str) -> bool:
    return entry.isdecimal() or entry.startswith(_UUID_PREFIXES)


@functools.cache
def _count_cards() -> int:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return 0
    count = ctypes.c_uint(0)
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        nvml.nvmlShutdown()
    return count.value
