"""The limit on an executor's memory, and spilling."""

import concurrent.futures
import contextlib
import errno
import os
import threading
import time
import weakref

import dask.array
import numpy as np
import psutil
import pytest

import zrt
from tests.graph_defs import eventually
from zrt.calls.memory import folder

MIB = 1 << 20
LIMIT = 8 * MIB


@pytest.fixture(scope="module", params=["local", "cluster"])
def limited(request, tmp_path_factory):
    is_local = request.param == "local"
    target = "" if is_local else request.getfixturevalue("shared_cluster").target
    path = tmp_path_factory.mktemp("spill") / "new"
    with zrt.Executor(2, target=target, memory_limit=LIMIT, spill_dir=path) as executor:
        yield executor


def usage(executor):
    return executor.maker.memory.usage()


def filled(number, size=MIB):
    return np.full(size // 8, float(number))


def is_filled(array, number):
    return bool((array == number).all())


def files_in(path):
    """The bytes that this process's open files there take on the disk."""
    found = {}
    for link in (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith(str(path)):
                found[os.stat(link).st_ino] = os.stat(link).st_blocks * 512
    return sum(found.values())


@pytest.mark.slow
@pytest.mark.parametrize("size", [MIB, 100_000, 20_000])
def test_results_past_the_limit_go_to_files_without_names_and_come_back(limited, size):
    count, path = 3 * LIMIT // size, limited.maker.memory.settings.folder
    futures = [limited.submit(filled, number, size) for number in range(count)]
    concurrent.futures.wait(futures)
    eventually(lambda: usage(limited).held <= LIMIT)
    assert files_in(path) >= 1.9 * LIMIT and not os.listdir(path)
    assert all(limited.map(is_filled, futures, range(count)))
    assert all(is_filled(future.result(), number) for number, future in enumerate(futures))
    del futures
    eventually(lambda: usage(limited)[:3] == (0, 0, 0) and not files_in(path))


def test_a_spilled_value_is_as_private_as_any(limited):
    def change(array):
        array[:] = -1
        return array

    first = limited.submit(lambda: {"strided": np.arange(2.0**18).reshape(512, -1).T[::-1]})
    original = limited.put(filled(7))
    others = [limited.put(filled(number)) for number in range(20)]
    assert usage(limited).spilled >= 12 * MIB
    assert is_filled(limited.submit(change, original).result(), -1)
    change(mine := original.result())
    assert limited.submit(is_filled, original, 7).result() and original.result() is mine
    assert is_filled(others[0].result(), 0)
    assert np.array_equal(first.result()["strided"], np.arange(2.0**18).reshape(512, -1).T[::-1])


def test_futures_that_were_read_are_spilled_and_keep_what_was_done_to_their_values(limited):
    def make(number):
        return {"array": filled(number), "notes": []}

    futures = []
    for number in range(40):
        futures.append(limited.submit(make, number))
        assert is_filled(futures[-1].result()["array"], number)
        if number == 3:
            futures[0].result()["array"][5] = -1
            futures[1].result()["notes"].append("changed")
            kept, weak = futures[2].result()["notes"], weakref.ref(futures[3].result()["array"])
    eventually(lambda: usage(limited).held <= LIMIT)
    assert futures[0].result()["array"][5] == -1 and futures[1].result()["notes"] == ["changed"]
    assert futures[2].result()["notes"] is kept and futures[3].result()["array"] is weak()
    assert all(is_filled(futures[number].result()["array"], number) for number in range(1, 40))


def test_the_arguments_of_waiting_tasks_count_and_one_given_to_many_counts_once(limited, gate):
    first, same = limited.submit(gate.task()), filled(1)
    futures = [limited.submit(lambda _, array: array[0], first, same) for _ in range(30)]
    assert usage(limited).held < 2 * MIB
    futures += [limited.submit(lambda _, array: array[0], first, filled(n)) for n in range(30)]
    assert usage(limited).held <= LIMIT
    gate.open()
    assert [future.result() for future in futures] == [1] * 30 + list(range(30))


def test_a_task_can_hold_more_than_the_limit_in_futures(limited):
    def parent():
        executor = zrt.current_executor()
        futures = [executor.submit(filled, number) for number in range(20)]
        futures += [executor.put(filled(number)) for number in range(20, 40)]
        return all(is_filled(f.result(), number) for number, f in enumerate(futures)), futures

    is_right, futures = limited.submit(parent).result()
    eventually(lambda: usage(limited).held <= LIMIT)
    assert is_right and is_filled(futures[25].result(), 25)


@pytest.mark.slow
def test_dask_holds_an_array_that_is_larger_than_the_limit(limited):
    x = dask.array.random.default_rng(0).random((2048, 2048), chunks=256)
    work = (x - x.mean()).T.std()
    assert work.compute(scheduler=limited.dask_get) == work.compute(scheduler="synchronous")
    assert limited.maker.memory._files is not None


@pytest.mark.slow
def test_results_are_valid_after_shutdown_and_their_disk_is_freed_with_them(tmp_path):
    with zrt.Executor(1, memory_limit=2 * MIB, spill_dir=tmp_path) as executor:
        futures = [executor.submit(filled, n, (20_000, MIB)[n % 2]) for n in range(20)]
    assert files_in(tmp_path) > 7 * MIB
    assert not [
        thread for thread in threading.enumerate() if thread is executor.maker.memory._thread
    ]
    assert all(is_filled(future.result(), number) for number, future in enumerate(futures))
    del futures
    eventually(lambda: not files_in(tmp_path))


@pytest.fixture
def disk(monkeypatch):
    """Its `write` replaces that of the spill files."""

    class Disk:
        write = staticmethod(real := os.pwrite)

    def pwrite(descriptor, data, offset):
        is_spill = threading.current_thread().name == "zrt-spill"
        return (Disk.write if is_spill else Disk.real)(descriptor, data, offset)

    monkeypatch.setattr(os, "pwrite", pwrite)
    return Disk


def test_a_full_disk_fails_the_task_that_needs_the_room_and_loses_nothing(disk, tmp_path):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with zrt.Executor(1, memory_limit=LIMIT, spill_dir=tmp_path) as executor:
        futures = [executor.submit(filled, number) for number in range(12)]
        concurrent.futures.wait(futures)
        disk.write = refuse
        futures += [executor.submit(filled, number) for number in range(12, 30)]
        concurrent.futures.wait(futures)
        with pytest.raises(zrt.errors.ResourceExhaustedError, match="No space left"):
            futures[-1].result()
        with pytest.raises(zrt.errors.ResourceExhaustedError, match=str(tmp_path)):
            executor.put(filled(0))
        assert isinstance(executor.submit(len, filled(0)).exception(), zrt.errors.OpError)
        assert executor.submit(is_filled, futures[0], 0).result()
        assert usage(executor).held <= LIMIT
        disk.write = disk.real
        assert is_filled(executor.submit(filled, 5).result(), 5)
        made = [future for future in futures if future.exception() is None]
        assert made == futures[: len(made)] and len(made) > 12
        assert all(is_filled(future.result(), number) for number, future in enumerate(made))


@pytest.mark.slow
def test_a_stalled_disk_holds_up_no_deadline(disk):
    is_writing, may_write = threading.Event(), threading.Event()
    disk.write = lambda *given: (is_writing.set(), may_write.wait(), disk.real(*given))[-1]
    with zrt.Executor(2, memory_limit=LIMIT) as executor:
        try:
            late = executor.options(timeout=1).submit(time.sleep, 600)
            futures = [executor.submit(filled, number) for number in range(30)]
            assert is_writing.wait(60) and isinstance(late.exception(), TimeoutError)
            assert usage(executor).held <= LIMIT and not futures[-1].done()
        finally:
            may_write.set()
        assert is_filled(futures[-1].result(), 29)


def test_the_defaults_are_half_of_the_memory_and_a_folder_on_disk(executor, monkeypatch):
    assert 0 < usage(executor).limit <= psutil.virtual_memory().total // 2
    monkeypatch.setattr("tempfile.tempdir", "/dev/shm")
    assert folder.prepared(None) != "/dev/shm"


@pytest.mark.parametrize(
    "given",
    [{"memory_limit": 0}, {"memory_limit": "1GB"}, {"spill_dir": __file__}, {"spill_dir": 3}],
    ids=range(4),
)
def test_bad_settings_are_refused(given):
    with pytest.raises(zrt.errors.InvalidArgumentError, match=next(iter(given))):
        zrt.Executor(**given)
