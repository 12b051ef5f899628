"""One limit for a process and its forks."""

import multiprocessing
import os
import signal

import numpy as np
import pytest

from tests.transport.peer import MIB
from zrt.framework import errors
from zrt.transport.shm import memory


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
