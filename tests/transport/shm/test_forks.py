"""A forked child neither harms its parent nor stands in for it."""

import contextlib
import os
import signal
import threading

import numpy as np
import pytest

from tests.transport.peer import COPIED, MIB, PATIENCE, SHARED, Side, arena_bytes, eventually
from zrt.framework import errors
from zrt.transport.shm import memory


def fork(work):
    """Fork now. The function returned lets the child work, and says whether that went well."""
    gate, opener = os.pipe()
    if (pid := os.fork()) == 0:
        status = 1
        try:
            os.read(gate, 1)
            work()
            status = 0
        finally:
            os._exit(status)

    def finish():
        os.write(opener, b".")
        return os.waitpid(pid, 0)[1] == 0

    return finish


@pytest.mark.parametrize("make", [np.empty, memory.shared_empty])
def test_a_childs_writes_and_allocations_stay_its_own(spawn, make):
    def check(side):
        array = make(MIB, np.uint8)
        array[:] = 1

        def scribble():
            assert (array == 1).all()
            array[:] = 2
            np.full(MIB, 3, np.uint8)

        finish = fork(scribble)
        later = np.ones(MIB, np.uint8)
        return finish(), bool((array == 1).all() and (later == 1).all())

    assert spawn().do(check) == (True, True)


def test_a_childs_arrays_outlive_its_parents(spawn):
    def check(side):
        side.send([side.address] * 2, np.ones(MIB, np.uint8))
        side.keep()
        side.keep(private=True)
        side.kept.append(memory.shared_empty(MIB, np.uint8))
        side.kept[-1][:] = 1

        def read():
            assert [array.min() == array.max() == 1 for array in side.kept] == [True] * 3

        finish = fork(read)
        side.kept.clear()
        memory.trim()
        for _ in range(3):
            side.kept.append(memory.shared_empty(MIB, np.uint8))
            side.kept[-1][:] = 2
        return finish(), memory.usage().held

    assert spawn().do(check) == (True, 0)


def test_a_child_that_drops_a_view_leaves_the_parents_hold(spawn):
    def check(side):
        side.send(side.address, np.ones(MIB, np.uint8))
        side.keep()
        return fork(side.kept.clear)(), memory.usage().held

    assert spawn().do(check) == (True, MIB)


@pytest.mark.slow
def test_a_child_does_not_hide_that_an_arenas_owner_is_dead(spawn):
    def leave_a_child(side):
        side.send([to, to], np.ones(2 * MIB, np.uint8))
        side.kept.append(np.ones(2 * MIB, np.uint8))
        np.ones(4 * MIB, np.uint8)
        if (pid := os.fork()) == 0:
            signal.pause()
        return pid

    owner, reader = spawn(), spawn()
    to = reader.address
    child = owner.do(leave_a_child)
    try:
        reader.do(lambda side: side.keep())
        owner.kill()
        reader.do(lambda side: eventually(lambda: memory.trim() or arena_bytes() == 4 * MIB))
    finally:
        os.kill(child, signal.SIGKILL)


def test_an_inherited_endpoint_refuses_and_a_new_one_works(spawn, folder):
    def check(side):
        side.send(side.address, np.ones(MIB))

        def use_both():
            with pytest.raises(errors.FailedPreconditionError, match="fork"):
                side.send(side.address)
            with pytest.raises(errors.CancelledError, match="closed"):
                side.receive()
            side.endpoint.close()
            own = Side(folder, "child")
            assert own.send(own.address, np.ones(MIB)) == [("shared memory", 1)]
            assert own.open()[0].all()
            own.endpoint.close()

        assert fork(use_both)()
        side.send(side.address, np.int8(2))
        return side.open()[0].sum(), side.open()[0]

    assert spawn().do(check) == (MIB, 2)


def test_a_child_does_not_mask_its_parents_death(here, spawn):
    def leave_a_child(side):
        started, starter = os.pipe()
        if (pid := os.fork()) == 0:
            os.write(starter, b".")
            signal.pause()
        os.read(started, 1)
        return pid

    parent, gone = spawn(), threading.Event()
    here.endpoint.watch(parent.address, gone.set)
    child = parent.do(leave_a_child)
    try:
        parent.kill()
        assert gone.wait(PATIENCE)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)


def test_a_child_has_a_snapshot_and_the_parent_sends_what_it_wrote(spawn):
    def check(side):
        written, untouched = (memory.shared_empty(MIB, np.uint8) for _ in range(2))
        address = written.ctypes.data
        written[:] = untouched[:] = 1

        def expect(array, value):
            return lambda: np.testing.assert_equal(np.unique(array), [value])

        children = [fork(expect(written, 1))]
        written[:] = 2
        children.append(fork(expect(written, 2)))
        written[:] = 3
        assert side.send(side.address, written, untouched) == [COPIED, SHARED]
        assert [np.unique(array).tolist() for array in side.open()] == [[3], [1]]
        assert [finish() for finish in children] == [True, True]
        del written
        memory.usage()
        again = memory.shared_empty(MIB, np.uint8)
        again[:] = 4
        assert again.ctypes.data == address and side.send(side.address, again) == [SHARED]
        return np.unique(side.open()[0]).tolist()

    assert spawn().do(check) == [4]
