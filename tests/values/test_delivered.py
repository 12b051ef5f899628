"""A value that was delivered never changes, and one that need not be copied is not."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zrt
from tests.values import wrappers
from zrt.transport.shm import memory

pytest.importorskip("pyarrow")

LINKS = st.lists(st.sampled_from(sorted(wrappers.LINKS)), max_size=4)
KEEP = st.none() | st.integers(0, 4)


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(LINKS, st.sampled_from(sorted(wrappers.ENDS)), KEEP)
def test_a_result_is_copied_only_if_its_process_keeps_it(executor, links, end, keep):
    future = executor.submit(wrappers.make_new, links, end, keep)
    from_input = executor.submit(wrappers.make, np.ones(wrappers.LENGTH), links, end, keep)
    early = future.result()
    from_input.exception()
    executor.submit(wrappers.overwrite).result()
    assert (np.asarray(early) == 1).all() and (np.asarray(from_input.result()) == 1).all()
    assert executor.submit(lambda value: (np.asarray(value) == 1).all(), future).result()
    if memory.has_allocator():
        assert executor.submit(wrappers.is_copied, links, end, keep).result() == (keep is not None)


LINKS_WITHOUT_TORCH = [link for link in wrappers.LINKS if link != "torch"]


def test_an_actors_results_stay(executor):
    with executor.actor(wrappers.Camera) as camera:
        frames = [camera.read(link).result() for link in LINKS_WITHOUT_TORCH]
    assert [frame[0] for frame in frames] == list(range(1, len(frames) + 1))


@pytest.mark.parametrize("dtype", [np.float64, zrt.Object])
def test_a_nodes_results_stay(cluster, dtype):
    with zrt.Graph().as_default() as graph:
        link = zrt.placeholder(zrt.Object)
        frame = zrt.py_func(wrappers.Camera().read, [link], dtype)
    with zrt.Session(cluster.target, graph=graph) as session:
        frames = [session.run(frame, {link: name}) for name in LINKS_WITHOUT_TORCH]
    assert [frame[0] for frame in frames] == list(range(1, len(frames) + 1))


def test_a_small_part_does_not_keep_a_large_block(executor):
    part = executor.submit(lambda: np.ones((64, 1 << 16))[3]).result()
    assert memory.current().mappings.find(part).hold.ref.size == part.nbytes


def test_a_result_that_is_passed_back_has_its_present_values(executor):
    array = executor.submit(np.ones, wrappers.LENGTH).result()
    before = executor.put(array)
    array[-1] = 0
    assert executor.submit(np.min, array).result() == 0
    assert executor.submit(np.min, before).result() == 1


def count_descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.slow
def test_results_of_ended_processes_keep_no_descriptors(executor):
    futures, counts = [], []
    for _ in range(24):
        with executor.actor(wrappers.Camera) as camera:
            futures.append(camera.read("slice"))
            futures[-1].exception()
        counts.append(count_descriptors())
    assert min(counts[-3:]) <= max(counts[10:13]) + 4
    assert [future.result()[0] for future in futures] == [1] * 24
    assert list(executor.map(np.min, futures)) == [1] * 24
