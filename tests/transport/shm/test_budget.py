"""One limit for a process and its forks."""

import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest

from tests.transport.peer import MIB
from zrt.framework import errors
from zrt.transport.shm import data_limit, memory, syscalls


def start_member(*sizes):
    """A fork that has allocated each of these sizes in turn, and keeps the last."""
    ours, theirs = multiprocessing.Pipe()
    if (pid := os.fork()) == 0:
        try:
            memory.join_budget()
            for size in sizes:
                kept = None
                kept = memory.shared_empty(size, np.uint8)
            if (grandchild := os.fork()) == 0:
                ours.close()
                theirs.poll(None)
            else:
                theirs.send((grandchild, kept.size))
                signal.pause()
        finally:
            os._exit(0)
    theirs.close()
    ours.recv()
    return pid, ours


def test_forks_share_the_limit_and_give_back_what_they_drop_or_die_with(spawn):
    def check(side):
        memory.configure(limit=16 * MIB)
        members = [start_member(6 * MIB), start_member(10 * MIB, 1)]
        try:
            own = memory.shared_empty(10 * MIB, np.uint8)
            with pytest.raises(errors.ResourceExhaustedError, match=f"{16 * MIB} bytes .* in use"):
                memory.shared_empty(MIB, np.uint8)
        finally:
            for pid, _ in members:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        return own.size + memory.shared_empty(6 * MIB, np.uint8).size

    assert spawn().do(check) == 16 * MIB


def test_without_the_extension_forks_share_the_limit_and_address_space_is_free(spawn):
    def check(side):
        def next_message():
            side.send(side.address)
            side.open()

        if memory.has_allocator():
            syscalls.extension.suspend()
        syscalls.extension = None
        data_limit.UNCOUNTED_BYTES, data_limit.usable_cpus = 4 * MIB, lambda: 1
        memory.configure(limit=128 * MIB)
        ours, theirs = multiprocessing.Pipe()
        if (pid := os.fork()) == 0:
            memory.join_budget()
            memory.current().arena.renew_data_limit()
            kept = np.ones(124 * MIB, np.uint8)
            theirs.send(int(kept.sum()))
            signal.pause()
        try:
            theirs.close()
            ours.recv()
            next_message()
            with pytest.raises(MemoryError, match="Unable to allocate"):
                np.empty(100 * MIB, np.uint8)
            gate = threading.Barrier(33)
            for _ in range(32):
                threading.Thread(target=gate.wait).start()
            gate.wait()
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        next_message()
        side.send(side.address, memory.shared_empty(16 * MIB, np.uint8))
        [borrowed] = side.open()
        views = [memory.private_view(borrowed) for _ in range(20)]
        return np.empty(100 * MIB, np.uint8).size, any(view.flags.owndata for view in views)

    assert spawn().do(check) == (100 * MIB, False)
