"""Allocation, reuse and refusal, within one process."""

import math
import os
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transport.peer import MIB
from zrt.framework import errors
from zrt.transport.shm import arena as arena_module
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.budget import Budget
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.meminfo import available_memory
from zrt.transport.shm.reclaimer import ReclaimState
from zrt.transport.shm.region import GRAIN

ACTIONS = st.tuples(
    st.sampled_from(["allocate", "allocate", "hold", "drop", "release", "reclaim"]),
    st.integers(1, 80),
)


@pytest.fixture
def arena():
    own = memory.Memory()
    yield own.arena
    own.reclaim(math.inf, thorough=True)
    own.reclaimer.expedite(wait_for_end=True)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(ACTIONS, min_size=10, max_size=40))
def test_no_array_or_hold_is_ever_disturbed(actions):
    own = memory.Memory()
    owned, held = [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arena_module, "_FIRST_REGION_BYTES", 8 * MIB)
        for stamp, (action, number) in enumerate(actions, 1):
            if action == "allocate":
                owned.append((stamp, own.arena.empty(number * GRAIN - number)))
                owned[-1][1].fill(stamp)
            elif action == "hold" and owned:
                index = number % len(owned)
                ref, _ = own.locate(owned[index][1])
                blocks = own.mappings.take([ref], lambda: True, private=number % 2 == 0)
                held.append((owned[index][0], blocks.pop()))
            elif action == "reclaim":
                own.reclaim(math.inf, thorough=False)
            elif pile := {"drop": owned, "release": held}.get(action):
                del pile[number % len(pile)]
            assert all((array[::4096] == mark).all() for mark, array in owned + held)
    assert own.arena.usage().in_use == sum(array.size for _, array in owned)
    del owned[:], held[:]
    assert own.reclaim(math.inf, thorough=True) is ReclaimState.EMPTY
    own.reclaimer.expedite(wait_for_end=True)


def test_a_new_size_every_time_reuses_one_stretch(arena):
    for size in np.random.default_rng(0).integers(MIB, 16 * MIB, 200).tolist():
        halves = arena.empty(size // 2), arena.empty(size // 2)
        del halves
        arena.empty(size)
    assert arena.usage().idle <= 18 * MIB


def test_only_memory_that_has_been_idle_long_enough_goes_back(arena):
    older, newer = arena.empty(4 * MIB), arena.empty(2 * MIB)
    del older
    assert arena.usage().idle == 4 * MIB
    between = time.monotonic()
    del newer
    assert arena.reclaim(between, thorough=False) is ReclaimState.PENDING
    assert arena.usage().idle == 2 * MIB


def test_a_live_array_alone_needs_no_timer(arena):
    array = arena.empty(MIB)
    assert arena.reclaim(math.inf, thorough=False) is ReclaimState.QUIET
    del array


def test_the_limit_counts_live_arrays(arena):
    arena.join(Budget(8 * MIB))
    first = arena.empty(6 * MIB)
    with pytest.raises(errors.ResourceExhaustedError, match=f"{3 * MIB} bytes.*{8 * MIB} bytes"):
        arena.empty(3 * MIB)
    del first
    assert arena.empty(8 * MIB).size == 8 * MIB


def test_more_than_the_machine_has_is_refused_untouched(arena):
    with pytest.raises(errors.ResourceExhaustedError, match="free on this machine"):
        arena.empty(1 << 50)
    assert arena.usage() == (0, 0, 0)


def test_memory_is_reserved_where_huge_pages_fail(arena, monkeypatch):
    monkeypatch.setattr(syscalls, "collapse", lambda address, size: False)
    array = arena.empty(4 * MIB)
    file = arena.block_at(syscalls.address_of(array)).region.file
    assert os.fstat(file.fileno()).st_blocks * 512 >= 4 * MIB


def test_a_system_refusal_is_an_error_and_not_a_signal(arena, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(syscalls, "collapse", lambda address, size: False)
    monkeypatch.setattr("os.posix_fallocate", full)
    with pytest.raises(errors.ResourceExhaustedError, match="No space"):
        arena.empty(4 * MIB)
    assert arena.usage() == (0, 0, 0)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "max\n"}, 1024_000),
        (
            {
                "proc/self/cgroup": "0::/a/b\n",
                "sys/fs/cgroup/a/b/memory.max": "max\n",
                "sys/fs/cgroup/a/memory.max": "900\n",
                "sys/fs/cgroup/a/memory.current": "700\n",
                "sys/fs/cgroup/a/memory.stat": "anon 600\ninactive_file 30\nactive_file 4\n",
            },
            234,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/hidden\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "900\n",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "800\n",
                "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 5\n",
            },
            105,
        ),
        (
            {
                "proc/self/cgroup": "0::/a\n",
                "sys/fs/cgroup/a/memory.max": "900\n",
                "sys/fs/cgroup/a/memory.high": "750\n",
                "sys/fs/cgroup/a/memory.current": "700\n",
            },
            50,
        ),
        *(
            (
                {
                    "proc/self/cgroup": "4:cpu,memory:/a\n",
                    f"sys/fs/cgroup/{mount}/a/memory.limit_in_bytes": "900\n",
                    f"sys/fs/cgroup/{mount}/a/memory.usage_in_bytes": "830\n",
                },
                70,
            )
            for mount in ("cpu,memory", "memory")
        ),
    ],
)
def test_the_tightest_cgroup_bounds_free_memory(tmp_path, files, expected):
    mounts = [
        f"1 0 0:9 / {tmp_path}/sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        f"2 0 0:8 / {tmp_path}/sys/fs/cgroup/memory rw - cgroup cgroup rw,memory",
        f"3 0 0:7 / {tmp_path}/sys/fs/cgroup/cpu,memory rw - cgroup cgroup rw,cpu,memory",
    ]
    system = {
        "proc/meminfo": "MemAvailable:    1000 kB\n",
        "proc/self/mountinfo": "\n".join(mounts),
    }
    for name, text in (system | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == expected


@pytest.mark.parametrize(("shape", "dtype"), [((-1, -MIB), "f4"), ((1.5,), "f4"), (MIB, object)])
def test_shared_empty_refuses_what_it_cannot_make(shape, dtype):
    with pytest.raises(errors.InvalidArgumentError, match=r"not a shape|cannot be in shared"):
        memory.shared_empty(shape, dtype)


@pytest.mark.parametrize("shape", [(3 * MIB + 1,), (1, 3, MIB), (2,) * 22])
def test_a_split_copy_covers_everything(shape):
    source = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    for view in (source, source.T):
        target = np.zeros(view.shape, view.dtype)
        copy_into(target, view)
        np.testing.assert_array_equal(target, view)
