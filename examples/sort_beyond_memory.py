"""Sort more numbers than the executor may keep in memory. What does not fit waits on disk.

Usage: python examples/sort_beyond_memory.py [MEBIBYTES]
"""

import sys

import numpy as np

import zrt

SIZE = (int(sys.argv[1]) if len(sys.argv) > 1 else 1024) << 20
LIMIT = SIZE // 4
PARTS = 32


def sorted_run(seed):
    return np.sort(np.random.default_rng(seed).random(SIZE // 8 // PARTS))


def merge(runs, low, high):
    """A run on disk is mapped, so only the stretch that is needed is read."""
    pieces = [run[slice(*run.searchsorted([low, high]))] for run in runs]
    return np.sort(np.concatenate(pieces), kind="stable")


with zrt.Executor(memory_limit=LIMIT) as executor:
    runs = [executor.submit(sorted_run, seed) for seed in range(PARTS)]
    edges = np.linspace(0, 1, PARTS + 1)
    count, last = 0, 0.0
    for part in executor.map(merge, [runs] * PARTS, edges[:-1], edges[1:]):
        assert last <= part[0] and (part[:-1] <= part[1:]).all()
        count, last = count + len(part), part[-1]
print(f"sorted {count:,} numbers: {SIZE >> 20} MiB under a limit of {LIMIT >> 20} MiB")
